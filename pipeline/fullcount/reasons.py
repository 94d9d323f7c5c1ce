"""Why a figure is null."""

import numpy as np
import polars as pl

from fullcount.compare.segments import Flags

NO_GRADES = "no run has a verdict or a score"
NO_SCORES = "an arm has no scores"
NOTHING_SHARED = "the arms share no instance"
ALL_EXCLUDED = "every instance is excluded"
NO_DISCORDANT = "the arms tie on every instance"
ONE_INSTANCE = "there is only one instance"
NO_SPREAD = "every instance gives the same figure, so its spread cannot be estimated"
TOO_FEW = "there are too few instances for the test to show any difference"
BEYOND_A_RATE = "`detect` is above 1, the most that two rates can differ (5 points is 0.05)"
NOT_RECORDED = "neither arm has a figure for it"
INCOMPLETE = "some runs have no complete figure"
MIXED_BASES = "the runs count tokens on different bases"
ZERO_BASELINE = "the baseline's total is zero"
ZERO_ARM = "the arm's total is zero"
NOTHING_COMMON = "no instance is common to all arms"
DEPENDS_ON_MISSING = "it depends on spend that is missing"

Case = tuple[Flags, str]


def first(*cases: Case) -> pl.Series:
    """For each row, the text of the first case that holds, else null."""
    conditions, texts = zip(*cases, strict=True)
    return pl.Series([*texts, None], dtype=pl.String).gather(np.select(conditions, range(len(texts)), len(texts)))
