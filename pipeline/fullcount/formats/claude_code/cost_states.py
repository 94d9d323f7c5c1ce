"""A session's `cost-state` lines: what each total covers, and what a fork's took over from its origin."""

import re
from functools import cached_property
from itertools import takewhile

from fullcount.formats.claude_code.calls import CallLog
from fullcount.formats.claude_code.records import Line
from fullcount.formats.claude_code.thread import Thread
from fullcount.formats.claude_code.totals import name_sellers, session_totals, total_of
from fullcount.formats.evidence import Call, Evidence, Total, iso_time
from fullcount.formats.kit.fields import seconds
from fullcount.formats.kit.gaps import TIMESTAMP
from fullcount.formats.source import Source

UNKNOWN_ORIGIN = "unknown"  # no total has this mark, so one is not used if its session turns out to hold copies
NO_HISTORY = "a total with no messages before it, which may be a fork's and hold another session's spend"
PROMPTED = re.compile(rb'\{"type": ?"queue-operation"')


class CostStates:
    def __init__(self, source: Source, calls: CallLog, evidence: Evidence) -> None:
        self.source = source
        self.calls = calls
        self.evidence = evidence
        self.latest: list[Total] = []

    def add(self, number: int, line: Line, thread: Thread) -> bool:
        """False if the line is unusable."""
        totals = session_totals(line.modelUsage, thread.session, line.totalDuration, number, self.evidence)
        if totals is None:
            return False
        if totals[0].model is None and thread.last_call is None:
            return True  # opened and closed with no work done
        name_sellers(totals, self.evidence.calls)
        last_copied = thread.last_copied_call or self._last_call_before_opening()
        self.resumed(thread.time)
        for total in totals:
            total.timestamp = thread.time
            total.mark = thread.last_call.call_id if thread.last_call else None
            total.inherits = last_copied.call_id if last_copied else UNKNOWN_ORIGIN
            if not (thread.prompted or thread.last_call):
                total.doubt = NO_HISTORY
        self.evidence.totals += totals
        self.latest = totals
        return True

    def resumed(self, time: str | None) -> None:
        """Work goes on after a total was written, so that total does not cover it."""
        for total in self.latest:
            total.until = time or "1970-01-01T00:00:00Z"
        self.latest = []

    @cached_property
    def opened(self) -> str | None:
        """A fork opens with a line of its own, later than the history it copies: that tells it from its origin."""
        found = TIMESTAMP.search(self.source.head)
        return found[1].decode() if found else None

    def _last_call_before_opening(self) -> Call | None:
        """Not every client whose forks inherit a total marks the lines that they copy."""
        copied = takewhile(lambda call: "" < (call.timestamp or "") < (self.opened or ""), self.evidence.calls)
        return next((call for call in reversed(list(copied)) if call.call_id not in self.calls.extras), None)

    def is_bare_fork(self, thread: Thread) -> bool:
        """It was opened to do something, and holds only the history that it copied."""
        if (call := thread.last_call) is None:
            return False
        return bool(call.origin or (PROMPTED.match(self.source.head) and call is self._last_call_before_opening()))

    def drop_if_origin_unknown(self, damaged: list[int], has_broken_copy: bool) -> None:
        """A fork's total begins at its origin's, as of the last copied call. Without that call, it is no use."""
        if not (damaged and self.evidence.totals):
            return
        copied = [call.line or 0 for call in self.evidence.calls if call.origin]
        if copied or has_broken_copy:
            last_copied = max(copied, default=0)
            first_own = min((call.line or 0 for call in self.evidence.calls if not call.copy), default=max(damaged))
            if any(last_copied < number <= first_own for number in damaged):
                detail = "a fork's total, since the end of its copied history is damaged"
                self.evidence.problem("skipped", detail, self.evidence.totals[-1].line)
                self.evidence.totals.clear()

    def finish(self, threads: dict[str, Thread]) -> None:
        last_total = self.evidence.totals[-1].line or 0 if self.evidence.totals else 0
        for gap in self.evidence.gaps if last_total else ():
            gap.closable &= (gap.line or 0) < last_total
        # The client's total leaves out an attempt that the server declined, so each is stated beside that total.
        for call in self.calls.unbooked.values():
            thread = threads.get(call.agent_id)
            if thread is None or (call.timestamp or "") < (self.opened or ""):
                continue
            # A child's file has no total, but a client that logs requests writes one for the session.
            if thread.requests if thread.is_child else (call.line or 0) < last_total:
                total = total_of(call, thread.session, call.call_id)
                total.scope, total.until = "session", iso_time((seconds(call.timestamp) or 0) + 0.001)
                self.evidence.totals.append(total)
