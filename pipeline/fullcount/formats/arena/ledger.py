"""The SWE arena's paired ledger: a solo and a supervised run per line, and the files beside it that correct it."""

import re
from typing import Any

from fullcount.common.errors import InputError
from fullcount.formats.arena import run as run_folder
from fullcount.formats.arena.cell import ARENA, Cell, ending_by, head_count, may_hold_usage
from fullcount.formats.arena.solo import read_solo
from fullcount.formats.arena.supervisor import Summary, read_supervised
from fullcount.formats.evidence import Evidence, Outcome, Total, amount
from fullcount.formats.kit.documents import OBJECT, load_object
from fullcount.formats.kit.fields import mapping, short_digest, text
from fullcount.formats.kit.gaps import JSON_PIECE
from fullcount.formats.kit.signs import entry_named
from fullcount.formats.source import Source

ARMS = {"solo": "solo", "sup": "supervisor"}  # by the prefix of their fields and tags
DRIVER_FILE, WORKER_FILE, REJUDGE_FILE = "sup-journal-true.json", "worker-tokens.json", "rejudge.jsonl"
INSTANCE = re.compile(rb'"iid"\s*:\s*"([^"\\]+)"')
PAIRED = re.compile(rb'"(?:solo|sup)_(?:resolved|tokens|usage|spentTokens)"\s*:')
TAG = re.compile(r"gold(?:-control)?\d*|(solo|sup)-final\d*")

Rows = dict[str, tuple[int | None, dict[str, Any]]]  # by instance, with the line


def entry(folder: Source, names: set[str]) -> str | None:
    is_arena = not names.isdisjoint((DRIVER_FILE, WORKER_FILE, REJUDGE_FILE))  # even if its ledger is ruined
    return entry_named("ledger.jsonl", folder, names, lambda file: is_arena or recognises(file))


def is_study(folder: Source, names: set[str]) -> bool:
    return entry(folder, names) is not None


def recognises(source: Source) -> bool:
    table = source.options.table
    return not (table and table.columns) and bool(INSTANCE.search(source.head) and PAIRED.search(source.head))


def read(source: Source, evidence: Evidence) -> None:
    evidence.writer, folder = ARENA, source.parent
    siblings = {child.name: child for child in folder.children()}
    recovered = Recovered(siblings.get(DRIVER_FILE), siblings.get(WORKER_FILE), evidence)
    rows = _read_rows(source, recovered.instances, evidence)
    # The runner writes a row in place of each run's result.json and judge.json, and leaves the logs.
    live = {
        (instance.name, run.name.lower()): run
        for instance in (siblings["runs"].children() if "runs" in siblings else [])
        for run in instance.children()
    }
    arm_of_folder = {}
    for instance, (line, row) in rows.items():
        content = short_digest(row)
        for prefix, arm in ARMS.items():
            name = _folder_name(row, prefix)
            arm_of_folder[name] = arm
            run = live.pop((instance, name), None)
            cell = Cell(arm, instance, evidence, source.label, line, content=content)
            if prefix == "solo":
                read_solo(cell, run, mapping(row.get("solo_usage")), cell.count(row, "solo_tokens"))
            else:
                read_supervised(cell, run, recovered.apply(cell, row))
            absent = "the ledger has no verdict" if row else "the ledger has no readable row"
            outcome = cell.grade(row.get(f"{prefix}_resolved"), None, row.get(f"{prefix}_wall_s"), absent)
            exit_code = row.get(f"{prefix}_oc_rc", row.get(f"{prefix}_driver_rc"))
            outcome.ending = ending_by(exit_code, row.get(f"{prefix}_status"))

    for (_, name), run in live.items():
        if run_folder.entry(run, run.names()):
            run_folder.read_folder(run, evidence, arm_of_folder.get(name))
    if REJUDGE_FILE in siblings:
        _read_rejudgements(siblings[REJUDGE_FILE], rows, evidence)
    _list_unread(source, siblings, evidence)


def _folder_name(row: dict[str, Any], prefix: str) -> str:
    """A run's folder is named like its patch, `<instance>.<name>.patch`."""
    patch = text(row.get(f"{prefix}_patch")) or ""
    return patch.removesuffix(".patch").rpartition(".")[2] or prefix


def _list_unread(source: Source, siblings: dict[str, Source], evidence: Evidence) -> None:
    for name, sibling in siblings.items():
        if name.startswith("rematch"):
            evidence.problem("skipped", "later runs of other designs, never merged with the ledger", file=sibling.label)
        elif name not in (source.name, DRIVER_FILE, WORKER_FILE, REJUDGE_FILE) and (
            name == "arm-runs" or name.endswith((".json", ".jsonl", ".db"))
        ):
            kind = "unplaced" if name == "arm-runs" or may_hold_usage(sibling) else "skipped"
            evidence.problem(kind, "not a part of the paired ledger; name it to read it", file=sibling.label)


def _read_rows(source: Source, expected: list[str], evidence: Evidence) -> Rows:
    """A lost row stays as an empty one, so that both of its runs are gaps."""
    rows: Rows = {}
    named: Rows = {}
    nameless: list[int | None] = []

    def on_broken(line: int, content: bytes, cause: str) -> None:
        evidence.problem("broken_line", cause, line)
        if found := INSTANCE.findall(content):
            named.update({name.decode(errors="replace"): (line, {}) for name in found})
        elif JSON_PIECE.search(content):
            nameless.append(line)

    for line, row in source.records(OBJECT, on_broken):
        instance = text(row.get("iid"))
        if instance is None:
            on_broken(line, b"{" if row else b"", "the row has no iid")
        elif instance not in rows:
            rows[instance] = (line, row)
        elif rows[instance][1] == row:
            evidence.problem("duplicate", f"repeats line {rows[instance][0]}, and counts once", line)
        else:
            raise InputError(
                f"{source.label}:{rows[instance][0]} and {source.label}:{line} are different rows for {instance};"
                " keep the one that stands"
            )
    rows |= {instance: row for instance, row in named.items() if instance not in rows}
    for instance in expected:
        if instance not in rows:
            evidence.problem("disagreement", f"{instance} has recovered tokens but no row in the ledger")
            rows[instance] = (nameless.pop(0) if nameless else None, {})
    return rows | {f"unreadable line {line}": (line, {}) for line in nameless}


class Recovered:
    """Driver and worker tokens that were read back from the logs after the runs. They override the ledger."""

    def __init__(self, driver_file: Source | None, worker_file: Source | None, evidence: Evidence) -> None:
        self.evidence = evidence
        problems = len(evidence.problems)
        self.driver = load_object(driver_file, evidence)
        self.is_driver_file_lost = len(evidence.problems) > problems
        self.workers = load_object(worker_file, evidence)
        self.driver_file = driver_file.label if driver_file else None
        self.worker_file = worker_file.label if worker_file else None
        self.instances = [name for name in self.driver | self.workers if name and not name.startswith("_")]

    def apply(self, cell: Cell, row: dict[str, Any]) -> Summary:
        summary = Summary.of(cell, row, "sup_")
        self._apply_driver(cell, summary, amount(row.get("sup_wall_s")))
        self._apply_workers(cell, summary)
        return summary

    def _apply_driver(self, cell: Cell, summary: Summary, wall_s: float | None) -> None:
        stated = self.driver.get(cell.instance)
        tokens = self.evidence.count(stated, cell.instance, file=self.driver_file)
        if tokens is None:
            summary.is_final_driver_lost = self.is_driver_file_lost or stated is not None
            return
        if tokens == 0 and (summary.tokens or summary.workers != 0):
            cell.problem("disagreement", f"{DRIVER_FILE} has 0 tokens for a driver that did work; it is not used")
            return
        total = summary.final_driver = _final(tokens, self.driver_file)
        total.role, total.may_hold_cache = "driver", tokens > 0
        if tokens == summary.tokens:
            total.cost_reported_usd = summary.usd
        elif summary.tokens is not None:
            detail = f"the ledger has {summary.tokens:,} driver tokens; the recovered {tokens:,} stand"
            cell.problem("disagreement", detail)
        if tokens == 0:
            work = f" for {wall_s:,.0f} s of work" if wall_s else ""
            cell.problem("caveat", f"the recovered driver count is 0{work}, and is taken as stated")

    def _apply_workers(self, cell: Cell, summary: Summary) -> None:
        found = self.workers.get(cell.instance)
        stated = found.get("worker_tok") if isinstance(found, dict) else found
        tokens = self.evidence.count(stated, f"worker_tok of {cell.instance}", file=self.worker_file)
        sessions = head_count(mapping(found).get("worker_sessions"))
        if not tokens:
            if sessions or (found is not None and stated != 0):  # the entry shows that there were workers
                summary.workers = summary.workers or sessions or 1
            return
        summary.final_workers = _final(tokens, self.worker_file)
        summary.final_workers.role = "worker"
        if summary.unsettled:
            ending = "the run was killed" if summary.finished is False else "the run ended"
            detail = f"{ending} with {summary.unsettled} of {summary.workers} workers unsettled"
            cell.problem("caveat", f"{detail}; the recovered counts are taken as final")
        if sessions is not None and sessions < (summary.workers or 0):
            detail = f"{summary.workers} workers were spawned and {sessions} sessions recovered"
            cell.problem("caveat", f"{detail}; the recovered count is taken as final")


def _final(tokens: int, file: str | None) -> Total:
    total = Total(agent_id="", scope="role", final=True, file=file)
    if tokens:
        total.unsplit_tokens, total.unsplit_basis = tokens, "io"
    else:
        total.input_tokens = total.cache_write_tokens = total.cache_read_tokens = total.output_tokens = 0
        total.true_zero = True  # whoever recovered the counts vouches for it
    return total


def _read_rejudgements(source: Source, rows: Rows, evidence: Evidence) -> None:
    """The last conclusive verdict stands, for a run and for an instance's gold patch alike."""

    def on_broken(line: int, _: bytes, cause: str) -> None:
        evidence.problem("broken_line", f"a re-judgement is lost: {cause}", line, source.label)

    gold: dict[str, tuple[int, bool]] = {}
    for line, row in source.records(OBJECT, on_broken):
        instance, resolved, tag = text(row.get("iid")), row.get("resolved"), TAG.fullmatch(str(row.get("tag")))
        if instance is None or instance not in rows or tag is None:
            cause = "an instance that the ledger lacks" if tag else "no arm or gold patch in its tag"
            evidence.problem("skipped", f"the re-judgement names {cause}", line, source.label)
        elif not isinstance(resolved, bool):
            if resolved is not None:
                evidence.problem("invalid_value", "the verdict is neither true nor false", line, source.label)
        elif tag[1]:
            outcome = Outcome(kind="rejudge", arm=ARMS[tag[1]], instance=instance, resolved=resolved)
            outcome.reason, outcome.file, outcome.line = f"judged again ({tag[0]})", source.label, line
            evidence.outcomes.append(outcome)
        else:
            gold[instance] = (line, resolved)
    reason = "the gold patch fails the judge, so no patch can be graded"
    evidence.outcomes += [
        Outcome(kind="exclude_instance", instance=instance, reason=reason, file=source.label, line=line)
        for instance, (line, resolved) in gold.items()
        if not resolved
    ]
