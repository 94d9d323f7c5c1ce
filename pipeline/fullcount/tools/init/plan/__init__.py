"""The entries chosen so far. Each is tried, and kept only if the runs then are those that were found."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable

from fullcount.common.errors import InputError
from fullcount.formats.table.columns import RUN
from fullcount.storage import files
from fullcount.study import patterns
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import literal
from fullcount.tools.init.records.families import Family
from fullcount.tools.init.survey import Survey
from fullcount.tools.init.trial import Run, Trial, Trials

MOST_TRIES = 40
ABOVE_LOGS = "These records give some runs more tokens than their logs do. Are they the provider's?"


class Plan:
    def __init__(self, found: Survey, trials: Trials) -> None:
        self.found, self.trials = found, trials
        self.entries: list[Entry] = []
        self.kept: Trial | None = None  # of those entries
        self.read: list[Family] = []
        self.notes: list[str] = []
        self.failure: str | None = None  # why the last trial did not run
        self.tries = 0

    @property
    def runs(self) -> list[Run]:
        return self.kept.runs if self.kept else []

    def trial(self, entries: list[Entry]) -> Trial | None:
        self.tries, self.failure = self.tries + 1, None
        if self.tries > MOST_TRIES:
            self.failure = "there are too many kinds of file to try them all"
            return None
        try:
            return self.trials(entries)
        except InputError as error:
            self.failure = str(error)
            return None

    def keep(self, entries: list[Entry], is_right: Callable[[Trial], bool] = lambda _: True) -> bool:
        """Take these entries in place of those so far, if they run and give what they should."""
        if (trial := self.trial(entries)) is None or not is_right(trial):
            return False
        self.entries, self.kept = entries, trial
        return True

    def join(self, entry: Entry, more: int = 0) -> bool:
        """`more` of its runs are new. Any others would be runs that the two sources name differently."""
        most = len(self.runs) + more
        return self.keep([*self.entries, entry], lambda trial: len(trial.runs) <= most)

    def leave(self, labels: list[str], reason: str) -> None:
        self.notes.append(f"Not read: {some(labels)}: {reason}.")

    def ready(self, entry: Entry, family: Family | None = None) -> Entry:
        """The entry, made to read no more than the files that it is for."""
        entry.skip = self._unwanted(entry) if entry.wanted else []
        if family and family.copies:
            entry.comments.append(f"{some(family.copies)}: skipped, since other files have the same records.")
        return entry

    def _unwanted(self, entry: Entry) -> list[str]:
        """Whatever else the path fits, but not a run that is like the others and has lost its log."""
        folder, wanted = self.found.folder, set(entry.wanted)
        matches = ((files.relative(match[0], folder), match[1]) for match in patterns.matches(folder, entry.path))
        if not (others := [match for match in matches if match[0] not in wanted]):
            return []
        above = {label[:at] for label in wanted for at, letter in enumerate(label) if letter == "/"}
        inside = defaultdict(set)
        for label in self.found.labels:
            inside[posixpath.dirname(label)].add(posixpath.basename(label))
        usual = {name for label in wanted for name in (posixpath.basename(label), *inside.get(label, ()))}
        damaged = {document.label for document in self.found.documents if not document.records}
        is_logs, skip = entry.section == "transcripts", set()
        for label, is_folder in others:
            name, parts = posixpath.basename(label), label.split("/")
            if is_folder:
                has_siblings = posixpath.dirname(label) in above or len(parts) == 1
                is_a_run = (has_siblings and name in usual) or not usual.isdisjoint(inside.get(label, ()))
            else:
                is_a_run = label in damaged or (is_logs and name in usual)
            if not (is_a_run or (is_logs and label in above)):
                prefixes = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
                skip.add(next((prefix for prefix in prefixes if prefix not in above), label))
        return sorted(map(literal, skip))

    def in_run_folders(self, labels: list[str]) -> Entry | None:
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


def some(labels: Iterable[str]) -> str:
    first, *rest = labels
    return f"{first} and {len(rest):,} more" if rest else first
