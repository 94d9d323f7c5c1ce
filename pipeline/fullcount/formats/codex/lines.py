"""The few fields of a rollout line that matter. Text is skipped, or left undecoded as `Raw`."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from fullcount.formats.kit.documents import ABSENT

TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")


class TokenUsage(Struct, gc=False, omit_defaults=True):
    input_tokens: Any = None
    cached_input_tokens: Any = None
    cache_write_input_tokens: Any = None
    output_tokens: Any = None
    reasoning_output_tokens: Any = None
    total_tokens: Any = None


class Info(Struct, gc=False):
    total_token_usage: TokenUsage | None = None
    last_token_usage: TokenUsage | None = None


class Item(Struct, gc=False):
    id: str | None = None
    type: str | None = None
    tool: str | None = None
    kind: Any = None
    status: Any = None
    agent_thread_id: str | None = None
    receiver_thread_ids: list[str] | None = None


class Settings(Struct, gc=False):
    model: str | None = None
    model_provider_id: str | None = None
    service_tier: str | None = None


class Payload(Struct, gc=False):
    type: str | None = None
    # response_item
    role: str | None = None
    name: str | None = None
    call_id: str | None = None
    arguments: Raw = ABSENT
    input: Raw = ABSENT
    action: Raw = ABSENT
    content: Raw = ABSENT
    output: Raw = ABSENT
    # event_msg
    turn_id: str | None = None
    item: Item | None = None
    info: Info | None = None
    thread_settings: Settings | None = None
    last_agent_message: Raw = ABSENT
    error: Any = None
    kind: Any = None
    event_id: str | None = None
    agent_thread_id: str | None = None
    new_thread_id: str | None = None
    # token_usage_record and turn_context
    thread_id: str | None = None
    response_id: str | None = None
    usage: TokenUsage | None = None
    model: str | None = None
    service_tier: str | None = None
    approvals_reviewer: Any = None
    realtime_active: Any = None
    # compacted
    message: Raw = ABSENT
    compaction_response_id: str | None = None
    # session_meta
    id: Any = None
    timestamp: Any = None
    source: Any = None
    cli_version: Any = None
    model_provider: str | None = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    history_base: Any = None
    subagent_history_start_ordinal: int | None = None


NO_PAYLOAD = Payload()


class Line(Struct, gc=False):
    type: str | None = None
    timestamp: str | None = None
    ordinal: int | None = None
    payload: Payload | None = None


DECODER = msgspec.json.Decoder(Line)
