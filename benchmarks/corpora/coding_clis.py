"""Codex, Gemini CLI and OpenCode logs of any size, made from the captures.

The captures' sessions are a few calls long and their tools print one line. Real sessions run to dozens of calls and
are mostly tool output, so each generator repeats a captured step with fresh ids and outputs of about 8 KB.
"""

import base64
import json
import random
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

CAPTURES = Path(__file__).resolve().parents[2] / "tests" / "captures"
CALLS_PER_SESSION = 60
DATABASE_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
Records = list[dict[str, Any]]


class Filler:
    """Source code, since its quotes and line breaks are what make tool output slow to parse."""

    def __init__(self) -> None:
        self.random = random.Random(0)
        self.text = "".join(path.read_text() for path in sorted(Path(json.__file__).parent.glob("*.py"))) * 2

    def output(self) -> str:
        length = min(int(self.random.lognormvariate(8.5, 1.1)), 40_000)
        start = self.random.randrange(len(self.text) - length)
        return self.text[start : start + length]

    def encrypted(self) -> str:
        return base64.b64encode(self.random.randbytes(1200)).decode()

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))


def captured(pattern: str) -> Records:
    return [json.loads(line) for line in next(CAPTURES.glob(pattern)).read_text().splitlines()]


def write_sessions(sessions: Iterator[tuple[Path, Records]], megabytes: int) -> None:
    written = 0
    while written < megabytes * 1e6:
        path, records = next(sessions)
        path.parent.mkdir(parents=True, exist_ok=True)
        written += path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


def changed(record: dict[str, Any], key: str, **fields: Any) -> dict[str, Any]:
    return record | {key: record[key] | fields}


def codex(folder: Path, megabytes: int) -> Path:
    root = folder / ".codex" / "sessions"
    write_sessions(codex_rollouts(root), megabytes)
    return root


def codex_rollouts(root: Path) -> Iterator[tuple[Path, Records]]:
    lines, filler = captured("codex/solo/logs/**/*.jsonl"), Filler()
    kinds = [line["payload"].get("type", line["type"]) for line in lines]
    start, end = kinds.index("reasoning") - 1, kinds.index("token_count") + 1
    answer = next(line for line in lines if line["payload"].get("role") == "assistant")
    captured_id, info = lines[0]["payload"]["id"], lines[end - 1]["payload"]["info"]
    for number in count():
        thread_id = f"{captured_id[:-8]}{number:08x}"
        # Other tools take the model from the turn, and price only one that they know.
        text = json.dumps([*lines[:end], answer, lines[-1]]).replace("mock-large", "gpt-5")
        template = json.loads(text.replace(captured_id, thread_id))
        template[0]["payload"]["base_instructions"]["text"] = filler.text[:21_000]
        records, total = template[:start], {}
        for call in range(CALLS_PER_SESSION):
            prompt, output = 9000 + 2000 * call + number % 997, filler.output()
            usage = {"input_tokens": prompt, "cached_input_tokens": prompt - 2100, "cache_write_input_tokens": 0}
            usage |= {"output_tokens": 400 + call, "reasoning_output_tokens": 250, "total_tokens": prompt + 400 + call}
            total = {kind: total.get(kind, 0) + tokens for kind, tokens in usage.items()}
            totals = {"turn_token_usage": total, "thread_token_usage": total}
            call_id = f"call_{number}_{call}"
            fields = {
                "reasoning": {"encrypted_content": filler.encrypted()},
                "function_call": {"call_id": call_id},
                "function_call_output": {"call_id": call_id, "output": output},
                "token_usage_record": {"response_id": f"resp_{number}_{call}", "model": "gpt-5", "usage": usage}
                | totals,
                "token_count": {"info": info | {"total_token_usage": total, "last_token_usage": usage}},
            }
            for kind, line in zip(kinds[start:end], template[start:end], strict=True):
                if line["payload"].get("item", {}).get("type") == "CommandExecution":
                    line = line | {"payload": changed(line["payload"], "item", id=call_id, aggregated_output=output)}
                elif kind == "function_call" and call == CALLS_PER_SESSION - 1:
                    records.append(template[-2])
                    continue
                if call < CALLS_PER_SESSION - 1 or kind in ("reasoning", "token_usage_record", "token_count"):
                    records.append(changed(line, "payload", **fields.get(kind, {})))
        records.append(template[-1])
        day = f"2027-01-{2 + number % 27:02}"
        stamped = [
            line | {"ordinal": index, "timestamp": f"{day}T07:{index // 60:02}:{index % 60:02}.{number % 1000:03}Z"}
            for index, line in enumerate(records)
        ]
        yield root / day.replace("-", "/") / f"rollout-{day}T07-00-00-{thread_id}.jsonl", stamped


def gemini(folder: Path, megabytes: int) -> Path:
    root = folder / ".gemini" / "tmp"
    write_sessions(gemini_sessions(root), megabytes)
    return root


def gemini_sessions(root: Path) -> Iterator[tuple[Path, Records]]:
    lines, filler = captured("gemini/solo/logs/**/*.jsonl"), Filler()
    start = next(index for index, line in enumerate(lines) if line.get("tokens"))
    end = next(index for index, line in enumerate(lines) if index > start and line.get("type") == "user") + 2
    answer = [line for line in lines if line.get("tokens")][-1]
    step = json.dumps(lines[start:end])
    while True:
        session_id = filler.uuid()
        records = [lines[0] | {"sessionId": session_id}, *lines[1:start]]
        for _ in range(CALLS_PER_SESSION - 1):
            text = step.replace(lines[start]["id"], filler.uuid()).replace(lines[end - 2]["id"], filler.uuid())
            records += json.loads(text.replace('"contents of a\\n"', json.dumps(filler.output())))
        records += [answer | {"id": filler.uuid()}, lines[-1]]
        yield root / "demo" / "chats" / f"session-2027-01-02T07-10-{session_id[:8]}.jsonl", records


def opencode(folder: Path, megabytes: int) -> Path:
    """Copies of a run with two children. Like OpenCode, it stores every part a second time as an event."""
    path, filler = folder / ".local" / "share" / "opencode" / "opencode.db", Filler()
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(CAPTURES / "opencode" / "subagents" / "logs" / "opencode.db", path)
    with closing(sqlite3.connect(path)) as database:
        tables = ("session", "message", "part", "event")
        rows = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}

        def fresh(value: Any, number: int) -> Any:
            if not isinstance(value, str):
                return value
            for prefix in ("ses_", "msg_", "prt_", "evt_"):
                value = value.replace(prefix, f"{prefix}{number:06x}")
            return value.replace("1: contents of", json.dumps(filler.output())[1:-1]) if "1: con" in value else value

        for number in count():
            (size,) = database.execute(DATABASE_SIZE).fetchone()
            if size >= megabytes * 1e6:
                break
            for table in tables:
                insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[table][0]))})"
                database.executemany(insert, ([fresh(value, number) for value in row] for row in rows[table]))
        database.commit()
    return path


GENERATORS: dict[str, Callable[[Path, int], Path]] = {"codex": codex, "gemini": gemini, "opencode": opencode}
