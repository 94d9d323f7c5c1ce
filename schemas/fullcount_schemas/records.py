"""The tables of single things: calls, ledger rows, exclusions, problems, and what a result was made from."""

import polars as pl

from fullcount_schemas.base import Model, Timestamp, key, one_of, optional, rule, within
from fullcount_schemas.spend import BASES, KINDS, ROLES

PRICE_STATUSES = ("priced", "estimated", "partial", "unpriced")


class Usage(Model):
    run_id: str
    call_id: str = optional()
    agent_id: str = optional()
    role: str = one_of(*ROLES)
    provider: str = optional()
    model: str = optional()
    mode: str = optional()
    input_tokens: int = optional()
    cache_write_tokens: int = optional()
    cache_read_tokens: int = optional()
    output_tokens: int = optional()
    output_floor: int = optional()
    cache_write_1h_tokens: int = optional()
    reasoning_tokens: int = optional()
    unsplit_tokens: int = optional()
    unsplit_basis: str = one_of(*BASES, "uncached", nullable=True)
    web_searches: int = optional()
    cost_usd: float = optional()
    cost_reported_usd: float = optional()
    timestamp: Timestamp = optional()
    file: str = optional()
    line: int = optional()

    counts_are_not_negative = within(0, None, *KINDS, "output_floor", "unsplit_tokens", "cost_usd", "cost_reported_usd")
    unsplit_names_its_basis = rule(pl.col("unsplit_tokens").is_null() == pl.col("unsplit_basis").is_null())


class Calls(Usage):
    """One row per model call."""

    call_id: str
    total_tokens: int = optional()
    usage_status: str = one_of("known", "partial", "missing", "invalid", "unverified")
    writer: str = optional()
    records: int
    provider_usage: str = optional()

    unique = key("call_id")
    seen_at_least_once = within(1, None, "records")
    total_is_the_sum = rule((pl.col("total_tokens") == pl.sum_horizontal(*KINDS, "unsplit_tokens")).fill_null(True))
    total_only_when_known = rule(pl.col("total_tokens").is_null() | (pl.col("usage_status") == "known"))


class Ledger(Usage):
    """One row per call, aggregate or gap."""

    entry: int
    kind: str = one_of("call", "aggregate", "gap")
    reason: str = optional()
    basis: str = one_of(*BASES)
    tokens: int = optional()
    tokens_known: int
    tokens_estimate: int = optional()
    estimate_method: str = optional()
    missing: int
    unit: str = one_of("call", "worker", "run", nullable=True)
    cost_known_usd: float
    cost_estimate_usd: float = optional()
    price_source: str = one_of("user", "list", "reported", nullable=True)
    price_status: str = one_of(*PRICE_STATUSES)
    price_note: str = optional()

    unique = key("entry")
    subtotals_are_not_negative = within(0, None, "tokens_known", "cost_known_usd", "missing")
    only_calls_need_no_reason = rule((pl.col("kind") == "call") == pl.col("reason").is_null())
    gaps_hold_no_count = rule(
        pl.when(pl.col("kind") == "gap")
        .then(pl.col("tokens").is_null() & (pl.col("tokens_known") == 0) & (pl.col("missing") == 1))
        .otherwise(pl.col("missing") == 0)
    )
    cost_null_unless_complete = rule(
        pl.col("cost_usd").is_not_null() == pl.col("price_status").is_in(PRICE_STATUSES[:2])
    )


class Exclusions(Model):
    """One row per excluded instance or run."""

    instance: str
    arm: str = optional()
    attempt: int = optional()
    reason: str

    unique = key("instance", "arm", "attempt")
    names_a_run_or_an_instance = rule(pl.col("arm").is_null() == pl.col("attempt").is_null())


class Problems(Model):
    """One row per thing skipped or contradicted."""

    file: str = optional()
    line: int = optional()
    kind: str
    detail: str

    unique = key("file", "line", "kind", "detail")
    line_is_not_negative = within(0, None, "line")


class Instances(Model):
    """One row per property that the user gives an instance."""

    instance: str
    name: str
    value: str

    unique = key("instance", "name")


class Inputs(Model):
    """One row per file that was read."""

    file: str
    format: str
    bytes: int
    sha256: str = optional()

    unique = key("file")
    size_is_not_negative = within(0, None, "bytes")


class Studies(Model):
    """One row per study: its settings and headline counts, or why it could not be read."""

    error: str = optional()
    baseline: str = optional()
    basis: str = one_of(*BASES, nullable=True)
    all_pairs: bool
    detect: float = optional()
    budgets: str = optional()  # those that the study file names, as JSON
    price_data: str
    price_date: pl.Date = optional()
    first_call: Timestamp = optional()
    last_call: Timestamp = optional()
    arms: int = optional()
    instances: int = optional()
    runs: int = optional()
    tokens: int = optional()
    tokens_known: int = optional()
    tokens_estimate: int = optional()
    missing: int = optional()
    unplaced: int = optional()  # how many of the missing parts belong to no run
    cost_usd: float = optional()
    cost_known_usd: float = optional()
    cost_estimate_usd: float = optional()
    price_status: str = one_of(*PRICE_STATUSES, nullable=True)
    problems: int = optional()
    fullcount_version: str

    unique = key()
    has_figures_or_an_error = rule(pl.col("error").is_null() == pl.col("runs").is_not_null())
    tokens_null_unless_exact = rule(pl.col("tokens").eq_missing(pl.when(pl.col("missing") == 0).then("tokens_known")))
