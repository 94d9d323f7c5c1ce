"""What broken lines and breaks in the chain of parents say about usage that a log may have lost."""

import re
from bisect import bisect
from typing import NamedTuple

# What a broken line must still show, near its start, to be ruled out as a carrier of usage.
NO_USAGE_TYPE = re.compile(
    rb'"type": ?"(?:user|system|summary|attachment|queue-operation|file-history-snapshot|last-prompt|rate_limit_event'
    rb'|api-request-(?:blob|shape|route))"'
)
USAGE_SIGN = re.compile(
    rb'"(?:assistant|requestId|madeBy|model_call|modelUsage|agent_progress|compact_boundary|cost-state)"'
)
FAILURE_SIGN = re.compile(rb'"(?:api_error|api_retry|retryAttempt|apiErrorStatus|error_status)"')
ONCE_IN_A_LINE = (b'"uuid":', b'"sessionId":', b'"session_id":', b'"toolUseResult":')
IMPLIED = (  # a whole line that has the first has the second
    (b'"parentUuid":', b'"uuid":'),
    (b'"gitBranch":', b'"parentUuid":'),
    (b'"tool_use_id":', b"]}"),
)
LINK = re.compile(rb'"(parentUuid|uuid|sourceToolAssistantUUID)": ?"([-\w]+)"')
UNREADABLE_LINE = "unreadable line that may have held usage"
NEARBY_LINES = 20  # bookkeeping lines can stand between a line and its child


def may_hold_usage(broken_line: bytes) -> bool:
    """By its own words, or because it joins the ends of two lines, with an unknown number lost between them."""
    if any(broken_line.count(key) > 1 for key in ONCE_IN_A_LINE):
        return True
    if _has_an_end(broken_line) and any(one in broken_line and other not in broken_line for one, other in IMPLIED):
        return True
    return NO_USAGE_TYPE.search(broken_line, 0, 1000) is None or USAGE_SIGN.search(broken_line) is not None


def _has_an_end(broken_line: bytes) -> bool:
    """A line that merely breaks off has no end that could be another line's."""
    return broken_line.rstrip().endswith(b"}")


class BrokenLine(NamedTuple):
    """The ids that can still be read in it."""

    id: str | None
    parent: str | None
    tool_caller: str | None
    has_an_end: bool
    is_copied_history: bool


class Chain:
    """Each line names the one before it, so lines cannot go missing unseen. The reader fills it as it goes."""

    def __init__(self) -> None:
        self.ids: set[str | None] = {None}
        self.orphans: dict[str | None, int] = {}  # a parent that had not been seen: the line that names it
        self.broken: dict[int, BrokenLine] = {}
        self.begins_late = 0  # the first line, if it names a parent

    def add_broken(self, number: int, text: bytes) -> None:
        links = {name: value.decode() for name, value in LINK.findall(text)}
        ids = links.get(b"uuid"), links.get(b"parentUuid"), links.get(b"sourceToolAssistantUUID")
        self.broken[number] = BrokenLine(*ids, _has_an_end(text), b'"requestSessionId"' in text)

    def _known_ids(self) -> set[str | None]:
        return self.ids | {line.id for line in self.broken.values()} if self.broken else self.ids

    def unlinked(self) -> set[int]:
        """The broken lines that do not fit between their neighbours, and so may stand for several."""
        ids, parents = self._known_ids(), {None, *self.orphans, *(line.parent for line in self.broken.values())}

        def fits(line: BrokenLine) -> bool:
            is_chained = bool(line.parent or self.orphans)
            return line.tool_caller in ids and (line.id in parents or not is_chained)

        return {number for number, line in self.broken.items() if line.has_an_end and not fits(line)}

    def _breaks(self) -> list[int] | None:
        """None if the writer never kept the chain, so that a break shows nothing."""
        ids = self._known_ids()
        orphans = [number for parent, number in self.orphans.items() if parent not in ids]
        return orphans if 4 * len(orphans) < len(ids) else None

    def lost_start(self) -> int:
        """The first line, if others stood before it, as after `tail`."""
        return self.begins_late if self.begins_late and self._breaks() is not None else 0

    def after_lost_lines(self) -> list[int]:
        """The lines whose parent is gone, unless a broken line just before them may be that parent."""
        orphans = self._breaks() or []
        last_broken = {bisect(orphans, number): number for number, line in self.broken.items() if line.id is None}
        return [n for position, n in enumerate(orphans) if n - last_broken.get(position, -NEARBY_LINES) > NEARBY_LINES]
