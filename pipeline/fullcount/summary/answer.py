"""The opening: what to choose, by how much, how sure that is, and why; then the arms in order, and the caveats."""

import math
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
    main_metric,
    pairs_of,
    shown_range,
)
from fullcount.summary.phrases import METRIC_NAMES, capital, named, the_rest, used_less
from fullcount.summary.spending import totals
from fullcount_schemas.metrics import METRICS, WHOLES

MOST_LEFT_OUT = 0.1  # of a pair's runs; a ratio that leaves out more decides nothing
MORE = {"resolved": "resolved more", "score": "scored higher"}


class Ranking:
    """The arms by their paired difference from the baseline, and by their ratio to it."""

    def __init__(self, result: Tables) -> None:
        self.result = result
        self.baseline: str = result.studies["baseline"][0]
        self.arms = {row["arm"]: row for row in result.arms.iter_rows(named=True)}
        self.pairs = {pair.arm: pair for pair in pairs_of(result) if pair.against_baseline}
        self.metric = main_metric(list(self.pairs.values()))
        self.tests = {arm: pair.outcome for arm, pair in self.pairs.items() if pair.outcome}
        self.quality = {self.baseline: 0.0} | {arm: round(row["diff"], 9) for arm, row in self.tests.items()}
        self.spend = self.ratios(self.metric)
        self.order = sorted(
            self.arms, key=lambda arm: (-self.quality.get(arm, -math.inf), self.spend.get(arm, math.inf))
        )

    def ratios(self, metric: str) -> dict[str, float]:
        ranked = (pair for pair in self.pairs.values() if not self.is_thin(pair, metric))
        known = {pair.arm: cells.ratio(pair.fair_ratios[metric]).value for pair in ranked}
        return {self.baseline: 1.0} | {arm: ratio for arm, ratio in known.items() if ratio is not None}

    def is_thin(self, pair: Pair, metric: str) -> bool:
        runs: int = self.arms[pair.arm]["n_raw"] + self.arms[pair.baseline]["n_raw"]
        return bool(pair.fair_ratios[metric]["estimate_left_out"] > MOST_LEFT_OUT * runs)

    def leading(self, ranked: list[str]) -> Pair | None:
        """The pair that holds the first of these arms: itself against the baseline, or the baseline's runner-up."""
        return next((self.pairs[arm] for arm in ranked if arm != self.baseline), None)

    @property
    def best(self) -> list[str]:
        return [arm for arm in self.order if arm in self.quality]

    @property
    def cheapest(self) -> list[str]:
        return sorted((arm for arm in self.order if arm in self.spend), key=self.spend.__getitem__)

    def saver(self, pair: Pair, metric: str) -> str | None:
        """The arm of the pair that is shown to use less."""
        row = pair.fair_ratios[metric]
        low, high = shown_range(row)
        if row["ratio"] is None and row["cheaper_is_certain"] and not row["estimated"] and high - low == math.inf:
            return str(row[row["cheaper"]])
        is_thin = self.is_thin(pair, metric) and not row["cheaper_is_certain"]
        if low <= 1 <= high or is_thin or row["mixed_counts"]:
            return None
        return pair.arm if high < 1 else pair.baseline


def answer(result: Tables, most: int) -> Section:
    ranking = Ranking(result)
    blocks: list[Block] = [
        Bullets(sentences(ranking)),
        _table(ranking, most),
        *the_rest(len(ranking.arms), most, "the arms table"),
        Bullets(caveats.opening(result, list(ranking.pairs.values()))),
    ]
    return Section("answer", "In short", blocks)


def sentences(ranking: Ranking) -> list[str]:
    """The first can stand alone."""
    if len(ranking.arms) == 1:
        return _alone(ranking.arms[ranking.baseline], ranking.result)
    if not ranking.pairs:
        return [f"No arm shares an instance with {ranking.baseline}, so none can be compared with it."]
    decision = _between_two(ranking) if len(ranking.arms) == 2 else _among_many(ranking)
    return [decision, *_outcomes(ranking), *_spend(ranking), *_reason(ranking)]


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
    if not leads:
        return f"The evidence favours neither arm: it settles neither their {measure} nor their {words}."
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
    unknown = [arm for arm in ranking.arms if arm not in ranking.spend]
    is_partial = any(pair.ratios[ranking.metric]["estimate_left_out"] for pair in ranking.pairs.values())
    saving = used_less(ranking.metric, of_all=True)
    if unknown or is_partial:
        saving = f"has the lowest known ratio of {words}"
    open_end = f" The {words} of {named(unknown)} cannot be ranked, and could be lower." if unknown else ""
    if len(ranking.spend) == 1:
        cheapest, open_end = "", f" Their {words} cannot be ranked: too many runs have no figure."
    if not ranking.tests:
        return (
            f"{cheapest} {saving}; {_no_test(ranking)}." if cheapest else f"{capital(_no_test(ranking))}."
        ) + open_end
    more = MORE[next(iter(ranking.tests.values()))["measure"]]
    none = f"no {'' if len(ranking.quality) == len(ranking.arms) else 'compared '}arm {more}"
    leads = ["outcomes"] * (best in ranking.tests and ranking.tests[best]["verdict"] == "better")
    if best == cheapest == ranking.baseline:
        return f"As observed, the baseline {best} leads: {none}, and it {saving}.{open_end}"
    if best == cheapest:
        leads += [words] * (ranking.saver(ranking.pairs[best], ranking.metric) == best)
        sure = f"its lead in {listing(leads)} is beyond chance" if leads else "either lead could be chance"
        return f"As observed, {best} leads: {none}, and it {saving}. Against {ranking.baseline}, {sure}.{open_end}"
    sure = (
        ""
        if ranking.quality[best] == 0
        else f" (its lead over the baseline {'is beyond' if leads else 'could be'} chance)"
    )
    return f"As observed, {none} than {best}{sure}{f', while {cheapest} {saving}' if cheapest else ''}.{open_end}"


def _outcomes(ranking: Ranking) -> list[str]:
    pair = ranking.leading(ranking.best)
    if not pair or not pair.outcome:
        return []
    found = [f"{verdicts.record(pair.outcome)}. {verdicts.verdict(pair.outcome)}"]
    if len(ranking.tests) > 1:
        others = {arm: row["verdict"] for arm, row in ranking.tests.items() if arm != pair.arm}
        parts = [
            f"{named(names)} did {verdict}"
            for verdict in ("better", "worse")
            if (names := [arm for arm in others if others[arm] == verdict])
        ]
        measure = verdicts.MEASURE_NAMES[pair.outcome["measure"]]
        rest = f"Of the rest, {listing(parts)} than {pair.baseline}, beyond chance."
        found[0] += f" {rest}" if parts else f" No other arm's {measure} is shown to differ from {pair.baseline}'s."
    return found


def _spend(ranking: Ranking) -> list[str]:
    pair = ranking.leading(ranking.cheapest) or next(
        ranking.pairs[arm] for arm in ranking.order if arm in ranking.pairs
    )
    row = pair.ratios[ranking.metric]
    text = [f"{pair.arm} used {verdicts.ratio_phrase(row, pair.baseline)}."] * (cells.ratio(row).value is not None)
    text += verdicts.incomplete_ratio(row)
    others = [name for name in WHOLES if name != ranking.metric and pair.ratio(name).value is not None]
    if others:
        subject = "It" if len(text) == 1 else pair.arm
        text.append(f"{subject} took {listing([verdicts.ratio_phrase(pair.ratios[name]) for name in others])}.")
    if pair.refused and cells.ratio(row).value is not None:
        text.append(f"The provider refused {plural(pair.refused, 'run')}, which spent nothing.")
        if pair.valid_ratios:
            text.append(f"Over valid runs, {pair.arm} used {verdicts.ratio_phrase(pair.valid_ratios[ranking.metric])}.")
    for name in WHOLES if len(ranking.arms) > 2 else ():
        ratios = ranking.ratios(name)
        arm = min(ratios, key=lambda arm: (ratios[arm], arm != ranking.cheapest[0]))
        if METRICS[name].unit == "usd" and len(ratios) > 1 and arm != ranking.cheapest[0]:
            lowest = ranking.pairs.get(arm)
            ratio = cells.ratio(lowest.fair_ratios[name]).text if lowest else "the baseline"
            text.append(f"In {METRIC_NAMES[name]} the lowest known ratio is that of {arm}, {ratio}.")
    return [" ".join(text)]


def _reason(ranking: Ranking) -> list[str]:
    """Why the cheapest arm's spend differs; or, where that difference is in doubt, the dearest's."""
    pair = ranking.leading(ranking.cheapest)
    if not pair:
        return []
    dearest = ranking.leading(ranking.cheapest[::-1]) or pair
    found = []
    if dearest is not pair and not dearest.refused and not ranking.saver(pair, ranking.metric):
        pair = dearest
        found = [f"{pair.arm} used {verdicts.ratio_phrase(pair.ratios[ranking.metric], pair.baseline)}."]
    found += why.main_reason(ranking.result, pair, ranking.metric)
    if len(ranking.arms) == 2:
        found += budgets.leads(ranking.result, pair, ranking.metric)
    unbeaten = ranking.result.frontier.filter(
        "on_frontier_estimate", metric=ranking.metric, denominator=fair_denominator(ranking.result)
    )
    plans = budgets.matches(ranking.result, ranking.metric, unbeaten["arm"].to_list())
    return [" ".join(found)] * bool(found) + plans[:1]


def _alone(arm: Row, result: Tables) -> list[str]:
    tokens, cost = cells.tokens(arm).bare, cells.dollars(arm)
    spent = [f"{tokens.text} tokens"] * (tokens.value is not None) + [cost.text] * (cost.value is not None)
    found = [f"{arm['arm']} used {listing(spent) or 'an unknown number of tokens'} in {plural(arm['n_raw'], 'run')}."]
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
    shown = ranking.order[:most]
    if baseline not in shown:
        shown[-1] = baseline
    scores = dict(result.rates.filter(denominator="valid")["arm", "score"].iter_rows())

    def ratio(arm: Row) -> Cell:
        pair = ranking.pairs.get(arm["arm"])
        unpaired = Cell("baseline") if arm["arm"] == baseline else cells.UNKNOWN
        return cells.ratio_with_interval(pair.ratios[ranking.metric]) if pair else unpaired

    def lead(arm: Row) -> Cell:
        test = ranking.tests.get(arm["arm"])
        return cells.figure(test["diff"], cells.difference_form(test)) if test else cells.BLANK

    def verdict(arm: Row) -> Cell:
        return Cell(VERDICTS[ranking.tests[arm["arm"]]["verdict"]] if arm["arm"] in ranking.tests else "")

    columns: list[Column] = [("Arm", text_of("arm"))]
    if result.arms["resolved_raw"].null_count():
        columns.append(("Runs", cells.number_of("n_raw")))
    if result.arms["resolved_raw"].count() and has_invalid_runs(result):
        columns += [(f"Resolved, {over}", partial(cells.resolved, denominator=over)) for over in ("raw", "valid")]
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
        columns.append((f"Ratio of {METRIC_NAMES[ranking.metric]} (95%)", ratio))
    return Table.of("arms", (ranking.arms[arm] for arm in shown), columns)
