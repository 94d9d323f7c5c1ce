"""Work that Inspect did not see: a solver or scorer that ran a program, or called a provider, by itself."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from fullcount.formats.evidence import Agent, Evidence, Role, Total, amount
from fullcount.formats.inspect_log.events import SCORING, Seen
from fullcount.formats.inspect_log.log import OUTPUT, Event, Output, Sample
from fullcount.formats.kit import writers
from fullcount.formats.kit.counts import Counts, convert
from fullcount.formats.kit.documents import ANYTHING, parse
from fullcount.formats.kit.fields import mapping, seconds, text, whole
from fullcount.formats.source import UNDECODABLE, Source
from fullcount.study import Writer

WRITER = "an Inspect solver"
AS_ANTHROPIC = Writer(name=WRITER, input_holds_cache=False, absent_cache="zero")
# Counts' fields, by the names that providers and tools give them, in lower case and without underscores.
NAMES = (
    ("inputtokens", "prompttokens", "totalinputtokens", "prompttokencount", "tokensin"),
    ("outputtokens", "completiontokens", "totaloutputtokens", "candidatestokencount", "tokensout"),
    ("cachereadinputtokens", "inputtokenscacheread", "cachereadtokens"),
    ("cachecreationinputtokens", "inputtokenscachewrite", "cachecreationtokens", "cachewritetokens"),
)
HAS_COUNTS = re.compile(rb'[tT]oken(?:s|s_?[oO]ut|_?[cC]ount)":\s*[1-9]')
NO_TIME_FOR_A_CALL_S = 1
# A solver may catch the error of a program that would not start, and give that as its answer.
NOT_STARTED = re.compile(rb'"content": ?"[^"]{0,80}(?:\[(?:Errno|WinError) (?:2|13)]|command not found|ENOENT)')
NO_TIME_FOR_AN_ANSWER_S = 0.1


class Stated(NamedTuple):
    counts: Counts
    model: str | None
    usd: float | None
    sums_up: bool  # a row of Claude Code's `modelUsage`, which holds all else that its result states


def add_outside_work(
    sample: Sample, session: str, seen: Seen, total_has_more: bool, source: Source, evidence: Evidence
) -> bool:
    """Report it, with the counts that the solver kept as an estimate. False if nothing shows any."""
    scoring = next((index for index, event in enumerate(sample.events) if event.type in SCORING), len(sample.events))
    solving, judging = sample.events[:scoring], sample.events[scoring:]
    # Where events were removed, Inspect's total holds the call that gave the answer.
    in_view = seen.solver_called or (total_has_more and _answer(sample).usage is not None)

    by_solver = _stated([sample.metadata, sample.store, *(event.data for event in solving)])
    if not in_view:
        by_solver = by_solver or _stated([sample.output])
    scores = (sample.scores or {}).values()
    by_scorer = _stated([*(score.metadata for score in scores), *(event.data for event in judging)])
    if by_solver or by_scorer:
        given = _stated([event.sample for event in solving])
        by_scorer = _unexplained(by_scorer, given + by_solver, seen)
        by_solver = _unexplained(by_solver, given, seen)
        writer = writers.find(WRITER, vouched=source.options.writers, assumed=AS_ANTHROPIC)
        _add_stated(by_solver, session, "worker" if in_view else "driver", writer, evidence)
        _add_stated(by_scorer, session, "judge", writer, evidence)
    is_silent = not (in_view or by_solver or _failed_at_once(sample, solving))
    if is_silent:
        reason = "the solver made no call through Inspect, so what it spent is not logged"
        evidence.gap(session, reason, unit="run", closable=False)
    return bool(is_silent or by_solver or by_scorer)


def _answer(sample: Sample) -> Output:
    try:
        return parse(OUTPUT, sample.output) or Output()
    except UNDECODABLE:
        return Output()


def _failed_at_once(sample: Sample, solving: list[Event]) -> bool:
    """Speed alone shows nothing: a solver may look up an answer that was paid for earlier."""
    if not solving:
        return False
    began = next((event.timestamp for event in solving if event.type == "solver"), None)
    start, end = seconds(began or solving[-1].timestamp), seconds(solving[-1].timestamp)
    if start is None or end is None:
        return False
    if _answer(sample).choices:
        return bool(began and NOT_STARTED.search(sample.output)) and end - start < NO_TIME_FOR_AN_ANSWER_S
    return sample.failure is not None and end - start < NO_TIME_FOR_A_CALL_S


def _stated(places: list[msgspec.Raw]) -> list[Stated]:
    """Each distinct usage object."""
    found = (_walk(parse(ANYTHING, place), None) for place in places if HAS_COUNTS.search(place))
    return list(dict.fromkeys(row for rows in found for row in rows))


def _walk(value: Any, model: str | None, sums_up: bool = False) -> Iterator[Stated]:
    if isinstance(value, dict):
        fields = {name.lower().replace("_", ""): item for name, item in value.items()}
        counts = Counts(
            *(next((n for n in map(fields.get, names) if whole(n, 10**10) is not None), None) for names in NAMES)
        )
        model = text(fields.get("model")) or model
        if counts.prompt is not None and counts.output:
            yield Stated(counts, model, amount(fields.get("costusd")), sums_up)
            return
        for name, row in mapping(value.get("modelUsage")).items():
            yield from _walk(row, name, sums_up=True)
        value = [item for name, item in value.items() if name != "modelUsage"]
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, model)


def _unexplained(stated: list[Stated], copied: list[Stated], seen: Seen) -> list[Stated]:
    """Drop the figures that are copies: those in `copied`, and those whose output is a sum of Inspect's calls."""
    known = {row.counts for row in copied}
    stated = [row for row in stated if row.counts not in known]
    stated = [row for row in stated if row.sums_up] or stated
    outputs = [count for count in seen.outputs if isinstance(count, int) and count > 0]
    if (in_all := sum(outputs)) > 10**6:  # so many calls add up to almost any number
        return [row for row in stated if (row.counts.output or 0) > in_all]
    sums = 1  # bit n is set if some calls add up to n
    for count in outputs if stated else ():
        sums |= sums << count
    stated = [row for row in stated if not sums >> (row.counts.output or 0) & 1]
    total = sum(row.counts.tokens for row in stated)
    return [row for row in stated if 2 * row.counts.tokens == total][:1] or stated  # a total stands for its parts


def _add_stated(stated: list[Stated], session: str, role: Role, writer: Writer, evidence: Evidence) -> None:
    if not stated:
        return
    agent = Agent(agent_id=f"{session}/outside-{role}", parent_id=session, role=role, finished=True)
    agent.name = "outside Inspect"
    evidence.agents.append(agent)
    for number, row in enumerate(stated):
        total = Total(agent_id=agent.agent_id, series=f"{agent.agent_id}/{number}", cost_reported_usd=row.usd or None)
        total.model = row.model if row.model and len(row.model) < 100 and " " not in row.model else None
        convert(total, row.counts, writer, evidence)
        evidence.totals.append(total)
