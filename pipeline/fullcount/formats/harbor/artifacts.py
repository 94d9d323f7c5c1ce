"""What a trial kept as the task's product. It is not counted, but may show spend that nothing else does."""

from fullcount import formats
from fullcount.formats.evidence import Agent, Evidence, Usage
from fullcount.formats.kit import clearing
from fullcount.formats.kit.counts import known_tokens
from fullcount.formats.kit.fields import seconds
from fullcount.formats.kit.nested import files_below, read_logs, read_with
from fullcount.formats.source import Source

UNCOUNTED = "the trial's artifacts hold model calls that its logs do not"
CLOCKS_APART_S = 3600  # a sandbox's may be behind


def check_artifacts(folder: Source, run: Agent, began: float | None, evidence: Evidence) -> None:
    """A copy of the trial's logs adds nothing, and what is older than the trial came with the task."""

    def may_be_log(file: Source) -> bool:
        inside = file.path.removeprefix(folder.path)
        return inside != "/manifest.json" and clearing.may_be_log(file.name, inside)

    def shows_a_model(file: Source, _: Evidence) -> bool:
        doubt = clearing.doubt(file, file.path.removeprefix(folder.path))
        return bool(doubt and doubt.is_sure) and any(map(clearing.has_counts, file.chunks()))

    logs = list(filter(may_be_log, files_below(folder)))
    if not logs:
        return
    found = Evidence()
    unread = read_logs(logs, found, leave=("harbor",), own=formats.RELAYS)
    calls = {call.call_id for call in evidence.calls}
    agents = {agent.agent_id for agent in evidence.agents}
    new: list[Usage] = [call for call in found.calls if call.call_id not in calls]
    new += [total for total in found.totals if total.agent_id not in agents]
    start = (began or 0) - CLOCKS_APART_S
    files = {row.file for row in new if known_tokens(row) and (seconds(row.timestamp) or start) >= start}
    files |= {file.label for file, _ in unread if read_with(shows_a_model, file, Evidence())}
    for file in sorted(files, key=str):
        evidence.gap(run.agent_id, UNCOUNTED, role="unattributed", unit="run", closable=False, file=file)
