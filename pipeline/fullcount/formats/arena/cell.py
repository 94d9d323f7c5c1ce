"""One run of the arena, which calls it a cell, and the files in its folder."""

import re
from dataclasses import dataclass
from typing import Any

from fullcount.formats.evidence import Agent, Ending, Evidence, Outcome, amount
from fullcount.formats.journal.ending import ending_of
from fullcount.formats.kit.fields import short_digest
from fullcount.formats.kit.nested import doubt_unread
from fullcount.formats.source import Source

DATABASE = "xdg/data/opencode/opencode.db"
# The arena's own files. Where they hold counts, these are read or restate the journal's.
OWN_FILE = re.compile(
    r"(?:result|judge|params|run-report)\.json|(?:oc|brain|runtime-events)\.jsonl|(?:driver|verify)\.log"
    r"|oc\.err|prompt\.txt|.*\.(?:md|patch|diff)"
)
ARENA = "SWE arena"  # as the writer of its own sums
TIMED_OUT = (124, 3)  # the exit statuses of `timeout`, and of the driver at its own deadline
REPETITION = re.compile(r"(?:^|/)(?:arm-runs/([^/]+)/)?(?:rep-(\d+)/)?runs/[^/]+/[^/]+/?$")


@dataclass
class Cell:
    """A run, and the file and line of the record that sums it up."""

    arm: str
    instance: str
    evidence: Evidence
    file: str
    line: int | None = None
    attempt: str | None = None
    content: str = ""  # tells apart two experiments that use the same names

    def __post_init__(self) -> None:
        self.key = short_digest(self.arm, self.instance, self.attempt, self.content)

    @classmethod
    def at(cls, path: str, arm: str, instance: str, evidence: Evidence, file: str, content: str = "") -> "Cell":
        """Candidates are different designs under one arm name; repetitions are attempts."""
        found = REPETITION.search(path)
        candidate, repetition = found.groups() if found else (None, None)
        arm = f"{arm}@{candidate}" if candidate else arm
        return cls(arm, instance, evidence, file, attempt=repetition, content=content)

    def agent(self, name: str, parent: Agent | None = None) -> Agent:
        agent_id = f"{name}@{self.instance}@{self.key}"
        if parent:
            return Agent(agent_id=agent_id, parent_id=parent.agent_id, file=self.file, line=self.line)
        return self.place(Agent(agent_id=agent_id, file=self.file, line=self.line))

    def place(self, session: Agent) -> Agent:
        session.arm, session.instance, session.attempt = self.arm, self.instance, self.attempt
        return session

    def count(self, record: dict[str, Any], name: str) -> int | None:
        return self.evidence.count(record[name], name, self.line, self.file) if name in record else None

    def problem(self, kind: str, detail: str) -> None:
        self.evidence.problem(kind, f"{self.arm}, {self.instance}: {detail}", self.line, self.file)

    def grade(
        self, resolved: object, score: object = None, wall_s: object = None, absent: str = "no verdict"
    ) -> Outcome:
        outcome = Outcome(arm=self.arm, instance=self.instance, attempt=self.attempt, file=self.file, line=self.line)
        outcome.wall_s = amount(wall_s)
        if wall_s is not None and outcome.wall_s is None:
            self.problem("invalid_value", "the wall time is not a number of seconds")
        if isinstance(resolved, bool):
            outcome.resolved, outcome.score = resolved, amount(score)
        else:
            outcome.reason = absent
            if resolved is not None:
                self.problem("invalid_value", "the verdict is neither true nor false")
        self.evidence.outcomes.append(outcome)
        return outcome


def head_count(value: object) -> int | None:
    """A count of workers or sessions."""
    return value if type(value) is int and 0 <= value <= 100_000 else None


def ending_by(exit_code: object, status: object = None) -> Ending | None:
    """Of an arm's process, and of its supervisor."""
    if exit_code in TIMED_OUT:
        return "timeout"
    if type(exit_code) is int and exit_code != 0:
        return "crash"
    return "finished" if exit_code == 0 and status is None else ending_of(status)


def may_hold_usage(file: Source) -> bool:
    found = Evidence()
    if (status := file.status()) and not status.is_folder:
        doubt_unread(file, found)
    return bool(found.gaps)


def add_strays(folder: Source | None, agent_id: str, evidence: Evidence) -> None:
    """A gap for each other file with usage, such as an earlier try's stream. Nothing else will open the folder."""
    for file in folder.children() if folder else ():
        if not OWN_FILE.fullmatch(file.name) and may_hold_usage(file):
            evidence.problem("unrecognised", "it may hold usage, and is no file of the arena's", file=file.label)
            reason = "a log in the run's folder was not read"
            evidence.gap(agent_id, reason, role="unattributed", unit="run", closable=False, file=file.label)
