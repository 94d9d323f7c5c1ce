"""A live Claude Code session: its children, and the signs that it works for a run."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache

import stringzilla

from fullcount.formats.bureau.log import LOG, Command
from fullcount.formats.bureau.share import Transcripts
from fullcount.formats.claude_code import live, teammates
from fullcount.formats.claude_code.children import apply_meta
from fullcount.formats.claude_code.records import Line, Message
from fullcount.formats.evidence import Agent, Evidence
from fullcount.formats.kit.fields import moment
from fullcount.storage import files
from fullcount.track import markers
from fullcount.track.run import RECEIPT, local, read_log, receipt_digest

SECRET = re.compile(RECEIPT.encode() + rb"([0-9a-f]{16})")
TEAM_OF_SESSION = re.compile(r"@session-([0-9a-f]{8})$")
TRACK_COMMAND = re.compile(rb"\btrack +(?:start|spawn|checkpoint|close)\b")


@dataclass
class Child:
    name: str
    transcript: str
    prompt: markers.Prompt
    parent: str | None
    finished: bool | None
    in_background: bool
    is_teammate: bool

    @property
    def began(self) -> datetime | None:
        return moment(self.prompt.time)


class Session:
    def __init__(self, session_id: str, transcript: str, transcripts: Transcripts) -> None:
        self.id = session_id
        self.transcript = transcript
        self.transcripts = transcripts
        self._started: dict[str, bool] = {}

    @cached_property
    def children(self) -> dict[str, Child]:
        found = _subagents(self.transcript, self.id)
        for name, transcript in self._teammates().items():
            found |= {name: _child(name, transcript, self.id), **_subagents(transcript, self.id)}
        return found

    def _teammates(self) -> dict[str, str]:
        """The transcripts of those that have sessions of their own."""
        if not self._lines_with(b'"teammate_spawned"'):
            return {}
        found = self.evidence()
        paths = {os.path.basename(path).removesuffix(".jsonl"): path for path in found.follow}
        return {row.agent_id: paths[row.agent_id] for row in found.agents if row.instance and row.agent_id in paths}

    def add_child(self, name: str, transcript: str) -> None:
        """A child that a hook or the log names, wherever its file is."""
        if name not in self.children or self.children[name].transcript != transcript:
            self.children[name] = _child(name, transcript, self.id)

    def lineage(self, child: Child) -> Iterator[Child]:
        """The child, then its ancestors."""
        current: Child | None = child
        seen = set()  # a damaged meta file must not make this endless
        while current and current.name not in seen:
            yield current
            seen.add(current.name)
            current = self.children.get(current.parent or "")

    def run_named_by(self, child: Child) -> str | None:
        """The started run that the child's prompt names, or else its nearest ancestor's."""
        for member in self.lineage(child):
            if folder := member.prompt.run_dir:
                if folder not in self._started:
                    self._started[folder] = read_log(os.path.join(folder, LOG)).run_event("started") is not None
                if self._started[folder]:
                    return folder
        return None

    def evidence(self) -> Evidence:
        return self.transcripts.read(local(self.transcript)) or Evidence()

    def call_times(self) -> list[tuple[datetime, str]]:
        calls = (call for call in self.evidence().calls if "/" not in call.agent_id)
        return [(time, call.call_id) for call in calls if (time := moment(call.timestamp))]

    def cause_of(self, time: datetime, *, only_track: bool = False) -> datetime:
        """The start of the model call whose tool was running at this time; else the time itself."""
        began, call_id = max((call for call in self.call_times() if call[0] <= time), default=(time, ""))
        with live.mapped(self.transcript) as content:
            position = content.rfind(b'"%b"' % call_id.partition(":")[0].encode()) if call_id else -1
            line = next(live.lines_before(content, _line_end(content, position)), None) if position >= 0 else None
        if line is None or not isinstance(line.message, Message) or line.message.stop_reason == "end_turn":
            return time
        return time if only_track and not _runs_track(line) else began

    def receipts(self, commands: list[Command]) -> Iterator[tuple[Command, datetime]]:
        """The commands that this session ran, each with when its output came back."""
        by_digest = {command.receipt: command for command in commands}
        lines = self._lines_with(RECEIPT.encode())
        with live.mapped(self.transcript) as content:
            for start, end in lines:
                for secret in SECRET.findall(content[start:end]):
                    command = by_digest.pop(receipt_digest(secret.decode()), None)
                    if command and (time := _printed_at(content, end, command)):
                        yield command, time

    @cached_property
    def prompts(self) -> list[markers.Prompt]:
        """The user's own prompts that name a run."""
        spans = self._lines_with(b"RUN_DIR")
        with live.mapped(self.transcript) as content:
            lines = (content[start:end] for start, end in spans)
            return [markers.of_line(line) for line in lines if b'"tool_use_id"' not in line]

    def _lines_with(self, sign: bytes) -> list[tuple[int, int]]:
        return _lines_with(sign, self.transcript, files.status(self.transcript))


def _child(name: str, transcript: str, session: str) -> Child:
    agent = Agent(agent_id=name)
    meta = local(transcript).find(f"../{os.path.basename(transcript).removesuffix('.jsonl')}.meta.json")
    apply_meta(agent, meta, "", Evidence())
    parent = agent.parent_id and agent.parent_id.removeprefix("/")
    owner = transcript.rpartition("/subagents/")[0]
    if parent is None and os.path.basename(owner) not in ("", session) and (teammate := _teammate(f"{owner}.jsonl")):
        parent = teammate.session
    in_background = meta is not None and re.search(rb'"requestShape": ?"background"', meta.head) is not None
    is_teammate = b'"in_process_teammate"' in meta.head if meta else _teammate(transcript) is not None
    prompt = markers.of_child(transcript)
    return Child(name, transcript, prompt, parent, agent.finished, in_background or is_teammate, is_teammate)


def _subagents(transcript: str, session: str) -> dict[str, Child]:
    folder = os.path.join(transcript.removesuffix(".jsonl"), "subagents")
    paths = sorted(glob.glob(f"{glob.escape(folder)}/**/agent-*.jsonl", recursive=True))
    names = (os.path.basename(path).removeprefix("agent-").removesuffix(".jsonl") for path in paths)
    return {name: _child(name, path, session) for name, path in zip(names, paths, strict=True)}


def _teammate(transcript: str) -> teammates.Teammate | None:
    return teammates.identify(local(transcript)) if os.path.isfile(transcript) else None


def find_lead(transcript: str, legs: dict[str, str], transcripts: Transcripts) -> Session | None:
    """The session that spawned this one as a teammate. Newer clients name a team after it; else it must be a leg."""
    teammate = _teammate(transcript)
    if teammate is None:
        return None
    if named := TEAM_OF_SESSION.search(teammate.name):
        projects = glob.escape(os.path.dirname(os.path.dirname(transcript)))
        for path in glob.glob(f"{projects}/*/{named[1]}-*.jsonl"):
            return Session(os.path.basename(path).removesuffix(".jsonl"), path, transcripts)
    sessions = (Session(session, path, transcripts) for session, path in legs.items())
    return next((session for session in sessions if teammate.session in session.children), None)


def _printed_at(content: live.Content, end: int, command: Command) -> datetime | None:
    """When the line that ends here was written, unless it only shows another session's output, read later."""
    lines = live.lines_before(content, end)
    result = next(lines, None)
    if result is None or result.type != "user":
        return None
    call = next((line for line in lines if line.type == "assistant" and line.message), None)
    if call and not _runs_track(call):
        issued = moment(call.timestamp)
        if issued and command.time and issued > command.time:
            return None
    return moment(result.timestamp)


def _runs_track(line: Line) -> bool:
    return any(TRACK_COMMAND.search(block.input) for block in live.blocks(line))


def _line_end(content: live.Content, position: int) -> int:
    end = content.find(b"\n", position)
    return len(content) if end < 0 else end


@lru_cache
def _lines_with(sign: bytes, transcript: str, status: files.Status | None) -> list[tuple[int, int]]:
    """Where each begins and ends. A hook asks several times, and `status` makes a changed file a new question."""
    lines, end = [], 0
    with live.mapped(transcript) as content, memoryview(content) as view:
        while end < len(content) and (position := stringzilla.find(view, sign, end)) >= 0:
            end = _line_end(content, position)
            lines.append((content.rfind(b"\n", 0, position) + 1, end))
    return lines


def find_transcript(session_id: str) -> str | None:
    """Where Claude Code keeps a session that ran a command before any hook named its file."""
    config = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    return next(iter(glob.glob(f"{glob.escape(config)}/projects/*/{glob.escape(session_id)}.jsonl")), None)
