"""Which of the tables that nobody named are a study's input, and which merely lie in its folder."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from fullcount import formats
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Evidence
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source
from fullcount.formats.table import cells, columns, files, grid
from fullcount.read.discover import Job, Study
from fullcount.read.one_file import Part, pack
from fullcount.read.table_overlap import kept_apart, rows_of

COUNTS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens", "unsplit_tokens")
NESTED_COUNT = re.compile(rb'(?:input|output|prompt|completion|total)_?tokens"\s*:\s*[1-9]', re.IGNORECASE)
GRADES = ("resolved", "isresolved", "solved")  # unlike `success`, which may only say that a script ran


def without_stray_tables(reads: Sequence[tuple[Study, Job, Part]]) -> list[tuple[Study, Job, Part]]:
    """A table beside logs may sum them up, or be a to-do list or the agent's own work. It is listed, and not read."""
    by_hand = formats.by_hand()

    def is_found(job: Job, part: Part) -> bool:
        is_chosen = job.options.table is not None or (job.named and job.options.section is None)
        return part.format in by_hand and not is_chosen

    others: dict[str, Others] = defaultdict(Others)
    with_found = {study.name for study, job, part in reads if is_found(job, part)}
    for study, job, part in reads:
        if study.name in with_found and part.format is not None and not is_found(job, part):
            others[study.name].add(job, part, is_table=part.format in by_hand)

    def unless_stray(study: Study, job: Job, part: Part) -> Part:
        beside = others[study.name]
        if not (is_found(job, part) and beside.reads):
            return part
        if beside.accepts(job, part):
            beside.add(job, part, is_table=True)
            return part
        return _note(job, part, beside)

    return kept_apart([(study, job, unless_stray(study, job, part)) for study, job, part in reads])


class Stated(NamedTuple):
    """A run, as a session or an outcome names it."""

    instance: str
    arm: str | None
    attempt: str | None
    try_label: str | None

    def fits(self, other: "Stated") -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(self, other, strict=True))


class Others:
    """What a study holds besides the tables that were only found."""

    def __init__(self) -> None:
        self.reads: list[tuple[Job, Part]] = []  # of logs and reports
        self.has_logs = False
        self.grades: dict[str | None, set[tuple[bool | None, float | None]]] = defaultdict(set)  # by instance

    def add(self, job: Job, part: Part, is_table: bool) -> None:
        if not is_table:
            self.reads.append((job, part))
            self.has_logs |= not part.rows.keys().isdisjoint(("calls", "totals", "agents"))
        for instance, resolved, score in rows_of(part, "outcomes", "instance", "resolved", "score"):
            if resolved is not None or score is not None:
                self.grades[job.place.instance or instance].add((resolved, score))

    @cached_property
    def runs(self) -> dict[str, list[Stated]]:
        """By instance: each session, or with no logs, each run that a report grades."""
        found: dict[str, list[Stated]] = defaultdict(list)
        for job, part in self.reads:
            if self.has_logs:
                rows = rows_of(part, "agents", "parent_id", "agent_id", *Stated._fields)
                sessions = {row[1]: row[1:] for row in reversed(rows) if row[0] is None}
                named = [(instance or agent_id, *rest) for agent_id, instance, *rest in sessions.values()]
            else:
                named = rows_of(part, "outcomes", *Stated._fields)
            for names in named:
                run = Stated(
                    *(getattr(job.place, key) or name for key, name in zip(Stated._fields, names, strict=True))
                )
                if self.has_logs or run not in found[run.instance]:
                    found[run.instance].append(run)
        return found

    @cached_property
    def arms(self) -> set[str | None]:
        variants = {name for _, part in self.reads for name in part.column("agents", "variant") if name}
        return {run.arm for runs in self.runs.values() for run in runs} | (variants if len(variants) > 1 else set())

    def accepts(self, job: Job, table: Part) -> bool:
        """Whether the table shows that it belongs, by naming these very runs, and cannot conflict with anything.

        Beside logs, that is a table of grades alone. Beside reports of grades, it is all the usage that there is.
        """
        if table.error or ("totals" in table.rows) == self.has_logs or None in self.grades:
            return False
        if "outcomes" not in table.rows:
            return not self.has_logs
        rows = rows_of(table, "outcomes", "resolved", "score", *Stated._fields)
        stated, matched = [Stated(*row[2:]) for row in rows], 0
        for (resolved, score, *_), run in zip(rows, stated, strict=True):
            known = self.runs.get(run.instance, [])
            fitting = sum(map(run.fits, known))
            has_arm = len(self.arms) == 1 if run.arm is None else run.arm in self.arms
            if not has_arm or (known and fitting != 1) or self.grades.get(run.instance, set()) - {(resolved, score)}:
                return False
            matched += fitting
        if len(set(stated)) < len(stated) or 2 * matched <= len(stated):
            return False
        return not self.has_logs or any(columns.plain(name) in GRADES for name in _load(job).header)

    @cached_property
    def names(self) -> str:
        names = {job.label for job, _ in self.reads}
        for _, part in self.reads:
            names.update(name for key in ("agent_id", "arm", "instance") for name in part.column("agents", key) if name)
        return "\n" + "\n".join(names).casefold()

    @cached_property
    def tokens(self) -> set[int]:
        """The sum of the logs, by their calls and by their totals."""
        return {sum(_tokens(part, kind) for _, part in self.reads) for kind in ("calls", "totals")}

    def may_hold(self, job: Job, table: Part) -> bool:
        """Whether the table's counts could all be in the logs: they name its runs too, or have the same sum."""
        if "totals" in table.rows:
            if _tokens(table, "totals") in {0, *self.tokens}:
                return True
            arms, instances = (set(table.column("agents", key)) for key in ("arm", "instance"))
        else:
            loaded = _load(job)
            found = columns.match(loaded.header, job.options)
            if found.keys().isdisjoint(columns.COUNTS):
                return not _has_nested_counts(job)
            arms, instances = (
                set(map(cells.label, loaded.columns[found[key]] if key in found else ())) for key in ("arm", "instance")
            )
        folder = posixpath.dirname(job.label).casefold()
        if len(instances) == 1 and folder and f"\n{folder}/" not in self.names:  # one run's record, with no log by it
            return False
        return all(name.casefold() in self.names for name in arms | instances if name)


def _tokens(part: Part, kind: str) -> int:
    return sum(count or 0 for name in COUNTS for count in part.column(kind, name))


def _load(job: Job) -> grid.Grid:
    try:
        return files.load(Source(job.path, job.label, job.options))
    except (*UNREADABLE, *UNDECODABLE, InputError):
        return grid.Grid()


def _has_nested_counts(job: Job) -> bool:
    """A log in a format that we do not know passes for a table if it has a `task` and a `success`."""
    try:
        return any(map(NESTED_COUNT.search, Source(job.path, job.label, job.options).chunks()))
    except UNREADABLE:
        return True


def _note(job: Job, table: Part, beside: Others) -> Part:
    sections = [name for kind, name in (("totals", "[[usage]]"), ("outcomes", "[[outcomes]]")) if kind in table.rows]
    fix = f"to read it as a table, name it in {' and '.join(sections) or '[[usage]] or [[outcomes]]'} of a study file"
    note = Evidence()
    if beside.may_hold(job, table):
        note.problem("skipped", f"a table beside logs; {fix}")
    else:
        note.problem("unplaced", f"it has counts that no log is seen to hold; {fix}")
    return pack(None, job.label, note)
