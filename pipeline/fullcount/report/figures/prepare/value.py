"""The figures of what the spend bought."""

import dataclasses

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report.figures import charts
from fullcount.report.figures.charts import Captioned, Point, State
from fullcount.report.figures.prepare.shared import (
    RUNS,
    amount,
    axis_title,
    best_known_metric,
    interval,
    is_rated,
    leading_metric,
    per_run,
    shown_arms,
)
from fullcount.summary.budgets import PLAN_COLUMNS
from fullcount.summary.cells import Row, listing, plural
from fullcount.summary.pairs import fair_denominator
from fullcount_schemas.metrics import METRICS, WHOLES

EVERY_PLAN_UP_TO, MOST_NAMED_PLANS = 12, 3
EVERY_METRIC_UP_TO, MOST_CURVES = 4, 13  # arms


def _quality(result: Tables) -> str:
    return "resolve rate" if is_rated(result) else "mean score"


def ranking(result: Tables, metric: str | None = None) -> Captioned | None:
    arms, left_out = shown_arms(result)
    metric = metric or leading_metric(result)
    spend, partly = per_run(result, metric)
    rows = [
        charts.Rank(arm["label"], arm["quality"], interval(arm, "quality_low", "quality_high"), spend.get(arm["arm"]))
        for arm in sorted(arms, key=lambda arm: arm["rank"])
    ]
    quality = _quality(result) if any(row.quality is not None for row in rows) else None
    spent = f"{METRICS[metric].words} per run" if any(row.spend for row in rows) else None
    if not (quality or spent):
        return None
    sides = [f"{quality} with its 95% interval"] * bool(quality) + [f"mean {spent}"] * bool(spent)
    caption = f"Each arm's {', and '.join(sides)}, over {RUNS[fair_denominator(result)]}.{partly}"
    if METRICS[metric].unit == "tokens" and spent:
        caption += f" Tokens are on the {arms[0]['basis']} basis."
    if (qualities := [row.quality for row in rows if row.quality is not None]) != sorted(qualities, reverse=True):
        caption += " The order is by the lead over the baseline on shared, valid instances."
    headings = (text and text.capitalize() for text in (quality, spent))
    chart = charts.Ranking(rows, next(headings), next(headings), METRICS[metric].unit, is_rated(result))
    return Captioned("ranking", "The arms, ranked", caption + left_out, chart)


def cost(result: Tables, metric: str | None = None) -> Captioned | None:
    arms, left_out = shown_arms(result)
    metric, quality = metric or best_known_metric(result), _quality(result)
    spend, partly = per_run(result, metric)
    points = {
        name: Point(arm["label"], spend[name], arm["quality"], interval(arm, "quality_low", "quality_high"))
        for arm in arms
        if (name := arm["arm"]) in spend and arm["quality"] is not None
    }
    if not points:
        return None
    denominator = fair_denominator(result)
    over, notes = RUNS[denominator], []

    # The frontier and the plans are over the instances common to all arms, so the arms' points must be too.
    places = result.frontier.filter(pl.col("arm").is_in(list(points)), denominator=denominator, metric=metric)
    plans = result.strategies.filter(pl.col("arm").is_in(list(points)), denominator=denominator)
    common, most = min(places["n"], default=0), max(arm["n"] for arm in arms if arm["arm"] in points)
    if 2 * common < most:
        if places.height > 1:
            notes.append("The arms share too few instances for a frontier.")
        places, plans = places.clear(), plans.clear()
    elif common < most:
        which = "with a valid run of every arm" if denominator == "valid" else "that every arm ran"
        over = f"the {plural(common, 'instance')} {which}"
    plain = {row["arm"]: row for row in plans.filter(pl.col("then").is_null(), tries=1).iter_rows(named=True)}
    for row in places.drop_nulls("quality").iter_rows(named=True):
        name, point = row["arm"], points[row["arm"]]
        own = point.spend
        if own.state != "bound":
            own = amount(row["spend"] if own.state == "figure" else None, row["spend_estimate"]) or own
        if common < most:
            ends = interval(plain[name], "rate_low", "rate_high") if name in plain else None
            point = dataclasses.replace(point, quality=row["quality"], interval=ends)
        points[name] = dataclasses.replace(point, spend=own)
    best = places.filter("on_frontier_estimate").sort("spend_estimate")
    is_placed = places["spend_estimate"].count() > 1 and all(points[arm].spend.state != "bound" for arm in best["arm"])
    frontier = best["spend_estimate", "quality"].rows() if is_placed else []
    retries, handovers = _plans(plans, metric, points) if is_rated(result) else ([], [])

    caption = f"Each arm's {quality} over {over} against its mean spend. Up and to the left is better.{partly}"
    if frontier:
        caption += " The frontier joins the arms that no other shown here beats on both."
    if retries or handovers:
        caption += " Retries and hand-overs use the recorded attempts, and assume that failure can be checked."
    if unplaced := [arm["arm"] for arm in arms if arm["arm"] not in points]:
        notes.append(f"Not shown, for want of a figure: {listing(unplaced)}.")
    axes = axis_title(result, metric, " per instance"), f"{quality.capitalize()} ({denominator})"
    chart = charts.Cost([*points.values()], retries, handovers, frontier, *axes, METRICS[metric].unit, is_rated(result))
    return Captioned("cost", f"Cost against {quality}", " ".join([caption, *notes]) + left_out, chart)


def _plans(plans: pl.DataFrame, metric: str, arms: dict[str, Point]) -> tuple[list[Point], list[Point]]:
    """Retries and hand-overs. Of many, those that nothing else beats; the best of these are named."""
    if metric not in PLAN_COLUMNS:
        return [], []
    rows = plans.filter(pl.col("then").is_in(list(arms)).fill_null(pl.col("tries") > 1))
    _, spent, rival = PLAN_COLUMNS[metric]
    found = rows.drop_nulls(spent).sort(spent, -pl.col("rate"), "tries", "then", "arm").to_dicts()
    unbeaten: list[Row] = []
    for row in found:
        cheaper = [arm.quality for arm in arms.values() if arm.spend.value <= row[spent] and arm.spend.state != "bound"]
        if row["rate"] > max(cheaper + [other["rate"] for other in unbeaten[-1:]], default=0) + 1e-9:
            unbeaten.append(row)
    matching = [row for row in unbeaten if row[rival]]
    named = found if len(found) <= MOST_NAMED_PLANS else [*matching[: MOST_NAMED_PLANS - 1], *unbeaten[-1:]]
    named = named or [row for row in found if not row["then"]][:1]

    labels, numbers = {arm: arms[arm].name for arm in arms}, {arm: str(at) for at, arm in enumerate(arms, 1)}

    def name(row: Row, names: dict[str, str]) -> str:
        tries = f" \N{MULTIPLICATION SIGN}{row['tries']}" * (row["tries"] > 1)
        return names[row["arm"]] + tries + (f" → {names[row['then']]}" if row["then"] else "") if row in named else ""

    def point(row: Row) -> Point:
        states = {arms[arm].spend.state for arm in (row["arm"], row["then"]) if arm}
        state: State = "figure" if row[metric] is not None and states == {"figure"} else "estimate"
        return Point(name(row, labels), charts.Amount(row[spent], state), row["rate"], by_number=name(row, numbers))

    if len(found) > EVERY_PLAN_UP_TO:  # each arm's first retry stays, to show what one buys
        few = len(arms) <= EVERY_PLAN_UP_TO
        found = [row for row in found if row in unbeaten or (few and (row["tries"], row["then"]) == (2, None))]
    return [point(row) for row in found if not row["then"]], [point(row) for row in found if row["then"]]


def budgets(result: Tables, metric: str | None = None) -> Captioned | None:
    """By default in every metric, or with many arms in the leading one."""
    arms, left_out = shown_arms(result, MOST_CURVES)
    labels, over = {arm["arm"]: arm["label"] for arm in arms}, fair_denominator(result)
    baseline, *others = labels
    rows = result.budgets.filter(pl.col("arm").is_in(list(labels)), pl.col("budget") > 0, denominator=over)
    telling = rows.filter(pl.col("rate_estimate") > 0).unique(["arm", "metric"])["metric"]
    metrics = [name for name in ([metric] if metric else WHOLES) if name in telling]
    if not metrics:
        return None
    if len(arms) > EVERY_METRIC_UP_TO:
        leading = leading_metric(result)  # unless most arms have no curve in it
        metrics = [max(metrics, key=lambda name: (2 * (telling == name).sum() > len(arms), name == leading))]
    guessed = {arm["arm"] for arm in arms if arm["price_status"] == "estimated"}
    curves = {
        (arm, name): _curve(points, METRICS[name].unit == "usd" and arm in guessed)
        for (arm, name), points in rows.sort("budget").partition_by("arm", "metric", as_dict=True).items()
        if points["rate_estimate"].count() or points["rate_at_least"].max()
    }
    crossed = result.crossings.filter("against_baseline", pl.col("crossings") > 0, denominator=over)
    crossings = {(arm, name): at for arm, name, at in crossed["arm", "metric", "last_crossing"].iter_rows()}
    others = [arm for arm in others if any((arm, name) in curves for name in metrics)]
    panels = [
        charts.Panel(
            labels[arm] if len(others) > 1 and name == metrics[0] else "",
            curves.get((arm, name)),
            curves.get((baseline, name)),
            crossings.get((arm, name)),
            METRICS[name].words.capitalize(),
            METRICS[name].unit,
        )
        for arm in others or [""]
        for name in metrics
    ]
    caption = f"The {over} resolve rate, had each run been stopped at a budget: one that spent more is unresolved."
    caption += " Bands are 95% intervals, and budgets are on a log scale."
    if "tokens" in metrics:
        caption += f" Tokens are on the {arms[0]['basis']} basis."
    if any(curve.state == "bound" for (_, name), curve in curves.items() if name in metrics):
        caption += " Where spend is missing, a dotted line is the least that the rate can be, and its band the range."
    columns = len(metrics) if len(metrics) > 1 else min(len(panels), 2 if len(panels) <= 8 else 3)
    chart = charts.Budgets(
        panels, columns, labels[others[0]] if len(others) == 1 else "the arm named", labels[baseline]
    )
    return Captioned("budgets", "Success against budget", caption + left_out, chart)


def _curve(points: pl.DataFrame, priced_by_guess: bool) -> charts.Curve:
    if points["rate_estimate"].has_nulls():
        least = points["rate_at_least"].to_list()
        return charts.Curve(points["budget"].to_list(), least, least, points["rate_at_most"].to_list(), "bound")
    rates = points["rate_estimate"]
    low, high = (points[f"rate_{end}"].fill_null(rates).to_list() for end in ("low", "high"))
    state: State = "estimate" if priced_by_guess or points["rate"].has_nulls() else "figure"
    return charts.Curve(points["budget"].to_list(), rates.to_list(), low, high, state)
