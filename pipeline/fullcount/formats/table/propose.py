"""Which of a table's columns probably stand for ours, going by the words in their names."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

# The likeliest first. A name fits with or without an ending such as `_id`, and under a parent such as `meta.`.
NAMES = {
    "arm": "arm condition cond variant treatment modality approach strategy architecture setup method mode config"
    " configuration profile system scaffold scaffolding harness agent framework pipeline policy workflow technique"
    " solver protocol tool cli client adapter runner backend group experiment effort",
    "instance": "instance iid task problem testcase case sample question challenge exercise issue bug example item"
    " scenario test eval fixture query qid ticket puzzle prompt",
    "attempt": "attempt rep repetition repeat replicate trial epoch run seed iteration iter rollout round n",
    "resolved": "resolved solved passed pass correct succeeded success successful verified verdict completed outcome"
    " result grade accepted ok status",
    "score": "score reward accuracy quality",
    "model": "model llm",
}
RANKS = {ours: {word: rank for rank, word in enumerate(names.split())} for ours, names in NAMES.items()}
ENDINGS = {"id", "name", "label", "key", "slug", "index", "idx", "number", "num", "no", "tier", "type"}
QUALIFIERS = {
    "resolved": {"is", "was", "task", "test", "tests", "all", "overall", "final", "eval", "validation", "hidden"}
    | {"judge", "verify", "answer", "grader", "check"},
    "score": {"final", "total", "overall", "completion", "judge", "task", "eval", "quality"},
}
# A figure with one of these words is derived from the one that we want, or is another thing altogether.
DERIVED = re.compile(
    r"avg|average|mean|median|max|min|p\d\d|std(?:dev)?|per|rate|pct|percent|ratio|limit|budget|saved|savings?|delta"
    r"|diff|price|pricing|first|last|initial|peak|window|expected|judge|grader|ephemeral|\d+[mh]|baseline|cents|eur"
    r"|context|ctx|overhead|tool|tools|schema|system|audio|image|threshold|timeout|remaining|reduction|cumulative"
    r"|\d*[km]|thousands?|millions?|kilo|mega"
)
CONTENT = {"parsed", "args", "arguments", "expected", "truth"}  # what lies below is the task's own data
TOKENS = {"token", "tokens", "tok", "toks", "usage"}
KINDS = {
    "cache_write_tokens": re.compile(r"(?=.*\bcache)(?=.*\b(?:writ|creat))"),
    "cache_read_tokens": re.compile(r"(?!.*\b(?:non|not|miss)\b).*\bcache"),
    "reasoning_tokens": re.compile(r".*\b(?:reasoning|thinking|thoughts?)\b"),
    "output_tokens": re.compile(r".*\b(?:output|completion|out|candidates|generated)\b"),
    "input_tokens": re.compile(r".*\b(?:input|prompt|in|uncached)\b"),
}
TOTAL = TOKENS | {"total", "count", "used", "reported", "estimated", "est", "approx", "api", "llm", "num", "n", "all"}
TIME = {"wall", "duration", "elapsed", "latency", "runtime", "walltime", "wallclock", "time", "seconds", "secs"}
UNITS = {"s", "sec", "ms", "millis", "milliseconds", "minutes", "total", "clock", "agent", "run", "execution", "taken"}


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+[a-z]?", name))


@lru_cache(maxsize=4096)
def meaning(name: str) -> tuple[str, float] | None:
    """Our column that the name may stand for, and a rank among such names: the lower, the likelier."""
    parent, _, leaf = name.rpartition("../")[2].rpartition(".")
    own, above = words(leaf), words(parent)
    depth = name.count(".") / 4
    if CONTENT.intersection(above):
        return None
    if figure := _figure(own, above):
        is_plain = {"uncached", "wall"} & set(own) or (figure == "cost_usd" and "total" in own)
        return figure, 10 * depth + (0 if is_plain else len(set(own) - TOKENS - {"total", "usd"}))
    if own and set(own) <= ENDINGS:  # `task.id`
        own, depth = (*words(parent.rpartition(".")[2]), *own), depth - 0.2
    for ours, ranks in RANKS.items():
        core = [word for word in own if word not in QUALIFIERS.get(ours, ENDINGS)] or list(own[-1:])
        if (rank := ranks.get("".join(core))) is not None:
            is_an_id = own[-1] == "id" and ours != "attempt"
            if ours not in ("instance", "attempt") or own[-1] not in ("type", "tier"):
                return ours, rank + depth + (0 if is_an_id or len(own) == 1 else 0.1) - is_an_id / 10
    if len(own) == 2 and own[1] in ("passed", "correct", "solved", "resolved"):  # pytest_passed
        return "resolved", 50 + depth
    return ("score", 50 + depth) if own == ("pass", "rate") else None


def _figure(own: tuple[str, ...], above: tuple[str, ...]) -> str | None:
    if any(map(DERIVED.fullmatch, (*own, *above))):
        return None
    text, near = " ".join(own), {*own, *above[-1:]}
    kind = next((kind for kind, pattern in KINDS.items() if pattern.match(text)), None)
    if near & {"cost", "costs", "usd", "dollars"}:
        return "cost_usd" if kind is None and set(own) & {"cost", "usd", "dollars", "total"} else None
    if kind is None and "cache" in above[-1:] and own in (("read",), ("write",)):
        return f"cache_{own[0]}_tokens"
    if kind and (
        near & TOKENS or (own[0] in ("cache", "cached", "uncached") and len(own) <= 2 and not {"hit", "hits"} & near)
    ):
        return kind
    if near & (TOKENS - {"usage"}) and set(own) <= TOTAL:
        return "tokens"
    return "wall_s" if set(own) & TIME and set(own) <= TIME | UNITS else None


def candidates(header: Iterable[str], ours: str) -> list[str]:
    ranked = [(found[1], name) for name in header if (found := meaning(name)) and found[0] == ours]
    return [name for _, name in sorted(ranked, key=lambda item: item[0])]


def columns_line(
    header: Iterable[object], wanted: Iterable[str], stated: dict[str, str], sure: dict[str, str] | None = None
) -> str | None:
    """The line for a study file that names a likely column for each of `wanted`, if the header has any."""
    names = [name for name in map(str.strip, map(str, header)) if len(name) <= 60]
    found = {ours: likely[0] for ours in wanted if (likely := candidates(names, ours))} | (sure or {})
    return f"columns = {inline(stated | found)}" if found else None


def inline(table: dict[str, object] | dict[str, str]) -> str:
    """As TOML."""
    pairs = (f"{key if key.isidentifier() else quoted(key)} = {quoted(value)}" for key, value in table.items())
    return f"{{ {', '.join(pairs)} }}"


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
