"""An agent's own logs in a trial. They show what Harbor's conversion hides: compactions, cut streams, lost children."""

from collections.abc import Iterator

from fullcount import formats
from fullcount.evidence import Agent, Evidence
from fullcount.source import Source

# Harbor's name for the agent: our format, its session folder, and its other files.
NATIVE_LOGS = {
    "claude-code": ("claude_code", "sessions/projects", ("claude-code.txt",)),
    "codex": ("codex", "sessions", ()),
}
MAX_DEPTH = 8


def read_native_logs(logs: Source, agent: str, trial: Agent, evidence: Evidence) -> bool:
    """Read them into the trial's run. False if there are none."""
    if agent not in NATIVE_LOGS:
        return False
    format_name, folder, others = NATIVE_LOGS[agent]
    reader = formats.modules()[format_name]
    sessions = [file for file in _files(logs / folder, MAX_DEPTH) if reader.recognises(file)]
    if not sessions:
        return False
    for file in (*sessions, *(found for name in others if (found := logs.find(name)) and reader.recognises(found))):
        found_here = Evidence()
        reader.read(file, found_here)
        for row in found_here.agents:
            row.arm, row.instance, row.variant, row.suite = trial.arm, trial.instance, trial.variant, trial.suite
            row.batch, row.duration_s = trial.batch, 0.0  # the trial's own time holds theirs
        for total in found_here.totals:
            total.duration_s = None
        evidence.merge(found_here, file.label)
    return True


def _files(folder: Source, depth: int) -> Iterator[Source]:
    for child in folder.children() if depth else ():
        if (status := child.status()) and status.is_folder:
            yield from _files(child, depth - 1)
        elif status:
            yield child
