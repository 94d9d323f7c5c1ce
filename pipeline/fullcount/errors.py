"""The errors that a user can act on."""


class InputError(Exception):
    """Input that cannot be used. The message names the file, the place and the cause; the CLI exits 2."""


class StudyErrors(InputError):
    """Faults in some of the studies of a batch; the others can go on."""

    def __init__(self, by_study: dict[str, str]) -> None:
        super().__init__("\n".join(by_study.values()))
        self.by_study = by_study


class LimitError(OSError):
    """A file is past one of the limits in `fullcount.limits`."""
