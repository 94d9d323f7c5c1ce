"""Rows that restate others, such as `Total` or `Average`. A task may have such a name, so the figures must show it."""

import re
import statistics
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fullcount.common.errors import InputError
from fullcount.formats.table import cells, columns
from fullcount.formats.table.column import Groups, Numbers, rows_with
from fullcount.formats.table.sheet import Doubt, Sheet

Statistic = Callable[[list[float]], float]
Kind = Literal["data", "summary", "unsure"]
TOTALS = {"*", "total", "totals", "subtotal", "gesamt", "totaal", "totale", "итого", "合计", "总计", "合計"}
MIDDLES: tuple[Statistic, ...] = (statistics.fmean, statistics.median)
STATISTICS: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys((*TOTALS, "sum", "summe", "\u03c3", "overall", "all", "aggregate", "combined"), (sum, *MIDDLES)),
    **dict.fromkeys(("mean", "average", "averages", "avg", "median", "mittelwert", "moyenne", "promedio"), MIDDLES),
    "count": (len,),
    **dict.fromkeys(("min", "minimum"), (min,)),
    **dict.fromkeys(("max", "maximum"), (max,)),
    **dict.fromkeys(("std", "stdev", "stddev", "sd"), (statistics.stdev, statistics.pstdev)),
}
FILLERS = {"grand", "sub", "dev", "of", "for", "per", "run", "runs", "task", "tasks", "instance", "instances", "tokens"}
PARTS = ("role", "agent_id", "call_id", "provider", "model")
MOST_ROUNDING = 0.05  # of an average; 1,000 does not stand for 1,400


class Mark(NamedTuple):
    """Why a row may be a summary."""

    positions: frozenset[int]  # of the names that say so
    words: frozenset[str]  # empty where the name is only left blank
    is_bare: bool  # the name says nothing else, unlike `total order`


def drop_summaries(sheet: Sheet) -> None:
    """A row that may be either is neither added nor forgotten: it leaves the rows that it may sum up in doubt."""
    marks = _marks(sheet)
    if not marks:
        return
    classifier = Classifier(sheet, marks)
    kinds = {index: classifier.kind(index) for index in marks}
    if {"data", "unsure"} <= set(kinds.values()):  # a total counts the task called `sum` too
        classifier = Classifier(sheet, {index: mark for index, mark in marks.items() if kinds[index] != "data"})
        kinds = {index: classifier.kind(index) for index in classifier.marks}
    for index, kind in kinds.items():
        if kind == "summary":
            sheet.evidence.problem("skipped", "a summary of other rows, which are read instead", sheet.lines[index])
        elif kind == "unsure":
            _doubt(sheet, index, classifier.group(index) or classifier.rows)
    sheet.drop({index for index, kind in kinds.items() if kind != "data"})


def _doubt(sheet: Sheet, index: int, rows: list[int]) -> None:
    line = sheet.lines[index]
    detail = "this row is named like a summary, but the other rows do not give its figures"
    fix = "correct or remove it, or if it is a task, say so in a caveat column"
    if not any(name in sheet.found for name in columns.SPEND):
        raise InputError(f"{sheet.place(line)}: {detail}; {fix}")
    sheet.evidence.problem("disagreement", f"{detail}; {fix}", line)
    sheet.doubts.append(Doubt(line, "a summary row does not fit its rows", [sheet.lines[row] for row in rows]))


def _marks(sheet: Sheet) -> dict[int, Mark]:
    positions = {sheet.found[column] for column in (*columns.RUN, *PARTS) if column in sheet.found}
    if 0 not in sheet.found.values():
        positions.add(0)
    marks: dict[int, Mark] = {}
    for position in sorted(positions):
        texts = sheet.texts(position)
        everything = "\n".join(filter(None, texts.values)).casefold()
        if words := [word for word in STATISTICS if word in everything]:
            has_word = re.compile("|".join(map(re.escape, words))).search
            arms = {word for arm in sheet.labels("arm").values for word in _words(arm or "")}
            worded = (text for text in texts.values if text and has_word(text.casefold()))
            named = {text: mark for text in worded if (mark := _mark(sheet, position, text, arms))}
            for index in rows_with(texts.among(*named)):
                marks[index] = _both(named[texts[index]], marks.get(index, named[texts[index]]))
        if position in map(sheet.found.get, PARTS[1:]) and not all(texts.values):
            is_named = texts.holds(bool)
            for index in rows_with(is_named[:-2] & is_named[1:-1] & ~is_named[2:]):
                marks.setdefault(index + 2, Mark(frozenset([position]), frozenset(), is_bare=False))
    return dict(sorted(marks.items()))


def _mark(sheet: Sheet, position: int, text: str, arms: set[str]) -> Mark | None:
    words = _words(re.sub(r"(?<=.)\(.*\)", "", text))
    is_bare = all(word in STATISTICS or word in FILLERS or word in arms for word in words)
    found = frozenset(STATISTICS.keys() & (words if is_bare else re.split(r"[\s():.*]+", text.casefold())))
    if position == sheet.found.get("role"):  # `total` there is the whole run, which later stages hold to its parts
        found -= {*TOTALS, "all"}
    # An arm or a model may well be called `all` or `max`.
    is_bare &= bool(found & TOTALS) or position not in map(sheet.found.get, ("arm", *PARTS))
    return Mark(frozenset([position]), found, is_bare) if found else None


def _both(one: Mark, other: Mark) -> Mark:
    return Mark(one.positions | other.positions, one.words | other.words, one.is_bare or other.is_bare)


def _words(text: str) -> list[str]:
    """Stars alone stand for all, as in a pattern."""
    return re.findall(r"[^\W_]+", text.casefold()) or ["*"] * ("*" in text)


class Sample:
    """One column's figures in the rows that another may sum up."""

    def __init__(self, column: str, values: list[float]) -> None:
        self.values, self.is_count = values or [0], column not in columns.AMOUNTS
        self.are_tokens = column in columns.COUNTS
        self.varies = len(set(values)) > 1
        self.known: dict[Statistic, float] = {}

    def gives(self, stated: float, allowed: Sequence[Statistic], may_be_rounded: bool = False) -> bool:
        last_digit = cells.last_digit(stated)
        for statistic in allowed:
            if statistic not in self.known:
                is_defined = len(self.values) > 1 or statistic is not statistics.stdev
                self.known[statistic] = statistic(self.values) if is_defined else 0
            figure = self.known[statistic]
            if statistic is not sum:
                rounding = min(last_digit / 2, MOST_ROUNDING * abs(figure)) if may_be_rounded else 0
                leeway = max(rounding, 0.999 if self.are_tokens else min(last_digit, 0.01) / 2)
            else:  # counts add exactly, but each amount may have been rounded
                leeway = 0.5 if self.is_count else min((self.rounding + last_digit) / 2, abs(figure) / 100)
            if abs(stated - figure) <= leeway + 1e-9:
                return True
        return False

    @cached_property
    def rounding(self) -> float:
        return min(map(cells.last_digit, set(self.values))) * len(self.values)


class Classifier:
    """Holds each marked row against the rows that it may sum up."""

    def __init__(self, sheet: Sheet, marks: dict[int, Mark]) -> None:
        self.sheet, self.marks = sheet, marks
        self.marked = [index for index, mark in marks.items() if mark.words]
        self.is_unmarked = np.ones(len(sheet.lines), bool)
        self.is_unmarked[self.marked] = False
        self.rows = rows_with(self.is_unmarked)
        self.names = {sheet.found[name]: sheet.labels(name) for name in (*columns.RUN, *PARTS) if name in sheet.found}
        self.groups: dict[tuple[int, ...], Groups] = {}  # by the positions of their names
        self.members: dict[object, list[int]] = {}
        self.numbers: dict[str, Numbers] = {}
        self.samples: dict[object, Sample] = {}

    def kind(self, index: int) -> Kind:
        mark, group = self.marks[index], self.group(index)
        if self._restates(index, group):
            return "summary"
        if not mark.words or not self.rows:
            return "data"
        figures, verdict = self._figures(index), self._cell("resolved", index)
        is_total = bool(mark.words & TOTALS)
        names_no_run = not self._names_run(index) and self._cell("arm", index) not in self.marked_arms
        if names_no_run or (mark.is_bare and verdict and cells.verdict(verdict) is None):  # such as 7/10
            return "unsure" if is_total and figures.keys() & columns.SPEND else "summary"
        if not mark.is_bare or self._cell("caveat", index):
            return "data"
        if self.sheet.found.get("instance") not in mark.positions:
            return "unsure" if is_total and group and figures.keys() & columns.SPEND else "data"
        return self._task_or_summary(index, group)

    def _names_run(self, index: int) -> bool:
        keys = {"arm", "instance"} & self.sheet.found.keys() - set(self.sheet.options.placed)
        return all(self._cell(name, index) for name in keys)

    @cached_property
    def marked_arms(self) -> set[str | None]:
        """Real arms with a name such as `max effort`."""
        rows = (row for row in self.marked if self.sheet.found.get("arm") in self.marks[row].positions)
        return {self._cell("arm", row) for row in rows if not self.marks[row].is_bare and self._names_run(row)}

    def _task_or_summary(self, index: int, group: list[int]) -> Kind:
        """For an instance called `total` or `mean`, whose figures the other rows do not give."""
        mark, figures, verdict = self.marks[index], self._figures(index), self._cell("resolved", index)
        if verdict and not verdict[0].isdigit():  # a summary does not pass or fail
            return "data"
        is_last = not group or index > group[-1]
        stands_out = not self._is_named_like_a_task(index)
        if mark.words & TOTALS:
            is_suspect = stands_out or is_last or index < group[0]
        else:
            is_suspect = stands_out or (is_last and all(self._could_be(index, name, group) for name in figures))
        return "data" if not is_suspect else "unsure" if figures else "summary"

    def _is_named_like_a_task(self, index: int) -> bool:
        """Unlike `Total` below `add` and `mul`, or a `total` that is no instance at all."""
        position = self.sheet.found.get("instance")
        if position not in self.marks[index].positions or position is None:
            return False
        return self.has_capitals or (self.names[position][index] or "").islower()

    @cached_property
    def has_capitals(self) -> bool:
        instances = self.names[self.sheet.found["instance"]]
        return bool((instances.holds(lambda name: name and name.istitle() and name.isalpha()) & self.is_unmarked).any())

    def group(self, index: int) -> list[int]:
        """The rows that agree with this one in the other names that it gives."""
        marked = self.marks[index].positions
        given = tuple(position for position, names in self.names.items() if position not in marked and names[index])
        if given not in self.groups:
            self.groups[given] = self.sheet.groups(self.names[position] for position in given)
        groups = self.groups[given]
        if (key := (given, groups.keys[index])) not in self.members:
            rows = np.array(groups.rows(index))
            self.members[key] = rows[self.is_unmarked[rows]].tolist()
        return self.members[key]

    def _restates(self, index: int, group: list[int]) -> bool:
        mark, figures = self.marks[index], self._figures(index)
        if not any(figures.values()):
            return False
        cut, after = bisect(group, index - 1), bisect(self.marked, index)
        if not mark.words:
            rows = [row for row in group if row != index]
            sums = (Sample(name, self._values(name, rows)).gives(figure, [sum]) for name, figure in figures.items())
            return len(rows) > 1 and all(sums)
        # It may close the rows since the last summary, head those up to the next, or sum up a whole arm or table.
        start = self.marked[bisect(self.marked, group[cut - 1]) - 1] if cut and self.marked[0] < group[cut - 1] else -1
        end = self.marked[after] if after < len(self.marked) else len(self.sheet.lines)
        candidates = [group[bisect(group, start) : cut], group[cut : bisect(group, end)]]
        candidates += [group, group[:cut], self.rows] if mark.is_bare else [group]
        allowed = [statistic for word in mark.words for statistic in STATISTICS[word]]
        is_clear = mark.is_bare and not self._is_named_like_a_task(index)
        for rows in candidates:
            # A task can match one row, the mean of equal rows, or an average of its neighbours by chance.
            samples = {name: self._sample(name, group, rows) for name in figures}
            varies = any(sample.varies for sample in samples.values())
            telling = allowed if is_clear or (varies and cut in (0, len(group))) else list({sum} & set(allowed))
            fits = (
                samples[name].gives(figure, telling, may_be_rounded=mark.is_bare) for name, figure in figures.items()
            )
            if len(rows) > (not is_clear) and all(fits):
                return True
        return False

    def _sample(self, column: str, group: list[int], rows: list[int]) -> Sample:
        key = (column, id(group), len(rows), *rows[:1], *rows[-1:])
        if key not in self.samples:
            self.samples[key] = Sample(column, self._values(column, rows))
        return self.samples[key]

    def _could_be(self, index: int, column: str, group: list[int]) -> bool:
        """Whether it could be a sum or an average that was not brought up to date."""
        stated, values = self._figures(index)[column], self._values(column, group or self.rows) or [0]
        allowed = {statistic for word in self.marks[index].words for statistic in STATISTICS[word]}
        if sum in allowed and stated > max(values):
            return True
        return allowed == set(MIDDLES) and min(values) <= stated <= max(values)

    def _figures(self, index: int) -> dict[str, float]:
        """The row's counts; failing those its dollars, and so on. Beside a sum of counts, a score may be anything."""
        for names in (columns.COUNTS, ("cost_usd",), ("score",), ("wall_s",), ("resolved",)):
            present = (name for name in names if name in self.sheet.found)
            if figures := {name: value for name in present for value in self._values(name, [index])}:
                return figures
        return {}

    def _values(self, column: str, rows: list[int]) -> list[float]:
        if column not in self.numbers:
            if column == "resolved":
                verdicts = self.sheet.each(column, cells.verdict)
                self.numbers[column] = np.array(verdicts.values, float)[verdicts.codes]
            else:
                self.numbers[column] = self.sheet.numbers(column)[0]
        values = self.numbers[column][rows]
        return list(values[np.isfinite(values)].tolist())

    def _cell(self, column: str, index: int) -> str | None:
        if column not in self.sheet.found:
            return None
        cell = self.sheet.raw(column)[index]
        return cells.label(cell) if column in columns.RUN else cells.keyword(cell)
