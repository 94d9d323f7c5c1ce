"""`result` events as totals. `usage` is the driver's last turn, and `modelUsage` a counter that holds everything."""

import math
import re
from operator import ge, sub

from fullcount.formats.claude_code import sellers
from fullcount.formats.claude_code.events import Event
from fullcount.formats.claude_code.totals import KINDS, session_totals, total_of
from fullcount.formats.claude_code.usage import as_call, read_usage
from fullcount.formats.evidence import Call, Evidence, Total, amount

# A client writes the counts that it took over from an earlier process in this order, and its own in another.
TAKEN_OVER = re.compile(rb'"thinkingTokens": ?\d+,\s*"cacheReadInputTokens"')
OTHER_MODELS_REGION = "any surcharge for a region, which the log gives for the driver alone"


def counts(*rows: Total) -> tuple[int, ...]:
    return tuple(sum(getattr(row, kind) or 0 for row in rows) for kind in KINDS)


def holds(later: list[Total], earlier: list[Total], own: list[Total]) -> bool:
    """Whether one counter could have gone from `earlier` to `later` while the driver spent `own`."""
    return all(map(ge, counts(*later), counts(*earlier, *own))) and all(
        all(map(ge, counts(*(row for row in later if row.model == before.model)), counts(before))) for before in earlier
    )


class Results:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.latest: dict[str, list[Total]] = {}  # by session
        self.last_line = 0
        self.running_totals: bool | None = None  # `json` output names no version

    def add(self, line: int, event: Event, session: str, series: str, last_call: Call | None, time: str | None) -> bool:
        """False if the result states that nothing was spent."""
        line = self.last_line = max(line, self.last_line + 1)  # a counter's states are told apart by their lines
        evidence, dollars = self.evidence, amount(event.total_cost_usd) or None
        own = self._own_total(line, event, session, series, last_call)
        # Client 1.0 has no modelUsage; a broken one, unlike an absent one, leaves the rest unknown.
        totals = session_totals(event.modelUsage, session, None, line, evidence) if len(event.modelUsage) else []
        for total in filter(None, (own, *(totals or ()))):
            total.timestamp, total.duration_s = time, (amount(event.duration_ms) or 0) / 1000 or None
        if totals is not None and own is None and not any(counts(*totals)):
            return False
        if not (totals and any(counts(*totals))):
            if totals != [] or last_call is None:
                self._gap("the result has no total that includes children", session, line, closable=True)
            if own is not None:
                own.cost_reported_usd = dollars
                evidence.totals.append(own)
            return True
        parts = [total.cost_reported_usd or 0 for total in totals]
        if dollars and all(parts) and dollars > sum(parts) and not math.isclose(dollars, sum(parts), abs_tol=1e-4):
            evidence.problem("disagreement", "`total_cost_usd` is more than the costs of its models", line)
            self._gap("the result's dollars show a model that its counts lack", session, line)
        if own is not None:
            self._describe(own, totals, event, has_calls=last_call is not None)
        self._place(line, event, session, series, [own] if own else [], totals, has_calls=last_call is not None)
        evidence.totals += filter(None, [own])
        return True

    def _own_total(self, line: int, event: Event, session: str, series: str, last_call: Call | None) -> Total | None:
        usage = as_call(read_usage(event.usage, line, self.evidence), True, "", session, line, None, None)
        if any(getattr(usage, kind) is None for kind in KINDS):
            return None
        usage.model = last_call.model if last_call else None
        return total_of(usage, session, f"{series}:own")

    def _describe(self, own: Total, totals: list[Total], event: Event, *, has_calls: bool) -> None:
        """What the driver's turn and the whole counter say of each other."""
        holding = next((total for total in totals if all(map(ge, counts(total), counts(own)))), None)
        if holding:
            own.provider, own.modifier = holding.provider, own.modifier or holding.modifier
            if not has_calls or sellers.profile(holding.model):
                own.model = holding.model
            # A fork's stdout does not name its origin, whose total shows only as the excess over this turn.
            before = tuple(map(sub, counts(holding), counts(own)))
            for total in totals if event.result_index is not None else ():
                total.mark = f"{holding.model}:{counts(holding)}"
                total.inherits = None if event.result_index else f"{holding.model}:{before}"
                if own.modifier and total is not holding:
                    total.modifier = total.modifier or OTHER_MODELS_REGION
        if counts(*totals) == counts(own):
            own.cost_reported_usd = amount(event.total_cost_usd) or None
        elif not has_calls:  # `json` output: nothing says who spent the rest
            for total in totals:
                total.role = "unattributed"

    def _place(
        self, line: int, event: Event, session: str, series: str, own: list[Total], totals: list[Total], has_calls: bool
    ) -> None:
        """Newer clients count on across resumes and forks; older ones start again with each process."""
        earlier = self.latest.get(session, [])
        taken_over = TAKEN_OVER.search(event.modelUsage) is not None
        runs_on = taken_over or (event.result_index is not None if self.running_totals is None else self.running_totals)
        fits_exactly = counts(*totals) in (counts(*earlier), counts(*earlier, *own))
        continues = bool(earlier) and (fits_exactly or holds(totals, earlier, own))
        if event.result_index == 0 and not runs_on:
            continues = False
        if continues:
            series = earlier[0].series or series
            if not (fits_exactly or runs_on or has_calls or event.result_index):
                self._gap("results do not show whether their totals overlap", session, line)
            for total in totals:
                total.inherits = earlier[0].inherits
                total.duration_s = (
                    total.duration_s and earlier[0].duration_s and total.duration_s + earlier[0].duration_s
                )
        elif runs_on and not earlier:
            series = session
            if taken_over:
                self._find_origin(line, session, own, totals)
        for total in totals:
            total.series = series
        self.latest[session] = totals
        self.evidence.totals += totals

    def _find_origin(self, line: int, session: str, own: list[Total], totals: list[Total]) -> None:
        """A fork's children may use the driver's model, so that its excess is not just its origin's total."""
        if any(total.mark == totals[0].inherits for total in self.evidence.totals if total.mark):
            return
        origins = [other for other in self.latest.values() if other[0].mark and holds(totals, other, own)]
        if len(origins) > 1:
            self._gap("a fork's total holds that of one of several sessions", session, line)
        for total in totals if origins else ():
            total.inherits = max(origins, key=lambda other: sum(counts(*other)))[0].mark

    def _gap(self, reason: str, session: str, line: int, *, closable: bool = False) -> None:
        self.evidence.gap(session, reason, line, role="unattributed", closable=closable)
