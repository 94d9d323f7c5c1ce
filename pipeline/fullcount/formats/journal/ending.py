"""Whether a supervised run is over: by the record written as it closed, else by where its journal stops."""

from dataclasses import dataclass

from fullcount.formats.evidence import Ending, Evidence, amount
from fullcount.formats.journal.events import Event
from fullcount.formats.kit.documents import load_object
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.source import Source

RAN_TO_ITS_END = ("completed", "winner", "no-winner")
NO_WINNER: dict[str, Ending | None] = {"budget-exhausted": "limit", "driver-failed": "crash", "aborted": None}
CLOSES = ("settled", "cancelled")
# After any of these, the driver has more to do.
MID_WORK = (
    *("spawned", *CLOSES, "reconciled", "progress", "execution-input", "waiting", "woken"),
    *("paused", "barren-pause", "seat-paused", "run-parked", "reopened"),
)


@dataclass
class Close:
    """`result.json` or `failure.json`, or the older `state.json`."""

    finished: bool | None = None
    root: str | None = None
    tokens: int | None = None  # restates the journal
    usd: float | None = None
    is_floor: bool = False
    started: str | None = None
    ended: str | None = None
    file: str | None = None
    ending: Ending | None = None


def has_finished(status: object) -> bool | None:
    return status in RAN_TO_ITS_END if text(status) else None


def ending_of(status: object) -> Ending | None:
    return "finished" if has_finished(status) else "crash" if status == "failed" else None


def read_close(folder: Source, evidence: Evidence) -> Close:
    file = folder.find("result.json")
    result = load_object(file, evidence)
    if file and text(result.get("kind")) and "spentTotal" in result:
        spent = mapping(result["spentTotal"])
        tokens = mapping(spent.get("tokens"))
        prompt, output = (evidence.count(tokens.get(name), name, file=file.label) for name in ("input", "output"))
        close = Close(True, text(mapping(result.get("tree")).get("root")), file=file.label)
        close.tokens = None if prompt is None or output is None else prompt + output
        close.is_floor = spent.get("tokensKnown") is False or tokens.get("tokensKnown") is False
        close.ending = NO_WINNER.get(str(result.get("reason")), "finished")
        return close
    if (file := folder.find("failure.json")) and "error" in load_object(file, evidence):
        return Close(False, file=file.label, ending="crash")
    file = folder.find("state.json")
    if not (file and (state := load_object(file, evidence))):
        return Close()
    result = mapping(state.get("result"))
    return Close(
        has_finished(state.get("status")),
        tokens=evidence.count(result.get("spentTokens"), "spentTokens", file=file.label),
        usd=amount(result.get("spentUsd")) or None,
        started=text(state.get("startedAt")),
        ended=text(state.get("completedAt")),
        file=file.label,
        ending=ending_of(state.get("status")),
    )


def stops_at_an_end(root: str, events: list[Event]) -> bool:
    """The driver's own call comes last. A graph has no driver: its last worker closes, with no edge left to follow."""
    spawned = {event.id for event in events if event.kind == "spawned"}
    is_graph = not any(event.kind == "metered" and event.id == root for event in events)
    for event in reversed(events):
        if event.kind == "metered" and event.id == root and not event.accounting_only:
            return True
        if event.kind == "edge" and event.id not in spawned and not str(event.id).startswith("graph:"):
            return False
        if event.kind in MID_WORK:
            return is_graph and event.kind in CLOSES
    return False
