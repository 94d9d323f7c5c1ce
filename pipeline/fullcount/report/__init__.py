"""Reports: a result's tables rendered for browsers, papers and spreadsheets."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from fullcount.storage.content import Content

if TYPE_CHECKING:
    from fullcount.analysis.tables import Tables
    from fullcount.report.figures.process import DrawingProcess

SMALL_BATCH = 8  # a full report takes about half a second


@contextmanager
def renderer(studies: int) -> Iterator[Callable[["Tables", Mapping[str, Content]], dict[str, bytes]]]:
    """`render`, with the process that draws started now, so that it loads matplotlib while the tables are made."""
    from fullcount.report.figures.process import DrawingProcess

    with DrawingProcess() if studies <= SMALL_BATCH else nullcontext() as drawing:
        yield partial(render, drawing=drawing)


def render(
    result: "Tables",
    tables: Mapping[str, Content],
    studies: Collection[str] = (),
    drawing: "DrawingProcess | None" = None,
) -> dict[str, bytes]:
    """Every report file by its relative name. `tables` are the result's Parquet files, for the manifest.

    A large batch gets an index, and full reports only for `studies`.
    """
    # Imported here: the process that draws imports this package too, and it loads matplotlib while we load the rest.
    from fullcount.report.figures.process import DrawingProcess

    read = [name for name, error in result.studies["study", "error"].iter_rows() if error is None]
    chosen = read if len(read) <= SMALL_BATCH else sorted(set(read) & set(studies))
    with ExitStack() as stack:
        if chosen and drawing is None:
            drawing = stack.enter_context(DrawingProcess())
        from fullcount.report import bundle, manifest

        files = bundle.of_studies(result, chosen, drawing) if drawing else {}
    if result.studies.height > 1:
        files |= bundle.of_batch(result, chosen)
    return dict(sorted(files.items())) | {manifest.NAME: manifest.of(result, tables, files, chosen).encode()}
