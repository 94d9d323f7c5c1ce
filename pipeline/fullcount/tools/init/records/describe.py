"""A family of home-made files as an entry of the study file."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from fullcount.formats.described.rows import MAYBE, NTH
from fullcount.formats.table import cells, columns
from fullcount.formats.table.columns import COUNTS, RESULTS, RUN
from fullcount.formats.table.propose import candidates
from fullcount.formats.table.usage import ROLE_OF
from fullcount.study import ReadOptions
from fullcount.tools.init.draft import Entry
from fullcount.tools.init.names.layout import Layout, placeholders
from fullcount.tools.init.names.naming import Factor, Hint, Known, Naming, name_runs
from fullcount.tools.init.records.factors import hint_of
from fullcount.tools.init.records.families import Family, is_of_the_run
from fullcount.tools.init.records.rows import Row
from fullcount.tools.init.records.shapes import Level, stands_for

# The table reader may take these by their names. Any other column that is not chosen here is left unread.
HARMLESS = (
    "timestamp provider agent_id workers_spawned unlogged caveat wait_s may_hold_cache basis cache_write_1h_tokens"
    " ending"
)


def describe(family: Family, known: Known) -> tuple[Entry, Naming]:
    rows = [family.rows[at] for at in family.starts] or family.rows
    layout = Layout([row.label.split("/") for row in rows], known)
    keys = {level.depth: _key_factor(level, rows) for level in family.level.chain}
    has_roles = not family.usage.calls and any(cells.keyword(role) in ROLE_OF for role in family.fields.get("role", ()))
    are_parts = (family.are_calls or has_roles) and not family.starts
    naming = _name(family, rows, layout, list(keys.values()), known, are_parts, has_roles)
    questions = [
        f"{factor.template[1:-1]} is read as naming the {name}, going by its values alone. Does it?"
        for name, used in {"arm": naming.arm, "instance": naming.instance, "attempt": naming.attempt}.items()
        for factor in used
        if factor.is_guess
    ]
    has_twins = len(naming.groups()) < naming.size
    is_merged = has_twins and bool(family.starts)
    if has_twins and not (is_merged or are_parts) and not (family.has_usage and _is_pasted_twice(naming, rows)):
        seen: Counter[object] = Counter()
        naming.attempt.append(Factor([str(seen.update([run]) or seen[run]) for run in naming.runs()], NTH))
        questions.append("Several records name the same run, and each is read as an attempt. Are they repeats?")
    given, templates = placeholders(naming)
    if not naming.instance:
        templates["instance"] = next(iter(known.instances)) if len(known.instances) == 1 else "task"
        questions.append("Nothing names a task, so all runs are read as attempts at one.")
    mixed = {level.depth: level.keys for level in family.level.chain if level.is_mixed}
    steps = {depth: given.get(key, f"{{key{depth}}}" if depth in mixed else "*") for depth, key in keys.items()}
    ways = {
        "rows": re.sub(r"\{(\d+)}", lambda found: steps[int(found[1])], family.way),
        "where": family.where | {steps[depth][1:-1]: own for depth, own in mixed.items()},
    }
    entry = entry_for(family, layout.pattern(given), templates, ways, has_roles)
    entry.comments += questions
    if is_merged:
        entry.doubt("Some runs have the same names, and are added. Which field tells them apart?")
    return entry, naming


def _key_factor(level: Level, rows: list[Row]) -> Factor:
    """Each row's key in a map, or its place in a list."""
    values = [row.node.keys[str(level.depth)] for row in rows]
    is_numbered = all(re.fullmatch(r"(?:run|rep|trial|attempt|seed|r)[-_ ]?\d+", value) for value in values)
    hint: Hint | None = "position" if not level.keys else "attempt" if is_numbered else hint_of(level)
    return Factor(values, hint=hint, rank=40)


def _name(
    family: Family, rows: list[Row], layout: Layout, keys: list[Factor], known: Known, are_parts: bool, has_roles: bool
) -> Naming:
    fields = family.factors
    if starts := family.starts:
        fields = [replace(f, values=[f.values[at] for at in starts]) for f in fields if is_of_the_run(f.values, starts)]
    for factor in fields:
        if factor.hint in ("arm", "model"):
            factor.explain(layout.factors)
    side = [Factor([family.side] * len(rows), family.side, "arm", -1)] if family.side else []
    places = [key for key in keys if not (family.are_calls and key.hint == "position")]
    factors = [*layout.factors, *places, *fields, *side]
    if are_parts:  # a model or an agent may change within a run
        factors = [f for f in factors if f.hint != "model" and not (has_roles and f.template.startswith("{agent"))]
        factors = [f for f in factors if f.hint != "id" or len(f.distinct) < len(rows)]
        factors = [f for f in factors if f.hint not in (None, "number") or not f.template or f.share(known.arms)]
    naming = name_runs(len(rows), factors, known)
    for factor in fields if family.summary or starts else ():  # {nth} cannot tell these apart
        if factor.is_complete and factor.hint != "number" and naming.is_split_by(factor):
            (naming.arm if family.summary else naming.attempt).append(factor)
    naming.arm[:0] = [factor for factor in side if factor not in naming.arm]
    return naming


def _is_pasted_twice(naming: Naming, rows: list[Row]) -> bool:
    """Whether rows with the same names, attempt included, are the same throughout."""
    distinct = {(run, str(row.node.value)) for run, row in zip(naming.runs(), rows, strict=True)}
    return bool(naming.attempt) and len(distinct) == len(naming.groups())


def entry_for(
    family: Family, path: str, names: dict[str, str], ways: dict[str, Any] | None = None, has_roles: bool = False
) -> Entry:
    """`names` has the templates for the arm, instance and attempt."""
    usage, outcome, fields = family.usage, family.outcome, family.fields
    ways = ways or {"rows": re.sub(r"\{\d+}", "*", family.way), "where": family.where}
    stated = usage.columns | outcome.columns
    if family.has_usage and not family.are_calls:
        models = (name for name in candidates(fields, "model") if any(isinstance(v, str) for v in fields[name]))
        stated |= dict(zip(["model"], models, strict=False))
    # A plain column is easier to read than a template.
    plain = {
        name: template[1:-1] for name, template in names.items() if template[0] == "{" and template[1:-1] in fields
    }
    stated |= plain | ({"role": "role"} if has_roles else {})
    given = {*stated, *names, *re.findall(r"\{(\w+)}", path + ways["rows"]), *HARMLESS.split()}
    header = list(fields)
    for ours, at in columns.match(header, ReadOptions()).items():
        if ours not in given and header[at] not in stated.values() and (ours in RESULTS + RUN or not family.are_calls):
            stated[ours] = ""
    stated = {ours: family.written.get(name, name) for ours, name in stated.items()}
    for name in usage.unread:
        ours = next((ours for ours in COUNTS if ours == stands_for(name) and ours in usage.columns), usage.size)
        stated[ours] += MAYBE + family.written.get(name, name).replace(" + ", MAYBE)
    keys = {name: template for name, template in names.items() if name not in plain} | ways
    keys["columns"] = dict(sorted(stated.items(), key=lambda item: item[0] not in RUN))
    keys |= usage.calls | usage.keys | outcome.keys
    if "tokens" not in usage.columns:
        keys.pop("basis", None)
    section = "usage" if not outcome.columns else "runs" if family.has_usage else "outcomes"
    kept = {key: value for key, value in keys.items() if value or value is False}
    return Entry(section, path, kept, [*usage.questions, *outcome.questions], family.labels)


def outcomes_only(entry: Entry, family: Family) -> Entry:
    keys = {key: value for key, value in entry.keys.items() if key in (*RUN, "rows", "where", "resolved_if")}
    keys["columns"] = {ours: name for ours, name in entry.keys["columns"].items() if ours in (*RUN, *RESULTS)}
    keys |= {key: value for key, value in entry.keys.items() if key == "transcripts"}
    comments = [comment for comment in entry.comments if comment not in family.usage.questions]
    return replace(entry, section="outcomes", keys=keys, comments=comments)
