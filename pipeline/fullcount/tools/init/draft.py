"""The text of a first study file."""

import json
import posixpath
from collections import defaultdict

from fullcount.study import FORMAT_VERSION
from fullcount.tools.init.layout import guess_pattern, literal
from fullcount.tools.init.survey import Found

OPENING = f"""\
# Paths are relative to this file, and every key is optional.
format_version = {FORMAT_VERSION}

# baseline = "solo"   # the arm that the others are compared with; default: solo, else the first by name
# basis = "total"     # total, io or processed
"""
NO_OUTCOMES = """\
# No outcomes were found. Give them as a table with arm, instance, attempt and resolved or score:
# [[outcomes]]
# path = "outcomes.csv"
"""
CLOSING = """\
# [[exclusions]]      # only where the grading failed; an agent's own failure is a loss
# instance = "task-1"
# reason = "the gold patch fails"

# [[prices.rates]]    # dollars per million tokens, for models with no list price
# model = "my-model"
# input_mtok = 1.0
# output_mtok = 4.0
"""


def draft(found: list[Found], prefix: str, guess_layout: bool) -> str:
    """`prefix` leads from the study file to the folder."""

    def entry(section: str, comment: str, pattern: str, columns: dict[str, str] | None = None) -> str:
        lines = [
            f"# {comment}",
            f"[[{section}]]",
            f"path = {_quoted(posixpath.normpath(f'{literal(prefix)}/{pattern}'))}",
        ]
        if columns:
            lines.append(
                f"columns = {{ {', '.join(f'{a} = {_quoted(b)}' for a, b in columns.items())} }}  # ours = theirs"
            )
        return "\n".join(lines) + "\n"

    tables = [item for item in found if item.format == "table"]
    logs = [item for item in found if item.format not in (None, "table") and item.has_usage]
    reports = [
        item for item in found if item.format not in (None, "table") and item.has_outcomes and not item.has_usage
    ]
    arms, instances = (
        {name for item in tables + reports for name in getattr(item, key)} for key in ("arms", "instances")
    )
    unplaced = [item.label for item in logs if item.has_session and not item.places_itself]
    entries = []
    pattern = guess_pattern(unplaced, arms, instances) if unplaced and guess_layout else None
    if pattern:
        entries.append(
            entry(
                "transcripts", "Guessed from the paths: check that each placeholder stands in the right place.", pattern
            )
        )
    if any(item.places_itself for item in logs):
        entries.append(entry("transcripts", "These logs name their own arms, instances and attempts.", "."))
    elif logs and not pattern:
        comment = 'Each session is a run of its own. To compare arms, use a path such as "{arm}/{instance}/{attempt}".'
        entries.append(entry("transcripts", comment, "."))
    for table in tables:
        if table.has_usage and not (logs and table.has_outcomes):
            entries.append(
                entry(
                    "usage",
                    "Counts that you already have; a blank cell is unknown.",
                    literal(table.label),
                    table.columns,
                )
            )
        if table.has_outcomes:
            entries.append(entry("outcomes", "Verdicts, scores and wall times.", literal(table.label), table.columns))
    entries += [entry("outcomes", "Grading reports.", path) for path in _report_patterns(reports)]
    if not any(item.has_outcomes for item in found):
        entries.append(NO_OUTCOMES)
    return "\n".join((OPENING, *entries, CLOSING))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _report_patterns(reports: list[Found]) -> list[str]:
    """One pattern for files that differ only in their folders."""
    alike = defaultdict(list)
    for report in reports:
        parts = report.label.split("/")
        alike[len(parts), parts[-1]].append(parts)
    return [
        "/".join(literal(column[0]) if len(set(column)) == 1 else "*" for column in zip(*paths, strict=True))
        for paths in alike.values()
    ]
