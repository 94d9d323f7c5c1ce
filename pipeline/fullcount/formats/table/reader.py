"""A grid's usage, outcomes or labels, as evidence."""

import re
from typing import get_args

import numpy as np

from fullcount.formats.evidence import Ending, Evidence, Outcome
from fullcount.formats.source import Source
from fullcount.formats.table import cells, columns, grid
from fullcount.formats.table.column import Column, Numbers, Positions, rows_with
from fullcount.formats.table.records import add_records
from fullcount.formats.table.rows import keep_data_rows
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.usage import UsageReader, roles_in

# Long text, several lines or an absolute path. A task or a patch must not reach tables that are to be published.
NO_LABEL = re.compile(r".{61}|.*\n|[/\\]|~/|[A-Za-z]:[/\\]")


def read_grid(source: Source, table: grid.Grid, evidence: Evidence) -> UsageReader | None:
    """Returns what read its usage, if it has any."""
    options, section = source.options, source.options.section
    evidence.writer = "table"
    is_empty = not source.head.strip()
    # A file of one run's own may lack its figures, as when that run crashed. That must not stop the others.
    found = columns.match(table.header, options)
    if is_empty or ("instance" in options.placed and not columns.suffices(found, options)):
        columns.check_names(options, source.label)
        _read_nothing(source, evidence, is_empty)
        return None
    sheet = Sheet(source, table, evidence)
    keep_data_rows(sheet)
    if not sheet.lines:
        evidence.problem("empty_file", "the table has a header and no rows")
    if section == "instances":
        _read_labels(sheet)
        return None
    usage = None
    if section != "outcomes" and any(name in sheet.found for name in columns.SPEND):
        usage = UsageReader(sheet)
        usage.read()
    if section != "usage" and any(name in sheet.found for name in columns.RESULTS):
        _read_outcomes(sheet, repeats=usage is not None or "role" in sheet.found)
    return usage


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


def _read_outcomes(sheet: Sheet, repeats: bool) -> None:
    """With `repeats`, a run has a row for each role, and its outcome may stand on any or all of them."""
    figures = {name: sheet.amounts(name) for name in ("score", "wall_s", "wait_s") if name in sheet.found}
    resolved, runs = sheet.truths("resolved"), sheet.runs
    words = {"resolved": resolved} | ({"ending": _endings(sheet)} if "ending" in sheet.found else {})
    is_first = runs.is_first
    if not is_first.all():
        alike = sheet.groups(
            [*words.values(), *(_coded(figure, runs.first) for figure in figures.values())], within=runs
        )
        repeat_columns = columns.repeat_columns(sheet.grid.header, sheet.found)
        for index in rows_with(~is_first) if not repeats else ():
            if sheet.differing(runs.first[index], index, repeat_columns):
                sheet.refuse_twins(runs.first[index], index, "an outcome each")
            if not alike.is_first[index]:
                detail = f"repeats line {sheet.lines[alike.first[index]]}, and counts once"
                sheet.evidence.problem("duplicate", detail, sheet.lines[index])
        is_first = alike.is_first
    outcomes = sheet.run_fields | figures | words
    add_records(sheet.evidence, is_first, sheet.run_columns, outcomes=outcomes)
    for damage in sheet.grid.damage:
        if named := sheet.run_of(damage):
            lost = Outcome(reason="its row is unreadable", line=damage.line)
            lost.arm, lost.instance, lost.attempt, lost.try_label = named
            sheet.evidence.outcomes.append(lost)


def _endings(sheet: Sheet) -> Column:
    """A harness has words of its own for these, which must not stop its table from being read."""
    written, ours = sheet.keywords("ending"), {columns.plain(name): name for name in get_args(Ending)}
    endings = written.mapped(lambda word: word and ours.get(columns.plain(word)))
    for index in rows_with(written.holds(bool) & ~endings.holds(bool))[:1]:
        detail = f"the ending is not one of {', '.join(ours.values())}; rows like this one have none"
        sheet.evidence.problem("invalid_value", detail, sheet.lines[index])
    # A worker may crash in a run that finishes, so its row speaks for the run only where no other does.
    is_part = sheet.keywords("role").holds(lambda word: word and roles_in(word) & {"worker", "judge", "side"})
    return endings.replaced(is_part & (sheet.runs.count(endings.holds(bool) & ~is_part) > 0), None)


def _coded(figure: Numbers, firsts: Positions) -> Column:
    """Equal for a run's rows that are equal in the figure. Most have that of its first row, and need no sorting."""
    differs = (figure != figure[firsts]) & ~(np.isnan(figure) & np.isnan(figure[firsts]))
    values, positions = np.unique(figure[differs], return_inverse=True)
    codes = np.zeros(len(figure), int)
    codes[differs] = positions + 1
    return Column([None, *values], codes)


def _read_labels(sheet: Sheet) -> None:
    instances = sheet.labels("instance")
    for position, heading in enumerate(sheet.grid.header):
        name = cells.label(heading)
        if name is None or position == sheet.found["instance"]:
            continue
        texts = sheet.texts(position)
        values = texts.renamed(cells.labels(texts.values))
        if any(map(NO_LABEL.match, filter(None, values.values))):
            sheet.evidence.problem("skipped", f"the column {name} holds free text or paths, which are no labels")
            continue
        labels = {"instance": instances, "name": name, "value": values, "line": sheet.line_numbers}
        add_records(sheet.evidence, instances.holds(bool) & values.holds(bool), [instances], labels=labels)
