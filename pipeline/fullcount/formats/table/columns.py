"""Our columns, the other spellings that stand for them, and how a header is matched."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from fullcount.common.errors import InputError, suggestion
from fullcount.formats.table import cells, propose
from fullcount.study import ReadOptions

# Case, spaces and punctuation do not matter. Where a table has several spellings of a column, the first here wins.
SPELLINGS = {
    "arm": "arm_name arm_id condition variant",
    "instance": "instance_id iid task_id problem_id sample_id case_id task_name task",
    "attempt": "rep repetition repeat trial epoch",
    "try": "try_number",
    "role": "",
    "agent_id": "worker_id session_id worker agent",
    "call_id": "request_id message_id call step turn",
    "provider": "",
    "model": "model_id model_name",
    "input_tokens": "uncached_input_tokens tokens_in tokens_input in_tokens prompt_tokens",
    "cache_write_tokens": "cache_creation_input_tokens cache_creation_tokens tokens_cache_write cache_write",
    "cache_read_tokens": "cache_read_input_tokens tokens_cache_read cache_read",
    "output_tokens": "tokens_out tokens_output out_tokens completion_tokens",
    "cache_write_1h_tokens": "",
    "reasoning_tokens": "",
    "tokens": "total_tokens",
    "basis": "",
    "may_hold_cache": "",
    "cost_usd": "total_cost_usd usd cost",
    "timestamp": "",
    "workers_spawned": "",
    "unlogged": "",
    "caveat": "",
    "resolved": "is_resolved solved success passed pass correct",
    "score": "",
    "wall_s": "wall_seconds wall_time_s wall_clock_seconds duration_s duration_seconds wall_ms duration_ms",
    "wait_s": "",
    "ending": "",
}
RUN = ("arm", "instance", "attempt", "try")
KINDS = ("input_tokens", "cache_write_tokens", "cache_read_tokens", "output_tokens")
COUNTS = (*KINDS, "cache_write_1h_tokens", "reasoning_tokens", "tokens")
AMOUNTS = ("cost_usd", "score", "wall_s", "wait_s")
SPEND = (*KINDS, "tokens", "cost_usd")
RESULTS = ("resolved", "score", "wall_s", "wait_s")
FIGURES = SPEND + RESULTS
# These may number attempts, or may not: the user must say.
REPEAT = re.compile(r".*seed|(run|sample|trial|attempt|rep|replicate|iteration)(id|uuid|idx|index|no|num|number)?")
NEEDED: dict[str | None, tuple[str, ...]] = {"usage": SPEND, "outcomes": RESULTS, "instances": ("instance",)}
NEEDED[None] = NEEDED["transcripts"] = FIGURES
SERIES_MARK = "\x1f"  # between the names in the series of a row's total
PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())


@lru_cache(maxsize=4096, typed=True)
def plain(name: object) -> str:
    """Other currencies keep their signs, so that `Cost (€)` is not read as dollars."""
    if (text := str(name)).isascii():  # quicker, for the names of many instances
        return text.encode().translate(None, PUNCTUATION).decode().lower()
    return re.sub(r"[^\w€£¥¢₹]|_", "", unicodedata.normalize("NFKC", text).casefold())


OURS = {plain(name): ours for ours, others in SPELLINGS.items() for name in (ours, *others.split())}
RANK = {name: rank for rank, name in enumerate(OURS)}


def is_count(field: str) -> bool:
    """Of a field of evidence."""
    return field.endswith("_tokens")


def stated(options: ReadOptions) -> dict[str, str]:
    """The study file's names for our columns."""
    return options.table.columns if options.table else {}


def match(header: Sequence[object], options: ReadOptions) -> dict[str, int]:
    """The position of each of our columns that the header has."""
    written = [str(name).strip() for name in header]
    names = list(map(plain, written))
    found = {
        ours: written.index(theirs) if theirs in written else names.index(plain(theirs))
        for ours, theirs in stated(options).items()
        if plain(theirs) in names
    }
    for name in sorted(RANK.keys() & names, key=RANK.__getitem__):
        ours, position = OURS[name], names.index(name)
        is_wanted = ours == "instance" or options.section != "instances"
        # Where the path names the run, a column such as `task` holds something else.
        is_other = ours in options.placed and name != plain(ours)
        if is_wanted and not is_other and ours not in stated(options) and position not in found.values():
            found.setdefault(ours, position)
    return found


def repeat_columns(header: Sequence[object], found: dict[str, int]) -> list[int]:
    """The positions of the unread columns that are named like `seed` or `run_id`."""
    return [index for index, name in enumerate(header) if index not in found.values() and REPEAT.fullmatch(plain(name))]


def suffices(found: dict[str, int], options: ReadOptions) -> bool:
    """Whether these columns name a run and say something about it."""
    names_run = "instance" in found or "instance" in options.placed
    return names_run and any(name in found for name in NEEDED[options.section])


def mending(header: Sequence[object], found: dict[str, int], options: ReadOptions) -> str | None:
    """The `columns` line that names what the table seems to have under other names."""
    figures = [name for name in NEEDED[options.section] if name != "instance"]
    names = ("instance",) if options.section == "instances" else ("arm", "instance", "attempt")
    wanted = [name for name in (*names, *figures) if name not in (*found, *options.placed)]
    free = [name for position, name in enumerate(header) if position not in found.values()]
    return propose.columns_line(free, wanted, stated(options))


def check_names(options: ReadOptions, place: str) -> None:
    for ours in stated(options):
        if ours not in SPELLINGS:
            fix = f'write ours = theirs, as in arm = "condition"; {suggestion(ours, SPELLINGS)}'
            raise InputError(f"{place}: `{ours}` in `columns` is not one of our columns: {fix}")


def check(header: Sequence[object], found: dict[str, int], options: ReadOptions, place: str) -> None:
    """Stop where the header cannot be used, or could mean two things."""
    check_names(options, place)
    for ours, theirs in stated(options).items():
        if ours not in found and "instance" not in options.placed:
            close = difflib.get_close_matches(theirs, cells.quotable(header), 1)
            line = propose.columns_line(
                header, [] if close else [ours], stated(options), dict(zip([ours], close, strict=False))
            )
            fix = f". Try {line}" if line else ""
            cause = f"no column `{theirs}`, which the study file gives for {ours}"
            raise InputError(f"{place}: {cause}; {listed(header, found)}{fix}")
    if not suffices(found, options):
        has_instance = "instance" in found or "instance" in options.placed
        wanted = NEEDED[options.section] if has_instance else ("instance",)
        line = mending(header, found, options) or f'columns = {{ {wanted[0]} = "..." }}'
        fix = f"If one has another name, name it in the study file, as in {line}"
        raise InputError(f"{place}: no column for {' or '.join(wanted)}; {listed(header, found)}. {fix}")
    written = [str(name) for name in header]
    spelled = list(map(plain, written))
    for ours, index in found.items():
        is_singled_out = ours in stated(options) and written.count(stated(options)[ours]) == 1
        if spelled.count(spelled[index]) > 1 and not is_singled_out:
            raise InputError(f"{place}: two columns are called `{written[index].strip()}`; rename or remove one")


def listed(header: Sequence[object], found: dict[str, int]) -> str:
    """A file with no header begins with its data, which a message must not show."""
    filled, names = list(filter(None, map(cells.label, header))), cells.quotable(header)[:30]
    has_number = any(cells.readings(name, "usd") for name in filled)
    if len(found) < 2 and (has_number or not (found or any(map(propose.meaning, names)))):
        return "its first row does not look like a header" if filled else "it has no columns"
    others = f" and {len(filled) - len(names)} more" if len(filled) > len(names) else ""
    return f"its columns are {', '.join(names)}{others}"
