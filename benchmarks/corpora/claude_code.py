"""Claude Code logs of any size and of awkward shapes, from the captures with fresh ids."""

import json
import re
from collections.abc import Callable
from pathlib import Path

CAPTURES = Path(__file__).resolve().parents[2] / "tests" / "captures" / "claude-code"
IDS = re.compile(
    r"(?<=-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{6})[0-9a-f]{6}|(?<=msg_)\w{6}|(?<=req_)\w{6}|(?<=toolu_)\w{6}"
)


def copies(capture: str) -> Callable[[Path, int], Path]:
    def generate(folder: Path, megabytes: int) -> Path:
        logs = CAPTURES / capture / "logs"
        files = [
            (IDS.split(str(f.relative_to(logs))), IDS.split(f.read_text())) for f in logs.rglob("*") if f.is_file()
        ]
        written = number = 0
        while written < megabytes * 1e6:
            for name, body in files:
                path = folder / str(number) / f"{number:06x}".join(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                written += path.write_text(f"{number:06x}".join(body))
            number += 1
        return folder

    return generate


def turn(session: str, number: int, padding: int, **child: object) -> str:
    """A prompt and its answer, shaped like those of a current client."""
    common = {"isSidechain": bool(child), "sessionId": session, "timestamp": "2026-06-01T10:00:00.000Z", **child}
    usage = {
        "input_tokens": 9,
        "cache_creation_input_tokens": number % 999,
        "cache_read_input_tokens": 9000,
        "output_tokens": 99,
    }
    answer = {
        "model": "claude-sonnet-4-6",
        "id": f"msg_{number:024}",
        "content": [],
        "stop_reason": "end_turn",
        "usage": usage,
    }
    lines = (
        {
            "parentUuid": None,
            "type": "user",
            "message": {"content": "some text\n" * (padding // 11)},
            "uuid": f"u{number}",
        },
        {
            "parentUuid": f"u{number}",
            "type": "assistant",
            "message": answer,
            "requestId": f"req_{number}",
            "uuid": f"a{number}",
        },
    )
    return "".join(json.dumps(line | common) + "\n" for line in lines)


def small_files(folder: Path, count: int) -> Path:
    for number in range(count):
        path = folder / str(number // 1000) / f"session-{number}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(turn(path.stem, number, 300))
    return folder


def one_file(folder: Path, megabytes: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "session.jsonl").open("w") as file:
        file.writelines(turn("session", number, 11_400) for number in range(megabytes * 10**6 // 12_000))
    return folder


def many_children(folder: Path, count: int) -> Path:
    (children := folder / "session" / "subagents").mkdir(parents=True)
    (folder / "session.jsonl").write_text(turn("session", 0, 300))
    for child in range(1, count + 1):
        turns = (turn("session", 10 * child + step, 2000, agentId=f"a{child}") for step in range(10))
        (children / f"agent-a{child}.jsonl").write_text("".join(turns))
        meta = {"toolUseId": f"toolu_{child}", "finished": True} | (
            {"parentAgentId": f"a{child // 2}"} if child > 1 else {}
        )
        (children / f"agent-a{child}.meta.json").write_text(json.dumps(meta))
    return folder


GENERATORS = {"claude-code": copies("subagents"), "claude-code-stdout": copies("stream-json")}
