"""The Python API keeps the promise too, and leaves the caller's process as it found it."""

import pytest

from fullcount import formats
from fullcount.evidence import Agent, Call
from support import analyse, write


@pytest.mark.parametrize(("count", "tokens"), [(5, 105), (5.0, 105), (5.9, None), ("5", None), (1e30, None)])
def test_a_readers_count_that_is_no_whole_number_is_unknown(tmp_path, monkeypatch, count, tokens):
    def read(source, evidence):
        kinds = {"input_tokens": 100, "cache_write_tokens": 0, "cache_read_tokens": 0, "output_tokens": count}
        evidence.writer = "table"
        evidence.agents.append(Agent(agent_id="a", finished=True))
        evidence.calls.append(Call(call_id="c", agent_id="a", **kinds))

    monkeypatch.setattr(formats.modules()["table"], "read", read)
    runs = analyse(write(tmp_path / "t.csv", "instance,total_tokens\na,1\n"), workers=1).runs
    assert runs["tokens", "tokens_known"].row(0) == (tokens, tokens or 100)
