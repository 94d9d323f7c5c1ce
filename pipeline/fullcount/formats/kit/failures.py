"""Was a failed request free? Only if the provider refused it before doing any work."""

import re

from fullcount.formats.evidence import Ending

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
TOO_LONG = re.compile(
    r"(?:prompt|input) is too long|context.?(?:window|length|overflow|limit)|token count.{0,20} exceeds",
    re.IGNORECASE,
)


def ending_after(error: object) -> Ending:
    """Of a session that gave up on a failed request. An agent that overfills its context has only itself to blame."""
    return "limit" if TOO_LONG.search(str(error)) else "provider_error"


def was_free(error: object = "", status: object = None) -> bool:
    """`status` is the HTTP status where the log has a field for it; else the error's text or class name may show it."""
    if type(status) is not int:
        text = str(error or "")
        text = text if len(text) < 1300 else f"{text[:300]}\n{text[-1000:]}"  # a traceback ends on its cause
        if not (stated := [int(after or first) for after, first in STATUS.findall(text)]):
            return REFUSAL.search(text) is not None
        return not set(stated) & set(TIMEOUTS)
    return status >= 400 and status not in TIMEOUTS
