"""The opening: what to choose, by how much, how sure that is, and why; then the arms in order, and the caveats."""

from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import budgets, caveats, cells, verdicts, why
from fullcount.summary.cells import QUALITY_FORMS, Row, listing, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.findings import VERDICTS
from fullcount.summary.pairs import (
    Pair,
    fair_denominator,
    has_invalid_runs,
    is_graded,
    spend_denominator,
)
from fullcount.summary.phrases import METRIC_NAMES, capital, named, the_rest, used_less
from fullcount.summary.ranking import Ranking
from fullcount.summary.spending import CROWDED, has_tokens, totals
from fullcount_schemas.metrics import METRICS, WHOLES

MORE = {"resolved": "resolved more", "score": "scored higher"}


def answer(result: Tables, most: int) -> Section:
    """A long table comes last, so that it cannot push the caveats off the first screen."""
    ranking = Ranking(result)
    table: list[Block] = [_table(ranking, most), *the_rest(len(ranking.arms), most, "the report and the arms table")]
    notes: list[Block] = [Bullets(caveats.opening(result, list(ranking.pairs.values())))]
    rest = notes + table if len(ranking.arms) > CROWDED else table + notes
    return Section("answer", "In short", [Bullets(sentences(ranking)), *rest])


def sentences(ranking: Ranking) -> list[str]:
    """The first can stand alone."""
    if len(ranking.arms) == 1:
        return _alone(ranking.arms[ranking.baseline], ranking.result)
    if not ranking.pairs:
        return [f"No arm shares an instance with {ranking.baseline}, so none can be compared with it."]
    decision = _between_two(ranking) if len(ranking.arms) == 2 else _among_many(ranking)
    return [decision, *_outcomes(ranking), *_spend(ranking)]


def _between_two(ranking: Ranking) -> str:
    (pair,) = ranking.pairs.values()
    other = {pair.arm: pair.baseline, pair.baseline: pair.arm}
    savers = {name: arm for name in WHOLES if name in pair.ratios and (arm := ranking.saver(pair, name))}
    if ranking.metric in savers or METRICS[ranking.metric].unit != "s":  # time decides only where nothing else is known
        savers = {name: arm for name, arm in savers.items() if METRICS[name].unit != "s" or name == ranking.metric}
    leads: dict[str, list[str]] = {}
    test = pair.outcome
    if test and test["verdict"] != "undecided":
        leads[pair.arm if test["verdict"] == "better" else pair.baseline] = [MORE[test["measure"]]]
    for name, arm in savers.items():
        leads.setdefault(arm, []).append(used_less(name))
    if len(leads) == 2:
        return f"It is a trade-off: {', while '.join(f'{arm} {listing(done)}' for arm, done in leads.items())}."
    words = METRIC_NAMES[ranking.metric]
    if not test:
        saving = [f"{arm} {listing(done)} than {other[arm]}" for arm, done in leads.items()]
        saving.append(f"Neither arm is shown to have {used_less(ranking.metric)}")
        return f"{saving[0]}; {_no_test(ranking)}."
    measure = verdicts.MEASURE_NAMES[test["measure"]]
    if test["measure"] == "resolved" and not ranking.result.arms["resolved_raw"].sum():
        return "".join(["Neither arm resolved anything", *(f"; {a} {listing(d)}" for a, d in leads.items()), "."])
    if not leads:
        return f"The evidence favours neither arm: no difference in {measure} or in {words} is shown to be real."
    ((arm, done),) = leads.items()
    if test["verdict"] != "undecided":
        rest = "" if savers else f"; which arm {used_less(ranking.metric)} is not settled"
        return f"The evidence favours {arm}: it {listing(done)} than {other[arm]}{rest}."
    if ranking.quality[arm] < ranking.quality[other[arm]]:
        return f"{arm} {listing(done)}; {other[arm]} {MORE[test['measure']]} here, but that lead could be chance."
    return f"The evidence favours {arm}: it {listing(done)}, and nothing shows a higher {measure} for {other[arm]}."


def _no_test(ranking: Ranking) -> str:
    why = "no two arms share a graded instance" if is_graded(ranking.result) else "no run has a valid grade"
    return f"{why}, so which does better work is unknown"


def _among_many(ranking: Ranking) -> str:
    best, cheapest, words = ranking.best[0], ranking.cheapest[0], METRIC_NAMES[ranking.metric]
    rows = {arm: pair.fair_ratios[ranking.metric] for arm, pair in ranking.pairs.items()}
    dearer = [arm for arm, row in rows.items() if (row["bound_low"] or 0) >= ranking.spend[cheapest]]
    unknown = [arm for arm in ranking.arms if arm not in (*ranking.spend, *dearer)]
    is_partial = unknown or any(row["estimate_left_out"] for row in rows.values())
    less = f"{'is known to have ' if is_partial else ''}{used_less(ranking.metric)}"
    open_end = f" The {words} of {named(unknown)} cannot be ranked, and could be lower." if unknown else ""
    if unknown and len(ranking.spend) == 1:
        cheapest, open_end = "", f" The arms cannot be ranked by {words}: too many runs have no figure."
    if not ranking.tests:
        saving = f"As observed, no arm {less} than {cheapest}; " if cheapest else ""
        return f"{capital(saving + _no_test(ranking))}.{open_end}"
    measure = verdicts.MEASURE_NAMES[next(iter(ranking.tests.values()))["measure"]]
    none = f"no {'' if len(ranking.quality) == len(ranking.arms) else 'compared '}arm has a higher {measure}"
    is_level = not any(ranking.quality.values())
    if is_level and cheapest and set(ranking.spend.values()) == {1}:
        return f"As observed, the arms are level in {measure} and in {words}.{open_end}"

    # The baseline is compared with every arm, and any other arm only with the baseline.
    is_baseline = best == ranking.baseline
    rivals = [pair for pair in ranking.pairs.values() if is_baseline or pair.arm == best]
    won = "worse" if is_baseline else "better"
    is_better = all(pair.outcome and pair.outcome["verdict"] == won for pair in rivals)
    if best == cheapest:
        leads = [measure] * is_better + [words] * all(ranking.saver(pair, ranking.metric) == best for pair in rivals)
        sure = f"{'only ' * (len(leads) == 1)}its lead in {listing(leads)} is" if leads else "neither lead is"
        against = "the closest arms" if is_baseline else ranking.baseline
        return f"As observed, {best} leads: {none}, and none {less}. Against {against}, {sure} beyond chance.{open_end}"
    first = f"the arms are level in {measure}" if is_level else f"{none} than {best}"
    if is_baseline or ranking.quality[best]:
        lead = "its lead" if is_baseline else "its lead over the baseline"
        first += "" if is_level else f" ({lead} {'is beyond' if is_better else 'could be'} chance)"
    return f"As observed, {first}{f', and none {less} than {cheapest}' if cheapest else ''}.{open_end}"


def _outcomes(ranking: Ranking) -> list[str]:
    pair = ranking.leading(ranking.best)
    if not pair or not pair.outcome:
        return []
    found = f"{verdicts.record(pair.outcome)}. {verdicts.verdict(pair.outcome)}"
    if others := [row["verdict"] for arm, row in ranking.tests.items() if arm != pair.arm]:
        shown = listing([f"{others.count(word):,} did {word}" for word in ("better", "worse") if word in others])
        rest = f"Of the other arms, {shown} than the baseline, beyond chance."
        found += f" {rest}" if shown else " No other arm is shown to do better or worse than the baseline."
    return [found]


def _spend(ranking: Ranking) -> list[str]:
    """Of the cheapest arm and of the best; then why the first that differs from the baseline beyond chance does."""
    metric, result = ranking.metric, ranking.result
    ends = (ranking.cheapest[0], ranking.best[0])
    pairs = [ranking.pairs[arm] for arm in dict.fromkeys(ends) if arm != ranking.baseline]
    first = pairs[0] if pairs else ranking.leading([*ranking.cheapest, *filter(ranking.pairs.get, ranking.order)])
    assert first is not None
    dearest = ranking.leading(ranking.cheapest[::-1]) or first
    telling = next((pair for pair in (first, *pairs, dearest) if ranking.saver(pair, metric)), first)

    def used(pair: Pair) -> list[str]:
        row = pair.ratios[metric]
        text = [f"{pair.arm} used {verdicts.ratio_phrase(row, pair.baseline)}."] * (cells.ratio(row).value is not None)
        if pair.refused and text:
            text.append(f"The provider refused {plural(pair.refused, 'run')}, which spent nothing.")
            if pair.valid_ratios:
                text.append(f"Over valid runs, {pair.arm} used {verdicts.ratio_phrase(pair.valid_ratios[metric])}.")
        return text[:1] + (verdicts.incomplete_ratio(row) if text or has_tokens(result) else []) + text[1:]

    texts = {pair.arm: used(pair) for pair in (first, *pairs, telling)}
    text = texts[first.arm]
    if others := [name for name in WHOLES if name != metric and first.ratio(name).value is not None]:
        subject = "It" if len(text) == 1 and first.ratio(metric).value is not None else first.arm
        text.append(f"{subject} used {listing([verdicts.ratio_phrase(first.ratios[name]) for name in others])}.")
    dollars = ranking.ratios("cost_usd")
    lowest = min(dollars, key=lambda arm: (dollars[arm], arm != ends[0]))
    if len(ranking.arms) > 2 and len(dollars) > 1 and lowest != ends[0]:
        text.append(f"In dollars, no arm is known to have cost less than {lowest}.")
    texts[telling.arm] += why.main_reason(result, telling, metric)
    found = [" ".join(text) for text in texts.values() if text]
    if len(ranking.arms) == 2 and first.outcome and first.outcome["n"] > 1:
        found += budgets.leads(result, first, metric, if_level=False)
    unbeaten = result.frontier.filter("on_frontier_estimate", metric=metric, denominator=fair_denominator(result))
    return found + budgets.matches(result, metric, unbeaten["arm"].to_list())[: len(ranking.arms) <= CROWDED]


def _alone(arm: Row, result: Tables) -> list[str]:
    tokens, cost = cells.tokens(arm).bare, cells.dollars(arm)
    spent = [f"{tokens.text} tokens"] * (tokens.value is not None) + [cost.text] * (cost.value is not None)
    runs = plural(arm["n_raw"], "run") + f" of {arm['arm']}" * (arm["arm"] != "default")
    found = [f"The {runs} used {listing(spent) or 'an unknown number of tokens'}."]
    if tokens.state == "estimate":
        found[0] += f" The figure is rounded: {arm['tokens_known']:,} tokens were counted, and the rest are estimated."
    for workers in result.roles.filter(pl.col("tokens_known") > 0, role="worker").iter_rows(named=True):
        found[0] += f" Workers used {cells.tokens(workers).bare.text} of the tokens."
    for rate in result.rates.filter(denominator="valid").iter_rows(named=True):
        column = "score" if rate["rate"] is None else "rate"
        if rate[column] is None:
            continue
        form, runs = QUALITY_FORMS[column], plural(rate["runs"], "valid run" if has_invalid_runs(result) else "run")
        done = "Its mean score is" if column == "score" else f"It resolved {rate['resolved']:,} of {runs}:"
        weighed = " with each instance weighing the same" if rate["runs"] > rate["n"] else ""
        low, high = rate[f"{column}_low"], rate[f"{column}_high"]
        ends = "" if low is None else f" (95% interval {cells.interval(low, high, form).text})"
        found.append(f"{done} {form(rate[column])}{weighed}{ends}.")
    return found


def _table(ranking: Ranking, most: int) -> Table:
    result, baseline = ranking.result, ranking.baseline
    wanted = list(dict.fromkeys((baseline, ranking.cheapest[0], *ranking.order)))[:most]
    shown = [arm for arm in ranking.order if arm in wanted]
    scores = dict(result.rates.filter(denominator="valid")["arm", "score"].iter_rows())

    over = spend_denominator(result)
    ratios = {arm: pair.over(over).get(ranking.metric) for arm, pair in ranking.pairs.items()}

    def ratio(arm: Row) -> Cell:
        return Cell("baseline") if arm["arm"] == baseline else cells.ratio_with_interval(ratios.get(arm["arm"]), False)

    def left_out(arm: Row) -> Cell:
        row = ratios.get(arm["arm"])
        return cells.number(row["estimate_left_out"]) if row and cells.ratio(row).note else cells.BLANK

    def lead(arm: Row) -> Cell:
        test = ranking.tests.get(arm["arm"])
        return cells.figure(test["diff"], cells.difference_form(test)) if test else cells.BLANK

    def verdict(arm: Row) -> Cell:
        return Cell(VERDICTS[ranking.tests[arm["arm"]]["verdict"]] if arm["arm"] in ranking.tests else "")

    columns: list[Column] = [("Arm", text_of("arm"))]
    if result.arms["resolved_raw"].null_count():
        columns.append(("Runs", cells.number_of("n_raw")))
    if result.arms["resolved_raw"].count() and has_invalid_runs(result):
        columns += [(f"Resolved, {name}", partial(cells.resolved, denominator=name)) for name in ("raw", "valid")]
    elif result.arms["resolved_raw"].count():
        columns.append(("Resolved", partial(cells.resolved, denominator="raw")))
    if result.arms["resolved_raw"].null_count():
        columns.append(("Mean score", lambda arm: cells.figure(scores.get(arm["arm"]), QUALITY_FORMS["score"])))
    if len(ranking.tests) > 1 and result.arms["n_valid"].n_unique() > 1:  # then counts alone do not show the order
        columns.append(("Paired lead", lead))
    if len(ranking.tests) > 1 and any(row["verdict"] != "undecided" for row in ranking.tests.values()):
        columns.append(("Verdict", verdict))
    columns += totals(result)[0]
    if any(ratio(arm).value is not None for arm in ranking.arms.values()):
        header = f"Ratio of {METRIC_NAMES[ranking.metric]}{', valid' * (over == 'valid')} (95%)"
        columns += [(header, ratio), ("Runs omitted", left_out)]
    return Table.of("arms", (ranking.arms[arm] for arm in shown), columns)
