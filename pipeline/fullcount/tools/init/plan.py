"""Choose the entries of a study file. Each is tried, and kept only if the runs then are those that were found."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from fullcount.common.errors import InputError
from fullcount.formats.table.columns import RESULTS, RUN
from fullcount.storage import files
from fullcount.study import patterns
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.families import Family, families
from fullcount.tools.init.layout import SUFFIX, literal
from fullcount.tools.init.logs import placings
from fullcount.tools.init.naming import Known
from fullcount.tools.init.survey import Survey

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables

Pair = tuple[str, str]  # an arm and an instance, in lower case
MOST_TRIES = 25  # of groups of files that could be added


class Run(NamedTuple):
    arm: str
    instance: str
    attempt: int
    has_usage: bool
    is_graded: bool


class Plan:
    def __init__(self, folder: str, found: Survey, count: Callable[[list[Entry]], "Tables"]) -> None:
        self.folder, self.found, self.count = folder, found, count
        self.entries: list[Entry] = []
        self.result: Tables | None = None
        self.notes: list[str] = []
        self.failure: str | None = None
        self.read: list[Family] = []
        self.tries = 0
        self.families = sorted(families(found.documents), key=_worth, reverse=True)
        if found.logs:
            self._add_logs()
        self._add_reports()
        for family in self.families:
            if self.tries < MOST_TRIES:
                self._add_family(family)

    @property
    def runs(self) -> list[Run]:
        if self.result is None:
            return []
        names = ("arm", "instance", "attempt", "tokens_known", "tokens_estimate", "cost_known_usd", "resolved", "score")
        rows = self.result.runs[names].rows()
        return [Run(row[0], row[1], row[2], any(row[3:6]), row[6:] != (None, None)) for row in rows]

    def _try(self, entries: list[Entry], is_right: Callable[["Tables"], bool]) -> bool:
        try:
            result = self.count(entries)
        except InputError as error:
            self.failure = str(error)
            return False
        self.failure = None
        if is_kept := is_right(result):
            self.entries, self.result = entries, result
        return is_kept

    def _named_in_records(self) -> Known:
        known = Known()
        for runs in self.found.reports.values():
            known.add((None, instance) for _, instance in runs)
        for family in self.families:
            for factor in family.field_factors():
                names = {"arm": known.arms, "instance": known.instances, "attempt": known.attempts}.get(
                    factor.hint or ""
                )
                if names is not None and not (factor.hint == "attempt" and len(factor.distinct) == len(family.rows)):
                    names.update(value.casefold() for value in factor.distinct)
            if not family.is_one_run_a_file and not family.are_calls:
                naming = family.describe(Known())[1]
                known.add(run[: 3 if len(naming.attempt) == 1 else 2] for run in naming.runs())
        return known

    def _add_logs(self) -> None:
        everything = Entry("transcripts", ".", skip=self.found.fixtures)
        if not self._try([everything], lambda _: True):
            return
        assert self.result is not None
        spent, least = _spent(self.result), self.result.runs.height
        others = [label for f in self.families if f.is_one_run_a_file and f.has_tokens for label in f.labels]
        for entries, runs in placings(self.found.logs, self._named_in_records(), self.found.documents, others):
            if entries[0].path == ".":
                self.entries = [replace(everything, comments=entries[0].comments)]
                return
            for entry in entries:
                self._skip_the_rest(entry)

            def is_right(result: "Tables", runs: int | None = runs) -> bool:
                """A folder that lost its log is one more run."""
                return _spent(result) >= spent and result.runs.height >= (runs or (least if not entries[1:] else 0))  # noqa: B023

            if self._try(entries, is_right):
                return

    def _skip_the_rest(self, entry: Entry) -> None:
        """Whatever else the path fits is skipped, but for a run's folder that is like the others and has lost its log."""
        wanted = set(entry.wanted)
        above = {label[:at] for label in wanted for at, letter in enumerate(label) if letter == "/"}
        inside = defaultdict(set)
        for label in self.found.labels:
            inside[posixpath.dirname(label)].add(posixpath.basename(label))
        usual = {name for folder in wanted for name in inside.get(folder, ())} | {posixpath.basename(w) for w in wanted}
        is_damaged = {document.label for document in self.found.documents if not document.records}
        skip = set()
        for path, is_folder, _ in patterns.matches(self.folder, entry.path) if wanted else ():
            label = files.relative(path, self.folder)
            if label in wanted or (entry.section == "transcripts" and label in above):
                continue
            name, parts = posixpath.basename(label), label.split("/")
            has_siblings = posixpath.dirname(label) in above or len(parts) == 1
            if is_folder and ((has_siblings and name in usual) or usual & inside.get(label, set())):
                continue
            if label in is_damaged or (entry.section == "transcripts" and not is_folder and name in usual):
                continue
            prefixes = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
            skip.add(next((prefix for prefix in prefixes if prefix not in above), label))
        entry.skip = sorted(skip)

    def _add_reports(self) -> None:
        if not self.found.reports or any(entry.path == "." for entry in self.entries):
            return
        alike = defaultdict(list)
        for label in self.found.reports:
            alike[label.count("/"), posixpath.basename(label)].append(label)
        entries = []
        for labels in alike.values():
            levels = zip(*(label.split("/") for label in labels), strict=True)
            path = "/".join(literal(names[0]) if len(set(names)) == 1 else "*" for names in levels)
            entries.append(self._in_run_folders(labels) or Entry("outcomes", path, wanted=labels))
            self._skip_the_rest(entries[-1])
        before, arms = self.runs, {run[0] for run in self.runs}
        by_folder = [_with_arm(entry, arms) for entry in entries]
        for chosen in (entries, by_folder):
            if self._try(self.entries + chosen, lambda result: not before or set(result.runs["arm"]) <= arms):
                return
        if not self._try(self.entries + entries, lambda result: result.runs.height <= len(before)):
            self._leave(list(self.found.reports), self.failure or "their arms are not those of the logs")

    def _in_run_folders(self, labels: list[str]) -> Entry | None:
        """Files that lie in the folders of an entry's runs take their names from it."""
        for entry in self.entries:
            is_logs = entry.section == "transcripts"
            folders = set(entry.wanted if is_logs else map(posixpath.dirname, entry.wanted))
            depth = next(iter(folders), "").count("/") + 1
            splits = [label.split("/") for label in labels]
            inside = [parts for parts in splits if "/".join(parts[:depth]) in folders and len(parts) > depth]
            rests = {"/".join(parts[depth:]) for parts in inside}
            if (
                2 * len(inside) < len(labels)
                or len(rests) != 1
                or not (is_logs or len(folders) == len(entry.wanted) > 1)
            ):
                continue
            names = {name: entry.keys[name] for name in RUN if name in entry.keys}
            path, own = (entry.path, "") if is_logs else entry.path.rpartition("/")[::2]
            if not is_logs:
                names |= {k: f"{{{name}}}" for k, name in entry.keys.get("columns", {}).items() if k in RUN and name}
                keep = {*patterns.placeholders(path)}
                names = {
                    name: patterns.FIELD.sub(lambda f: f[0] if f[1] in keep else f"{{{own}:{f[1]}}}", template)  # noqa: B023
                    for name, template in names.items()
                }
            if "{instance}" in path or "instance" in names:
                return Entry("outcomes", f"{path}/{literal(rests.pop())}", dict(names), wanted=labels)
        return None

    def _add_family(self, family: Family) -> None:
        before = self.runs
        has_logs = any(entry.section == "transcripts" for entry in self.entries)
        beside = self._in_run_folders(family.labels) if family.is_one_run_a_file else None
        known = Known()
        known.add((arm, instance, str(attempt)) for arm, instance, attempt, *_ in before)
        if beside:
            entry = family.entry(beside.path, beside.keys)
            size, pairs = len(family.labels), set[Pair]()
            shared = size
            is_spent = sum(run[3] for run in before) > len(before) - size / 2
        else:
            entry, naming = family.describe(known)
            only_arm = before[0][0] if len(known.arms) == 1 else "default"
            instance = entry.keys.get("instance", "")
            runs = {((arm or only_arm).casefold(), (task or instance).casefold(), n) for arm, task, n in naming.runs()}
            size, pairs = len(runs), {run[:2] for run in runs}
            have = {(run[0].casefold(), run[1].casefold()): run for run in before}
            shared = sum(run[:2] in have for run in runs)
            is_spent = 2 * sum(have[pair][3] for pair in pairs if pair in have) >= max(len(pairs & have.keys()), 1)
            if before and not naming.instance and len(known.instances) > 1:
                return self._leave(family.labels, "no task is named there, so it seems to be a summary")
        self._skip_the_rest(entry)
        if family.copies:
            entry.comments.append(f"{_some(family.copies)}: skipped, since other files have the same records.")
        is_graded = bool(before) and sum(run[4] for run in before) >= 0.9 * len(before)
        seen = set().union(*(other.spend for other in self.read))
        is_copy = 2 * len(family.spend & seen) > len(family.spend)
        is_like = any(other.usage.columns == family.usage.columns and other.way == family.way for other in self.read)

        def is_added(result: "Tables") -> bool:
            return result.runs.height == len(before) + size

        def is_joined(result: "Tables") -> bool:
            """Only runs of an arm and a task that had none may be new, or more attempts than were logged."""
            logged = result.runs.filter(result.runs["resolved"].is_not_null() | result.runs["score"].is_not_null())
            return result.runs.height <= max(len(before), shared) + size - shared and (
                logged.height > 0 or not family.has_grades
            )

        self.tries += 1
        if not before:
            is_kept = self._try([entry], is_added)
        elif shared and not (is_like and not is_copy and family.has_usage and not beside):
            needs_usage = family.has_usage and not (is_spent and 2 * len(before) >= size)
            needs_grades = family.has_grades and not is_graded
            if not (needs_usage or needs_grades or (beside and has_logs and family.has_grades)):
                return self._leave(family.labels, "it tells of runs that are read from other files")
            if not needs_usage:
                entry = _outcomes_only(entry)
                if family.has_usage and size > shared:
                    entry.comments.append(f"{size - shared:,} of its runs have no log, so their usage is unknown.")
            elif family.has_grades and not needs_grades:
                entry.section = "usage"
            is_kept = self._try([*self.entries, entry], is_joined)
        elif has_logs and not self.read and family.has_tokens and size >= len(before):
            is_kept = self._try([entry], lambda result: result.runs.height == size)
            if is_kept:
                reason = "nothing says which of these runs each log belongs to, and the records seem to sum them up"
                self._leave([log.label for log in self.found.logs], reason)
        elif (
            is_copy
            or not family.has_usage
            or (has_logs and not pairs & {(a, i) for a, _ in pairs for i in known.instances})
        ):
            return self._leave(family.labels, "it may tell of the same runs under other names")
        else:
            if shared or not (naming.arm or len(known.arms) == 1):
                entry = _apart(entry, family, is_batch=bool(naming.arm))
            is_kept = self._try([*self.entries, entry], is_added)
        if is_kept:
            self.read.append(family)
        else:
            self._leave(family.labels, self.failure or "its runs could not be matched with the others by name")
        return None

    def _leave(self, labels: list[str], reason: str) -> None:
        self.notes.append(f"Not read: {_some(labels)}: {reason}.")


def _worth(family: Family) -> tuple[bool, bool, bool, int, bool, int]:
    """Usage first, since it says which runs there are; and of two accounts of them, the fuller."""
    is_named = family.level.names_instance or len(family.documents) > 1
    size = len(family.documents) if family.are_calls else len(family.rows)
    return is_named, family.has_tokens, family.has_usage, size, family.has_grades, len(family.usage.columns)


def _spent(result: "Tables") -> int:
    return int(result.runs["tokens_known"].sum())


def _some(labels: Iterable[str]) -> str:
    first, *rest = labels
    return f"{first} and {len(rest):,} more" if rest else first


def _outcomes_only(entry: Entry) -> Entry:
    keys = {key: value for key, value in entry.keys.items() if key in (*RUN, "rows", "where", "resolved_if")}
    keys["columns"] = {ours: name for ours, name in entry.keys["columns"].items() if ours in (*RUN, *RESULTS)}
    return replace(entry, section="outcomes", keys=keys, comments=[c for c in entry.comments if "cached" not in c])


def _with_arm(entry: Entry, arms: set[str]) -> Entry:
    """A report names its arm after a model. Its path may have the name that the logs use."""
    named = [arm for arm in arms if len(arms) == 1 or all(arm in label for label in entry.wanted)]
    return replace(entry, keys=entry.keys | {"arm": max(named, key=len)}) if named else entry


def _apart(entry: Entry, family: Family, is_batch: bool) -> Entry:
    """For runs that are new, yet named like earlier ones: more attempts, or with no arm, an arm of their own."""
    name = SUFFIX.sub("", posixpath.commonpath(family.labels)).replace("{", "").replace("}", "") or "more"
    if not is_batch:
        return replace(entry, keys=entry.keys | {"arm": name})
    column = entry.keys.get("columns", {}).get("attempt")
    own = "{attempt}" if "{attempt}" in entry.path + entry.keys.get("rows", "") else "1"
    attempt = entry.keys.get("attempt") or (f"{{{column}}}" if column else own)
    comment = "These runs are named like others, and are read as more attempts. Are they of the same experiment?"
    return replace(entry, keys=entry.keys | {"attempt": f"{name}/{attempt}"}, comments=[*entry.comments, comment])
