"""Forms in which a log may be saved and that fullcount does not read, each with what to do about it."""

import os
import re
from contextlib import suppress

COMPRESSED = (".gz", ".zst", ".zstd")  # these are read
# What macOS and Windows leave beside files that were copied or looked at.
SYSTEM_FILE = re.compile(r"\._.*|\.DS_Store|__MACOSX|(?i:(?:eh)?thumbs\.db)|.*[:\uf03a]Zone\.Identifier")
UNPACK = "unpack it"
TAR = f"a tar archive; {UNPACK}"
NOT_FETCHED = "a git-annex pointer, not its content; fetch it with `git annex get`"
STARTS = (
    (rb"\xff\xfe\0\0|\0\0\xfe\xff|(?:[ -~\s]\0\0\0){2}|(?:\0\0\0[ -~\s]){2}", "UTF-32 text; save it as UTF-8"),
    (rb"(?:\xff\xfe)?(?:[\x1b -~\s]\0){2}|(?:\xfe\xff)?(?:\0[\x1b -~\s]){2}", "UTF-16 text; save it as UTF-8"),
    (rb"\xfd7zXZ\0", "compressed with xz; decompress it, or use gzip or zstd"),
    (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", "compressed with bzip2; decompress it, or use gzip or zstd"),
    (rb"\x04\x22\x4d\x18", "compressed with lz4; decompress it, or use gzip or zstd"),
    (rb"\x1f\x8b\x08", "compressed with gzip, which its name does not show; add .gz to the name"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd, which its name does not show; add .zst to the name"),
    (rb"(?s:.{257})ustar(?:\0| {2}\0)", TAR),
    (rb"7z\xbc\xaf\x27\x1c", f"a 7z archive; {UNPACK}"),
    (rb"Rar!\x1a\x07", f"a RAR archive; {UNPACK}"),
    (rb"version https://git-lfs\.", "a Git LFS pointer, not its content; fetch it with `git lfs pull`"),
    (rb"(?:[./]*\.git)?/annex/objects/", NOT_FETCHED),
)
FORM = re.compile(b"|".join(b"(%b)" % start for start, _ in STARTS))
ZIP_START = b"PK\x03\x04"
ZIP = f"a zip archive; {UNPACK}"  # not among the others, since Inspect's logs and spreadsheets are zip files


def unread_form(start: bytes) -> str | None:
    """What a file that starts so is, and the fix."""
    found = FORM.match(start)
    return STARTS[found.lastindex - 1][1] if found and found.lastindex else None


def is_annex_link(path: str) -> bool:
    with suppress(OSError):
        return "/annex/objects/" in os.readlink(path)
    return False
