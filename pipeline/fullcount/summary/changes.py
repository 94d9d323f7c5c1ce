"""A diff: a result whose studies are arms, each with its `old` and `new` runs."""

from functools import partial

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import answer, caveats, cells, why
from fullcount.summary.cells import QUALITY_FORMS, Row, plural, text_of
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.findings import VERDICTS
from fullcount.summary.phrases import METRIC_NAMES, capital, named, the_rest
from fullcount.summary.ranking import Ranking
from fullcount_schemas.metrics import METRICS, WHOLES

FAILING = ("regression", "unchecked")  # the kinds of change that fail a diff


def is_diff(result: Tables) -> bool:
    return "flips" in result.sources


def opening(result: Tables, most: int) -> Section:
    """Regressions first, then each arm's figures, then what else changed."""
    found = result.scan("changes").collect()
    worse = found.filter(pl.col("kind").is_in(FAILING))
    regressed, unchecked = (worse.filter(kind=kind)["study"].unique(maintain_order=True).to_list() for kind in FAILING)
    headline = f"{named(regressed)} regressed." if regressed else "No regression is shown"
    headline += "" if regressed else " in the rest." if unchecked else ", though a small one could hide in the noise."
    if unchecked:
        headline = f"{named(unchecked)} could not be checked. {headline}"
    arms = result.studies["study"].to_list()
    findings = [headline, *_by_text(worse.head(most)["study", "detail"].rows(), arms)]
    notes = _by_text(found.filter(~pl.col("kind").is_in(FAILING))["study", "detail"].rows(), arms)
    if len(arms) == 1:
        figures = answer.sentences(Ranking(result))[1:]
        findings = [text for text in findings if text.lower() not in " ".join(figures).lower()]
        _, *rest = answer.answer(result, most).blocks
        return Section("answer", "In short", [Bullets([" ".join(findings), *figures, *notes]), *rest])

    rows, remarks = [], []
    for name in result.studies["study"].head(most):
        study = result.study(name)
        ranking = Ranking(study)
        pair = ranking.pairs["new"]
        rows.append({"study": name, "pair": pair, **ranking.arms})
        if ranking.saver(pair, ranking.metric):
            findings += [f"{name}: {reason}" for reason in why.main_reason(study, pair, ranking.metric)]
        remarks += [(name, text.removesuffix(".")) for text in caveats.opening(study, [pair])]
    blocks: list[Block] = [
        Bullets(findings),
        "Spend is new over old, with 95% intervals. Each arm is tested on its own.",
        _table(rows),
        *the_rest(result.studies.height, most, "the ratios and comparisons tables"),
        Bullets([*notes, *_by_text(remarks, arms[:most])]),
    ]
    return Section("answer", "In short", blocks)


def _by_text(remarks: list[tuple[str, str]], everyone: list[str]) -> list[str]:
    """What holds for several arms is said once."""
    arms: dict[str, list[str]] = {}
    for arm, text in remarks:
        arms.setdefault(text, []).append(arm)
    return [f"{capital(text)}." if names == everyone else f"{named(names)}: {text}." for text, names in arms.items()]


def _table(rows: list[Row]) -> Table:
    def ratio(metric: str, row: Row) -> Cell:
        cell = cells.ratio_with_interval(row["pair"].ratios[metric])
        return cell.bare if METRICS[metric].unit == "s" else cell

    def quality(row: Row) -> Cell:
        test = row["pair"].outcome
        if not test:
            return cells.UNKNOWN
        old, new = (cells.resolved(row[side], "valid").text for side in ("old", "new"))
        if test["measure"] == "score":
            old, new = (QUALITY_FORMS["score"](test[f"{side}_mean"]) for side in ("baseline", "arm"))
        return Cell(f"{old} to {new}", "figure", test["diff"])

    def verdict(row: Row) -> Cell:
        test = row["pair"].outcome
        if not test or test["p_value"] is None:
            return Cell("all tied" if test else "")
        return Cell(f"{VERDICTS[test['verdict']]} ({cells.format_p(test['p_value'])})")

    columns: list[Column] = [("Arm", text_of("study")), ("Outcome, old to new", quality), ("Verdict", verdict)]
    columns += [(capital(METRIC_NAMES[name]), partial(ratio, name)) for name in WHOLES]
    return Table.of("studies", rows, columns)


def flips(result: Tables, most: int) -> Section:
    rows = result.scan("flips").collect().sort("change", maintain_order=True)

    def outcome(side: str, row: Row) -> Cell:
        value, runs = row[f"{side}_outcome"], row[f"{side}_runs"]
        if row["measure"] == "score":
            return cells.figure(value, QUALITY_FORMS["score"])
        return cells.verdict({"resolved": round(value * runs), "runs": runs, "score": None})

    columns: list[Column] = [("Arm", text_of("study")), ("Instance", text_of("instance"))]
    columns += [(side.capitalize(), partial(outcome, side)) for side in ("old", "new")]
    fell = rows.filter(pl.col("change") < 0).height
    blocks: list[Block] = [
        f"The outcome fell on {plural(fell, 'instance')}, and rose on {rows.height - fell:,}.",
        Table.of("flips", rows.head(most).to_dicts(), columns),
        *the_rest(rows.height, most, "the flips table"),
    ]
    return Section("flips", "Instances that flipped", blocks if rows.height else [])
