"""One metric in each cell of a sample: its figure, its estimate, and the bounds on it."""

import numpy as np

from fullcount.compare.layout import Sample
from fullcount.compare.segments import divide


class Spend:
    """Each is per attempt. The estimate is over the attempts that have one, and unknown if none has."""

    def __init__(self, sample: Sample, metric: str) -> None:
        cells, figures, known = sample.cells, sample[metric], sample[f"{metric}_known"]
        estimates, is_incomplete = sample[f"{metric}_estimate"], np.isnan(figures)
        self.exact, self.known = cells.mean(figures), cells.mean(known)
        self.upper = sample.per_attempt(f"{metric}_upper")
        self.incomplete_runs = cells.sum(is_incomplete)
        self.has_estimate = ~np.isnan(estimates)  # by run
        self.kept_runs = cells.sum(self.has_estimate)
        self.estimate = divide(cells.sum(estimates, self.has_estimate), self.kept_runs)
        is_guessed = is_incomplete & self.has_estimate
        guessed = cells.sum(estimates - known, is_guessed) if is_guessed.any() else np.zeros(len(cells.size))
        self.guessed = divide(guessed, self.kept_runs)  # the part of the estimate that was not counted
