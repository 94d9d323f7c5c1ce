"""The user's own tables of usage, outcomes and instances."""

import re
from importlib import import_module
from types import ModuleType

from fullcount.formats.evidence import Evidence, Label, Outcome
from fullcount.formats.evidence import Gap as Gap
from fullcount.formats.source import UNDECODABLE, Source, decode_cause
from fullcount.formats.table import cells, columns, grid
from fullcount.formats.table.rows import keep_data_rows
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.usage import UsageReader

BY_HAND = True
SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".parquet", *grid.SPREADSHEETS)
# Long text, several lines or an absolute path. A task or a patch must not reach tables that are to be published.
NO_LABEL = re.compile(r".{61}|.*\n|[/\\]|~/|[A-Za-z]:[/\\]")


def recognises(source: Source) -> bool:
    name, options = source.name.lower(), source.options
    if name.startswith("~$") or (options.section == "transcripts" and options.placed):  # ~$ marks Excel's lock file
        return False
    if options.table is not None and name.endswith(SUFFIXES):
        return bool(source.head.strip()) or "instance" in options.placed or options.section != "usage"
    if options.table is None and not name.endswith((*SUFFIXES, ".txt")):
        return False
    try:
        header = grid.load(source, head_only=True).header
    except UNDECODABLE:
        return False
    is_our_output = "tokens_known" in header
    return not is_our_output and columns.suffices(columns.match(header, options), options)


def near_miss(source: Source) -> str | None:
    if not source.name.lower().endswith(SUFFIXES):
        return None
    try:
        header = grid.load(source, head_only=True).header
    except UNDECODABLE as error:
        return decode_cause(error)
    found = columns.match(header, source.options)
    if not columns.suffices(found, source.options) and (line := columns.mending(header, found, source.options)):
        lacking = "column of usage or outcomes" if "instance" in found else "instance column"
        return f"as a table it has no {lacking}; a study file can name one with {line}"
    if "instance" not in found:
        return 'as a table it has no instance column; a study file can name one with columns = { instance = "..." }'
    return None if columns.suffices(found, source.options) else "as a table it has no column of usage or outcomes"


def read(source: Source, evidence: Evidence) -> None:
    read_grid(source, grid.load(source) if source.head.strip() else grid.Grid(), evidence, in_blocks=True)


def read_grid(source: Source, table: grid.Grid, evidence: Evidence, in_blocks: bool = False) -> None:
    """The described reader hands in the rows that it picked, and needs their evidence at once."""
    options, section = source.options, source.options.section
    evidence.writer = "table"
    is_empty = not source.head.strip()
    # A file of one run's own may lack its figures, as when that run crashed. That must not stop the others.
    found = columns.match(table.header, options)
    if is_empty or ("instance" in options.placed and not columns.suffices(found, options)):
        columns.check_names(options, source.label)
        _read_nothing(source, evidence, is_empty)
        return
    sheet = Sheet(source, table, evidence)
    keep_data_rows(sheet)
    if not sheet.lines:
        evidence.problem("empty_file", "the table has a header and no rows")
    if section == "instances":
        _read_labels(sheet)
        return
    has_usage = section != "outcomes" and any(name in sheet.found for name in columns.SPEND)
    bulk = import_module(f"{__name__}.bulk") if in_blocks and table.is_large else None
    if has_usage:
        reader = UsageReader(sheet)
        reader.read(bulk.add_usage(reader) if bulk else range(len(sheet.lines)))
    if section != "usage" and any(name in sheet.found for name in columns.RESULTS):
        _read_outcomes(sheet, has_usage or "role" in sheet.found, bulk)


def _read_nothing(source: Source, evidence: Evidence, is_empty: bool) -> None:
    options = source.options
    if is_empty:
        evidence.problem("empty_file", "the file is empty")
    else:
        evidence.problem("unrecognised", f"it has no {' or '.join(columns.NEEDED[options.section])}")
    if options.section == "usage":
        evidence.gap(None, "a usage table has no counts", unit="run", closable=False)
    elif options.section == "outcomes" and "instance" in options.placed:
        evidence.outcomes.append(Outcome(reason="its file has no verdict"))


def _read_outcomes(sheet: Sheet, repeats: bool, bulk: ModuleType | None) -> None:
    """With `repeats`, a run has a row for each role, and its outcome may stand on any or all of them."""
    figures = {name: sheet.amounts(name) for name in ("score", "wall_s", "wait_s")}
    figures = {"resolved": sheet.truths("resolved")} | figures
    rows = bulk.add_outcomes(sheet, figures, repeats) if bulk else range(len(sheet.lines))
    runs = zip(*(column.at(rows) for column in sheet.run_columns), strict=True)
    statements = zip(runs, *(column.at(rows) for column in figures.values()), strict=True)
    firsts: dict[object, int] = {}
    repeat_columns = [] if repeats else columns.repeat_columns(sheet.grid.header, sheet.found)
    for index, statement in zip(rows, statements, strict=True):
        line = sheet.lines[index]
        if repeat_columns:
            first = firsts.setdefault(statement[0], index)
            if sheet.differing(first, index, repeat_columns):
                sheet.refuse_twins(first, index, "an outcome each")
        if (first := firsts.setdefault(statement, index)) != index:
            if not repeats:
                sheet.evidence.problem("duplicate", f"repeats line {sheet.lines[first]}, and counts once", line)
            continue
        outcome = Outcome(line=line)
        run, outcome.resolved, outcome.score, outcome.wall_s, outcome.wait_s = statement
        outcome.arm, outcome.instance, outcome.attempt, outcome.try_label = run
        sheet.evidence.outcomes.append(outcome)
    for damage in sheet.grid.damage:
        if named := sheet.run_of(damage):
            lost = Outcome(reason="its row is unreadable", line=damage.line)
            lost.arm, lost.instance, lost.attempt, lost.try_label = named
            sheet.evidence.outcomes.append(lost)


def _read_labels(sheet: Sheet) -> None:
    instances = sheet.labels("instance")
    for position, heading in enumerate(sheet.grid.header):
        name = cells.label(heading)
        if name is None or position == sheet.found["instance"]:
            continue
        values = list(map(cells.label, sheet.grid.columns[position]))
        if any(map(NO_LABEL.match, filter(None, values))):
            sheet.evidence.problem("skipped", f"the column {name} holds free text or paths, which are no labels")
            continue
        sheet.evidence.labels += [
            Label(instance=instance, name=name, value=value, line=line)
            for instance, value, line in zip(instances, values, sheet.lines, strict=True)
            if instance and value
        ]
