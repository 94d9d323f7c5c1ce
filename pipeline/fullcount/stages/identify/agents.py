"""Which agents really ran, once the history that forks copied is set aside."""

from dataclasses import replace

import numpy as np
import polars as pl

from fullcount.stages import frames
from fullcount.stages.identify.dedupe import Deduped
from fullcount.stages.identify.link import Linked
from fullcount.stages.keys import look_up, merged, positions
from fullcount_schemas.base import Frame


def without_copied_history(linked: Linked, deduped: Deduped) -> Linked:
    """Drop what a session says on the strength of another session's calls, and the gaps that a call fills."""
    copied = deduped.duplicates.select("session", via_call="call_id")
    gaps = linked.gaps.join(copied, on=["session", "via_call"], how="anti", maintain_order="left")
    if gaps["unless_call"].count():
        filled = deduped.calls.filter(pl.col("call_id").is_in(gaps["unless_call"].drop_nulls().implode()))
        gaps = gaps.join(
            filled.select("study", unless_call="call_id"),
            on=["study", "unless_call"],
            how="anti",
            maintain_order="left",
        )
    # A copied file repeats its gaps.
    same = ["node", "reason", "line", "timestamp"]
    gaps = gaps.filter(pl.col("file") == pl.col("file").min().over(same))
    agents = linked.agents.join(copied, on=["session", "via_call"], how="anti", maintain_order="left")
    return replace(linked, agents=agents, gaps=gaps)


def present_agents(linked: Linked, calls: Frame[frames.Calls]) -> Frame[frames.Agents]:
    """The nodes that still have evidence, with what their rows say together."""
    nodes, finished, logged = linked.nodes, pl.col("finished"), pl.col("logged")

    def together(agents: pl.DataFrame) -> pl.DataFrame:
        return agents.group_by("node").agg(
            pl.col("rework", "duration_s", "end").max(),
            pl.col("unlogged", "line", "start").min(),
            ending=pl.col("ending").sort_by("ended", maintain_order=True).last(ignore_nulls=True),
            logged=logged.any(),
            finished=pl.coalesce(finished.filter(logged).min(), finished.min()),
        )

    spans = linked.agents.with_columns(start="started", end=pl.max_horizontal("ended", "started"))
    described = merged(spans, ["node"], together)
    active = pl.concat([rows["node"] for rows in (described, calls, linked.totals, linked.gaps)])
    parents = positions(nodes.select("place", agent_id="parent_id"), nodes, ["place", "agent_id"])
    present = pl.concat([active, parents.gather(active).drop_nulls(), nodes["session"].gather(active)])
    is_present = pl.Series(np.bincount(present.to_numpy(), minlength=nodes.height) > 0)
    return (
        look_up(nodes.filter(is_present), described, ["node"])
        .with_columns(logged.fill_null(False))
        .with_columns(ending=pl.when((pl.col("ending") != "finished") | finished.fill_null(True)).then("ending"))
    )
