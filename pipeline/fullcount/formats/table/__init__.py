"""The user's own tables of usage, outcomes and instances."""

from fullcount.evidence import Evidence, Label, Outcome
from fullcount.formats.table import cells, columns, grid
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.usage import read_usage
from fullcount.source import UNDECODABLE, Source

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", *grid.SPREADSHEETS)


def recognises(source: Source) -> bool:
    if source.options.table is not None:
        return True
    name = source.name.lower()
    if not name.endswith(SUFFIXES) or name.startswith("~$") or source.options.section == "transcripts":
        return False
    try:
        header = grid.load(source, head_only=True).header
    except UNDECODABLE:
        return False
    is_our_output = "tokens_known" in header
    return not is_our_output and columns.suffices(columns.match(header, source.options), source.options)


def read(source: Source, evidence: Evidence) -> None:
    sheet = Sheet(source, grid.load(source), evidence)
    section = source.options.section
    if not sheet.rows:
        evidence.problem("empty_file", "the table has a header and no rows")
    if section == "instances":
        _read_labels(sheet)
        return
    has_usage = section != "outcomes" and any(name in sheet.found for name in columns.SPEND)
    if has_usage:
        read_usage(sheet)
    if section != "usage" and any(name in sheet.found for name in columns.RESULTS):
        _read_outcomes(sheet, repeats=has_usage or "role" in sheet.found)


def _read_outcomes(sheet: Sheet, repeats: bool) -> None:
    """With `repeats`, a run has a row for each role, and its outcome may stand on any or all of them."""
    amounts = map(sheet.amounts, ("score", "wall_s", "wait_s"))
    results = zip(sheet.truths("resolved"), *amounts, strict=True)
    seen = set()
    for run, result, line in zip(sheet.runs, results, sheet.lines, strict=True):
        if repeats:
            if (run, result) in seen:
                continue
            seen.add((run, result))
        arm, instance, attempt, try_label = run
        resolved, score, wall_s, wait_s = result
        sheet.evidence.outcomes.append(
            Outcome(
                arm=arm,
                instance=instance,
                attempt=attempt,
                try_label=try_label,
                resolved=resolved,
                score=score,
                wall_s=wall_s,
                wait_s=wait_s,
                line=line,
            )
        )
    for damage in sheet.damage:
        if named := sheet.run_of(damage):
            lost = Outcome(reason="its row is unreadable", line=damage.line)
            lost.arm, lost.instance, lost.attempt, lost.try_label = named
            sheet.evidence.outcomes.append(lost)


def _read_labels(sheet: Sheet) -> None:
    names = {index: name for index, cell in enumerate(sheet.header) if (name := cells.label(cell))}
    del names[sheet.found["instance"]]
    for instance, row, line in zip(sheet.labels("instance"), sheet.rows, sheet.lines, strict=True):
        for index, name in names.items():
            if instance and (value := cells.label(row[index])):
                sheet.evidence.labels.append(Label(instance=instance, name=name, value=value, line=line))
