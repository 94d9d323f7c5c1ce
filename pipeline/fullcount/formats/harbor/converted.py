"""A session as Harbor recorded it: its ATIF trajectories, and the totals in the trial's result."""

import re

from fullcount.formats.atif.converters import TERMINUS
from fullcount.formats.atif.document import Metrics, Producer
from fullcount.formats.atif.steps import Launch
from fullcount.formats.atif.tree import Tree
from fullcount.formats.evidence import Evidence, Lost
from fullcount.formats.harbor.outcome import GRADING_FAILURE
from fullcount.formats.harbor.results import Context, Stage
from fullcount.formats.harbor.session import Session
from fullcount.formats.kit.counts import zero_total
from fullcount.formats.kit.failures import was_free
from fullcount.formats.kit.fields import mapping

LATER_TRAJECTORY = re.compile(r"trajectory\.(summarization|cont)-.*\.json")


def read_converted(session: Session, evidence: Evidence) -> Tree:
    agent_id, config = session.row.agent_id, session.config
    launch = Launch(Producer(session.name, session.version, config.model_name), session.writer)
    launch.own_start = session.own_start if session.seeded else None
    uses_responses = mapping(config.kwargs).get("use_responses_api") or "responses" in str(config.model_api_format)
    launch.reports_cache = not (session.name == TERMINUS and uses_responses)
    tree = Tree(session.origin, evidence, agent_id, launch)
    for _, logs in session.stages:
        if first := logs.find("trajectory.json"):
            tree.add_file(first, agent_id)
        else:
            tree.add_missing("the trial has no trajectory", agent_id, as_child=False)
        # A summary that failed half-way, or a trial that was killed, leaves files that nothing refers to.
        for file in logs.children():
            if part := LATER_TRAJECTORY.fullmatch(file.name):
                tree.add_file(file, agent_id, as_child=part[1] == "summarization")

    stated = _stated(session.results, tree)
    tree.close(stated or (tree.final if len(session.stages) == 1 else None), covers_all=stated is not None)
    for stage, _ in session.stages:
        _add_failure(stage, tree, evidence)
    return tree


def _stated(results: list[Context], tree: Tree) -> Metrics | None:
    """The session's total. Each resumed step states its own, unless the converter counts from the start every time."""
    rows = [
        (result.n_input_tokens, result.n_output_tokens, result.n_cache_tokens, result.cost_usd) for result in results
    ]
    last = rows[-1]
    if len(rows) == 1 or tree.steps.writer.running_totals or _sum(last[:2]) == tree.steps.tokens:
        return Metrics(*last) if last[0] else None
    prompt, output, cached, cost = map(_sum, zip(*rows, strict=True))
    return Metrics(prompt, output, cached, cost) if prompt else None


def _sum(parts: tuple[object, ...]) -> float | None:
    numbers = [part for part in parts if isinstance(part, int | float)]
    return sum(numbers) if len(numbers) == len(parts) else None


def _add_failure(stage: Stage, tree: Tree, evidence: Evidence) -> None:
    failure = stage.exception_info
    if failure is None or GRADING_FAILURE.search(failure.exception_type):
        return
    # An agent's exit is reported with all that it printed, in which a refusal may be any earlier request's.
    is_exit = failure.exception_message.startswith("Command failed")
    if was_free(f"{failure.exception_type} {'' if is_exit else failure.exception_message}"):
        if not (tree.lost or tree.steps.tokens):
            evidence.totals.append(zero_total(tree.session, tree.steps.writer.name))
        return
    notes = (stage.agent_result or Context()).metadata or {}
    asked, answers = notes.get("n_episodes"), notes.get("api_request_times_msec")
    lost: Lost = "end"
    if type(asked) is int and isinstance(answers, list):  # Terminus notes each request before it is answered
        if len(answers) - tree.steps.subagent_calls >= asked:
            return
        lost = "reply"
    last = max(filter(None, (call.timestamp for call in tree.steps.calls)), default=None)
    evidence.gap(
        tree.session, "the agent was stopped, perhaps during a call", closable=False, lost=lost, timestamp=last
    )
