"""An agent's own logs in a trial. They show what Harbor's conversion hides: compactions, cut streams, lost children."""

import re
from collections import Counter
from dataclasses import replace

from fullcount.formats.atif.converters import TERMINUS, known
from fullcount.formats.evidence import Call, Evidence, Total
from fullcount.formats.harbor.converted import read_converted
from fullcount.formats.harbor.session import Session
from fullcount.formats.kit.counts import prompt_tokens, without_repeats
from fullcount.formats.kit.nested import Unread, doubt_unread, files_below, read_logs
from fullcount.formats.source import Source

# What Harbor puts beside the logs: screens, copies of prompts and replies, and what it sets up for the agent.
NO_LOG = re.compile(
    r"setup|skills|plugins|memory|debug|statsig|telemetry|todos|shell-snapshots|file-history|snapshot|episode-\d+"
    r"|command\.txt|instruction\.txt|bridge-trajectory\.json|.*\.(?:pane|cast|key)"
)
TRAJECTORY = re.compile(r"trajectory(?:\.(?:summarization|cont)-.*)?\.json")
CONSOLE = re.compile(r"/(?:user-)?agent/(?:command-\d+/)?[^/]+\.txt$")


def read_own_logs(session: Session) -> tuple[Evidence, list[Unread]]:
    """What any reader makes of the files in the agent's folders, and the files that were not read."""

    def skip(file: Source) -> object:
        is_converted = (
            session.name == TERMINUS and TRAJECTORY.fullmatch(file.name) and file.path.endswith(f"agent/{file.name}")
        )
        return is_converted or NO_LOG.fullmatch(file.name)

    found = Evidence()
    logs = (file for _, folder in session.stages for file in files_below(folder, skip))
    return found, read_logs(logs, found, leave=("atif", "harbor"))


def doubt_beside_logs(session: Session, unread: list[Unread], found: Evidence) -> None:
    """Harbor's conversion of the logs adds nothing to them, and nor does what one of its own agents printed."""
    for file, name in unread:
        if not (
            name == "atif" or TRAJECTORY.fullmatch(file.name) or (CONSOLE.search(file.path) and not session.custom)
        ):
            doubt_unread(file, found)


def doubt_beside_conversion(session: Session, unread: list[Unread], visited: set[str], found: Evidence) -> None:
    """Files in no known format are what Harbor converted, unless the agent is Terminus, which has no others."""
    for file, name in unread:
        if file.path not in visited and (name == "atif" or (session.name == TERMINUS and not session.custom)):
            doubt_unread(file, found)


def compare_with_harbor(session: Session, found: Evidence) -> None:
    """Harbor counted from the same logs, so it shows what they have lost since, or what an agent spent besides."""
    calls = without_repeats(found.calls)
    logged = max(sum(map(prompt_tokens, calls)), _stated_prompt(found.totals))
    inputs = [result.n_input_tokens for result in session.results]
    running = session.name in known() and known()[session.name].running_totals
    if all(type(count) is int for count in inputs) and logged == (inputs[-1] if running else sum(inputs)):
        for agent in found.agents:
            if agent.logged and not (agent.parent_id or session.failed) and agent.finished is None:
                agent.finished = True
        return

    converted = Evidence()
    steps = read_converted(replace(session, seeded=False), converted).steps
    # A converter may repeat a reply, in its steps and so in its total.
    beyond_steps = max(_stated_prompt(converted.totals) - steps.prompt_tokens, 0)
    floor = sum({prompt_tokens(call) for call in converted.calls}) + beyond_steps
    calls_itself = (session.custom or session.name == TERMINUS) and steps.producer not in known()
    if floor > logged:
        reason = f"Harbor counted {floor:,} input tokens, and the agent's own logs hold {logged:,}"
    elif calls_itself and not _is_part(converted, calls, found):
        reason = "the agent states usage that the logs in its folder do not show"
    elif not all(count or logs.children() for count, (_, logs) in zip(inputs, session.stages, strict=True)):
        reason = "a step has no logs"
    else:
        return
    found.gap(None, reason, role="unattributed", unit="run", closable=False)


def _stated_prompt(totals: list[Total]) -> int:
    """Take each series' largest snapshot, add those up by scope, and give the largest scope's sum."""
    snapshots: Counter[tuple[str, object, object]] = Counter()
    for total in totals:
        place = total.file, total.line
        snapshots[total.scope, total.series or place, place] += prompt_tokens(total)
    largest = {key[:2]: size for key, size in reversed(snapshots.most_common())}
    scopes: Counter[str] = Counter()
    for (scope, _), size in largest.items():
        scopes[scope] += size
    return max(scopes.values(), default=0)


def _is_part(converted: Evidence, calls: list[Call], found: Evidence) -> bool:
    """Whether each figure of a custom agent is one in the logs. Output is compared, as inputs differ over the cache."""
    by_agent: Counter[str] = Counter()
    for call in calls:
        by_agent[call.agent_id] += call.output_tokens or 0
    outputs = {row.output_tokens for row in (*calls, *found.totals)} | {*by_agent.values(), by_agent.total(), None}
    return all(row.output_tokens in outputs for row in (*converted.calls, *converted.totals))
