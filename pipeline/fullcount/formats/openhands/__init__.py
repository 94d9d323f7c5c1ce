"""OpenHands: the SDK's conversation folders, and the benchmarks' `output.jsonl`."""

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.signs import entry_named
from fullcount.formats.openhands.conversation import STATE, is_state, read_conversation
from fullcount.formats.openhands.output import is_output, read_output
from fullcount.formats.source import Source


def entry(folder: Source, names: set[str]) -> str | None:
    return entry_named(STATE, folder, names, is_state)


def recognises(source: Source) -> bool:
    return is_state(source) or is_output(source)


def read(source: Source, evidence: Evidence) -> None:
    (read_conversation if is_state(source) else read_output)(source, evidence)
