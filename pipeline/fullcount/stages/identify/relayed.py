"""Join the logs of bare calls, such as a gateway's, to the harnesses' own logs of the same sessions.

A call that both hold becomes the harness's, and `dedupe` then counts it once. The session's other calls are added
to it. A session that no harness logged stays as the gateway saw it.
"""

from dataclasses import replace
from datetime import timedelta

import polars as pl

from fullcount import formats
from fullcount.formats.kit import writers
from fullcount.formats.kit.relayed import UNNAMED
from fullcount.read.frames import Stated
from fullcount.stages import frames
from fullcount.stages.counts import OUTPUT, STATED_SCOPES, complete, has_counts, known
from fullcount.stages.identify.link import IDENTITY, Linked, link
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount_schemas.base import Frame

KINDS = ("calls", "agents", "totals", "gaps")
CLOCKS_APART = timedelta(minutes=15)  # a gateway dates a call by its start, and a harness by its end
AS_GIVEN = pl.col("entry_role").alias("given_role")  # `link` uses the column up
GAP = ("study", *IDENTITY, "session", "harness", "given_role", "file", "line", "timestamp")
UNSURE = "nothing shows whether the harness's total holds the calls that are logged beside it"
SAME = ["study", "call_id"]
matched = pl.col("log_call").is_not_null()


def join_relayed(stated: Stated, members: Frame[frames.Members]) -> Stated:
    is_relayed = pl.col("harness").is_in(formats.RELAYS).fill_null(False)
    if not stated.agents.select(is_relayed.any()).item():
        return stated
    own, seen = (
        replace(stated, **{kind: getattr(stated, kind).filter(side).with_columns(AS_GIVEN) for kind in KINDS})
        for side in (~is_relayed, is_relayed)
    )
    logs, relay = link(own), link(seen)
    calls = _matched(relay.calls, logs.calls)
    hosts = _hosts(calls, relay, logs, members)
    calls = calls.join(hosts, on="session", **LOOK_UP)
    spare = calls.filter(~matched).unique(SAME, maintain_order=True)
    own, lacked_side_calls = _completed(own, logs, calls, _covered(logs, relay, calls, hosts))

    # The harness knows best how its agents ended, unless they went on after its log did.
    agents = _whole_agents(relay).join(hosts, on="session", **LOOK_UP)
    is_left = pl.col("node").is_in(spare["node"].implode()) | ~pl.col("node").is_in(calls["node"].implode())
    went_on = pl.col("last_call").is_in(spare["call_id"].implode()) & pl.col("finished").eq_missing(False)
    logged = logs.nodes.filter("has_log").select(*IDENTITY, has_log=True)
    agents = _moved(agents.filter(is_left)).join(logged, on=IDENTITY, **LOOK_UP)
    agents = agents.filter(pl.col("has_log").is_null() | went_on)

    alone = pl.col("host").is_null()
    strays = spare.filter(alone, pl.col("session").is_in(calls.filter(matched)["session"].implode()))
    is_stray = pl.col("session").is_in(strays["session"].implode())
    agents = agents.with_columns(role=pl.when(is_stray).then(pl.lit("unattributed")).otherwise("role"))
    gaps = pl.concat([relay.gaps, _lost_children(spare.filter(alone), relay, logs, members)], how="diagonal_relaxed")
    # What an unreadable line held is in the harness's log too, or is named as unlogged.
    has_no_log = alone & pl.col("session").is_in(agents["session"].implode())
    gaps = gaps.join(hosts, on="session", **LOOK_UP).filter(
        has_no_log | (~alone & pl.col("lost").ne_missing("line") & (pl.col("reason") != "unreadable line"))
    )
    calls = _moved(calls).with_columns(
        *(pl.coalesce(f"log_{name}", name).alias(name) for name in IDENTITY),
        call_id=pl.coalesce("log_call", "call_id"),
        role=pl.when(matched)
        .then("log_role")
        .when((pl.col("role") == "side") | pl.col("host").is_in(lacked_side_calls.implode()))
        .then(pl.lit("side")),
        copy=matched,
    )
    unsure = spare.filter("is_guess").unique("session", keep="first").select(*GAP, "relay_id", "host_id", "host_place")
    unsure = unsure.with_columns(reason=pl.lit(UNSURE), unit=pl.lit("run"), closable=False)
    gaps = pl.concat([gaps, unsure], how="diagonal_relaxed")
    totals = _moved(relay.totals.join(hosts, on="session", **LOOK_UP))
    joined = {"calls": calls, "agents": agents, "totals": totals, "gaps": _moved(gaps)}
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


def _stacked(rows: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    more = more.rename({"given_role": "entry_role"}, strict=False)
    return pl.concat([rows, more], how="diagonal_relaxed").select(rows.columns).cast(rows.schema)


def _moved(rows: pl.DataFrame) -> pl.DataFrame:
    """Into the session that hosts them."""

    def renamed(name: str) -> pl.Expr:
        return pl.when(pl.col(name) == pl.col("relay_id")).then("host_id").otherwise(name).alias(name)

    names = [name for name in ("agent_id", "parent_id") if name in rows.columns]
    return rows.with_columns(*map(renamed, names), place=pl.coalesce("host_place", "place"))


def _matched(relayed: pl.DataFrame, logged: pl.DataFrame) -> pl.DataFrame:
    """The relayed calls, each with the harness's record of it: by id, or else by its counts and its time."""
    size = {"prompt": known("processed"), "output": pl.col(OUTPUT)}
    logged = logged.sort("copy", "timestamp", nulls_last=True, maintain_order=True).unique(SAME, keep="first")
    logged = logged.select(
        *SAME,
        "timestamp",
        **size,
        **{f"log_{name}": name for name in (*IDENTITY, "role", "session")},
        log_call="call_id",
    )
    found = ["log_call", "log_place", "log_agent_id", "log_role", "log_session"]
    pairs = [logged.join(relayed, on=SAME, how="semi").select(*SAME, *found)]
    ours = relayed.join(logged, on=SAME, how="anti").select(*SAME, "agent_id", "timestamp", **size)
    theirs = logged.join(relayed, on=SAME, how="anti").drop("call_id")
    ours, theirs = (rows.drop_nulls(["timestamp", "output"]).sort("timestamp") for rows in (ours, theirs))
    # Two ids of one kind that differ are two calls, unless the gateway rewrote one.
    may_be_one = (pl.col("call_id").str.head(4) != pl.col("log_call").str.head(4)) | (
        pl.col("agent_id") == pl.col("log_agent_id")
    )
    while ours.height and theirs.height:
        near = ours.join_asof(
            theirs.with_columns(log_time="timestamp"),
            on="timestamp",
            by=["study", *size],
            strategy="nearest",
            tolerance=CLOCKS_APART,
            check_sortedness=False,
        )
        near = near.filter(matched, may_be_one).sort((pl.col("timestamp") - pl.col("log_time")).abs(), "call_id")
        near = near.unique(["study", "log_call"], keep="first", maintain_order=True).unique(SAME, keep="first")
        if near.is_empty():
            break
        pairs.append(near.select(*SAME, *found))
        ours = ours.join(near, on=SAME, how="anti", maintain_order="left")
        theirs = theirs.join(near, on=["study", "log_call"], how="anti", maintain_order="left")
    return relayed.join(pl.concat(pairs), on=SAME, **LOOK_UP)


def _hosts(calls: pl.DataFrame, relay: Linked, logs: Linked, members: pl.DataFrame) -> pl.DataFrame:
    """The harness's session that each relayed one is: the one of its name, the only one that shares its calls, or
    the only one in its run, if that has only totals.

    Calls that name no session may be anyone's, if they do work of their own.
    """
    is_session = pl.col("node") == pl.col("session")
    sessions = relay.nodes.filter(is_session).select("study", "place", "session", relay_id="agent_id")
    hosts = logs.nodes.select("study", host="session", host_place="place", host_id="agent_id")
    tops = hosts.filter(logs.nodes.select(is_session).to_series())
    by_name = sessions.join(hosts.with_columns(relay_id="host_id"), on=["study", "relay_id"], validate="m:m")
    at_work = pl.col("agent_id").str.starts_with(UNNAMED) & ~matched & pl.col("tools").is_not_null()
    sharing = calls.group_by("session").agg(
        host=pl.col("log_session").max(),
        is_sure=(pl.col("log_session").max() == pl.col("log_session").min()) & ~at_work.any(),
    )
    by_calls = sessions.join(sharing.filter("is_sure"), on="session", **MATCH).join(tops, on=["study", "host"], **MATCH)
    only = tops.join(
        members.select("run", host_place="place", host_id="agent_id"), on=["host_place", "host_id"], **MATCH
    )
    only = only.filter(pl.col("host").is_in(logs.nodes.filter(role="driver")["node"].implode())).filter(
        pl.col("run").is_unique(),
        pl.col("host").is_in(logs.totals.filter(~pl.col("scope").is_in(STATED_SCOPES))["session"].implode()),
        ~pl.col("host").is_in(logs.calls.filter(has_counts)["session"].implode()),
    )
    drivers = sessions.join(relay.nodes.filter(role="driver").select(session="node"), on="session", how="semi")
    drivers = drivers.join(members, left_on=["place", "relay_id"], right_on=IDENTITY, **MATCH)
    by_run = drivers.join(only, on=["study", "run"], **MATCH)
    columns = ["session", "relay_id", "host", "host_place", "host_id"]
    ranked = [rows.select(*columns, is_guess=rows is by_run).sort("host") for rows in (by_name, by_calls, by_run)]
    return pl.concat(ranked).unique("session", keep="first")


def _covered(logs: Linked, relay: Linked, calls: pl.DataFrame, hosts: pl.DataFrame) -> pl.Series:
    """The sessions that went through the gateway from first to last."""
    counted = logs.calls.filter(has_counts)
    missed = counted.join(calls.select("study", call_id="log_call"), on=SAME, how="anti")["session"]
    damaged = hosts.join(relay.gaps, on="session", how="semi")["host"]
    host = pl.col("host")
    return hosts.filter(host.is_in(counted["session"].implode()), ~host.is_in(pl.concat([missed, damaged]).implode()))[
        "host"
    ]


def _completed(own: Stated, logs: Linked, calls: pl.DataFrame, covered: pl.Series) -> tuple[Stated, pl.Series]:
    """The harnesses' evidence, less what the gateway makes good; and the sessions that lacked only side calls."""
    whole = calls.filter(matched).unique(["study", "log_call"], keep="first", maintain_order=True)
    whole = whole.select(
        "study",
        call_id="log_call",
        served="model",
        is_whole=complete("total") & ~pl.col("cut") & pl.col("doubt").is_null(),
    )
    is_alias = ~(pl.col("model").str.contains(pl.col("served"), literal=True))
    logged = logs.calls.join(whole, on=SAME, **LOOK_UP)

    # Calls and gaps for which the harness has no counts are among the gateway's spare calls, if there are enough.
    in_covered = pl.col("session").is_in(covered.implode())
    lacks = in_covered & ~has_counts & ~pl.col("cut") & pl.col("is_whole").is_null()
    is_open = in_covered & pl.col("closable") & (pl.col("unit") == "call") & pl.col("unless_call").is_null()
    wanted = (
        pl.concat([logged.filter(lacks)["session", "role"], logs.gaps.filter(is_open)["session", "role"]])
        .group_by("session")
        .agg(count=pl.len(), are_side=(pl.col("role") == "side").all())
    )
    spare = calls.filter(~matched).group_by(session="host").agg(spare=pl.col("call_id").n_unique())
    enough = wanted.join(spare, on="session", **MATCH).filter(pl.col("spare") >= pl.col("count"))
    is_filled = pl.col("session").is_in(enough["session"].implode())

    inside = logs.nodes.filter(in_covered).select(*IDENTITY, inside=True)
    completed = replace(
        own,
        calls=own.calls.with_columns(
            logged.select(
                model=pl.when(is_alias).then("served").otherwise("model"),
                provider=pl.when(~is_alias.fill_null(False)).then("provider"),
                cut=pl.col("cut") & ~pl.col("is_whole").fill_null(False),
            )
        ).filter(logged.select(~(lacks & is_filled)).to_series()),
        gaps=own.gaps.filter(logs.gaps.select(~(is_open & is_filled)).to_series()),
        agents=own.agents.join(inside, on=IDENTITY, **LOOK_UP)
        .with_columns(unlogged=pl.when(pl.col("inside").is_null()).then("unlogged"))
        .drop("inside"),
    )
    return completed, enough.filter("are_side")["session"]


def _whole_agents(relay: Linked) -> pl.DataFrame:
    """An agent's calls may lie in many files. It spans them all, and ends as the last one says."""
    order = ["timestamp", pl.col("file").str.len_bytes(), "file", "line"]
    last = relay.calls.filter(pl.col("role") != "side").sort(order).unique("node", keep="last")
    agents = relay.agents.join(last.select("node", last_call="call_id", last_file="file"), on="node", **LOOK_UP)
    is_last = (pl.col("file") == pl.col("last_file")).fill_null(True)
    return agents.with_columns(
        pl.when(is_last).then(pl.col("finished", "ending")),
        role=pl.lit(None, pl.String),
        started=pl.col("started").min().over("node"),
        ended=pl.col("ended").max().over("node"),
    )


def _lost_children(calls: pl.DataFrame, relay: Linked, logs: Linked, members: pl.DataFrame) -> pl.DataFrame:
    """A gap for each call of a tool that starts a child, beyond the workers that its run is known to have."""
    spawning = {tool for row in writers.table() for tool in row.spawning_tools}
    spawns = calls.with_columns(tool=pl.col("tools").str.split("\n")).explode("tool")
    workers = pl.concat([nodes.filter(role="worker") for nodes in (relay.nodes, logs.nodes)], how="diagonal_relaxed")
    children = relay.nodes.filter(pl.col("node") != pl.col("session")).group_by("session").agg(children=pl.len())
    apart = workers.filter(pl.col("parent_id").is_null()).join(members, on=IDENTITY, **MATCH)
    return (
        spawns.filter(pl.col("tool").is_in(spawning))
        .join(children, on="session", **LOOK_UP)
        .join(members.select(*IDENTITY, "run"), on=IDENTITY, **LOOK_UP)
        .join(apart.group_by("run").agg(apart=pl.len()), on="run", **LOOK_UP)
        .filter(pl.int_range(pl.len()).over("session") >= pl.sum_horizontal("children", "apart"))
        .select(
            *GAP,
            reason=pl.lit("child has no log"),
            role=pl.lit("worker"),
            unit=pl.lit("worker"),
            closable=True,
        )
    )
