"""Codex: its rollout files, and the output of `codex exec --json`."""

import re

from fullcount.evidence import Evidence
from fullcount.formats.codex.rollout import read_rollout
from fullcount.formats.codex.stdout import read_stdout
from fullcount.formats.kit.signs import Sign
from fullcount.source import Source

ROLLOUT = Sign(rb'"type": ?"(?:session_meta|event_msg|response_item|turn_context|token_usage_record)"', b'"payload"')
STDOUT = Sign(rb'"type": ?"(?:thread\.started|turn\.started|turn\.completed)"', b'"thread.', b'"turn.')
ROLLOUT_NAME = re.compile(r"rollout-\d{4}-\d\d-\d\dT[\d-]{8}-[0-9a-f-]{36}\.jsonl")
# What Codex keeps beside `sessions`: settings, prompts, and indexes of the rollouts.
SIDE_STORE = re.compile(
    r"[a-z_]+_\d+\.sqlite(-wal|-shm)?|(history|session_index)\.jsonl|(auth|version|models_cache)\.json|config\.toml"
)


TRUSTING = True


def recognises(source: Source) -> bool:
    return _is_rollout(source) or STDOUT.is_in(source) or _is_side_store(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_rollout(source):
        read_rollout(source, evidence)
    elif STDOUT.is_in(source):
        read_stdout(source, evidence)


def _is_rollout(source: Source) -> bool:
    return bool(ROLLOUT_NAME.fullmatch(source.name)) or ROLLOUT.is_in(source)


def _is_side_store(source: Source) -> bool:
    return bool(SIDE_STORE.fullmatch(source.name) and (source.parent / "sessions").status())
