"""What holds for the client in all its logs: its row in the table of writers, and how it words a failed request."""

import re
from functools import cache

from fullcount.formats.evidence import Ending
from fullcount.formats.kit import failures, writers
from fullcount.formats.source import Source
from fullcount.study import Writer

NAME = "claude-code"
UNLOGGED = "Claude Code's titles, prompt suggestions, model hooks, /goal checks, /btw questions and utility calls"
SYNTHETIC = "<synthetic>"  # the model of a message that the client wrote itself
FAILED = "request failed, and may have been billed"
DECLINED = "a declined attempt is not in the log"
OUTPUT_LIMIT = "output token maximum"
FAILURE = re.compile(rf"API Error(?!.*{OUTPUT_LIMIT})(?:\D{{0,12}}([45]\d\d)\b)?|Request timed out")
# Older clients keep no status, only their own name for it.
STATUSES = {"invalid_request": 400, "authentication_failed": 401, "billing_error": 402, "rate_limit": 429}


def writer(source: Source, version: str | None = None) -> Writer:
    return writers.of(source, NAME, version) if source.options.writers else _listed(version)


@cache
def _listed(version: str | None) -> Writer:
    return writers.find(NAME, version)


def ending(text: str, kind: object, status: object) -> Ending | None:
    """Of a session whose last word is this message of the client's."""
    if failures.TOO_LONG.search(text) or OUTPUT_LIMIT in text:
        return "limit"
    return "provider_error" if failure(text, kind, status) else None


def failure(text: str, kind: object, status: object) -> tuple[bool, int | None] | None:
    """If the client's own message tells of a failed request: whether that was free, and its HTTP status."""
    worded = FAILURE.match(text)
    if type(status) is not int:
        status = int(worded[1]) if worded and worded[1] else STATUSES.get(str(kind))
    if status is None and worded is None:
        return None
    return failures.was_free(text, status), status
