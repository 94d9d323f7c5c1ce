"""A log that was copied while it was being written says nothing that the finished one does not."""

from dataclasses import replace

import polars as pl

from fullcount.read.frames import Stated
from fullcount.stages.counts import has_counts

FILE = ["place", "file"]


def without_earlier_copies(stated: Stated) -> Stated:
    """Drop a file's calls, agents and gaps if a longer log of its agents begins with it and holds all its calls."""
    if not stated.agents["started"].count():
        return stated
    logs = (
        stated.agents.filter("logged")
        .group_by(*FILE, "agent_id", "harness")
        .agg(start=pl.col("started").min(), end=pl.max_horizontal(pl.col("ended").max(), pl.col("started").max()))
    )
    pairs = (
        logs.join(logs, on=["place", "agent_id", "harness", "start"], suffix="_longer", validate="m:m")
        .filter(pl.col("end") < pl.col("end_longer"))
        .select(*FILE, "file_longer")
        .unique()
    )
    if pairs.is_empty():
        return stated
    calls = stated.calls.join(pairs, on="place", how="semi").filter(has_counts)
    held = pl.concat([logs.select(*FILE, id="agent_id"), calls.select(*FILE, id="call_id")])
    lacking = pairs.join(held, on=FILE, validate="m:m").join(
        held.rename({"file": "file_longer"}), on=["place", "file_longer", "id"], how="anti"
    )
    copies = pairs.join(lacking, on=pairs.columns, how="anti")

    def kept(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(copies, on=FILE, how="anti", maintain_order="left")

    return replace(stated, calls=kept(stated.calls), agents=kept(stated.agents), gaps=kept(stated.gaps))
