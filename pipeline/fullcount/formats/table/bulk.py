"""The rows of a large table that raise no question, from columns straight to evidence.

Whatever could be a repeat, a gap, a problem or a private name is left, with all its run's rows, to the readers of
single rows. Those hold the rules; a test holds this short cut to their results.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fullcount.common.text import without_folders
from fullcount.formats.evidence import Block
from fullcount.formats.table.arrays import Array, as_arrow
from fullcount.formats.table.kinds import BASES, Counts
from fullcount.formats.table.sheet import Sheet
from fullcount.formats.table.usage import ROLE_OF, SERIES_MARK
from fullcount.storage.privacy import hide_value

if TYPE_CHECKING:
    from fullcount.formats.table.usage import UsageReader

Flags, Numbers = NDArray[np.bool_], NDArray[np.int64]
RUN_FIELDS = ("arm", "instance", "attempt", "try_label")
ROWS_AT_ONCE = 2**16
BLANK = -1


def add_outcomes(sheet: Sheet, figures: Mapping[str, Sequence[Any]], may_repeat: bool) -> list[int]:
    """Returns the rows that are left. With `may_repeat`, equal statements count once and nothing is said of it."""
    names, values = list(map(_array, sheet.run_columns)), list(map(_array, figures.values()))
    runs = _codes(names)
    is_plain = _whole_runs(runs, _is_public(names) & (may_repeat | _is_alone(runs)))
    is_first = np.zeros(len(runs), bool)
    is_first[np.unique(_codes(values, runs), return_index=True)[1] if may_repeat else slice(None)] = True
    fields = dict(zip((*RUN_FIELDS, *figures), names + values, strict=True))
    _add(sheet, "outcomes", is_plain & is_first, {name: column.array for name, column in fields.items()})
    return list(np.flatnonzero(~is_plain).tolist())


def add_usage(reader: "UsageReader") -> list[int]:
    """Returns the rows that are left."""
    sheet, roles = reader.sheet, reader.roles
    names, parts = list(map(_array, sheet.run_columns)), list(map(_array, reader.parts))
    word, agent, call, provider, model = parts
    runs = _codes(names)
    is_plain, counts = _plain_counts(reader.counts)
    is_plain &= _is_alone(_codes(parts, runs)) & _is_public([*names, word, agent])
    is_plain &= model.holds(lambda name: without_folders(name) == name)
    is_plain &= ~_array(reader.caveats).holds(bool) & ~_array(reader.spawned).holds(bool)
    has_role = word.holds(roles.get)
    is_plain &= ~word.holds(lambda text: text is None) | _whole_runs(runs, ~has_role)
    for numbering in names[2:]:  # a blank attempt may be another row's
        is_plain &= None not in numbering.distinct() or len(numbering.distinct()) == 1
    is_plain = _whole_runs(runs, is_plain)

    def by_word(read: Callable[[str | None], object]) -> pa.Array:
        return as_arrow(word.mapped(read))

    shared = {"role": by_word(lambda text: roles[text] or "unattributed")}
    name = pc.binary_join_element_wise(word.array.fill_null("usage"), agent.array, ":", null_handling="skip")
    shared["agent_id"] = pc.ascii_rtrim(_joined("@", name, _joined("/", *(n.array for n in names))), "@/")
    agents = dict(zip(RUN_FIELDS, (column.array for column in names), strict=True))
    agents |= {"name": agent.array, "unlogged": as_arrow(reader.unlogged), "finished": np.ones(len(runs), bool)}
    _add(sheet, "agents", is_plain, shared | agents)

    is_named = agent.holds(bool) | word.holds(lambda text: text not in ROLE_OF and roles[text])
    costs = as_arrow(reader.costs).cast(pa.float64())
    totals = {
        "series": _joined(
            SERIES_MARK, shared["agent_id"], pc.if_else(is_named, name, ""), call.array, provider.array, model.array
        ),
        "scope": by_word(lambda text: "role" if roles[text] else "run"),
        "provider": provider.array,
        "model": model.array,
        "cost_reported_usd": pc.if_else(pc.equal(costs, 0), None, costs),
        "timestamp": as_arrow(reader.times),
        "mark": _joined("", *map(as_arrow, reader.marks)) if reader.marks else pa.nulls(len(runs)),
    }
    _add(sheet, "totals", is_plain, shared | totals | counts)
    return list(np.flatnonzero(~is_plain).tolist())


def _plain_counts(counts: Counts) -> tuple[Flags, dict[str, Any]]:
    """The rows whose counts are whole and agree, and what `Counts.fill` makes of them."""
    stated = (as_arrow(column).cast(pa.int64()).fill_null(BLANK).to_numpy() for column in counts.columns)
    fresh, write, read, output, write_1h, reasoning, tokens = stated
    bases = _array(counts.bases)
    is_total = bases.holds(lambda basis: basis == "total")
    is_unsplit = (np.maximum.reduce([fresh, write, read, output]) == BLANK) & (tokens > 0) & bases.holds(BASES.get)
    is_split = (fresh > 0) & (output >= 0)
    unsplit, basis = np.where(is_unsplit, tokens, BLANK), pc.if_else(is_unsplit, bases.array, None)
    may_hold_cache = is_unsplit & bases.holds(lambda basis: basis == "io")
    if counts.counts_cache:
        fresh = np.where(is_split, fresh - write - read, fresh) if counts.holds_cache else fresh
        is_split &= (np.minimum.reduce([fresh, write, read]) >= 0) & (not counts.seems_to_hold_cache)
        adds_up = (tokens == fresh + write + read + output) & bases.holds(lambda basis: basis in ("total", None))
    else:
        adds_up = is_split & is_total & (tokens == fresh + output)
        may_hold_cache |= tokens == BLANK
        unsplit, basis = np.where(adds_up, fresh, unsplit), pc.if_else(adds_up, "processed", basis)
        fresh = np.where(adds_up, BLANK, fresh)
    is_plain = is_unsplit | (is_split & ((tokens == BLANK) | adds_up))
    is_plain &= (write_1h <= write) & (reasoning <= output) & _array(counts.may_hold_cache).holds(lambda v: v is None)
    fields = ("input", "cache_write", "cache_read", "output", "cache_write_1h", "reasoning", "unsplit")
    kinds = zip(fields, (fresh, write, read, output, write_1h, reasoning, unsplit), strict=True)
    found = {f"{name}_tokens": pa.array(values, mask=values < 0) for name, values in kinds}
    return is_plain, found | {"unsplit_basis": basis, "may_hold_cache": may_hold_cache}


def _array(cells: Sequence[Any]) -> Array:
    return cells if isinstance(cells, Array) else Array(as_arrow(cells))


def _codes(columns: Sequence[Array], within: Numbers | None = None) -> Numbers:
    """Equal for rows that are equal in these columns, and less than the number of rows."""
    codes = np.zeros(len(columns[0]), np.int64) if within is None else within
    for values, positions in (column.coded for column in columns if len(column.distinct()) > 1):
        codes = codes * len(values) + positions
        if codes.max() >= len(codes):
            codes = pc.dictionary_encode(codes).indices.to_numpy().astype(np.int64)
    return codes


def _is_alone(codes: Numbers) -> Flags:
    return np.asarray(np.bincount(codes)[codes] == 1)


def _whole_runs(runs: Numbers, flags: Flags) -> Flags:
    """The rows of the runs in which every row is flagged."""
    return np.asarray(np.bincount(runs, ~flags)[runs] == 0)


def _is_public(names: Sequence[Array]) -> Flags:
    flags = [column.holds(lambda name: name is None or hide_value(name) == name) for column in names]
    return np.asarray(np.logical_and.reduce(flags))


def _joined(separator: str, *texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*texts, separator, null_handling="replace")


def _add(sheet: Sheet, kind: str, rows: Flags, fields: dict[str, Any]) -> None:
    if not rows.any():
        return
    lines = sheet.lines
    table = pa.table(fields | {"line": np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines})
    table = table.select([name for name in table.column_names if table[name].null_count < len(table)])
    table = table if rows.all() else table.filter(rows)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    ) as out:
        out.write_table(table, ROWS_AT_ONCE)
    sheet.evidence.blocks[kind] = Block(len(table), sink.getvalue().to_pybytes())
