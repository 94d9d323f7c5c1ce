"""Which files a study or a batch gets, and what goes into each."""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Collection

import polars as pl

from fullcount.report import index, latex, macros, page, plain
from fullcount.report.contents import contents
from fullcount.report.figures import prepare, studio
from fullcount.report.figures.charts import Plate
from fullcount.report.methods import methods
from fullcount.report.paper import paper_tables
from fullcount.result import Result
from fullcount.summary.render import markdown_text

SMALL_BATCH = 8  # a full report takes about a second


def in_full(result: Result, asked: Collection[str]) -> list[str]:
    """The studies that get a report of their own."""
    read = result.studies.filter(pl.col("error").is_null())["study"].to_list()
    return read if len(read) <= SMALL_BATCH else sorted(set(read) & set(asked))


def folders(result: Result) -> dict[str, str]:
    """Each study's folder, with a name that is safe in a path and a link, and distinct whatever the case."""
    if result.studies.height == 1:
        return {result.studies["study"][0]: ""}
    safe = {name: re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:80] for name in result.studies["study"]}
    taken = Counter(slug.lower() for slug in safe.values())
    for name, slug in safe.items():
        if not slug or taken[slug.lower()] > 1:
            safe[name] = f"{slug or 'study'}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return {name: f"studies/{slug}/" for name, slug in safe.items()}


def files(result: Result, chosen: list[str]) -> dict[str, bytes]:
    is_batch, folder_of = result.studies.height > 1, folders(result)
    texts: dict[str, str] = {}
    pictures: dict[str, bytes] = {}
    with contextlib.ExitStack() as stack:
        painter = stack.enter_context(studio.Studio()) if chosen else None
        studies = {folder_of[name]: result.study(name) if is_batch else result for name in chosen}
        plates = {folder: prepare.plates(study) for folder, study in studies.items()}
        if painter:
            painter.start(
                {f"{folder}figures/{plate.name}": plate.chart for folder in plates for plate in plates[folder]}
            )
        pages = {}
        for folder, study in studies.items():
            written, pages[folder] = _study(study, plates[folder], is_batch)
            texts |= {folder + name: text for name, text in written.items()}
        if painter:
            pictures = painter.finish()
    for folder, draft in pages.items():
        svgs = {plate.name: pictures[f"{folder}figures/{plate.name}.svg"] for plate in plates[folder]}
        texts[f"{folder}report.html"] = draft.html(svgs)
    if is_batch:
        texts |= index.files(result, {name: folder_of[name] for name in chosen})
    return {name: text.encode() for name, text in texts.items()} | pictures


def _study(result: Result, plates: list[Plate], in_batch: bool) -> tuple[dict[str, str], page.Page]:
    """Everything that does not wait for the figures."""
    document, paragraph = contents(result), methods(result)
    tables = paper_tables(document, result)
    label = f"{result.name} " * in_batch  # so that one paper can use several studies
    texts = {
        "report.md": plain.report(document, plates),
        "methods.md": markdown_text(paragraph) + "\n",
        "methods.tex": latex.paragraph(paragraph),
        "numbers.tex": macros.numbers(result, label),
        "paper.tex": latex.sample_paper(document, tables, plates),
        **plain.csv_files(result),
    }
    for table in tables:
        texts[f"tables/{table.name}.tex"] = latex.table(table, label)
        texts[f"tables/{table.name}.md"] = plain.captioned(table)
    return texts, page.of_study(result, document, plates, in_batch)
