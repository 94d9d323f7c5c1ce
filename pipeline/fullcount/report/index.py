"""A batch's index: every study and arm in a line, with links to the full reports."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import page, plain
from fullcount.summary import cells
from fullcount.summary.cells import Row, text_of
from fullcount.summary.document import Block, Cell, Column, Document, Section, Table
from fullcount.summary.findings import VERDICTS
from fullcount.summary.pairs import has_invalid_runs
from fullcount.summary.phrases import METRIC_NAMES, the_rest
from fullcount.summary.render import markdown_text
from fullcount.summary.spending import ARM, arm_tokens
from fullcount_schemas.metrics import WHOLES

MOST_ARMS = 20_000


def files(result: Tables, folders: Mapping[str, str]) -> dict[str, str]:
    """`folders` has the folder of each study with a full report."""
    document = summary.describe(result, full=True)
    sections = [*document.sections, _arms(result)]
    if len(folders) < result.studies["error"].null_count():
        hint = "A batch of this size gets full reports on request: fullcount report RESULT --study NAME, or --all."
        sections[0] = replace(sections[0], blocks=[hint, *sections[0].blocks])
    document = Document(document.title, sections)
    links = "".join(f"- [{markdown_text(name)}]({folder}report.md)\n" for name, folder in folders.items())
    return {
        "report.html": page.of_batch(document, {name: f"{folder}report.html" for name, folder in folders.items()}),
        "report.md": plain.report(document, []) + (f"\n## Full reports\n\n{links}" if links else ""),
    }


def _arms(result: Tables) -> Section:
    baselines = dict(result.studies["study", "baseline"].iter_rows())
    arms = result.arms.sort("study", pl.col("arm") != pl.col("study").replace_strict(baselines), "arm").head(MOST_ARMS)
    key = ["study", "arm"]
    against = result.ratios.filter("against_baseline", pl.col("metric").is_in(WHOLES), denominator="raw")
    ratios = {
        (row["study"], row["arm"], row["metric"]): row for row in against.join(arms, on=key, how="semi").to_dicts()
    }
    tests = result.comparisons.filter("against_baseline", denominator="valid")[*key, "verdict"]
    verdicts = {(study, arm): verdict for study, arm, verdict in tests.iter_rows()}

    def ratio(metric: str, arm: Row) -> Cell:
        row = ratios.get((arm["study"], arm["arm"], metric))
        return cells.ratio_with_interval(row) if row else cells.BLANK

    def verdict(arm: Row) -> Cell:
        return Cell(VERDICTS.get(verdicts.get((arm["study"], arm["arm"]), ""), ""))

    def resolved(denominator: str, arm: Row) -> Cell:
        return cells.UNKNOWN if arm["resolved_raw"] is None else cells.resolved(arm, denominator)

    over = {"raw": ", raw", "valid": ", valid"} if has_invalid_runs(result) else {"raw": ""}
    columns: list[Column] = [
        ("Study", text_of("study")),
        ARM,
        *((f"Resolved{label}", partial(resolved, denominator)) for denominator, label in over.items()),
        ("Outcome against baseline", verdict),
        ("Basis", text_of("basis")),
        ("Tokens", arm_tokens),
        ("Dollars", cells.dollars),
        *((f"Ratio of {METRIC_NAMES[name]}", partial(ratio, name)) for name in WHOLES),
        ("Never logged", lambda arm: Cell(arm["unlogged"] or "")),
    ]
    blocks: list[Block] = [
        "Each study's first arm is its baseline. Ratios to it have their 95% intervals.",
        Table.of("arms", arms.iter_rows(named=True), columns).informative(),
        *the_rest(result.arms.height, MOST_ARMS, "tables/arms.csv"),
    ]
    return Section("arms", "Arms", blocks)
