"""Codex: its rollout files, and the output of `codex exec --json`."""

import re

from fullcount.formats.codex.rollout import read_rollouts
from fullcount.formats.codex.stdout import read_stdout
from fullcount.formats.evidence import Evidence
from fullcount.formats.kit.signs import SideFiles, Sign
from fullcount.formats.source import Source

ROLLOUT = Sign(rb'"type": ?"(?:session_meta|event_msg|response_item|turn_context|token_usage_record)"', b'"payload"')
STDOUT = Sign(rb'"type": ?"(?:thread\.started|turn\.started|turn\.completed)"', b'"thread.', b'"turn.')
ROLLOUT_NAME = re.compile(r"rollout-\d{4}-\d\d-\d\dT[\d-]{8}-[0-9a-f-]{36}\.jsonl")
# What Codex keeps beside `sessions`: settings, prompts, skills, diagnostics, and indexes of the rollouts.
SIDE_FILES = SideFiles(
    r"(?:sqlite/)?[a-z_]+_\d+\.sqlite(?:-wal|-shm)?|(?:history|session_index)\.jsonl|config\.toml|installation_id"
    r"|(?:auth|version|models_cache|hooks|internal_storage|\.credentials|\.codex-global-state)\.json|\.\w+_migration"
    r"|log/codex-[\w.-]+|(?:skills|plugins|memories|shell_snapshots|vendor_imports|thread-writer-locks|\.tmp|tmp/arg0"
    r"|cache/codex_\w+)/.+",
    "sessions",
    "archived_sessions",
)


def recognises(source: Source) -> bool:
    return _is_rollout(source) or STDOUT.is_in(source) or SIDE_FILES.include(source)


def read(source: Source, evidence: Evidence) -> None:
    if _is_rollout(source):
        read_rollouts(source, evidence)
    elif STDOUT.is_in(source):
        read_stdout(source, evidence)


def _is_rollout(source: Source) -> bool:
    return bool(ROLLOUT_NAME.fullmatch(source.name)) or ROLLOUT.is_in(source)
