"""Usage in a run's calls or parts stands in for the run's own, unless that says more."""

from dataclasses import replace
from typing import Any, NamedTuple

from fullcount.formats.described.records import follow
from fullcount.formats.described.rows import cell
from fullcount.formats.kit.usage import api_of
from fullcount.formats.table.columns import COUNTS, KINDS
from fullcount.formats.table.propose import candidates, words
from fullcount.tools.init.records.counts import JUDGES, Figures, doubt_running_totals, usage_in
from fullcount.tools.init.records.rows import Columns, Row, columns_of
from fullcount.tools.init.records.shapes import Level, names_others, number

BY_MODEL = ("model", "usage")


class Below(NamedTuple):
    """A list or a map within each run, whose items have counts."""

    level: Level
    way: str
    usage: Figures  # of one item
    fields: Columns

    @property
    def summed(self) -> dict[str, str]:
        terms = {ours: name.split(" + ") for ours, name in self.usage.columns.items()}
        return {ours: " + ".join(f"{self.way}.{term}" for term in own) for ours, own in terms.items()}

    @property
    def counts(self) -> list[str]:
        return [term for ours, name in self.summed.items() if ours in COUNTS for term in name.split(" + ")]


def with_usage_below(own: Figures, top: Level, rows: list[Row]) -> Figures:
    options = []
    for level in top.spent_below:
        way = ".".join((*level.way[len(top.way) : -1], "*"))
        fields = columns_of(found.value for row in rows for found in follow(row.node.value, way))
        if (below := usage_in(fields)).size:
            options.append(Below(level, way, below, fields))
    ours = [option for option in options if JUDGES.isdisjoint(words(option.way))]
    best = max(ours, key=lambda option: (option.level.name == BY_MODEL, len(option.usage.columns)), default=None)
    found = _with(own, best, rows) if best else own
    # Each other list must be a second account of the same spend, or a part of what Claude Code sums by model.
    for other in options:
        is_within = best and best.level.name == BY_MODEL and other in ours
        if other is not best and not is_within and not _is_same(other, best.summed if best else own.columns, rows):
            found.doubt_more(other.way, other.counts)
    return found


def _with(own: Figures, below: Below, rows: list[Row]) -> Figures:
    level, way, usage, fields = below
    if not level.keys:
        items = (follow(row.node.value, way) for row in rows)
        name = usage.columns[usage.size]
        doubt_running_totals(usage, ([cell(item, name, usage.size)[0] for item in run] for run in items))
    are_others = names_others(way)
    if own.columns.keys().isdisjoint(("input_tokens", "output_tokens", "tokens")):
        if are_others:
            usage.doubt(f"Only {way} has counts. Did nothing else spend?")
        if level.kind == "calls":
            return as_calls(usage, way, fields)
        return replace(usage, columns={k: name for k, name in own.columns.items() if k == "cost_usd"} | below.summed)
    if _is_same(below, own.columns, rows):
        is_alike = level.kind == "calls" and usage.keys == own.keys
        return replace(as_calls(usage, way, fields), columns=own.columns) if is_alike else own
    parts = replace(usage, columns=below.summed)
    sizes = list(zip(_sizes(rows, parts), _sizes(rows, own), strict=True))
    if sum(added - top for added, top in sizes if added) <= 0:
        if are_others or any(added > top for added, top in sizes):
            own.doubt_more(way, below.counts)
        return own
    if any(top and not added for added, top in sizes):  # as when only one arm ran Claude Code
        means_the_same = own.keys.get("input_holds_cache") in (None, parts.keys.get("input_holds_cache"))
        if not (means_the_same and {"input_tokens", "output_tokens"} <= own.columns.keys() & parts.columns.keys()):
            own.doubt_more(way, below.counts)
            return own
        parts.columns |= {k: f"{name} or {own.columns[k]}" for k, name in parts.columns.items() if k in own.columns}
    parts.questions.append(f"The counts at the top are below the sum of {way}, so that sum is read.")
    if level.name != BY_MODEL and not _is_one_part(own, below, rows):
        parts.doubt("Are those at the top within it? If not, add them.")
    return parts


def _is_same(below: Below, columns: dict[str, str], rows: list[Row]) -> bool:
    """Whether its sum is what these columns give, in each row that has it."""
    sums, stated = (_values(rows, names, below.usage.size) for names in (below.summed, columns))
    return all(added in (0, own) for added, own in zip(sums, stated, strict=True))


def _is_one_part(own: Figures, below: Below, rows: list[Row]) -> bool:
    """Whether the counts at the top are always those of one call or part, such as the last."""
    ours = below.usage.size
    for row, top in zip(rows, _values(rows, own.columns, ours), strict=True):
        parts = {number(cell(item, below.usage.columns[ours], ours)[0]) for item in follow(row.node.value, below.way)}
        if any(parts) and top not in parts:
            return False
    return True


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
