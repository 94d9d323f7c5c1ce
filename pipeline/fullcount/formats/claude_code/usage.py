"""The API's usage object as a call."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from fullcount.common.limits import COUNT
from fullcount.formats.claude_code.sellers import NO_REGION
from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.source import UNDECODABLE

Count = Annotated[int, Meta(ge=0, le=COUNT)]
COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
OTHER_CACHE_COUNT = re.compile(r"(?!cache_(creation|read)_input_tokens$)\w*cache\w*", re.IGNORECASE)
STANDARD_TIERS = (None, "", "standard", "standard_only", "default", "auto")
UNREADABLE_MODE = "unreadable"  # no rate has this mode, so the call is unpriced
EXTRA_CALLS = ("advisor_message", "compaction")
FALLBACK = "fallback_message"
DECLINED_ID = ":declined:"


class CacheCreation(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None


class ServerTools(Struct, gc=False):
    web_search_requests: Count = 0


class OutputDetails(Struct, gc=False):
    thinking_tokens: Count | None = None


class Iteration(Struct, gc=False):
    type: str | None = None
    model: str | None = None


class ApiUsage(Struct, gc=False):
    input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    output_tokens: Count | None = None
    server_tool_use: ServerTools | None = None
    service_tier: str | None = None
    cache_creation: CacheCreation | None = None
    inference_geo: str | None = None
    iterations: tuple[Iteration, ...] | None = None
    speed: str | None = None
    output_tokens_details: OutputDetails | None = None


class AllZero(ApiUsage, gc=False):
    """The client booked nothing for a real reply, so its totals lack that reply too."""


class RawIterations(Struct):
    iterations: list[Raw]


decode_usage = msgspec.json.Decoder(ApiUsage).decode


def read_usage(raw: Raw, line: int, evidence: Evidence) -> ApiUsage:
    """What can be trusted of a usage object."""
    try:
        usage = decode_usage(raw)
    except UNDECODABLE:
        usage = None
    if (
        usage
        and usage.input_tokens
        and usage.cache_creation_input_tokens is not None
        and usage.cache_read_input_tokens is not None
    ):
        return usage
    try:
        fields = msgspec.json.decode(raw)
    except UNDECODABLE:
        fields = None
    if not isinstance(fields, dict):
        if len(raw) and bytes(raw) != b"null":
            evidence.problem("invalid_count", "usage is not an object", line)
        return ApiUsage()
    usage = usage or _field_by_field(fields, line, evidence)
    if "input_tokens" in fields and not any(
        type(count) is int and count and OTHER_CACHE_COUNT.fullmatch(name) for name, count in fields.items()
    ):
        # Many gateways have no cache, or one that is written for nothing. Whoever counts writes counts reads too.
        split, written, read = map(fields.get, ("cache_creation", *COUNTS[1:3]))
        if written is None and not (isinstance(split, dict) and any(split.values())):
            usage.cache_creation_input_tokens = 0
        if read is None and written is None and split is None:
            usage.cache_read_input_tokens = 0
    if usage.input_tokens == usage.cache_creation_input_tokens == usage.cache_read_input_tokens == 0:
        return AllZero(output_tokens=usage.output_tokens or None)  # no real prompt is empty
    return usage


def _field_by_field(fields: dict[str, Any], line: int, evidence: Evidence) -> ApiUsage:
    usage, billing_is_unreadable = ApiUsage(), False
    for name in (name for name in ApiUsage.__struct_fields__ if name in fields and name not in COUNTS):
        try:
            setattr(usage, name, getattr(msgspec.convert({name: fields[name]}, ApiUsage), name))
        except msgspec.ValidationError as error:
            evidence.problem("invalid_count", str(error), line)
            if name == "iterations":  # it may have held a whole further call
                fields["output_tokens"] = None
            elif name == "cache_creation":
                usage.cache_creation = CacheCreation()  # the writes' lifetime is unknown, not 5 minutes
            elif name != "output_tokens_details":
                billing_is_unreadable = True
    if billing_is_unreadable:
        usage.speed = UNREADABLE_MODE
    for name in COUNTS:
        setattr(usage, name, evidence.count(fields.get(name), name, line))
    return usage


def as_call(
    usage: ApiUsage, final: bool, call_id: str, agent_id: str, line: int, model: str | None, time: str | None
) -> Call:
    """Unless the usage is `final`, its output is a placeholder."""
    fresh, output = usage.input_tokens, usage.output_tokens
    written, read = usage.cache_creation_input_tokens, usage.cache_read_input_tokens
    # Python passes up to 15 keywords without building a dictionary, which is twice as fast.
    call = Call(
        line=line,
        model=model,
        input_tokens=fresh,
        cache_write_tokens=written,
        cache_read_tokens=read,
        output_tokens=output if final else None,
        # Clients that report no split ask only for the 5-minute cache.
        cache_write_1h_tokens=usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else 0,
        reasoning_tokens=usage.output_tokens_details.thinking_tokens if usage.output_tokens_details and final else None,
        web_searches=usage.server_tool_use.web_search_requests if usage.server_tool_use else 0,
        timestamp=time,
        call_id=call_id,
        agent_id=agent_id,
        cut=type(usage) is AllZero,
        output_floor=0 if final else output or 0,
        naive_tokens=(fresh or 0) + (written or 0) + (read or 0) + (output or 0),
    )
    if usage.speed and usage.speed != "standard":
        call.mode = usage.speed
    elif usage.service_tier not in STANDARD_TIERS:
        call.mode = usage.service_tier
    if usage.inference_geo not in NO_REGION:
        call.modifier = f"region:{usage.inference_geo}"
    return call


def apply_iterations(call: Call, usage: ApiUsage, raw: Raw, line: int, evidence: Evidence) -> list[Call]:
    """The calls that the top-level counts leave out: an advisor's, a compaction, and a declined attempt.

    Where a fallback model served the response, `call` becomes that model's attempt.
    """
    iterations = usage.iterations or ()
    details = msgspec.json.decode(raw, type=RawIterations).iterations
    served_by = next((iteration.model for iteration in iterations if iteration.type == FALLBACK), None)
    calls, serving = [], []
    for index, (iteration, detail) in enumerate(zip(iterations, details, strict=True)):
        if iteration.type not in EXTRA_CALLS and served_by is None:
            continue
        call_id, counts = f"{call.call_id}:{iteration.type}:{index}", read_usage(detail, line, evidence)
        part = as_call(counts, True, call_id, call.agent_id, line, iteration.model, call.timestamp)
        part.provider, part.modifier = call.provider, call.modifier
        if iteration.type == "compaction":
            part.role, part.model = "side", iteration.model or call.model
        if iteration.type in EXTRA_CALLS:
            calls.append(part)
        elif iteration.model == served_by:
            serving.append(part)
        elif part.output_tokens != 0:  # an attempt that is declined before any output is not billed
            part.call_id, part.mode = f"{call.call_id}{DECLINED_ID}{index}", call.mode
            calls.append(part)
    if served_by:
        call.model = served_by
    if len(serving) == 1:  # where the stream began under the first model, its counts may linger at the top level
        for kind in ("input_tokens", "cache_write_tokens", "cache_read_tokens"):
            setattr(call, kind, getattr(serving[0], kind))
    return calls
