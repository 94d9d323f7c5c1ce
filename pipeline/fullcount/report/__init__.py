"""Reports: a result's tables rendered for browsers, papers and spreadsheets."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fullcount.result import Result


def render(result: "Result", tables: Mapping[str, bytes], studies: Collection[str] = ()) -> dict[str, bytes]:
    """Every report file by its relative name. `tables` are the result's Parquet files, for the manifest.

    A large batch gets an index, and full reports only for `studies`.
    """
    # Imported here because the process that draws the figures imports this package too, and needs no Polars.
    from fullcount.report import bundle, manifest

    chosen = bundle.in_full(result, studies)
    files = bundle.files(result, chosen)
    return dict(sorted(files.items())) | {manifest.NAME: manifest.of(result, tables, files, chosen).encode()}
