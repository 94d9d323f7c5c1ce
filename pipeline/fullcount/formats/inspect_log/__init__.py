"""Inspect logs, as `.eval` archives or JSON. A sample's epoch is a run, and Inspect's own retries are part of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from operator import gt, lt

from fullcount.common.text import without_folders
from fullcount.formats.evidence import Agent, Evidence, Total, amount
from fullcount.formats.inspect_log.billing import seller_and_model
from fullcount.formats.inspect_log.events import Calls
from fullcount.formats.inspect_log.grades import Grader, ending_of, was_cancelled
from fullcount.formats.inspect_log.listing import is_listing, read_listing
from fullcount.formats.inspect_log.log import HEADER, Figures, Header, Sample, load_archive, load_json, planned
from fullcount.formats.inspect_log.outside import add_outside_work
from fullcount.formats.inspect_log.usage import Converter
from fullcount.formats.kit.counts import keep_open, known_tokens, zero_total
from fullcount.formats.kit.documents import beside_named, parse
from fullcount.formats.kit.fields import digest, seconds
from fullcount.formats.kit.runs import variant
from fullcount.formats.kit.sellers import provider_and_model
from fullcount.formats.source import UNDECODABLE, UNREADABLE, Source
from fullcount.storage.forms import ZIP_START

FIRST_MEMBER = (b"_journal/", b"samples/", b"header.json", b"summaries.json")
JSON_LOG = re.compile(rb'\A\s*\{\s*(?:"(?:version|status)":\s*"?\w+"?,\s*)*"eval":\s*\{.*?"task_id":', re.DOTALL)
SETTINGS = ("reasoning_effort", "reasoning_tokens", "effort", "temperature")
PROBE = "Inspect's probe for reasoning summaries"
# A retry's log is dated in whole seconds, and pushed forward where the name would clash with the last one's.
CLOCK_SLACK_S = 3
DATE_LENGTH = len("2027-01-02T07-10-03")


def recognises(source: Source) -> bool:
    return _is_archive(source) or bool(JSON_LOG.match(source.head)) or is_listing(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_archive(source):
        _Log(source, evidence, *load_archive(source, evidence)).read()
    elif JSON_LOG.match(source.head):
        for header, samples in load_json(source, evidence):
            _Log(source, evidence, header, samples).read()
    else:
        read_listing(source, evidence)


def _is_archive(source: Source) -> bool:
    if source.name.endswith(".eval"):
        return ZIP_START.startswith(source.head[: len(ZIP_START)])  # an empty one too
    return source.head.startswith(ZIP_START) and source.head.startswith(FIRST_MEMBER, 30)


class _Log:
    def __init__(self, source: Source, evidence: Evidence, header: Header, samples: list[Sample]) -> None:
        self.source, self.evidence, self.header = source, evidence, header
        self.samples = list({(sample.key, sample.uuid): sample for sample in samples}.values())
        spec = header.eval
        self.converter = Converter(spec, source.options.writers)
        self.calls = Calls(evidence, spec, self.converter)
        arm = (spec.metadata or {}).get("arm")
        named = isinstance(arm, str | int) and arm != ""
        self.arm = str(arm) if named else without_folders(spec.task)
        arguments = (
            "" if named or not (spec.task_args or spec.solver_args) else digest(spec.task_args, spec.solver_args)
        )
        self.variant = variant(
            provider_and_model(spec.model)[1],
            (spec.solver or "").rpartition("/")[2],
            *map(spec.model_generate_config.get, SETTINGS),
            arguments[:6],
        )
        self.task_id = spec.task_id or digest(spec.task, spec.created)

    def read(self) -> None:
        last = {sample.key: sample for sample in self.samples}
        grader = Grader(self.source, self.header, list(last.values()), self.evidence)
        for sample in self.samples:
            session = self._add_sample(sample)
            if last[sample.key] is sample:
                self.evidence.outcomes.append(grader.outcome(sample, session))
        self.calls.adopt_response_ids()
        failed = [sample for sample in last.values() if sample.failure]
        if failed and not all(map(_is_readable, self._tries(gt))):
            for sample in failed:
                self._add_gap(self._session_of(sample), "a later log of this task, which may retry it, is unreadable")
        self._account_for_the_rest([key for key in planned(self.header) if key not in last])
        self.converter.trust_extensions(self.evidence)

    def _session_id(self, key: tuple[str, int], name: object) -> str:
        return f"{self.task_id}/{key[0]}/{key[1]}/{name}"

    def _session_of(self, sample: Sample) -> str:
        # A retry knows the tries that failed before it only by their number.
        failed = sample.failure is not None and not was_cancelled(sample)
        name = f"try-{len(sample.error_retries or ())}" if failed else sample.uuid or self.header.eval.created
        return self._session_id(sample.key, name)

    def _add_session(self, agent_id: str, key: tuple[str, int], *, logged: bool) -> Agent:
        agent = Agent(
            agent_id=agent_id,
            logged=logged,
            arm=self.arm,
            variant=self.variant,
            instance=key[0],
            suite=without_folders(self.header.eval.dataset.name),
            attempt=str(key[1]),
            batch=self.task_id,
        )
        self.evidence.agents.append(agent)
        return agent

    def _add_sample(self, sample: Sample) -> str:
        session = self._session_of(sample)
        agent = self._add_session(session, sample.key, logged=True)
        agent.started, agent.ended, agent.duration_s = sample.started_at, sample.completed_at, amount(sample.total_time)
        if not agent.started and sample.events:
            agent.started, agent.ended = sample.events[0].timestamp, sample.events[-1].timestamp
        agent.finished = not sample.was_recovered  # Inspect writes a sample when it is over
        agent.ending = ending_of(sample)
        seen = self.calls.add(sample.events, session)
        calls = seen.calls.values()
        if any(str(event.model).startswith("openai/") for event in sample.events if event.event == "model"):
            agent.unlogged = PROBE

        totals = self._totals(session, sample.model_usage or {})
        in_total, logged = sum(map(known_tokens, totals)), sum(map(known_tokens, calls))
        if in_total and in_total != logged:
            self.evidence.totals += totals
            keep_open(calls)
        if sample.damaged:
            self._add_gap(session, "the sample's events are missing or unreadable")
        else:
            has_outside_work = add_outside_work(sample, session, seen, in_total > logged, self.source, self.evidence)
            if not (has_outside_work or calls) and sample.model_usage == {}:
                # Every request was replayed from Inspect's cache or refused, or the sample failed before any work.
                self.evidence.add(zero_total(session, self.converter.own.name))

        for number, failure in enumerate(sample.error_retries or ()):
            earlier = self._session_id(sample.key, f"try-{number}")
            self._add_session(earlier, sample.key, logged=False)
            self.calls.add(failure.events or [], earlier, copy=True)  # only the last call is kept
        return session

    def _totals(self, session: str, rollup: dict[str, Figures]) -> list[Total]:
        """One row per model, or none if any is unusable."""
        totals = [Total(agent_id=session, scope="session", role="unattributed", series=session) for _ in rollup]
        faults = Evidence()
        for total, (model, figures) in zip(totals, rollup.items(), strict=True):
            total.provider, total.model = seller_and_model(model)
            self.converter.fill(total, model, figures, faults)
        self.evidence.problems += [problem for problem in faults.problems if problem.kind == "invalid_count"]
        has_all = all({"input_tokens", "output_tokens"} <= figures.keys() for figures in rollup.values())
        return totals if has_all and not faults.problems else []

    def _account_for_the_rest(self, absent: list[tuple[str, int]]) -> None:
        """Place the eval's spend that is in no sample: a killed eval's last samples, or tries that were replaced."""
        rest = _subtract(self.header.stats.model_usage, self.samples)
        tokens = sum(max(figures["total_tokens"], 0) for figures in rest.values())
        killed = self.header.status == "started"
        unreadable = any(problem.kind == "unreadable" for problem in self.evidence.problems)
        completed = self.header.results.completed_samples if self.header.results else None
        lost = bool(absent) and type(completed) is int and completed > len(self.samples)
        if not (killed or tokens or unreadable or lost):
            return
        if not self.header.eval.dataset.sample_ids and (killed or not self.samples or not tokens):
            absent = [("unlogged samples", 1)]
        candidates = {key: self._session_id(key, "unlogged") for key in absent}
        for key, session in candidates.items():
            self._add_session(session, key, logged=False)
            if unreadable:
                self._add_gap(session, "a sample is unreadable")
        if not tokens:
            return

        continues = self._continues_a_log()
        if continues and (earlier := self._tries(lt)):
            self.evidence.follow += [log.path for log in earlier]
            if all(map(_is_readable, earlier)):
                return
        candidates |= {sample.key: self._session_of(sample) for sample in self.samples if sample.error_retries}
        if len(candidates) == 1 and not continues:
            [(key, session)] = candidates.items()
            others = [sample for sample in self.samples if sample.key != key]
            totals = self._totals(session, _subtract(self.header.stats.model_usage, others))
            for total in totals:
                total.scope, total.series = "run", f"{session}/tries"
            self.evidence.totals += totals
            keep_open(self.evidence.calls)
            return
        self.evidence.problem("disagreement", f"the eval's total holds {tokens:,} tokens that its samples do not")
        if continues or not candidates:
            reason = "the eval's total holds spend that may be an earlier try of this sample"
            for sample in self.samples:
                if not sample.error_retries and not (continues and self._was_reused(sample)):
                    self._add_gap(self._session_of(sample), reason)

    def _add_gap(self, session: str, reason: str) -> None:
        """A gap that no total closes, since Inspect's totals leave out the calls that had no usage."""
        self.evidence.gap(session, reason, unit="run", closable=False)

    def _continues_a_log(self) -> bool:
        """A retried eval keeps the first one's start and totals, and copies in the errors that ended its samples."""
        failures = (failure for sample in self.samples for failure in sample.error_retries or ())
        copied = any(event.event == "error" for failure in failures for event in failure.events or ())
        created, started = seconds(self.header.eval.created), seconds(self.header.stats.started_at)
        return copied or bool(created and started and created > started)

    def _was_reused(self, sample: Sample) -> bool:
        created, completed = seconds(self.header.eval.created), seconds(sample.completed_at)
        return bool(created and completed and completed < created - CLOCK_SLACK_S)

    def _tries(self, order: Callable[[str, str], bool]) -> list[Source]:
        """This task's earlier (`lt`) or later (`gt`) logs. Their names have a date, then the id that retries keep."""
        logs = (log for log in beside_named(self.source, self.task_id) if log.name.endswith((".eval", ".json")))
        return [log for log in logs if order(log.name[:DATE_LENGTH], self.source.name[:DATE_LENGTH])]


def _is_readable(log: Source) -> bool:
    """Whether a log can be read far enough to place its gaps in the runs that they belong to."""
    try:
        if _is_archive(log):
            load_archive(log, Evidence(), header_only=True)
        else:
            parse(HEADER, log.read())
    except (*UNREADABLE, *UNDECODABLE):
        return False
    return True


def _subtract(rollup: dict[str, Figures], samples: list[Sample]) -> dict[str, Figures]:
    rest: dict[str, Counter[str]] = defaultdict(Counter)
    for sign, part in ((1, rollup), *((-1, sample.model_usage or {}) for sample in samples)):
        for model, figures in part.items():
            for name, count in figures.items():
                if type(count) is int:
                    rest[model][name] += sign * count
    return {model: figures for model, figures in rest.items() if figures["total_tokens"] > 0}
