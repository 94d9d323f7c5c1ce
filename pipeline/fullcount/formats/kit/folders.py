"""What a folder's name says of the runs in it."""

import re

from fullcount.formats.source import Source
from fullcount.storage.privacy import hide_path

# These sort a run's files by kind, so `<arm>/trajs` and `<arm>/logs` are one arm.
BY_KIND = re.compile(r"traj(?:s|ectories)|logs|results|reports|eval_(?:outputs|logs|results)")


def arm_of(folder: Source) -> str:
    """The arm whose files are in this folder."""
    *_, above, name = ("", *hide_path(folder.path).split("/"))
    return above if above and BY_KIND.fullmatch(name) else name
