"""A run folder of the SWE arena: `[arm-runs/<candidate>/rep-N/]runs/<instance>/<arm>/`."""

import re
from itertools import product
from typing import Any

from fullcount.formats.arena.bridge import EVENTS
from fullcount.formats.arena.cell import ARENA, Cell, ending_by
from fullcount.formats.arena.solo import read_solo
from fullcount.formats.arena.supervisor import Summary, read_supervised, supervisors
from fullcount.formats.evidence import Evidence, Outcome
from fullcount.formats.journal import find_journal
from fullcount.formats.kit.documents import load_object
from fullcount.formats.kit.fields import mapping, text
from fullcount.formats.source import COMPRESSED, Source

INSTANCE = re.compile(rb'"iid"\s*:\s*"')
ARM = re.compile(rb'"arm"\s*:\s*"')
# The files through which a run is read, best first. One that died early has written only the last ones.
ENTRIES = ("result.json", "judge.json", "params.json", "prompt.txt", "oc.err", "driver.log", "oc.jsonl", EVENTS)
ENTRY_RANKS = {name + suffix: rank for rank, (name, suffix) in enumerate(product(ENTRIES, ("", *COMPRESSED)))}
IN_WORKSPACE = re.compile(r"/ws/\.\w+/supervisor/[^/]+/[^/]+$")


def entry(folder: Source, names: set[str]) -> str | None:
    best = min(ENTRY_RANKS.keys() & names, key=ENTRY_RANKS.__getitem__, default=None)
    if best is None and "ws" not in names:
        return None
    if folder.parent.parent.name == "runs":
        if "oc.jsonl" in names or EVENTS in names or {"ws", "params.json"} <= names:
            return best
        if homes := supervisors(folder):
            journals = filter(None, map(find_journal, homes))
            return best or next((journal.path.removeprefix(f"{folder.path}/") for journal in journals), None)
        if "judge.json" in names and INSTANCE.search((folder / "judge.json").head):
            return best
    file = folder.find(best) if best else None
    return best if file and _is_result(file) else None


def is_study(folder: Source, names: set[str]) -> bool:
    if "arm-runs" in names:
        return True
    if "runs" not in names or re.fullmatch(r"rep-\d+", folder.name):
        return False
    cells = (cell for instance in (folder / "runs").children()[:3] for cell in instance.children())
    return any(entry(cell, cell.names()) for cell in cells)


def recognises(source: Source) -> bool:
    if source.options.table or not (source.name in ENTRIES or IN_WORKSPACE.search(source.path)):
        return False
    folder = _run_folder(source)
    return _is_result(source) or f"{folder.path}/{entry(folder, folder.names())}" == source.path


def read(source: Source, evidence: Evidence) -> None:
    read_folder(_run_folder(source), evidence)


def _run_folder(source: Source) -> Source:
    return source / "../../../../.." if IN_WORKSPACE.search(source.path) else source.parent


def read_folder(folder: Source, evidence: Evidence, arm: str | None = None) -> None:
    evidence.writer = ARENA
    result_file, verdict_file = folder.find("result.json"), folder.find("judge.json")
    result, verdict = load_object(result_file, evidence), load_object(verdict_file, evidence)
    instance = text(result.get("iid")) or text(verdict.get("iid")) or folder.parent.name
    arm = arm or text(result.get("arm")) or folder.name
    cell = Cell.at(folder.path, arm, instance, evidence, (result_file or folder).label)

    if _is_solo(folder, result):
        read_solo(cell, folder, mapping(result.get("usage")))
    else:
        read_supervised(cell, folder, Summary.of(cell, result))

    if verdict:
        absent = "the judge was inconclusive"
    else:
        absent = "judge.json is unreadable" if verdict_file else "judge.json is absent"
    outcome = cell.grade(verdict.get("resolved"), verdict.get("score"), result.get("wall_s"), absent)
    outcome.file = verdict_file.label if verdict_file else outcome.file
    outcome.ending = ending_by(result.get("oc_rc", result.get("driver_rc")), result.get("sup_status"))
    if not verdict and result.get("patch_lines") == 0:
        loss = Outcome(kind="default", arm=cell.arm, instance=instance, attempt=cell.attempt, resolved=False)
        loss.reason = "empty patch"
        evidence.outcomes.append(loss)


def _is_solo(folder: Source, result: dict[str, Any]) -> bool:
    if "oc_rc" in result or "usage" in result:
        return True
    return any(map(folder.find, ("oc.jsonl", EVENTS, "prompt.txt"))) and not supervisors(folder)


def _is_result(source: Source) -> bool:
    return source.name == "result.json" and bool(INSTANCE.search(source.head) and ARM.search(source.head))
