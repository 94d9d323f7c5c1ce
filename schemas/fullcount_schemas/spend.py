"""The tables that roll spend up: agents, runs, roles and arms."""

import polars as pl

from fullcount_schemas.base import Model, Timestamp, key, one_of, optional, rule, within

ROLES = ("driver", "worker", "judge", "side", "unattributed")
BASES = ("total", "io", "processed")
KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")

PART_KINDS = ("input", "cache_write", "cache_read", "output", "other")
ENDINGS = ("finished", "timeout", "limit", "crash", "provider_error")

exact = pl.col("confidence") == "exact"
costed = pl.col("price_status").is_in(["priced", "estimated"])


class Spend(Model):
    tokens: int = optional()
    tokens_known: int
    tokens_estimate: int = optional()
    tokens_upper: int = optional()
    missing: int
    confidence: str = one_of("exact", "partial", "unavailable")
    basis: str = one_of(*BASES)
    may_hold_cache: bool
    unlogged: str = optional()
    input_tokens: int = optional()
    cache_write_tokens: int = optional()
    cache_read_tokens: int = optional()
    output_tokens: int = optional()
    calls: int
    cost_usd: float = optional()
    cost_known_usd: float
    cost_estimate_usd: float = optional()
    cost_upper_usd: float = optional()
    cost_reported_usd: float = optional()
    cost_missing: int
    price_status: str = one_of("priced", "estimated", "partial", "unpriced")

    spend_is_not_negative = within(
        0, None, "tokens_known", "missing", *KINDS, "calls", "cost_known_usd", "cost_reported_usd", "cost_missing"
    )
    tokens_null_unless_exact = rule(pl.col("tokens").eq_missing(pl.when(exact).then("tokens_known")))
    exact_means_nothing_missing = rule(exact == (pl.col("missing") == 0))
    cost_null_unless_complete = rule(pl.col("cost_usd").is_not_null() == costed)
    priced_means_certain = rule((pl.col("price_status") != "priced") | (pl.col("cost_usd") == pl.col("cost_known_usd")))
    estimates_hold_the_known = rule(
        (pl.col("tokens").is_null() | (pl.col("tokens_estimate") == pl.col("tokens")))
        & (pl.col("cost_usd").is_null() | (pl.col("cost_estimate_usd") == pl.col("cost_usd")))
        & (pl.col("tokens_estimate") >= pl.col("tokens_known")).fill_null(True)
        & (pl.col("cost_estimate_usd") >= pl.col("cost_known_usd") - 1e-6).fill_null(True)
    )
    costed_means_nothing_missing = rule(costed == (pl.col("cost_missing") == 0))
    upper_bounds_hold_the_known = rule(
        (pl.col("tokens_upper") >= pl.col("tokens_known")).fill_null(True)
        & (pl.col("cost_upper_usd") >= pl.col("cost_known_usd") - 1e-9).fill_null(True)
    )
    kinds_add_up = rule(
        (pl.col("basis") != "total")
        | (pl.sum_horizontal(*KINDS, ignore_nulls=False) == pl.col("tokens")).fill_null(True)
    )


class Agents(Spend):
    """One row per agent in a run."""

    run_id: str
    agent_id: str
    parent_id: str = optional()
    role: str = one_of(*ROLES)
    name: str = optional()
    harness: str = optional()
    start: Timestamp = optional()
    end: Timestamp = optional()
    finished: bool = optional()
    logged: bool
    rework: bool = optional()
    file: str = optional()

    unique = key("run_id", "agent_id")
    ends_after_start = rule((pl.col("end") >= pl.col("start")).fill_null(True))


class Runs(Spend):
    """One row per run. A superseded try keeps its row, and is in no arm's figures and no comparison."""

    run_id: str
    arm: str
    instance: str
    attempt: int
    try_number: int
    superseded: bool
    driver_tokens: int = optional()
    driver_tokens_known: int
    driver_tokens_estimate: int = optional()
    agent_tokens: int = optional()  # without judges: graders and simulated users
    agent_tokens_known: int
    agent_tokens_estimate: int = optional()
    agent_cost_usd: float = optional()
    agent_cost_known_usd: float
    agent_cost_estimate_usd: float = optional()
    unverified: bool  # some of its estimate is a count that no verified writer gave
    calls_complete: bool
    calls_estimate: int = optional()
    peak_context_tokens: int = optional()
    cache_miss_tokens: int = optional()
    cache_miss_usd: float = optional()
    naive_tokens: int
    rework_tokens: int = optional()
    ending: str = one_of(*ENDINGS, nullable=True)
    start: Timestamp = optional()
    wall_s: float = optional()
    wall_known_s: float  # at least; timestamps give no more than this for a run that was cut off
    wall_source: str = one_of("stated", "harness", "timestamps", nullable=True)
    wait_s: float = optional()
    resolved: bool = optional()  # null when no grade was given; in raw figures that counts as unresolved
    score: float = optional()
    rejudged: str = optional()  # the reason, where a re-judgement applied
    valid: bool

    unique = key("run_id")
    one_row_per_try = key("arm", "instance", "attempt", "try_number")
    times_are_not_negative = within(0, None, "wall_s", "wait_s", "driver_tokens_known", "naive_tokens")
    wall_names_its_source = rule(pl.col("wall_s").is_null() | pl.col("wall_source").is_not_null())
    valid_runs_are_graded = rule(~pl.col("valid") | pl.col("resolved").is_not_null() | pl.col("score").is_not_null())
    driver_is_a_part = rule(pl.col("driver_tokens_known") <= pl.col("tokens_known"))


class RunRoles(Spend):
    """One row per run and role that has any spend, known or missing."""

    run_id: str
    role: str = one_of(*ROLES)
    cost_1h_premium_usd: float

    unique = key("run_id", "role")


class Roles(Spend):
    """One row per arm and role that has any spend, known or missing."""

    arm: str
    role: str = one_of(*ROLES)

    unique = key("arm", "role")


class Arms(Spend):
    """One row per arm. Spend is over the raw denominator unless a column says valid."""

    arm: str
    driver_tokens: int = optional()
    driver_tokens_known: int
    driver_tokens_estimate: int = optional()
    agent_tokens: int = optional()
    agent_tokens_known: int
    agent_tokens_estimate: int = optional()
    calls_complete: bool
    runs_incomplete: int
    runs_without_estimate: int
    tokens_estimate_partial: int = optional()  # over the runs that have an estimate
    peak_context_tokens: int = optional()
    median_peak_context_tokens: float = optional()
    cache_hit_rate: float = optional()  # cache reads over all input, in the `cache_runs` that give the split
    cache_runs: int
    cache_miss_tokens: int = optional()  # in the calls on disk
    cache_miss_usd: float = optional()
    naive_tokens: int
    rework_tokens: int = optional()
    wall_s: float = optional()
    wall_known_s: float
    wall_missing: int
    wait_s: float = optional()
    resolved_raw: int = optional()  # null when the arm has no verdicts, or a valid run has only a score
    n_raw: int
    resolved_valid: int = optional()
    n_valid: int
    tokens_valid: int = optional()
    tokens_known_valid: int
    tokens_estimate_valid: int = optional()
    cost_valid_usd: float = optional()
    wall_valid_s: float = optional()
    cost_1h_premium_usd: float  # what 1-hour cache writes cost above the 5-minute rate
    tokens_per_resolved: float = optional()
    cost_per_resolved_usd: float = optional()
    tokens_per_resolved_estimate: float = optional()
    cost_per_resolved_estimate_usd: float = optional()
    superseded_runs: int
    superseded_tokens: int = optional()
    superseded_tokens_known: int
    superseded_cost_usd: float = optional()

    unique = key("arm")
    counts_are_not_negative = within(0, None, "wall_s", "resolved_raw", "resolved_valid", "n_valid", "superseded_runs")
    denominators_nest = rule(
        (pl.col("n_valid") <= pl.col("n_raw"))
        & (pl.col("resolved_raw") <= pl.col("n_raw")).fill_null(True)
        & (pl.col("resolved_valid") <= pl.min_horizontal("n_valid", "resolved_raw")).fill_null(True)
    )


class RunParts(Model):
    """One row per run, role, named worker and model: what is known of its spend, with any estimates, by kind."""

    run_id: str
    role: str = one_of(*ROLES)
    name: str = optional()
    model: str = optional()
    input_tokens_estimate: int
    cache_write_tokens_estimate: int
    cache_read_tokens_estimate: int
    output_tokens_estimate: int
    other_tokens_estimate: int
    input_usd_estimate: float
    cache_write_usd_estimate: float
    cache_read_usd_estimate: float
    output_usd_estimate: float
    other_usd_estimate: float

    unique = key("run_id", "role", "name", "model")


class ToolUse(Model):
    tool: str
    uses: int
    tokens_estimate: int = optional()  # what its results added to later prompts, where those were counted
    cost_estimate_usd: float = optional()

    figures_are_not_negative = within(0, None, "uses", "tokens_estimate", "cost_estimate_usd")


class RunTools(ToolUse):
    """One row per run and tool."""

    run_id: str

    unique = key("run_id", "tool")


class Tools(ToolUse):
    """One row per arm and tool."""

    arm: str
    runs: int
    complete: bool  # False if calls of the arm may be missing, and uses with them

    unique = key("arm", "tool")


class SomeRuns(Spend):
    arm: str
    runs: int
    resolved_runs: int
    tokens_per_run: float = optional()
    tokens_per_run_estimate: float = optional()


class Endings(SomeRuns):
    """One row per arm and way of ending, in studies whose logs say how runs ended."""

    ending: str = one_of(*ENDINGS, nullable=True)

    unique = key("arm", "ending")


class Outcomes(SomeRuns):
    """One row per arm for its wins, its losses and its ungraded runs."""

    resolved: bool = optional()

    unique = key("arm", "resolved")


class DominantRuns(Model):
    """One row per run that holds a tenth of its arm's tokens and five times those of its median run."""

    arm: str
    run_id: str
    instance: str
    tokens: int = optional()
    tokens_known: int
    tokens_estimate: int = optional()
    metric: str = one_of("tokens", "cost_usd")  # of the shares; dollars in an arm with no tokens
    share: float
    share_so_far: float
    resolved: bool = optional()
    ending: str = one_of(*ENDINGS, nullable=True)

    unique = key("run_id")
    shares_are_shares = within(0, 1, "share", "share_so_far")
