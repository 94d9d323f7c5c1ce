"""The developer's guide shows a reader that works."""

import re
from types import ModuleType

import pytest

from fullcount import formats
from support import ROOT, analyse, write

CALL = {"acme_session": "s1", "response": {"usage": {"prompt_tokens": 100, "completion_tokens": 5}}}
END = {"acme_session": "s1", "done": True}


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [([CALL, CALL, END], 210), ([CALL, CALL], None), ([CALL, CALL, CALL | {"response": "?"}, END], None)],
)
def test_the_recipes_reader_is_exact_only_on_a_whole_log(tmp_path, monkeypatch, lines, tokens):
    reader = ModuleType("acme")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/development.md").read_text(), re.S)[1], vars(reader))
    readers = {"acme": reader} | formats.modules()
    monkeypatch.setattr(formats, "modules", lambda: readers)
    assert analyse(write(tmp_path / "log.jsonl", lines)).runs["tokens", "tokens_known"].rows() == [(tokens, 210)]
