"""Gemini CLI: its session files, as lines or as one document, and the output of `-o stream-json` and `-o json`."""

import re

from fullcount.formats.evidence import Evidence
from fullcount.formats.gemini.session import read_sessions
from fullcount.formats.gemini.stdout import read_document, read_stream
from fullcount.formats.kit.signs import SideFiles, Sign
from fullcount.formats.source import Source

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
# Prompts, saved histories and tool output, in the folder that holds `chats`; then the rest of `.gemini`.
PROJECT_FILES = SideFiles(
    r"logs\.json|checkpoint-[^/]*\.json|\.project_root|shell_history"
    r"|(?:checkpoints|tool[-_]outputs|memory|(?:[0-9a-f-]{36}/)?(?:plans|tasks|tracker))/.+",
    "chats",
)
HOME_FILES = SideFiles(
    r"(?:settings|projects|state|keybindings|oauth_creds|google_accounts|mcp-oauth-tokens|trusted\w+)\.json"
    r"|installation_id|(?:history|extensions|acknowledgments|tmp/bin|tmp/background-processes)/.+",
    "../.gemini/tmp",
    "installation_id",
)


def recognises(source: Source) -> bool:
    return _is_session(source) or STREAM.is_in(source) or DOCUMENT.is_in(source) or _is_side_file(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_session(source):
        read_sessions(source, evidence)
    elif STREAM.is_in(source):
        read_stream(source, evidence)
    elif DOCUMENT.is_in(source):
        read_document(source, evidence)


def _is_session(source: Source) -> bool:
    return bool(SESSION_NAME.fullmatch(source.name)) or SESSION.is_in(source)


def _is_side_file(source: Source) -> bool:
    return PROJECT_FILES.include(source) or HOME_FILES.include(source)
