"""Claude Code: session folders and `stream-json` or `json` stdout, from client 1.0 on."""

import re
from collections.abc import Iterator

from fullcount.formats.claude_code import children, session, stdout, workflows
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.signs import Sign, has_any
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
SESSION = Sign(
    rb'"(?:%b)": ?|"type": ?"(?:%b)"' % (b"|".join(SESSION_KEYS), b"|".join(SESSION_TYPES)),
    *SESSION_KEYS,
    *SESSION_TYPES,
)
STDOUT = Sign(rb'"(?:%b)": ?' % b"|".join(STDOUT_KEYS), *STDOUT_KEYS)
BARE_EVENT = Sign(
    rb'"type": ?"assistant"|"subtype": ?"(?:init|success|error_\w+)"',
    *(b'"subtype"', b'"type":"assistant"', b'"type": "assistant"'),
)
PRETTY_RESULT = re.compile(rb'\n[ \t]{1,8}"(?:duration_api_ms|claude_code_version|apiKeySource)": ')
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
    for sign in (SESSION, STDOUT, BARE_EVENT):
        for found in _matches(sign, head):
            line_start = head.rfind(b"\n", 0, found.start()) + 1
            if head.startswith((b"{", b"[{"), line_start):  # source code and patches may quote the same words
                return True
    return has_any(head, STDOUT_KEYS) and head.lstrip().startswith((b"{", b"[")) and bool(PRETTY_RESULT.search(head))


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
    if in_session := next(_matches(SESSION, head), None):
        return STDOUT.pattern.search(head, 0, in_session.start()) is not None
    return b'"sessionId"' not in head and (b'"session_id"' in head or b'"subtype"' in head)


def _matches(sign: Sign, head: bytes) -> Iterator[re.Match[bytes]]:
    return sign.pattern.finditer(head) if has_any(head, sign.words) else iter(())
