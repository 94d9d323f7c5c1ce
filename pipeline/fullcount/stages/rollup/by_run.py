"""Sum the ledger by agent, run and role. A sum with an unknown part is null, beside its known subtotal."""

from dataclasses import dataclass
from itertools import starmap

import polars as pl

from fullcount.stages.counts import (
    ALL_KINDS,
    KINDS,
    dollars,
    has_counts,
    known,
    known_part,
    nanodollars,
    total_or_null,
    unsplit_basis,
)
from fullcount.stages.joins import MATCH
from fullcount.stages.keys import look_up, numbered, positions, sums_at, sums_by
from fullcount.stages.ledger import Ledger
from fullcount.stages.ledger.context import follow_context
from fullcount.stages.ledger.exactness import AS_STATED
from fullcount.stages.ledger.price import price_status
from fullcount.stages.order import ordered
from fullcount_schemas.spend import ROLES

SUBTOTAL = ["run", "session", "node", "role"]
GAP_SUMS = ("cap_tokens", "cap_nanodollars", "estimate_tokens", "estimate_nanodollars")
NO_ESTIMATE = dict.fromkeys(GAP_SUMS[2:], pl.lit(None, pl.Int64))
TOKENS = ("tokens", "tokens_known", "tokens_estimate")
DOLLARS = ("cost_usd", "cost_known_usd", "cost_estimate_usd")
role_order = pl.col("role").cast(pl.Enum(ROLES))
reported = pl.when(pl.col("reports") > 0).then("reported")
RUN_ROLE = ["run", "role"]
OPEN_FOR = {"run": [], "role": ["run"], "agent": ["run", "role"]}  # what a gap may be closed for and still be open here

confidence = (
    pl.when(pl.col("missing") == 0)
    .then(pl.lit("exact"))
    .when(pl.col("tokens_known") > 0)
    .then(pl.lit("partial"))
    .otherwise(pl.lit("unavailable"))
)


@dataclass(frozen=True)
class Rolled:
    agents: pl.DataFrame
    runs: pl.DataFrame
    run_roles: pl.DataFrame
    run_tools: pl.DataFrame


def roll_up(ledger: Ledger) -> Rolled:
    runs, gaps, totals = ledger.runs, ledger.gaps, ledger.totals
    subtotals = _subtotals(ledger.rows)
    agents = _with_unlogged(ledger.agents, totals)
    unlogged = agents.select("run", "unlogged").drop_nulls().group_by("run").agg(unlogged_names())
    runs = look_up(runs, unlogged, ["run"])
    role_gaps = _gaps_by_role(subtotals, gaps)

    def of_role(frame: pl.DataFrame, role: str) -> pl.DataFrame:
        return frame.filter(pl.col("role") == role)

    by_run = spend(runs, ["run"], subtotals, _open(gaps, "run")).drop("cost_reported_usd")
    driver = spend(runs.select("run"), ["run"], of_role(subtotals, "driver"), of_role(role_gaps, "driver"))
    agent, by_judge = by_run, pl.col("role") == "judge"
    if any(frame.select(by_judge.any()).item() for frame in (subtotals, gaps)):
        agent = spend(runs.select("run"), ["run"], subtotals.filter(~by_judge), _open(gaps, "run").filter(~by_judge))
    context = follow_context(ledger.rows)
    # An aggregate that no single agent can have spent is in its run's figures only.
    own = subtotals.filter((pl.col("calls") > 0) | positions(subtotals, agents, ["node", "role"]).is_not_null())
    by_agent = spend(agents, ["node"], own, _open(gaps, "agent"))
    by_run = by_run.hstack(driver.select(pl.col(TOKENS).name.prefix("driver_")))
    by_run = by_run.hstack(agent.select(pl.col(*TOKENS, *DOLLARS).name.prefix("agent_")))
    for figures in (context.runs.drop("study"), _reported(subtotals, totals), _rework(by_agent)):
        by_run = look_up(by_run, figures, ["run"])

    by_role = spend(_run_roles(runs, subtotals, gaps, role_gaps), RUN_ROLE, subtotals, role_gaps)
    return Rolled(by_agent, _with_endings(_with_calls(by_run, ledger), agents), by_role, context.tools)


def _with_calls(runs: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Whether `calls` is all of a run's calls, an estimate where it is not, and whether any count is unverified."""
    # A gap with a call's id is about that call's counts. Any other may be more calls, unless a total showed none.
    unexplained = ledger.rows.filter(pl.col("kind") != "call", known("processed") > 0)["run"].implode()
    hidden = ledger.gaps.filter(
        pl.col("call_id").is_null(), pl.col("closed_for").is_null() | pl.col("run").is_in(unexplained)
    )
    guessed = pl.when(pl.col("lost").is_not_null() & pl.col("estimate_method").is_not_null())
    guessed_calls = guessed.then((pl.col("estimate_tokens") > 0).cast(pl.Int64))
    more = hidden.with_columns(more=guessed_calls).group_by("run").agg(total_or_null("more"), hides=True)
    has_calls = (pl.col("calls") > 0) | pl.col("tokens").eq_missing(0)
    unverified = ledger.gaps.filter(pl.col("estimate_method") == AS_STATED)["run"].implode()
    return look_up(runs, more, ["run"]).with_columns(
        calls_complete=has_calls & pl.col("hides").is_null(),
        calls_estimate=pl.when(has_calls).then(pl.col("calls") + pl.when("hides").then("more").otherwise(0)),
        unverified=pl.col("run").is_in(unverified),
    )


def _with_endings(runs: pl.DataFrame, agents: pl.DataFrame) -> pl.DataFrame:
    """A run ends as its harness says, or else as its last driver did."""
    drivers = agents.filter(pl.col("node") == pl.col("session"), pl.col("role") == "driver").drop_nulls("ending")
    last = drivers.sort("end", "node").group_by("run").agg(logged_ending=pl.col("ending").last())
    return look_up(runs, last, ["run"]).with_columns(ending=pl.coalesce("ending", "logged_ending"))


def _run_roles(
    runs: pl.DataFrame, subtotals: pl.DataFrame, gaps: pl.DataFrame, role_gaps: pl.DataFrame
) -> pl.DataFrame:
    """The roles that each run shows, and those that its spend of no known role may belong to."""
    counted = subtotals.filter(pl.col("counted") + pl.col("calls") + pl.col("rated") > 0)
    shown = pl.concat([counted.select(RUN_ROLE), _open(gaps, "role").select(RUN_ROLE)])
    keys = pl.concat([shown.with_columns(shown=True), role_gaps.select(*RUN_ROLE, shown=False)])
    keys = ordered(keys[numbered(keys.select(RUN_ROLE))[1]], "run", role_order)
    return keys.hstack(runs.select("run_id", "study", "basis", "unlogged")[keys["run"]])


def spend(keys: pl.DataFrame, on: list[str], subtotals: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """`keys` with every spend column."""
    sums = sums_at(subtotals.drop(SUBTOTAL), positions(subtotals, keys, on), keys.height)
    absent = gaps.group_by(on).agg(
        pl.col("unknown").bitwise_or(),
        *map(total_or_null, GAP_SUMS),
        missing=pl.col("in_basis").sum().cast(pl.Int64),
        gaps=pl.col("in_cost").sum().cast(pl.Int64),
    )
    table = look_up(keys.hstack(sums), absent, on).with_columns(pl.col("unknown", "missing", "gaps").fill_null(0))
    exact, no_gaps, all_rated = pl.col("missing") == 0, pl.col("gaps") == 0, pl.col("unrated") == 0

    def if_whole(position: int, kind: str) -> pl.Expr:
        return pl.when((pl.col("unknown") & 2**position) == 0, pl.col(f"folded_{kind}") == 0).then(kind)

    def dollars_with(for_gaps: str) -> pl.Expr:
        return dollars(pl.col("best_nanodollars") + pl.when(no_gaps).then(0).otherwise(for_gaps))

    return table.with_columns(
        *starmap(if_whole, enumerate(KINDS)),
        pl.col("may_hold_cache") > 0,
        tokens=pl.when(exact).then("tokens_known"),
        tokens_upper=pl.col("tokens_known") + pl.when(exact).then(0).otherwise("cap_tokens"),
        tokens_estimate=pl.col("tokens_known") + pl.when(exact).then(0).otherwise("estimate_tokens"),
        confidence=confidence,
        cost_usd=pl.when(no_gaps & all_rated).then(dollars(pl.col("best_nanodollars"))),
        cost_estimate_usd=pl.when(all_rated).then(dollars_with("estimate_nanodollars")),
        cost_known_usd=dollars(pl.col("nanodollars")),
        cost_1h_premium_usd=dollars(pl.col("premium")),
        cost_upper_usd=pl.when(all_rated & (pl.col("assumed") == 0)).then(dollars_with("cap_nanodollars")),
        cost_reported_usd=dollars(reported),
        cost_missing=pl.col("gaps") + pl.col("unrated"),
        price_status=price_status(no_gaps & all_rated, pl.col("estimates") > 0, pl.col("rated") > 0),
    )


def _subtotals(rows: pl.DataFrame) -> pl.DataFrame:
    """Whole numbers that add up to any level. A flag becomes the number of rows that have it."""
    is_folded = unsplit_basis.is_not_null() | pl.col("may_hold_cache")
    parts = rows.select(
        *SUBTOTAL, "tokens_known", "may_hold_cache",
        *(known_part(kind).alias(kind) for kind in KINDS),
        *((is_folded & pl.col(kind).is_null()).alias(f"folded_{kind}") for kind in KINDS),
        calls=pl.col("kind") == "call",
        naive_tokens=pl.col("naive_tokens").fill_null(0),
        nanodollars=nanodollars("cost_known_usd"),
        best_nanodollars=nanodollars("cost_estimate_usd"),
        assumed=pl.col("estimated") & (pl.col("price_source") != "reported"),
        premium=nanodollars("hour_premium_usd"),
        reported=nanodollars("cost_reported_usd"),
        unrated=~pl.col("has_rate"),
        rated=pl.col("price_source").is_not_null(),
        estimates="estimated",
        counted=has_counts,
        reports=pl.col("cost_reported_usd").is_not_null(),
    )  # fmt: skip
    return sums_by(parts, SUBTOTAL)


def _open(gaps: pl.DataFrame, level: str) -> pl.DataFrame:
    return gaps.filter(
        pl.col("closed_for").is_null()
        | pl.col("closed_for").is_in(pl.Series(OPEN_FOR[level], dtype=pl.String).implode())
    )


def _gaps_by_role(subtotals: pl.DataFrame, gaps: pl.DataFrame) -> pl.DataFrame:
    """Spend of no known role may be the driver's or a worker's, so it leaves those figures open too."""
    gaps = _open(gaps, "role").select("run", "role", "unknown", "in_basis", "in_cost", *GAP_SUMS)
    unattributed = pl.col("role") == "unattributed"
    unsplit = subtotals.filter(unattributed, pl.col("tokens_known") > 0).select(
        "run", "role", unknown=pl.lit(ALL_KINDS, pl.UInt8), in_basis=True, in_cost=True, cap_tokens="tokens_known",
        cap_nanodollars=pl.when(pl.col("unrated") == 0).then("nanodollars"), **NO_ESTIMATE,
    )  # fmt: skip
    told_apart = subtotals.filter(pl.col("role") == "driver", pl.col("counted") > 0)
    anyone = gaps.filter(unattributed).with_columns(**NO_ESTIMATE)
    return pl.concat(
        [
            gaps,
            pl.concat([anyone, unsplit.join(told_apart, on="run", how="anti")]).with_columns(role=pl.lit("driver")),
            pl.concat([anyone, unsplit]).with_columns(role=pl.lit("worker")),
        ]
    )


def unlogged_names() -> pl.Expr:
    names = pl.col("unlogged").str.split("; ").explode().drop_nulls().unique().sort()
    return names.str.join("; ").replace("", None)


def _with_unlogged(agents: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    if not agents["unlogged"].count():
        return agents
    ends = agents.group_by("session").agg(pl.col("end").max())
    covers_all = pl.col("until").is_null() | (pl.col("until") > pl.col("end")).fill_null(True)
    included = totals.filter("holds_unlogged").join(ends, on="session", **MATCH).filter(covers_all)["session"]
    return agents.with_columns(unlogged=pl.when(~pl.col("session").is_in(included.implode())).then("unlogged"))


def _reported(subtotals: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """A session's own dollar figure is on its rows, or on a total that covers them; never both."""
    on_totals = totals.select("run", "session", "scope", reported=nanodollars("cost_reported_usd"))
    on_rows = subtotals.select("run", "session", scope=pl.lit("rows"), reported=reported)
    return (
        pl.concat([on_rows, on_totals.filter(pl.col("scope").is_in(["agent", "session"]))])
        .drop_nulls("reported")
        .group_by("run", "session", "scope")
        .agg(pl.col("reported").sum())
        .group_by("run", "session")
        .agg(pl.col("reported").max())
        .group_by("run")
        .agg(cost_reported_usd=dollars(pl.col("reported").sum()))
    )


def _rework(agents: pl.DataFrame) -> pl.DataFrame:
    flagged = agents.drop_nulls("rework").select("run", rework_tokens=pl.when("rework").then("tokens").otherwise(0))
    return flagged.group_by("run").agg(total_or_null("rework_tokens"))
