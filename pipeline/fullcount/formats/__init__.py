"""The registry of formats. A format is one module, listed here, with:

    recognises(source: Source) -> bool            by content, mostly from `source.head`
    read(source: Source, evidence: Evidence)      appends what the file shows

and, where a folder is the unit:

    entry(folder: Source, names: set[str]) -> str | None     the one file through which this folder is read; nothing
                                                             else in or below it is opened unless the reader does so
    is_study(folder: Source, names: set[str]) -> bool        the folder is a study of its own

A format that people write themselves sets `BY_HAND = True`: its names may be misspelt, and it may only sum up logs.
It also has `near_miss(source) -> str | None`, which says what a file that nothing recognises lacks to be of it.

In console output, `source.head` and `source.records` give the bare records. `recognises` is also asked about single
records, under no name, to split a file that several harnesses wrote to. A file that nothing recognises is a gap unless
a reader read it or it cannot hold usage, so a harness's side files are recognised, and read as nothing.

Readers run in forked workers, so they never import Polars. A reader raises InputError only where the user must
decide something. Any other exception keeps the evidence appended so far, and adds a problem and a gap.
"""

import importlib
from functools import cache
from types import ModuleType

# The first to recognise a file reads it, so the formats with the loosest signs come last.
NAMES = (
    "described",
    "arena.run",
    "pi",
    "copilot",
    "claude_code",
    "opencode",
    "codex",
    "gemini",
    "otel",
    "inspect_log",
    "harbor",
    "atif",
    "mini_swe_agent",
    "swe_agent",
    "terminal_bench",
    "tau2",
    "openhands",
    "promptfoo",
    "arena.ledger",
    "arena.report",
    "journal",
    "bureau",
    "swe_bench",
    "litellm",
    "responses",
    "table",
)


@cache
def modules() -> dict[str, ModuleType]:
    """By the name that tables show, which for `arena.run` is `arena_run`."""
    return {name.replace(".", "_"): importlib.import_module(f"{__name__}.{name}") for name in NAMES}


@cache
def by_hand(*among: str) -> list[str]:
    """Of all formats or, importing no other reader, of those named."""
    paths = {name: path for path in NAMES if (name := path.replace(".", "_")) in (among or [name])}
    return [name for name, path in paths.items() if hasattr(importlib.import_module(f"{__name__}.{path}"), "BY_HAND")]


RELAYS = ("litellm", "responses")  # the logs of bare calls, which may be a harness's too
