"""A Claude Code session to script. Its lines are those of a real capture, with fresh ids, counts and times."""

import copy
import json
import time
import uuid
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pytest

from fullcount import track
from support import CAPTURES

CAPTURE = CAPTURES / "claude-code" / "hooks"
OUTPUT = 7


@pytest.fixture(autouse=True)
def outside_claude_code(monkeypatch):
    for name in ("CLAUDE_CODE_SESSION_ID", "CLAUDE_CONFIG_DIR", "FULLCOUNT_HOME"):
        monkeypatch.delenv(name, raising=False)


@cache
def captured(kind):
    lines = next(CAPTURE.glob("logs/*/*.jsonl")).read_text().splitlines()
    return next(line for line in map(json.loads, lines) if line["type"] == kind)


def payload(name):
    return json.loads((CAPTURE / "hooks" / name / "payload.json").read_text())


def events(run, prefix):
    lines = (run / "log.md").read_text().splitlines()
    return [json.loads(line[len(prefix) + 2 :]) for line in lines if line.startswith(prefix) and line.endswith('"}')]


def accounting(run):
    return json.loads((run / "accounting.json").read_text())


def total(run):
    figure = accounting(run)["tokens"]["processed_total"]
    return figure["value"], figure["confidence"]


def note(run):
    return accounting(run)["tokens"]["processed_total"]["_note"]


def spawn_tokens(run):
    return {item["attempt_id"]: item["tokens"]["processed"]["value"] for item in accounting(run)["specialist_spawns"]}


def hook_notes():
    file = Path.home() / ".fullcount" / "hook.log"
    return file.read_text() if file.exists() else ""


def header(run, attempt=None):
    return f"RUN_DIR: {run}\n" + (f"Attempt ID: {attempt}\n" if attempt else "")


class Transcript:
    def __init__(self, path, identity):
        self.path, self.identity = path, identity
        self.last_uuid = self.last_text = None
        path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, line):
        time.sleep(0.002)  # the client's clock counts milliseconds
        stamp = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        line = line | self.identity | {"parentUuid": self.last_uuid, "uuid": str(uuid.uuid4()), "timestamp": stamp}
        self.last_uuid = line["uuid"]
        with self.path.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
        time.sleep(0.001)

    def user(self, content, **fields):
        self.write(captured("user") | {"message": {"role": "user", "content": content}} | fields)

    def call(self, processed, *blocks, final=True):
        """One model call, on one line for each block."""
        line = copy.deepcopy(captured("assistant")) | {"requestId": f"req_{uuid.uuid4().hex}"}
        reason = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        line["message"] |= {"id": f"msg_{uuid.uuid4().hex}", "stop_reason": reason if final else None}
        usage = line["message"]["usage"]
        usage |= {"input_tokens": 1, "cache_creation_input_tokens": 0, "cache_read_input_tokens": processed - 1}
        usage |= {"output_tokens": OUTPUT, "cache_creation": {"ephemeral_1h_input_tokens": 0}}
        for block in blocks:
            line["message"]["content"] = [block]
            self.write(line)

    def say(self, processed, text=None, **options):
        self.last_text = text or f"Done with {uuid.uuid4().hex}."
        self.call(processed, {"type": "thinking", "thinking": ""}, {"type": "text", "text": self.last_text}, **options)

    def use(self, processed, name, **arguments):
        tool_use = f"toolu_{uuid.uuid4().hex}"
        self.call(processed, {"type": "tool_use", "id": tool_use, "name": name, "input": arguments})
        return tool_use

    def result(self, tool_use, text, **fields):
        self.user([{"tool_use_id": tool_use, "type": "tool_result", "content": text}], **fields)

    def bash(self, processed, action, command="./orchestrate.sh"):
        """A call that runs `action` in a shell, and sees what it returns."""
        tool_use = self.use(processed, "Bash", command=command)
        self.result(tool_use, str(action()))


class Child(Transcript):
    def __init__(self, session, prompt, tool_use, background=False):
        self.session, self.id, self.tool_use = session, f"a{uuid.uuid4().hex[:16]}", tool_use
        path = session.path.with_suffix("") / "subagents" / f"agent-{self.id}.jsonl"
        super().__init__(path, {"sessionId": session.id, "agentId": self.id, "isSidechain": True})
        self.meta = {"toolUseId": tool_use, "requestShape": "background" if background else "foreground"}
        self.path.with_suffix(".meta.json").write_text(json.dumps(self.meta))
        self.user(prompt)

    def payload(self):
        paths = {"transcript_path": str(self.session.path), "agent_transcript_path": str(self.path)}
        return payload("05-SubagentStop") | paths | {"session_id": self.session.id, "agent_id": self.id}

    def stop(self, hook=True):
        if hook:
            track.handle_hook(self.payload())
        self.path.with_suffix(".meta.json").write_text(json.dumps(self.meta | {"finished": True}))


class Session(Transcript):
    def __init__(self, prompt="Build the feature."):
        self.id = str(uuid.uuid4())
        super().__init__(Path.home() / ".claude" / "projects" / "-demo" / f"{self.id}.jsonl", {"sessionId": self.id})
        self.user(prompt)

    def launch(self, processed, prompt, background=False):
        child = Child(self, prompt, self.use(processed, "Agent", prompt=prompt), background)
        if background:
            self.result(child.tool_use, "Launched.", toolUseResult={"status": "async_launched", "agentId": child.id})
        return child

    def collect(self, child):
        self.result(child.tool_use, "Done.", toolUseResult={"status": "completed", "agentId": child.id})

    def delegate(self, processed, prompt, child_processed, hook=True):
        child = self.launch(processed, prompt)
        child.say(child_processed)
        child.stop(hook)
        self.collect(child)
        return child

    def spawn(self, run, attempt, processed, child_processed, **options):
        """A whole recorded spawn, which costs the conductor one call."""
        track.start_spawn(run, attempt, **options)
        child = self.delegate(processed, header(run, attempt) + "Do the work.", child_processed)
        track.end_spawn(run, attempt)
        return child

    def notify(self, child, status="completed"):
        self.user(
            f"<task-notification>\n<task-id>{child.id}</task-id>\n<status>{status}</status>\n</task-notification>"
        )

    def payload(self, name="10-Stop", **fields):
        ours = {"session_id": self.id, "transcript_path": str(self.path), "last_assistant_message": self.last_text}
        return payload(name) | ours | fields

    def stop(self, *running, **fields):
        tasks = [{"id": child.id, "type": "subagent", "status": "running"} for child in running]
        track.handle_hook(self.payload(background_tasks=tasks, **fields))

    def finish(self, processed):
        self.say(processed)
        self.stop()

    def end(self):
        track.handle_hook(self.payload("11-SessionEnd"))


def started(run, processed=100, **options):
    session = Session()
    session.bash(processed, lambda: track.start(run, **options))
    return session
