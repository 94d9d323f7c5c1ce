"""Join the logs of bare calls, such as a gateway's, to the harnesses' own logs, as `matching` pairs them.

A call that both hold becomes a copy of the harness's, and `dedupe` then counts it once. A session that no harness
logged stays as the gateway saw it. Each session that a guess touches gets a gap.
"""

from dataclasses import replace

import polars as pl

from fullcount import formats
from fullcount.formats.kit import writers
from fullcount.formats.kit.gaps import LATE_START
from fullcount.read.frames import Stated
from fullcount.stages import frames
from fullcount.stages.counts import complete, has_counts
from fullcount.stages.identify.link import IDENTITY, Linked, link
from fullcount.stages.identify.matching import CALL, LOG_CALL, among, match, matched
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount_schemas.base import Frame

KINDS = ("calls", "agents", "totals", "gaps")
AS_GIVEN = pl.col("entry_role").alias("given_role")  # `link` uses the column up
GAP = ("study", *IDENTITY, "session", "harness", "given_role", "file", "line", "timestamp")
LOST_RECORDS = ("unreadable line", LATE_START)
GUESSED = "no id shows which of the gateway's calls the harness logged too"
alone = pl.col("host").is_null()


def join_relayed(stated: Stated, members: Frame[frames.Members]) -> Stated:
    is_relayed = pl.col("harness").is_in(formats.RELAYS).fill_null(False)
    if not stated.agents.select(is_relayed.any()).item():
        return stated
    own, seen = (
        replace(stated, **{kind: getattr(stated, kind).filter(side).with_columns(AS_GIVEN) for kind in KINDS})
        for side in (~is_relayed, is_relayed)
    )
    logs, relay = link(own), _across_files(link(seen))
    calls, hosts = match(relay, logs, members)
    spare = calls.filter(~matched).unique(CALL, maintain_order=True)
    strays = spare.filter(alone, among("session", calls.filter(matched)["session"]))
    own, lacked_side_calls = _made_good(own, logs, calls, _covered(logs, relay, calls, hosts))

    agents = _agents(relay, logs, calls, hosts)
    agents = agents.with_columns(role=pl.when(among("session", strays["session"])).then(pl.lit("unattributed")))
    gaps = _stacked_gaps(relay.gaps, _lost_children(spare.filter(alone), relay, logs, members), _guesses(calls))
    # What the gateway's log lost is in the host's, or is named there as unlogged.
    stands = pl.when(alone).then(among("session", agents["session"])).otherwise(~pl.col("reason").is_in(LOST_RECORDS))
    gaps = _moved(gaps.join(hosts, on="session", **LOOK_UP).filter(stands))
    in_logs = _guesses(calls.filter(matched, alone).with_columns(_as_logged(*IDENTITY, "session")))

    may_count_twice = ~matched & pl.col("is_guess") & among("host", logs.calls.filter(has_counts)["session"])
    is_side = (pl.col("role") == "side") | among("host", lacked_side_calls)
    calls = _moved(calls).with_columns(
        *_as_logged(*IDENTITY),
        call_id=pl.coalesce("log_call", "call_id"),
        role=pl.when(matched).then("log_role").when(is_side).then(pl.lit("side")),
        copy=matched,
        doubt=pl.when(may_count_twice).then(pl.lit(GUESSED)).otherwise("doubt"),
    )
    totals = _moved(relay.totals.join(hosts, on="session", **LOOK_UP))
    joined = {"calls": calls, "agents": agents, "totals": totals, "gaps": _stacked_gaps(gaps, in_logs)}
    problems = strays.group_by("study", "file", "place", "harness", maintain_order=True).agg(
        pl.col("line").min(),
        kind=pl.lit("unmatched"),
        detail=pl.format("{} calls name no session and are in no log, so they are a run of their own", pl.len()),
    )
    return replace(
        stated,
        **{kind: _stacked(getattr(own, kind).drop("given_role"), rows) for kind, rows in joined.items()},
        problems=_stacked(stated.problems, problems),
    )


def _stacked_gaps(*parts: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(parts, how="diagonal_relaxed")


def _stacked(rows: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    more = more.rename({"given_role": "entry_role"}, strict=False)
    return pl.concat([rows, more], how="diagonal_relaxed").select(rows.columns).cast(rows.schema)


def _as_logged(*names: str) -> list[pl.Expr]:
    return [pl.coalesce(f"log_{name}", name).alias(name) for name in names]


def _moved(rows: pl.DataFrame) -> pl.DataFrame:
    """Into the session that hosts them."""

    def renamed(name: str) -> pl.Expr:
        return pl.when(pl.col(name) == pl.col("relay_id")).then("host_id").otherwise(name).alias(name)

    names = [name for name in ("agent_id", "parent_id") if name in rows.columns]
    return rows.with_columns(*map(renamed, names), place=pl.coalesce("host_place", "place"))


def _guesses(calls: pl.DataFrame) -> pl.DataFrame:
    """A gap for each session that has one."""
    first = calls.filter("is_guess").unique("session", keep="first", maintain_order=True)
    return first.select(*GAP, reason=pl.lit(GUESSED), unit=pl.lit("run"), closable=False)


def _across_files(relay: Linked) -> Linked:
    """An agent's calls may lie in many files. It spans them all, begins as the first says, and ends as the last."""
    order = ["timestamp", pl.col("file").str.len_bytes(), "file", "line"]
    work = relay.calls.filter(pl.col("role") != "side").sort(order)
    last = work.unique("node", keep="last").select("node", last_call="call_id", last_file="file")
    agents = relay.agents.join(last, on="node", **LOOK_UP).with_columns(
        pl.when((pl.col("file") == pl.col("last_file")).fill_null(True)).then(pl.col("finished", "ending")),
        started=pl.col("started").min().over("node"),
        ended=pl.col("ended").max().over("node"),
    )
    is_first = among("via_call", work.unique("session", keep="first")["call_id"])
    return replace(relay, agents=agents, gaps=relay.gaps.filter((pl.col("reason") != LATE_START) | is_first))


def _agents(relay: Linked, logs: Linked, calls: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    """The gateway's agents that no harness logged. It knows best how its own ended, unless they went on after it."""
    spare = calls.filter(~matched)
    agents = relay.agents.filter(among("node", spare["node"]) | ~among("node", calls["node"]))
    logged = logs.nodes.filter("has_log").select(*IDENTITY, has_log=True)
    agents = _moved(agents.join(hosts, on="session", **LOOK_UP)).join(logged, on=IDENTITY, **LOOK_UP)
    went_on = among("last_call", spare["call_id"]) & pl.col("finished").eq_missing(False)
    return agents.filter(pl.col("has_log").is_null() | went_on)


def _covered(logs: Linked, relay: Linked, calls: pl.DataFrame, hosts: pl.DataFrame) -> pl.Series:
    """The sessions that are shown to have gone through the gateway from first to last."""
    counted = logs.calls.filter(has_counts)
    missed = counted.join(calls, left_on=CALL, right_on=LOG_CALL, how="anti")["session"]
    damaged = hosts.join(relay.gaps, on="session", how="semi")["host"]
    in_doubt = pl.concat([missed, damaged, calls.filter("is_guess")["host"]])
    return hosts.filter(among("host", counted["session"]), ~among("host", in_doubt))["host"]


def _made_good(own: Stated, logs: Linked, calls: pl.DataFrame, covered: pl.Series) -> tuple[Stated, pl.Series]:
    """The harnesses' evidence, less what the gateway makes good; and the sessions that lacked only side calls."""
    is_whole = complete("total") & ~pl.col("cut") & pl.col("doubt").is_null()
    pairs = calls.filter(matched).unique(LOG_CALL, keep="first")
    logged = logs.calls.join(
        pairs.select("study", call_id="log_call", served="model", is_whole=is_whole), on=CALL, **LOOK_UP
    )
    is_alias = ~pl.col("model").str.contains(pl.col("served"), literal=True).fill_null(True)
    mended = logged.select(
        model=pl.when(is_alias).then("served").otherwise("model"),
        provider=pl.when(~is_alias).then("provider"),
        cut=pl.col("cut") & ~pl.col("is_whole").fill_null(False),
    )

    # Calls and gaps for which the harness has no counts are among the gateway's spare calls, if there are enough.
    is_covered = among("session", covered)
    is_blank = is_covered & ~has_counts & ~pl.col("cut") & pl.col("is_whole").is_null()
    is_open = is_covered & pl.col("closable") & (pl.col("unit") == "call") & pl.col("unless_call").is_null()
    lacking = pl.concat([logged.filter(is_blank)["session", "role"], logs.gaps.filter(is_open)["session", "role"]])
    lacking = lacking.group_by("session").agg(count=pl.len(), are_side=(pl.col("role") == "side").all())
    spare = calls.filter(~matched).group_by(session="host").agg(spare=pl.col("call_id").n_unique())
    filled = lacking.join(spare, on="session", **MATCH).filter(pl.col("spare") >= pl.col("count"))
    is_filled = among("session", filled["session"])

    made_good = replace(
        own,
        calls=own.calls.with_columns(mended).filter(logged.select(~(is_blank & is_filled)).to_series()),
        gaps=own.gaps.filter(logs.gaps.select(~(is_open & is_filled)).to_series()),
        agents=own.agents.with_columns(logs.agents.select(pl.when(~is_covered).then("unlogged"))),
    )
    return made_good, filled.filter("are_side")["session"]


def _lost_children(calls: pl.DataFrame, relay: Linked, logs: Linked, members: pl.DataFrame) -> pl.DataFrame:
    """A gap for each call of a tool that starts a child, beyond the workers that its run is known to have."""
    spawning = {tool for row in writers.table() for tool in row.spawning_tools}
    spawns = calls.select(*GAP, tool=pl.col("tools").str.split("\n")).explode("tool")
    workers = pl.concat([nodes.filter(role="worker") for nodes in (relay.nodes, logs.nodes)], how="diagonal_relaxed")
    children = relay.nodes.filter(pl.col("node") != pl.col("session")).group_by("session").agg(children=pl.len())
    apart = workers.filter(pl.col("parent_id").is_null()).join(members, on=IDENTITY, **MATCH)
    return (
        spawns.filter(pl.col("tool").is_in(spawning))
        .join(children, on="session", **LOOK_UP)
        .join(members.select(*IDENTITY, "run"), on=IDENTITY, **LOOK_UP)
        .join(apart.group_by("run").agg(apart=pl.len()), on="run", **LOOK_UP)
        .filter(pl.int_range(pl.len()).over("session") >= pl.sum_horizontal("children", "apart"))
        .select(*GAP, reason=pl.lit("child has no log"), role=pl.lit("worker"), unit=pl.lit("worker"), closable=True)
    )
