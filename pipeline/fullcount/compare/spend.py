"""One metric in each cell of a sample: its figure, its estimate, and the bounds on it."""

import numpy as np

from fullcount.compare.layout import Sample
from fullcount.compare.segments import divide


class Spend:
    """Each is per attempt. The estimate is over the attempts that have one, and unknown if none has."""

    def __init__(self, sample: Sample, metric: str) -> None:
        cells, figures, known = sample.cells, sample[metric], sample[f"{metric}_known"]
        self.exact, self.known = cells.mean(figures), cells.mean(known)
        self.upper = sample.per_attempt(f"{metric}_upper")
        estimates, is_incomplete = sample[f"{metric}_estimate"], np.isnan(figures)
        self.incomplete_runs = cells.sum(is_incomplete)
        self.has_estimate = ~np.isnan(estimates)  # by run
        self.kept_runs = cells.size - cells.sum(~self.has_estimate)
        self.estimate = divide(cells.sum(np.where(self.has_estimate, estimates, 0)), self.kept_runs)
        guessed = np.subtract(estimates, known, out=np.zeros(len(known)), where=is_incomplete & self.has_estimate)
        self.guessed = divide(cells.sum(guessed), self.kept_runs)  # the part of the estimate that was not counted
