"""The sections that compare arms: outcomes, tests, ratios and slices."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells, verdicts
from fullcount.summary.cells import QUALITY_FORMS, Row, listing, number_of, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.phrases import METRIC_NAMES
from fullcount.summary.spending import ARM, baseline_first

PairRatios = dict[tuple[str, str], Row]  # by metric and denominator

METRICS = {"tokens": "Tokens", "driver_tokens": "Driver tokens only", "cost_usd": "Dollars", "wall_s": "Wall time"}
QUALITIES = {"rate": "Resolve rate", "score": "Mean score"}
VERDICTS = {"better": "better", "worse": "worse", "undecided": "none shown"}
IN_WORDS = 2  # with more comparisons than this, the short summary gives tables and no sentences
EXPLAINED = 6  # and with more than this, it does not say why a ratio is unknown
AGAINST: Column = ("Against", text_of("baseline"))
OVER: Column = ("Over", text_of("denominator"))


def deciding(comparisons: pl.DataFrame) -> list[Row]:
    """Each pair's row over valid instances, for the pairs that have grades."""
    return comparisons.filter(pl.col("verdict").is_not_null(), denominator="valid").to_dicts()


def ratios_by_pair(ratios: pl.DataFrame) -> dict[tuple[str, str], PairRatios]:
    pairs: dict[tuple[str, str], PairRatios] = {}
    for row in ratios.iter_rows(named=True):
        pairs.setdefault((row["baseline"], row["arm"]), {})[row["metric"], row["denominator"]] = row
    return pairs


def is_graded(result: Tables) -> bool:
    """Whether any run has a valid grade."""
    return bool(result.arms["n_valid"].sum())


def outcomes(result: Tables, most: int) -> Section:
    rates = result.rates.filter(pl.coalesce("rate", "score").is_not_null())
    if rates.is_empty():
        return Section("outcomes", "Outcomes")
    columns = [ARM, OVER, ("Instances", number_of("n"))]
    for quality in QUALITIES:
        if rates[quality].count():
            columns += _quality_columns(quality)
    blocks: list[Block] = [Table.of("rates", baseline_first(rates, result), columns)]
    if rates["short_coverage"].any():
        blocks.append("With so few instances, these intervals can be too narrow.")
    blocks.append(_repeats(result))
    if result.arms.height > 2:
        frontier = result.frontier.filter("on_frontier", denominator="raw")
        for metric, names in frontier.group_by("metric", maintain_order=True).agg("arm").iter_rows():
            blocks.append(
                f"As observed, no arm beats {listing(names, most)} on both {METRIC_NAMES[metric]} and quality."
            )
    return Section("outcomes", "Outcomes", blocks)


def _quality_columns(quality: str) -> list[Column]:
    form = QUALITY_FORMS[quality]
    return [
        (QUALITIES[quality], lambda row: cells.figure(row[quality], form)),
        ("95% interval", lambda row: cells.interval(row[f"{quality}_low"], row[f"{quality}_high"], form)),
    ]


def _repeats(result: Tables) -> Table:
    rows = result.repeats.filter(pl.col("k") == pl.col("k").max().over("arm"), pl.col("k") > 1, denominator="raw")
    columns: list[Column] = [
        ARM,
        ("Attempts (k)", number_of("k")),
        ("Instances", number_of("n")),
        ("Any passes (pass@k)", lambda row: cells.figure(row["pass_at_k"], QUALITY_FORMS["rate"])),
        ("All pass (pass^k)", lambda row: cells.figure(row["pass_all_k"], QUALITY_FORMS["rate"])),
    ]
    return Table.of("repeats", baseline_first(rows, result), columns)


def comparisons(result: Tables, full: bool) -> Section:
    blocks: list[Block] = []
    for name, frame in (("comparisons", result.comparisons), ("score_comparisons", result.score_comparisons)):
        if not (rows := frame.drop_nulls("verdict").to_dicts()):
            continue
        blocks.append(_tests(name, rows))
        valid = deciding(frame)
        if full or len(valid) <= IN_WORDS:
            in_the_answer = verdicts.LEADING if name == "comparisons" and not full else 0
            blocks += [Bullets(verdicts.outcome_sentences(row)[in_the_answer:]) for row in valid]
        else:
            blocks.append(_power(valid))
    if blocks:
        blocks.insert(0, "The exact sign test counts the instances that an arm won and lost; ties say nothing.")
    return Section("comparisons", "Is one arm better?", blocks)


def _tests(name: str, rows: list[Row]) -> Table:
    def p(value: float | None) -> Cell:
        return Cell("all tied", "unknown") if value is None else cells.p_value(value)

    def difference(row: Row) -> Cell:
        form = cells.difference_form(row)
        spread = "" if row["diff_low"] is None else f" ({form(row['diff_low'])} to {form(row['diff_high'])})"
        return Cell(form(row["diff"]) + spread, "figure", row["diff"])

    columns = [ARM, AGAINST, OVER, ("n", number_of("n")), ("Won", number_of("wins")), ("Lost", number_of("losses"))]
    columns.append(("p", lambda row: p(row["p_value"])))
    if any(row["family"] > 1 for row in rows):
        columns.append(("Holm p", lambda row: p(row["p_holm"])))
    columns.append((f"Difference, {'points' if rows[0]['measure'] == 'resolved' else 'score'}", difference))
    columns.append(("Verdict", lambda row: Cell(VERDICTS[row["verdict"]])))
    return Table.of(name, rows, columns)


def _power(rows: list[Row]) -> Bullets:
    notes = []
    if weak := [row for row in rows if row["discordant"] < row["discordant_needed"]]:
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


def ratios(result: Tables, full: bool) -> Section:
    pairs = ratios_by_pair(result.ratios.filter(pl.col("n").max().over("baseline", "arm") > 0))
    if not pairs:
        unpaired = "The arms share no instance, so they cannot be compared."
        return Section("ratios", "Ratios", [unpaired] if result.arms.height > 1 else [])

    def measure(row: Row) -> Cell:
        return Cell(METRICS[row["metric"]] + (f" ({row['basis']})" if row["basis"] else ""))

    def spread(row: Row) -> Cell:
        return cells.BLANK if row["ratio"] is None else cells.interval(row["low"], row["high"], cells.format_ratio)

    def over_valid(row: Row) -> Cell:
        return cells.ratio_or_bound(pairs[row["baseline"], row["arm"]].get((row["metric"], "valid")))

    rows = [pair[metric, "raw"] for pair in pairs.values() for metric in METRICS]
    columns = [ARM, AGAINST, ("Measure", measure), ("Ratio, raw", cells.ratio_or_bound), ("95% interval", spread)]
    if is_graded(result):
        columns.append(("Ratio, valid", over_valid))
    notes = [Bullets(verdicts.ratio_sentences(row)) for row in rows] if full else [_caveats(result, rows, len(pairs))]
    return Section("ratios", "Ratios", [Table.of("ratios", rows, columns), *notes])


def _caveats(result: Tables, rows: list[Row], pairs: int) -> Bullets:
    """What the short summary has room to say of the ratios."""
    sentences = []
    for row in rows:
        is_unknown = row["ratio"] is None
        is_partly_known = is_unknown and row["arm_known"] and row["baseline_known"]
        if pairs <= IN_WORDS and row["metric"] == "tokens":
            sentences += verdicts.ratio_sentences(row)[0 if is_unknown else 1 :]  # the answer gives a known ratio
        elif pairs <= EXPLAINED and is_partly_known and row["metric"] != "driver_tokens":
            sentences += verdicts.ratio_sentences(row)
    known = result.ratios.drop_nulls("ratio")
    if known["mixed_wall_sources"].any():
        sentences.append(verdicts.MIXED_WALL_SOURCES)
    if known["short_coverage"].any() and pairs > IN_WORDS:
        sentences.append("With so few instances, the intervals are likely too narrow.")
    return Bullets(sentences)


def slices(result: Tables, most: int) -> Section:
    rows = result.slices.filter(denominator="raw")
    if rows.height > most:
        names = listing(rows["name"].unique(maintain_order=True).to_list())
        return Section("slices", "Slices", [f"The slices table has each arm by {names}."])

    def quality(row: Row) -> Cell:
        column = "score" if row["rate"] is None else "rate"
        return cells.figure(row[column], QUALITY_FORMS[column])

    def record(row: Row) -> Cell:
        return cells.BLANK if row["wins"] is None else Cell(f"{row['wins']}/{row['losses']}", "figure", row["wins"])

    def token_ratio(row: Row) -> Cell:
        is_compared = row["baseline"] not in (None, row["arm"])
        return cells.figure(row["tokens_ratio"], cells.format_ratio) if is_compared else cells.BLANK

    columns: list[Column] = [
        ("By", text_of("name")),
        ("Value", lambda row: Cell(row["value"] or "(none)")),
        ARM,
        ("n", number_of("n")),
        ("Quality", quality),
        ("Won/lost", record),
        ("Token ratio", token_ratio),
    ]
    return Section("slices", "Slices", [Table.of("slices", rows.to_dicts(), columns)])
