"""What a row's counts say about each kind of token: split, unsplit, or both and checked against each other."""

import re
from collections.abc import Sequence
from itertools import compress

from fullcount.common.errors import InputError
from fullcount.formats.evidence import Basis, Total
from fullcount.formats.kit import writers
from fullcount.formats.table import columns
from fullcount.formats.table.sheet import Sheet

Kinds = list[int | None]
INPUT, WRITE, READ, OUTPUT = range(len(columns.KINDS))
BASES: dict[Basis, tuple[int, ...]] = {
    "total": (INPUT, WRITE, READ, OUTPUT),
    "io": (INPUT, OUTPUT),
    "processed": (INPUT, WRITE, READ),
}
LIKE_WRITES = re.compile(r"(?=.*cach)(?=.*(?:writ|creat))(?!.*(?:cost|usd|price))")
LIKE_OTHERS = re.compile(r"(?=.*(?:worker|child|subagent|judge|grader))(?=.*tokens)(?!.*(?:max|limit|per|cost))")
BILLS_WRITES = re.compile(r"claude|anthropic|opus|sonnet|haiku|\bnova\b", re.IGNORECASE)


class Counts:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        # A column that the study file names and this file lacks is as good as blank.
        expected = sheet.found.keys() | sheet.entry.columns.keys()
        self.counts_cache = "cache_read_tokens" in expected or "cache_write_tokens" in expected
        self.has_no_writes = self.counts_cache and "cache_write_tokens" not in expected and not self._unread_writes()
        self.columns: list[Sequence[int | None]] = list(map(sheet.counts, columns.COUNTS))
        if self.has_no_writes:
            self.columns[WRITE] = self._absent_writes(self.columns[READ])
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

    def row(self, index: int) -> Kinds:
        return [column[index] for column in self.columns]

    def size(self, index: int) -> int:
        """The row's tokens, as far as it gives them."""
        *kinds, _, _, tokens = self.row(index)
        return max(_added(kinds, "total"), tokens or 0)

    def _unread_writes(self) -> bool:
        grid = self.sheet.grid
        for position, heading in enumerate(grid.header):
            if position not in self.sheet.found.values() and LIKE_WRITES.match(columns.plain(heading)):
                detail = f"`{str(heading)[:40]}` may hold cache writes; if so, give it as cache_write_tokens"
                self.sheet.evidence.problem("unrecognised", detail, grid.header_line)
                return True
        return False

    def _absent_writes(self, reads: Sequence[int | None]) -> Kinds:
        """A table of reads alone has no writes, unless it shows a cache in use with a model that bills them."""
        sheet = self.sheet
        sellers = list(zip(sheet.labels("provider"), sheet.labels("model", sheet.entry.model), strict=True))
        billing = {
            seller for seller in set(compress(sellers, reads)) if any(map(BILLS_WRITES.search, filter(None, seller)))
        }
        if billing and "tokens" not in sheet.found:
            detail = "its models bill cache writes, which it has no column for; add cache_write_tokens, even if 0"
            sheet.evidence.problem("invalid_value", detail, sheet.grid.header_line)
        return [None if seller in billing else 0 for seller in sellers]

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
        pairs = []
        for row in zip(*self.columns[:OUTPUT], strict=True):
            if row[INPUT] is not None and (cached := _cached(row)):
                if row[INPUT] < cached:
                    return False
                pairs.append((row[INPUT], cached))
        # Uncached input would not stay just above the cached on row after row.
        close = sum(1000 < cached >= 0.75 * prompt for prompt, cached in pairs)
        is_named_a_part = "cached" in columns.plain(sheet.name("cache_read_tokens"))
        seems = bool(pairs) and (is_named_a_part or close > max(2, len(pairs) / 2)) and "tokens" not in sheet.found
        if seems:
            sheet.evidence.problem("invalid_value", detail, sheet.grid.header_line)
        return seems

    def fill(self, total: Total, index: int) -> None:
        """`total.true_zero` says whether the row's zeros are vouched for."""
        *kinds, write_1h, reasoning, tokens = self.row(index)
        if not (total.true_zero or kinds[INPUT] or tokens or _cached(kinds)) and 0 in (kinds[INPUT], tokens):
            detail = "no work is done on 0 tokens, so they are unknown; if 0 is right, say why in a caveat column"
            self.sheet.evidence.problem("invalid_value", detail, total.line)
            total.output_tokens = kinds[OUTPUT] or None
            return
        stated = self.may_hold_cache[index]
        if self.holds_cache or stated or (self.seems_to_hold_cache and stated is None):
            self._take_cache_out(total, kinds, tokens)
        if tokens is not None or None in kinds:
            kinds = self._split(total, index, kinds, tokens)
        total.input_tokens, total.cache_write_tokens, total.cache_read_tokens, total.output_tokens = kinds
        if write_1h is not None:
            total.cache_write_1h_tokens = self._part(total, "cache_write_1h_tokens", write_1h, kinds[WRITE])
        if reasoning is not None:
            total.reasoning_tokens = self._part(total, "reasoning_tokens", reasoning, kinds[OUTPUT])

    def _take_cache_out(self, total: Total, kinds: Kinds, tokens: int | None) -> None:
        """Where the input only may hold the cache, what is left is a lower bound."""
        prompt, cached = kinds[INPUT], _cached(kinds)
        if prompt is None or not cached:
            return
        if prompt < cached and self.holds_cache:
            self._doubt(total, f"{cached:,} cached tokens in an input of {prompt:,}")
        elif self.holds_cache or (prompt >= cached and tokens is None):
            kinds[INPUT] = prompt - cached
            if not self.holds_cache:
                self._add_gap(total, "the input count may hold the cached tokens too")

    def _split(self, total: Total, index: int, kinds: Kinds, tokens: int | None) -> Kinds:
        """The kinds that are known apart. What is known only together goes into the total's unsplit count."""
        may_hold_cache = self.may_hold_cache[index] is not False
        is_total = tokens is not None and self.bases[index] == "total"
        if tokens is not None and not self._kinds_stand(total, index, kinds, tokens):
            basis = self._basis(index)
            has_cache_counts = kinds[READ] is not None or (kinds[WRITE] is not None and not self.has_no_writes)
            total.unsplit_tokens, total.unsplit_basis = tokens, basis
            total.may_hold_cache = basis == "io" and may_hold_cache and not has_cache_counts
            kinds = [None if kind in BASES[basis] else count for kind, count in enumerate(kinds)]
        elif self.counts_cache:
            if is_total and tokens == _added(kinds, "total"):  # nothing is left for a blank cache count
                kinds = [count or 0 for count in kinds]
        elif is_total:  # input and output make up the total, so any cached tokens are in the input
            total.unsplit_tokens, total.unsplit_basis = kinds[INPUT], "processed"
            kinds[INPUT] = None
        elif not may_hold_cache and _has_io(kinds):
            total.unsplit_tokens, total.unsplit_basis = _added(kinds, "io"), "io"
            kinds = [None] * 4
        elif kinds != [None] * 4:
            total.may_hold_cache = may_hold_cache

        is_zero = total.unsplit_tokens == 0 or kinds[INPUT] == kinds[OUTPUT] == 0
        if is_zero and not any(kinds):  # no call was made, so no cache was used either
            total.unsplit_tokens, total.unsplit_basis, total.may_hold_cache = None, None, False
            return [0] * 4
        return kinds

    def _kinds_stand(self, total: Total, index: int, kinds: Kinds, tokens: int) -> bool:
        """Whether a row that has an unsplit count as well is better read by its kinds."""
        if self.bases[index] is None and _has_io(kinds):
            if all(tokens != _added(kinds, basis) for basis in BASES):
                self._disagree(total, _added(kinds, "total"), tokens)
            return True
        basis = self._basis(index)
        added = _added(kinds, basis)
        has_blanks = not _has_io(kinds) or (basis != "io" and None in kinds)
        if added > tokens or (added < tokens and not has_blanks):
            self._disagree(total, added, tokens)
            return added < tokens  # the smaller is the lower bound
        return added == tokens and _has_io(kinds)

    def _part(self, total: Total, column: str, part: int, whole: int | None) -> int | None:
        if whole is None:
            return None
        if part > whole:
            self._doubt(total, f"{self.sheet.name(column)} is more than the count that should include it")
            return None
        return part

    def _disagree(self, total: Total, added: int, tokens: int) -> None:
        self._doubt(total, f"the kinds add up to {added:,} tokens, but {self.sheet.name('tokens')} is {tokens:,}")

    def _doubt(self, total: Total, detail: str) -> None:
        self.sheet.evidence.problem("disagreement", detail, total.line)
        self._add_gap(total, "counts disagree with their total")

    def _add_gap(self, total: Total, reason: str) -> None:
        self.sheet.evidence.gap(total.agent_id, reason, total.line, closable=False)

    def _basis(self, index: int) -> Basis:
        basis: Basis | None = self.bases[index]
        if basis is None:
            fix = 'add a basis column, or basis = "total", "io" or "processed" to its entry in the study file'
            self.sheet.stop("tokens", index, f"with nothing to say which kinds of token it counts; {fix}")
        if basis not in BASES:
            self.sheet.stop("basis", index, f"not one of {', '.join(BASES)}")
        return basis


def _cached(kinds: Sequence[int | None]) -> int:
    return (kinds[WRITE] or 0) + (kinds[READ] or 0)


def _has_io(kinds: Kinds) -> bool:
    return kinds[INPUT] is not None and kinds[OUTPUT] is not None


def _added(kinds: Kinds, basis: Basis) -> int:
    """The known part of what the basis counts."""
    return sum(kinds[kind] or 0 for kind in BASES[basis])
