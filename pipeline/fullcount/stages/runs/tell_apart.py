"""Keep apart the runs that different files gave the same name, which no reader can see from one file."""

import polars as pl

from fullcount.stages.joins import LOOK_UP


def tell_apart(sessions: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    """Qualify what sessions say of their run, by `variant`, `suite` and `batch`. What a path says stands."""
    path = places[sessions["place"]]

    def unless_placed(qualifier: str, key: str) -> pl.Expr:
        return pl.when(pl.lit(path[key]).is_null()).then(qualifier).alias(qualifier)

    sessions = sessions.with_columns(
        unless_placed("variant", "arm"), unless_placed("suite", "instance"), unless_placed("batch", "attempt")
    )
    if sessions["variant"].count():
        sessions = _split_arms(sessions)
    if sessions["suite"].count():
        clash = (pl.col("suite").drop_nulls().n_unique() > 1).over("study", "instance").any().over("study")
        qualified = pl.concat_str("suite", "instance", separator="/", ignore_nulls=True)
        sessions = sessions.with_columns(
            instance=pl.when(clash & pl.col("suite").is_not_null()).then(qualified).otherwise("instance")
        )
    if sessions["batch"].count():
        keys = (pl.coalesce(pl.lit(path[key]), key).alias(f"run_{key}") for key in ("arm", "instance", "try_label"))
        sessions = _number_batches(sessions.with_columns(keys)).drop("run_arm", "run_instance", "run_try_label")
    return sessions


def _split_arms(sessions: pl.DataFrame) -> pl.DataFrame:
    """An arm with several set-ups becomes one arm for each, named by the parts that differ."""
    arm = ["study", "arm"]
    names = (
        sessions.select(*arm, "variant")
        .drop_nulls("variant")
        .unique(maintain_order=True)
        .with_columns(part=pl.col("variant").str.split("\n"))
        .with_columns(position=pl.int_ranges(pl.col("part").list.len()))
        .explode("part", "position")
        .filter(pl.col("part").n_unique().over(*arm, "position") > 1, pl.col("part") != "")
        .group_by(*arm, "variant")
        .agg(suffix=pl.col("part").str.join("/"))
    )
    return (
        sessions.join(names, on=[*arm, "variant"], nulls_equal=True, **LOOK_UP)
        .with_columns(arm=pl.coalesce(pl.format("{}/{}", "arm", "suffix"), "arm", "suffix"))
        .drop("suffix")
    )


def _number_batches(sessions: pl.DataFrame) -> pl.DataFrame:
    """A later batch's attempts follow an earlier one's. A session with no batch goes with the first."""
    pair = ["study", "run_arm", "run_instance", "run_try_label"]
    number = pl.col("attempt").cast(pl.Int64, strict=False).fill_null(1)
    offsets = (
        sessions.drop_nulls(["batch", "run_instance"])
        .group_by(*pair, "batch")
        .agg(size=number.max())
        .filter(pl.len().over(pair) > 1)
        .sort("batch")
        .select(*pair, "batch", offset=(pl.col("size").cum_sum() - pl.col("size")).over(pair))
    )
    joined = sessions.join(offsets, on=[*pair, "batch"], nulls_equal=True, **LOOK_UP)
    first = pl.when(pl.col("offset").is_not_null().any().over(pair)).then(pl.lit("1"))
    attempt = pl.coalesce((number + pl.col("offset")).cast(pl.String), "attempt", first)
    return joined.with_columns(attempt=attempt).drop("offset")
