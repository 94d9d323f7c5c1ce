"""Claude Code lines for cases that no capture has, in the shape of those that the captures do have."""

import itertools
import json
import shutil

from support import CAPTURES, write

CLAUDE = CAPTURES / "claude-code"
SONNET = "claude-sonnet-4-6"
_numbers = itertools.count(1)


def _line(kind, session, time, **fields):
    stamp = time if isinstance(time, str) else f"2026-06-01T10:{time // 60:02}:{time % 60:02}.000Z"
    common = {"parentUuid": None, "isSidechain": "agentId" in fields, "uuid": f"uuid-{next(_numbers)}"}
    return common | {"type": kind, "sessionId": session, "timestamp": stamp} | fields


def usage(fresh=10, written=0, read=0, output=5, **more):
    counts = {"cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": output}
    return {"input_tokens": fresh} | counts | more


def reply(name, counts=None, *, session="s1", stop="end_turn", model=SONNET, content=(), time=1, **fields):
    message = {"model": model, "id": fields.pop("id", f"msg_01{name:>022}"), "role": "assistant"}
    message |= {"content": list(content), "stop_reason": stop, "usage": counts or usage()}
    return _line("assistant", session, time, **{"requestId": f"req_{name}", "message": message} | fields)


def prompt(text="Fix the bug.", *, session="s1", time=0, **fields):
    return _line("user", session, time, message={"role": "user", "content": text}, **fields)


def spawn(tool_use="toolu_1"):
    return {"type": "tool_use", "id": tool_use, "name": "Agent", "input": {"prompt": "Look."}}


def tool_result(tool_use="toolu_1", *, session="s1", time=2, text="Done.", is_error=False, **result):
    block = {"type": "tool_result", "tool_use_id": tool_use, "content": text, "is_error": is_error}
    return _line("user", session, time, message={"role": "user", "content": [block]}, toolUseResult=result)


def session_file(folder, name, *counts, **fields):
    """A finished session with one call for each of `counts`."""
    calls = [reply(f"{name}{i}", one, session=name, **fields) for i, one in enumerate(counts)]
    return write(folder / f"{name}.jsonl", [prompt(session=name), *calls])


def copy_logs(capture, folder):
    shutil.copytree(CLAUDE / capture / "logs", folder, dirs_exist_ok=True)
    return folder


def edit_lines(path, change):
    """Rewrite a log; `change` takes and returns its records, and a string stands as written."""
    records = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in records))


def reasons(result):
    return result.ledger.filter(kind="gap")["reason"].to_list()


def by_role(result, column="tokens"):
    return dict(result.roles["role", column].iter_rows())
