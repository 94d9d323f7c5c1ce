"""Choose the fields that hold a run's verdict, score and time."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fullcount.formats.table import cells
from fullcount.formats.table.propose import candidates, words
from fullcount.formats.table.sheet import SECONDS
from fullcount.tools.init.records.counts import Fields, Figures
from fullcount.tools.init.records.shapes import is_verdict, number, unnamed_verdicts

EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code", "exit", "rc", "is_error")
TIME_UNITS = {"s", "sec", "secs", "seconds", *SECONDS}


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
    times = [name for name in candidates(fields, "wall_s") if any(map(number, fields[name]))]
    if in_units := [name for name in times if words(name)[-1] in TIME_UNITS]:
        found.columns["wall_s"] = in_units[0]
    elif times:
        found.questions.append(f'{times[0]} names no unit. If it is a run\'s seconds, add wall_s = "{times[0]}".')
    return found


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


def _agree(verdicts: list[bool | None], exits: Sequence[Any]) -> bool:
    pairs = [(verdict, code) for verdict, code in zip(verdicts, exits, strict=True) if code not in (None, "")]
    return bool(pairs) and all(verdict == (cells.keyword(code) in ("0", "false")) for verdict, code in pairs)


def _contradicts(verdicts: list[bool | None], values: Sequence[Any]) -> bool:
    return any({first, cells.verdict(value)} == {True, False} for first, value in zip(verdicts, values, strict=True))
