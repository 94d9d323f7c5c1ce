"""The opening section: the answer in a few sentences."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells, verdicts
from fullcount.summary.cells import Row, listing, plural
from fullcount.summary.document import Bullets, Section
from fullcount.summary.findings import IN_WORDS, PairRatios, deciding, is_graded, ratios_by_pair
from fullcount.summary.phrases import METRIC_NAMES, named
from fullcount.summary.spending import arm_rows

ONE_BY_ONE = 4  # with more comparisons than this, the answer gives the range of their spend


def answer(result: Tables, most: int) -> Section:
    rows = arm_rows(result)
    sentences = _compared(result, rows[0]["arm"], [row["arm"] for row in rows[1:]], most)
    if not sentences:
        sentences = [sentence for row in rows[:most] for sentence in _alone(row, result)]
        if len(rows) > most:
            sentences.append(f"The tables give {plural(len(rows) - most, 'more arm')}.")
    if partial := [row for row in rows if row["missing"]]:
        parts = plural(sum(row["missing"] for row in partial), "missing part")
        sentences.append(f"Tokens are not exact for {named([row['arm'] for row in partial])}: {parts}, listed below.")
    if unplaced := result.studies["unplaced"][0]:
        sentences.append(f"{plural(unplaced, 'file')} may hold spend that is in no run's figures.")
    if ungraded := [row["arm"] for row in rows if not row["n_valid"] and is_graded(result)]:
        sentences.append(f"No run of {named(ungraded)} has a valid grade, so outcomes cannot be compared there.")
    return Section("answer", "In short", [Bullets(sentences)])


def _compared(result: Tables, baseline: str, others: list[str], most: int) -> list[str]:
    ratios = ratios_by_pair(result.ratios.filter("against_baseline", pl.col("n") > 0))
    outcomes = {row["arm"]: row for row in deciding(result.comparisons.filter("against_baseline"))}
    sentences = _spend_range(baseline, list(ratios.values())) if len(others) > ONE_BY_ONE else []
    if not sentences:
        for arm in others[:most]:
            sentences += _spend_sentence(arm, baseline, ratios.get((baseline, arm), {}))
            if arm in outcomes and len(others) <= IN_WORDS:
                sentences += verdicts.outcome_sentences(outcomes[arm])[: verdicts.LEADING]
    if len(others) > IN_WORDS and outcomes:
        sentences += _many_verdicts(baseline, list(outcomes.values()))
    return sentences


def _spend_sentence(arm: str, baseline: str, ratios: PairRatios) -> list[str]:
    tokens = ratios.get(("tokens", "raw"))
    found = {metric: cells.ratio(ratios.get((metric, "raw"))) for metric in METRIC_NAMES}
    found["tokens"] = cells.ratio_or_bound(tokens)
    shown = {metric: cell.text for metric, cell in found.items() if cell.state != "unknown"}
    driver = shown.pop("driver_tokens", None)
    parts = [f"{text} the {METRIC_NAMES[metric]}" for metric, text in shown.items()]
    if "tokens" in shown and driver not in (None, shown["tokens"]):
        parts[0] += f" ({driver} counting only the driver)"
    is_open = tokens and "tokens" not in shown and tokens["arm_known"] + tokens["baseline_known"] > 0
    caveat = "; the ratio of their tokens is unknown" if is_open else ""
    return [f"Against {baseline}, {arm} used {listing(parts)}{caveat}."] if parts else []


def _spend_range(baseline: str, pairs: list[PairRatios]) -> list[str]:
    """The two ends, for more arms than can each have a sentence."""
    for metric in ("tokens", "cost_usd", "wall_s"):
        known = [pair[metric, "raw"] for pair in pairs if pair[metric, "raw"]["ratio"] is not None]
        if len(known) > 1:
            low, *_, high = sorted(known, key=lambda row: row["ratio"])
            ends = f"{cells.ratio(low).text} to {cells.ratio(high).text}"
            unknown = len(pairs) - len(known)
            rest = f"; for {unknown:,} more the ratio is unknown" if unknown else ""
            return [
                f"Against {baseline}, {len(known):,} arms used from {ends} the {METRIC_NAMES[metric]}{rest}.",
                f"Of them, {low['arm']} used the least and {high['arm']} the most.",
            ]
    return []


def _many_verdicts(baseline: str, rows: list[Row]) -> list[str]:
    sentences = []
    for verdict in ("better", "worse"):
        if names := [row["arm"] for row in rows if row["verdict"] == verdict]:
            sentences.append(f"{named(names)} did {verdict} than {baseline}, after Holm's adjustment.")
    if names := [row["arm"] for row in rows if row["verdict"] == "undecided"]:
        sentences.append(
            f"No difference in outcomes is shown between {baseline} and {named(names, 'other arm')}, which does not"
            " mean that they are equal."
        )
    return sentences


def _alone(arm: Row, result: Tables) -> list[str]:
    def count(row: Row) -> str:
        cell = cells.tokens(row).bare
        return "an unknown number of" if cell.state == "unknown" else cell.text

    used = f"{arm['arm']} used {count(arm)} tokens in {plural(arm['n_raw'], 'run')}"
    for workers in result.roles.filter(pl.col("tokens_known") > 0, arm=arm["arm"], role="worker").to_dicts():
        used += f", {count(workers)} of them by workers"
    cost = f"Its cost is {cells.dollars(arm).text}."
    if arm["resolved_raw"] is not None:
        raw, valid = (cells.resolved(arm, denominator).text for denominator in ("raw", "valid"))
        cost += f" It resolved {raw} runs, or {valid} valid ones."
    return [f"{used}.", cost]
