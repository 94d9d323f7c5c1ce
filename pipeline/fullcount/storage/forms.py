"""Forms in which a log may be saved and that fullcount does not read, each with what to do about it."""

import os
import re
from contextlib import suppress

COMPRESSED = (".gz", ".zst", ".zstd")  # these are read
# What macOS and Windows leave beside files that were copied or looked at.
SYSTEM_FILE = re.compile(r"\._.*|\.DS_Store|__MACOSX|(?i:(?:eh)?thumbs\.db)|.*+(?<=[:\uf03a]Zone\.Identifier)")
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
    (rb"eyJ[\w+/\s]{1000}", "JSON in base 64; decode it"),
)
HTML = "HTML-escaped JSON; unescape it"
# What stands between the name of a count and its digits.
ESCAPES = (
    (rb"\\*&(?:amp;)*(?:quot|#0*34|#[xX]0*22);: ?", HTML),
    (rb"(?:%5[Cc])*%22(?:%3[Aa]|:)(?:%20|\+)?", "URL-encoded JSON; decode it"),
    (rb"'?\np\d+\n[IL]", "a Python pickle; save its records as JSON lines"),  # later protocols are binary
)
COUNT_NAME = rb"okens(?:(?<=[a-z]_tokens)|(?<=[a-z]Tokens))(?<!max_tokens)"
ESCAPED_COUNT = re.compile(rb"%b(?:%b)\d" % (COUNT_NAME, b"|".join(b"(%b)" % escape for escape, _ in ESCAPES)))
FORM = re.compile(b"|".join(b"(%b)" % start for start, _ in STARTS))
ZIP_START = b"PK\x03\x04"
ZIP = f"a zip archive; {UNPACK}"  # not among the others, since Inspect's logs and spreadsheets are zip files


def unread_form(start: bytes) -> str | None:
    """What a file that starts so is, and the fix."""
    if found := FORM.match(start):
        return STARTS[(found.lastindex or 0) - 1][1]
    # A plain log, or a report of tests, may quote anything.
    if b'{"' not in start and b"<testsuite" not in start and (found := ESCAPED_COUNT.search(start)):
        return ESCAPES[(found.lastindex or 0) - 1][1]
    return None


def is_log_as_page(start: bytes) -> bool:
    """Whether it is little but escaped records, as a web page that merely quotes some is not."""
    return 2 * start.count(b"\n{&") > start.count(b"\n") and unread_form(start) == HTML


def is_annex_link(path: str) -> bool:
    with suppress(OSError):
        return "/annex/objects/" in os.readlink(path)
    return False
