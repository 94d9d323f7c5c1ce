"""The sections that compare arms: the answer, outcomes and ratios."""

import polars as pl

from fullcount.result import Result
from fullcount.summary import cells, verdicts
from fullcount.summary.bounds import bounded
from fullcount.summary.cells import Row, listing, plural
from fullcount.summary.document import Block, Bullets, Cell, Section, Table
from fullcount.summary.spending import arm_rows

METRICS = {"tokens": "Tokens", "driver_tokens": "Driver tokens only", "cost_usd": "Dollars", "wall_s": "Wall time"}
IN_WORDS = 2  # with more comparisons than this, the short summary gives tables and no sentences
ONE_BY_ONE = 4  # with more than this, the answer gives the range of their spend
SHOWN = {"better": "better", "worse": "worse", "undecided": "none shown"}


def answer(result: Result, most: int) -> Section:
    rows = arm_rows(result)
    baseline, others = rows[0]["arm"], [row["arm"] for row in rows[1:]]
    ratios = _ratios_by_pair(result.ratios.filter("against_baseline", pl.col("n") > 0))
    outcomes = {row["arm"]: row for row in _deciding(result.comparisons.filter("against_baseline"))}
    sentences = _spend_range(baseline, ratios) if len(others) > ONE_BY_ONE else []
    for arm in () if sentences else others[:most]:
        sentences += _spend_sentence(arm, baseline, ratios.get((baseline, arm), {}))
        if arm in outcomes and len(others) <= IN_WORDS:
            sentences += verdicts.outcome_sentences(outcomes[arm])[:2]
    if len(others) > IN_WORDS and outcomes:
        sentences += _many_verdicts(list(outcomes.values()))
    if not sentences:
        sentences = [sentence for row in rows[:most] for sentence in _alone(row, result)]
        if len(rows) > most:
            sentences.append(f"The tables give {plural(len(rows) - most, 'more arm')}.")
    if partial := [row for row in rows if row["missing"]]:
        parts = plural(sum(row["missing"] for row in partial), "missing part")
        sentences.append(f"Tokens are not exact for {named([row['arm'] for row in partial])}: {parts}, listed below.")
    return Section("answer", "In short", [Bullets(sentences)])


def named(names: list[str], noun: str = "arm") -> str:
    """Arms by name, or by number where the names would bury the sentence."""
    fits = len(names) == 1 or (len(names) <= ONE_BY_ONE + 1 and len(listing(names)) < 90)
    return listing(names) if fits or not names else plural(len(names), noun)


def _deciding(comparisons: pl.DataFrame) -> list[Row]:
    """Each pair's row over valid instances, for the pairs that have grades."""
    return comparisons.filter(pl.col("verdict").is_not_null(), denominator="valid").to_dicts()


def _ratios_by_pair(ratios: pl.DataFrame) -> dict[tuple[str, str], dict[tuple[str, str], Row]]:
    pairs: dict[tuple[str, str], dict[tuple[str, str], Row]] = {}
    for row in ratios.iter_rows(named=True):
        pairs.setdefault((row["baseline"], row["arm"]), {})[row["metric"], row["denominator"]] = row
    return pairs


def _spend_sentence(arm: str, baseline: str, ratios: dict[tuple[str, str], Row]) -> list[str]:
    tokens = ratios.get(("tokens", "raw"))
    found = {metric: cells.ratio(ratios.get((metric, "raw"))) for metric in METRICS} | {"tokens": bounded(tokens)}
    shown = {metric: cell.text for metric, cell in found.items() if cell.state != "unknown"}
    driver = shown.pop("driver_tokens", None)
    parts = [f"{text} the {verdicts.METRIC_NAMES[metric]}" for metric, text in shown.items()]
    if "tokens" in shown and driver not in (None, shown["tokens"]):
        parts[0] += f" ({driver} counting only the driver)"
    is_open = tokens and "tokens" not in shown and tokens["arm_known"] + tokens["baseline_known"] > 0
    caveat = "; the ratio of their tokens is unknown" if is_open else ""
    return [f"Against {baseline}, {arm} used {listing(parts)}{caveat}."] if parts else []


def _spend_range(baseline: str, ratios: dict[tuple[str, str], dict[tuple[str, str], Row]]) -> list[str]:
    """The two ends, for more arms than can each have a sentence."""
    for metric in ("tokens", "cost_usd", "wall_s"):
        known = [pair[metric, "raw"] for pair in ratios.values() if pair[metric, "raw"]["ratio"] is not None]
        if len(known) > 1:
            low, *_, high = sorted(known, key=lambda row: row["ratio"])
            ends = (cells.ratio(row).text for row in (low, high))
            rest = f"; for {len(ratios) - len(known):,} more the ratio is unknown" * (len(known) < len(ratios))
            name = verdicts.METRIC_NAMES[metric]
            return [
                f"Against {baseline}, {len(known):,} arms used from {' to '.join(ends)} the {name}{rest}.",
                f"Of them, {low['arm']} used the least and {high['arm']} the most.",
            ]
    return []


def _many_verdicts(rows: list[Row]) -> list[str]:
    sentences, baseline = [], rows[0]["baseline"]
    for verdict in ("better", "worse"):
        if names := [row["arm"] for row in rows if row["verdict"] == verdict]:
            sentences.append(f"{named(names)} did {verdict} than {baseline}, after Holm's adjustment.")
    if names := [row["arm"] for row in rows if row["verdict"] == "undecided"]:
        sentences.append(
            f"No difference in outcomes is shown between {baseline} and {named(names, 'other arm')}, which does not"
            " mean that they are equal."
        )
    return sentences


def _alone(row: Row, result: Result) -> list[str]:
    tokens, dollars = cells.tokens(row), cells.dollars(row)
    count = {"figure": tokens.text, "bound": f"at least {row['tokens_known']:,}"}.get(
        tokens.state, "an unknown number of"
    )
    text = f"{row['arm']} used {count} tokens in {plural(row['n_raw'], 'run')}"
    for workers in result.roles.filter(pl.col("tokens_known") > 0, arm=row["arm"], role="worker").iter_rows(named=True):
        text += f", {'at least ' * bool(workers['missing'])}{workers['tokens_known']:,} of them by workers"
    sentences = [f"{text}.", f"Its cost is {dollars.text}."]
    if row["resolved_raw"] is not None:
        raw, valid = (cells.resolved(row, denominator).text for denominator in ("raw", "valid"))
        sentences[1] += f" It resolved {raw} runs, or {valid} valid ones."
    return sentences


def outcomes(result: Result, most: int) -> Section:
    rates = result.rates.filter(pl.coalesce("rate", "score").is_not_null())
    if rates.is_empty():
        return Section("outcomes", "Outcomes")
    rated, scored = rates["rate"].count() > 0, rates["score"].count() > 0
    headers = [
        "Arm",
        "Over",
        "Instances",
        *["Resolve rate", "95% interval"] * rated,
        *["Mean score", "95% interval"] * scored,
    ]
    table = [
        [
            *(Cell(row["arm"]), Cell(row["denominator"]), cells.number(row["n"])),
            *(_estimate(row, "rate", "{:.1%}") if rated else ()),
            *(_estimate(row, "score", "{:.4g}") if scored else ()),
        ]
        for row in _baseline_first(rates, result)
    ]
    blocks: list[Block] = [Table("rates", headers, table)]
    if rates["short_coverage"].any():
        blocks.append("With so few instances, these intervals can be too narrow.")
    repeats = result.repeats.filter(pl.col("k") == pl.col("k").max().over("arm"), pl.col("k") > 1, denominator="raw")
    if repeats.height:
        rows = [
            [
                Cell(r["arm"]),
                cells.number(r["k"]),
                cells.number(r["n"]),
                *(Cell(f"{r[c]:.1%}", "figure", r[c]) for c in ("pass_at_k", "pass_all_k")),
            ]
            for r in _baseline_first(repeats, result)
        ]
        blocks.append(
            Table("repeats", ["Arm", "Attempts (k)", "Instances", "Any passes (pass@k)", "All pass (pass^k)"], rows)
        )
    if result.arms.height > 2:
        for (metric,), frontier in result.frontier.filter("on_frontier", denominator="raw").group_by(
            "metric", maintain_order=True
        ):
            cost = verdicts.METRIC_NAMES[str(metric)]
            blocks.append(
                f"As observed, no arm beats {listing(frontier['arm'].to_list(), most)} on both {cost} and quality."
            )
    return Section("outcomes", "Outcomes", blocks)


def _baseline_first(rows: pl.DataFrame, result: Result) -> list[Row]:
    return rows.sort(pl.col("arm") != result.studies["baseline"][0], maintain_order=True).to_dicts()


def _estimate(row: Row, column: str, form: str) -> tuple[Cell, Cell]:
    value = cells.UNKNOWN if row[column] is None else Cell(form.format(row[column]), "figure", row[column])
    return value, cells.interval(row[f"{column}_low"], row[f"{column}_high"], form.format)


def comparisons(result: Result, full: bool) -> Section:
    blocks: list[Block] = []
    for name, frame in (("comparisons", result.comparisons), ("score_comparisons", result.score_comparisons)):
        rows = frame.filter(pl.col("verdict").is_not_null()).to_dicts()
        if not rows:
            continue
        adjusted = any(row["family"] > 1 for row in rows)
        measure = "points" if rows[0]["measure"] == "resolved" else "score"
        headers = [
            "Arm",
            "Against",
            "Over",
            "n",
            "Won",
            "Lost",
            "p",
            *["Holm p"] * adjusted,
            f"Difference, {measure}",
            "Verdict",
        ]
        blocks.append(Table(name, headers, [_comparison(row, adjusted) for row in rows]))
        deciding = _deciding(frame)
        told = 2 if name == "comparisons" and len(deciding) <= IN_WORDS else 0  # those that "In short" has
        for row in deciding if full or len(deciding) <= IN_WORDS else ():
            blocks.append(Bullets(verdicts.outcome_sentences(row)[0 if full else told :]))
        if not full and len(deciding) > IN_WORDS:
            blocks.append(_power(deciding))
    if blocks:
        blocks.insert(0, "The exact sign test counts the instances that an arm won and lost; ties say nothing.")
    return Section("comparisons", "Is one arm better?", blocks)


def _power(rows: list[Row]) -> Bullets:
    weak = [row for row in rows if row["discordant"] < row["discordant_needed"]]
    notes = []
    if weak:
        needed = min(row["discordant_needed"] for row in weak)
        notes.append(
            f"{plural(len(weak), 'comparison')} of {len(rows):,} could not have shown a difference:"
            f" that takes at least {needed} instances won or lost."
        )
    if any(row["short_coverage"] for row in rows):
        notes.append("With so few instances, the intervals can be too narrow.")
    if any(row["only_arm"] or row["only_baseline"] or row["unpaired_runs"] for row in rows):
        notes.append("Arms differ in instances or attempts, so each pair is compared on what it shares.")
    if needed_sizes := [row["n_needed"] for row in rows if row["n_needed"]]:
        notes.append(f"Detecting a difference of {rows[0]['detect']:g} takes up to {max(needed_sizes):,} instances.")
    return Bullets(notes)


def _comparison(row: Row, adjusted: bool) -> list[Cell]:
    def p(value: float | None) -> Cell:
        return (
            Cell("all tied", "unknown")
            if value is None
            else Cell(verdicts.format_p(value).removeprefix("p ").removeprefix("= "), "figure", value)
        )

    def points(value: float) -> str:
        return f"{100 * value:+.1f}" if row["measure"] == "resolved" else f"{value:+.3g}"

    spread = "" if row["diff_low"] is None else f" ({points(row['diff_low'])} to {points(row['diff_high'])})"
    return [
        *(Cell(row[column]) for column in ("arm", "baseline", "denominator")),
        *(cells.number(row[column]) for column in ("n", "wins", "losses")),
        *(p(row[column]) for column in ("p_value", "p_holm")[: 1 + adjusted]),
        Cell(points(row["diff"]) + spread, "figure", row["diff"]),
        Cell(SHOWN[row["verdict"]]),
    ]


def ratios(result: Result, full: bool) -> Section:
    pairs = _ratios_by_pair(result.ratios.filter(pl.col("n").max().over("baseline", "arm") > 0))
    if not pairs:
        return Section(
            "ratios", "Ratios", ["The arms share no instance, so they cannot be compared."] * (result.arms.height > 1)
        )
    graded = bool(result.runs["valid"].any())
    table, sentences = [], []
    for (baseline, arm), rows in pairs.items():
        for metric, name in METRICS.items():
            raw = rows[metric, "raw"]
            label = f"{name} ({raw['basis']})" if raw["basis"] else name
            spread = (
                cells.BLANK if raw["ratio"] is None else cells.interval(raw["low"], raw["high"], verdicts.format_ratio)
            )
            valid = [bounded(rows.get((metric, "valid")))] * graded
            table.append([Cell(arm), Cell(baseline), Cell(label), bounded(raw), spread, *valid])
            if full or (len(pairs) <= IN_WORDS and metric == "tokens"):
                sentences += verdicts.ratio_sentences(raw)[0 if full or raw["ratio"] is None else 1 :]
            elif raw["ratio"] is None and metric != "driver_tokens" and (raw["arm_known"] and raw["baseline_known"]):
                sentences += verdicts.ratio_sentences(raw) if len(pairs) <= 3 * IN_WORDS else []
    if not full:
        flags = result.ratios.filter(pl.col("ratio").is_not_null())
        if flags["mixed_wall_sources"].any():
            sentences.append("Wall times come from different kinds of source, which may not measure the same span.")
        if flags["short_coverage"].any() and len(pairs) > IN_WORDS:
            sentences.append("With so few instances, the intervals are likely too narrow.")
    headers = ["Arm", "Against", "Measure", "Ratio, raw", "95% interval", *["Ratio, valid"] * graded]
    return Section("ratios", "Ratios", [Table("ratios", headers, table), Bullets(sentences)])


def slices(result: Result, most: int) -> Section:
    rows = result.slices.filter(denominator="raw")
    if rows.is_empty():
        return Section("slices", "Slices")
    if rows.height > most:
        names = listing(rows["name"].unique(maintain_order=True).to_list())
        return Section("slices", "Slices", [f"The slices table has each arm by {names}."])
    table = [
        [
            *(Cell(row["name"]), Cell(row["value"] or "(none)"), Cell(row["arm"]), cells.number(row["n"])),
            _estimate(row, "rate", "{:.1%}")[0] if row["rate"] is not None else _estimate(row, "score", "{:.4g}")[0],
            cells.BLANK if row["wins"] is None else Cell(f"{row['wins']}/{row['losses']}", "figure", row["wins"]),
            cells.BLANK
            if row["baseline"] in (None, row["arm"])
            else cells.ratio({"ratio": row["tokens_ratio"], "estimated": False}),
        ]
        for row in rows.iter_rows(named=True)
    ]
    return Section(
        "slices", "Slices", [Table("slices", ["By", "Value", "Arm", "n", "Quality", "Won/lost", "Token ratio"], table)]
    )
