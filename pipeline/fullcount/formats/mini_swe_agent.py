"""mini-swe-agent: one JSON document per run, in `<arm>/<instance>/<instance>.traj.json` for a batch."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.evidence import Agent, Call, Evidence, Gap, amount, iso_time
from fullcount.formats.kit.counts import Counts, add_call, add_hourly_writes, zero_if_absent, zero_total
from fullcount.formats.kit.eval_harness import (
    UNIQUE_ID_LENGTH,
    billing_mode,
    parse,
    provider_and_model,
    rejected,
    variant,
)
from fullcount.formats.kit.fields import digest, mapping, text
from fullcount.source import UNDECODABLE, Source

TRAJECTORY = re.compile(rb'\A\s*\{\s*"info":\s*\{.*"(?:mini_version|api_calls)":', re.DOTALL)
FORMAT = re.compile(rb'"trajectory_format":\s*"mini-swe-agent')
PREDICTIONS = re.compile(rb'\A\s*\{\s*"[^"]*":\s*\{\s*"model_name_or_path":')
SUFFIX = ".traj.json"


class Response(Struct, gc=False):
    id: Any = None
    model: Any = None
    created: Any = None
    usage: Any = None
    service_tier: Any = None


class Extra(Struct, gc=False):
    response: Response | str | None = None  # a string where it could not be serialised
    cost: Any = None
    timestamp: Any = None


class Message(Response, gc=False):
    """With the Responses API, the message is the response itself."""

    role: Any = None
    object: Any = None
    extra: Extra | None = None


class Model(Struct):
    model_name: str | None = None


class Config(Struct):
    model: Model | None = None


class Info(Struct):
    model_stats: dict[str, Any] = {}
    config: Config | None = None
    exit_status: str | None = None
    exception_str: str | None = None


class Trajectory(Struct):
    info: Info
    messages: list[Message]
    instance_id: str | int | None = None


TRAJECTORY_DECODER = msgspec.json.Decoder(Trajectory)
PREDICTIONS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


TRUSTING = True


def recognises(source: Source) -> bool:
    return _is_trajectory(source) or _is_predictions(source) or _is_bookkeeping(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_trajectory(source):
        _read_trajectory(source, evidence)
    elif _is_predictions(source):
        _read_predictions(source, evidence)


def _is_trajectory(source: Source) -> bool:
    # The format's name comes last in the file, and before version 2 a patch of any length comes first.
    head = source.head
    by_name = source.name.endswith(SUFFIX) and (b'"info":' in head or not head)
    return by_name or bool(TRAJECTORY.match(head) or FORMAT.search(head))


def _is_predictions(source: Source) -> bool:
    return source.name == "preds.json" and bool(PREDICTIONS.match(source.head))


def _is_bookkeeping(source: Source) -> bool:
    return source.name == "minisweagent.log" or source.head.startswith(b"instances_by_exit_status:")


def _read_predictions(source: Source, evidence: Evidence) -> None:
    """A batch lists every instance that it ran, which shows whose trajectory is gone."""
    batch = source.parent
    instances = [name for name in parse(PREDICTIONS_DECODER, source.read()) if not name.startswith("/")]
    absent = [name for name in instances if not (batch.find(f"{name}/{name}{SUFFIX}") or batch.find(name + SUFFIX))]
    if len(absent) < len(instances):
        for name in absent:
            agent_id = f"mini-swe-agent:{batch.name}/{name}"
            evidence.agents.append(Agent(agent_id=agent_id, logged=False, arm=batch.name, instance=name))


def _read_trajectory(source: Source, evidence: Evidence) -> None:
    content = source.read()
    try:
        run = parse(TRAJECTORY_DECODER, content)
    except UNDECODABLE:  # placed, so that the file is a gap in the right run
        evidence.agents.append(_agent(source, None, None, content))
        raise
    info = run.info
    provider, model = provider_and_model(info.config.model.model_name if info.config and info.config.model else None)
    answers = [(message, response) for message in run.messages if (response := _response(message))]
    ids = _call_ids([response for _, response in answers])
    agent = _agent(source, run.instance_id, ids[0] if ids else None, content)
    evidence.agents.append(agent)
    for (message, response), call_id in zip(answers, ids, strict=True):
        extra = message.extra or Extra()
        call = Call(
            call_id=call_id or f"{agent.agent_id}/{len(evidence.calls)}",
            agent_id=agent.agent_id,
            provider=provider,
            model=text(response.model) or model,
            mode=billing_mode(response.service_tier),
            timestamp=iso_time(amount(extra.timestamp) or amount(response.created)),
            cost_reported_usd=amount(extra.cost) or None,
        )
        _add_response(evidence, call, mapping(response.usage))

    times = sorted(filter(None, (amount(message.extra.timestamp) for message in run.messages if message.extra)))
    created = amount(answers[0][1].created) if answers else None
    if times:
        agent.started, agent.ended = iso_time(min(times[0], created or times[0])), iso_time(times[-1])
    agent.finished = bool(info.exit_status)
    agent.variant = variant(model)
    if "instance" not in source.options.placed:
        agent.batch = f"{iso_time(created) or agent.started} {agent.agent_id}"
    _check_call_count(evidence, agent.agent_id, info, len({call.call_id for call in evidence.calls}))


def _agent(source: Source, instance_id: str | int | None, first_call: str | None, content: bytes) -> Agent:
    folder, stem = source.parent, source.name.removesuffix(SUFFIX)
    arm = instance = None
    if instance_id is not None or folder.name == stem:
        instance = stem if instance_id is None else str(instance_id)
        arm = (folder.parent if folder.name in (stem, instance) else folder).name
    # A copy saved one step later, or laid out differently, is still this run.
    identity = digest(first_call, instance) if first_call else digest(content or source.label)
    return Agent(agent_id=f"mini-swe-agent:{identity}", name="mini-swe-agent", arm=arm, instance=instance)


def _response(message: Message) -> Response | None:
    """A reply that broke the format was billed all the same, and is kept on the user message that complains."""
    stored = message.extra.response if message.extra else None
    if isinstance(stored, Response):
        return stored
    if message.object == "response" or message.usage is not None:
        return message
    return Response() if stored is not None or message.role == "assistant" else None


def _call_ids(responses: list[Response]) -> list[str | None]:
    """The provider's id, which other logs of the call share, unless the server may give it to other calls too."""
    first: dict[str | None, Response] = {}
    reused = set()
    for response in responses:
        earlier = first.setdefault(text(response.id), response)
        if (earlier.created, earlier.usage) != (response.created, response.usage):
            reused.add(text(response.id))

    def call_id(response: Response) -> str | None:
        name = text(response.id) or ""
        if len(name) >= UNIQUE_ID_LENGTH and name not in reused:
            return name
        return digest(response.id, response.created, response.usage) if response.created else None

    return list(map(call_id, responses))


def _add_response(evidence: Evidence, call: Call, usage: dict[str, Any]) -> None:
    prompt, output = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    cache, thinking = mapping(usage.get(f"{prompt}_tokens_details")), mapping(usage.get(f"{output}_tokens_details"))
    stated_write = cache.get("cache_write_tokens") or cache.get("cache_creation_tokens")
    write = stated_write or usage.get("cache_creation_input_tokens")
    counts = Counts(
        prompt=evidence.count(usage.get(f"{prompt}_tokens"), f"{prompt}_tokens"),
        output=evidence.count(usage.get(f"{output}_tokens"), f"{output}_tokens"),
        cache_read=evidence.count(cache.get("cached_tokens", usage.get("cache_read_input_tokens")), "cached_tokens"),
        cache_write=zero_if_absent(evidence, write, "cache_write_tokens"),
        reasoning=evidence.count(thinking.get("reasoning_tokens"), "reasoning_tokens"),
        total=evidence.count(usage.get("total_tokens"), "total_tokens"),
    )
    if counts.prompt and counts.cache_write and not stated_write:
        # Older LiteLLM left Anthropic's cache writes out of the prompt count, and out of its details.
        if counts.prompt < (counts.cache_read or 0) + counts.cache_write:
            counts = counts._replace(prompt=counts.prompt + counts.cache_write, total=None)
        else:
            reason = "the prompt count may leave cache writes out"
            evidence.gaps.append(Gap(agent_id=call.agent_id, reason=reason, closable=False))
    add_call(evidence, call, counts, inclusive=True)
    add_hourly_writes(call, cache.get("cache_creation_token_details"), evidence)


def _check_call_count(evidence: Evidence, agent_id: str, info: Info, answered: int) -> None:
    asked = info.model_stats.get("api_calls")
    if type(asked) is not int or asked < 0:
        return
    unanswered = asked - answered - rejected(f"{info.exit_status} {info.exception_str}")
    if unanswered > 0:
        reason = f"{unanswered} of {asked} requests have no response in the trajectory"
        evidence.gaps.append(Gap(agent_id=agent_id, reason=reason, unit="call" if unanswered == 1 else "run"))
    elif not answered:
        evidence.totals.append(zero_total(agent_id))
