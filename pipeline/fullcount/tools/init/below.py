"""Usage in a run's calls or parts stands in for the run's own, unless that says more."""

from dataclasses import replace
from typing import Any

from fullcount.formats.described.records import follow
from fullcount.formats.described.rows import cell
from fullcount.formats.kit.usage import api_of
from fullcount.formats.table.columns import COUNTS, KINDS
from fullcount.formats.table.propose import candidates, words
from fullcount.tools.init.counts import Figures, doubt_running_totals, usage_in
from fullcount.tools.init.rows import Columns, Row, columns_of
from fullcount.tools.init.shapes import Level, number

BY_MODEL = ("model", "usage")


def with_usage_below(own: Figures, top: Level, rows: list[Row]) -> Figures:
    options = []
    for level in top.spent_below:
        way = ".".join((*level.way[len(top.way) : -1], "*"))
        if {"judge", "grader"}.isdisjoint(words(way)):
            fields = columns_of(found.value for row in rows for found in follow(row.node.value, way))
            options.append((level, way, usage_in(fields), fields))
    if not options:
        return own
    level, way, below, fields = max(options, key=lambda option: (option[0].name == BY_MODEL, len(option[2].columns)))
    ours = next((name for name in ("output_tokens", "tokens") if name in below.columns), None)
    if ours is None:
        return own
    summed = {k: " + ".join(f"{way}.{term}" for term in name.split(" + ")) for k, name in below.columns.items()}
    has_own = bool(own.columns.keys() & {"input_tokens", "output_tokens", "tokens"})
    if not level.keys:
        items = (follow(row.node.value, way) for row in rows)
        doubt_running_totals(below, ([cell(item, below.columns[ours], ours)[0] for item in run] for run in items))
    if level.kind == "calls":
        added, stated = (sum(_values(rows, names, ours)) for names in (summed, own.columns))
        if not has_own:
            return as_calls(below, way, fields)
        is_same = added == stated and below.keys == own.keys
        return replace(as_calls(below, way, fields), columns=own.columns) if is_same else own
    if not has_own:
        return replace(below, columns={k: name for k, name in own.columns.items() if k == "cost_usd"} | summed)
    below.questions.append(f"The counts at the top are below the sum of {way}, so that sum is read.")
    return _fuller(own, replace(below, columns=summed), rows)


def _fuller(own: Figures, parts: Figures, rows: list[Row]) -> Figures:
    sizes = list(zip(_sizes(rows, parts), _sizes(rows, own), strict=True))
    if sum(added - top for added, top in sizes if added) <= 0:
        return own
    if any(top and not added for added, top in sizes):  # as when only one arm ran Claude Code
        means_the_same = own.keys.get("input_holds_cache") in (None, parts.keys.get("input_holds_cache"))
        if not (means_the_same and {"input_tokens", "output_tokens"} <= own.columns.keys() & parts.columns.keys()):
            own.doubt(f"Some rows count more in {parts.columns.get('output_tokens', 'their parts')}. Do they?")
            return own
        parts.columns |= {k: f"{name} or {own.columns[k]}" for k, name in parts.columns.items() if k in own.columns}
    return parts


def _values(rows: list[Row], columns: dict[str, str], ours: str) -> list[float]:
    return [(ours in columns and number(cell(row.node, columns[ours], ours)[0])) or 0 for row in rows]


def _sizes(rows: list[Row], usage: Figures) -> list[float]:
    """Each row's tokens, as these columns give them."""
    kinds = ("input_tokens", "output_tokens") if usage.keys.get("input_holds_cache") is True else KINDS
    counts = (_values(rows, usage.columns, ours) for ours in ("tokens", *kinds))
    return [max(total, sum(own)) for total, *own in zip(*counts, strict=True)]


def as_calls(found: Figures, way: str, fields: Columns) -> Figures:
    """The same counts, read call by call. A provider's own usage object needs no description."""
    holder = next(name for ours, name in found.columns.items() if ours in COUNTS).rpartition(".")[0]
    within = {name.removeprefix(holder).lstrip(".").partition(".")[0]: 0 for name in fields if name.startswith(holder)}
    is_plain = "cache_read_tokens" not in found.columns or found.keys.get("input_holds_cache") is False
    is_own = (api_of(within) == "anthropic" and is_plain) or (api_of(within) and "details" in " ".join(within))
    if is_own and holder.rpartition(".")[2] in ("usage", "usageMetadata", "usage_metadata") and not found.is_running:
        return Figures(calls={"calls": ".".join(filter(None, (way.strip("."), holder.rpartition(".")[0]))) or "."})
    model: dict[str, Any] = dict(zip(["model"], candidates(fields, "model"), strict=False))
    return replace(found, columns={}, calls={"calls": way, "call_columns": found.columns | model})
