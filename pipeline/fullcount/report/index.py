"""A batch's index: every study and arm in a line, with links to the full reports."""

from collections.abc import Mapping

import polars as pl

from fullcount import summary
from fullcount.analysis.tables import Tables
from fullcount.report import page, plain
from fullcount.report.contents import without_blank_columns
from fullcount.summary import cells
from fullcount.summary.cells import Row, text_of
from fullcount.summary.document import Cell, Column, Document, Section, Table
from fullcount.summary.findings import VERDICTS
from fullcount.summary.phrases import the_rest
from fullcount.summary.render import markdown_text
from fullcount.summary.spending import ARM

MOST_ARMS = 20_000


def files(result: Tables, folders: Mapping[str, str]) -> dict[str, str]:
    """`folders` has the folder of each study with a full report."""
    document = summary.describe(result, full=True)
    listing, *others = document.sections
    if len(folders) < result.studies["error"].null_count():
        hint = "A batch of this size gets full reports on request: fullcount report RESULT --study NAME, or --all."
        listing = Section(listing.name, listing.title, [hint, *listing.blocks])
    document = Document(document.title, [listing, without_blank_columns(_arms(result)), *others])
    links = "".join(f"- [{markdown_text(name)}]({folder}report.md)\n" for name, folder in folders.items())
    return {
        "report.html": page.of_batch(document, {name: f"{folder}report.html" for name, folder in folders.items()}),
        "report.md": plain.report(document, []) + (f"\n## Full reports\n\n{links}" if links else ""),
        **plain.csv_files(result),
    }


def _arms(result: Tables) -> Section:
    key = ["study", "arm"]
    ratios = result.ratios.filter("against_baseline", denominator="raw", metric="tokens")
    verdicts = result.comparisons.filter("against_baseline", denominator="valid").select(*key, "verdict")
    arms = (
        result.arms.join(result.studies.select("study", "baseline", "arms"), on="study")
        .join(
            ratios.select(*key, "ratio", "estimate", "estimate_left_out", "estimated", "bound_low", "bound_high"),
            on=key,
            how="left",
        )
        .join(verdicts, on=key, how="left")
        .with_columns(is_baseline=pl.col("arm") == pl.col("baseline"))
        .sort("study", ~pl.col("is_baseline"), "arm")
    )
    columns: list[Column] = [
        ("Study", text_of("study")),
        ARM,
        ("Basis", text_of("basis")),
        ("Tokens", cells.tokens),
        ("Token ratio", _token_ratio),
        ("Dollars", cells.dollars),
        ("Resolved", lambda arm: cells.resolved(arm, "raw")),
        ("Difference", lambda arm: Cell(VERDICTS.get(arm["verdict"], ""))),
        ("Never logged", lambda arm: Cell(arm["unlogged"] or "")),
    ]
    table = Table.of("arms", arms.head(MOST_ARMS).iter_rows(named=True), columns)
    return Section("arms", "Arms", [table, *the_rest(arms.height, MOST_ARMS, "tables/arms.csv")])


def _token_ratio(arm: Row) -> Cell:
    if arm["is_baseline"]:
        return Cell("baseline") if arm["arms"] > 1 else cells.BLANK
    return cells.ratio_or_bound(arm)
