"""A run's arm and grade, as evaluation harnesses give them."""

import math
import re

from fullcount.formats.source import Source
from fullcount.storage.privacy import hide_path

# These sort a run's files by kind, so `<arm>/trajs` and `<arm>/logs` are one arm.
BY_KIND = re.compile(r"traj(?:s|ectories)|logs|results|reports|eval_(?:outputs|logs|results)")


def arm_of(folder: Source) -> str:
    """The arm whose files are in this folder."""
    *_, above, name = ("", *hide_path(folder.path).split("/"))
    return above if above and BY_KIND.fullmatch(name) else name


def variant(*parts: object) -> str:
    """An arm's set-up, for `Agent.variant`."""
    return "\n".join("" if part is None else str(part) for part in parts)


def finite(value: object) -> float | None:
    """A score from a number, a boolean or a numeral."""
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def verdict(score: float) -> bool | None:
    """On a scale from 0 to 1, only full marks resolve a task. Any other scale has no pass mark."""
    return score == 1 if 0 <= score <= 1 else None
