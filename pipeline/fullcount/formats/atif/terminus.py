"""What Terminus 2 leaves out of its trajectory and its totals, and shows only in the trial's plain-text log."""

import re
from collections.abc import Iterator

from fullcount.formats.atif.document import Step
from fullcount.formats.evidence import Gap, Role
from fullcount.formats.kit.documents import extract_once
from fullcount.formats.kit.failures import MAY_BE_BILLED, was_free
from fullcount.formats.kit.gaps import lines_matching
from fullcount.formats.source import Source

# A line break is much quicker to search for than `^`.
FAILED = rb"Unknown Error in LLM interaction|Even fallback chat failed|Error in proactively summarizing"
UNCOUNTED: tuple[tuple[re.Pattern[bytes], str, Role | None], ...] = (
    (re.compile(rb"\nOutput length exceeded.*"), "a reply was cut off at the output limit", None),
    (re.compile(rb"\nSUMMARIZATION: Short summary succeeded"), "a short summary has no usage", "side"),
    (re.compile(rb"\n(?:%b|SUMMARIZATION: \w+ summary failed).*" % FAILED), MAY_BE_BILLED, None),
)
SAVED = b"\nTrajectory dumped to "  # after each turn that ran commands, and at the end
COMPLETE = re.compile(rb'task_complete[\\"\s:>]+true', re.IGNORECASE)


def uncounted_calls(log: Source, agent_id: str, turns: int = 0) -> Iterator[Gap]:
    """`turns` is how many the trajectory shows, if the log should show them all."""
    content = log.read()
    for pattern, reason, role in UNCOUNTED:
        for line, match in lines_matching(pattern, content):
            if not was_free(match[0].decode("latin-1")):
                gap = Gap(agent_id=agent_id, reason=reason, role=role, closable=False, file=log.label, line=line)
                gap.lost = None if role else "reply"  # a short summary is not made on the agent's context
                yield gap
    saves = (b"\n" + content).count(SAVED)
    if turns and saves <= turns and (saves or _logs_saves(log.parent)):
        reason = "trial.log is incomplete, and nothing else shows replies that were cut off"
        yield Gap(agent_id=agent_id, reason=reason, closable=False, file=log.label)


def _logs_saves(trial: Source) -> bool:
    """The job's log repeats those of its trials, so it tells an emptied log from one that was never written to."""
    job = trial.find("../job.log")
    return bool(job and job.head and extract_once(job, _has_saves))


def _has_saves(log: Source) -> bool:
    return SAVED in b"\n" + log.read()


def has_finished(replies: list[Step], finishing_tools: list[str]) -> bool:
    """Terminus asks the model to confirm. With `raw_content` it records the replies and no tool calls."""
    says_done = [
        any(tool in finishing_tools for tool in step.tools) or COMPLETE.search(step.message) for step in replies[-2:]
    ]
    return len(says_done) == 2 and all(says_done)
