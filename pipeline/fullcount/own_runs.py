"""A user's own frame of runs as a whole result."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import polars as pl

from fullcount import __version__
from fullcount.analysis.count import summed
from fullcount.analysis.tables import SOURCE
from fullcount.common.errors import InputError
from fullcount.formats.evidence import Basis
from fullcount.own_frame import Cells, columns_of, typed
from fullcount.result import Result
from fullcount.stages.rollup.by_run import confidence
from fullcount.stages.rollup.sums import role_order
from fullcount.stages.runs.grade import conclusive
from fullcount.stages.runs.place import run_id
from fullcount_schemas import TABLES
from fullcount_schemas.spend import BASES

COLUMNS = {
    **dict.fromkeys(("study", "arm", "instance", "basis", "unlogged", "price_status"), "name"),
    **dict.fromkeys(("attempt", "tokens", "tokens_known", "driver_tokens"), "count"),
    **dict.fromkeys(("cost_usd", "cost_known_usd"), "amount"),
    **dict.fromkeys(("resolved", "valid", "superseded", "may_hold_cache"), "flag"),
    "wall_s": "seconds",
    "score": "score",
}
FIGURES = ("resolved", "score", "tokens", "cost_usd", "wall_s")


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
    `driver_tokens`, `cost_usd` and `wall_s`. Null or NaN is unknown. `basis` says what `tokens` counts.
    """
    frame = _checked(columns_of(runs))
    bases = sorted({basis or "", *frame["basis"].drop_nulls()} - {""}) or ["total"]
    if len(bases) > 1 or bases[0] not in BASES:
        raise InputError(f"the runs need one basis of total, io or processed, not {' and '.join(bases)}")
    frame = _as_runs(frame.with_columns(study=pl.lit(name), basis=pl.lit(bases[0])))
    parts = _by_role(frame)
    reason = pl.when(conclusive).then(pl.lit("marked as not valid")).otherwise(pl.lit("no grade"))
    excluded = frame.filter(~pl.col("valid") & conclusive.any())
    given = {
        "runs": frame,
        "run_roles": parts,
        "ledger": _ledger(parts),
        "exclusions": excluded.with_columns(reason=reason).sort("instance", "arm"),
    }
    tables = {table: model.checked(_padded(given.get(table, pl.DataFrame()), table)) for table, model in TABLES.items()}
    study = {
        "study": name,
        "basis": bases[0],
        "all_pairs": False,
        "price_data": "none",
        "fullcount_version": __version__,
    }
    tables["studies"] = _padded(pl.DataFrame([study]), "studies")
    result = Result(name, summed(tables), {"basis": bases[0], SOURCE: "a frame of runs"})
    return result.compare(baseline=baseline, all_pairs=all_pairs, detect=detect)


def _checked(given: dict[str, Cells]) -> pl.DataFrame:
    height = max(map(len, given.values()), default=0)
    if not {"arm", "instance"} <= given.keys() or not set(FIGURES) & given.keys() or not height:
        raise InputError(
            f"runs need rows with `arm`, `instance` and one of {', '.join(FIGURES)}; this frame has"
            f" {height:,} rows and the columns {', '.join(given)}"
        )
    columns = [typed(name, given.get(name, [None] * height), kind) for name, kind in COLUMNS.items()]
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
    once = pl.struct("arm", "instance", "attempt").is_first_distinct()
    require(once, "instance", "new to its arm, or have its own `attempt`")
    return frame


def _as_runs(frame: pl.DataFrame) -> pl.DataFrame:
    runs = frame.with_columns(
        run_id=run_id("attempt"),
        try_number=1,
        superseded=False,
        valid=conclusive & pl.col("valid").fill_null(True),
        tokens_known=pl.coalesce("tokens", pl.max_horizontal("tokens_known", "driver_tokens", 0)),
        cost_known_usd=pl.coalesce("cost_usd", "cost_known_usd", 0.0).round(9),
        cost_usd=pl.col("cost_usd").round(9),
        driver_tokens_known=pl.col("driver_tokens").fill_null(0),
        driver_tokens_estimate="driver_tokens",
        unverified=False,
        calls_complete=False,
        naive_tokens=0,
        may_hold_cache=pl.col("may_hold_cache").fill_null(False),
        wall_known_s=pl.col("wall_s").fill_null(0),
        wall_source=pl.when(pl.col("wall_s").is_not_null()).then(pl.lit("stated")),
    )
    whole = pl.col("tokens", "tokens_known", "tokens_estimate", "cost_usd", "cost_known_usd", "cost_estimate_usd")
    return _with_spend(runs).with_columns(whole.name.prefix("agent_")).sort("arm", "instance", "attempt")


def _with_spend(rows: pl.DataFrame) -> pl.DataFrame:
    """The spend columns that follow from tokens and dollars. Dollars that no rate backs are estimates."""
    stated = pl.when(pl.col("price_status") == "priced").then(pl.lit("priced")).otherwise(pl.lit("estimated"))
    unstated = pl.when(pl.col("cost_known_usd") > 0).then(pl.lit("partial")).otherwise(pl.lit("unpriced"))
    return rows.with_columns(
        missing=pl.col("tokens").is_null().cast(pl.Int64),
        cost_missing=pl.col("cost_usd").is_null().cast(pl.Int64),
        tokens_estimate="tokens",
        cost_estimate_usd="cost_usd",
        tokens_upper="tokens",
        cost_upper_usd="cost_usd",
        calls=0,
        cost_1h_premium_usd=0.0,
        price_status=pl.when(pl.col("cost_usd").is_null()).then(unstated).otherwise(stated),
    ).with_columns(confidence=confidence)


def _by_role(runs: pl.DataFrame) -> pl.DataFrame:
    """What is not the driver's is the workers'. Dollars stay with the run unless one role spent them all."""
    driver, counts = pl.col("driver_tokens"), pl.col("tokens", "tokens_known")
    alone = (driver == pl.col("tokens")).fill_null(False)
    whole = runs.filter(alone | driver.is_null()).with_columns(
        role=pl.when(alone).then(pl.lit("driver")).otherwise(pl.lit("unattributed"))
    )
    split = runs.filter(~alone, driver.is_not_null())
    unpriced = split.with_columns(cost_usd=None, cost_known_usd=0.0)
    # A run with no split may hold tokens of either role.
    open_roles = runs.filter(driver.is_null() & driver.is_not_null().any().over("arm")).with_columns(
        tokens=None, tokens_known=0, cost_usd=None, cost_known_usd=0.0
    )
    parts = [
        whole,
        unpriced.with_columns(role=pl.lit("driver"), tokens=driver, tokens_known=driver),
        unpriced.with_columns(counts - driver, role=pl.lit("worker")),
        split.filter(pl.col("cost_known_usd") > 0).with_columns(role=pl.lit("unattributed"), tokens=0, tokens_known=0),
    ]
    parts = [part.with_columns(in_ledger=True) for part in parts]
    parts += [open_roles.with_columns(role=pl.lit(role), in_ledger=False) for role in ("driver", "worker")]
    return _with_spend(pl.concat(parts, how="vertical_relaxed")).sort("run_id", role_order)


def _ledger(parts: pl.DataFrame) -> pl.DataFrame:
    parts = parts.filter("in_ledger")
    counted = parts.filter(pl.col("tokens").is_not_null() | (pl.col("tokens_known") + pl.col("cost_known_usd") > 0))
    aggregates = counted.with_columns(
        kind=pl.lit("aggregate"),
        reason=pl.lit("a row of the frame"),
        missing=0,
        unsplit_tokens="tokens_known",
        unsplit_basis="basis",
        price_source=pl.when(pl.col("cost_known_usd") > 0).then(pl.lit("reported")),
    )
    gaps = parts.filter(pl.col("tokens").is_null()).select(
        "study", "run_id", "role", "basis", "missing", "line", kind=pl.lit("gap"), unit=pl.lit("run"),
        reason=pl.lit("the frame has no count"), tokens_known=0, cost_known_usd=0.0, price_status=pl.lit("unpriced"),
    )  # fmt: skip
    entries = pl.concat([aggregates, gaps], how="diagonal_relaxed")
    return entries.with_columns(entry=pl.int_range(1, pl.len() + 1), file=pl.lit("frame"))


def _padded(rows: pl.DataFrame, table: str) -> pl.DataFrame:
    """With the table's other columns, all unknown."""
    dtypes = TABLES[table].dtypes()
    known = rows.select(pl.col(name).cast(dtypes[name]) for name in rows.columns if name in dtypes)
    return pl.concat([pl.DataFrame(schema=dtypes), known], how="diagonal")
