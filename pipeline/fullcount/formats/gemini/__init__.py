"""Gemini CLI: its session files, as lines or as one document, and the output of `-o stream-json` and `-o json`."""

import re

from fullcount.evidence import Evidence
from fullcount.formats.coding_cli import has_field
from fullcount.formats.gemini.session import read_session
from fullcount.formats.gemini.stdout import read_document, read_stream
from fullcount.source import Source

SESSION = re.compile(rb'"(?:projectHash"|type": ?"gemini"|\$set":)')
SESSION_NAME = re.compile(r"session-[\dT-]{13,16}-[0-9a-f]{8}\.jsonl?")
STREAM = re.compile(rb'"type": ?"(?:init"[^{\n]*"session_id"|result"[^\n]*"stats": ?\{"total_tokens")')
# The answer comes before the counts, and may fill the head.
DOCUMENT = re.compile(rb'"s(?:ession_id": ?"[^"]*",\s*"(?:response|error)":|tats": ?\{\s*"models":)')
# Prompts and saved histories, in the folder that holds `chats`.
SIDE_FILE = re.compile(r"logs\.json|checkpoint-.*\.json|\.project_root|shell_history")


def recognises(source: Source) -> bool:
    return _is_session(source) or has_field(source, STREAM) or has_field(source, DOCUMENT) or _is_side_file(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_session(source):
        read_session(source, evidence)
    elif has_field(source, STREAM):
        read_stream(source, evidence)
    elif has_field(source, DOCUMENT):
        read_document(source, evidence)


def _is_session(source: Source) -> bool:
    return bool(SESSION_NAME.fullmatch(source.name)) or has_field(source, SESSION)


def _is_side_file(source: Source) -> bool:
    return bool(SIDE_FILE.fullmatch(source.name) and (source.parent / "chats").status())
