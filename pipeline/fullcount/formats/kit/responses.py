"""A provider's whole response, bare or as a line of a batch's results, as calls.

add_response(evidence, value, agent_id, fallback_id)     appends its calls and returns the main one
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from fullcount.formats.evidence import Call, Evidence, amount, iso_time
from fullcount.formats.kit.fields import mapping, objects, seconds, text, unique_id
from fullcount.formats.kit.terms import add_terms
from fullcount.formats.kit.usage import Api, add_usage, api_of, steps_apart
from fullcount.study import Writer

OPENAI_OBJECTS = ("chat.completion", "chat.completion.chunk", "text_completion", "response", "response.compaction")
TOOL_BLOCKS = ("tool_use", "function_call", "custom_tool_call")
CLIENT_TOOLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")  # these have no name
CHARGED_TOOLS = ("file_search_call", "code_interpreter_call", "image_generation_call")


class Response(NamedTuple):
    api: Api
    body: dict[str, Any]
    batch: bool = False

    @property
    def usage(self) -> dict[str, Any]:
        return mapping(self.field("usage", "usageMetadata", "usage_metadata"))

    @property
    def id(self) -> str | None:
        request = mapping(self.body.get("ResponseMetadata")).get("RequestId")
        return text(self.field("id", "responseId", "response_id") or request)

    def field(self, *names: str) -> Any:
        return next(filter(None, map(self.body.get, names)), None)


def find(value: object) -> Response | None:
    """The response that `value` is, or that it holds as a batch's result or a stream's event."""
    outer = mapping(value)
    if api := _api(outer):
        return Response(api, outer)
    response = mapping(outer.get("response"))
    if "custom_id" in outer or "recordId" in outer:  # OpenAI's, Anthropic's and Bedrock's batches
        body = mapping(response.get("body") or mapping(outer.get("result")).get("message") or outer.get("modelOutput"))
        return Response(api, body, batch=True) if (api := _api(body)) else None
    if _api(response) == "google" and ("key" in outer or "processed_time" in outer):
        return Response("google", response, batch=True)
    if str(outer.get("type")).startswith("response.") and _api(response):
        return Response("openai", response)
    return None


def _api(body: dict[str, Any]) -> Api | None:
    if body.get("object") in OPENAI_OBJECTS or ("choices" in body and "usage" in body):
        return "openai"
    if body.get("object") == "list" and api_of(body.get("usage")):  # embeddings
        return "openai"
    if body.get("type") == "message" and "usage" in body and "stop_reason" in body:
        return "anthropic"
    if api_of(body.get("usageMetadata") or body.get("usage_metadata")) == "google":
        return "google"
    if "candidates" in body and not body.keys().isdisjoint(("modelVersion", "model_version", "responseId")):
        return "google"
    return "bedrock" if "stopReason" in body and "output" in body else None


def add_response(
    evidence: Evidence,
    value: object,
    agent_id: str,
    fallback_id: str,
    *,
    line: int | None = None,
    writer: Writer | None = None,
) -> Call | None:
    """`value` is a response, an object with a provider's `usage`, or that usage alone; for anything else, None.

    `fallback_id` names the call unless the provider's id does, and must differ from call to call. The seller is left
    to the caller, except Bedrock: many sell through another's API.
    """
    response = value if isinstance(value, Response) else find(value) or _around_usage(mapping(value))
    if response is None:
        return None
    usage, given = response.usage, response.id or ""
    created = response.field("created", "created_at", "createTime", "create_time")
    model = text(response.field("model", "modelVersion", "model_version", "modelId"))
    call = Call(
        call_id=unique_id(given) or fallback_id,
        agent_id=agent_id,
        line=line,
        model=model and model.removeprefix("models/"),
        timestamp=iso_time(amount(created) or seconds(created)),
        tools="\n".join(tool_names(response)) or None,
    )
    if response.api == "bedrock" or given.startswith("msg_bdrk_"):
        call.provider = "bedrock"
    elif given.startswith("msg_vrtx_"):
        call.provider = "vertex"
    elif given.startswith("gen-") and "provider" in response.body:
        call.provider = "openrouter"
    elif "prompt_filter_results" in response.body:
        call.provider = "azure"
    blank = msgspec.structs.replace(call, tools=None)
    if response.body.get("object") == "list":
        usage = {"completion_tokens": 0} | usage
    # Anthropic's usage leaves out a cache that was not used, and then looks like anyone's.
    api: Api | None = "anthropic" if response.api == "anthropic" and "prompt_tokens" not in usage else None
    if tier := _tier(response):
        usage = usage | {"service_tier": tier}
    if not add_usage(call, usage, evidence, writer, api):
        add_terms(call, usage)
    _add_charged_tools(call, response.body)
    evidence.calls.append(call)
    for index, step in steps_apart(usage):
        kind = "declined" if step["type"] == "message" else (text(step["type"]) or "step")[:40]
        extra = msgspec.structs.replace(blank, call_id=f"{call.call_id}:{kind}:{index}", mode=call.mode)
        extra.role = None if kind == "declined" else "side"
        extra.model, extra.modifier = text(step.get("model")) or call.model, call.modifier
        add_usage(extra, step, evidence, writer, "anthropic")
        evidence.calls.append(extra)
    return call


def _around_usage(value: dict[str, Any]) -> Response | None:
    for body in (value, {"usage": value}):
        if api := api_of(Response("openai", body).usage):
            return Response("openai" if api == "bedrock" else api, body)  # others use Bedrock's field names too
    return None


def _tier(response: Response) -> object:
    """The service tier, where the response states it outside its usage."""
    body = response.body
    return "batch" if response.batch else body.get("service_tier") or mapping(body.get("serviceTier")).get("type")


def _add_charged_tools(call: Call, body: dict[str, Any]) -> None:
    items = objects(body.get("output"))
    searches = [item for item in items if item.get("type") == "web_search_call"]
    call.web_searches += sum(mapping(item.get("action")).get("type") in (None, "search") for item in searches)
    candidates = objects(body.get("candidates"))
    grounded = any(part.get("groundingMetadata") or part.get("grounding_metadata") for part in candidates)
    if grounded or any(item.get("type") in CHARGED_TOOLS for item in items):
        call.modifier = "the provider's own tools"


def tool_names(response: Response) -> list[str]:
    """Of the tools that the reply asks the client to run."""
    return [name for use in _tool_uses(response.body) if (name := text(mapping(use).get("name")))]


def _tool_uses(body: dict[str, Any]) -> Iterator[object]:
    for choice in objects(body.get("choices")):
        for use in objects(mapping(choice.get("message") or choice.get("delta")).get("tool_calls")):
            yield use.get("function") or use.get("custom")
    for block in objects(body.get("content")) + objects(body.get("output")):
        if block.get("type") in (*TOOL_BLOCKS, *CLIENT_TOOLS):
            yield {"name": block["type"].removesuffix("_call")} | block
    for candidate in objects(body.get("candidates")):
        for part in objects(mapping(candidate.get("content")).get("parts")):
            yield part.get("functionCall") or part.get("function_call")
    if isinstance(output := body.get("output"), dict):  # Bedrock's
        for block in objects(mapping(output.get("message")).get("content")):
            yield block.get("toolUse")
