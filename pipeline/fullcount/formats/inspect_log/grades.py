"""A sample's score, or the reason that it has none."""

from fullcount.common.errors import InputError
from fullcount.formats.evidence import Ending, Evidence, Outcome
from fullcount.formats.inspect_log.events import SCORING
from fullcount.formats.inspect_log.log import Header, Sample, Score
from fullcount.formats.kit.failures import ending_after, ending_with
from fullcount.formats.kit.fields import mapping
from fullcount.formats.kit.runs import finite, verdict
from fullcount.formats.source import Source

# As Inspect's own metrics read them: correct, partial, incorrect, no answer.
WORDS = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
GRADING_FAILED = ("grader_failed", "scoring_failed", "excluded")
SCORER_FAILED, PROVIDER_FAILED = "the scorer failed", "the model provider failed"


class Grader:
    """Grades a log's samples by one of its scores."""

    def __init__(self, source: Source, header: Header, samples: list[Sample], evidence: Evidence) -> None:
        scores = [_scores(sample) for sample in samples]
        names = list(dict.fromkeys(name for found in scores for name in found))
        self.name = _choose(source, header, names)
        if len(names) > 1 and not source.options.inspect.scorer:
            detail = f"graded by {self.name}, of {', '.join(names)}; `scorer` under [inspect] picks another"
            evidence.problem("skipped", detail)
        values = (_number(found[self.name].value) for found in scores if self.name in found)
        self.has_pass_mark = all(verdict(value) is not None for value in values if value is not None)

    def outcome(self, sample: Sample, session: str) -> Outcome:
        score = _scores(sample).get(self.name)
        value = _number(score.value) if score else None
        if sample.invalidation:
            reason = "the sample was invalidated"
        elif score and score.reason in GRADING_FAILED:
            reason = f"the score is marked {score.reason}"
        elif value is not None:
            return Outcome(agent_id=session, resolved=verdict(value) if self.has_pass_mark else None, score=value)
        elif sample.failure is None:
            reason = "the score is not a number or a verdict" if score else "the sample has no score"
        elif not (reason := _outside_cause(sample)):
            # As a default, so that a retry's grade replaces it.
            zero = 0.0 if self.has_pass_mark else None
            return Outcome(kind="default", agent_id=session, resolved=False, score=zero, reason="the agent crashed")
        return Outcome(agent_id=session, reason=reason)


def was_cancelled(sample: Sample) -> bool:
    return (sample.failure or "").startswith(("CancelledError", "Cancelled("))


def ending_of(sample: Sample) -> Ending | None:
    if limit := mapping(sample.limit).get("type", sample.limit):
        return None if limit == "operator" else "timeout" if limit in ("time", "working") else "limit"
    if sample.was_recovered:
        return None
    if sample.failure is None:
        return "finished"
    cause = _outside_cause(sample)
    if cause == PROVIDER_FAILED:
        return ending_after(sample.failure)
    if not cause:
        return ending_with((sample.failure or "").partition("(")[0])
    return "finished" if cause == SCORER_FAILED else None


def _outside_cause(sample: Sample) -> str:
    """What ended an errored sample, unless it was the agent's own failure."""
    stages = [event.type for event in sample.events if event.event in ("span_begin", "step")]
    requests = [event for event in sample.events if event.event == "model"]
    if was_cancelled(sample):
        return "the sample was cancelled"
    if any(stage in SCORING for stage in stages):
        return SCORER_FAILED
    if requests and requests[-1].error:
        return PROVIDER_FAILED
    return "" if "solver" in stages or requests else "the sample failed before the agent is known to have started"


def _scores(sample: Sample) -> dict[str, Score]:
    """By name; a scorer that gives several values gives `scorer.key` for each."""
    found = {}
    for name, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            found.update({f"{name}.{key}": Score(value, score.reason) for key, value in score.value.items()})
        elif score.value is not None or score.reason:
            found[name] = score
    return found


def _choose(source: Source, header: Header, names: list[str]) -> str:
    def matching(wanted: str | None) -> str | None:
        return wanted if wanted in names else next((name for name in names if name.startswith(f"{wanted}.")), None)

    wanted = source.options.inspect.scorer
    if isinstance(wanted, list):
        wanted = next(filter(matching, wanted), None)
    if wanted:
        if names and not matching(wanted):
            raise InputError(f"{source.label}: no scorer is named `{wanted}`; its scorers are {', '.join(names)}")
        return matching(wanted) or wanted
    headline = header.results.headline if header.results else None
    chosen = headline and (matching(f"{headline.scorer}.{headline.score}") or matching(headline.scorer))
    return chosen or next(iter(names), "")


def _number(value: object) -> float | None:
    if isinstance(value, str) and value.lower() in WORDS:
        return WORDS[value.lower()]
    return finite(value)
