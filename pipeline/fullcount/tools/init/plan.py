"""Choose the entries of a study file. Each is tried, and kept only if the runs then are those that were found."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from fullcount.common.errors import InputError
from fullcount.formats.table.columns import RESULTS, RUN
from fullcount.storage import files
from fullcount.study import patterns
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.families import Family, families, listings
from fullcount.tools.init.layout import SUFFIX, literal
from fullcount.tools.init.logs import logs_named_in, placings
from fullcount.tools.init.naming import Known, Naming
from fullcount.tools.init.survey import Survey

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables

GRADING = re.compile("judg|grad|verdict")
SAME_RUNS = "it tells of runs that are read from other files"
MOST_TRIES = 40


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
        every = sorted(families(found.documents), key=_worth, reverse=True)
        self.families = [family for family in every if not family.summary]
        if found.logs:
            self._add_logs()
        first = [] if found.logs else [family for family in self.families if family.has_usage]
        for family in first:
            self._add_family(family)
        self._add_reports()
        for family in self.families:
            if family not in (*first, *self.read):
                self._add_family(family)
        has_runs = any(run.has_usage for run in self.runs)
        for family in (family for family in every if family.summary):
            if has_runs or (self.entries and not family.level.names_instance):
                self._leave(family.labels, f"going by {family.summary}, its rows sum up several runs")
            else:
                self._add_family(family)

    @property
    def runs(self) -> list[Run]:
        if self.result is None:
            return []
        names = ("arm", "instance", "attempt", "tokens_known", "tokens_estimate", "cost_known_usd", "resolved", "score")
        rows = self.result.runs[names].rows()
        return [Run(row[0], row[1], row[2], any(row[3:6]), row[6:] != (None, None)) for row in rows]

    def _try(self, entries: list[Entry], is_right: Callable[["Tables"], bool]) -> bool:
        self.tries += 1
        if self.tries > MOST_TRIES:
            self.failure = "there are too many kinds of file to try them all"
            return False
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
        everything = Entry("transcripts", ".", skip=list(map(literal, self.found.fixtures)))
        self._try([everything], lambda _: True)  # it fails where only their folders tell the logs' runs apart
        spent, least = (_spent(self.result), self.result.runs.height) if self.result else (0, 1)
        if self._add_logs_by_id(spent, unlisted=False):
            return
        others = [label for f in self.families if f.is_one_run_a_file and f.has_tokens for label in f.labels]
        for entries, runs in placings(self.found.logs, self._named_in_records(), self.found.documents, others):
            if entries[0].path == ".":
                if not self._add_logs_by_id(spent, unlisted=True) and self.result:
                    self.entries = [replace(everything, comments=entries[0].comments)]
                return
            for entry in entries:
                self._skip_the_rest(entry)

            if self._try(entries, partial(_holds, runs or least, spent)):
                return

    def _add_logs_by_id(self, spent: int, unlisted: bool) -> bool:
        """With `unlisted`, logs that no row points to may be left as runs of their own."""
        for family in (*self.families, *listings(self.found.documents)):
            if pattern := logs_named_in(family, self.found.logs):
                whole, naming = family.describe(Known())
                entry = self._made_ready(_outcomes_only(whole), family)
                entry.keys["transcripts"] = whole.keys["transcripts"] = pattern
                is_right = partial(_holds, len(naming.groups()), spent, is_all=not unlisted)
                if naming.instance and self._try([entry], is_right):
                    if family.has_tokens and not all(run.has_usage for run in self.runs):  # some logs were not kept
                        self._try([self._made_ready(whole, family)], partial(_agrees, self.result))
                    self.read.append(family)
                    return True
        return False

    def _skip_the_rest(self, entry: Entry) -> None:
        """Skip whatever else the path fits, but not a run that is like the others and has lost its log."""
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
        entry.skip = sorted(map(literal, skip))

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
        before, arms = self.runs, {run.arm for run in self.runs}
        by_folder = [_with_arm(entry, arms) for entry in entries]
        for chosen in (entries, by_folder):
            if self._try(self.entries + chosen, lambda result: not before or set(result.runs["arm"]) <= arms):
                return
        for named, own in zip(by_folder, entries, strict=True):  # a report may be of an arm that has nothing else
            if self._join(named, 0) and (self.found.logs or not self._try([*self.entries, own], lambda _: True)):
                self._leave(own.wanted, self.failure or "its arm is none of the logs'")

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
            if "instance" in (*patterns.placeholders(path), *names):
                return Entry("outcomes", f"{path}/{literal(rests.pop())}", dict(names), wanted=labels)
        return None

    def _add_family(self, family: Family) -> None:
        beside = self._in_run_folders(family.labels) if family.is_one_run_a_file else None
        self.failure = None
        reason = self._add_beside(family, beside) if beside else self._add_by_name(family)
        if reason is None:
            self.read.append(family)
        else:
            self._leave(family.labels, self.failure or reason)

    def _add_beside(self, family: Family, place: Entry) -> str | None:
        """Files in the runs' own folders. The answer is why they are not read, if they are not."""
        entry = self._made_ready(family.entry(place.path, place.keys), family)
        logs = [other for other in self.entries if other.section == "transcripts"]
        is_spent = sum(run.has_usage for run in self.runs) > len(self.runs) - len(family.labels) / 2
        if family.has_tokens and is_spent and self.result is not None:
            outputs = self.result.scan("ledger").select("run_id", "output_tokens").group_by("run_id").sum().collect()
            logged = {*outputs["output_tokens"], *self.result.runs["tokens_known"]}
            is_summary = len(family.spend & logged) >= 0.9 * len(family.labels)
            if not is_summary and GRADING.search(posixpath.basename(place.path)):
                entry.keys |= {"role": "judge", "columns": entry.keys["columns"] | {"wall_s": ""}}
                entry.comments.append(f"The counts in {_some(family.labels)} are read as the judge's. Are they?")
                return self._join(entry, 0)
            if is_summary and logs and not family.has_grades:
                for other in logs:
                    other.skip = [*other.skip, patterns.TOKEN.sub(lambda token: token[2] or "*", place.path)]
                return None if self._try(self.entries, lambda _: True) else SAME_RUNS
        return self._join_what_is_lacking(entry, family, family.has_usage and not is_spent, bool(logs), 0)

    def _add_by_name(self, family: Family) -> str | None:
        before, known = self.runs, Known()
        sessions = {session for log in self.found.logs if not log.runs for session in log.sessions}
        known.add((run.arm, None if run.instance in sessions else run.instance, str(run.attempt)) for run in before)
        entry, naming = family.describe(known)
        self._made_ready(entry, family)
        if not naming.instance and len(known.instances) > 1:
            return "no task is named there, so it seems to be a summary"
        only_arm = before[0].arm if len(known.arms) == 1 else "default"
        is_grades = not (family.has_usage or family.side)
        if len(known.arms) == 1 and is_grades and [len(arm.distinct) for arm in naming.arm] == [1]:
            entry.keys["arm"], naming.arm = only_arm, []  # two names for the one arm
        _number_alike(entry, naming, known)
        only_task = entry.keys.get("instance", "")
        runs = {((arm or only_arm).casefold(), (task or only_task).casefold(), n) for arm, task, n in naming.runs()}
        have = {(run.arm.casefold(), run.instance.casefold()): run for run in before}
        shared = [have[arm, task] for arm, task, _ in runs if (arm, task) in have]
        others = [other for other in self.read if other.documents != family.documents]
        is_copy = 2 * len(family.spend & set().union(*(other.spend for other in others))) > len(family.spend)
        is_copy |= any(other.has_tokens and other.points_to(family) for other in others)
        is_like = any((other.usage.columns, other.way) == (family.usage.columns, family.way) for other in others)
        has_logs = any(other.section == "transcripts" or "transcripts" in other.keys for other in self.entries)

        if not before:
            return self._add_runs([entry], len(runs))
        if shared and not (is_like and family.has_usage and not is_copy):
            is_spent = 2 * sum(run.has_usage for run in shared) >= len(shared) and 2 * len(before) >= len(runs)
            new = len(runs) - len(shared)
            if family.has_usage and is_spent and new:
                entry.comments.append(f"{new:,} of its runs have no log, so their usage is unknown.")
            more = new + max(len(shared) - len(before), 0)
            return self._join_what_is_lacking(entry, family, family.has_usage and not is_spent, False, more)
        if has_logs and self.result and not self.read and family.has_tokens and len(runs) >= len(before):
            logged = _spent(self.result)
            if (reason := self._add_runs([entry], len(runs))) is None:
                self._leave([log.label for log in self.found.logs], "their paths name no run, and records do")
                if _spent(self.result) < logged:
                    entry.keys["estimated"] = True
                    entry.comments.append(f"The logs hold {logged:,} tokens, which is more. Do these leave some out?")
            return reason
        if is_copy or is_grades or (has_logs and known.instances.isdisjoint(run[1] for run in runs)):
            return "it may tell of the same runs under other names"
        earlier = self.entries
        if shared or not (naming.arm or len(known.arms) == 1):
            entry = _apart(entry, family, is_batch=bool(naming.arm))
            earlier = [replace(e, keys=e.keys | {"attempt": 1}) if _attempt(e) == "1" else e for e in earlier]
        return self._add_runs([*earlier, entry], len(before) + len(runs))

    def _made_ready(self, entry: Entry, family: Family) -> Entry:
        self._skip_the_rest(entry)
        if family.copies:
            entry.comments.append(f"{_some(family.copies)}: skipped, since other files have the same records.")
        return entry

    def _add_runs(self, entries: list[Entry], runs: int) -> str | None:
        is_kept = self._try(entries, lambda result: result.runs.height == runs)
        return None if is_kept else "its runs could not be told apart"

    def _join_what_is_lacking(self, entry: Entry, family: Family, usage: bool, grades: bool, more: int) -> str | None:
        grades = family.has_grades and (grades or sum(run.is_graded for run in self.runs) < 0.9 * len(self.runs))
        if not (usage or grades):
            return SAME_RUNS
        if not usage:
            entry = _outcomes_only(entry)
        elif family.has_grades and not grades:
            entry.section = "usage"
        return self._join(entry, more)

    def _join(self, entry: Entry, more: int) -> str | None:
        """`more` of its runs are new. Any others would be runs that the two sources name differently."""
        most = len(self.runs) + more
        is_kept = self._try([*self.entries, entry], lambda result: result.runs.height <= most)
        return None if is_kept else "its runs could not be matched with the others by name"

    def _leave(self, labels: list[str], reason: str) -> None:
        self.notes.append(f"Not read: {_some(labels)}: {reason}.")


def _worth(family: Family) -> tuple[bool, bool, bool, int, bool, int]:
    """Usage first, since it says which runs there are; and of two accounts of them, the fuller."""
    is_named = family.level.names_instance or len(family.documents) > 1
    size = len(family.documents) if family.are_calls else len(family.rows)
    return is_named, family.has_tokens, family.has_usage, size, family.has_grades, len(family.usage.columns)


def _number_alike(entry: Entry, naming: Naming, known: Known) -> None:
    """One source may count attempts from 0, and another from 1."""
    if len(naming.attempt) != 1 or not known.attempts or not all(map(str.isdecimal, naming.attempt[0].distinct)):
        return
    field = naming.attempt[0].template[1:-1]
    own, others = (set(map(int, numbers)) for numbers in (naming.attempt[0].distinct, known.attempts))
    shift = min(others) - min(own)
    if field not in ("", "nth") and {min(own), min(others)} == {0, 1} and {n + shift for n in own} == others:
        entry.keys["attempt"] = f"{{{field} {'+' if shift > 0 else '-'} 1}}"
        entry.keys["columns"].pop("attempt", None)
        entry.comments.append(
            f"{field} starts at {min(own)} here and at {min(others)} elsewhere. Are those the same run?"
        )


def _holds(runs: int, spent: int, result: "Tables", is_all: bool = False) -> bool:
    """A folder that has lost its log is one more run."""
    return (result.runs.height == runs if is_all else result.runs.height >= runs) and _spent(result) >= spent


def _agrees(logs: "Tables | None", result: "Tables") -> bool:
    """Whether records give each logged run the tokens that its log does, and so can stand in for lost logs."""
    assert logs is not None
    logged, both = (dict(tables.runs["run_id", "tokens_known"].rows()) for tables in (logs, result))
    is_same = logged.keys() == both.keys() and all(both[run] == tokens for run, tokens in logged.items() if tokens)
    before, after = (tables.problems["kind"].to_list().count("disagreement") for tables in (logs, result))
    return is_same and after <= before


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
    comment = "These runs are named like others, and are read as more attempts. Are they of the same experiment?"
    return replace(
        entry, keys=entry.keys | {"attempt": f"{name}/{_attempt(entry)}"}, comments=[*entry.comments, comment]
    )


def _attempt(entry: Entry) -> str:
    """As a template."""
    column = entry.keys.get("columns", {}).get("attempt")
    own = "{attempt}" if "{attempt}" in entry.path + entry.keys.get("rows", "") else "1"
    return str(entry.keys.get("attempt") or (f"{{{column}}}" if column else own))
