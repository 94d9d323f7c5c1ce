"""The records that the program which ran a harness printed among that harness's events."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.clearing import has_counts
from fullcount.formats.source import Source

T = TypeVar("T")
REASON = "a log has records in no known format"
# Codex, OpenCode, Copilot and Gemini print counts late, so a worker that was killed may leave only its start.
START = re.compile(rb'"(?:thread\.started|step_start|assistant\.turn_start)\\*"|"init\\*", ?\\*"timestamp')


def own_events(
    events: Iterable[tuple[int, T]], is_own: Callable[[T], object], source: Source, evidence: Evidence
) -> Iterator[tuple[int, T]]:
    """The harness's events. Any other record is a gap if it shows spend, as one that wraps a worker's event does."""
    others = set()
    for numbered in events:
        if is_own(numbered[1]):
            yield numbered
        else:
            others.add(numbered[0])
    others |= source.passed_over
    for piece in source.pieces(messages=False) if others else ():
        if piece.line in others and shows_spend(piece.text):
            add_gap(evidence, piece.line)
            break


def shows_spend(record: bytes) -> bool:
    return has_counts(record) or START.search(record) is not None


def add_gap(evidence: Evidence, line: int | None = None) -> None:
    if all(gap.reason != REASON for gap in evidence.gaps):
        evidence.problem("unrecognised", "some of its records show spend, in no format that fullcount reads", line)
        evidence.gap(None, REASON, line, role="unattributed", unit="run", closable=False)
