"""promptfoo: a launch's results, as one document or a row a line. A row is one test, prompt, provider and repeat."""

import re
from collections import Counter, defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from fullcount.formats.evidence import Agent, Call, Evidence, Outcome, Total, amount
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert, zero_total
from fullcount.formats.kit.documents import parse
from fullcount.formats.kit.failures import ending_after, was_free
from fullcount.formats.kit.fields import digest, mapping, objects, short_digest, text
from fullcount.formats.kit.runs import finite, variant
from fullcount.formats.kit.signs import has_any
from fullcount.formats.source import Source

DOCUMENT = re.compile(
    rb'\A\s*\{\s*(?:"evalId":[^,]*,\s*"results":\s*\{|(?:"results":\s*\{\s*)?"version":\s*[23],\s*"timestamp":'
    rb'[^,]*,\s*"(?:prompts|results)":\s*\[(?=.*"(?:tokenUsage|gradingResult)":))',
    re.DOTALL,
)
ROW = re.compile(rb'\A\{(?=.*"promptIdx":)(?=.*"(?:testCase|testIdx|gradingResult)":)')
# A provider that makes one request and passes on its usage. Any other is a script or an agent.
API = re.compile(
    r"(?!(?:exec|python|golang|ruby|package):|.*(?:sdk|agent|assistant|app-server|codex:|:/))"
    r"([a-z]+):(?:(?:chat|responses|completion|messages):)?(\w.*)"
)
PLAIN_NAME = re.compile(r"[\w.-]{1,60}")
JUDGED = re.compile(r"llm-rubric|model-graded|factuality|g-eval|answer-relevance|context-|similar|promptfoo:redteam")
PROVIDER_ERROR = 2  # a row's `failureReason`
REPLAYED = "promptfoo replayed it from its cache, so these tokens were spent in an earlier launch"


class Row(Struct, gc=False, rename="camel"):
    provider: dict[str, Any]
    id: Any = None
    prompt: Any = None
    prompt_idx: int | None = None
    test_idx: int = 0
    test_case: Any = None
    vars: Any = None
    response: Any = None
    token_usage: Any = None
    grading_result: Any = None
    error: Any = None
    failure_reason: Any = None
    success: bool | None = None
    score: Any = None
    cost: Any = None
    latency_ms: Any = None


class Summary(Struct):
    results: list[Row]
    timestamp: Any = None
    stats: Any = None


class Launch(Struct):
    results: Summary | list[Row]
    timestamp: Any = None
    stats: Any = None


LAUNCH, ROWS = msgspec.json.Decoder(Launch), msgspec.json.Decoder(Row)


def recognises(source: Source) -> bool:
    return bool(DOCUMENT.match(source.head) or (has_any(source.head, (b'"promptIdx":',)) and ROW.match(source.head)))


def read(source: Source, evidence: Evidence) -> None:
    if DOCUMENT.match(source.head):
        whole = parse(LAUNCH, source.read())
        results = whole.results
        launch = results if isinstance(results, Summary) else Summary(results, whole.timestamp, whole.stats)
    else:
        lines = source.records(ROWS, lambda line, _, cause: evidence.problem("unplaced", cause, line))
        launch = Summary([row for _, row in lines])
    batch = text(launch.timestamp) or digest(source.head)
    rows = {text(row.id) or digest(batch, number): row for number, row in enumerate(launch.results)}
    stated = [mapping(launch.stats).get(name) for name in ("successes", "failures", "errors")]
    if (due := sum(count for count in stated if type(count) is int)) > len(rows):
        evidence.problem("unplaced", f"its totals count {due} rows, and it holds {len(rows)}")

    in_order = sorted(rows.items(), key=lambda item: item[1].test_idx)
    placed = [(name, row, _description(row), _test(row), _arm(row)) for name, row in in_order]
    tests: defaultdict[str | None, set[str]] = defaultdict(set)
    columns: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    for _, row, described, test, column in placed:
        tests[described].add(test)
        columns[column].add(row.prompt_idx or 0)
    repeats: Counter[object] = Counter()
    for name, row, described, test, (arm, prompt) in placed:
        instance = described if described and len(tests[described]) == 1 else f"{described or 'test'}-{test[:8]}"
        listing = sorted(columns[arm, prompt]).index(row.prompt_idx or 0)  # one provider, listed twice with no label
        repeats[arm, prompt, listing, instance] += 1
        agent = Agent(agent_id=name, arm=arm, variant=variant(prompt, listing + 1), instance=instance, batch=batch)
        agent.attempt, agent.finished = str(repeats[arm, prompt, listing, instance]), True
        evidence.agents.append(agent)
        _add_reply(row, agent, source, evidence)
        _add_graders(row, agent, source, evidence)


def _description(row: Row) -> str | None:
    return text(mapping(row.test_case).get("description"))


def _test(row: Row) -> str:
    """Equal for the repeats of a test, and across launches. Variables that start with `_` are promptfoo's own."""
    test = mapping(row.test_case)
    variables = mapping(test.get("vars") or row.vars)
    return digest({name: value for name, value in variables.items() if name[:1] != "_"}, test.get("assert"))


def _arm(row: Row) -> tuple[str, str]:
    """Names for the provider and the prompt. A label that the user did not give is a path, a URL or the prompt."""
    provider = text(row.provider.get("label")) or text(row.provider.get("id")) or "provider"
    if re.match(r"(?:https?|wss?|webhook):", provider):
        provider = f"http-{short_digest(provider)}"
    elif re.match(r"(?:exec|python|golang|ruby):|/|.*:/", provider):
        provider = re.split(r"[/\\:]", provider.rstrip("/"))[-1] if "." in provider else short_digest(provider)
    label = str(mapping(row.prompt).get("label"))
    file, colon, _ = label.partition(": ")
    name = file.rpartition("/")[2] if colon and re.fullmatch(r"\S+\.\w+", file) else label
    is_given = PLAIN_NAME.fullmatch(name) and name != mapping(row.prompt).get("raw")
    return provider, name if is_given else f"prompt-{short_digest(label)}"


def _add_reply(row: Row, agent: Agent, source: Source, evidence: Evidence) -> None:
    response = mapping(row.response)
    error = response.get("error") or (row.failure_reason == PROVIDER_ERROR and row.error)
    outcome = Outcome(agent_id=agent.agent_id, resolved=row.success, score=finite(row.score), ending="finished")
    if error and not response.get("tokenUsage") and API.fullmatch(str(row.provider.get("id"))) and was_free(error):
        evidence.totals.append(zero_total(agent.agent_id, "promptfoo"))
        outcome.ending = ending_after(error)
        if outcome.ending == "provider_error":
            outcome.kind, outcome.reason = "exclude_run", "the provider refused the request"
    else:
        call = Call(call_id=f"{agent.agent_id}/reply", agent_id=agent.agent_id)
        spend = _add_usage(call, response.get("tokenUsage"), row.provider, response.get("cached"), source, evidence)
        if error:
            outcome.ending = "timeout" if re.search("timed? ?out", str(error)[:300], re.IGNORECASE) else "crash"
        if spend.doubt is None:
            spend.cost_reported_usd = amount(row.cost) or None
            agent.duration_s = (amount(row.latency_ms) or 0) / 1000 or None
    evidence.outcomes.append(outcome)


def _add_graders(row: Row, agent: Agent, source: Source, evidence: Evidence) -> None:
    grading, options = mapping(row.grading_result), mapping(mapping(row.test_case).get("options"))
    components = objects(grading.get("componentResults"))
    parts = [part for part in components if not part.get("componentResults") and _uses_a_model(part)]
    for number, part in enumerate(parts):
        grader = mapping(part.get("assertion")).get("provider") or options.get("provider")
        replayed = mapping(part.get("metadata")).get("cachedResponse")
        call = Call(call_id=f"{agent.agent_id}/judge{number}", agent_id=agent.agent_id, role="judge")
        _add_usage(call, part.get("tokensUsed"), grader, replayed, source, evidence)
    sums = _total(grading.get("tokensUsed")), _total(mapping(row.token_usage).get("assertions"))
    if max(sums) > sum(_total(part.get("tokensUsed")) for part in parts):
        evidence.gap(agent.agent_id, "the graders' total is more than their calls", role="judge", closable=False)


def _add_usage(
    call: Call, usage: object, provider: object, replayed: object, source: Source, evidence: Evidence
) -> Call | Total:
    """Adds the call, or a total in its place where the usage is of several requests."""
    usage = mapping(usage)
    details, provider = mapping(usage.get("completionDetails")), text(mapping(provider).get("id") or provider)
    api = API.fullmatch(provider or "")
    seller, model = api.groups() if api else (None, None)
    kind = seller or ("a script or agent" if provider or not call.role else "the default grader")
    is_anthropic = seller == "anthropic" or (seller == "vertex" and "claude" in str(model))
    if is_anthropic and "cacheReadInputTokens" not in details:
        kind = "an Anthropic provider that leaves the cache out"
    writer = writers.of(source, "promptfoo", provider=kind)
    values = (
        *(usage.get("prompt"), usage.get("completion")),
        *map(details.get, ("cacheReadInputTokens", "cacheCreationInputTokens", "reasoning")),
        usage.get("total"),
    )
    counts = Counts(*(evidence.count(value, field) for value, field in zip(values, Counts._fields, strict=True)))
    if counts.cache_read is not None and "cacheCreationInputTokens" not in details:
        counts = counts._replace(cache_write=0)
    spend: Call | Total = call
    if (amount(usage.get("numRequests")) or 0) > 1 and counts.total and not call.role:
        spend = Total(agent_id=call.agent_id, series=call.agent_id)
    spend.provider, spend.model, spend.writer = seller, model, writer.name
    if counts.total and not counts.prompt:
        spend.unsplit_tokens, spend.unsplit_basis = counts.total, "total"
    else:
        convert(spend, counts, writer, evidence)
    if replayed or (counts.total and usage.get("cached") == counts.total and not counts.prompt):
        spend.doubt = REPLAYED
    evidence.add(spend)
    return spend


def _uses_a_model(part: dict[str, Any]) -> bool:
    return bool(_total(part.get("tokensUsed")) or JUDGED.search(str(mapping(part.get("assertion")).get("type"))))


def _total(usage: object) -> float:
    return amount(mapping(usage).get("total")) or 0
