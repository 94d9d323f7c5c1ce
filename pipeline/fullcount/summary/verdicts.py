"""Rows of the statistics tables as plain sentences. Names are left as given: each renderer escapes them."""

import math

from fullcount.common import reasons
from fullcount.summary import cells
from fullcount.summary.cells import Row, format_p, format_ratio, plural
from fullcount.summary.phrases import METRIC_NAMES

LEADING = 2  # how many of `outcome_sentences` make up the answer
MIXED_WALL_SOURCES = "Wall times come from different kinds of source, which may not measure the same span."
MEASURE_NAMES = {"resolved": "resolve rate", "score": "mean score"}
USES_LESS = {
    "tokens": "uses fewer tokens",
    "driver_tokens": "uses fewer driver tokens",
    "cost_usd": "costs less",
    "wall_s": "takes less time",
}
# The coverage of a ratio's interval in benchmarks/coverage.py, by the study size below which it is quoted.
RATIO_COVERAGE = {20: "86 to 92% of the time at 10", 65: "89 to 94% of the time at 30"}
RATIO_COVERAGE_BEYOND = "92 to 95% of the time at 100"


def outcome_sentences(row: Row) -> list[str]:
    """For a row of `comparisons` or `score_comparisons`: the verdict first, then what qualifies it."""
    if row["verdict"] is None:
        return [f"{row['arm']} and {row['baseline']} cannot be compared on outcomes: {row['reason']}.", *_left_out(row)]
    return [
        _verdict(row),
        *_could_show(row),
        *_difference(row),
        *_power(row),
        *_left_out(row),
        *_uneven(row),
        *_sensitivity(row),
    ]


def ratio_sentences(row: Row) -> list[str]:
    """For a row of `ratios`: the ratio or why it is unknown first, then what qualifies it."""
    if row["ratio"] is None:
        return [_unknown_ratio(row), *_bounds(row), *_caveats(row)]
    return [_ratio(row), *_caveats(row), *_ratio_support(row)]


def could_miss(row: Row, size: float) -> str:
    return f"study of this size could easily miss a true difference of less than about {_size(size, row)}."


def _instances(row: Row) -> str:
    return plural(row["n"], "valid instance" if row["denominator"] == "valid" else "instance")


def _at_least(value: float, metric: str) -> str:
    if metric == "cost_usd":
        return cells.usd(value, math.floor)
    return cells.format_seconds(value, math.floor) if metric == "wall_s" else f"{value:,.0f} tokens"


def _signed(value: float, row: Row) -> str:
    """A difference, with its unit."""
    return cells.difference_form(row)(value) + (" points" if row["measure"] == "resolved" else "")


def _size(value: float, row: Row) -> str:
    return _signed(value, row).removeprefix("+")


def _test(row: Row, mid_p: bool = False) -> str:
    text = f"sign test {format_p(row['p_value'])}"
    if mid_p:
        text += f", mid-{format_p(row['mid_p'])}"
    if row["family"] > 1:
        text += f"; {format_p(row['p_holm'])} after Holm's adjustment for {row['family']:,} comparisons"
    return text


def _verdict(row: Row) -> str:
    arm, baseline = row["arm"], row["baseline"]
    on = " on score" if row["measure"] == "score" else ""
    finding = f"{arm} did {row['verdict']} than {baseline}{on}"
    if row["verdict"] == "undecided":
        finding = f"No difference is shown{on} between {arm} and {baseline}"
    record = f"they tie throughout {_instances(row)}"
    if row["p_value"] is not None:
        record = f"{arm} won {row['wins']:,} and lost {row['losses']:,} of {_instances(row)} ({_test(row, mid_p=True)})"
    if row["ungraded_runs"]:
        counted = "as unresolved" if row["measure"] == "resolved" else "at the lowest score"
        record += f", counting {plural(row['ungraded_runs'], 'run')} with no grade {counted}"
    return f"{finding}: {record}."


def _could_show(row: Row) -> list[str]:
    if row["verdict"] != "undecided":
        return []
    needed = f"it takes at least {row['discordant_needed']} such pairs"
    if row["discordant"] == 0:
        why = f"the test needs discordant pairs (instances where the arms differ), and {needed}"
    elif row["discordant"] < row["discordant_needed"]:
        why = (
            f"{plural(row['discordant'], 'discordant pair')} (instances where the arms differ) cannot show a"
            f" difference. The smallest possible result is {format_p(row['smallest_p'])}, and {needed}"
        )
    elif row["p_value"] <= row["alpha"]:
        why = "the lead rests on runs that have no grade"
    elif row["p_value"] <= 0.05:
        why = "alone this result would count, but among so many comparisons it could be chance"
    else:
        why = "the split could be chance, and a real difference could hide in it"
    return [f"That does not mean they are equal: {why}."]


def _difference(row: Row) -> list[str]:
    text = f"The difference in {MEASURE_NAMES[row['measure']]} is {_signed(row['diff'], row)} for {row['arm']}"
    low, high = row["diff_low"], row["diff_high"]
    if low is None:
        return [f"{text}, with no interval: {row['interval_reason']}."]
    sentences = [f"{text} (95% interval {cells.interval(low, high, cells.difference_form(row)).text})."]
    holds_zero = low <= 0 <= high
    if row["verdict"] == "undecided":
        if not holds_zero:
            unadjusted = " and not adjusted for the other comparisons" if row["family"] > 1 else ""
            sentences.append(
                f"The interval leaves out zero, but it is approximate{unadjusted}; the exact test decides, so take"
                " this as a hint and not a finding."
            )
    elif (row["diff"] > 0) != (row["verdict"] == "better"):
        sentences.append(
            "The mean does not point the same way as the test, which counts instances won and not by how much: the"
            " verdict is about how often an arm wins, not about its average."
        )
    elif holds_zero:
        sentences.append("The interval reaches zero: the test shows which arm wins more often, but not by how much.")
    if row["short_coverage"]:
        sentences.append(
            "The interval can be too narrow when a few instances hold most of the difference: in simulation it then"
            " held the truth as seldom as 76% of the time at 10 instances, and 92% at 30."
        )
    return sentences


def _power(row: Row) -> list[str]:
    sentences = []
    if row["verdict"] == "undecided" and row["detectable"] is not None:
        sentences.append(f"A {could_miss(row, row['detectable'])}")
    if row["n_needed"] is not None:
        size = _size(row["detect"], row)
        sentences.append(
            f"An 80% chance of detecting a difference of {size} takes about {plural(row['n_needed'], 'instance')}."
        )
    elif row["detect"] is not None:
        sentences.append(f"The instances needed to detect {row['detect']:g} are unknown: {row['power_reason']}.")
    return sentences


def _left_out(row: Row) -> list[str]:
    parts = [
        f"{plural(row[f'only_{side}'], 'instance')} that only {row[side]} ran"
        for side in ("arm", "baseline")
        if row[f"only_{side}"]
    ]
    if row["excluded"] and row["reason"] not in (reasons.NO_GRADES, reasons.UNGRADED_ARM):
        parts.append(f"{plural(row['excluded'], 'excluded instance')}")
    return [f"Left out: {'; '.join(parts)}."] if parts else []


def _uneven(row: Row) -> list[str]:
    if row["unpaired_runs"]:
        return [
            f"Attempts are unequal: the test takes the same number from each arm, earliest first, and leaves out"
            f" {plural(row['unpaired_runs'], 'run')}; the difference uses them all."
        ]
    if row["repeated"]:
        return ["Repeated attempts are averaged within each instance, and are not extra samples."]
    return []


def _sensitivity(row: Row) -> list[str]:
    sentences = []
    if row["best_p"] is not None:
        cases = [
            f"{row[side]}, the difference would be {_signed(row[f'{case}_diff'], row)}"
            f" ({format_p(row[f'{case}_p'])}, {_finding(row[f'{case}_verdict'], row)})"
            for case, side in (("best", "arm"), ("worst", "baseline"))
        ]
        sentences.append(f"Had every excluded instance gone to {cases[0]}; to {cases[1]}.")
    if row["flips"] is None:
        sentences.append(f"No result on {plural(row['n'], 'instance')} could have shown a difference.")
    else:
        sentences.append(f"Another result on {plural(row['flips'], 'instance')} could change the verdict.")
    return sentences


def _finding(verdict: str, row: Row) -> str:
    return "no difference shown" if verdict == "undecided" else f"{row['arm']} {verdict}"


def _ratio(row: Row) -> str:
    notes = [f"over {_instances(row)}"]
    if row["repeated"]:
        notes.append("per attempt")
    if row["basis"]:
        notes.append(f"basis {row['basis']}")
    interval = f"no interval: {row['interval_reason']}"
    if row["low"] is not None:
        interval = f"95% interval {format_ratio(row['low'])} to {format_ratio(row['high'])}"
    return (
        f"{row['arm']} used {format_ratio(row['ratio'])} the {METRIC_NAMES[row['metric']]} of {row['baseline']}"
        f" ({', '.join(notes)}; {interval})."
    )


def _ratio_support(row: Row) -> list[str]:
    sentences = []
    if row["short_coverage"]:
        held = next((text for below, text in RATIO_COVERAGE.items() if row["n"] < below), RATIO_COVERAGE_BEYOND)
        sentences.append(
            f"With {plural(row['n'], 'instance')} the interval is likely too narrow: in simulation it held the true"
            f" ratio {held} instances."
        )
    if row["p_value"] is not None and row["n"] > 1:
        sentences.append(_spend_test(row))
    if row["influential_instance"] is not None:
        without = row["ratio_without"]
        rest = f"{row['baseline']} used none" if without is None else f"the ratio is {format_ratio(without)}"
        sentences.append(f"Instance {row['influential_instance']} moves it most: without it {rest}.")
    return [*sentences, *_left_out(row)]


def _unknown_ratio(row: Row) -> str:
    why = row["reason"]
    if why == reasons.INCOMPLETE:
        sides = [side for side in ("arm", "baseline") if row[f"{side}_incomplete_runs"]]
        runs = (f"{plural(row[f'{side}_incomplete_runs'], 'run')} of {row[side]}" for side in sides)
        why = f"the figure is incomplete for {' and '.join(runs)}"
    return f"The ratio of {row['arm']}'s {METRIC_NAMES[row['metric']]} to {row['baseline']}'s is unknown: {why}."


def _bounds(row: Row) -> list[str]:
    if row["reason"] != reasons.INCOMPLETE:
        return []
    sentences = []
    sides = (("bound_low", 1), ("bound_high", -1))
    limits = [cells.sided_ratio(row[column], side).text for column, side in sides if row[column] is not None]
    if limits:
        sentences.append(f"It is {' and '.join(limits)}: a bound on what is missing, not a statistical interval.")
    if row["cheaper"]:
        sentences.append(_break_even(row))
    if row["complete_ratio"] is not None:
        sentences.append(
            f"Over the {row['complete_n']:,} of {plural(row['n'], 'instance')} complete in both arms, which may not be"
            f" typical, it is {format_ratio(row['complete_ratio'])}."
        )
    return [*sentences, *_left_out(row)]


def _break_even(row: Row) -> str:
    other = "baseline" if row["cheaper"] == "arm" else "arm"
    cheaper, uses_less = row[row["cheaper"]], USES_LESS[row["metric"]]
    if row["break_even"] is None:
        return f"{cheaper} {uses_less} whatever the missing parts hold."
    finding = (
        f"Within the caps, {cheaper} {uses_less}" if row["cheaper_is_certain"] else f"Which arm {uses_less} is open"
    )
    both = f", plus whatever {row[other]}'s hold" if row[f"{other}_incomplete_runs"] else ""
    amount = _at_least(row["break_even"], row["metric"])
    return f"{finding}: to break even with {row[other]}, {cheaper}'s missing parts must hold at least {amount}{both}."


def _spend_test(row: Row) -> str:
    text = f"{row['arm']} used more on {plural(row['more'], 'instance')} and less on {row['less']:,} ({_test(row)})."
    if row["low"] is None:
        return text
    by_test = (row["p_holm"] <= 0.05, row["p_holm"] <= 0.05 and row["more"] > row["less"])
    by_interval = (not row["low"] <= 1 <= row["high"], row["low"] > 1)
    if by_test == by_interval:
        return text
    return f"{text} The test asks how often and the interval how much in all, and here they do not agree."


def _caveats(row: Row) -> list[str]:
    if row["ratio"] is None and row["reason"] != reasons.INCOMPLETE:
        return []
    sentences = []
    if row["may_hold_cache"] and row["basis"] == "io":
        sentences.append("Cache reads are outside this basis, but some input counts have no split and may hold some.")
    if row["unlogged"]:
        sentences.append(f"Calls that a harness never logs are outside it: {row['unlogged']}.")
    if row["estimated"]:
        sentences.append("Some of the dollars are estimates.")
    if row["mixed_wall_sources"]:
        sentences.append(MIXED_WALL_SOURCES)
    return sentences
