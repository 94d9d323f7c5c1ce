"""Claude Code: session folders and `stream-json` or `json` stdout, from client 1.0 on."""

import re

from fullcount.formats.claude_code import children, session, stdout, workflows
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.signs import has_any
from fullcount.formats.source import Source

SESSION_KEYS = (b"parentUuid", b"leafUuid", b"isSidechain")
SESSION_TYPES = (
    b"queue-operation",
    b"file-history-snapshot",
    b"api-request-route",
    b"cost-state",
    b"permission-mode",
    b"ai-title",
)
STDOUT_KEYS = (b"parent_tool_use_id", b"claude_code_version", b"duration_api_ms", b"apiKeySource", b"hook_id")
SESSION = re.compile(rb'"(?:%b)": ?|"type": ?"(?:%b)"' % (b"|".join(SESSION_KEYS), b"|".join(SESSION_TYPES)))
STDOUT = re.compile(rb'"(?:%b)": ?' % b"|".join(STDOUT_KEYS))
BARE_EVENT = re.compile(rb'"type": ?"assistant"|"subtype": ?"(?:init|success|error_\w+)"')
RESULT = re.compile(rb'\n[ \t]{1,8}"(?:duration_api_ms|claude_code_version|apiKeySource)": ')  # pretty-printed
# Each of those patterns holds one of these, which are much quicker to rule out in another format's file.
WORDS = (*SESSION_KEYS, *SESSION_TYPES, *STDOUT_KEYS, b'"subtype"', b'"type":"assistant"', b'"type": "assistant"')
TRANSCRIPT = re.compile(r"(?:[0-9a-f-]{36}|agent-.*)\.jsonl")
# The client's other files. Some hold counts, but only of calls that its transcripts or totals have.
NO_LOG = re.compile(
    r"(?:/\.claude\.json[\w.]*|/[0-9a-f-]{36}/tool-results/[^/]+"
    r"|/\.claude/(?:stats-cache\.json|history\.jsonl|(?:statsig|telemetry|usage-data|teams|todos)/.+)"
    rf"|{workflows.OWN_FILES})(?:\.gz|\.zstd?)?$"
)


def recognises(source: Source) -> bool:
    if (source.name.startswith("agent-") and source.name.endswith(".meta.json")) or _is_side_file(source):
        return True
    head = source.head
    if not has_any(head, WORDS):
        return False
    for sign in (SESSION, STDOUT, BARE_EVENT):
        # On a line of JSON, that is: source code and patches may quote the same words.
        if any(
            head.startswith((b"{", b"[{"), head.rfind(b"\n", 0, found.start()) + 1) for found in sign.finditer(head)
        ):
            return True
    return head.lstrip().startswith((b"{", b"[")) and RESULT.search(head) is not None


def read(source: Source, evidence: Evidence) -> None:
    if _is_side_file(source):
        return
    if source.name.endswith(".meta.json"):
        children.read_lone_meta(source, evidence)
    elif _is_stdout(source.head):
        stdout.StdoutReader(source, evidence).read()
    else:
        session.SessionReader(source, evidence).read()


def _is_side_file(source: Source) -> bool:
    return TRANSCRIPT.fullmatch(source.name) is None and NO_LOG.search(source.path) is not None


def _is_stdout(head: bytes) -> bool:
    if in_session := SESSION.search(head):
        return STDOUT.search(head, 0, in_session.start()) is not None
    return b'"sessionId"' not in head and (b'"session_id"' in head or b'"subtype"' in head)
