"""Choose the fields that hold a run's usage. What the records do not prove of their meaning is never left exact."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from statistics import fmean
from typing import Any, NamedTuple

from fullcount.formats.table import cells
from fullcount.formats.table.columns import COUNTS, KINDS, plain
from fullcount.formats.table.propose import candidates, words
from fullcount.tools.init.draft import as_doubt
from fullcount.tools.init.records.shapes import BARE, bare_count, is_verdict, names_others, number, stands_for

Fields = Mapping[str, Sequence[Any]]  # a value for each row
GUESSED = {"estimated", "estimate", "est", "approx", "approximate", "tiktoken"}
TOKENIZERS = re.compile(r"tiktoken|[oc]l?[12]00k|estimat|approx|heuristic", re.IGNORECASE)
CLAUDE = re.compile(r"claude|opus|sonnet|haiku", re.IGNORECASE)
SIZE = re.compile(
    r"(?:(?:n|num|total) )?(?:runs|trials|reps|repeats|repetitions|seeds|tasks|instances|cases|problems|questions)"
    r"|(?:run|trial|task|sample) count|sample size|n"
)
RATE = re.compile(r"(?:solve|success|resolve|resolution|win) rate")
NEARLY_ALL = 0.9
JUDGES = {"judge", "grader"}


class Counts(NamedTuple):
    input: float
    write: float
    read: float
    output: float
    reasoning: float
    total: float
    writer: object

    def added(self, cache: bool = False, reasoning: bool = False) -> float:
        return self.input + self.output + cache * (self.write + self.read) + reasoning * self.reasoning


@dataclass
class Figures:
    columns: dict[str, str] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)  # of the entry
    calls: dict[str, Any] = field(default_factory=dict)  # more keys, where the counts are read call by call
    questions: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # counts that may be more spend
    is_running: bool = False  # each count may include the ones before it

    @property
    def size(self) -> str:
        """Which of our columns two accounts are compared by, if any. All writers mean much the same by output."""
        return next((ours for ours in ("output_tokens", "tokens") if ours in self.columns), "")

    def doubt(self, question: str) -> None:
        self.keys["estimated"] = True
        self.questions.append(as_doubt(question))

    def doubt_more(self, unread: str, names: Iterable[str]) -> None:
        """Either way, what is read is a lower bound. `names` are the fields with the counts of `unread`."""
        question = f"Do the counts include {unread}? If not, give that a [[usage]] entry."
        if self.calls or not self.size:
            self.doubt(question)
            return
        taken = "|".join(re.escape(term).replace(r"\*", "[^.]+") for term in self.unread)  # `*` is each key of a map
        self.unread += [name for name in names if not re.fullmatch(taken, name)]
        self.questions.append(f"{question} The counts are lower bounds until you remove each `maybe` term.")


def usage_in(fields: Fields) -> Figures:
    found = Figures()
    spend = [name for name in fields if stands_for(name) in (*COUNTS, "cost_usd")]
    numeric = [name for name in spend if any(map(number, fields[name]))]
    zeros = [name for name in spend if name not in numeric and 0 in map(number, fields[name])]
    lead = next((name for ours in ("output_tokens", "tokens") for name in candidates(numeric, ours)), "")

    def closeness(name: str) -> tuple[bool, int]:
        """Counts that belong together lie together and are named alike."""
        return name.rpartition(".")[0] != lead.rpartition(".")[0], name not in numeric

    for ours in (*KINDS, "reasoning_tokens", "tokens", "cost_usd"):
        if likely := candidates(dict.fromkeys((*numeric, *(zeros if "cache" in ours else ()))), ours):
            found.columns[ours] = min(likely, key=closeness) if ours != "cost_usd" else likely[0]
    bare = {ours: bare_count(fields, kind) for ours, kind in BARE.items() if ours not in found.columns}
    if bare and all(bare.values()):
        if found.columns.keys().isdisjoint(COUNTS):
            found.doubt(f"{' and '.join(bare.values())}: read as tokens. Is that what they count?")
        found.columns |= bare
    if not {"input_tokens", "output_tokens"} <= found.columns.keys() and "tokens" in found.columns:
        found.columns = {ours: name for ours, name in found.columns.items() if ours in ("tokens", "cost_usd")}
        if "basis" not in fields:
            _take_as_total(found)
    elif "input_tokens" in found.columns:
        _settle_counts(found, fields)
    if any(GUESSED & set(words(name)) for ours, name in found.columns.items() if ours in COUNTS):
        found.keys["estimated"] = True
    return found


def _take_as_total(found: Figures) -> None:
    found.keys["basis"] = "total"
    question = f'Does {found.columns["tokens"]} count cached tokens too? If not, write basis = "io".'
    if "total" in words(found.columns["tokens"]):  # which says so, as in any table
        found.questions.append(question)
    else:
        found.doubt(question)


def _settle_counts(found: Figures, fields: Fields) -> None:
    """By the records' own arithmetic: whether output holds the reasoning, and input the cache."""
    columns = found.columns
    size = len(fields[columns["input_tokens"]])
    counts = (
        [max(number(value) or 0, 0) for value in fields[columns[ours]]] if ours in columns else [0] * size
        for ours in (*KINDS, "reasoning_tokens", "tokens")
    )
    writers = (map(str, fields[name]) for ours in ("arm", "model") for name in candidates(fields, ours)[:1])
    rows = list(map(Counts, *counts, zip([None] * size, *writers, strict=True)))
    totals = [row for row in rows if row.total and row.added()]

    def fits(cache: bool, reasoning: bool) -> bool:
        """Whether the total is input and output, with or without these."""
        return sum(row.added(cache, reasoning) == row.total for row in totals) >= NEARLY_ALL * len(totals) > 0

    is_within, is_on_top = (fits(False, reasoning) or fits(True, reasoning) for reasoning in (False, True))
    exceeds = _shares([row for row in rows if row.reasoning], lambda row: row.reasoning > row.output)
    if adds_reasoning := any(exceeds) or (is_on_top and not is_within):
        columns["output_tokens"] = f"{columns.get('output_tokens')} + {columns['reasoning_tokens']}"
    if exceeds and not (is_on_top or all(exceeds) if adds_reasoning else is_within):
        name = columns["reasoning_tokens"]
        are_our_names = (columns.get("output_tokens"), name) == ("output_tokens", "reasoning_tokens") and not totals
        if adds_reasoning or not (are_our_names or {"details", "output", "completion"} & set(words(name))):
            found.doubt(
                f"{name} is read as {'more' if adds_reasoning else 'a part of the'} output. Is it, in each row?"
            )

    holds = None
    if "cache_read_tokens" in columns or "cache_write_tokens" in columns:
        holds = _holds_cache(found, rows, fits(True, adds_reasoning), fits(False, adds_reasoning))
        found.keys["input_holds_cache"] = holds
    if "tokens" not in columns or "basis" in fields:
        return
    if not totals:  # no row has both the total and the kinds
        _take_as_total(found)
    elif holds is None and fits(False, adds_reasoning):  # only OpenAI's name says that any cache is in the input
        found.keys["basis"] = "total" if "prompt" in words(columns["input_tokens"]) else "io"
    elif fits(holds is not True, adds_reasoning) or (holds is None and all(r.total >= r.added() for r in totals)):
        found.keys["basis"] = "total"  # with no cache counts, the rest is the cache
    else:
        name = columns.pop("tokens")
        if any(row.total > row.added(holds is not True, adds_reasoning) for row in totals):
            found.doubt(f"{name} can be more than the counts that are read. Do they leave some out?")


def _holds_cache(found: Figures, rows: list[Counts], total_adds_it: bool, total_omits_it: bool) -> bool | str:
    name, reads = found.columns["input_tokens"], words(found.columns.get("cache_read_tokens", ""))
    cached = [row for row in rows if row.input and (row.read or row.write)]
    # Some sources hold reads in the input and not writes, so only an input below the reads shows that it has neither.
    below = _shares([row for row in cached if row.read] or cached, lambda row: row.input < (row.read or row.write))
    if "uncached" in words(name) or total_adds_it or all(share >= NEARLY_ALL for share in below):
        return False
    is_like_openai = "cached" in reads or "prompt" in words(name)
    if all(row.input >= row.read + row.write for row in cached):
        if "details" in reads or (is_like_openai and total_omits_it):
            return True
    elif any(0 < row.read <= row.input < row.read + row.write for row in cached):
        found.doubt(f"Does {name} include the cache reads, though not the writes?")
    found.questions.append(f"Does {name} include the cached tokens? It is not always below them. Say true or false.")
    return "maybe"


def _shares(rows: list[Counts], test: Callable[[Counts], bool]) -> list[float]:
    """The share of rows that pass, for each arm and model: another harness may count in another way."""
    passed = defaultdict(list)
    for row in rows:
        passed[row.writer].append(test(row))
    return list(map(fmean, passed.values()))


def doubt_running_totals(found: Figures, runs: Iterable[list[Any]]) -> None:
    """`runs` has the output of each run's calls or parts, in order. Each one's own would fall now and then."""
    steps = [after - before for run in runs for before, after in pairwise(filter(None, map(number, run)))]
    if any(steps) and min(steps) >= 0:
        found.is_running = True
        found.doubt("Within a run the counts only rise, as running totals would, and are added. Is each its own?")


def add_doubts(found: Figures, fields: Fields) -> None:
    """What the records say beside their counts. `fields` has those of the objects around the rows too."""
    read = " + ".join(found.columns.values()).split(" + ")
    unread = []
    for name, values in fields.items():
        own = set(words(name))
        is_on_counts = own & {"token", "tokens", "tokenizer", "usage"} and not own & {"cost", "usd"}
        if is_on_counts and any(TOKENIZERS.search(f"{name if v is True else v}") for v in values if v):
            return found.doubt(f"{name} says that they may not be the provider's. Are they?")
        is_of_others = "tokens" in plain(name) and names_others(name) and own.isdisjoint(("max", "limit", "budget"))
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        if is_of_others and name not in read and any(map(number, items)):
            unread.append(name)
    unread += (rival for ours in (*BARE, "tokens") for rival in _unexplained(ours, found, fields))
    if unread := list(dict.fromkeys(unread)):
        found.doubt_more(" and ".join(unread), unread)
    reads = found.columns.get("cache_read_tokens", "")
    lacks_writes = "read" in words(reads) and found.columns.keys().isdisjoint(("cache_write_tokens", "tokens"))
    if lacks_writes and found.keys.get("input_holds_cache") is False:
        models = (values for name, values in fields.items() if "model" in words(name))
        rows = (row for own in models for row in zip(fields.get(reads, ()), own, strict=False))
        if any(number(count) and CLAUDE.search(str(model)) for count, model in rows):
            found.doubt("Claude writes to the cache what it later reads, and no field counts that. Is it in the input?")
    return None


def _unexplained(ours: str, found: Figures, fields: Fields) -> Iterator[str]:
    """Other counts of this kind, unless each is ours again, give or take other kinds, or they add up to ours."""
    read = found.columns.get(ours, "").partition(" + ")[0]
    rivals = [name for name in candidates(fields, ours) if name != read]
    if read not in fields or not rivals:
        return
    kinds = (found.columns.get(kind, "") for kind in (*KINDS, "reasoning_tokens") if kind != ours)
    columns = (fields[name] for name in (read, *rivals, *kinds) if name in fields)
    for row in zip(*columns, strict=False):
        own, *rest = (number(value) or 0 for value in row)
        margins = set(map(sum, product(*((0, count) for count in rest[len(rivals) :]))))
        other = {name: n for name, n in zip(rivals, rest, strict=False) if n and abs(n - own) not in margins}
        if own and other and abs(sum(other.values()) - own) not in margins:
            yield from other


def sign_of_a_summary(fields: Fields, are_distinct: bool) -> str | None:
    """The field that shows each row to stand for several runs. `are_distinct`: no two rows have the same names."""
    is_graded = any(is_verdict(name, list(fields[name])) for name in candidates(fields, "resolved"))
    is_numbered = any(not SIZE.fullmatch(name) for name in candidates(fields, "attempt"))
    for name, values in fields.items():
        text = " ".join(words(name))
        if text.startswith(("agg", "stat")) and {"mean", "median", "average", "avg"} & set(map(cells.keyword, values)):
            return name
        is_a_mean = stands_for(name) in COUNTS and any(type(v) is float and v % 1 for v in values)
        is_a_rate = RATE.fullmatch(text) and not candidates(fields, "instance")
        is_a_size = SIZE.fullmatch(text) and all((number(value) or 0) > 1 for value in values)
        if (is_a_mean or is_a_rate or is_a_size) and are_distinct and not (is_graded or is_numbered):
            return name
    return None
