"""Gemini CLI: its session files, as lines or as one document, and the output of `-o stream-json` and `-o json`."""

import re

from fullcount.evidence import Evidence
from fullcount.formats.gemini.session import read_session
from fullcount.formats.gemini.stdout import read_document, read_stream
from fullcount.source import Source

SESSION = re.compile(rb'^\s*\{[^{]*"projectHash"\s*:|^\{[^{\n]*"type"\s*:\s*"gemini"|^\{"\$set":', re.MULTILINE)
SESSION_NAME = re.compile(r"session-[\dT-]{13,16}-[0-9a-f]{8}\.jsonl?")
STREAM = re.compile(
    rb'^\{\s*"type"\s*:\s*"(?:init"[^{\n]*"session_id"|result"[^\n]*"stats"\s*:\s*\{\s*"total_tokens")', re.MULTILINE
)
# The answer comes before the counts, and may fill the head.
DOCUMENT = re.compile(
    rb'^\{\s*"session_id"\s*:\s*"[^"]*",\s*"(?:response|error)"\s*:|(?<!\\)"stats"\s*:\s*\{\s*"models"\s*:',
    re.MULTILINE,
)
# Prompts and saved histories, in the folder that holds `chats`.
SIDE_FILE = re.compile(r"logs\.json|checkpoint-.*\.json|\.project_root|shell_history")


def recognises(source: Source) -> bool:
    signs = (STREAM, DOCUMENT)
    return _is_session(source) or any(sign.search(source.head) for sign in signs) or _is_side_file(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_session(source):
        read_session(source, evidence)
    elif STREAM.search(source.head):
        read_stream(source, evidence)
    elif DOCUMENT.search(source.head):
        read_document(source, evidence)


def _is_session(source: Source) -> bool:
    return bool(SESSION_NAME.fullmatch(source.name) or SESSION.search(source.head))


def _is_side_file(source: Source) -> bool:
    return bool(SIDE_FILE.fullmatch(source.name) and (source.parent / "chats").status())
