"""One metric in each cell of a sample: its figure, its estimate, and the bounds on it."""

import numpy as np

from fullcount.compare.layout import Sample
from fullcount.compare.segments import divide


class Spend:
    """Each is per attempt. The estimate is over the attempts that have one, and unknown if none has."""

    def __init__(self, sample: Sample, metric: str) -> None:
        cells, figures, estimates = sample.cells, sample[metric], sample[f"{metric}_estimate"]
        self.exact = cells.mean(figures)
        self.known = sample.per_attempt(f"{metric}_known")
        self.upper = sample.per_attempt(f"{metric}_upper")
        self.incomplete_runs = cells.sum(np.isnan(figures))
        self.has_estimate = ~np.isnan(estimates)  # by run
        self.kept_runs = cells.sum(self.has_estimate)
        self.estimate = divide(cells.sum(np.nan_to_num(estimates)), self.kept_runs)
        guessed = np.where(np.isnan(figures), np.nan_to_num(estimates - sample[f"{metric}_known"]), 0)
        self.guessed = divide(cells.sum(guessed), self.kept_runs)  # the part of the estimate that was not counted
