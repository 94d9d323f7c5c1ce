"""Any JSON or table, read as the study file describes it. Its rows then go the way of a table's."""

import re
from itertools import repeat
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fullcount.common.errors import InputError
from fullcount.formats.described import records, rows
from fullcount.formats.described.quoted import quoted_tokens
from fullcount.formats.evidence import Evidence, Gap
from fullcount.formats.kit.fields import mapping
from fullcount.formats.source import Source
from fullcount.formats.table import SUFFIXES, cells, columns, grid, json_rows
from fullcount.study import ReadOptions, Table, Writer, patterns

if TYPE_CHECKING:
    from fullcount.formats.table.usage import UsageReader

BY_HAND = True
WORKED_OUT = re.compile(r" \+ | == | or |\*|\.-1")


def recognises(source: Source) -> bool:
    entry = source.options.table
    if entry is not None and records.is_one_word(source):
        return True
    if entry is None or not (source.name.lower().endswith(SUFFIXES) or json_rows.START.match(source.head)):
        return False
    is_worked_out = any(not name or WORKED_OUT.search(name) for name in entry.columns.values())
    has_meaning = entry.estimated or entry.resolved_if or entry.input_holds_cache is not None
    has_ways = entry.rows or entry.where or entry.calls or entry.transcripts or rows.made_names(entry, source.options)
    is_own_json = entry.columns and json_rows.START.match(source.head)  # though it may quote a harness's fields
    are_runs = source.options.section is None and (_is_one_of_several(entry) or is_own_json)
    return bool(is_worked_out or has_meaning or has_ways or are_runs)


def _is_one_of_several(entry: Table) -> bool:
    return patterns.TOKEN.search(entry.path) is not None


def near_miss(source: Source) -> None:
    """A description is never implied."""


def read(source: Source, evidence: Evidence) -> None:
    from fullcount.formats.described.calls import add_calls
    from fullcount.formats.table.reader import read_grid

    entry = source.options.table
    assert entry is not None
    columns.check_names(source.options, source.label)
    loaded = records.load(source) if source.head.strip() else records.Records(records.Nodes([]), [])
    picked, lost = rows.pick(loaded.nodes, entry, source.options)
    if not picked.lines:
        _read_nothing(source, loaded, entry, evidence)
        return
    for line in dict.fromkeys(lost):
        kind = "unplaced" if source.options.section in (None, "usage") else "skipped"
        evidence.problem(kind, "`rows` leads to something that is no row; `where` can leave it out", line)
    header = list(picked.columns)
    present = set(map(columns.plain, header))
    for ours, theirs in entry.columns.items() if _is_one_of_several(entry) else ():
        if theirs and columns.plain(theirs) not in present:  # as when its run crashed
            evidence.problem("invalid_value", f"no `{theirs}`, which the study file gives for {ours}")
            header.append(theirs)
    options = _for_the_table(source.options, entry, header)
    header = _without_unwanted(header, entry, options)
    found = _numbered(picked, header, options)
    if entry.transcripts and found.keys().isdisjoint(columns.NEEDED[options.section]):  # it only says whose each log is
        header.append("wait_s")
    if entry.resolved_if and "resolved" in found:
        picked.columns[found["resolved"]] = rows.verdicts(picked.column(found["resolved"]), entry)
    if entry.input_holds_cache == "maybe":
        picked.columns["may_hold_cache"] = [True] * len(picked.lines)

    has_calls = entry.calls is not None and options.section in (None, "usage")
    if not has_calls or columns.suffices(dict.fromkeys(found, 0), options):
        table = grid.Grid(header, None, list(map(picked.column, header)), picked.lines, loaded.damage)
        as_table = source / "."
        as_table.options = options
        if usage := read_grid(as_table, table, evidence):
            _add_lacking_parts(picked, usage)
    elif "instance" not in (*found, *options.placed):
        raise InputError(f'{source.label}: nothing names the instance of these calls; give instance = "{{field}}"')
    if has_calls:
        add_calls(_runs(picked, found), picked, entry, options, source.label, evidence)
        _add_damage(loaded, evidence)


def _add_lacking_parts(picked: rows.Rows, usage: "UsageReader") -> None:
    quoted = quoted_tokens(picked) if usage.sheet.entry.role is None else {}
    for index, line in enumerate(usage.sheet.lines) if picked.partial or quoted else ():
        if line in picked.partial:
            usage.add_gap(index, "a part of its record has no count")
        elif line in quoted and usage.is_whole_run_below(index, quoted[line]):
            usage.add_gap(index, "the modelUsage in its record counts more")


def runs_by(source: Source, fields: list[str]) -> dict[tuple[str | None, ...], tuple[str | None, ...]]:
    """Each row's arm, instance, attempt and try, by its values of these fields."""
    entry = source.options.table
    assert entry is not None
    picked, _ = rows.pick(records.load(source).nodes, entry, source.options)
    header = list(picked.columns)
    if picked.lines and (lacking := [name for name in fields if name not in header]):
        raise InputError(f"{source.label} has no field `{lacking[0]}`, which `transcripts` names")
    options = _for_the_table(source.options, entry, header)
    found = _numbered(picked, _without_unwanted(header, entry, options), options)
    runs: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    keys = zip(*(map(last_name, picked.column(name)) for name in fields), strict=True) if fields else repeat(())
    for line, key, run in zip(picked.lines, keys, _runs(picked, found), strict=False):
        if None not in key and runs.setdefault(key, run) != run:
            raise InputError(f"{source.label}:{line}: an earlier row gives this log to another run")
    return runs


def last_name(value: object) -> str | None:
    """A row may give a path on the machine that it ran on."""
    return re.split(r"[/\\]", (cells.label(value) or "").rstrip("/\\"))[-1] or None


def _numbered(picked: rows.Rows, header: list[str], options: ReadOptions) -> dict[str, str]:
    """The heading of each of our columns, once `{nth}` is filled in."""
    found = {ours: header[position] for ours, position in columns.match(header, options).items()}
    rows.number_repeats(picked, [found[name] for name in columns.RUN if name in found])
    return found


def _for_the_table(options: ReadOptions, entry: Table, header: list[str]) -> ReadOptions:
    """The options under which the table reader finds the columns that were made here."""
    stated = {ours: theirs for ours, theirs in entry.columns.items() if theirs}
    stated |= {name: rows.heading(name) for name in rows.made_names(entry, options)}
    writers = options.writers
    if entry.input_holds_cache == "maybe":
        header.append("may_hold_cache")
    if entry.input_holds_cache is not None:
        writers = [Writer(name="table", input_holds_cache=entry.input_holds_cache is True), *writers]
        if (position := columns.match(header, options).get("input_tokens")) is not None:
            stated["input_tokens"] = header[position]
    return replace(options, table=replace(entry, columns=stated), writers=writers)


def _without_unwanted(header: list[str], entry: Table, options: ReadOptions) -> list[str]:
    """`columns = { resolved = "" }` leaves a column unread. Where a row is itself a call, its counts are no total."""
    unwanted = {ours for ours, theirs in entry.columns.items() if not theirs}
    if entry.calls is not None and "*" not in entry.calls:
        unwanted |= {*columns.COUNTS, "cost_usd"} - entry.columns.keys()
    stated = columns.stated(options).values()
    return [name for name in header if name in stated or columns.OURS.get(columns.plain(name)) not in unwanted]


def _runs(picked: rows.Rows, found: dict[str, str]) -> list[tuple[str | None, ...]]:
    reads = zip((cells.label, cells.label, cells.ordinal, cells.ordinal), columns.RUN, strict=True)
    return list(zip(*(map(read, picked.column(found.get(name))) for read, name in reads), strict=True))


def _read_nothing(source: Source, loaded: records.Records, entry: Table, evidence: Evidence) -> None:
    """One of several files may be that of a run that crashed. A lone file with no rows is wrongly described."""
    if loaded.nodes and not _is_one_of_several(entry):
        way = (f"`rows = {entry.rows}`" if entry.rows else "the entry") + " with `where`" * bool(entry.where)
        raise InputError(f"{source.label}: {way} finds no row; {_what_it_has(loaded.nodes, source.options)}")
    for damage in loaded.damage:
        evidence.problem("broken_line", damage.cause, damage.line)
    if not loaded.damage:
        evidence.problem("empty_file", "it holds no row")
    if source.options.section not in (None, "usage") or (entry.where and loaded.nodes and not loaded.damage):
        return
    if "instance" in source.options.placed and not rows.made_names(entry, source.options):
        evidence.gaps.append(Gap(reason="a usage table has no counts", unit="run", closable=False))
    else:
        evidence.problem("unplaced", "it should hold runs, and none can be read")


def _what_it_has(nodes: records.Nodes, options: ReadOptions) -> str:
    if isinstance(nodes, records.TableRows):
        return columns.listed(list(nodes.cells), columns.match(list(nodes.cells), options))
    return f"its keys are {', '.join(cells.quotable(mapping(nodes.each[0].value))[:20]) or 'none'}"


def _add_damage(loaded: records.Records, evidence: Evidence) -> None:
    """A damaged line may have been a call of any run in the file."""
    callers = [agent.agent_id for agent in evidence.agents if agent.agent_id.startswith("calls-")]
    for damage in loaded.damage:
        if not damage.is_note:
            evidence.problem("broken_line", damage.cause, damage.line)
            evidence.gaps += [Gap(agent_id=name, reason="unreadable line", line=damage.line) for name in callers]
