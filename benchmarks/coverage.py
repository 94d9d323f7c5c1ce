"""How often each 95% interval holds the truth, and how often the sign test finds a difference that is not there.

Every trial is a study of three arms that goes through the product's compare stage: a baseline, an identical arm,
and an arm that resolves less and spends more by known amounts.
"""

import argparse
from typing import NamedTuple

import numpy as np
import polars as pl

from fullcount.compare import compare
from fullcount_schemas.spend import Runs

SIZES = (10, 30, 100, 500)
EASE = (1.4, 0.6)  # an instance's chance of being resolved follows this beta distribution
RATE = EASE[0] / sum(EASE)
SKILL, RATIO = 0.85, 1.5  # the different arm's chance and spend, as multiples of the baseline's
NOISE = {"tokens": 1.0, "cost_usd": 0.6, "wall_s": 0.3}  # the log-sd of spend from one attempt to the next
ROWS_AT_ONCE = 500_000


class Design(NamedTuple):
    attempts: int
    baseline_attempts: int
    lumpy: bool = (
        False  # the different arm fails wholly on a few instances, where otherwise it is a little worse on all
    )

    def __str__(self) -> str:
        return f"{self.attempts} v {self.baseline_attempts}{', lumpy' * self.lumpy}"


DESIGNS = (Design(1, 1), Design(3, 3), Design(3, 1), Design(5, 1), Design(5, 5, lumpy=True))


def simulated_runs(random: np.random.Generator, trials: int, n: int, design: Design) -> pl.DataFrame:
    ease, size = random.beta(*EASE, (trials, n)), random.lognormal(10, 0.8, (trials, n))
    lesser = ease * (random.random((trials, n)) < SKILL if design.lumpy else SKILL)
    arms = {
        "baseline": (design.baseline_attempts, ease, 1),
        "same": (design.attempts, ease, 1),
        "different": (design.attempts, lesser, RATIO),
    }
    frames = []
    for arm, (count, chances, ratio) in arms.items():
        study, instance, attempt = np.indices((trials, n, count)).reshape(3, -1)
        chance = chances[study, instance]
        spend = {
            name: ratio * size[study, instance] * random.lognormal(0, sd, len(study)) for name, sd in NOISE.items()
        }
        outcomes = {"resolved": random.random(len(study)) < chance, "score": random.binomial(10, chance) / 10}
        columns = {"study": study, "instance": instance, "attempt": attempt, **spend, **outcomes}
        frames.append(pl.DataFrame(columns).with_columns(arm=pl.lit(arm)))
    tokens = pl.col("tokens").cast(pl.Int64)
    runs = pl.concat(frames).with_columns(
        pl.col("study", "instance").cast(pl.String),
        **dict.fromkeys(("tokens", "tokens_known", "tokens_upper", "tokens_estimate"), tokens),
        **dict.fromkeys(("cost_known_usd", "cost_upper_usd", "cost_estimate_usd"), pl.col("cost_usd")),
        **dict.fromkeys(("superseded", "may_hold_cache", "unverified"), False),
        wall_known_s="wall_s",
        try_number=1,
        valid=True,
        basis=pl.lit("total"),
        price_status=pl.lit("priced"),
        wall_source=pl.lit("stated"),
    )
    return Runs.padded(runs)


def hits(runs: pl.DataFrame) -> pl.DataFrame:
    """A row per trial and a column per figure; null where the product gave no interval."""
    studies = runs.select("study").unique().with_columns(baseline=pl.lit("baseline"), all_pairs=False, detect=None)
    tables = compare(runs, studies, pl.DataFrame())

    def of(name: str, arm: str, expression: pl.Expr, **where: str) -> pl.Series:
        return tables[name].filter(arm=arm, denominator="raw", **where).select(expression).to_series()

    def holds(low: str, high: str, truth: float) -> pl.Expr:
        return pl.lit(truth).is_between(pl.col(low), pl.col(high))

    difference = holds("diff_low", "diff_high", (SKILL - 1) * RATE)
    rejects = (pl.col("p_value") <= 0.05).fill_null(False)
    return pl.DataFrame(
        {
            "Rate": of("rates", "same", holds("rate_low", "rate_high", RATE)),
            "Mean score": of("rates", "same", holds("score_low", "score_high", RATE)),
            "Rate difference": of("comparisons", "different", difference),
            "Score difference": of("score_comparisons", "different", difference),
            **{
                f"Ratio, log-sd {sd}": of("ratios", "different", holds("low", "high", RATIO), metric=metric)
                for metric, sd in NOISE.items()
            },
            "False positives: verdicts": of("comparisons", "same", rejects),
            "False positives: scores": of("score_comparisons", "same", rejects),
            "False positives: tokens": of("ratios", "same", rejects, metric="tokens"),
        }
    )


def measure(n: int, design: Design, trials: int, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng([seed, n, *design])
    batch = max(1, ROWS_AT_ONCE // (n * (2 * design.attempts + design.baseline_attempts)))
    sizes = [min(batch, trials - done) for done in range(0, trials, batch)]
    return pl.concat(hits(simulated_runs(random, size, n, design)) for size in sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = {f"{design} | {n}": measure(n, design, options.trials, options.seed) for design in DESIGNS for n in SIZES}
    figures = next(iter(results.values())).columns
    print(f"| Attempts | Instances | {' | '.join(figures)} |\n|{'---|' * (2 + len(figures))}")
    for label, result in results.items():
        print(f"| {label} | {' | '.join(f'{100 * share:.1f}' for share in result.mean().row(0))} |")
    withheld = max(max(result.null_count().row(0)) for result in results.values())
    print(f"\nPercent of {options.trials:,} trials. Most trials without an interval in one cell: {withheld}.")


if __name__ == "__main__":
    main()
