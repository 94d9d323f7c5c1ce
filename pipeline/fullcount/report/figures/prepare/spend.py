"""The figures of where the spend went."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.report.figures import charts
from fullcount.report.figures.charts import Amount, Captioned
from fullcount.report.figures.prepare.shared import (
    axis_title,
    best_known_metric,
    headline_ratios,
    shown_arms,
    without_refusals,
)
from fullcount.summary import cells
from fullcount.summary.cells import Row
from fullcount.summary.pairs import spend_denominator
from fullcount.summary.phrases import MAY_HOLD_CACHE, unlogged
from fullcount.summary.spending import on_basis
from fullcount.summary.why import SPLITS
from fullcount_schemas.metrics import METRICS

MOST_PARTS = 6


def tokens(result: Tables) -> Captioned | None:
    arms, left_out = shown_arms(result)
    if not any(arm["tokens_known"] or arm["tokens_estimate"] for arm in arms):
        return None
    baseline = arms[0]["arm"]
    parts: dict[str, dict[str, int]] = {arm["arm"]: {} for arm in arms}
    for name, role, count in result.roles["arm", "role", "tokens_known"].iter_rows():
        parts.get(name, {})[role] = count

    columns: dict[tuple[str, str], list[str]] = {}
    for heading, metric in {("All", "roles"): "tokens", ("Driver", "only"): "driver_tokens"}.items():
        ratios = headline_ratios(result, metric)
        texts = ["base", *(cells.ratio_or_bound(ratios.get(arm["arm"])).brief for arm in arms[1:])]
        is_whole = metric == "tokens" or any(role != "driver" for roles in parts.values() for role in roles)
        if is_whole and set(texts[1:]) - {cells.UNKNOWN.text} and texts not in columns.values():
            columns[heading] = texts

    def bar(position: int, arm: Row) -> charts.Bar:
        estimate, ratios = arm["tokens_estimate"], tuple(texts[position] for texts in columns.values())
        estimated = 0 if estimate is None else estimate - arm["tokens_known"]
        return charts.Bar(arm["label"], parts[arm["arm"]], estimated, estimate is None, cells.tokens(arm).brief, ratios)

    caption = f"Tokens of all runs, {on_basis(arms[0]['basis'])}."
    if columns:
        caption += f" Ratios are to {baseline}."
    caption += without_refusals(result)
    if any(arm["may_hold_cache"] for arm in arms):
        caption += f" {MAY_HOLD_CACHE}"
    if names := unlogged(result):
        caption += f" Never logged, so not counted: {names}."
    if columns and len({arm["n_raw"] for arm in arms}) > 1:
        caption += " Arms differ in their number of runs, so compare the ratios, which are per run, and not the bars."
    chart = charts.Tokens([bar(*arm) for arm in enumerate(arms)], list(columns), axis_title(result, "tokens"))
    return Captioned("tokens", "Tokens by role and arm", caption + left_out, chart)


def differences(result: Tables, metric: str | None = None, by: str | None = None) -> Captioned | None:
    """By default, by the first of `SPLITS` that has several parts."""
    arms, left_out = shown_arms(result)
    rows = result.differences.filter("against_baseline", denominator=spend_denominator(result)).filter(
        pl.col("arm").is_in([arm["arm"] for arm in arms]), pl.col("n") > 0, pl.col("difference_estimate") != 0
    )
    if metric is None:
        metric = best_known_metric(result)
        metric = metric if metric in rows["metric"] else "tokens"
    rows = rows.filter(metric=metric).with_columns(size=pl.col("difference_estimate") / pl.col("n"))
    weights = rows.group_by("by", "part").agg(pl.col("size").abs().sum()).sort(-pl.col("size"), "part")
    telling = weights.filter(pl.col("size") > 0.05 * pl.col("size").sum().over("by"))
    by = by or next((name for name in SPLITS if telling.filter(by=name).height > 1), None)
    if by is None or by not in rows["by"]:
        return None
    order = weights.filter(by=by)["part"].to_list()
    names = {part: (part or "no model named").replace("_", " ") if by == "kind" or not part else part for part in order}
    if len(order) > MOST_PARTS:
        names |= dict.fromkeys(order[MOST_PARTS - 1 :], f"{len(order) - MOST_PARTS + 1} others")

    ratios, found = headline_ratios(result, metric), []
    for arm, label in ((arm["arm"], arm["label"]) for arm in arms):
        own = rows.filter(by=by, arm=arm)
        parts = dict.fromkeys(names.values(), 0.0)
        for part, size in own["part", "size"].iter_rows():
            parts[names[part]] += size
        if own.height:
            total = Amount(sum(parts.values()), "estimate" if own["estimated"].any() else "figure")
            found.append(charts.Difference(label, parts, total, cells.ratio_or_bound(ratios.get(arm)).brief))
    words, baseline = METRICS[metric].words, arms[0]["arm"]
    caption = f"What each arm spent above or below {baseline}, in {words} per run on shared instances, by {SPLITS[by]}."
    caption += f" The parts add up to the net difference.{without_refusals(result)}"
    axis = axis_title(result, metric, " per run, less the baseline's")
    chart = charts.Differences(found, list(dict.fromkeys(names.values())), axis, METRICS[metric].unit)
    return Captioned("differences", "Where the difference comes from", caption + left_out, chart)
