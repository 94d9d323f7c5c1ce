"""Which of the tables that nobody named are a study's input, and which merely lie in its folder."""

from collections.abc import Sequence

from fullcount import formats
from fullcount.discover import Job, Study
from fullcount.evidence import Evidence
from fullcount.read.one_file import Part, pack


def without_stray_tables(reads: Sequence[tuple[Study, Job, Part]]) -> list[tuple[Study, Job, Part]]:
    """A table of usage that merely lies beside logs is likely a summary of them, and would count them twice."""
    by_hand = formats.by_hand()
    logged = {
        study.name for study, _, part in reads if part.format not in by_hand and part.rows.keys() & {"calls", "totals"}
    }
    note = Evidence()
    note.problem("skipped", "a table beside logs; to read it, name it in [[usage]] or [[outcomes]] of a study file")

    def is_stray(study: Study, job: Job, part: Part) -> bool:
        found_by_chance = job.options.table is None and not job.named
        holds_usage = bool(part.error or "totals" in part.rows)
        return part.format in by_hand and found_by_chance and holds_usage and study.name in logged

    return [
        (study, job, pack(None, job.label, note) if is_stray(study, job, part) else part) for study, job, part in reads
    ]
