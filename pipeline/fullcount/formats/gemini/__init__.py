"""Gemini CLI: its session files, as lines or as one document, and the output of `-o stream-json` and `-o json`."""

import re

from fullcount.evidence import Evidence
from fullcount.formats.gemini.session import read_session
from fullcount.formats.gemini.stdout import read_document, read_stream
from fullcount.formats.kit.signs import Sign
from fullcount.source import Source

SESSION = Sign(rb'"(?:projectHash"|type": ?"gemini"|\$set":)', b'"projectHash"', b'"gemini"', b'"$set"')
SESSION_NAME = re.compile(r"session-[\dT-]{13,16}-[0-9a-f]{8}\.jsonl?")
STREAM = Sign(rb'"type": ?"(?:init"[^{\n]*"session_id"|result"[^\n]*"stats": ?\{"total_tokens")', b'"init"', b'"stats"')
# The answer comes before the counts, and may fill the head.
DOCUMENT = Sign(
    rb'"s(?:ession_id": ?"[^"]*",\s*"(?:response|error)":|tats": ?\{\s*"models":)',
    b'"response"',
    b'"error"',
    b'"stats"',
)
# Prompts and saved histories, in the folder that holds `chats`.
SIDE_FILE = re.compile(r"logs\.json|checkpoint-.*\.json|\.project_root|shell_history")


TRUSTING = True


def recognises(source: Source) -> bool:
    return _is_session(source) or STREAM.is_in(source) or DOCUMENT.is_in(source) or _is_side_file(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_session(source):
        read_session(source, evidence)
    elif STREAM.is_in(source):
        read_stream(source, evidence)
    elif DOCUMENT.is_in(source):
        read_document(source, evidence)


def _is_session(source: Source) -> bool:
    return bool(SESSION_NAME.fullmatch(source.name)) or SESSION.is_in(source)


def _is_side_file(source: Source) -> bool:
    return bool(SIDE_FILE.fullmatch(source.name) and (source.parent / "chats").status())
