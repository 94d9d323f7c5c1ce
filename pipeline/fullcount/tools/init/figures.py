"""Choose the fields that hold a run's usage and outcome, and work out what the counts mean."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import median
from typing import Any

from fullcount.formats.table import cells
from fullcount.formats.table.columns import COUNTS, KINDS
from fullcount.formats.table.propose import candidates, meaning, words
from fullcount.tools.init.shapes import BARE, bare_count, is_verdict, number, unnamed_verdicts

Fields = Mapping[str, Sequence[Any]]  # a value for each row
GUESSED = {"estimated", "estimate", "est", "approx", "approximate", "tiktoken"}
TOKENIZERS = re.compile(r"tiktoken|[oc]l?[12]00k|estimat|approx|heuristic", re.IGNORECASE)
CLAUDE = re.compile(r"claude|opus|sonnet|haiku", re.IGNORECASE)
SIZE = re.compile(
    r"(?:(?:n|num|total) )?(?:runs|trials|reps|repeats|repetitions|seeds|tasks|instances|cases|problems|questions)"
    r"|(?:run|trial|task|sample) count|sample size|n"
)
RATE = re.compile(r"(?:solve|success|resolve|resolution|win) rate")
EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code", "exit", "rc", "is_error")
LONGEST_RUN_S = 20_000  # a typical time above this, in no stated unit, is in milliseconds


@dataclass
class Figures:
    columns: dict[str, str] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)  # of the entry
    questions: list[str] = field(default_factory=list)

    def doubt(self, question: str) -> None:
        self.keys["estimated"] = True
        self.questions.append(f"{question} The counts are estimates until you remove `estimated`.")


def usage_in(fields: Fields) -> Figures:
    found = Figures()
    numeric = [name for name, values in fields.items() if meaning(name) and any(map(number, values))]
    zeros = [name for name, values in fields.items() if meaning(name) and 0 in map(number, values)]
    lead = next((name for ours in ("output_tokens", "tokens") for name in candidates(numeric, ours)), "")

    def closeness(name: str) -> tuple[bool, int]:
        """Counts that belong together lie together and are named alike."""
        return name.rpartition(".")[0] != lead.rpartition(".")[0], name not in numeric

    for ours in (*KINDS, "reasoning_tokens", "tokens", "cost_usd"):
        if likely := candidates(dict.fromkeys((*numeric, *(zeros if "cache" in ours else ()))), ours):
            found.columns[ours] = min(likely, key=closeness) if ours != "cost_usd" else likely[0]
    bare = {ours: bare_count(fields, kind) for ours, kind in BARE.items() if ours not in found.columns}
    if bare and all(bare.values()):
        found.columns |= bare
        found.questions.append(f"{' and '.join(bare.values())}: read as tokens. Is that what they count?")
    if not {"input_tokens", "output_tokens"} <= found.columns.keys() and "tokens" in found.columns:
        found.columns = {ours: name for ours, name in found.columns.items() if ours in ("tokens", "cost_usd")}
        found.keys["basis"] = "total"
        found.questions.append(f'Does {found.columns["tokens"]} count cached tokens too? If not, write basis = "io".')
    elif "input_tokens" in found.columns:
        _settle_counts(found, fields)
    counted = [name for ours, name in found.columns.items() if ours in COUNTS]
    if any(GUESSED & set(words(name)) for name in counted):
        found.keys["estimated"] = True
    apart = [name for name in fields if {"judge", "grader"} & set(words(name))]
    if counted and (apart := [name for name in apart if "tokens" in words(name) and name not in counted]):
        found.questions.append(
            f"Not counted: {', '.join(apart[:4])}. If that is more spend, give it a [[usage]] entry."
        )
    return found


def add_doubts(found: Figures, fields: Fields) -> None:
    """What the records say beside their counts. `fields` has those of the objects around the rows too."""
    read = " + ".join(found.columns.values()).split(" + ")
    for name, values in fields.items():
        own = set(words(name))
        is_on_counts = own & {"token", "tokens", "tokenizer", "usage"} and not own & {"cost", "usd"}
        if is_on_counts and any(TOKENIZERS.search(f"{name if v is True else v}") for v in values if v):
            return found.doubt(f"{name} says that they may not be the provider's. Are they?")
        is_of_workers = own & {"subagent", "subagents", "worker", "workers"} and "tokens" in own
        if name not in read and ((is_of_workers and any(map(number, values))) or _is_more(name, found, fields)):
            return found.doubt(f"Do they include {name}? If not, give that a [[usage]] entry.")
    reads = found.columns.get("cache_read_tokens", "")
    lacks_writes = "read" in words(reads) and found.columns.keys().isdisjoint(("cache_write_tokens", "tokens"))
    if lacks_writes and found.keys.get("input_holds_cache") is False:
        models = (values for name, values in fields.items() if "model" in words(name))
        rows = (row for own in models for row in zip(fields.get(reads, ()), own, strict=False))
        if any(number(count) and CLAUDE.search(str(model)) for count, model in rows):
            found.doubt("Claude writes to the cache what it later reads, and no field counts that. Is it in the input?")
    return None


def _is_more(name: str, found: Figures, fields: Fields) -> bool:
    """Whether another object in the rows has a count that is too large to be in ours, and is no sum of ours."""
    ours = (meaning(name) or ("",))[0]
    read = found.columns.get(ours, "")
    if ours not in BARE or read not in fields or name.rpartition(".")[0] in ("", read.rpartition(".")[0]):
        return False
    others = [fields[found.columns[kind]] for kind in COUNTS if kind != ours and found.columns.get(kind) in fields]
    for row in zip(fields[name], fields[read], *others, strict=False):
        theirs, own, *rest = (number(value) or 0 for value in row)
        if own and theirs > own and theirs - own not in map(sum, product(*((0, count) for count in rest))):
            return True
    return False


def sign_of_a_summary(fields: Fields, are_distinct: bool) -> str | None:
    """The field that shows each row to stand for several runs. `are_distinct`: no two rows have the same names."""
    is_graded = any(is_verdict(name, list(fields[name])) for name in candidates(fields, "resolved"))
    is_numbered = any(not SIZE.fullmatch(name) for name in candidates(fields, "attempt"))
    for name, values in fields.items():
        text = " ".join(words(name))
        if text.startswith(("agg", "stat")) and {"mean", "median", "average", "avg"} & set(map(cells.keyword, values)):
            return name
        is_a_mean = (meaning(name) or ("",))[0] in COUNTS and any(type(v) is float and v % 1 for v in values)
        is_a_rate = RATE.fullmatch(text) and not candidates(fields, "instance")
        is_a_size = SIZE.fullmatch(text) and all((number(value) or 0) > 1 for value in values)
        if (is_a_mean or is_a_rate or is_a_size) and are_distinct and not (is_graded or is_numbered):
            return name
    return None


def _all_checks(fields: Fields) -> str | None:
    """A run that passed as many checks as there are is resolved: `hidden_passed` of `hidden_total`."""
    for name, values in fields.items():
        stem = re.sub(r"(?<![a-z])(?:pass(?:ed)?|correct)$", "total", name)
        for total in sorted(other for other in fields if stem != name and f"{other}_".startswith(f"{stem}_")):
            both = zip(map(number, values), map(number, fields[total]), strict=True)
            pairs = [(a, b) for a, b in both if a is not None and b is not None]
            is_reached = total == stem or any(a == b > 1 for a, b in pairs)
            if pairs and is_reached and all(0 <= a <= b for a, b in pairs):
                return f"{name} == {total}"
    return None


def _settle_counts(found: Figures, fields: Fields) -> None:
    """By the records' own arithmetic: whether input holds the cache, and output the reasoning."""
    columns = found.columns
    size = len(fields[columns["input_tokens"]])
    counts = (
        [max(number(value) or 0, 0) for value in fields[columns[ours]]] if ours in columns else [0] * size
        for ours in (*KINDS, "reasoning_tokens", "tokens")
    )
    rows = [(row[0], row[1] + row[2], row[3], row[4], row[5]) for row in zip(*counts, strict=True)]
    totals = [row for row in rows if row[4]]

    def fits(with_cache: bool, with_reasoning: bool) -> bool:
        right = sum(i + o + c * with_cache + r * with_reasoning == total for i, c, o, r, total in totals)
        return right >= 0.9 * len(totals) > 0

    if any(r > o for _, _, o, r, _ in rows) or (
        not (fits(False, False) or fits(True, False)) and (fits(False, True) or fits(True, True))
    ):
        columns["output_tokens"] = f"{columns.get('output_tokens')} + {columns['reasoning_tokens']}"
    adds_reasoning = " + " in columns.get("output_tokens", "")
    cached = [row for row in rows if row[1] and row[0]]
    name = columns["input_tokens"]
    holds: bool | str | None = None
    if "cache_read_tokens" in columns or "cache_write_tokens" in columns:
        is_like_openai = "cached" in words(columns.get("cache_read_tokens", "")) or "prompt" in words(name)
        if (
            not cached
            or "uncached" in words(name)
            or any(fresh < cache for fresh, cache, *_ in cached)
            or fits(True, adds_reasoning)
        ):
            holds = False
        elif fits(False, adds_reasoning):
            holds = True
        else:
            holds = True if is_like_openai else "maybe"
            found.questions.append(f"Does {name} include the cached tokens? It is never below them. Say true or false.")
        found.keys["input_holds_cache"] = holds
    if "tokens" in columns and not fits(holds is not True, adds_reasoning):
        if holds is None and all(total >= i + o for i, _, o, _, total in totals):  # the rest is the cache
            found.keys["basis"] = "total"
        else:
            del columns["tokens"]
    elif "tokens" in columns:
        found.keys["basis"] = "total"


def _agree(verdicts: list[bool | None], exits: Sequence[Any]) -> bool:
    pairs = [(verdict, code) for verdict, code in zip(verdicts, exits, strict=True) if code not in (None, "")]
    return bool(pairs) and all(verdict == (cells.keyword(code) in ("0", "false")) for verdict, code in pairs)


def _contradicts(verdicts: list[bool | None], values: Sequence[Any]) -> bool:
    return any({first, cells.verdict(value)} == {True, False} for first, value in zip(verdicts, values, strict=True))


def outcome_in(fields: Fields, is_a_log: bool) -> Figures:
    """In an agent's own log, `success` is the agent's word."""
    found = Figures()
    exits = next((values for name, values in fields.items() if name.rpartition(".")[2] in EXIT_CODES), None)
    checks = _all_checks(fields)
    unnamed = unnamed_verdicts(fields)
    for name in candidates(fields, "resolved") + unnamed * (len(unnamed) == 1 and not checks):
        verdicts = list(map(cells.verdict, fields[name]))
        is_vague = words(name.rpartition(".")[2]) in (("success",), ("ok",), ("succeeded",), ("successful",))
        only_ran = is_vague and (is_a_log or (exits is not None and _agree(verdicts, exits)))
        if is_vague and checks and "." in name:  # of one step
            continue
        if only_ran:
            found.questions.append(
                f'{name} seems to say only that the agent ran. If it is a grade: resolved = "{name}".'
            )
        elif is_verdict(name, list(fields[name])):
            found.columns["resolved"] = name
            found.questions += [f"{name} is read as the grade, going by its values. Is it?"] * (name in unnamed)
            given = {cells.label(value): verdict for value, verdict in zip(fields[name], verdicts, strict=True)}
            if odd := sorted(str(word) for word, verdict in given.items() if verdict is None and cells.keyword(word)):
                found.keys["resolved_if"] = sorted(str(word) for word, verdict in given.items() if verdict)
                found.questions.append(f"{', '.join(odd)[:80]}: read as a loss. Exclude a run if its grading failed.")
            others = (other for other in candidates(fields, "resolved") if is_verdict(other, list(fields[other])))
            if rivals := [other for other in others if _contradicts(verdicts, fields[other])]:
                found.questions.append(f"{name} is read as the grade, and {', '.join(rivals[:3])} can differ. Is it?")
            break
    if checks and "resolved" not in found.columns:
        found.columns["resolved"] = checks
        found.questions.append(f"A run is read as resolved where {checks}. Is that the grade?")
    for name, values in fields.items() if "resolved" not in found.columns else ():  # a verdict for each try
        if words(name)[-1:] == ("outcomes",) and any(type(v) is list and v and type(v[-1]) is bool for v in values):
            found.columns["resolved"] = f"{name}.-1"
    if len(unnamed) > 1 and "resolved" not in found.columns:
        found.questions.append(f'Is one of {", ".join(unnamed[:4])} the grade? If so, add resolved = "{unnamed[0]}".')
    leaves = Counter((name.count("."), name.rpartition(".")[2]) for name in fields)
    for name in candidates(fields, "score"):
        if leaves[name.count("."), name.rpartition(".")[2]] > 1 and "resolved" in found.columns:
            continue  # one grader's of several
        if scores := {score for score in map(number, fields[name]) if score is not None}:
            is_a_verdict = scores <= {0, 1} and "resolved" not in found.columns
            found.columns["resolved" if is_a_verdict else "score"] = name
            break
    for name in candidates(fields, "wall_s"):
        times = [time for time in map(number, fields[name]) if time]
        if times and (median(times) < LONGEST_RUN_S or words(name)[-1].startswith("m")):
            found.columns["wall_s"] = name
            break
    return found
