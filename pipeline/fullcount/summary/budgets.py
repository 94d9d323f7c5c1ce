"""Whether the spend paid for itself: success within a budget, and simple plans at the same spend."""

import json
from collections.abc import Collection
from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells, findings
from fullcount.summary.cells import QUALITY_FORMS, Row
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.pairs import Pair, baseline_first, fair_denominator, main_metric, naming, pairs_of
from fullcount.summary.phrases import METRIC_NAMES, named, spend, the_rest
from fullcount.summary.spending import ARM
from fullcount_schemas.metrics import METRICS, WHOLES

MOST_BUDGETS, MOST_TRIES, MOST_PLANS, IN_WORDS = 5, 3, 12, 2
ASSUMPTION = "if failure can be checked, perfectly and for nothing"
PLAN_COLUMNS = {  # a metric's total, its estimate, and the arm that a plan matches for less of it
    "tokens": ("tokens", "tokens_estimate", "matches_on_tokens"),
    "cost_usd": ("cost_usd", "cost_estimate_usd", "matches_on_cost"),
}
rate = QUALITY_FORMS["rate"]


def budget_metrics(result: Tables) -> list[str]:
    """Those that have curves, the one that the table shows first."""
    known = result.budgets.filter(pl.col("rate_estimate") > 0, denominator=fair_denominator(result))["metric"]
    return [name for name in dict.fromkeys((main_metric(pairs_of(result)), *WHOLES)) if name in known]


def budgets(result: Tables, most: int) -> Section:
    pairs, metrics, over = pairs_of(result), budget_metrics(result), fair_denominator(result)
    if not (metric := next(iter(metrics), None)):
        why_not = "The study names budgets, but no resolved run has a known spend to hold against them."
        is_asked = any(json.loads(result.studies["budgets"][0] or "{}").values())
        return Section("budgets", "Success within a budget", [why_not] if is_asked else [])
    blocks: list[Block] = [
        f"The {over} resolve rate, had each run been stopped at a budget of {METRIC_NAMES[metric]} that its agent was"
        " not told of:",
        _curves(result, metric, over),
    ]
    asked = metrics if len(pairs) <= IN_WORDS else [metric]
    blocks += [Bullets([text for name in asked for text in leads(result, pair, name)]) for pair in pairs[:most]]
    tests = result.budget_comparisons.filter(denominator=over)
    if tests.height:
        budget: Column = ("Budget", lambda row: Cell(spend(row["budget"], row["metric"])))
        blocks += [
            "The paired test at the budgets that the study names:",
            findings.tests("budget_comparisons", tests.to_dicts(), [*naming(result), budget]),
        ]
    return Section("budgets", "Success within a budget", blocks)


def leads(result: Tables, pair: Pair, metric: str, if_level: bool = True) -> list[str]:
    """At which budgets each arm of the pair has resolved more."""
    over = fair_denominator(result)
    found = result.crossings.filter(arm=pair.arm, baseline=pair.baseline, metric=metric, denominator=over)
    if not (rows := found.filter(pl.col("reason").is_null()).to_dicts()):
        return []
    row, words = rows[0], METRIC_NAMES[metric]
    at = partial(spend, metric=metric, sign="≈" if row["estimated"] else "")

    def lead(side: str) -> str:
        return f"{row[side]} leads by up to {100 * row[f'{side}_lead']:.1f} points, at {at(row[f'{side}_lead_at'])}"

    ahead = [side for side in ("arm", "baseline") if row[f"{side}_leads_from"] is not None]
    subject = "As observed over valid runs" if over == "valid" else "As observed"
    if not ahead:
        return [f"{subject}, {pair.arm} and {pair.baseline} are level at every budget of {words}."] * if_level
    if len(ahead) == 1:
        behind = pair.baseline if ahead == ["arm"] else pair.arm
        return [f"{subject}, {behind} does not lead in resolve rate at any budget of {words}; {lead(ahead[0])}."]
    times = {1: "once,", 2: "twice, last"}.get(row["crossings"], f"{row['crossings']:,} times, last")
    parts = f"{lead('arm')}; {lead('baseline')}; they cross {times} at {at(row['last_crossing'])}"
    return [f"{subject}, the lead in resolve rate depends on the budget: {parts}."]


def rate_within(row: Row) -> Cell:
    """From a row of `budgets`."""
    if row["rate"] is not None:
        return cells.figure(row["rate"], rate)
    if row["rate_estimate"] is not None:
        return cells.figure(row["rate_estimate"], rate, "≈")
    if not row["rate_at_least"]:
        return cells.figure(row["rate_at_most"], rate, "≤")
    return Cell(f"between {rate(row['rate_at_least'])} and {rate(row['rate_at_most'])}", "bound", row["rate_at_least"])


def _curves(result: Tables, metric: str, over: str) -> Table:
    """At the named budgets, and at round ones over the stretch where the curves rise."""
    rows = result.budgets.filter(metric=metric, denominator=over)
    height = pl.coalesce("rate_estimate", "rate_at_least").sum()
    steps = rows.group_by("budget").agg(pl.col("named").any(), height=height).sort("budget")
    chosen = set(steps.filter("named")["budget"].head(MOST_BUDGETS))
    room = MOST_BUDGETS - len(chosen)
    for step in range(room):
        chosen.add(steps.filter(pl.col("height") >= pl.col("height").max() * (step + 1) / room - 1e-9)["budget"][0])
    points = {(row["arm"], row["budget"]): row for row in rows.iter_rows(named=True)}

    def at(budget: float, arm: Row) -> Cell:
        return rate_within(points[arm["arm"], budget])

    columns = [(cells.amount(budget, METRICS[metric].unit).text, partial(at, budget)) for budget in sorted(chosen)]
    return Table.of("budgets", baseline_first(rows.unique("arm", maintain_order=True), result), [ARM, *columns])


def strategies(result: Tables) -> Section:
    metric = main_metric(pairs_of(result))
    over = fair_denominator(result)
    is_plain = (pl.col("tries") == 1) & pl.col("then").is_null()
    has_spend = pl.coalesce("tokens_estimate", "cost_estimate_usd") > 0
    plans = result.strategies.filter(has_spend | is_plain, denominator=over)
    if plans.filter(~is_plain).is_empty():
        return Section("strategies", "Retrying and handing over")
    matched = matches(result, metric, result.arms["arm"].to_list())
    none = "no retry or hand-over whose spend is known lifts an arm to a better arm's resolve rate for less"
    estimate = PLAN_COLUMNS.get(metric, PLAN_COLUMNS["tokens"])[1]
    unknown = plans.filter(is_plain, pl.col(estimate).is_null())["arm"].to_list()
    found = matched or [f"As observed, {none}."] * (plans.filter(is_plain).height - len(unknown) > 1)
    found += [f"No plan is held against {named(unknown)}, whose spend is not known."] * bool(unknown)
    is_match = pl.coalesce("matches_on_tokens", "matches_on_cost").is_not_null()
    retries = pl.col("then").is_null() & (pl.col("tries") <= MOST_TRIES)
    gains = (pl.col("tries") == 1) | (pl.col("rate") > pl.col("rate").shift().over("arm", "then"))
    is_baseline = pl.col("arm") == result.studies["baseline"][0]
    cost = pl.coalesce("tokens_estimate", "cost_estimate_usd")
    telling = plans.filter(gains | is_match).sort(
        is_baseline & retries, is_plain, is_match, retries, -cost, descending=True, maintain_order=True
    )
    shown = telling.head(MOST_PLANS).sort(~is_baseline, "arm", "then", "tries")
    columns: list[Column] = [
        ("Plan", lambda row: Cell(plan_name(row))),
        ("Resolve rate", lambda row: cells.figure(row["rate"], rate)),
        ("95% interval", lambda row: cells.interval(row["rate_low"], row["rate_high"], rate)),
        ("Tokens per instance", partial(plan_spend, result, metric="tokens")),
        ("Dollars per instance", partial(plan_spend, result, metric="cost_usd")),
    ]
    blocks: list[Block] = [
        Bullets(found),
        f"What the {'valid' if over == 'valid' else 'recorded'} attempts give when an arm is retried until it passes,"
        f" or hands over, {ASSUMPTION}:",
        Table.of("strategies", shown.to_dicts(), columns),
        *the_rest(plans.height, shown.height, "the strategies table"),
    ]
    return Section("strategies", "Retrying and handing over", blocks)


def plan_name(plan: Row) -> str:
    tries = f", up to {plan['tries']} tries" if plan["tries"] > 1 else ""
    return f"{plan['arm']}{tries}" + (f", then {plan['then']}" if plan["then"] else "")


def plan_spend(result: Tables, plan: Row, metric: str) -> Cell:
    total, estimate, _ = PLAN_COLUMNS[metric]
    guessed = result.arms.filter(price_status="estimated")["arm"].to_list() if metric == "cost_usd" else []
    is_certain = plan["arm"] not in guessed and plan["then"] not in guessed
    return cells.best(METRICS[metric].unit, plan[total] if is_certain else None, plan[estimate])


def matches(result: Tables, metric: str, among: Collection[str]) -> list[str]:
    """For each of these arms that a plan does as well as for less, the cheapest such plan. The best arm first."""
    if metric not in PLAN_COLUMNS:
        return []
    _, estimate, rival = PLAN_COLUMNS[metric]
    plans = result.strategies.filter(denominator=fair_denominator(result))
    plain = {row["arm"]: row for row in plans.filter(pl.col("then").is_null(), tries=1).iter_rows(named=True)}
    found = (
        plans.filter(pl.col(rival).is_in(list(among)))
        .sort(estimate, maintain_order=True)
        .unique(rival, keep="first", maintain_order=True)
    )
    sentences = []
    for plan in sorted(found.to_dicts(), key=lambda plan: -plain[plan[rival]]["rate"])[:MOST_TRIES]:
        theirs = plain[plan[rival]]
        own_spend, their_spend = (plan_spend(result, row, metric).text for row in (plan, theirs))
        sentences.append(
            f'As observed, the plan "{plan_name(plan)}" does as well as {theirs["arm"]} for less, {ASSUMPTION}:'
            f" {rate(plan['rate'])} against {rate(theirs['rate'])}, at {own_spend} against {their_spend}"
            f"{' tokens' if metric == 'tokens' else ''} an instance."
        )
    return sentences
