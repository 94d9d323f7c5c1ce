"""What a row's counts say about each kind of token: split, unsplit, or both and checked against each other."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fullcount.common.errors import InputError
from fullcount.formats.evidence import Basis
from fullcount.formats.kit import writers
from fullcount.formats.table import columns
from fullcount.formats.table.column import Column, Flags, Joined, Numbers, known, rows_with
from fullcount.formats.table.sheet import Sheet

INPUT, WRITE, READ, OUTPUT, WRITE_1H, REASONING, TOKENS = range(len(columns.COUNTS))
BASES: dict[Basis, list[int]] = {
    "total": [INPUT, WRITE, READ, OUTPUT],
    "io": [INPUT, OUTPUT],
    "processed": [INPUT, WRITE, READ],
}
UNKNOWN = np.nan
LIKE_WRITES = re.compile(r"(?=.*cach)(?=.*(?:writ|creat))(?!.*(?:cost|usd|price))")
OTHERS = "worker|child|subagent|judge|grader"
LIKE_OTHERS = re.compile(rf"(?=.*(?:{OTHERS}))(?=.*tokens)(?!.*(?:max|limit|per|cost))")
BILLS_WRITES = re.compile(r"claude|anthropic|opus|sonnet|haiku|\bnova\b", re.IGNORECASE)


class Counts:
    """A table's counts as it states them, and what its header and options say of them."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        # A column that the study file names and this file lacks is as good as blank.
        expected = sheet.found.keys() | sheet.entry.columns.keys()
        self.counts_cache = "cache_read_tokens" in expected or "cache_write_tokens" in expected
        self.has_no_writes = self.counts_cache and "cache_write_tokens" not in expected and not self._unread_writes()
        self.stated = np.full((len(columns.COUNTS), len(sheet.lines)), UNKNOWN)
        for kind, name in enumerate(columns.COUNTS):
            if name in sheet.found:
                self.stated[kind] = sheet.counts(name)
        if self.has_no_writes:
            self.stated[WRITE] = self._absent_writes()
        self.holds_cache = writers.find("table", vouched=sheet.options.writers).input_holds_cache
        self.seems_to_hold_cache = not self.holds_cache and self._seems_to_hold_cache()
        is_total = "tokens" in sheet.found and columns.plain(sheet.name("tokens")) == "totaltokens"
        # Some call input plus output their total. Nobody leaves output out of it, whatever the study's basis is.
        self.bases = sheet.keywords("basis", "total" if is_total and sheet.entry.basis != "io" else sheet.entry.basis)
        self.may_hold_cache = sheet.truths("may_hold_cache")
        if not is_total and sheet.entry.columns.keys().isdisjoint(columns.COUNTS):
            self._refuse_others_counts()

    def _refuse_others_counts(self) -> None:
        """A column such as `worker_tokens` may be a part of the counts that are read, or come on top of them."""
        sheet = self.sheet
        read = next((name for name in columns.COUNTS if name in sheet.found), None)
        for position, heading in enumerate(sheet.grid.header):
            if read and position not in sheet.found.values() and LIKE_OTHERS.match(columns.plain(heading)):
                raise InputError(
                    f"{sheet.place(sheet.grid.header_line)}: `{str(heading)[:40]}` would not be counted. Give each role"
                    " its own rows, with a `role` column; or if the other counts include it, say so by naming one in"
                    f' the study file: columns = {{ {read} = "{sheet.name(read)}" }}'
                )

    @cached_property
    def sizes(self) -> Numbers:
        """Each row's tokens, as far as it gives them."""
        return np.asarray(np.fmax(_sum(self.stated, BASES["total"]), self.stated[TOKENS]))

    def _unread_writes(self) -> bool:
        grid = self.sheet.grid
        for position, heading in enumerate(grid.header):
            if position not in self.sheet.found.values() and LIKE_WRITES.match(columns.plain(heading)):
                detail = f"`{str(heading)[:40]}` may hold cache writes; if so, give it as cache_write_tokens"
                self.sheet.evidence.problem("unrecognised", detail, grid.header_line)
                return True
        return False

    def _absent_writes(self) -> Numbers:
        """A table of reads alone has no writes, unless it shows a cache in use with a model that bills them."""
        sheet = self.sheet
        names = sheet.labels("provider"), sheet.labels("model", sheet.entry.model)
        provider_bills, model_bills = (name.holds(lambda text: BILLS_WRITES.search(text or "")) for name in names)
        is_billed = (provider_bills | model_bills) & (self.stated[READ] > 0)
        if not is_billed.any():
            return np.zeros(1)
        if "tokens" not in sheet.found:
            detail = "its models bill cache writes, which it has no column for; add cache_write_tokens, even if 0"
            sheet.evidence.problem("invalid_value", detail, sheet.grid.header_line)
        return np.where(sheet.groups(names).count(is_billed) > 0, UNKNOWN, 0)

    def _seems_to_hold_cache(self) -> bool:
        """Whether the input column may be the whole prompt. A user who names it in `columns` says that it is not."""
        sheet = self.sheet
        if not {"input_tokens", "cache_read_tokens"} <= sheet.found.keys() or "input_tokens" in sheet.entry.columns:
            return False
        name = sheet.name("input_tokens")
        detail = (
            f"{name} may include the cached tokens, which would then count twice; if it does not, write columns ="
            f' {{ input_tokens = "{name}" }} in the study file; if it does, add [[writers]] with name = "table" and'
            " input_holds_cache = true"
        )
        if columns.plain(name) == "prompttokens":
            raise InputError(f"{sheet.place(sheet.grid.header_line)}: {detail}")
        prompts, cached = self.stated[INPUT], _cached(self.stated)
        rows = np.count_nonzero(known(prompts) & (cached > 0))
        if not rows or "tokens" in sheet.found or (prompts < cached).any():
            return False
        # Uncached input would not stay just above the cached on row after row.
        close = np.count_nonzero((cached > 1000) & (cached >= 0.75 * prompts))
        seems = "cached" in columns.plain(sheet.name("cache_read_tokens")) or bool(close > max(2, rows / 2))
        if seems:
            sheet.evidence.problem("invalid_value", detail, sheet.grid.header_line)
        return seems


class Kinds:
    """The counts of the rows' totals, which overwrite the stated ones. `true_zero` flags the zeros vouched for."""

    def __init__(self, counts: Counts, rows: Flags, true_zero: Flags, agent_ids: Joined) -> None:
        self.counts, self.sheet, self.agent_ids = counts, counts.sheet, agent_ids
        stated = counts.stated
        is_blank = rows & ~true_zero & ((stated[INPUT] == 0) | (stated[TOKENS] == 0))
        is_blank[is_blank] = _sum(stated[:, is_blank], [INPUT, WRITE, READ, TOKENS]) == 0
        for index in rows_with(is_blank):
            detail = "no work is done on 0 tokens, so they are unknown; if 0 is right, say why in a caveat column"
            self.sheet.evidence.problem("invalid_value", detail, self.sheet.lines[index])
        has_output = is_blank & (stated[OUTPUT] > 0)
        self.kinds, outputs = stated, stated[OUTPUT, has_output]
        self.kinds[:, is_blank | ~rows] = UNKNOWN
        self.unsplit, self.basis = np.full(len(rows), UNKNOWN), self.sheet.filled(None)
        self.may_hold_cache = np.zeros(len(rows), bool)
        self._take_cache_out()
        self._split()
        self._check_part(WRITE_1H, WRITE)
        self._check_part(REASONING, OUTPUT)
        self.kinds[OUTPUT, has_output] = outputs

    def fields(self) -> dict[str, Any]:
        found: dict[str, Any] = dict(zip(columns.COUNTS[:TOKENS], self.kinds, strict=False))
        return found | {
            "unsplit_tokens": self.unsplit,
            "unsplit_basis": self.basis,
            "may_hold_cache": self.may_hold_cache,
        }

    def _take_cache_out(self) -> None:
        """Where the input only may hold the cache, what is left is a lower bound."""
        counts, prompts = self.counts, self.kinds[INPUT]
        if not (counts.holds_cache or counts.seems_to_hold_cache or True in counts.may_hold_cache.values):
            return
        cached = _cached(self.kinds)
        rows = (cached > 0) & (prompts >= cached)
        if counts.holds_cache:
            self._doubt(
                prompts < cached, lambda at: f"{cached[at]:,.0f} cached tokens in an input of {prompts[at]:,.0f}"
            )
        else:
            rows &= counts.may_hold_cache.holds(lambda may: counts.seems_to_hold_cache if may is None else may)
            rows &= ~known(self.kinds[TOKENS])
            self._add_gaps(rows, "the input count may hold the cached tokens too")
        np.subtract(prompts, cached, out=prompts, where=rows)

    def _split(self) -> None:
        """Keep the kinds that are known apart. What is known only together goes into the unsplit count."""
        counts, kinds, tokens = self.counts, self.kinds[:WRITE_1H], self.kinds[TOKENS]
        may_hold_cache = ~counts.may_hold_cache.among(False)
        is_total = has_tokens = known(tokens)
        if has_tokens.any():
            rows = has_tokens & ~self._kinds_stand()
            has_cache_counts = known(kinds[READ]) | (known(kinds[WRITE]) & (not counts.has_no_writes))
            self.may_hold_cache = rows & counts.bases.among("io") & may_hold_cache & ~has_cache_counts
            for basis in BASES:
                self._fold(rows & counts.bases.among(basis), tokens, basis)
            is_total = has_tokens & ~rows & counts.bases.among("total")
            if counts.counts_cache:  # nothing is left for a blank cache count
                kinds[np.isnan(kinds) & is_total & (tokens == _sum(kinds, BASES["total"]))] = 0
            else:  # input and output make up the total, so any cached tokens are in the input
                self._fold(is_total, kinds[INPUT], "processed")
        if not counts.counts_cache:
            rest = self.basis.among(None)
            self._fold(rest & ~may_hold_cache & _has_io(kinds), _sum(kinds, BASES["io"]), "io")
            self.may_hold_cache |= rest & may_hold_cache & known(kinds).any(axis=0)

        is_zero = (self.unsplit == 0) | ((kinds[INPUT] == 0) & (kinds[OUTPUT] == 0))
        if is_zero.any():  # where no call was made, no cache was used either
            is_zero &= _sum(kinds, BASES["total"]) == 0
            kinds[:, is_zero], self.unsplit[is_zero], self.may_hold_cache[is_zero] = 0, UNKNOWN, False
            self.basis = self.basis.replaced(is_zero, None)

    def _fold(self, rows: Flags, count: Numbers, basis: Basis) -> None:
        if rows.any():
            self.unsplit[rows], self.basis = count[rows], self.basis.replaced(rows, basis)
            for kind in BASES[basis]:
                self.kinds[kind, rows] = UNKNOWN

    def _kinds_stand(self) -> Flags:
        """Which of the rows that have an unsplit count as well are better read by their kinds."""
        kinds, tokens, bases = self.kinds[:WRITE_1H], self.kinds[TOKENS], self.counts.bases
        has_io, sums = _has_io(kinds), {basis: _sum(kinds, which) for basis, which in BASES.items()}
        any_basis = has_io & bases.among(None)  # any sum will do
        for index in rows_with(known(tokens) & ~any_basis & ~bases.among(*BASES))[:1]:
            _refuse_basis(self.sheet, bases, index)
        added = np.where(
            bases.among("io"), sums["io"], np.where(bases.among("processed"), sums["processed"], sums["total"])
        )
        has_blanks = ~has_io | (~bases.among("io") & np.isnan(kinds).any(axis=0))
        fits_none = known(tokens) & np.all([tokens != each for each in sums.values()], axis=0)
        disagree = np.where(any_basis, fits_none, (added > tokens) | ((added < tokens) & ~has_blanks))
        name = self.sheet.name("tokens")
        self._doubt(
            disagree, lambda at: f"the kinds add up to {added[at]:,.0f} tokens, but {name} is {tokens[at]:,.0f}"
        )
        # Of two that disagree, the smaller is the lower bound.
        stand: Flags = any_basis | np.where(disagree, added < tokens, (added == tokens) & has_io)
        return stand

    def _check_part(self, part: int, whole: int) -> None:
        if (column := columns.COUNTS[part]) in self.sheet.found:
            parts, wholes = self.kinds[part], self.kinds[whole]
            self._doubt(
                parts > wholes, lambda _: f"{self.sheet.name(column)} is more than the count that should include it"
            )
            parts[~(parts <= wholes)] = UNKNOWN

    def _doubt(self, rows: Flags, detail: Callable[[int], str]) -> None:
        for index in rows_with(rows):
            self.sheet.evidence.problem("disagreement", detail(index), self.sheet.lines[index])
        self._add_gaps(rows, "counts disagree with their total")

    def _add_gaps(self, rows: Flags, reason: str) -> None:
        for index in rows_with(rows):
            self.sheet.evidence.gap(self.agent_ids[index], reason, self.sheet.lines[index], closable=False)


def _refuse_basis(sheet: Sheet, bases: Column, index: int) -> None:
    if bases[index] is None:
        fix = 'add a basis column, or basis = "total", "io" or "processed" to its entry in the study file'
        sheet.stop("tokens", index, f"with nothing to say which kinds of token it counts; {fix}")
    sheet.stop("basis", index, f"not one of {', '.join(BASES)}")


def _cached(kinds: Numbers) -> Numbers:
    return _sum(kinds, [WRITE, READ])


def _has_io(kinds: Numbers) -> Flags:
    return known(kinds[INPUT]) & known(kinds[OUTPUT])


def _sum(kinds: Numbers, which: list[int]) -> Numbers:
    """Of those that are known."""
    added = np.zeros(kinds.shape[1])
    for kind in which:
        np.add(added, kinds[kind], out=added, where=known(kinds[kind]))
    return added
