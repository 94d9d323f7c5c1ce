"""The sections that compare arms: outcomes, tests, ratios and slices."""

from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import cells, verdicts
from fullcount.summary.cells import QUALITY_FORMS, Row, listing, number_of, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.pairs import (
    baseline_first,
    by_denominator,
    deciding,
    fair_denominator,
    has_invalid_runs,
    main_metric,
    naming,
    pairs_of,
)
from fullcount.summary.phrases import METRIC_NAMES, capital, named
from fullcount.summary.spending import ARM
from fullcount_schemas.metrics import METRICS

QUALITIES = {"rate": "Resolve rate", "score": "Mean score"}
VERDICTS = {"better": "better", "worse": "worse", "undecided": "not settled"}
IN_WORDS = 2  # with more comparisons than this, only the full summary puts each into words


def outcomes(result: Tables, most: int) -> Section:
    rates, over = by_denominator(result.rates.filter(pl.coalesce("rate", "score").is_not_null()), result)
    columns = [ARM, *over, ("Instances", number_of("n"))]
    for quality in QUALITIES:
        if rates[quality].count():
            columns += _quality_columns(quality)
    blocks: list[Block] = [Table.of("rates", baseline_first(rates, result), columns)]
    if rates.filter((pl.col("rate") - pl.col("resolved") / pl.col("runs")).abs() > 5e-4).height:
        blocks.append(
            "Each instance weighs the same here, however many attempts it has, so a rate can differ from the share of"
            " runs resolved."
        )
    if rates["short_coverage"].any() and not result.ratios["short_coverage"].any():  # or the opening says it
        blocks.append("Intervals that rest on few instances can be too narrow.")
    blocks.append(_repeats(result))
    if result.arms.height > 2:
        blocks += _frontiers(result, most)
    return Section("outcomes", "Outcomes", blocks)


def _frontiers(result: Tables, most: int) -> list[str]:
    """Metrics with the same frontier share a sentence."""
    found: dict[tuple[str, str], list[str]] = {}
    over = fair_denominator(result)
    for rows in result.frontier.filter(pl.col("n") > 0, denominator=over).partition_by("metric"):
        unknown = rows.filter(pl.col("on_frontier_estimate").is_null())["arm"].to_list()
        going_by = "As estimated" if rows["spend"].null_count() else "As observed"
        who = f"Leaving aside {named(unknown)}, whose spend is unknown, none" if unknown else f"{going_by}, no arm"
        if rows["on_frontier_estimate"].count() > 1:
            names = listing(rows.filter("on_frontier_estimate")["arm"].to_list(), most)
            found.setdefault((who, names), []).append(METRIC_NAMES[rows["metric"][0]])
    end = " over valid runs." if over == "valid" else "."
    return [f"{who} beats {names} on both quality and {' or '.join(on)}{end}" for (who, names), on in found.items()]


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
        rows, over = by_denominator(frame.drop_nulls("verdict"), result)
        if rows.is_empty():
            continue
        blocks.append(tests(name, rows.to_dicts(), [*naming(result), *over]))
        valid = deciding(frame)
        if len(valid) == 1 and name == "comparisons" and result.arms.height == 2:  # the opening has its verdict
            blocks.append(Bullets(verdicts.qualifications(valid[0])))
        elif full or len(valid) <= IN_WORDS:
            blocks += [
                Bullets([f"{verdicts.record(r)}.", verdicts.verdict(r), *verdicts.qualifications(r)]) for r in valid
            ]
        else:
            blocks.append(_power(valid))
    if blocks:
        repeats = " Attempts are averaged within an instance." if result.comparisons["repeated"].any() else ""
        blocks.insert(
            0, f"The exact sign test counts the instances that an arm won and lost{_against(result)}.{repeats}"
        )
    return Section("comparisons", "Is one arm better?", blocks)


def _against(result: Tables) -> str:
    return "" if result.studies["all_pairs"][0] else f" against {result.studies['baseline'][0]}"


def tests(name: str, rows: list[Row], naming: list[Column]) -> Table:
    def p(column: str, row: Row) -> Cell:
        if row["verdict"] is None:
            return cells.UNKNOWN
        return Cell("all tied", "unknown") if row[column] is None else cells.p_value(row[column])

    columns = [*naming, ("n", number_of("n")), ("Won", number_of("wins")), ("Lost", number_of("losses"))]
    columns.append(("p", partial(p, "p_value")))
    columns.append(
        ("Holm p", partial(p, "p_holm")) if any(row["family"] > 1 for row in rows) else ("Mid-p", partial(p, "mid_p"))
    )
    columns.append((f"Difference in {'score' if rows[0]['measure'] == 'score' else 'points resolved'}", _difference))
    columns.append(("Verdict", lambda row: Cell(VERDICTS.get(row["verdict"]) or row["reason"])))
    return Table.of(name, rows, columns)


def _difference(row: Row) -> Cell:
    form = cells.difference_form(row)
    spread = "" if row["diff_low"] is None else cells.interval(row["diff_low"], row["diff_high"], form).text
    return cells.UNKNOWN if row["diff"] is None else Cell.of(row["diff"], form(row["diff"]), note=spread)


def _power(rows: list[Row]) -> Bullets:
    notes = []
    if weak := [row for row in rows if row["discordant"] < row["discordant_needed"]]:
        needed = min(row["discordant_needed"] for row in weak)
        notes.append(
            f"{plural(len(weak), 'comparison')} of {len(rows):,} could not have shown a difference:"
            f" that takes at least {needed} instances won or lost."
        )
    if needed_sizes := [row["n_needed"] for row in rows if row["n_needed"]]:
        notes.append(f"Detecting a difference of {rows[0]['detect']:g} takes up to {max(needed_sizes):,} instances.")
    return Bullets(notes)


def ratios(result: Tables, full: bool) -> Section:
    pairs = pairs_of(result)
    shown = {name for pair in pairs for name in pair.metrics()}
    rows = [vars(pair) | {"denominator": "raw"} for pair in pairs]
    over: list[Column] = []
    if has_invalid_runs(result):
        over = [("Over", text_of("denominator"))]
        valid = [row | {"denominator": "valid", "ratios": row["valid_ratios"]} for row in rows]
        rows = [row for both in zip(rows, valid, strict=True) for row in both if row["ratios"]]

    def ratio(metric: str, row: Row) -> Cell:
        return cells.ratio_with_interval(row["ratios"].get(metric))

    columns = [(capital(METRIC_NAMES[name]), partial(ratio, name)) for name in METRICS if name in shown]
    blocks: list[Block] = []
    if columns:
        lead = f"Ratios of totals{_against(result)}, over shared instances, with 95% intervals."
        blocks += [lead, Table.of("ratios", rows, [*naming(result), *over, *columns])]
    metric = main_metric(pairs)
    for pair in pairs if full or len(pairs) <= IN_WORDS else ():
        partly_known = (
            row
            for name, row in pair.ratios.items()
            if name != metric and METRICS[name].part_of is None and row["arm_known"] and row["baseline_known"]
        )
        more = [sentence for row in partly_known for sentence in verdicts.incomplete_ratio(row)]
        row = pair.ratios[metric]
        texts = verdicts.ratio_sentences(row)
        said = texts[:1] if row["ratio"] is not None else verdicts.incomplete_ratio(row)
        is_opened = len(pairs) == 1 and pair.ratio(metric).value is not None  # the opening has these
        blocks.append(Bullets([text for text in (*texts, *more) if not (is_opened and text in said)]))
    return Section("ratios", "Ratios", blocks)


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

    def ratio(column: str, is_certain: bool, row: Row) -> Cell:
        if row["baseline"] in (None, row["arm"]):
            return cells.BLANK
        is_exact = row[column] is not None and is_certain
        return cells.figure(row[f"{column}_estimate"], cells.format_ratio, "" if is_exact else "≈")

    columns: list[Column] = [
        ("By", text_of("name")),
        ("Value", lambda row: Cell(row["value"] or "(none)")),
        ARM,
        ("n", number_of("n")),
        (QUALITIES["rate" if rows["rate"].count() else "score"], quality),
        ("Won/lost", record),
        ("Token ratio", partial(ratio, "tokens_ratio", True)),
        ("Dollar ratio", partial(ratio, "cost_ratio", not result.ratios["estimated"].any())),
    ]
    return Section("slices", "Slices", [Table.of("slices", rows.to_dicts(), columns)])
