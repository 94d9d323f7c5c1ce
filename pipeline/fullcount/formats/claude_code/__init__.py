"""Claude Code: session folders and `stream-json` or `json` stdout, from client 1.0 on."""

import re

from fullcount.evidence import Evidence
from fullcount.formats.claude_code import children, session, stdout
from fullcount.source import Source

SESSION = re.compile(
    rb'"(?:parentUuid|leafUuid|isSidechain)": ?'
    rb'|"type": ?"(?:queue-operation|file-history-snapshot|api-request-route|cost-state|permission-mode|ai-title)"'
)
STDOUT = re.compile(rb'"(?:parent_tool_use_id|claude_code_version|duration_api_ms|apiKeySource|hook_id)": ?')
BARE_EVENT = re.compile(rb'"type": ?"assistant"|"subtype": ?"(?:init|success|error_\w+)"')
RESULT = re.compile(rb'\n[ \t]{1,8}"(?:duration_api_ms|claude_code_version|apiKeySource)": ')  # pretty-printed
# The client's other files, some of which mention tokens.
NO_LOG = re.compile(
    r"/(?:\.claude\.json[\w.]*|\.claude/(?:stats-cache\.json|history\.jsonl)|[0-9a-f-]{36}/tool-results/[^/]+)$"
)


def recognises(source: Source) -> bool:
    if (source.name.startswith("agent-") and source.name.endswith(".meta.json")) or NO_LOG.search(source.path):
        return True
    head = source.head
    for sign in (SESSION, STDOUT, BARE_EVENT):
        # On a line of JSON, that is: source code and patches may quote the same words.
        if any(
            head.startswith((b"{", b"[{"), head.rfind(b"\n", 0, found.start()) + 1) for found in sign.finditer(head)
        ):
            return True
    return head.lstrip().startswith((b"{", b"[")) and RESULT.search(head) is not None


def read(source: Source, evidence: Evidence) -> None:
    if NO_LOG.search(source.path):
        return
    if source.name.endswith(".meta.json"):
        children.read_lone_meta(source, evidence)
    elif _is_stdout(source.head):
        stdout.StdoutReader(source, evidence).read()
    else:
        session.SessionReader(source, evidence).read()


def _is_stdout(head: bytes) -> bool:
    if in_session := SESSION.search(head):
        return STDOUT.search(head, 0, in_session.start()) is not None
    return b'"sessionId"' not in head and (b'"session_id"' in head or b'"subtype"' in head)
