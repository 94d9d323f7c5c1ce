"""Which files a study or a batch gets, and what goes into each."""

import hashlib
import re
from collections import Counter

from fullcount.analysis.tables import Tables
from fullcount.report import booktabs, index, latex, macros, page, plain
from fullcount.report.contents import contents
from fullcount.report.figures import prepare
from fullcount.report.figures.charts import Captioned
from fullcount.report.figures.process import DrawingProcess
from fullcount.report.methods import methods
from fullcount.report.paper import paper_tables
from fullcount.summary.render import markdown_text


def folders(result: Tables) -> dict[str, str]:
    """Each study's folder, with a name that is safe in a path and a link, and distinct whatever the case."""
    if result.studies.height == 1:
        return {result.studies["study"][0]: ""}
    safe = {name: re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:80] for name in result.studies["study"]}
    taken = Counter(slug.lower() for slug in safe.values())
    for name, slug in safe.items():
        if not slug or taken[slug.lower()] > 1:
            safe[name] = f"{slug or 'study'}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return {name: f"studies/{slug}/" for name, slug in safe.items()}


def of_studies(result: Tables, chosen: list[str], drawing: DrawingProcess) -> dict[str, bytes]:
    """A full report for each of the `chosen` studies."""
    is_batch, folder_of = result.studies.height > 1, folders(result)
    studies = {folder_of[name]: result.study(name) if is_batch else result for name in chosen}
    figures = {folder: prepare.figures(study) for folder, study in studies.items()}
    drawing.start({f"{folder}figures/{figure.name}": figure.chart for folder in figures for figure in figures[folder]})

    texts: dict[str, str] = {}
    tables: dict[str, bytes] = {}
    pages = {}
    for folder, study in studies.items():
        written, pages[folder] = _study(study, figures[folder], is_batch)
        texts |= {folder + name: text for name, text in written.items()}
        tables |= {folder + name: data for name, data in plain.csv_files(study).items()}
    pictures = drawing.finish()
    for folder, draft in pages.items():
        svgs = {figure.name: pictures[f"{folder}figures/{figure.name}.svg"] for figure in figures[folder]}
        texts[f"{folder}report.html"] = page.with_pictures(draft, svgs)
    return {name: text.encode() for name, text in texts.items()} | tables | pictures


def of_batch(result: Tables, chosen: list[str]) -> dict[str, bytes]:
    folder_of = folders(result)
    texts = index.files(result, {name: folder_of[name] for name in chosen})
    return {name: text.encode() for name, text in texts.items()} | plain.csv_files(result)


def _study(result: Tables, figures: list[Captioned], in_batch: bool) -> tuple[dict[str, str], str]:
    """Everything that does not wait for the figures."""
    document, paragraph = contents(result), methods(result)
    tables = paper_tables(document, result)
    label = f"{result.name} " if in_batch else ""  # so that one paper can use several studies
    texts = {
        "report.md": plain.report(document, figures),
        "methods.md": markdown_text(paragraph) + "\n",
        "methods.tex": latex.paragraph(paragraph),
        "numbers.tex": macros.numbers(result, label),
        "paper.tex": latex.sample_paper(document, tables, figures),
    }
    for table in tables:
        texts[f"tables/{table.name}.tex"] = booktabs.table(table, label)
        texts[f"tables/{table.name}.md"] = plain.captioned(table)
    return texts, page.of_study(result, document, figures, in_batch)
