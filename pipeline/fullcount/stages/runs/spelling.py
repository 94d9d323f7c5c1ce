"""One name for an arm or instance that people typed, or spreadsheets saved, in several ways."""

import polars as pl

from fullcount.stages.joins import LOOK_UP, MATCH


def plain_number(label: str) -> pl.Expr:
    return pl.col(label).str.replace(r"^0*(\d+?)(\.0+)?$", "${1}")


def plain_numbers(labels: pl.Series) -> pl.Series:
    distinct = labels.drop_nulls().unique()
    plain = distinct.to_frame().select(plain_number(labels.name)).to_series()
    return labels if plain.equals(distinct) else labels.replace(distinct, plain)


def respell(mentions: pl.DataFrame) -> pl.DataFrame:
    """`SOLO` and `solo.` are `solo`, and `7` is `007`, unless one source has a run under each spelling.

    `table` is the file of a row that was typed, and null for what logs and folders say.
    """
    for key, other in (("arm", "instance"), ("instance", "arm")):
        plain = plain_number(key).str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
        names = mentions.select("study", key).drop_nulls().unique().with_columns(plain=plain)
        names = names.filter(pl.struct("study", "plain").is_duplicated())
        if names.is_empty():
            continue
        alike = ["study", "plain"]
        uses = mentions.join(names, on=["study", key], **MATCH)
        side_by_side = uses.filter(pl.col(key).n_unique().over(*alike, "table", other, "attempt", "try_label") > 1)
        digits = pl.col(key).str.extract(r"^(\d+)$").str.len_bytes().fill_null(0)
        best = (
            uses.join(side_by_side, on=alike, how="anti")
            .group_by(*alike, key)
            .agg(logged=pl.col("table").is_null().any(), creates=pl.col("creates").any(), uses=pl.len())
            .sort("logged", "creates", digits, "uses", key, descending=True)
            .unique(alike, keep="first")
            .select(*alike, spelling=key)
        )
        spellings = names.join(best, on=alike, **MATCH).drop("plain")
        mentions = mentions.join(spellings, on=["study", key], **LOOK_UP)
        mentions = mentions.with_columns(pl.coalesce("spelling", key).alias(key)).drop("spelling")
    return mentions
