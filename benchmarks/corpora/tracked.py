"""Tracked runs and Bureau run folders of any size. Transcripts repeat a captured step, with fresh ids."""

import json
import os
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fullcount import track

CAPTURE = Path(__file__).resolve().parents[2] / "tests" / "captures" / "claude-code" / "hooks"
SOURCE = Path(json.__file__).with_name("decoder.py").read_text()  # tool output is mostly code
OUTPUT_BYTES = 2000
RUN_BYTES = 10_000_000
CHILDREN = 4


def payload(fire: str, **fields: Any) -> dict[str, Any]:
    return json.loads((CAPTURE / "hooks" / fire / "payload.json").read_text()) | fields


def write_transcript(path: Path, prompt: str, size: int, **identity: Any) -> None:
    """A prompt, then the captured Read step until the file has `size` bytes, then the captured last reply."""
    lines = [json.loads(line) for line in next(CAPTURE.glob("logs/*/*.jsonl")).read_text().splitlines()]
    opening, use, result, reply = lines[3], lines[38], lines[39], lines[51]
    opening["message"]["content"] = prompt
    result["message"]["content"][0]["content"] = result["toolUseResult"]["file"]["content"] = SOURCE[:OUTPUT_BYTES]
    path.parent.mkdir(parents=True, exist_ok=True)
    previous = None
    with path.open("w") as file:

        def add(line: dict[str, Any]) -> None:
            nonlocal previous
            fresh = uuid.uuid4()
            line = line | identity | {"parentUuid": previous, "uuid": str(fresh)}
            line["timestamp"] = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            if line["type"] == "assistant":
                line |= {"requestId": f"req_{fresh.hex}", "message": line["message"] | {"id": f"msg_{fresh.hex}"}}
            file.write(json.dumps(line, separators=(",", ":")) + "\n")
            previous = line["uuid"]

        add(opening)
        while file.tell() < size:
            add(use)
            add(result)
        add(reply)


def live_run(run: Path, projects: Path, driver_bytes: int, child_bytes: list[int]) -> list[dict[str, Any]]:
    """Start a run and write its transcripts. Returns the payloads that its hooks would get, Stop last."""
    session = str(uuid.uuid4())
    paths = {"session_id": session, "transcript_path": str(projects / f"{session}.jsonl")}
    track.start(run)
    payloads = []
    for number, size in enumerate(child_bytes):
        child, attempt = f"a{uuid.uuid4().hex[:16]}", f"worker-{number}"
        file = projects / session / "subagents" / f"agent-{child}.jsonl"
        track.start_spawn(run, attempt, rework=number % 4 == 3)
        prompt = f"RUN_DIR: {run}\nAttempt ID: {attempt}"
        write_transcript(file, prompt, size, sessionId=session, agentId=child, isSidechain=True)
        track.end_spawn(run, attempt)
        payloads.append(payload("05-SubagentStop", **paths, agent_id=child, agent_transcript_path=str(file)))
    write_transcript(Path(paths["transcript_path"]), f"RUN_DIR: {run}", driver_bytes, sessionId=session)
    return [*payloads, payload("10-Stop", **paths)]


def tracked(folder: Path, megabytes: int) -> Path:
    folder = folder.resolve()
    share = min(RUN_BYTES, megabytes * 10**6) // (2 * CHILDREN)
    with patch.dict(os.environ, FULLCOUNT_HOME=str(folder / "state"), CLAUDE_CODE_SESSION_ID=""):
        for number in range(max(1, megabytes * 10**6 // RUN_BYTES)):
            run = folder / "runs" / f"run-{number}"
            *_, stop = live_run(run, folder / "projects", CHILDREN * share, [share] * CHILDREN)
            track.close(run)
            track.handle_hook(stop)
    return folder / "runs"


def bureau(folder: Path, megabytes: int) -> Path:
    """Logs of about 100 KB: thirty spawns, each with its page of prose."""
    tokens = {"input": 12, "cache_creation": 900, "cache_read": 7000, "processed": 7912, "output": 310}
    at = {"at": "2026-07-08T09:14:07Z"}
    for number in range(10 * megabytes):
        lines, session = [], str(uuid.uuid4())
        for attempt in range(30):
            spawn = {"role": "analyst", "attempt": attempt, "attempt_id": f"analyst-{attempt}"} | at
            counts = {"turns": 6, "tokens": tokens} | at
            events = (
                ("SPAWN-EVENT", spawn | {"status": "started", "rework": attempt % 5 == 4}),
                ("SPAWN-TOKEN-EVENT", {"attempt_id": spawn["attempt_id"], "agent_id": uuid.uuid4().hex} | counts),
                ("SPAWN-EVENT", spawn | {"status": "complete"}),
                ("CONDUCTOR-TOKEN-EVENT", {"session_id": session, "final": attempt == 29} | counts),
            )
            lines += [SOURCE[:2600], *(f"{prefix}: {json.dumps(event)}" for prefix, event in events)]
        log = folder / "runs" / f"20260708-run-{number}" / "log.md"
        log.parent.mkdir(parents=True)
        log.write_text("\n".join(lines) + "\n")
    return folder / "runs"


GENERATORS: dict[str, Callable[[Path, int], Path]] = {"tracked": tracked, "bureau": bureau}
