"""Whether a file that no reader recognises could hold usage. To clear one is to find that it cannot."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from fullcount.formats.source import UNDECODABLE, Source, decode
from fullcount.storage import forms
from fullcount.storage.console import COLOUR, JSON_PIECE, RAW


def _suffixes(text: str) -> tuple[str, ...]:
    return tuple(f".{suffix}" for suffix in text.split())


# Never looked into.
IGNORED = frozenset(
    (
        *(".git", "node_modules", ".venv", "site-packages", ".tox"),
        *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    )
)
LINES = _suffixes("jsonl ndjson record")
LOGS = (*LINES, *_suffixes("json eval traj db sqlite sqlite3"))
CONSOLE = _suffixes("log txt out stdout")
# Source code, patches, prose and settings. They may quote a log, and are none.
WRITTEN = _suffixes(
    "patch diff md mdx rst adoc tex bib html htm css scss svg ipynb lock toml ini cfg conf env pid "
    "py pyi pyx sh bash zsh ps1 bat js mjs cjs jsx ts tsx vue svelte map c h cc cpp hpp cu cs go rs java kt scala "
    "swift m rb php pl lua r jl hs ml ex exs erl dart zig sql proto j2 jinja snap"
)
MEDIA = _suffixes(
    "png jpg jpeg gif webp bmp ico tif tiff pdf mp3 mp4 wav ogg mov webm ttf otf woff woff2 docx pptx odt "
    "pyc so o a dll dylib exe class jar whl wasm npy npz pt pth onnx safetensors gguf mo sock"
)
NO_LOGS = (*WRITTEN, *MEDIA)
MEDIA_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|%PDF-|\x7fELF|\xcf\xfa\xed\xfe|\0asm|\x93NUMPY")
WRITTEN_START = re.compile(rb"#!/|diff --git |From [0-9a-f]{40} |--- \S.*\n\+\+\+ ")
SELF_DESCRIBING = (b"SQLite format 3\0", b"PAR1", b"\x80\x04\x95", b"\x80\x05\x95")  # their field names are plain
USAGE_FIELD = re.compile(rb"okens(?:(?<=[a-z]_tokens)|(?<=[a-z]Tokens)|(?=_in))")
BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
JSON_START = re.compile(rb'\s*(?:\[\s*)*\{\s*(?:"|$)')

# An empty or damaged file has only its name to go by.
OUTPUT_NAME = re.compile(r"out|result|stream|transcript|traj|session|agent|worker|driver|claude|codex|gemini|\d\.")
OTHER_NAME = re.compile(r"err|test|build|install|verif|grad|judge|reward|report|pred|patch|config|settings|package")
TEST_DATA = re.compile(r"/(?:_*tests?_*|spec|_*fixtures?_*|testdata)/")
PROJECT_FILES = re.compile(rf"{TEST_DATA.pattern}|/(?:examples?|samples?|docs?|src|lib)/")

# Each pattern starts with fixed text, which is quick to find. JSON that is held in a string has backslashes.
TOKENS = re.compile(
    rb"""oken(?P<tail>[\w.]*| used)(?P<quote>\\*["']|)(?:\s*[:=]\s*|(?<=used)\s+)(?:\\*")?(?:[\d{]|null)"""
)
KEY_START = re.compile(rb"[\w.]*[ _]?[tT]$")
NO_COUNT = re.compile(
    rb"max|min_|limit|budget|window|threshold|per_?\w*tok|_per_|persec|_ids?$|[a-z]id$|index|izer|decoder|special|expir"
    rb"|(?:next|first)_?token(?!s)"
)
SPENT = re.compile(rb"input|output|prompt|completion|total|cache|reasoning|used|usage")
PLURAL = re.compile(rb"tokens|token_?count")
OTHER_COUNTS = re.compile(
    rb'"(?:(?:usage|usageMetadata|prompt_eval_count|(?:total|instance|api|llm)_cost|\w*[cC]ost_?(?:usd|USD|Usd))\\*": ?'
    rb'[\d{]|cost\\*": ?\d+\.\d|gen_ai\.usage\.|llm\.token_count\.)'
)
AIDER = re.compile(rb"Tokens: [\d.,]+k? sent")
CONVERSATION = re.compile(
    rb'"(?:role\\*": ?\\*"(?:assistant|model|ai|agent)\\*"|type\\*": ?\\*"(?:assistant|tool_use|function_call)\\*"'
    rb'|(?:tool_calls|trajectory)\\*": ?\[|(?:finish|stop)_reason\\*":|(?:chatcmpl-|msg_0|resp_)\w{12})'
)
EVENT = re.compile(
    rb'"(?:model": ?"|(?:type|event|kind)": ?"\w*(?:message|turn|step|tool|llm|response|completion|session|item|thread'
    rb"|system|result|user))"
)
RUN_NAME = re.compile(rb'"(?:task|instance|condition|arm)(?:_id)?":')  # its records sum up runs


class Doubt(NamedTuple):
    reason: str  # for a gap
    detail: str  # for a problem
    is_log: bool  # of one run, as opposed to a document or an archive, which may stand for any number or for none
    is_sure: bool = False  # it shows a model at work, or is a log in a form that we do not read


UNKNOWN_LOG = Doubt("a log is in no known format", "not a format that fullcount reads", True)
DAMAGED = Doubt("a file is damaged, or in no known format", "damaged, or not a format that fullcount reads", True)
COUNTS = Doubt("a file that is no known log holds counts", "it holds counts, in no format that fullcount reads", False)
EMPTY = Doubt("a log is empty", "the file is empty", False)


def may_be_log(name: str, in_checkout: str | None) -> bool:
    """By its name and place alone. `in_checkout` is its path within a checkout."""
    return not (name.lower().endswith(NO_LOGS) or (in_checkout and PROJECT_FILES.search(in_checkout)))


def is_no_log(source: Source) -> bool:
    """Whether any records that it holds are only quoted."""
    start = source.start
    if source.name.lower().endswith(NO_LOGS):  # a log may have been saved under such a name
        return not (start.startswith(b'{"') or 2 * start.count(b'\n{"') > start.count(b"\n"))
    if WRITTEN_START.match(start):  # console output may begin with a script or a patch, and go on to a log
        return not any(b'\n{"' in chunk for chunk in source.chunks())
    return MEDIA_START.match(start) is not None


def doubt(source: Source, in_checkout: str | None = None) -> Doubt | None:
    """None clears the file."""
    name = source.name.lower()
    if not may_be_log(name, in_checkout) or is_no_log(source):
        return None
    # A checkout is full of empty, odd and packed files, so there it takes counts or a conversation to raise a doubt.
    needs_signs = in_checkout is not None and not (name.endswith(LINES) or ".jsonl." in name)
    start = source.start
    if name.endswith((".xlsx", ".xlsm", ".ods")) and start.startswith(forms.ZIP_START):
        return None  # the table reader found no counts in it
    if form := forms.unread_form(start) or (forms.ZIP if start.startswith(forms.ZIP_START) else None):
        return None if needs_signs else in_unread_form(form, name)
    if not start.strip():
        return None if needs_signs or _is_our_stdout(source) else _doubt_by_name(name, EMPTY)
    if start.startswith(SELF_DESCRIBING) or len(BINARY.findall(start, 0, 4096)) > min(len(start), 4096) // 50:
        return _doubt_of_binary(source, name, needs_signs)
    if b"tokens_known" in start:
        return None  # our own output
    if name.endswith((".csv", ".tsv")):
        header = start.partition(b"\n")[0].lower()
        # A log service's export has a record in each cell.
        cells = (bytes(block).replace(b'""', b'"') for block in source.line_blocks(source.chunks()))
        return COUNTS if re.search(rb"(?<!max_)tokens|cost|usd", header) or any(map(has_counts, cells)) else None
    return _doubt_of_text(source, name, needs_signs)


def in_unread_form(form: str, name: str) -> Doubt:
    form = forms.TAR if ".tar." in name and form.startswith("compressed") else form
    is_log = forms.UNPACK not in form and any(suffix in name for suffix in (*LOGS, *CONSOLE))
    return Doubt(f"a file is {form}", f"the file is {form}", is_log, is_log)


def _doubt_of_binary(source: Source, name: str, needs_signs: bool) -> Doubt | None:
    """Databases and most other binary formats spell out their fields' names."""
    if any(USAGE_FIELD.search(chunk) for chunk in source.chunks()):
        return UNKNOWN_LOG._replace(is_log=False)
    is_named_as_log = any(f"{suffix}." in f"{name}." for suffix in (*LOGS, *CONSOLE))
    is_output = "." not in name and OUTPUT_NAME.search(name)
    if needs_signs or source.start.startswith(SELF_DESCRIBING) or not (is_named_as_log or is_output):
        return None
    return DAMAGED._replace(is_log=is_named_as_log)


def _doubt_of_text(source: Source, name: str, needs_signs: bool) -> Doubt | None:
    is_json = name.endswith(".json") or JSON_START.match(source.start) is not None
    if is_json and not name.endswith(LINES) and (content := _document(source)):
        if CONVERSATION.search(content):
            return UNKNOWN_LOG._replace(is_log=False, is_sure=True)
        return COUNTS if has_counts(content) else None

    has_records = has_damage = has_signs = has_turns = False
    for piece in source.pieces(messages=False):
        if piece.is_record or JSON_PIECE.search(piece.text):
            if piece.is_record:
                source.sample(piece.text)
            has_records, has_damage = has_records or piece.is_record, has_damage or not piece.is_record
            has_turns = has_turns or CONVERSATION.search(piece.text) is not None
            has_signs = has_signs or has_turns or EVENT.search(piece.text) is not None or has_counts(piece.text)
    if has_signs:
        is_log = has_turns or not RUN_NAME.search(source.start)
        return (DAMAGED if has_damage else UNKNOWN_LOG)._replace(is_log=is_log, is_sure=has_turns)
    if any(map(has_counts, map(bytes, source.line_blocks(source.chunks())))):
        return COUNTS
    if needs_signs or not (is_json or name.endswith(LOGS)):
        return None
    return _doubt_by_name(name, DAMAGED) if has_damage or not has_records else None


def _document(source: Source) -> bytes | None:
    """The content, if it is one JSON value."""
    content = source.read()
    try:
        decode(RAW.decode, content.replace(b"NaN", b"0").replace(b"Infinity", b"0"))  # as Python writes them
    except UNDECODABLE:
        return None
    return content


def _doubt_by_name(name: str, found: Doubt) -> Doubt | None:
    if name.endswith(LINES):
        return None if re.search("err|pred|patch", name) else found
    if OTHER_NAME.search(name):
        return None
    is_output = OUTPUT_NAME.search(name) and (name.endswith(CONSOLE) or "." not in name)
    return found._replace(is_log=False) if is_output or name.endswith(LOGS) or found is DAMAGED else None


def _is_our_stdout(source: Source) -> bool:
    """`fullcount run . > result.json` makes the file before it is run."""
    with suppress(OSError):
        return os.path.samestat(os.stat(source.path), os.fstat(1))
    return False


def has_counts(text: bytes) -> bool:
    """Whether the text states tokens or dollars that were spent, as opposed to limits, prices and credentials."""
    text = COLOUR.sub(b"", text) if b"\x1b" in text else text
    text = text.replace(b"\\u0022", b'"')  # as .NET writes quotes
    text = text if b"<" in text else text.replace(b"&quot;", b'"')  # markup may quote anything
    for found in TOKENS.finditer(text):
        if before := KEY_START.search(text, max(found.start() - 40, 0), found.start()):
            key = (before[0] + b"oken" + found["tail"]).lower()
            if not NO_COUNT.search(key) and (SPENT.search(key) or (found["quote"] and PLURAL.search(key))):
                return True
    return bool(OTHER_COUNTS.search(text) or AIDER.search(text))
