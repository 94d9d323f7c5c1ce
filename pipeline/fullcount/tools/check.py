"""A gate for CI and releases: exactness, prices, budgets, and a paper's claimed figures."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError, suggestion
from fullcount.storage import files
from fullcount.study import read_toml
from fullcount.summary import cells, shortfalls
from fullcount.summary.cells import Row
from fullcount_schemas.metrics import METRICS

ALLOWANCES = ("partial", "unpriced", "estimated")
SELECTORS = (
    *("study", "baseline", "arm", "role", "metric", "denominator", "run_id", "instance", "attempt"),
    *("k", "name", "value", "tool", "by", "part", "budget", "tries", "then"),
)
OWN_SELECTOR = {"endings": "ending", "outcomes": "resolved"}  # in other tables, these can be claimed


@dataclass(frozen=True)
class Verdict:
    """True when nothing failed."""

    failures: list[str]
    checks: int

    def __bool__(self) -> bool:
        return not self.failures


def check(
    result: Tables,
    *,
    allow: Collection[str] = (),
    budgets: Mapping[str, float] | None = None,
    ratios: Mapping[str, float] | None = None,
    arm: str | None = None,
    claims: files.PathLike | None = None,
) -> Verdict:
    """Hold a result to being exact and fully priced, unless `allow` has `partial`, `unpriced` or `estimated`.

    `budgets` and `ratios` give the most that each arm, or only `arm`, may use of a metric such as `tokens`,
    `cost_usd` or `wall_s`: outright, and against the baseline. An incomplete figure never passes, estimated or not.
    """
    claimed = read_toml(files.absolute(claims), os.fspath(claims), parse_float=Decimal) if claims else {}
    allowed = {*allow, *claimed.pop("allow", ())}
    _require_among(allowed, ALLOWANCES, "allow")
    totals = {name: m.value for name, m in METRICS.items() if {*m.value.meta.root_names()} <= {*result.arms.columns}}
    _require_among(budgets or (), totals, "a budget")
    _require_among(ratios or (), METRICS, "a ratio")
    _require_among([arm] if arm else [], result.arms["arm"].unique().sort().to_list(), "the arm")
    in_scope = pl.col("arm") == arm if arm else pl.lit(True)
    batch = result.studies.height > 1

    def name(row: Row) -> str:
        return f"{row['study']}: {row['arm']}" if batch else str(row["arm"])

    findings: list[str | None] = [
        f"{row['study']} could not be read: {row['error']}" for row in result.studies.drop_nulls("error").to_dicts()
    ]
    if "partial" not in allowed:
        unplaced = (
            result.problems.filter(kind="unplaced").group_by("study").agg(pl.len(), pl.col("file", "detail").first())
        )
        findings += [
            f"{study} is not exact: {cells.plural(count, 'file')} may hold spend in no run; {file}: {detail}"
            for study, count, file, detail in unplaced.sort("study").iter_rows()
        ]
    reasons = (
        shortfalls.gaps_by_reason(result).group_by("study", "arm").agg(why=pl.col("reason").unique(maintain_order=True))
    )
    for row in (
        result.arms.filter(in_scope)
        .with_columns(**totals)
        .join(reasons, on=["study", "arm"], how="left", validate="1:1", maintain_order="left")
        .to_dicts()
    ):
        findings += _completeness(name(row), row, allowed)
        findings += [_limit(f"{name(row)}'s {metric}", row[metric], most) for metric, most in (budgets or {}).items()]
    for metric, most in (ratios or {}).items():
        rows = result.ratios.filter(in_scope, "against_baseline", metric=metric, denominator="raw").to_dicts()
        findings += [_limit(f"{name(row)}'s {metric} ratio to {row['baseline']}", row["ratio"], most) for row in rows]
        if not rows:
            is_older = result.ratios.height and metric not in result.ratios["metric"]
            why = "the result is older, so run it again" if is_older else "that needs an arm besides the baseline"
            findings.append(f"there is no {metric} ratio to hold to {most:g}: {why}")
    for table, entries in claimed.items():
        findings += _claims(result, table, entries, os.fspath(claims or ""))
    return Verdict([finding for finding in findings if finding], len(findings))


def _require_among(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{what} cannot be `{name}`; {suggestion(str(name), known)}")


def _completeness(name: str, arm: Row, allowed: set[str]) -> Iterator[str | None]:
    if "partial" not in allowed:
        why = "; ".join((arm["why"] or [])[:3])
        known = cells.best("tokens", None, None, arm["tokens_known"], arm["missing"]).text
        yield f"{name} is not exact: {known} tokens; {why}" if arm["missing"] else None
    if "unpriced" not in allowed:
        passing = ("priced", "estimated") if "estimated" in allowed else ("priced",)
        status = arm["price_status"]
        yield None if status in passing else f"{name} is not fully priced ({status}): {cells.dollars(arm).text}"


def _limit(what: str, value: float | None, most: float) -> str | None:
    if value is None:
        return f"{what} is unknown, so it cannot be shown to be within {most:,.10g}"
    return None if value <= most else f"{what} is {value:,.10g}, over the limit of {most:,.10g}"


def _claims(result: Tables, table: str, entries: Any, file: str) -> Iterator[str | None]:
    _require_among([table], ["allow", *result.sources], f"{file}: a key")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{file}: write [[{table}]], with double brackets")
    frame = result.scan(table).collect()
    for number, entry in enumerate(entries, 1):
        place = f"{file}: [[{table}]] entry {number}"
        _require_among(entry, frame.columns, f"{place}: a column")
        naming = {*SELECTORS, OWN_SELECTOR.get(table)}
        selectors = {column: value for column, value in entry.items() if column in naming}
        figures = {column: value for column, value in entry.items() if column not in naming}
        if not figures:
            raise InputError(f"{place} claims no figure")
        rows = frame.filter(True, *(_names(frame[column], value) for column, value in selectors.items()))
        what = " ".join((table, *map(str, selectors.values())))
        if rows.height > 1:
            more = [column for column in rows.columns if column in naming and rows[column].n_unique() > 1]
            raise InputError(f"{place} fits {rows.height} rows; also give {cells.listing(more)}")
        if rows.is_empty():
            yield f"{what}: the result has no such row"
            continue
        for column, claim in figures.items():
            found = rows[column][0]
            shown = "unknown" if found is None else found
            yield None if _agrees(claim, found) else f"{what}: {column} is claimed as {claim}, but is {shown}"


def _names(column: pl.Series, value: object) -> pl.Series:
    """An empty text picks the null, as of a strategy that hands over to no arm."""
    if column.dtype.is_float() and type(value) in (int, Decimal):
        return column == float(str(value))
    return column.cast(pl.String).fill_null("") == (str(value).lower() if isinstance(value, bool) else str(value))


def _agrees(claim: object, found: object) -> bool:
    """A number agrees to the digits that the claim is written with."""
    if found is None or claim == "unknown":
        return found is None and claim == "unknown"
    if type(claim) in (int, Decimal) and type(found) in (int, float):
        written = Decimal(str(claim))
        exponent = written.as_tuple().exponent
        return isinstance(exponent, int) and abs(Decimal(str(found)) - written) <= Decimal(10) ** exponent / 2
    return type(claim) is type(found) and claim == found
