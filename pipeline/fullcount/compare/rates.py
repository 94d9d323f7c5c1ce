"""Each arm on its own: resolve rate, mean score, pass@k and pass^k."""

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare import methods
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Sample, table
from fullcount.compare.segments import Segments, known_if

SCORE_COVERS_FROM = 30  # instances; see benchmarks/coverage.py


def rates(sample: Sample) -> pl.DataFrame:
    arms, n = sample.arms, sample.arms.size
    runs = arms.sum(sample.cells.size)

    passed = sample.cells.mean(sample.passed)
    rate = arms.mean(passed)
    rate_low, rate_high = methods.rate_interval(rate, arms.sum(passed**2), n, runs)

    points = sample.per_attempt("points")
    span = (sample.labels["top"] - sample.labels["bottom"]).to_numpy()
    score, is_share = arms.mean(points), span == 1  # other scales have no known ends
    padded = methods.padded_t(known_if(is_share, score), arms.sum(points**2), n)
    score_low, score_high = np.where(is_share, padded, methods.t_interval(score, arms.sd(points, span), n))

    lacks_interval = (~np.isnan(rate) & np.isnan(rate_low)) | (~np.isnan(score) & np.isnan(score_low))
    return table(
        sample.labels,
        n=n,
        runs=runs,
        resolved=known_if(sample.labels["has_verdicts"].to_numpy(), arms.sum(sample.cells.sum(sample.passed))),
        rate=rate,
        rate_low=rate_low,
        rate_high=rate_high,
        score=score,
        score_low=score_low,
        score_high=score_high,
        short_coverage=~np.isnan(score_low) & ~is_share & (n < SCORE_COVERS_FROM),
        reason=first_case(
            (~sample.labels["graded"].to_numpy(), reasons.NO_GRADES),
            (n == 0, reasons.ALL_EXCLUDED),
            (lacks_interval & (n == 1), reasons.ONE_INSTANCE),
            (lacks_interval, reasons.NO_SPREAD),
        ),
    )


def repeats(sample: Sample, raw: Sample) -> pl.DataFrame:
    """The unbiased estimates of pass@k (Chen et al. 2021) and pass^k (Yao et al. 2024), in studies with repeats."""
    cells, arms = sample.cells, sample.arms
    scope = sample.labels["scope_id"].to_numpy()
    wanted = sample.labels["has_verdicts"].to_numpy() & np.isin(scope, scope[raw.arms.any(raw.cells.size > 1)])
    rows = Segments(np.where(wanted & (arms.size > 0), arms.max(cells.size), 0).astype(np.int64))

    # Cells of one arm with as many attempts and passes are alike. One of m attempts speaks to each k up to m.
    alike = pl.DataFrame({"arm": arms.owner, "attempts": cells.size, "passes": cells.sum(sample.passed)})
    alike = alike.filter(wanted[arms.owner]).cast(pl.Int64).group_by(pl.all()).len().sort(pl.all())
    draws = Segments(alike["attempts"].to_numpy())
    arm, attempts, passes, count = (draws.spread(column.to_numpy()) for column in alike)
    k = draws.counting_from(1)
    row = rows.start[arm] + k - 1
    n = np.bincount(row, count)
    all_fail, all_pass = (
        np.bincount(row, count * methods.chance_all_drawn_from(some, attempts, k)) / n
        for some in (attempts - passes, passes)
    )
    return table(
        sample.labels[rows.owner],
        k=rows.counting_from(1),
        n=n,
        left_out=arms.size[rows.owner] - n,
        pass_at_k=(1 - all_fail).round(12),
        pass_all_k=all_pass.round(12),
    )
