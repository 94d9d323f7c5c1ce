"""The order of the arms in quality and in spend, which the opening and the figures share."""

import math

from fullcount.analysis.tables import Tables
from fullcount.summary import cells
from fullcount.summary.pairs import Pair, main_metric, pairs_of, refused_runs, shown_range

MOST_LEFT_OUT = 0.1  # of a pair's runs; a ratio that leaves out more decides nothing


class Ranking:
    """The arms by their paired difference from the baseline, and by their ratio to it."""

    def __init__(self, result: Tables) -> None:
        self.result = result
        self.baseline: str = result.studies["baseline"][0]
        self.arms = {row["arm"]: row for row in result.arms.iter_rows(named=True)}
        self.pairs = {pair.arm: pair for pair in pairs_of(result) if pair.against_baseline}
        self.refused = refused_runs(result)
        self.metric = main_metric(list(self.pairs.values()))
        self.tests = {arm: pair.outcome for arm, pair in self.pairs.items() if pair.outcome}
        self.quality = {self.baseline: 0.0} | {arm: round(row["diff"], 9) for arm, row in self.tests.items()}
        self.spend = self.ratios(self.metric)
        self.order = sorted(
            self.arms, key=lambda arm: (-self.quality.get(arm, -math.inf), self.spend.get(arm, math.inf))
        )

    def ratios(self, metric: str) -> dict[str, float]:
        """Of the arms that can be ranked, per run that was served."""
        found = {self.baseline: 1.0}
        for arm, pair in self.pairs.items():
            ratio, (arm_served, baseline_served) = cells.ratio(pair.fair_ratios[metric]).value, self._served(pair)
            if ratio is not None and not self.is_thin(pair, metric):
                found[arm] = round(ratio * baseline_served / arm_served, 12)
        return found

    def is_thin(self, pair: Pair, metric: str) -> bool:
        """Whether too many of the pair's runs have no estimate, or were refused, for its ratio to rank it."""
        runs: int = self.arms[pair.arm]["n_raw"] + self.arms[pair.baseline]["n_raw"]
        is_skewed = min(self._served(pair)) < 1 - MOST_LEFT_OUT
        return bool(pair.fair_ratios[metric]["estimate_left_out"] > MOST_LEFT_OUT * runs) or is_skewed

    def _served(self, pair: Pair) -> list[float]:
        """Of the runs in the pair's fair ratios, the share that was not refused: the arm's, then the baseline's."""
        sides = (pair.arm, pair.baseline)
        return [1 if pair.valid_ratios else 1 - self.refused[arm] / self.arms[arm]["n_raw"] for arm in sides]

    def leading(self, ranked: list[str]) -> Pair | None:
        """The pair that holds the first of these arms: itself against the baseline, or the baseline's runner-up."""
        return next((self.pairs[arm] for arm in ranked if arm != self.baseline), None)

    @property
    def best(self) -> list[str]:
        return [arm for arm in self.order if arm in self.quality]

    @property
    def cheapest(self) -> list[str]:
        return sorted((arm for arm in self.order if arm in self.spend), key=self.spend.__getitem__)

    def saver(self, pair: Pair, metric: str) -> str | None:
        """The arm of the pair that is shown to use less."""
        row = pair.fair_ratios[metric]
        (low, high), (arm_served, baseline_served) = shown_range(row), self._served(pair)
        is_certain = row["cheaper_is_certain"] and arm_served == baseline_served == 1
        if row["ratio"] is None and is_certain and not row["estimated"] and high - low == math.inf:
            return str(row[row["cheaper"]])
        if row["mixed_counts"] or (self.is_thin(pair, metric) and not is_certain):
            return None
        return pair.arm if high < arm_served else pair.baseline if low * baseline_served > 1 else None
