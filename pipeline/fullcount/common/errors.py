"""The errors that a user can act on."""

import os
import sys
from collections.abc import Collection
from itertools import islice

MOST_SUGGESTED = 20


class InputError(Exception):
    """Input that cannot be used. The message names the file, the place and the cause; the CLI exits 2."""


class StudyErrors(InputError):
    """Faults in some of the studies of a batch; the others can go on."""

    def __init__(self, by_study: dict[str, str]) -> None:
        super().__init__("\n".join(by_study.values()))
        self.by_study = by_study

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return StudyErrors, (self.by_study,)  # to come back from a cluster


class LimitError(OSError):
    """A file is past one of the limits in `fullcount.common.limits`."""


def show_traceback() -> None:
    """For an exception that the run survives: with `FULLCOUNT_TRACEBACK=1`, print where it came from."""
    if os.environ.get("FULLCOUNT_TRACEBACK", "") not in ("", "0"):
        import traceback

        print(traceback.format_exc(), file=sys.stderr, flush=True)


def suggestion(name: str, known: Collection[str]) -> str:
    """What to add to a message about a name that is not among those known."""
    import difflib

    by_lower_case = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"did you mean `{by_lower_case[close[0]]}`?"
    return "use one of " + ", ".join(islice(known, MOST_SUGGESTED)) + (", …" if len(known) > MOST_SUGGESTED else "")
