"""The errors that a user can act on."""


class InputError(Exception):
    """Input that cannot be used. The message names the file, the place and the cause; the CLI exits 2."""


class LimitError(OSError):
    """A file is past one of the limits in `fullcount.limits`."""
