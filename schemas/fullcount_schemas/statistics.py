"""The tables that compare arms. A null figure stands beside its reason."""

import polars as pl

from fullcount_schemas.base import Model, key, one_of, optional, rule, within
from fullcount_schemas.metrics import METRICS, WHOLES
from fullcount_schemas.spend import BASES

DENOMINATORS = ("raw", "valid")
IN_TOKENS = [name for name, metric in METRICS.items() if metric.unit == "tokens"]
MEASURES = ("resolved", "score")
VERDICTS = ("better", "worse", "undecided")
SIDES = ("arm", "baseline")


def explained(figure: str, reason: str) -> pl.Expr:
    return pl.col(figure).is_null() == pl.col(reason).is_not_null()


def ascending(first: str, second: str) -> pl.Expr:
    return (pl.col(first) <= pl.col(second)).fill_null(True)


def brackets(low: str, figure: str, high: str) -> pl.Expr:
    """An interval has both ends or neither, and holds its figure."""
    absent = pl.col(low).is_null() & pl.col(high).is_null()
    return absent | pl.col(figure).is_between(pl.col(low), pl.col(high))


class ByArm(Model):
    arm: str
    denominator: str = one_of(*DENOMINATORS)
    n: int  # instances


class Paired(Model):
    """An arm against a baseline, over the instances that they share."""

    baseline: str
    arm: str
    denominator: str = one_of(*DENOMINATORS)
    against_baseline: bool  # false for the further pairs that `all_pairs` adds
    n: int
    only_arm: int
    only_baseline: int
    excluded: int
    repeated: bool
    p_value: float = optional()
    mid_p: float = optional()
    p_holm: float = optional()
    family: int
    short_coverage: bool
    reason: str = optional()
    interval_reason: str = optional()

    arms_differ = rule(pl.col("arm") != pl.col("baseline"))
    instances_are_counted = within(0, None, "n", "only_arm", "only_baseline", "excluded", "family")
    p_is_a_probability = within(0, 1, "p_value", "mid_p", "p_holm")
    p_values_are_ordered = rule(ascending("mid_p", "p_value") & ascending("p_value", "p_holm"))
    raw_excludes_nothing = rule((pl.col("denominator") == "valid") | (pl.col("excluded") == 0))


class Comparisons(Paired):
    """One row per pair of arms and denominator. Wins and differences are for `arm`."""

    measure: str = one_of(*MEASURES, nullable=True)
    wins: int = optional()
    losses: int = optional()
    ties: int = optional()
    discordant: int = optional()
    alpha: float
    verdict: str = one_of(*VERDICTS, nullable=True)
    arm_mean: float = optional()
    baseline_mean: float = optional()
    diff: float = optional()
    diff_low: float = optional()
    diff_high: float = optional()
    method: str = one_of("tango", "paired_t", nullable=True)
    unpaired_runs: int
    ungraded_runs: int
    smallest_p: float = optional()
    discordant_needed: int
    detectable: float = optional()
    detect: float = optional()
    n_needed: int = optional()
    power_reason: str = optional()
    flips: int = optional()
    best_diff: float = optional()
    best_p: float = optional()
    best_verdict: str = one_of(*VERDICTS, nullable=True)
    worst_diff: float = optional()
    worst_p: float = optional()
    worst_verdict: str = one_of(*VERDICTS, nullable=True)

    unique = key("baseline", "arm", "denominator")
    counts_are_not_negative = within(
        0, None, "wins", "losses", "ties", "unpaired_runs", "ungraded_runs", "detectable", "n_needed", "flips"
    )
    levels_are_probabilities = within(0, 1, "alpha", "smallest_p", "best_p", "worst_p")
    instances_add_up = rule(
        (pl.col("wins") + pl.col("losses")).eq_missing(pl.col("discordant"))
        & (pl.col("discordant") + pl.col("ties") == pl.col("n")).fill_null(True)
    )
    nulls_have_reasons = rule(
        explained("p_value", "reason")
        & explained("diff_low", "interval_reason")
        & (pl.col("detectable").is_not_null() | pl.col("power_reason").is_not_null())
    )
    interval_holds_the_difference = rule(brackets("diff_low", "diff", "diff_high"))
    the_test_decides = rule(
        pl.when(pl.col("p_value") <= pl.col("alpha"))
        .then(
            (
                pl.col("verdict")
                == pl.when(pl.col("wins") > pl.col("losses")).then(pl.lit("better")).otherwise(pl.lit("worse"))
            )
            | ((pl.col("verdict") == "undecided") & (pl.col("ungraded_runs") > 0))
        )
        .otherwise(pl.col("verdict").fill_null("undecided") == "undecided")
    )


class ScoreComparisons(Comparisons):
    """The same comparison on scores, for studies that have scores beside their verdicts."""


class Ratios(Paired):
    """One row per pair of arms, metric and denominator: `arm` over `baseline`."""

    metric: str = one_of(*METRICS)
    ratio: float = optional()
    low: float = optional()
    high: float = optional()
    estimate: float = optional()
    estimate_low: float = optional()
    estimate_high: float = optional()
    estimate_n: int
    estimate_left_out: int
    estimated_share: float = optional()
    left_out_outcome: float = optional()
    kept_outcome: float = optional()
    left_out_break_even: float = optional()
    left_out_side: str = one_of(*SIDES, nullable=True)
    arm_known: float
    baseline_known: float
    arm_incomplete_runs: int
    baseline_incomplete_runs: int
    bound_low: float = optional()
    bound_high: float = optional()
    cheaper: str = one_of(*SIDES, nullable=True)
    cheaper_is_certain: bool = optional()
    break_even: float = optional()
    complete_n: int
    complete_ratio: float = optional()
    less: int = optional()
    more: int = optional()
    influential_instance: str = optional()
    ratio_without: float = optional()
    basis: str = one_of(*BASES, nullable=True)
    may_hold_cache: bool
    unlogged: str = optional()
    estimated: bool
    mixed_counts: bool
    mixed_wall_sources: bool

    unique = key("baseline", "arm", "metric", "denominator")
    figures_are_not_negative = within(
        0,
        None,
        "ratio",
        "low",
        "arm_known",
        "baseline_known",
        "bound_low",
        "break_even",
        "complete_ratio",
        "less",
        "more",
    )
    null_unless_complete = rule(
        pl.col("ratio").is_null()
        | (
            (pl.col("arm_incomplete_runs") + pl.col("baseline_incomplete_runs") == 0)
            & (pl.col("complete_n") == pl.col("n"))
        )
    )
    nulls_have_reasons = rule(explained("ratio", "reason") & explained("low", "interval_reason"))
    interval_holds_the_ratio = rule(
        brackets("low", "ratio", "high") & brackets("estimate_low", "estimate", "estimate_high")
    )
    a_known_ratio_is_its_own_estimate = rule(pl.col("ratio").is_null() | (pl.col("ratio") == pl.col("estimate")))
    bounds_are_for_unknown_ratios = rule(
        ascending("bound_low", "bound_high")
        & (pl.col("ratio").is_null() | pl.coalesce("bound_low", "bound_high", "break_even").is_null())
    )
    complete_instances_are_shared = rule(ascending("complete_n", "n"))
    tokens_name_their_basis = rule(
        pl.col("ratio").is_null() | (pl.col("metric").is_in(IN_TOKENS) == pl.col("basis").is_not_null())
    )


class Rated(ByArm):
    runs: int
    resolved: int = optional()
    rate: float = optional()
    rate_low: float = optional()
    rate_high: float = optional()
    score: float = optional()
    score_low: float = optional()
    score_high: float = optional()
    short_coverage: bool
    reason: str = optional()

    rates_are_shares = within(0, 1, "rate", "rate_low", "rate_high")
    counts_nest = rule((pl.col("n") >= 0) & ascending("n", "runs") & ascending("resolved", "runs"))
    intervals_hold_their_figures = rule(
        brackets("rate_low", "rate", "rate_high") & brackets("score_low", "score", "score_high")
    )
    nulls_have_reasons = rule(pl.coalesce("rate_low", "score_low").is_not_null() | pl.col("reason").is_not_null())


class Rates(Rated):
    """One row per arm and denominator: its resolve rate and mean score, each instance weighing the same."""

    unique = key("arm", "denominator")


class Slices(Rated):
    """One row per value of an instance column, arm and denominator: its rates, and itself against the baseline."""

    name: str
    value: str = optional()  # null for the instances that have none
    baseline: str = optional()
    measure: str = one_of(*MEASURES, nullable=True)
    shared: int = optional()
    wins: int = optional()
    losses: int = optional()
    p_value: float = optional()
    p_holm: float = optional()
    diff: float = optional()
    diff_low: float = optional()
    diff_high: float = optional()
    comparison_reason: str = optional()
    basis: str = one_of(*BASES, nullable=True)
    tokens_ratio: float = optional()
    cost_ratio: float = optional()
    wall_ratio: float = optional()
    tokens_ratio_estimate: float = optional()
    cost_ratio_estimate: float = optional()
    wall_ratio_estimate: float = optional()

    unique = key("name", "value", "arm", "denominator")
    p_is_a_probability = within(0, 1, "p_value", "p_holm")
    figures_are_not_negative = within(0, None, "wins", "losses", "tokens_ratio", "cost_ratio", "wall_ratio")
    interval_holds_the_difference = rule(brackets("diff_low", "diff", "diff_high"))


class Repeats(ByArm):
    """One row per arm, denominator and k, over the instances with at least k attempts."""

    k: int
    left_out: int
    pass_at_k: float
    pass_all_k: float

    unique = key("arm", "denominator", "k")
    counts_are_positive = within(1, None, "k", "n")
    chances_are_shares = within(0, 1, "pass_at_k", "pass_all_k")
    all_implies_any = rule(pl.col("pass_all_k") <= pl.col("pass_at_k") + 1e-9)


class Frontier(ByArm):
    """One row per arm, denominator and kind of cost, over the instances that every arm has."""

    metric: str = one_of("tokens", "cost_usd")
    measure: str = one_of(*MEASURES, nullable=True)
    quality: float = optional()
    spend: float = optional()  # per attempt at one instance
    spend_known: float = optional()
    spend_estimate: float = optional()
    on_frontier: bool = optional()
    on_frontier_estimate: bool = optional()
    beaten_by: str = optional()
    reason: str = optional()

    unique = key("arm", "metric", "denominator")
    spend_is_not_negative = within(0, None, "n", "spend", "spend_known")
    nulls_have_reasons = rule(explained("on_frontier", "reason"))
    the_beaten_name_a_rival = rule(pl.col("on_frontier").fill_null(True) == pl.col("beaten_by").is_null())


class Pair(Model):
    baseline: str
    arm: str
    denominator: str = one_of(*DENOMINATORS)
    against_baseline: bool
    n: int
    estimated: bool


class Differences(Pair):
    """One row per pair of arms, metric, denominator and part. The parts of each `by` add up to the whole."""

    metric: str = one_of("tokens", "cost_usd")
    by: str = one_of("role", "agent", "model", "kind")
    part: str = optional()  # null for spend with no model
    arm_estimate: float
    baseline_estimate: float
    difference: float = optional()
    difference_estimate: float
    share: float = optional()  # of the whole difference; negative for a part that goes the other way

    unique = key("baseline", "arm", "metric", "denominator", "by", "part")
    spend_is_not_negative = within(0, None, "arm_estimate", "baseline_estimate")


class Budgets(ByArm):
    """One row per arm, metric, denominator and budget: the resolve rate, had each run been stopped at that spend."""

    metric: str = one_of(*WHOLES)
    budget: float
    named: bool
    rate: float = optional()
    rate_estimate: float = optional()
    rate_low: float = optional()
    rate_high: float = optional()
    rate_at_least: float
    rate_at_most: float
    runs_in_doubt: int
    spend: float = optional()  # per attempt

    unique = key("arm", "metric", "denominator", "budget")
    rates_are_shares = within(0, 1, "rate", "rate_low", "rate_high", "rate_at_least", "rate_at_most")
    null_if_in_doubt = rule(pl.col("rate").is_null() == (pl.col("runs_in_doubt") > 0))
    bounds_hold_the_estimate = rule(
        ascending("rate_at_least", "rate_estimate") & ascending("rate_estimate", "rate_at_most")
    )


class BudgetComparisons(Comparisons):
    """The comparison at each budget that the study file names."""

    metric: str = one_of(*WHOLES)
    budget: float

    unique = key("baseline", "arm", "denominator", "metric", "budget")


class Crossings(Pair):
    """One row per pair of arms, metric and denominator: at which budgets each has the higher resolve rate."""

    metric: str = one_of(*WHOLES)
    crossings: int = optional()
    last_crossing: float = optional()
    arm_leads_from: float = optional()  # null if it never leads
    arm_leads_until: float = optional()  # null if it never leads, or still does at any budget
    arm_lead: float = optional()  # its largest
    arm_lead_at: float = optional()
    baseline_leads_from: float = optional()
    baseline_leads_until: float = optional()
    baseline_lead: float = optional()
    baseline_lead_at: float = optional()
    reason: str = optional()

    unique = key("baseline", "arm", "metric", "denominator")
    nulls_have_reasons = rule(explained("crossings", "reason"))


class Strategies(ByArm):
    """One row per plan and denominator: try `arm` up to `tries` times, then hand over to `then` for one try."""

    tries: int
    then: str = optional()
    rate: float
    rate_low: float
    rate_high: float
    short_instances: int  # those with fewer attempts than `tries`, which use what they have
    tokens: float = optional()  # per instance
    tokens_estimate: float = optional()
    cost_usd: float = optional()
    cost_estimate_usd: float = optional()
    matches_on_tokens: str = optional()  # a better arm that this plan does as well as, for fewer tokens
    matches_on_cost: str = optional()

    unique = key("arm", "tries", "then", "denominator")
    interval_holds_the_rate = rule(brackets("rate_low", "rate", "rate_high"))


TABLES: dict[str, type[Model]] = {
    "comparisons": Comparisons,
    "score_comparisons": ScoreComparisons,
    "ratios": Ratios,
    "rates": Rates,
    "repeats": Repeats,
    "slices": Slices,
    "frontier": Frontier,
    "differences": Differences,
    "budgets": Budgets,
    "budget_comparisons": BudgetComparisons,
    "crossings": Crossings,
    "strategies": Strategies,
}
