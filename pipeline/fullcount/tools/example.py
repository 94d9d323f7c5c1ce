"""The example study, to start from."""

import os
import shutil
from pathlib import Path

from fullcount.common.errors import InputError
from fullcount.storage import files
from fullcount.storage.files import PathLike

EXAMPLE = "swe-replay"


def example(destination: PathLike = EXAMPLE) -> Path:
    """Copy the SWE replay study to a new folder."""
    source_root = Path(__file__).resolve().parents[2]
    packaged, in_checkout = source_root / "fullcount_example", source_root.parent / "data" / "raw" / EXAMPLE
    try:
        shutil.copytree(packaged if packaged.is_dir() else in_checkout, destination)
    except OSError as error:
        raise InputError(f"{os.fspath(destination)}: {files.cause(error)}") from None
    return Path(destination)
