"""The rows of a large table that raise no question, from columns straight to evidence.

Whatever could be a repeat, a gap, a problem or a private name is left, with all its run's rows, to the readers of
single rows. Those hold the rules; a test holds this short cut to their results.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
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

Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]
Fields = dict[str, Any]  # columns by name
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
    _add(sheet, is_plain & is_first, fields, lambda rows: {"outcomes": rows})
    return list(np.flatnonzero(~is_plain).tolist())


def add_usage(reader: "UsageReader") -> list[int]:
    """Returns the rows that are left."""
    sheet, roles = reader.sheet, reader.roles
    names, parts = list(map(_array, sheet.run_columns)), list(map(_array, reader.parts))
    word, agent, _, _, model = parts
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

    fields = dict(zip((*RUN_FIELDS, "word", "name", "call", "provider", "model"), names + parts, strict=True))
    others = {
        "unlogged": _array(reader.unlogged),
        "cost": _array(reader.costs),
        "timestamp": _array(reader.times),
        "role": word.mapped(lambda text: roles[text] or "unattributed"),
        "has_role": has_role,
        "is_named": agent.holds(bool) | word.holds(lambda text: text not in ROLE_OF and roles[text]),
        "mark": _joined("", *map(as_arrow, reader.marks)) if reader.marks else pa.nulls(len(runs)),
    }
    _add(sheet, is_plain, fields | others | counts, partial(_agents_and_totals, counts=list(counts)))
    return list(np.flatnonzero(~is_plain).tolist())


def _agents_and_totals(rows: Fields, counts: list[str]) -> dict[str, Fields]:
    """What `UsageReader._add` makes of each row."""
    name = pc.binary_join_element_wise(rows["word"].fill_null("usage"), rows["name"], ":", null_handling="skip")
    agent_id = pc.ascii_rtrim(_joined("@", name, _joined("/", *(rows[field] for field in RUN_FIELDS))), "@/")
    named, costs = pc.if_else(rows["is_named"], name, ""), rows["cost"].cast(pa.float64())
    agents = {field: rows[field] for field in ("line", "role", "name", "unlogged", *RUN_FIELDS)}
    totals = {field: rows[field] for field in ("line", "role", "provider", "model", "timestamp", "mark", *counts)}
    totals["series"] = _joined(SERIES_MARK, agent_id, named, rows["call"], rows["provider"], rows["model"])
    totals["scope"] = pc.if_else(rows["has_role"], "role", "run")
    totals["cost_reported_usd"] = pc.if_else(pc.equal(costs, 0), None, costs)
    return {
        "agents": agents | {"agent_id": agent_id, "finished": pa.repeat(True, len(name))},
        "totals": totals | {"agent_id": agent_id},
    }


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


def _add(sheet: Sheet, rows: Flags, fields: Fields, records: Callable[[Fields], dict[str, Fields]]) -> None:
    """A block for each stretch of rows, so that little is held uncompressed. `records` gives theirs by kind."""
    lines = np.arange(sheet.lines.start, sheet.lines.stop) if isinstance(sheet.lines, range) else sheet.lines
    table = pa.table({name: getattr(cells, "array", cells) for name, cells in fields.items()} | {"line": lines})
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    for start in range(0, len(table), ROWS_AT_ONCE):
        some, chosen = table.slice(start, ROWS_AT_ONCE), rows[start : start + ROWS_AT_ONCE]
        some = some if chosen.all() else some.filter(chosen)
        for kind, made in records(dict(zip(some.column_names, some.columns, strict=True))).items() if some else ():
            block = pa.table({name: cells for name, cells in made.items() if cells.null_count < len(some)})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, block.schema, options=options) as stream:
                stream.write_table(block)
            sheet.evidence.blocks.setdefault(kind, []).append(Block(len(block), sink.getvalue().to_pybytes()))
