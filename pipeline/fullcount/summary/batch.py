"""A batch: its studies side by side, never added together."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.summary import answer, cells
from fullcount.summary.cells import number_of, text_of
from fullcount.summary.document import Block, Bullets, Section, Table
from fullcount.summary.phrases import the_rest, unlogged
from fullcount.summary.ranking import Ranking


def sections(result: Tables, most: int, in_words: int) -> list[Section]:
    """Up to `in_words` studies each get the first sentence of their own answer."""
    read = result.studies.filter(pl.col("error").is_null())
    columns = [
        ("Study", text_of("study")),
        ("Arms", number_of("arms")),
        ("Runs", number_of("runs")),
        ("Basis", text_of("basis")),
        ("Tokens", lambda study: cells.tokens(study).bare),
        ("Dollars", cells.dollars),
    ]
    notes = "Studies are separate measurements, and are not added together."
    if names := unlogged(result):
        notes += f" Never logged, so not counted: {names}."
    listed: list[Block] = [
        Table.of("studies", read.head(most).iter_rows(named=True), columns),
        *the_rest(read.height, most, "the studies table"),
        notes,
    ]
    answers = [
        f"{name}: {answer.sentences(Ranking(result.study(name)))[0]}"
        for name in (read["study"] if read.height <= in_words else ())
    ]
    errors = [f"{study}: {error}" for study, error in result.studies.drop_nulls("error")["study", "error"].iter_rows()]
    return [
        Section("answer", "In short", [Bullets(answers)]),
        Section("index", "Studies", listed),
        Section("errors", "Could not be read", [Bullets(errors)]),
    ]
