"""A user's own frame of runs as a whole result: its rows become evidence, and go through the usual stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, get_args

import polars as pl

from fullcount.analysis.count import ByName, ledger_of, run_tables, summed, tables_of
from fullcount.analysis.placed import stated_of
from fullcount.analysis.tables import SOURCE
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Basis, Block, Ending, Evidence
from fullcount.formats.table.columns import KINDS, OURS, plain
from fullcount.own_frame import Cells, columns_of, typed, unknown
from fullcount.read.discover import Study
from fullcount.result import Result
from fullcount.stages.joins import MATCH
from fullcount.stages.ledger import Ledger
from fullcount.stages.ledger.price import price_status
from fullcount.stages.partition import Group
from fullcount.stages.runs.place import FRAME
from fullcount.storage.privacy import hide_text, hide_value
from fullcount.study import StudyFile
from fullcount.study.options import Options
from fullcount_schemas.records import Exclusions
from fullcount_schemas.spend import BASES

COLUMNS = {
    **dict.fromkeys(("study", "arm", "instance", "basis", "unlogged", "price_status", "ending"), "name"),
    **dict.fromkeys(("attempt", "tokens", "tokens_known", "driver_tokens", "calls"), "count"),
    **dict.fromkeys(("cost_usd", "cost_known_usd"), "amount"),
    **dict.fromkeys(("resolved", "valid", "superseded", "may_hold_cache", "calls_complete"), "flag"),
    "wall_s": "seconds",
    "score": "score",
}
FIGURES = ("resolved", "score", "tokens", "cost_usd", "wall_s")
NO_TOKENS, NO_DOLLARS = "the frame has no count", "the frame has no dollars"
NO_SPLIT = "the frame does not split dollars by role"


class ArrowStream(Protocol):
    """Polars and pandas frames, PyArrow tables and DuckDB relations all are one."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def from_runs(
    runs: ArrowStream | pl.LazyFrame | Mapping[str, Sequence[object]] | Sequence[Mapping[str, object]],
    *,
    name: str = "runs",
    basis: Basis | None = None,
    baseline: str | None = None,
    all_pairs: bool = False,
    detect: float | None = None,
) -> Result:
    """A result from one row per run: `arm`, `instance`, and any of `attempt`, `resolved`, `score`, `valid`, `tokens`,
    `driver_tokens`, `cost_usd`, `wall_s`, `calls` and `ending`. Null or NaN is unknown.
    `basis` says what `tokens` counts.
    """
    frame = _checked(columns_of(runs))
    bases = sorted({basis or "", *frame["basis"].drop_nulls()} - {""}) or ["total"]
    if len(bases) > 1 or bases[0] not in BASES:
        raise InputError(f"the runs need one basis of total, io or processed, not {' and '.join(bases)}")
    # A total of all kinds serves every stage, and only the label says what it counts.
    settings = Options(basis="total", baseline=baseline, all_pairs=all_pairs, detect=detect).over(StudyFile())
    study, by_run = Study(name, "", settings), []

    def count_group(group: Group) -> ByName:
        ledger = ledger_of(group)
        rows = ledger.agents.select("run", "line").join(frame, on="line", **MATCH).sort("run")
        by_run.append(rows.with_columns(ledger.runs["run_id"]))
        return tables_of(_with_dollars(ledger, rows))

    tables = run_tables(stated_of(_as_evidence(frame), study, FRAME), [study], partial(map, count_group))
    tables |= _with_valid_and_calls(tables, pl.concat(by_run))
    tables["studies"] = tables["studies"].with_columns(price_data=pl.lit("none"))
    relabelled = pl.col("^(unsplit_)?basis$").replace("total", bases[0])
    tables = {table: rows.with_columns(relabelled) for table, rows in tables.items()}
    options = {"basis": bases[0], "baseline": baseline, "all_pairs": all_pairs, "detect": detect}
    return Result(name, summed(tables), options | {SOURCE: "a frame of runs"})


def _checked(given: dict[str, Cells]) -> pl.DataFrame:
    height = max(map(len, given.values()), default=0)
    # Adding the kinds could count the cache twice, and only the table reader checks whether an input holds it.
    counts = [name for name in given if OURS.get(plain(name)) in (*KINDS, "tokens")]
    if counts and given.keys().isdisjoint(("tokens", "tokens_known", "driver_tokens")):
        raise InputError(
            f"from_runs does not read {', '.join(counts)}: give each run's sum as `tokens`, with its `basis`,"
            " or save the rows as a table for `analyse`, which reads each kind"
        )
    if not {"arm", "instance"} <= given.keys() or not set(FIGURES) & given.keys() or not height:
        raise InputError(
            f"runs need rows with `arm`, `instance` and one of {', '.join(FIGURES)}; this frame has"
            f" {height:,} rows and the columns {', '.join(given)}"
        )
    columns = [
        typed(name, given[name], kind) if name in given else unknown(name, height, kind)
        for name, kind in COLUMNS.items()
    ]
    frame = pl.DataFrame(columns).with_columns(line=pl.int_range(1, pl.len() + 1))
    if frame["study"].n_unique() > 1:
        raise InputError("these runs are from several studies; take one, or drop `study` to treat them as one")

    def require(holds: pl.Expr, column: str, wanted: str) -> None:
        for line, value in frame.filter(~holds).select("line", column).head(1).iter_rows():
            raise InputError(f"runs, row {line}: {column} is {value!r}, but must be {wanted}")

    for column in ("arm", "instance"):
        require(pl.col(column).fill_null("") != "", column, "a name")
    frame = frame.filter(~pl.col("superseded").fill_null(False)).with_columns(pl.col("attempt").fill_null(1))
    require((pl.col("driver_tokens") <= pl.col("tokens")).fill_null(True), "driver_tokens", "at most the run's tokens")
    require(pl.col("ending").is_in(get_args(Ending)), "ending", f"one of {', '.join(get_args(Ending))}")
    once = pl.struct("arm", "instance", "attempt").is_first_distinct()
    require(once, "instance", "new to its arm, or have its own `attempt`")
    return frame.with_columns(
        tokens_known=pl.coalesce("tokens", pl.max_horizontal("tokens_known", "driver_tokens", 0)),
        cost_known_usd=pl.coalesce("cost_usd", "cost_known_usd", 0.0).round(9),
        is_split=pl.col("driver_tokens").is_not_null() & pl.col("driver_tokens").ne_missing(pl.col("tokens")),
    )


def _as_evidence(frame: pl.DataFrame) -> Evidence:
    """What is not the driver's is the workers'. Dollars stay with the run unless one role spent them all."""
    driver, known, is_split = pl.col("driver_tokens"), pl.col("tokens_known"), pl.col("is_split")
    nobody, has_dollars, no_dollars = pl.lit("unattributed"), pl.col("cost_known_usd") > 0, pl.col("cost_usd").is_null()
    first = pl.when(driver.is_null()).then(nobody).otherwise(pl.lit("driver"))
    last = pl.when(is_split).then(pl.lit("worker")).otherwise(first)
    payer = pl.when(is_split & has_dollars).then(nobody).otherwise(last)
    is_stated = (
        (known > 0) | has_dollars | pl.any_horizontal(pl.col("tokens", "driver_tokens", "cost_usd").is_not_null())
    )
    frame = frame.with_columns(agent_id=pl.format("row-{}", "line"))

    def rows(holds: pl.Expr, *columns: str, **values: Any) -> pl.DataFrame:
        return frame.filter(holds).with_columns(**values).select("agent_id", "line", *columns, *values)

    def total(holds: pl.Expr, role: pl.Expr, tokens: pl.Expr) -> pl.DataFrame:
        fixed = {"unsplit_basis": pl.lit("total"), "true_zero": True}
        may_hold_cache = pl.col("may_hold_cache").fill_null(False)
        return rows(is_stated & holds, role=role, unsplit_tokens=tokens, may_hold_cache=may_hold_cache, **fixed)

    def gap(holds: pl.Expr, role: pl.Expr, reason: str) -> pl.DataFrame:
        return rows(holds, role=role, reason=pl.lit(reason), unit=pl.lit("run"), closable=False)

    every = pl.lit(True)
    hide = {"arm": hide_value, "instance": hide_value, "unlogged": hide_text}
    names = {key: pl.col(key).replace(_hidden(frame[key], hide[key])) for key in hide}
    records = {
        "agents": [rows(every, role=first, finished=True, attempt=pl.col("attempt"), **names)],
        "outcomes": [rows(every, "resolved", "score", "wall_s", "ending")],
        "totals": [
            total(every, first, pl.when(is_split).then(driver).otherwise(known)),
            total(is_split, last, known - driver),
            total(is_split & has_dollars, nobody, pl.lit(0)),
        ],
        "gaps": [
            gap(is_split, first, NO_SPLIT),
            gap(is_split & (has_dollars | ~no_dollars), last, NO_SPLIT),
            gap(no_dollars, payer, NO_DOLLARS),
            gap(pl.col("tokens").is_null(), last, NO_TOKENS),
        ],
    }
    blocks = {
        kind: [Block(part.height, part.write_ipc_stream(None).getvalue()) for part in parts]
        for kind, parts in records.items()
    }
    return Evidence(writer="table", blocks=blocks)


def _hidden(names: pl.Series, hide: Callable[[str], str]) -> dict[str, str]:
    return {name: hidden for name in names.drop_nulls().unique() if (hidden := hide(name)) != name}


def _with_dollars(ledger: Ledger, frame: pl.DataFrame) -> Ledger:
    """The frame's dollars replace prices. Unlike a log's, they may be zero, or unknown beside known tokens."""
    run = frame[ledger.rows["run"]]
    holds_them = (pl.col("role") == "unattributed") | ~pl.lit(run["is_split"])
    cost, known = pl.when(holds_them).then(run["cost_usd"].round(9)), pl.col("cost_known_usd")
    rows = ledger.rows.with_columns(
        cost_usd=cost,
        cost_estimate_usd=cost,
        cost_known_usd=pl.when(holds_them).then(run["cost_known_usd"]).otherwise(0.0),
        estimated=run["price_status"].ne_missing("priced"),
        has_rate=True,
        reason=pl.lit("a row of the frame"),
        price_note=pl.lit(None, pl.String),
    ).with_columns(
        price_source=pl.when(known > 0).then(pl.lit("reported")),
        price_status=price_status(pl.col("cost_usd").is_not_null(), pl.col("estimated"), known > 0),
    )
    reason = pl.col("reason")
    gaps = ledger.gaps.with_columns(
        in_basis=reason == NO_TOKENS,
        in_cost=reason != NO_TOKENS,
        closed_for=pl.when(reason == NO_SPLIT).then(pl.lit("run")),
    )
    return replace(ledger, rows=rows, gaps=gaps)


def _with_valid_and_calls(tables: Mapping[str, pl.DataFrame], frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """No log states either of these: a grade that stands in the raw figures only, and calls without their usage."""
    calls = pl.col("calls")
    complete = (calls > 0) | (calls.eq_missing(0) & pl.col("tokens").eq_missing(0))
    complete = complete.fill_null(False) & pl.col("calls_complete").fill_null(True)
    stated = frame.select(
        "run_id",
        calls.fill_null(0),
        calls_complete=complete,
        calls_estimate=pl.when(complete).then(calls),
        marked=pl.col("valid").eq_missing(False),
    )
    runs = tables["runs"].drop(stated.columns[1:4]).join(stated, on="run_id", **MATCH)
    marked = runs.filter("valid", "marked").with_columns(reason=pl.lit("marked as not valid"))
    return {
        "runs": runs.with_columns(valid=pl.col("valid") & ~pl.col("marked")).select(tables["runs"].columns),
        "exclusions": Exclusions.stack(tables["exclusions"], marked).sort("instance", "arm", "attempt"),
    }
