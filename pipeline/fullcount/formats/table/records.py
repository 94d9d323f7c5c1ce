"""Columns to evidence: blocks for a large table, and single records for a small one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fullcount.common.text import without_folders
from fullcount.formats.evidence import Agent, Evidence, Label, Outcome, Total
from fullcount.formats.table import columns, grid
from fullcount.formats.table.column import Column, Flags, Joined, rows_with
from fullcount.storage.privacy import hide_value

RECORDS: dict[str, Callable[..., Any]] = {"agents": Agent, "totals": Total, "outcomes": Outcome, "labels": Label}
ROWS_AT_ONCE = 2**16  # in a block, so that little is held uncompressed


def add_records(evidence: Evidence, rows: Flags, names: Iterable[Column], **kinds: Mapping[str, Any]) -> None:
    """A record of each kind for each flagged row. Its fields are columns, arrays, or one value for all.

    Only single records have their private names hidden, so a row with one among its `names` is never in a block.
    """
    if len(rows) >= grid.LARGE_ROWS:
        from fullcount.formats.table.blocks import Packer

        in_blocks = rows.copy()
        for column in names:
            if _is_private("@".join(filter(None, column.values))):
                in_blocks &= ~column.holds(_is_private)
        if isinstance(model := kinds.get("totals", {}).get("model"), Column):
            in_blocks &= model.holds(lambda name: without_folders(name) == name)
        chosen, rows = np.flatnonzero(in_blocks), rows & ~in_blocks
        packer = Packer()
        for start in range(0, len(chosen), ROWS_AT_ONCE):
            for kind, block in packer.blocks(kinds, chosen[start : start + ROWS_AT_ONCE]):
                evidence.blocks.setdefault(kind, []).append(block)
    single = rows_with(rows)
    for kind, fields in kinds.items() if single else ():
        record, listed = RECORDS[kind], {name: _listed(name, field, single) for name, field in fields.items()}
        listed = {name: values for name, values in listed.items() if values.count(None) < len(values)}
        values = zip(*listed.values(), strict=True)
        getattr(evidence, kind).extend([record(**dict(zip(listed, row, strict=True))) for row in values])


def _is_private(name: str | None) -> bool:
    return name is not None and hide_value(name) != name


def _listed(name: str, field: Any, rows: list[int]) -> list[Any]:
    if type(field) in (Column, Joined):
        return list(field.at(rows))
    if not isinstance(field, np.ndarray):
        return [field] * len(rows)
    values = (field if len(rows) == len(field) else field[rows]).tolist()
    is_count = columns.is_count(name)
    return [None if value != value else int(value) if is_count else value for value in values]
