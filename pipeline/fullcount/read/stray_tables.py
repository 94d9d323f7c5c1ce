"""Which of the tables that nobody named are a study's input, and which merely lie in its folder."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from fullcount import formats
from fullcount.discover import Job, Study
from fullcount.evidence import Evidence
from fullcount.read.one_file import Part, pack
from fullcount.read.table_overlap import kept_apart

COUNTS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens", "unsplit_tokens")


def without_stray_tables(reads: Sequence[tuple[Study, Job, Part]]) -> list[tuple[Study, Job, Part]]:
    """A table beside logs may sum them up, or be a to-do list or the agent's own work. It is listed, and not read."""
    by_hand = formats.by_hand()
    others: dict[str, Others] = defaultdict(Others)
    for study, job, part in reads:
        if part.format is not None and part.format not in by_hand:
            others[study.name].add(job, part)

    def unless_stray(study: Study, job: Job, part: Part) -> Part:
        is_chosen = job.options.table is not None or (job.named and job.options.section is None)
        if part.format not in by_hand or is_chosen or study.name not in others:
            return part
        beside = others[study.name]
        # Beside reports of verdicts alone, a table of usage is all the usage that there is.
        is_stray = beside.has_logs or (beside.has_outcomes and "totals" not in part.rows)
        return _note(job, part, beside) if is_stray else part

    return kept_apart([(study, job, unless_stray(study, job, part)) for study, job, part in reads])


class Others:
    """What a study holds besides tables."""

    def __init__(self) -> None:
        self.reads: list[tuple[Job, Part]] = []
        self.has_logs = self.has_outcomes = False

    def add(self, job: Job, part: Part) -> None:
        self.reads.append((job, part))
        self.has_logs |= not part.rows.keys().isdisjoint(("calls", "totals", "agents"))
        self.has_outcomes |= "outcomes" in part.rows

    @cached_property
    def names(self) -> str:
        names = {job.label for job, _ in self.reads}
        for _, part in self.reads:
            names.update(name for key in ("agent_id", "arm", "instance") for name in part.column("agents", key) if name)
        return "\n".join(names).casefold()

    @cached_property
    def tokens(self) -> set[int]:
        """The sum of the logs, by their calls and by their totals."""
        return {sum(_tokens(part, kind) for _, part in self.reads) for kind in ("calls", "totals")}

    def may_hold(self, table: Part) -> bool:
        """Whether the table's counts could all be in the logs: they name its runs too, or have the same sum."""
        tokens = _tokens(table, "totals")
        names = {name.casefold() for key in ("arm", "instance") for name in table.column("agents", key) if name}
        return not tokens or all(name in self.names for name in names) or tokens in self.tokens


def _tokens(part: Part, kind: str) -> int:
    return sum(count or 0 for name in COUNTS for count in part.column(kind, name))


def _note(job: Job, table: Part, beside: Others) -> Part:
    sections = [name for kind, name in (("totals", "[[usage]]"), ("outcomes", "[[outcomes]]")) if kind in table.rows]
    fix = f"to read it, name it in {' and '.join(sections) or '[[usage]] or [[outcomes]]'} of a study file"
    note = Evidence()
    if beside.may_hold(table):
        note.problem("skipped", f"a table beside logs; {fix}")
    else:
        note.problem("unplaced", f"a table beside logs has counts for runs that no log names; {fix}")
    return pack(None, job.label, note)
