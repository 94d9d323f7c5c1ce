"""Providers' own responses, saved one to a line or to a file, and the results of their batch APIs."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from itertools import groupby
from typing import Any

from fullcount.formats.evidence import Agent, Call, Evidence, Gap, Total
from fullcount.formats.kit import responses
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.documents import OBJECT
from fullcount.formats.kit.failures import CUT_OFF, MAY_BE_BILLED, STATUS, was_free
from fullcount.formats.kit.fields import digest, mapping, objects, text, unique_id, whole
from fullcount.formats.kit.gaps import LATE_START, broken_line
from fullcount.formats.kit.relayed import records, unnamed_session
from fullcount.formats.kit.signs import has_any
from fullcount.formats.kit.usage import PROVIDER, read_counts
from fullcount.formats.source import Source

WORDS = (b'"object"', b'"choices"', b'"msg_', b'"stop_reason"', b'"stopReason"', b'"candidates"', b'"usageMetadata"')
WORDS_OF_BATCHES = (b'"custom_id"', b'"recordId"')
RECORD_START = re.compile(r"[\s\[,]*(?=\{)")
LONG_RESPONSE = re.compile(
    r'\{\s*(?:"id": ?"(?:chatcmpl-|resp_|gen-|batch_req_|msg_\w+",\s*"(?:type": ?"message|content": ?\[|container"))'
    r'|"candidates": ?\[\s*\{\s*"content"|"custom_id": ?"[^"]*",\s*"result"'
    r'|"object": ?"list",\s*"data".{0,99}"embedding")',
    re.DOTALL,
)
FIRST_VALUE = json.JSONDecoder().raw_decode  # msgspec cannot stop at a value's end
TIMEOUT = re.compile(r"time.?out|timed out|deadline|disconnect", re.IGNORECASE)
# What a body calls a refusal. A server's own error is none: without its HTTP status, it may have come in mid-stream.
REFUSAL = re.compile(
    r"rate_limit|invalid_(?:request|api_key)|context_length_exceeded|request_too_large"
    r"|(?:authentication|permission|billing|not_found)_error"
)
# A response as Python prints it, or one that never came.
PRINTED = re.compile(rb"""\bid(?:=|': )'([^']+)'.*_tokens(?:=|': )\d|usage_metadata=|^(?:null|None|\[\])$""")
CHUNK = "chat.completion.chunk"
FIRST_RECORDS = 20  # failed requests may come before the first response


def recognises(source: Source) -> bool:
    entry = source.options.table
    if (entry and entry.columns) or not has_any(source.head, WORDS + WORDS_OF_BATCHES):
        return False
    head, position = source.head.decode(errors="replace"), 0
    for _ in range(FIRST_RECORDS):
        if not (start := RECORD_START.match(head, position)):
            break
        try:
            record, position = FIRST_VALUE(head, start.end())
        except (ValueError, RecursionError):  # longer than the head, or cut
            return LONG_RESPONSE.match(head, start.end()) is not None
        if responses.find(record) or _is_from_filter(record) or (_batch_id(record) and _error(record)):
            return True
        if not (_error(record) or _is_request(record)):
            break
    return False


def read(source: Source, evidence: Evidence) -> None:
    evidence.writer = PROVIDER
    log = Log(source, evidence)
    try:
        for line, record in records(source, OBJECT, partial(broken_line, evidence)):
            log.add(line, record)
        if evidence.problems or source.unwrapped_head:
            _add_text(source, evidence)
    finally:
        log.close()


def _add_text(source: Source, evidence: Evidence) -> None:
    """What a program printed between its records may be all that is left of a call."""
    for is_record, pieces in groupby(source.pieces(), lambda piece: piece.is_record and piece.text.startswith(b"{")):
        failed = None  # a traceback names its cause several times
        for piece in () if is_record else pieces:
            if printed := PRINTED.search(piece.text):
                gap = evidence.gap(None, "a response is not saved as JSON", piece.line)
                gap.unless_call = printed[1].decode(errors="replace") if printed[1] else None
            elif not failed and CUT_OFF.search(piece.text):
                failed = evidence.gap(None, MAY_BE_BILLED, piece.line)


@dataclass
class Expected:
    """The lines of records that call for a response: saved requests, and what Azure's content filter reports."""

    requests: list[int] = field(default_factory=list)
    answers: int = 0
    after_error: bool = False
    has_filter: bool = False
    awaited: list[int] = field(default_factory=list)  # streams that the filter has shown, with no piece yet
    blocked: list[int] = field(default_factory=list)  # replies that it stopped: billed, and left with no counts

    def add_request(self, line: int) -> None:
        self.requests.append(line)
        self.after_error = False

    def add_answer(self, *, is_stream: bool, is_copy: bool, is_error: bool) -> None:
        """A copy answers no request that comes later. What follows an error may be a retry of the same request."""
        if not self.after_error and (not is_copy or self.answers < len(self.requests)):
            self.answers += 1
        self.after_error = is_error
        if is_stream:
            del self.awaited[-1:]

    def add_filter_record(self, line: int, choices: list[dict[str, Any]], *, has_stream: bool) -> None:
        self.has_filter = True
        if not choices or not (has_stream or self.awaited):  # only the record on the prompt has no choices
            self.awaited.append(line)
        if any(choice.get("finish_reason") for choice in choices):
            self.blocked.append(line)

    def unanswered(self, uncounted_streams: int) -> list[int]:
        """One call may stand in each list, so the longest is taken and not their sum."""
        return max(self.requests[self.answers :], self.awaited, self.blocked[uncounted_streams:], key=len)


class Log:
    """A request of a batch is a session of its own. The other responses are one session, named "" until the end."""

    def __init__(self, source: Source, evidence: Evidence) -> None:
        self.source, self.evidence = source, evidence
        self.agents: dict[str, Agent] = {}
        self.streams: dict[str | None, Call] = {}  # by the response's id: its latest piece
        self.continued: dict[str, int] = {}  # the responses that others go on from, each with such a line
        self.openings: dict[str, bool] = {}  # by the id of each streamed response: whether its first piece is here
        self.counted: set[str | None] = set()  # the ids of the responses that have counts
        self.expected = Expected()
        self.superseded: set[int] = set()
        self.alike: Counter[str] = Counter()

    def add(self, line: int, record: dict[str, Any]) -> None:
        if _is_from_filter(record):
            self._agent(None, line)
            self.expected.add_filter_record(line, objects(record["choices"]), has_stream=bool(self.streams))
            return
        response = responses.find(record)
        error = None if response else _error(record)
        if is_request := not response and _is_request(record):
            self.expected.add_request(line)
        if not (response or error):
            if not (is_request or str(record.get("type")).startswith("response.")):
                self.evidence.problem("unrecognised", "a record that is no provider's response", line)
                self.evidence.gap(None, "unreadable line", line)
            return
        request = _batch_id(record)
        agent = self._agent(request, line)
        is_copy = bool(response and response.id in self.counted and unique_id(response.id))
        is_later_piece = response and response.id in self.streams and not (is_copy and _opens_a_stream(record))
        if not is_later_piece:
            self.expected.add_answer(is_stream=record.get("object") == CHUNK, is_copy=is_copy, is_error=not response)
        if response:
            call = self._call(response, agent, line)
            if unique_id(response.id) and (record.get("object") == CHUNK or "sequence_number" in record):
                self.openings[call.call_id] = self.openings.get(call.call_id) or _opens_a_stream(record)
            if not request and (previous := unique_id(response.body.get("previous_response_id"))):
                self.continued.setdefault(previous, line)
            agent.finished, agent.ending = bool(request) or not (call.tools or call.cut), None
        elif _was_free(error, record):
            agent.finished, agent.ending = True, "provider_error"
            self.evidence.totals.append(zero_total(agent.agent_id))
        else:
            self._add_cut_call(agent.agent_id, line)

    def _add_cut_call(self, agent_id: str, line: int) -> None:
        call_id = digest(self.source.label, len(self.evidence.calls))
        self.evidence.calls.append(Call(call_id=call_id, agent_id=agent_id, cut=True, line=line))

    def _agent(self, request: str | None, line: int) -> Agent:
        name = f"batch:{request}:{digest(self.source.label)}" if request else ""
        if name not in self.agents:
            self.agents[name] = agent = Agent(agent_id=name, line=line)
            if request and "instance" not in self.source.options.placed:
                agent.instance, agent.batch = request, self.source.label
        return self.agents[name]

    def _call(self, response: responses.Response, agent: Agent, line: int) -> Call:
        """A stream is one call, with all its pieces' tools and the counts of the last that has any."""
        name, is_piece = response.id, _is_piece(response)
        call = earlier = self.streams.pop(name, None)
        if has_counts := _has_counts(response.usage):
            self.counted.add(name)
        if call is None or has_counts:
            call = responses.add_response(self.evidence, response, agent.agent_id, self._call_id(response), line=line)
            assert call is not None
            call.reusable_id = True
            if is_piece and self.expected.has_filter:
                call.provider = call.provider or "azure"
            if is_piece and response.api == "google":  # each piece has the counts so far
                call.mark_cut()
        if earlier:
            call.tools = "\n".join(filter(None, (earlier.tools, *responses.tool_names(response)))) or None
            if call is not earlier:
                self.superseded.add(id(earlier))
        if is_piece:
            self.streams[name] = call
        return call

    def _call_id(self, response: responses.Response) -> str:
        if name := unique_id(response.id):
            return name
        # With neither an id nor a time, equal responses in two files need not be copies.
        content = digest(response.body, None if response.id or response.field("created") else self.source.label)
        self.alike[content] += 1
        return f"{content}:{self.alike[content]}"

    def close(self) -> None:
        evidence = self.evidence
        for line in self.expected.unanswered(len(self.streams.keys() - self.counted)):
            self._add_cut_call(self._agent(None, line).agent_id, line)
        evidence.calls[:] = [call for call in evidence.calls if id(call) not in self.superseded]
        saved = {call.call_id for call in evidence.calls}
        for previous, line in self.continued.items():
            if previous not in saved:
                evidence.gap("", "a response goes on from one that is not saved", line).unless_call = previous
        # A program may save only each stream's last piece, so it takes another stream to show that a start is lost.
        if any(self.openings.values()) and self.openings.get((start := evidence.calls[0]).call_id) is False:
            evidence.gap("", LATE_START, start.line, unit="run").via_call = start.call_id
        if unnamed := self.agents.get(""):
            first = evidence.calls[0].call_id if evidence.calls else self.source.label
            unnamed.agent_id = unnamed_session(self.source, first, len(evidence.calls) + len(evidence.totals))
            rows: list[Call | Total | Gap] = [*evidence.calls, *evidence.totals, *evidence.gaps]
            for row in rows:
                row.agent_id = unnamed.agent_id if row.agent_id == "" else row.agent_id
        model = next((call.model for call in evidence.calls), None)
        for agent in self.agents.values():
            agent.variant = model if agent.instance else None
            evidence.agents.append(agent)
        if any(agent.instance for agent in evidence.agents) and any(gap.agent_id is None for gap in evidence.gaps):
            evidence.gaps[:] = [gap for gap in evidence.gaps if gap.agent_id]  # the line was another request's
            evidence.problem("unplaced", "a result of the batch is unreadable")


def _has_counts(usage: dict[str, Any]) -> bool:
    return bool(usage) and any(read_counts(usage, lambda count, _: whole(count)))


def _is_piece(response: responses.Response) -> bool:
    """Of a stream."""
    body = response.body
    if candidates := objects(body.get("candidates")):
        return not any(part.get("finishReason") or part.get("finish_reason") for part in candidates)
    return body.get("object") == CHUNK or body.get("status") in ("queued", "in_progress")


def _is_from_filter(record: dict[str, Any]) -> bool:
    """Azure's content filter puts its findings among a stream's chunks, with no id and no counts."""
    return record.get("object") == "" and "choices" in record and not (record.get("id") or record.get("usage"))


def _opens_a_stream(record: dict[str, Any]) -> bool:
    deltas = (mapping(choice.get("delta")) for choice in objects(record.get("choices")))
    return record.get("type") == "response.created" or any(delta.get("role") for delta in deltas)


def _batch_id(record: dict[str, Any]) -> str | None:
    is_geminis = "key" in record and ("response" in record or "error" in record)
    return text(record.get("custom_id") or record.get("recordId") or (record["key"] if is_geminis else None))


def _error(record: dict[str, Any]) -> object:
    result = mapping(record.get("result"))
    if "custom_id" in record and result.get("type") in ("errored", "canceled", "expired"):
        return result
    error = record.get("error") or mapping(mapping(record.get("response")).get("body")).get("error")
    if mapping(error) or _batch_id(record):
        return mapping(error)
    is_bare = record.keys() >= {"message", "code"}  # OpenAI's client takes an error out of its wrapper
    return text(error) or (record if is_bare else None)


def _was_free(error: object, record: dict[str, Any]) -> bool:
    """A batch does not bill what failed, was cancelled or expired. Elsewhere the error must show a refusal."""
    said = f"{error} {record.get('message')}"
    if TIMEOUT.search(said) or CUT_OFF.search(str(record).encode(errors="replace")) or record.get("usage"):
        return False
    stated = (str(part.get(name)) for part in (record, mapping(error)) for name in ("status_code", "status", "code"))
    status = next((int(code) for code in stated if re.fullmatch("[2-5][0-9]{2}", code)), None)
    is_refusal = _batch_id(record) or (REFUSAL.search(said) and not STATUS.search(said))
    return was_free(said, status or (HTTPStatus.BAD_REQUEST.value if is_refusal else None))


def _is_request(record: dict[str, Any]) -> bool:
    has_prompt = not record.keys().isdisjoint(("messages", "input", "contents"))
    return has_prompt and "model" in record and "usage" not in record
