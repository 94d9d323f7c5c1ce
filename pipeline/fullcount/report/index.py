"""A batch's index: every study and arm in a line, with links to the full reports."""

from collections.abc import Mapping

import polars as pl

from fullcount import summary
from fullcount.report import page, plain
from fullcount.report.contents import without_blank_columns
from fullcount.result import Result
from fullcount.summary import cells
from fullcount.summary.bounds import bounded
from fullcount.summary.document import Cell, Document, Section, Table
from fullcount.summary.findings import SHOWN
from fullcount.summary.render import markdown_text

MOST_ARMS = 20_000


def files(result: Result, folders: Mapping[str, str]) -> dict[str, str]:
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
        "report.md": plain.report(document, []) + f"\n## Full reports\n\n{links}" * bool(links),
        **plain.csv_files(result),
    }


def _arms(result: Result) -> Section:
    key = ["study", "arm"]
    ratios = result.ratios.filter("against_baseline", denominator="raw", metric="tokens")
    arms = (
        result.arms.join(result.studies.select("study", "baseline", "arms"), on="study")
        .join(ratios.select(*key, "ratio", "estimated", "bound_low", "bound_high"), on=key, how="left")
        .join(
            result.comparisons.filter("against_baseline", denominator="valid").select(*key, "verdict"),
            on=key,
            how="left",
        )
        .with_columns(is_baseline=pl.col("arm") == pl.col("baseline"))
        .sort("study", ~pl.col("is_baseline"), "arm")
    )
    rows = [
        [
            *(Cell(arm["study"]), Cell(arm["arm"]), Cell(arm["basis"]), cells.tokens(arm)),
            Cell("baseline" * (arm["arms"] > 1)) if arm["is_baseline"] else bounded(arm),
            *(cells.dollars(arm), cells.resolved(arm, "raw"), cells.resolved(arm, "valid")),
            Cell(SHOWN.get(arm["verdict"], "")),
            Cell(arm["unlogged"] or ""),
        ]
        for arm in arms.head(MOST_ARMS).iter_rows(named=True)
    ]
    headers = [
        "Study",
        "Arm",
        "Basis",
        "Tokens",
        "Token ratio",
        "Dollars",
        "Resolved, raw",
        "Resolved, valid",
        "Difference",
        "Never logged",
    ]
    rest = [f"These are the first {MOST_ARMS:,} rows; tables/arms.csv has all."] * (arms.height > MOST_ARMS)
    return Section("arms", "Arms", [Table("arms", headers, rows), *rest])
