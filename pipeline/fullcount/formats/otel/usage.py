"""What one span's counts mean. That is decided for its writer: the instrumentation, its version and the provider."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from fullcount.formats.evidence import Call, Evidence
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, known_tokens, prompt_tokens, set_hourly_writes
from fullcount.formats.kit.usage import PROVIDER
from fullcount.formats.otel.attributes import as_integer
from fullcount.formats.otel.billing import api_of
from fullcount.formats.otel.spans import EMBEDDINGS, Span
from fullcount.study import Writer

NO_SCOPE = "spans with no scope"
AI_SDK = re.compile(r"\bai/(\d[\d.]*)")
Key = tuple[str, str | None, str | None]


class Reading(NamedTuple):
    call: Call  # with no ids yet
    notes: Evidence  # the problems and gaps that its counts raise
    writer: Writer
    is_verified: bool
    unread: str | None  # an attribute with tokens that these counts may lack

    @property
    def tokens(self) -> int:
        return known_tokens(self.call) + self.call.output_floor

    @property
    def prompt(self) -> int:
        return prompt_tokens(self.call)

    @property
    def is_whole(self) -> bool:
        call = self.call
        kinds = call.input_tokens, call.cache_write_tokens, call.cache_read_tokens
        return call.output_tokens is not None and (call.unsplit_tokens is not None or None not in kinds)

    @property
    def quality(self) -> tuple[bool, ...]:
        """Sorts the spans of one request, of which the best gives its counts. The first item means exact."""
        call = self.call
        is_trusted = self.is_verified and not call.doubt and not self.notes.gaps and self.tokens > 0
        split = call.cache_read_tokens is not None, call.cache_write_tokens is not None
        return is_trusted and self.is_whole, is_trusted, self.is_whole, self.tokens > 0, *split


class Readings(dict[Span, Reading]):
    """Each span's counts as the four kinds."""

    def __init__(self, vouched: Sequence[Writer], spans: Iterable[Span]) -> None:
        self.vouched = vouched
        self.writers: dict[Key, tuple[Writer, bool]] = {}
        calls = [span for span in spans if span.kind == "call"]
        # One input that is smaller than its cache shows that none of this writer's inputs hold theirs.
        self.exclusive = {_key(span) for span in calls if _lacks_its_cache(span.values)}
        self.naming_finish = {span.scope for span in calls if "finish" in span.values}

    def __missing__(self, span: Span) -> Reading:
        key, values, notes = _key(span), span.values, Evidence()
        writer, is_verified = self._writer(key)
        call = Call(call_id="", agent_id="", file=span.file, line=span.line)
        unread = values.get("unread_count")
        if not is_verified and not writer.tokenizer and values.get("raw_counts", {}).get("prompt"):
            (writer, is_verified), values = self._writer((PROVIDER, None, None)), values["raw_counts"]
        elif key in self.exclusive and writer.input_holds_cache:
            writer = msgspec.structs.replace(writer, input_holds_cache=False, absent_cache="zero")
            call.doubt = f"the input counts of {writer.name} should hold the cache, and some do not"
        elif "unread_cache" in values and not ("cache_read" in values and "cache_write" in values):
            writer = msgspec.structs.replace(writer, absent_cache="unsplit")

        counts = _counts(span, values, writer, notes)
        if not writer.output_holds_reasoning and counts.reasoning is None and (counts.total or 0) > counts.tokens:
            call.doubt = "the total holds tokens of a kind that the span does not name"
        convert(call, counts, writer, notes)
        if call.cache_write_tokens and ("hourly" in span.values or "short_lived" in span.values):
            hourly = notes.count(span.values.get("hourly", 0), "the 1-hour cache count", span.line, span.file)
            set_hourly_writes(call, hourly)
        self[span] = reading = Reading(call, notes, writer, is_verified, unread)
        return reading

    def _writer(self, key: Key) -> tuple[Writer, bool]:
        if key not in self.writers:
            writer = writers.find(*key, vouched=self.vouched)
            self.writers[key] = writer, writers.doubt(writer.name, self.vouched) is None
        return self.writers[key]


def _key(span: Span) -> Key:
    """The name, version and provider to look up. A scope with two conventions has a name for each."""
    values, name, version = span.values, span.scope or NO_SCOPE, span.version or None
    if name == "ai" and str(values.get("operation")).startswith("ai."):
        named = AI_SDK.search(str(values.get("user_agent")))
        name, version = "Vercel AI SDK", named[1] if named else "6" if "uncached" in values else None
    elif name == "gen_ai" and span.resource.get("language") in ("nodejs", "webjs"):
        name, version = "Vercel AI SDK", "7"
    elif name.startswith("openlit.") and ("cache_read" in values or _is_embedding(span) or not span.has_usage):
        version = "1.45"  # it writes cache counts whenever it had the provider's usage, and else guesses
    elif "bedrock" in name and (str(values.get("method")).startswith("InvokeModel") or "_response_stream" in span.name):
        name += " (InvokeModel)"
    elif name.endswith("litellm") and values.get("streamed") in (True, "True") and "cache_read" not in values:
        name += " (a stream with no cache count)"  # it counts with a tokenizer where a stream brought no usage
    return name, version, api_of(span)


def _is_embedding(span: Span) -> bool:
    values = span.values
    return values.get("operation") in EMBEDDINGS or "embed" in str(values.get("model") or values.get("requested_model"))


def _is_streamed(values: dict[str, Any]) -> bool:
    if "streamed" in values:
        return values["streamed"] in (True, "True")
    # OpenLLMetry does not flag `messages.stream()`, but only for a stream does it write the model after the counts.
    return [name for name in values if name in ("output", "model")] == ["output", "model"]


def _lacks_its_cache(values: dict[str, Any]) -> bool:
    prompt, output, read, write, total = (
        count if type(count := as_integer(values.get(name))) is int else 0
        for name in ("prompt", "output", "cache_read", "cache_write", "total")
    )
    return 0 < prompt < read + write and total != prompt + read + write + output  # else its own total says so


def _counts(span: Span, values: dict[str, Any], writer: Writer, notes: Evidence) -> Counts:
    found = {
        name: notes.count(as_integer(values[name]), f"the {name} count", span.line, span.file)
        for name in Counts._fields
        if name in values
    }
    has_bad_cache_count = notes.problems and None in (found.get("cache_read", 0), found.get("cache_write", 0))
    if has_bad_cache_count and writer.absent_cache == "zero":  # a bad count must not pass for an absent one
        found["prompt"] = None
    if _is_embedding(span):
        found = {"cache_read": 0, "cache_write": 0, "output": 0, "reasoning": 0} | found
    if span.scope == "pydantic-ai" and found.get("prompt") and "unread_cache" not in values:
        found = {"cache_read": 0} | found  # it omits a zero, even in the versions that do not know of cache writes
    counts = Counts(**found)
    if not writer.input_holds_cache and counts.total == counts.tokens:
        counts = counts._replace(total=None)  # the writer's own sum, which says nothing of the cache
    if writer.output_excess and counts.output and _is_streamed(values):
        excess = writer.output_excess
        counts = counts._replace(output=counts.output - excess, total=counts.total and counts.total - excess)
    return counts
