"""Rows of the statistics tables as plain sentences. Names are left as given: each renderer escapes them."""

from fullcount.common import reasons
from fullcount.summary import cells, forms
from fullcount.summary.cells import QUALITY_FORMS, Row, format_p, format_ratio, plural
from fullcount.summary.phrases import METRIC_NAMES, capital, spend, used_less
from fullcount_schemas.metrics import METRICS

MEASURE_NAMES = {"resolved": "resolve rate", "score": "mean score"}
SIDES = ("arm", "baseline")


def record(row: Row) -> str:
    """What the two arms of a row of `comparisons` achieved on the instances that they share, the better first."""
    (first, high), (second, low) = sorted(((row[s], row[f"{s}_mean"]) for s in SIDES), key=lambda side: -side[1])
    instances = _instances(row)
    if row["measure"] == "score":
        form = QUALITY_FORMS["score"]
        return f"{first} scored {form(high)} on average and {second} {form(low)}, over {instances}"
    if row["repeated"]:
        form = QUALITY_FORMS["rate"]
        if any(row[key] for key in ("excluded", "unpaired_runs", "only_arm", "only_baseline")):
            instances += " that both ran, each weighing the same"  # so the rate is not a count's
        if high == low:
            return f"{first} and {second} each resolved {form(high)} of their attempts, over {instances}"
        return f"{first} resolved {form(high)} of its attempts and {second} {form(low)}, over {instances}"
    n = row["n"]
    instances += " that both ran" * bool(row["only_arm"] or row["only_baseline"])
    if high == low:
        return f"{first} and {second} each resolved {round(high * n):,} of {instances}"
    return f"{first} resolved {round(high * n):,} of {instances} and {second} {round(low * n):,} of {n:,}"


def verdict(row: Row) -> str:
    """The difference and whether the test shows it."""
    measure = MEASURE_NAMES[row["measure"]]
    if row["p_value"] is None:
        they = "On equal numbers of attempts they" if row["unpaired_runs"] else "They"
        return f"{they} tie on every instance, which does not show that their {measure}s are equal."
    notes = [_test(row)]
    if row["diff_low"] is not None:
        notes.insert(
            0, f"95% interval {cells.interval(row['diff_low'], row['diff_high'], cells.difference_form(row)).text}"
        )
    difference = f"The difference in {measure}, {_signed(row['diff'], row)} for {row['arm']} ({'; '.join(notes)}),"
    finding = f"is beyond chance: {row['arm']} did {row['verdict']} than {row['baseline']}."
    if row["verdict"] == "undecided":
        finding = f"is not shown to be real. That does not make them equal: {_why_undecided(row)}."
    return " ".join((difference, finding, *_interval_against_test(row)))


def qualifications(row: Row) -> list[str]:
    """What bears on the verdict of a row of `comparisons` or `score_comparisons`."""
    return [*_power(row), *_left_out(row), *_uneven(row), *_sensitivity(row)]


def detectable(rows: list[Row]) -> str:
    """The least difference that these comparisons had a good chance to show."""
    sizes = sorted(row["detectable"] for row in rows)
    least, most = (cells.difference_form(rows[0])(size).removeprefix("+") for size in (sizes[0], sizes[-1]))
    size = f"{least} to " * (least != most) + _size(sizes[-1], rows[0])
    instances = _instances(rows[0]) if len({row["n"] for row in rows}) == 1 else "these instances"
    return (
        f"with {instances}, the true {MEASURE_NAMES[rows[0]['measure']]}s would have to be about {size} apart"
        f"{', depending on the arm,' * (least != most)} for an 80% chance of detecting the difference."
    )


def ratio_phrase(row: Row, whose: str = "") -> str:
    """As in "about 0.75x the tokens of solo (95% interval 0.66x to 0.85x), under 1% of them estimated"."""
    cell = cells.ratio_or_bound(row)
    text = f"{cell.bare.text} the {METRIC_NAMES[row['metric']]}"
    text += f" of {whose}" if whose else ""
    low, high = cells.ratio_ends(row)
    notes = [f"{'95% interval ' if whose else ''}{cells.interval(low, high, format_ratio).text}"] * (low is not None)
    notes += [cell.note] * bool(cell.note and not whose)
    text += f" ({'; '.join(notes)})" if notes else ""
    if whose and cell.state == "estimate" and row["ratio"] is None and row["estimated_share"]:
        them = "it" if METRICS[row["metric"]].unit == "s" else "them"
        text += f", {forms.share(row['estimated_share']).replace('100%', 'all')} of {them} estimated"
    return text


def incomplete_ratio(row: Row) -> list[str]:
    """For a row of `ratios`: what its estimate leaves out; or, if it has none, why and what can still be said."""
    if row["ratio"] is not None:
        return []
    if cells.ratio(row).value is not None:
        return _runs_left_out(row)
    why = row["reason"]
    if why == reasons.INCOMPLETE:
        runs = [(row[f"{side}_incomplete_runs"], row[side]) for side in SIDES]
        why = "the figure is incomplete for " + " and ".join(f"{plural(n, 'run')} of {arm}" for n, arm in runs if n)
    subject = f"The ratio of {row['arm']}'s {METRIC_NAMES[row['metric']]} to {row['baseline']}'s"
    limits = _limits(row)
    return [f"{subject} is {f'{limits}, and no more is known' if limits else 'unknown'}: {why}.", *_break_even(row)]


def ratio_sentences(row: Row) -> list[str]:
    """For a row of `ratios`: the ratio or why it is unknown first, then what qualifies it."""
    if cells.ratio(row).value is None:
        return incomplete_ratio(row)
    some = f"{row['estimate_n']:,} of " if row["estimate_n"] < row["n"] else ""
    over = f"Over {some}{_instances(row)}{', per attempt' if row['repeated'] else ''}"
    sentences = [f"{over}, {row['arm']} used {ratio_phrase(row, row['baseline'])}.", *incomplete_ratio(row)]
    if cells.ratio_ends(row)[0] is None and row["ratio"] is not None:
        sentences.append(f"The ratio has no interval: {row['interval_reason']}.")
    if limits := _limits(row):
        sentences.append(f"Whatever is missing, the ratio is {limits}: a bound, not a statistical interval.")
    if row["ratio"] is None and not row["estimate_left_out"]:
        sentences += _break_even(row)
    if row["p_value"] is not None and row["n"] > 1:
        sentences.append(_spend_test(row))
    if row["influential_instance"] is not None:
        without = row["ratio_without"]
        rest = f"{row['baseline']} used none" if without is None else f"the ratio is {format_ratio(without)}"
        sentences.append(f"Instance {row['influential_instance']} weighs most: without it, {rest}.")
    return [*sentences, *_left_out(row)]


def _instances(row: Row) -> str:
    return plural(row["n"], "valid instance" if row["excluded"] else "instance")


def _signed(value: float, row: Row) -> str:
    """A difference, with its unit."""
    return cells.difference_form(row)(value) + (" points" if row["measure"] == "resolved" else "")


def _size(value: float, row: Row) -> str:
    return _signed(value, row).removeprefix("+")


def _test(row: Row) -> str:
    text = f"sign test {format_p(row['p_value'])}"
    if row["family"] > 1:
        text += f", Holm {format_p(row['p_holm'])} for {row['family']:,} comparisons"
    return text


def _why_undecided(row: Row) -> str:
    if row["discordant"] < row["discordant_needed"]:
        return f"they differ on {plural(row['discordant'], 'instance')}, and the test needs {row['discordant_needed']}"
    if row["p_value"] <= row["alpha"]:
        return "the lead rests on runs that have no grade"
    if row["p_value"] <= 0.05:
        return "alone this result would count, but among so many comparisons it could be chance"
    return "a real difference could hide in the noise"


def _interval_against_test(row: Row) -> list[str]:
    if row["diff_low"] is None:
        return []
    holds_zero = row["diff_low"] <= 0 <= row["diff_high"]
    if row["verdict"] == "undecided":
        unadjusted = " and not adjusted for the other comparisons" if row["family"] > 1 else ""
        hint = f"The interval leaves out zero, but it is approximate{unadjusted}; the exact test decides."
        is_explained = row["p_value"] is not None and row["p_value"] <= 0.05
        return [] if holds_zero or is_explained else [hint]
    if (row["diff"] > 0) != (row["verdict"] == "better"):
        return ["The mean does not point the same way as the test, which counts instances won and not by how much."]
    return ["The interval reaches zero: the test shows which arm wins more often, not by how much."] * holds_zero


def _power(row: Row) -> list[str]:
    sentences = []
    if row["verdict"] == "undecided" and row["detectable"] is not None:
        sentences.append(capital(detectable([row])))
    if row["n_needed"] is not None:
        size = _size(row["detect"], row)
        sentences.append(
            f"An 80% chance of detecting a difference of {size} takes about {plural(row['n_needed'], 'instance')}."
        )
    elif row["detect"] is not None:
        sentences.append(f"The instances needed to detect {row['detect']:g} are unknown: {row['power_reason']}.")
    return sentences


def _left_out(row: Row) -> list[str]:
    parts = [f"{plural(row[f'only_{s}'], 'instance')} that only {row[s]} ran" for s in SIDES if row[f"only_{s}"]]
    if row["excluded"]:
        parts.append(plural(row["excluded"], "excluded instance"))
    return [f"Left out: {'; '.join(parts)}."] if parts else []


def _uneven(row: Row) -> list[str]:
    if not row["unpaired_runs"]:
        return []
    return [
        "Attempts are unequal: the test takes the same number from each arm, earliest first, and leaves out"
        f" {plural(row['unpaired_runs'], 'run')}; the difference uses them all."
    ]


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
    return "not shown to be real" if verdict == "undecided" else f"{row['arm']} {verdict}"


def _limits(row: Row) -> str:
    sides = () if row["estimated"] else (("bound_low", 1), ("bound_high", -1))
    return " and ".join(cells.sided_ratio(row[column], side).text for column, side in sides if row[column] is not None)


def _runs_left_out(row: Row) -> list[str]:
    count, words = row["estimate_left_out"], METRIC_NAMES[row["metric"]]
    if not count:
        return []
    they = "it" if count == 1 else "they"
    text = f"The ratio of {words} leaves out {plural(count, 'run')} with no estimate"
    if row["left_out_outcome"] is not None and row["kept_outcome"] is not None:
        left, kept = row["left_out_outcome"], row["kept_outcome"]
        scores = f" (mean score {left:.3g}, against {kept:.3g} for the rest)"
        text += (
            scores
            if row.get("measure") == "score"
            else f" ({forms.share(left)} resolved, against {forms.share(kept)} of the rest)"
        )
    if row["cheaper_is_certain"]:
        return [f"{text}. Whatever {they} used, {row[row['cheaper']]} {used_less(row['metric'])}."]
    if row["left_out_break_even"] is None:
        side = row["left_out_side"]
        return [f"{text}." + (f" Even at zero, such runs would leave {row[side]} the higher." if side else "")]
    amount = spend(row["left_out_break_even"], row["metric"], "≈")
    return [f"{text}. The arms would be level if each such run of {row[row['left_out_side']]} used {amount}."]


def _break_even(row: Row) -> list[str]:
    if not row["cheaper"] or row["reason"] != reasons.INCOMPLETE:
        return []
    other = "baseline" if row["cheaper"] == "arm" else "arm"
    cheaper, saved = row[row["cheaper"]], used_less(row["metric"])
    if row["break_even"] is None:
        return [f"{cheaper} {saved}, whatever the missing parts hold."]
    finding = f"Within the caps, {cheaper} {saved}. " if row["cheaper_is_certain"] else ""
    both = f", plus whatever {row[other]}'s hold" if row[f"{other}_incomplete_runs"] else ""
    amount = spend(row["break_even"], row["metric"], "≥")
    return [f"{finding}To break even with {row[other]}, {cheaper}'s missing parts must hold {amount}{both}."]


def _spend_test(row: Row) -> str:
    text = f"{row['arm']} used more on {plural(row['more'], 'instance')} and less on {row['less']:,} ({_test(row)})."
    if row["low"] is None:
        return text
    by_test = (row["p_holm"] <= 0.05, row["p_holm"] <= 0.05 and row["more"] > row["less"])
    by_interval = (not row["low"] <= 1 <= row["high"], row["low"] > 1)
    if by_test == by_interval:
        return text
    return f"{text} The test asks how often and the interval how much in all, and here they do not agree."
