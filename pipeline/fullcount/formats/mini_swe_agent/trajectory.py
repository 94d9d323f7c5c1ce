"""One run's trajectory, which stores each response whole."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Agent, Call, Evidence, amount, iso_time
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.documents import ABSENT, ANYTHING, parse
from fullcount.formats.kit.failures import MAY_BE_BILLED, ending_with, was_free
from fullcount.formats.kit.fields import digest, mapping, objects, text, unique_id
from fullcount.formats.kit.gaps import lines_matching
from fullcount.formats.kit.runs import arm_of, variant
from fullcount.formats.kit.sellers import provider_and_model, seller
from fullcount.formats.kit.tools import ToolLog
from fullcount.formats.mini_swe_agent.usage import add_counts, served_model
from fullcount.formats.source import UNDECODABLE, Source

SUFFIX = ".traj.json"
IN_HARBOR, CONSOLE = "mini-swe-agent.trajectory.json", "mini-swe-agent.txt"
RETRY = re.compile(rb"\nRetrying \S+ in [\d.]+ seconds as it raised (\w+: litellm\..*|\w+APIError: .*)")
# These model classes call a router themselves, so the model's name starts with its maker and not with its seller.
ROUTER = re.compile(r"\.(openrouter|requesty|portkey)_")
OWN_ENDS = ("Submitted", "LimitsExceeded")  # of version 1; any other status is the name of an exception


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
    exception_str: Any = None
    actions: Any = None


class Message(Response, gc=False):
    """With the Responses API, the message is the response itself."""

    role: Any = None
    object: Any = None
    content: msgspec.Raw = ABSENT
    tool_calls: Any = None
    tool_call_id: Any = None
    # With the Responses API: the reply's items, or a tool's result and the id of its use.
    output: msgspec.Raw = ABSENT
    call_id: Any = None
    extra: Extra | None = None


class Model(Struct):
    model_name: str | None = None
    model_kwargs: Any = None


class Config(Struct):
    model: Model | None = None
    model_type: Any = None


class Info(Struct):
    model_stats: dict[str, Any] = {}
    config: Config | None = None
    exit_status: str | None = None
    exception_str: str | None = None
    mini_version: Any = None


class Trajectory(Struct):
    info: Info
    messages: list[Message]
    instance_id: str | int | None = None


TRAJECTORY_DECODER = msgspec.json.Decoder(Trajectory)


def read_trajectory(source: Source, evidence: Evidence) -> None:
    content = source.read()
    try:
        run = parse(TRAJECTORY_DECODER, content)
    except UNDECODABLE:  # placed, so that the file is a gap in the right run
        evidence.agents.append(_agent(source, None, None, content))
        raise
    info = run.info
    config = info.config or Config()
    settings = config.model or Model()
    arguments = mapping(settings.model_kwargs)
    provider, model = provider_and_model(settings.model_name)
    route = router[1] if (router := ROUTER.search(str(config.model_type))) else None
    route = route or text(arguments.get("custom_llm_provider")) or provider
    writer = writers.of(source, "mini-swe-agent", text(info.mini_version), route)
    evidence.writer = writer.name
    answers = [(message, response) for message in run.messages if (response := _response(message))]
    ids = _call_ids([response for _, response in answers])
    agent = _agent(source, run.instance_id, ids[0] if ids else None, content)
    evidence.agents.append(agent)
    sold_by = seller(route, model, arguments.get("api_base") or arguments.get("base_url"))
    usages = [mapping(response.usage) for _, response in answers]
    for (message, response), call_id, usage in zip(answers, ids, usages, strict=True):
        extra = message.extra or Extra()
        call = Call(
            call_id=call_id or f"{agent.agent_id}/{len(evidence.calls)}",
            agent_id=agent.agent_id,
            provider="openrouter" if "is_byok" in usage else sold_by,
            model=served_model(text(response.model) or model, model),
            timestamp=iso_time(amount(extra.timestamp) or amount(response.created)),
            cost_reported_usd=amount(extra.cost) or None,
        )
        usage["service_tier"] = response.service_tier or usage.get("service_tier") or arguments.get("service_tier")
        evidence.calls.append(call)
    add_counts(evidence, usages, writer)
    _add_content(run.messages, iter(evidence.calls))

    times = sorted(filter(None, (amount(message.extra.timestamp) for message in run.messages if message.extra)))
    created = amount(answers[0][1].created) if answers else None
    if times:
        agent.started, agent.ended = iso_time(min(times[0], created or times[0])), iso_time(times[-1])
    agent.finished = bool(info.exit_status)
    if status := info.exit_status:
        agent.ending = "finished" if status == "Submitted" else ending_with(status, _last_error(run))
    agent.variant = variant(model)
    if "instance" not in source.options.placed:
        agent.batch = f"{iso_time(created) or agent.started} {agent.agent_id}"
    _check_call_count(evidence, agent.agent_id, run)
    if source.name == IN_HARBOR and (console := source.parent.find(CONSOLE)):
        _add_retries(console, agent.agent_id, evidence)


def _agent(source: Source, instance_id: str | int | None, first_call: str | None, content: bytes) -> Agent:
    folder, stem = source.parent, source.name.removesuffix(SUFFIX)
    arm = instance = None
    if instance_id is not None or folder.name == stem:
        instance = stem if instance_id is None else str(instance_id)
        arm = arm_of(folder.parent if folder.name in (stem, instance) else folder)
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


def _add_content(messages: list[Message], calls: Iterator[Call]) -> None:
    """Without native tool calls, a reply is a command for bash, and the next message is its result."""
    log, asking = ToolLog(), None
    for message in messages:
        if _response(message):
            call, asking = next(calls), None
            if message.role == "user":  # the reply broke the format
                continue
            uses = list(_uses(message))
            call.reply_bytes = len(message.content) + (len(message.output) or len(str(message.tool_calls or "")))
            for use_id, name in uses:
                log.used(call, use_id, name)
            if not uses and (message.extra is None or message.extra.actions != []):
                asking = log.used(call, None, "bash")
        elif use_id := text(message.tool_call_id or message.call_id):
            log.answered(use_id, len(message.content) + len(message.output))
        elif asking and message.role == "user":
            asking.result_bytes, asking = len(message.content), None
    log.finish()


def _uses(reply: Message) -> Iterator[tuple[str | None, str]]:
    items = parse(ANYTHING, reply.output) if reply.output else reply.tool_calls
    for item in objects(items):
        if name := text(mapping(item.get("function")).get("name") or item.get("name")):
            yield text(item.get("call_id") or item.get("id")), name


def _last_error(run: Trajectory) -> str:
    extra = run.messages[-1].extra if run.messages else None
    return run.info.exception_str or str((extra and extra.exception_str) or "")


def _call_ids(responses: list[Response]) -> list[str | None]:
    """The provider's id, which other logs of the call share, unless the server may give it to other calls too."""
    first: dict[str | None, Response] = {}
    reused = set()
    for response in responses:
        earlier = first.setdefault(text(response.id), response)
        if (earlier.created, earlier.usage) != (response.created, response.usage):
            reused.add(text(response.id))

    def call_id(response: Response) -> str | None:
        if (name := unique_id(response.id)) and name not in reused:
            return name
        return digest(response.id, response.created, response.usage) if response.created else None

    return list(map(call_id, responses))


def _check_call_count(evidence: Evidence, agent_id: str, run: Trajectory) -> None:
    info, last = run.info, run.messages[-1] if run.messages else Message()
    asked, answered = info.model_stats.get("api_calls"), len({call.call_id for call in evidence.calls})
    if type(asked) is not int or asked < 0:
        return
    if answered > asked:
        evidence.problem("disagreement", f"{answered} responses are stored, and api_calls says {asked}")
        evidence.gap(agent_id, "a total disagrees with its calls", closable=False)
    # Version 1 counts a request only once it is answered, and has no exit message.
    asked += asked == answered and last.role == "user" and bool(info.exit_status) and info.exit_status not in OWN_ENDS
    unanswered = asked - answered - was_free(f"{info.exit_status} {_last_error(run)}")
    if unanswered > 0:
        reason = f"{unanswered} of {asked} requests have no response in the trajectory"
        gap = evidence.gap(agent_id, reason, unit="run")
        if unanswered == 1:
            gap.unit, gap.lost, gap.timestamp = "call", "reply", evidence.agents[-1].ended
    elif not answered:
        evidence.totals.append(zero_total(agent_id))


def _add_retries(console: Source, agent_id: str, evidence: Evidence) -> None:
    """A request that failed and was sent again shows only in the console output, which Harbor keeps."""
    for line, retry in lines_matching(RETRY, console.read()):
        if not was_free(retry[1].decode("latin-1")):
            evidence.gap(agent_id, MAY_BE_BILLED, line, lost="reply", closable=False, file=console.label)
