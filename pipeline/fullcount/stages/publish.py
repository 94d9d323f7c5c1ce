"""Give the stages' frames their public shape and order: names in place of row numbers."""

import polars as pl

from fullcount.read.frames import looked_up
from fullcount.stages.accounts import Accounts
from fullcount.stages.counts import all_it_can_give, complete, dollars, has_counts, known, on_basis
from fullcount.stages.rollup import Rolled
from fullcount.stages.sums import role_order
from fullcount_schemas.records import Calls, Ledger

ORDER = {
    "exclusions": ["instance", "arm", "attempt"],
    "problems": ["file", "line", "kind", "detail"],
    "instances": ["instance", "name"],
    "inputs": ["file"],
}


def tables(accounts: Accounts, rolled: Rolled) -> dict[str, pl.DataFrame]:
    runs, gaps = rolled.runs, accounts.gaps

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            run_id=runs["run_id"].gather(frame["run"]),
            basis=looked_up(runs["basis"], frame["run"]),
            agent_id=accounts.agent_ids.gather(frame["node"]),
        )

    is_call = pl.col("kind") == "call"
    shown = {*Calls.dtypes(), *Ledger.dtypes(), "run", "node", "invalid", "doubt", "may_hold_cache"} - {"agent_id"}
    rows = accounts.rows.select(column for column in accounts.rows.columns if column in shown)
    rows = named(rows.sort("run", ~is_call, "timestamp", "node", "line", "call_id", "model", nulls_last=True))
    return {
        "calls": _calls(rows.filter(is_call)),
        "agents": named(rolled.agents).sort("run", "node"),
        "ledger": _ledger(rows, named(gaps.filter(pl.col("closed_for").is_null(), "in_basis"))),
        "runs": runs.sort("study", "arm", "instance", "attempt", "try_number"),
        "run_roles": rolled.run_roles.sort("run", role_order),
        **{
            name: table.unique(["study", *ORDER[name]], keep="first").sort("study", *ORDER[name])
            for name, table in accounts.side_tables.items()
        },
    }


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    status = (
        pl.when(all_it_can_give())
        .then(pl.lit("known"))
        .when(pl.col("doubt").is_not_null())
        .then(pl.lit("unverified"))
        .when("invalid")
        .then(pl.lit("invalid"))
        .when(has_counts)
        .then(pl.lit("partial"))
        .otherwise(pl.lit("missing"))
    )
    return calls.with_columns(usage_status=status, total_tokens=pl.when(complete("total")).then(known("total")))


def _ledger(rows: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Calls and aggregates by run, then gaps by run. A call with no count at all appears only as its gap."""
    bases = rows["basis"].unique().sort().to_list() or ["total"]
    counted = rows.filter(has_counts | (pl.col("cost_known_usd") > 0)).with_columns(
        tokens=pl.when(on_basis(complete, pl.col("basis"), bases)).then("tokens_known"),
        tokens_estimate="tokens_known",
        missing=0,
    )
    gaps = gaps.sort("run", "timestamp", "node", "line", "reason", "call_id", nulls_last=True).with_columns(
        kind=pl.lit("gap"),
        missing=1,
        tokens_known=0,
        cost_known_usd=0.0,
        price_status=pl.lit("unpriced"),
        tokens_estimate="estimate_tokens",
        cost_estimate_usd=dollars(pl.col("estimate_nanodollars")),
    )

    def shaped(part: pl.DataFrame, first: int) -> pl.DataFrame:
        """Alike to the last column, so that joining the two copies neither."""
        part = part.with_columns(entry=pl.int_range(first, first + part.height))
        columns = Ledger.dtypes().items()
        return part.select(
            (pl.col(c) if c in part.columns else pl.lit(None).alias(c)).cast(dtype) for c, dtype in columns
        )

    return pl.concat([shaped(counted, 1), shaped(gaps, counted.height + 1)])


def shared_usage(claims: pl.DataFrame, run_of_session: pl.Series, runs: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """A problem for each file with calls that count in another run, unless the log itself calls them copies."""
    claims = claims.with_columns(
        run=run_of_session.gather(claims["session"]),
        owner_run=run_of_session.gather(claims["owner"]),
        twin=ids.gather(claims["session"]) == ids.gather(claims["owner"]),
    )
    # Between the runs of an experiment, even an honest copy makes one of them look cheaper than it was.
    in_experiment = ids.gather(claims["session"]) != runs["instance"].gather(claims["run"])
    shared = (
        claims.filter(pl.col("run") != pl.col("owner_run"), ~pl.col("copy") | pl.col("twin") | in_experiment)
        .group_by("study", "file", "owner_run")
        .agg(pl.col("line").min(), calls=pl.col("call_id").n_unique())
    )
    owner = pl.lit(runs["run_id"].gather(shared["owner_run"]))
    detail = pl.format("{} of its calls are also claimed by run {}, and count once, there", "calls", owner)
    return shared.with_columns(kind=pl.lit("shared_usage"), detail=detail)
