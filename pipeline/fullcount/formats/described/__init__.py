"""Any JSON or table, read as the study file describes it. Its rows then go the way of a table's."""

import re
from collections import Counter

from msgspec.structs import replace

from fullcount.common.errors import InputError
from fullcount.formats.described import records, rows
from fullcount.formats.described.calls import add_calls
from fullcount.formats.evidence import Evidence, Gap
from fullcount.formats.source import Source
from fullcount.formats.table import SUFFIXES, cells, columns, grid, read_grid
from fullcount.study import ReadOptions, Table, Writer, patterns

BY_HAND = True
WORKED_OUT = re.compile(r" \+ | == | or |\*|\.-1")
ESTIMATED = "the study file says that the counts are estimates"


def recognises(source: Source) -> bool:
    entry = source.options.table
    if entry is not None and records.is_one_word(source):
        return True
    if entry is None or not (source.name.lower().endswith(SUFFIXES) or grid.JSON_START.match(source.head)):
        return False
    is_worked_out = any(not name or WORKED_OUT.search(name) for name in entry.columns.values())
    has_meaning = entry.estimated or entry.resolved_if or entry.input_holds_cache is not None
    has_ways = entry.rows or entry.where or entry.calls or entry.transcripts or rows.made_names(entry, source.options)
    is_own_json = entry.columns and grid.JSON_START.match(source.head)  # though it may quote a harness's fields
    are_runs = source.options.section is None and (_is_one_of_several(entry) or is_own_json)
    return bool(is_worked_out or has_meaning or has_ways or are_runs)


def _is_one_of_several(entry: Table) -> bool:
    return patterns.TOKEN.search(entry.path) is not None


def near_miss(source: Source) -> None:
    """A description is never implied."""


def read(source: Source, evidence: Evidence) -> None:
    entry = source.options.table
    assert entry is not None
    columns.check_names(source.options, source.label)
    loaded = records.load(source) if source.head.strip() else records.Records([], [])
    picked, lost = rows.pick(loaded, entry, source.options)
    if not picked:
        _read_nothing(source, loaded, entry, evidence)
        return
    for line in dict.fromkeys(lost):
        kind = "unplaced" if source.options.section in (None, "usage") else "skipped"
        evidence.problem(kind, "`rows` leads to something that is no row; `where` can leave it out", line)
    header = list({name: None for row in picked for name in row.cells})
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
    for row in picked:
        if entry.resolved_if and "resolved" in found:
            row.cells[found["resolved"]] = rows.verdict(row.cells.get(found["resolved"]), entry)
        if entry.input_holds_cache == "maybe":
            row.cells["may_hold_cache"] = True
    runs = [(_run(row, found), row) for row in picked]

    has_calls = entry.calls is not None and options.section in (None, "usage")
    if not has_calls or columns.suffices(dict.fromkeys(found, 0), options):
        values = [[row.cells.get(name) for row in picked] for name in header]
        table = grid.Grid(header, None, values, [row.line for row in picked], loaded.damage)
        as_table = source / "."
        as_table.options = options
        read_grid(as_table, table, evidence)
    elif "instance" not in (*found, *options.placed):
        raise InputError(f'{source.label}: nothing names the instance of these calls; give instance = "{{field}}"')
    if has_calls:
        add_calls(runs, entry, options, source.label, evidence)
        _add_damage(loaded, evidence)
    if entry.input_holds_cache is False:
        for total in evidence.totals:
            total.may_hold_cache = False
    _add_lacking_parts(picked, entry, evidence)
    for usage in (*evidence.calls, *evidence.totals) if entry.estimated else ():
        usage.doubt = ESTIMATED


def _add_lacking_parts(picked: list[rows.Row], entry: Table, evidence: Evidence) -> None:
    partial = {row.line for row in picked if row.lacks_a_part}
    lines = Counter(row.line for row in picked)
    alone = {row.line: row for row in picked if lines[row.line] == 1 and entry.role is None}
    for total in evidence.totals:
        gap = Gap(agent_id=total.agent_id, reason="a part of its record has no count", closable=False, unit="run")
        stated = sum(getattr(total, kind) or 0 for kind in (*columns.KINDS, "unsplit_tokens"))
        is_whole = total.scope == "run" and total.unsplit_basis not in ("io", "processed") and total.line in alone
        if total.line in partial:
            evidence.gaps.append(replace(gap, line=total.line))
        elif is_whole and stated < rows.quoted_tokens(alone[total.line or 0]):
            evidence.gaps.append(replace(gap, line=total.line, reason="the modelUsage in its record counts more"))


def runs_by(source: Source, fields: list[str]) -> dict[tuple[str | None, ...], tuple[str | None, ...]]:
    """Each row's arm, instance, attempt and try, by its values of these fields."""
    entry = source.options.table
    assert entry is not None
    picked, _ = rows.pick(records.load(source), entry, source.options)
    header = list({name: None for row in picked for name in row.cells})
    if picked and (lacking := [name for name in fields if name not in header]):
        raise InputError(f"{source.label} has no field `{lacking[0]}`, which `transcripts` names")
    options = _for_the_table(source.options, entry, header)
    found = _numbered(picked, _without_unwanted(header, entry, options), options)
    runs: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    for row in picked:
        key, run = tuple(last_name(row.cells.get(name)) for name in fields), _run(row, found)
        if None not in key and runs.setdefault(key, run) != run:
            raise InputError(f"{source.label}:{row.line}: an earlier row gives this log to another run")
    return runs


def last_name(value: object) -> str | None:
    """A row may give a path on the machine that it ran on."""
    return re.split(r"[/\\]", (cells.label(value) or "").rstrip("/\\"))[-1] or None


def _numbered(picked: list[rows.Row], header: list[str], options: ReadOptions) -> dict[str, str]:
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


def _run(row: rows.Row, found: dict[str, str]) -> tuple[str | None, ...]:
    arm, instance, attempt, try_label = (row.cells.get(found.get(name, "")) for name in columns.RUN)
    return cells.label(arm), cells.label(instance), cells.ordinal(attempt), cells.ordinal(try_label)


def _read_nothing(source: Source, loaded: records.Records, entry: Table, evidence: Evidence) -> None:
    """One of several files may be that of a run that crashed. A lone file with no rows is wrongly described."""
    if loaded.numbered and not _is_one_of_several(entry):
        way = f"`rows = {entry.rows}`" if entry.rows else "the entry"
        keys = ", ".join(list(first)[:20]) if isinstance(first := loaded.numbered[0][1], dict) else "none"
        raise InputError(
            f"{source.label}: {way}{' with `where`' * bool(entry.where)} finds no row; its keys are {keys}"
        )
    for damage in loaded.damage:
        evidence.problem("broken_line", damage.cause, damage.line)
    if not loaded.damage:
        evidence.problem("empty_file", "it holds no row")
    if source.options.section not in (None, "usage") or (entry.where and loaded.numbered and not loaded.damage):
        return
    if "instance" in source.options.placed and not rows.made_names(entry, source.options):
        evidence.gaps.append(Gap(reason="a usage table has no counts", unit="run", closable=False))
    else:
        evidence.problem("unplaced", "it should hold runs, and none can be read")


def _add_damage(loaded: records.Records, evidence: Evidence) -> None:
    """A damaged line may have been a call of any run in the file."""
    callers = [agent.agent_id for agent in evidence.agents if agent.agent_id.startswith("calls-")]
    for damage in loaded.damage:
        if not damage.is_note:
            evidence.problem("broken_line", damage.cause, damage.line)
            evidence.gaps += [Gap(agent_id=name, reason="unreadable line", line=damage.line) for name in callers]
