"""At which budgets each arm of a pair has resolved more, exactly and over the instances that they share."""

import numpy as np
import polars as pl

from fullcount.common import reasons
from fullcount.compare.cases import first_case
from fullcount.compare.layout import Pairing, table
from fullcount.compare.segments import Flags, Floats, Ints, Segments, divide, known_if
from fullcount_schemas.metrics import WHOLES

ONE = 2**40  # an instance, in whole numbers so that a tie is exactly one


def crossings(pairing: Pairing) -> list[pl.DataFrame]:
    return [_crossings(pairing, metric).filter("is_rate", pl.col("n") > 0) for metric in WHOLES]


def _crossings(pairing: Pairing, metric: str) -> pl.DataFrame:
    sample = pairing.sample
    won, estimates = sample.passed == 1, sample[f"{metric}_estimate"]
    lacking, guessed = (pairing.total(sample.cells.sum(won & np.isnan(of))) > 0 for of in (estimates, sample[metric]))
    reason = first_case(
        (~pairing["graded"] | ~pairing["baseline_graded"], reasons.UNGRADED_ARM),
        (pairing["mixed_bases"] & (metric == "tokens"), reasons.MIXED_BASES),
        (lacking, reasons.DEPENDS_ON_MISSING),
    )
    is_known = reason.is_null().to_numpy()
    pair, spent, lead = _leads(pairing, is_known, won, estimates)
    until = known_if(np.diff(pair, append=-1) == 0, np.roll(spent, -1))

    def first_and_last(among: Flags, values: Floats) -> tuple[Floats, Floats]:
        found, padded = Segments.of(pair[among], len(is_known)), np.append(values[among], np.nan)
        first, last = (padded[np.where(found.size > 0, at, -1)] for at in (found.start, found.start + found.size - 1))
        return first, last

    # The lead changes sides where it is not zero, and the last that was not had the other sign.
    unlevel, turns = np.flatnonzero(lead), np.zeros(len(lead), bool)
    turns[unlevel[1:]] = (np.diff(pair[unlevel]) == 0) & np.diff(lead[unlevel] > 0)
    steps = Segments.of(pair, len(is_known))
    figures = {"crossings": steps.sum(turns), "last_crossing": first_and_last(turns, spent)[1]}
    for side, ahead in (("arm", lead), ("baseline", -lead)):
        most = np.fmax(steps.max(ahead), 0)
        figures |= {
            f"{side}_leads_from": first_and_last(ahead > 0, spent)[0],
            f"{side}_leads_until": first_and_last(ahead > 0, until)[1],
            f"{side}_lead": divide(most, pairing.n),
            f"{side}_lead_at": first_and_last((ahead > 0) & (ahead == steps.spread(most)), spent)[0],
        }
    known = {name: known_if(is_known, values) for name, values in figures.items()}
    return table(pairing.labels.with_columns(metric=pl.lit(metric)), reason=reason, estimated=guessed, **known)


def _leads(pairing: Pairing, wanted: Flags, won: Flags, spent: Floats) -> tuple[Ints, Floats, Floats]:
    """For each wanted pair and each spend at which it has a win, ascending: by how many instances the arm leads."""
    cells, is_wanted = pairing.sample.cells, pairing.shared.spread(wanted)
    wins = Segments(cells.sum(won).astype(np.int64))
    sides = np.r_[pairing.arm[is_wanted], pairing.baseline[is_wanted]]
    taken = Segments(wins.size[sides])
    levels, level = np.unique(spent[won] if wanted.any() else spent[:0], return_inverse=True)
    keys = taken.spread(np.tile(pairing.shared.owner[is_wanted], 2) * len(levels))
    keys += level[taken.counting_from(wins.start[sides])]
    steps = taken.spread(np.repeat([1, -1], len(sides) // 2) * np.round(ONE / cells.size[sides]).astype(np.int64))
    order = np.argsort(keys)
    keys, total = keys[order], np.cumsum(steps[order])
    is_last = np.diff(keys, append=-1) != 0
    (pair, level), total = np.divmod(keys[is_last], max(len(levels), 1)), total[is_last]
    of_pair = Segments.of(pair, len(wanted))
    return pair, levels[level], ((total - of_pair.spread(np.r_[0, total][of_pair.start])) / ONE).round(6)
