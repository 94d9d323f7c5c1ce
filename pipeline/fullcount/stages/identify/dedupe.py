"""One row per real call, across lines, files, forks and resumes."""

from dataclasses import dataclass

import polars as pl

from fullcount.stages import frames
from fullcount.stages.counts import KINDS, complete, has_counts, known
from fullcount.stages.joins import MATCH
from fullcount_schemas.base import Frame

CALL = ["study", "call_id"]
LISTS = ("tools", "result_bytes")  # a copy may hold only the first of a call's blocks
USAGE = (
    *KINDS,
    *("output_floor", "cache_write_1h_tokens", "reasoning_tokens", "unsplit_tokens", "unsplit_basis"),
    *("may_hold_cache", "web_searches", "mode", "provider_usage", "writer", "doubt", "file", "line"),
)


@dataclass(frozen=True)
class Deduped:
    calls: Frame[frames.Calls]
    duplicates: Frame[frames.Duplicates]
    problems: Frame[frames.Problems]


def dedupe(calls: Frame[frames.LinkedCalls], nodes: Frame[frames.Nodes]) -> Deduped:
    calls = calls.with_columns(naive_tokens=pl.coalesce("naive_tokens", known("total")))
    calls = _with_originals(calls, nodes)
    # Hashes only pick the candidates, so the common case of no repeats never sorts or groups strings.
    maybe_repeated = calls.select((pl.col("call_id").hash() ^ pl.col("study").hash(1)).is_duplicated()).to_series()
    ranked = _rank(calls.filter(maybe_repeated), nodes)
    best = (
        ranked.with_columns(prompt_known=complete("processed"), all_known=complete("total"))
        .sort(
            pl.col("doubt").is_null() & has_counts,
            "all_known",
            "prompt_known",
            pl.col("session").eq(pl.col("owner")) & pl.col("role").eq(pl.col("role").first().over(CALL)),
            known("total"),
            descending=True,
            maintain_order=True,
        )
        .unique(CALL, keep="first")
        .select(*CALL, *USAGE)
    )
    merged = (
        ranked.group_by(CALL, maintain_order=True)
        .agg(
            pl.exclude(*USAGE, "records", "naive_tokens", "cut", "owner", "reply_bytes", *LISTS).first(
                ignore_nulls=True
            ),
            pl.col("reply_bytes").max(),
            *(pl.col(name).sort_by(pl.col(name).str.len_bytes()).last() for name in LISTS),
            pl.col("records", "naive_tokens").sum(),
            (pl.col("cut") & (has_counts | ~has_counts.any())).any(),  # a record with no counts cannot void another's
        )
        .join(best, on=CALL, **MATCH)
    )
    # One copy may show that the stream was cut while another shows its placeholder as final.
    merged = merged.with_columns(
        output_floor=pl.when("cut").then(pl.coalesce("output_tokens", "output_floor")).otherwise("output_floor"),
        output_tokens=pl.when(~pl.col("cut")).then("output_tokens"),
    )
    duplicates = ranked.filter(pl.col("session") != pl.col("owner"))
    return Deduped(
        calls=pl.concat([calls.filter(~maybe_repeated), merged.select(calls.columns)], rechunk=True),
        duplicates=duplicates.select("study", "call_id", "session", "owner", "copy", "file", "line"),
        problems=_disagreements(ranked),
    )


def _with_originals(calls: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Give a copy's origin a record of it too: if that log lost the call, its total still holds it."""
    if not calls["origin"].count():
        return calls
    origins = nodes.filter("has_log").select("place", origin="agent_id", origin_node="node", origin_session="session")
    copies = calls.drop_nulls("origin").join(origins, on=["place", "origin"], **MATCH)
    originals = copies.with_columns(
        node="origin_node", session="origin_session", agent_id="origin", copy=False, records=0, naive_tokens=0
    ).join(calls, on=["session", "call_id"], how="anti")
    return pl.concat([calls, originals.select(calls.columns).cast(calls.schema)])


def _rank(repeated: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """Each call's records, its owner's first: an original, a driver's, the earliest, in the session opened first."""
    logged_agents = pl.col("has_log").sum().over("session").cast(pl.Int64)
    sessions = nodes.select("opened", "agent_id", size=logged_agents)[repeated["session"]]
    ranked = repeated.sort(
        "copy",
        pl.col("role") != "driver",
        "timestamp",
        pl.lit(sessions["opened"]),
        pl.lit(-sessions["size"]),
        pl.lit(sessions["agent_id"]),
        "place",
        "file",
        "line",
        nulls_last=True,
    )
    prompt = pl.when(complete("processed")).then(known("processed"))
    reused = pl.col("reusable_id") & (prompt != prompt.first(ignore_nulls=True).over(CALL))
    call_id = pl.when(reused).then(pl.format("{}:{}", "call_id", prompt)).otherwise("call_id")
    return ranked.with_columns(call_id=call_id).with_columns(owner=pl.col("session").first().over(CALL))


def _disagreements(ranked: pl.DataFrame) -> pl.DataFrame:
    final = ranked.filter(complete("total")).select(*CALL, "file", "line", size=known("total"))
    first = final.unique(CALL, keep="first", maintain_order=True)
    return (
        final.join(first, on=CALL, suffix="_first", **MATCH)
        .filter(pl.col("size") != pl.col("size_first"))
        .select(
            "study",
            "file",
            "line",
            kind=pl.lit("disagreement"),
            detail=pl.format("call {} has {} tokens here and {} in {}", "call_id", "size", "size_first", "file_first"),
        )
    )
