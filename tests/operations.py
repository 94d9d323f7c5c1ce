"""Small logs with known totals, for the tests of caching, faults, stores and clusters."""

import json
import time

from polars.testing import assert_frame_equal

from support import write

CALL_TOKENS = 110


def call(session, number, output=10):
    """One finished Claude Code call of 100 input tokens."""
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    message = {
        "id": f"msg_{session}_{number:020}",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "text", "text": "done"}],
        "stop_reason": "end_turn",
        "usage": usage | {"output_tokens": output},
    }
    return {
        "type": "assistant",
        "sessionId": session,
        "uuid": f"{session}-{number}",
        "requestId": f"req_{session}_{number}",
        "timestamp": f"2026-01-01T00:{number // 60 % 60:02}:{number % 60:02}Z",
        "message": message,
    }


def log(session, calls=3, output=10):
    return "".join(json.dumps(call(session, number, output)) + "\n" for number in range(calls))


def make_study(folder, instances=2):
    """Two arms, each with a log of three calls for every instance."""
    write(folder / "study.toml", '[[transcripts]]\npath = "runs/{arm}/{instance}"\n')
    for arm in ("solo", "team"):
        for number in range(instances):
            write(folder / f"runs/{arm}/i{number}/log.jsonl", log(f"{arm}{number}"))
    return folder


def let_file_times_pass():
    """A file changed within the last tick of the clock is never cached."""
    time.sleep(0.03)


def assert_same_tables(first, second, but=()):
    assert first.tables.keys() == second.tables.keys()
    for name in first.tables.keys() - set(but):
        assert_frame_equal(first.tables[name], second.tables[name], check_exact=True)


def tokens_by_run(result):
    return {(arm, instance): tokens for arm, instance, tokens in result.runs["arm", "instance", "tokens"].iter_rows()}
