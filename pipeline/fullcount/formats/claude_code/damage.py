"""What broken lines and breaks in the chain of parents say about usage that a log may have lost."""

import re
from bisect import bisect
from typing import NamedTuple

from fullcount.formats.claude_code.agents import Agents
from fullcount.formats.claude_code.cost_states import CostStates
from fullcount.formats.claude_code.records import CUT_OFF_NOTE, Line
from fullcount.formats.claude_code.thread import Stop, Thread
from fullcount.formats.evidence import Evidence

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
    is_copy: bool  # of history that a fork took over


class Damage:
    """Each line names the one before it, so lines cannot go missing unseen. The reader fills it as it goes."""

    def __init__(self, agents: Agents, evidence: Evidence) -> None:
        self.agents = agents
        self.evidence = evidence
        self.ids: set[str | None] = {None}  # of the whole lines
        self.orphans: dict[str | None, int] = {}  # a parent that had not been seen: the line that names it
        self.begins_late = 0  # the line which shows that others stood before the first, as after `tail`
        self.lines: dict[int, BrokenLine] = {}
        self.unreadable: dict[int, Thread | None] = {}  # the lines that may have held usage, and whose they were
        self.harmless: dict[int, Thread | None] = {}  # the other broken lines

    def lacks_parent(self, number: int, line: Line, *, is_first: bool) -> None:
        if self.harmless or not is_first:
            self.orphans[line.parentUuid] = number
        elif line.parentUuid and not (self.unreadable or _opens_sidechain(line)):
            self.begins_late = number

    def broken(self, number: int, text: bytes, cause: str) -> None:
        self.evidence.problem("broken_line", cause, number)
        links = {name: value.decode() for name, value in LINK.findall(text)}
        ids = links.get(b"uuid"), links.get(b"parentUuid"), links.get(b"sourceToolAssistantUUID")
        self.lines[number] = BrokenLine(*ids, _has_an_end(text), b'"requestSessionId"' in text)
        thread = self.agents.current
        if thread is not None and FAILURE_SIGN.search(text):
            thread.failed(number, free=False)  # its status cannot be trusted, and no total would hold it
        if may_hold_usage(text):
            self.unreadable[number] = thread
            if thread is not None:
                thread.settle_requests(1)  # the line may have been the answer, and is a gap itself
                thread.stop = Stop.UNKNOWN
        else:
            self.harmless[number] = thread
            if thread is not None and thread.last_call is not None and CUT_OFF_NOTE.encode() in text:
                thread.last_call.mark_cut()

    def report(self, last_whole_line: int, totals: CostStates) -> None:
        """Leave a gap for each loss, and drop the totals that it puts in doubt."""
        if not (self.orphans or self.begins_late or self.lines or self.unreadable):
            return
        self.ids.update(line.id for line in self.lines.values())
        if self.harmless:
            doubtful = self._unlinked()
            if (last := max(self.lines)) > last_whole_line:
                doubtful.add(last)  # whatever a cut last line was, the rest of the log is lost or not yet written
            self.unreadable |= {number: thread for number, thread in self.harmless.items() if number in doubtful}
        if not (self.agents.threads or self.unreadable):
            return
        first = next(iter(self.agents.threads.values()), None) or self.agents.by_file_name()
        for number, thread in self.unreadable.items():
            (thread or first).gap(UNREADABLE_LINE, number, "line")
        breaks = [number for parent, number in self.orphans.items() if parent not in self.ids]
        keeps_chain = 4 * len(breaks) < len(self.ids)  # where the writer never did, a break shows nothing
        lost = self._unexplained(breaks) if keeps_chain else []
        for number in lost:
            self.evidence.problem("broken_line", "the line that this one follows is not in the file", number)
            first.gap("lines are missing from the log", number)
        if self.begins_late and keeps_chain:
            first.gap("the log's first lines are missing", self.begins_late)
            self.evidence.totals.clear()  # those lines would show whether a total began at another session's
        totals.drop_if_origin_unknown([*self.unreadable, *lost], any(line.is_copy for line in self.lines.values()))

    def _unlinked(self) -> set[int]:
        """The broken lines that do not fit between their neighbours, and so may stand for several."""
        parents = {None, *self.orphans, *(line.parent for line in self.lines.values())}

        def fits(line: BrokenLine) -> bool:
            is_chained = bool(line.parent or self.orphans)
            return line.tool_caller in self.ids and (line.id in parents or not is_chained)

        return {number for number, line in self.lines.items() if line.has_an_end and not fits(line)}

    def _unexplained(self, breaks: list[int]) -> list[int]:
        """The lines whose parent is gone, unless a broken line just before them may be that parent."""
        last_broken = {bisect(breaks, number): number for number, line in self.lines.items() if line.id is None}
        return [n for position, n in enumerate(breaks) if n - last_broken.get(position, -NEARBY_LINES) > NEARBY_LINES]


def _opens_sidechain(line: Line) -> bool:
    """A child's prompt may follow on from a line of its parent's log."""
    return bool(line.isSidechain) and line.type == "user" and not any(block.tool_use_id for block in line.blocks)
