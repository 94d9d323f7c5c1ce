"""The options that decide a result, and that override a study file."""

import math
from typing import get_args

from msgspec import Struct, structs

from fullcount.common.errors import InputError
from fullcount.common.terms import Basis
from fullcount.study import StudyFile


class Options(Struct, kw_only=True, frozen=True):
    basis: Basis | None = None
    baseline: str | None = None
    all_pairs: bool = False
    detect: float | None = None
    pool: bool = False

    def __post_init__(self) -> None:
        if self.basis not in (None, *get_args(Basis)):
            raise InputError(f"basis must be total, io or processed, not {self.basis!r}")
        check_detect(self.detect)

    def over(self, settings: StudyFile) -> StudyFile:
        statistics = structs.replace(
            settings.statistics,
            all_pairs=self.all_pairs or settings.statistics.all_pairs,
            detect=self.detect or settings.statistics.detect,
        )
        return structs.replace(
            settings,
            basis=self.basis or settings.basis,
            baseline=self.baseline or settings.baseline,
            statistics=statistics,
        )


def check_detect(difference: float | None) -> None:
    if difference is not None and not 0 < difference < math.inf:
        raise InputError(f"the difference to detect must be above 0, not {difference}")
