"""OpenHands: the SDK's conversation folders, and the benchmarks' `output.jsonl`."""

from fullcount.formats.evidence import Evidence
from fullcount.formats.openhands.conversation import STATE, is_state, read_conversation
from fullcount.formats.openhands.output import is_output, read_output
from fullcount.formats.source import Source


def entry(folder: Source, names: set[str]) -> str | None:
    file = folder.find(STATE) if any(name.startswith(STATE) for name in names) else None
    return file.path.rpartition("/")[2] if file and is_state(file) else None


def recognises(source: Source) -> bool:
    return is_state(source) or is_output(source)


def read(source: Source, evidence: Evidence) -> None:
    (read_conversation if is_state(source) else read_output)(source, evidence)
