"""How a failure ends a session, and whether a failed request was free: only if it was refused before any work."""

import re

from fullcount.formats.evidence import Ending

MAY_BE_BILLED = "a request failed, and may have been billed"
# A timeout says nothing of what the model went on to do, and bill.
TIMEOUTS = (408, 499, 504, 524)
STATUS = re.compile(r"(?:error(?:.code)?|status(?:.?code)?|http)\W{1,3}([45]\d\d)\b|^([45]\d\d)\b", re.IGNORECASE)
REFUSAL = re.compile(
    r"(?:Authentication|ProviderAuth|PermissionDenied|RateLimit|BadRequest|\bNotFound|UnprocessableEntity"
    r"|UnsupportedParams|Context(?:Window|Length)Exceeded|ContextOverflow|InternalServer|ServiceUnavailable)Error"
    r"|ThrottlingException|ValidationException|AccessDeniedException"
    r"|usage.limit|context.window|unauthorized|bad_request|server_overloaded|internal_server_error|quota"
    r"|http_connection_failed",
    re.IGNORECASE,
)
# Azure refuses such a prompt with status 400, and charges for having read it.
FILTERED = re.compile(r"content management policy|ResponsibleAIPolicyViolation|code\W+content_filter\b")
# How the providers' clients word a failure that was no refusal, for text that no format gives a meaning.
CUT_OFF = re.compile(
    rb"Request(?: to \S+)? timed out|Connection error\.|API(?:Timeout|Connection)Error[:(\"]|timeout_error"
    rb"|DEADLINE_EXCEEDED|[Rr]ead (?:operation )?timed out|ReadTimeout\b|RemoteDisconnected|MidStreamFallbackError"
    rb"|Server disconnected|peer closed connection|(?i:gateway time-?out)|Error code: (?:%b)|%b"
    % (b"|".join(b"%d" % status for status in TIMEOUTS), FILTERED.pattern.encode())
)
TOO_LONG = re.compile(
    r"(?:prompt|input) is too long|context.?(?:window|length|overflow|limit)|token count.{0,20} exceeds",
    re.IGNORECASE,
)
OWN_LIMIT = re.compile(r"Limits?Exceeded|MaxTurns|MaxIteration|MaxSteps|GraphRecursion|Output(?:Token|Length)Exceeded")
OUT_OF_TIME = re.compile(r"Timeout|TimeExceeded")
# The names that providers' clients give their errors.
CLIENT_ERROR = re.compile(r"(?i:^api)|\w*API\w*Error|^(?:litellm\.)?Timeout\b|MidStream")


def ending_with(kind: str, message: str = "") -> Ending:
    """Of an agent that an exception of this kind stopped."""
    if OWN_LIMIT.search(kind) or TOO_LONG.search(kind):
        return "limit"
    if CLIENT_ERROR.search(kind) or was_free(kind):
        return ending_after(message)
    return "timeout" if OUT_OF_TIME.search(kind) else "crash"


def ending_after(error: object) -> Ending:
    """Of a session that gave up on a failed request. A prompt that is too long is the agent's own limit."""
    return "limit" if TOO_LONG.search(str(error)) else "provider_error"


def was_free(error: object = "", status: object = None) -> bool:
    """`status` is the HTTP status where the log has a field for it; else the error's text or class name may show it."""
    if FILTERED.search(str(error)):
        return False
    if type(status) is not int:
        text = str(error or "")
        text = text if len(text) < 1300 else f"{text[:300]}\n{text[-1000:]}"  # a traceback ends on its cause
        if not (stated := [int(after or first) for after, first in STATUS.findall(text)]):
            return REFUSAL.search(text) is not None
        return not set(stated) & set(TIMEOUTS)
    return status >= 400 and status not in TIMEOUTS
