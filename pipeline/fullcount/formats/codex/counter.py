"""Turn a rollout's usage lines into calls.

A `token_usage_record` is one call. A `token_count` is a snapshot of a running total, written whether or not a call
happened; it is a call only as far as it moved and no record explains the move. Old versions have no records.
"""

from fullcount.formats.codex.lines import Info, Payload, TokenUsage
from fullcount.formats.codex.usage import ZERO, Counts, add_usage, as_usage, counts_of, encode, minus, plus, size
from fullcount.formats.evidence import Call, Evidence, Total
from fullcount.formats.kit.sellers import custom_terms
from fullcount.study import Writer


class Counter:
    def __init__(self, thread_id: str, provider: str | None, writer: Writer, evidence: Evidence) -> None:
        self.thread_id = thread_id
        self.writer = writer
        self.evidence = evidence
        self.provider = provider
        self.model: str | None = None
        self.mode: str | None = None
        self.records: dict[str, Call] = {}  # by response id
        self.latest: Call | None = None
        self.total: Counts | None = ZERO  # None: it began at a value that this file does not show
        self.last: Counts | None = None
        self.recorded: Counts | None = None  # by records, since the total last moved
        self.record: TokenUsage | None = None  # that usage as written, if it is one sound record's
        self.states = {ZERO}  # each value of the total
        self.snapshots: dict[tuple[Counts, str | None], bool] = {}  # by total and time: whether it was a call
        self.restarts = 0

    def add_record(self, record: Payload, line: int, time: str | None) -> None:
        sound = counts_of(record.usage)
        counts = sound or ZERO
        call = self.records.get(record.response_id or "")
        if call and record.usage and call.provider_usage in (None, encode(record.usage).decode()):
            self.repeat(call, counts)
            return
        # A gateway may give every response one id, or none.
        call_id = record.response_id if record.response_id and not call else f"{self.thread_id}/{time}/{size(counts)}"
        if call_id in self.records:
            return
        call = self.records[call_id] = self.new_call(call_id, record.usage, sound, line, time, record.model)
        call.reusable_id = True
        self.record = None if self.recorded or counts == ZERO else record.usage
        self.recorded = plus(self.recorded, counts) if self.recorded else counts

    def restates_record(self, info: Info | None, time: str | None) -> bool:
        """Take a snapshot if, as nearly always, it only adds the one record before it to the total."""
        last, before, call = self.recorded, self.total, self.latest
        if info is None or last is None or before is None or call is None or self.record is None:
            return False
        if info.last_token_usage != self.record:
            return False
        total = counts_of(info.total_token_usage)
        if total is None or total != plus(before, last):
            return False
        self.total, self.last, self.recorded, self.snapshots[total, time] = total, last, None, True
        self.states.add(total)
        call.records += 1
        call.naive_tokens = (call.naive_tokens or 0) + last[0] + last[3]
        return True

    def add_snapshot(self, info: Info, line: int, time: str | None) -> bool:
        """Whether it brings usage that no earlier line did, or is a second copy of a line that did."""
        total, last = counts_of(info.total_token_usage), counts_of(info.last_token_usage)
        if total is None:
            return self.add_unsound_snapshot(info, last, line, time)
        if self.total is not None and size(total) == size(self.total):  # it has not moved, though its split may have
            self.total = total
            self.states.add(total)
            self.snapshots.setdefault((total, time), False)
            self.repeat(self.latest, last)
            return False
        if (total, time) in self.snapshots:
            self.repeat(self.latest, last)
            return self.snapshots[total, time]
        if total == ZERO:  # a full context window wipes the total
            self.total = total
            return False
        if total in self.states:
            if total != last and not self.restarts:
                return False
            self.restarts += total == last

        previous, recorded, stale = self.total, self.recorded, last == self.last
        self.total, self.last, self.recorded = total, last, None
        self.states.add(total)
        self.snapshots[total, time] = True
        if recorded:
            self.repeat(self.latest, last)
            if previous is not None and size(total) - size(previous) > size(recorded):
                self.unexplained(size(total) - size(previous) - size(recorded), line)
            return False

        usage = info.last_token_usage
        if last is None or minus(total, last) not in self.states:
            moved = minus(total, previous or ZERO)
            if previous is not None and min(moved) >= 0 and (stale or last in (None, ZERO)):
                # `last` was left as it was, as after an incomplete response.
                usage, last = as_usage(moved, like=info.total_token_usage), moved
            elif previous is not None:
                self.unexplained(size(moved) - size(last or ZERO), line)
        self.new_call(self.id_at(total), usage, last, line, time)
        return True

    def id_at(self, total: Counts) -> str:
        """Of the call that brought the total to this. A fork's replay of it has another time, and the same id."""
        return f"{self.thread_id}/{size(total)}" + (f"/{self.restarts}" if self.restarts else "")

    def add_unsound_snapshot(self, info: Info, last: Counts | None, line: int, time: str | None) -> bool:
        """With no total to go by, a snapshot is new if its last usage is."""
        if not self.records and (info.total_token_usage or len(self.states) > 1):
            self.evidence.problem("invalid_count", "total_token_usage does not hold counts of tokens", line)
            self.evidence.gap(self.thread_id, "running total is unreadable", line)
        recorded, self.recorded = self.recorded, None
        if last == ZERO or (last is not None and last == self.last):
            return False
        self.last = last
        if self.total is not None:
            self.total = plus(self.total, recorded or last or ZERO)
        if self.records:
            return False
        call_id = self.id_at(self.total) if self.total and last else f"{self.thread_id}/{time}/{size(last or ZERO)}"
        self.new_call(call_id, info.last_token_usage, last, line, time)
        return True

    @property
    def has_restarted(self) -> bool:
        """Whether the total has just begun again, as old versions' does on a resume."""
        return self.total == self.last and len(self.states) + self.restarts > 2

    def inherit(self, info: Info) -> None:
        """Take a snapshot as the state that the thread began with."""
        self.total, self.last = counts_of(info.total_token_usage), counts_of(info.last_token_usage)
        self.states.add(self.total or ZERO)

    def baseline(self, calls: list[Call]) -> Total | None:
        """What the running total holds besides these calls, which stdout's copy of it must not add again."""
        rest = plus(self.total or ZERO, self.recorded or ZERO)
        for call in calls:
            cached, written = call.cache_read_tokens or 0, call.cache_write_tokens or 0
            prompt = (call.input_tokens or call.unsplit_tokens or 0) + cached + written
            rest = minus(rest, (prompt, cached, written, call.output_tokens or 0, call.reasoning_tokens or 0))
        if min(rest) < 0 or rest == ZERO or rest[1] + rest[2] > rest[0]:
            return None
        total = Total(agent_id=self.thread_id, series=self.thread_id, baseline=True)
        add_usage(total, TokenUsage(*rest), rest, self.writer, self.evidence)
        return total

    def new_call(
        self,
        call_id: str,
        usage: TokenUsage | None,
        counts: Counts | None,
        line: int,
        time: str | None,
        model: str | None = None,
    ) -> Call:
        call = self.latest = Call(
            call_id=call_id,
            agent_id=self.thread_id,
            provider=self.provider,
            model=model or self.model,
            mode=self.mode,
            modifier=custom_terms(self.provider),
            timestamp=time,
            line=line,
            naive_tokens=counts[0] + counts[3] if counts else 0,
        )
        if usage is not None:
            add_usage(call, usage, counts, self.writer, self.evidence)
        call.cut = call.output_tokens is None or (usage is not None and usage.input_tokens == 0)
        self.evidence.calls.append(call)
        return call

    def repeat(self, call: Call | None, counts: Counts | None) -> None:
        if call and counts and (tokens := size(counts)):
            call.records += 1
            call.naive_tokens = (call.naive_tokens or 0) + tokens

    def unexplained(self, tokens: int, line: int) -> None:
        self.evidence.problem("disagreement", f"the running total is {tokens:+,} tokens off its calls", line)
        self.evidence.gap(self.thread_id, "running total and calls disagree", line)
