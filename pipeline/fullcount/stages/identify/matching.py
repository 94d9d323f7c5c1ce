"""Which of a gateway's calls and sessions are a harness's own. Only an id proves it, and anything less is a guess.

Two calls are one if they have one id, or equal counts at about the same time. The latter is a guess, unless both
logs give their session the same name.

A gateway's session belongs to its host: the harness's session that has its name, or else the only one that shares its
calls, or else the only one in its run. Its spare calls, which no harness logged, are added to the host.
"""

from datetime import timedelta

import polars as pl

from fullcount.formats.kit.relayed import UNNAMED
from fullcount.stages.counts import OUTPUT, STATED_SCOPES, has_counts, known
from fullcount.stages.identify.link import IDENTITY, Linked
from fullcount.stages.joins import LOOK_UP, MATCH

CLOCKS_APART = timedelta(minutes=15)  # a gateway dates a call by its start, and a harness by its end
CALL, LOG_CALL = ["study", "call_id"], ["study", "log_call"]
LOGGED = ("place", "agent_id", "role", "session")  # of the harness's record, where each has `log_` before it
HOST = ("session", "relay_id", "host", "host_place", "host_id")
matched = pl.col("log_call").is_not_null()


def among(column: str, values: pl.Series) -> pl.Expr:
    return pl.col(column).is_in(values.implode()).fill_null(False)


def match(relay: Linked, logs: Linked, members: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The gateway's calls, each with the harness's record of it, its host and `is_guess`; and its sessions' hosts."""
    sessions, hosts = _agents(relay, members), _agents(logs, members)
    sessions = sessions.filter("is_session").select("study", "session", "role", "run", relay_id="agent_id")
    hosts = hosts.select("study", "is_session", host="session", host_place="place", host_id="agent_id", host_run="run")
    by_name = sessions.join(hosts.with_columns(relay_id="host_id"), on=["study", "relay_id"], validate="m:m")
    by_name = by_name.sort("host").unique("session", keep="first").select(*HOST, is_sure_host=True)
    calls = _paired(relay.calls, logs.calls, by_name)

    hosts = hosts.filter("is_session")
    ranked = [by_name, _by_calls(sessions, hosts, calls), _by_run(sessions, hosts, logs)]
    hosts = pl.concat(ranked).unique("session", keep="first")
    calls = calls.join(hosts, on="session", **LOOK_UP)
    is_sure_spare = pl.col("is_sure_host") & ~among("host", _may_repeat(logs.calls, calls))
    is_guess = ~pl.coalesce("is_sure_pair", is_sure_spare, True)
    return calls.with_columns(is_guess=is_guess), hosts


def _agents(linked: Linked, members: pl.DataFrame) -> pl.DataFrame:
    nodes = linked.nodes.join(members.select(*IDENTITY, "run"), on=IDENTITY, **LOOK_UP)
    return nodes.with_columns(is_session=pl.col("node") == pl.col("session"))


def _kind(call_id: str) -> pl.Expr:
    """Who made an id, as far as its start shows: `msg_`, `resp`, `chat`."""
    return pl.col(call_id).str.head(4)


def _paired(relayed: pl.DataFrame, logged: pl.DataFrame, by_name: pl.DataFrame) -> pl.DataFrame:
    size = ("timestamp", known("processed").alias("prompt"), OUTPUT)
    ours = relayed.unique(CALL, keep="first").join(by_name, on="session", **LOOK_UP).select(*CALL, *size, "host")
    theirs = logged.sort("copy", "timestamp", nulls_last=True, maintain_order=True).unique(CALL, keep="first")
    theirs = theirs.select("study", *size, pl.col(LOGGED).name.prefix("log_"), log_call="call_id", host="session")

    def left(rows: pl.DataFrame, key: list[str]) -> pl.DataFrame:
        return rows.join(pairs, on=key, how="anti")

    pairs = ours.select(*CALL, log_call="call_id").join(theirs, on=LOG_CALL, how="semi")
    pairs = pl.concat([pairs, _alike(left(ours, CALL), left(theirs, LOG_CALL), "host")])
    guesses = _alike(left(ours, CALL).filter(pl.col("host").is_null()), left(theirs, LOG_CALL))
    guesses = guesses.filter(_kind("call_id") != _kind("log_call"))  # two ids of one kind are two calls
    pairs = pl.concat([pairs.with_columns(is_sure_pair=True), guesses.with_columns(is_sure_pair=False)])
    pairs = pairs.join(theirs.select("study", "^log_.*$"), on=LOG_CALL, **MATCH)
    return relayed.join(pairs, on=CALL, **LOOK_UP)


def _alike(ours: pl.DataFrame, theirs: pl.DataFrame, *shared: str) -> pl.DataFrame:
    """Pairs of calls with equal counts. Among such calls that follow each other closely, they pair off in order."""
    if ours.is_empty() or theirs.is_empty():
        return ours.clear().select(*CALL, log_call="call_id")
    alike = ["study", *shared, "prompt", OUTPUT]
    both = pl.concat([ours, theirs], how="diagonal").drop_nulls([*alike, "timestamp"])
    both = both.sort(*alike, "timestamp", "call_id", "log_call")
    is_apart = (pl.struct(alike).rle_id().diff() > 0) | (pl.col("timestamp").diff() > CLOCKS_APART)
    both = both.with_columns(spell=is_apart.fill_null(False).cum_sum())
    both = both.with_columns(turn=pl.int_range(pl.len()).over("spell", matched))
    found = both.filter(matched).select("spell", "turn", "log_call")
    return both.filter(~matched).drop("log_call").join(found, on=["spell", "turn"], **MATCH).select(*CALL, "log_call")


def _by_calls(sessions: pl.DataFrame, hosts: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """A file of calls that name no session may hold anyone's: in another run it is a guess, and not even that if its
    spare calls do work of their own."""
    is_named = ~pl.col("relay_id").str.starts_with(UNNAMED)
    sharing = calls.group_by("session").agg(
        host=pl.when(pl.col("log_session").max() == pl.col("log_session").min()).then(pl.col("log_session").max()),
        shares_an_id=pl.col("is_sure_pair").any(),
        is_at_work=(~matched & pl.col("tools").is_not_null()).any(),
    )
    found = sessions.join(sharing, on="session", **MATCH).join(hosts, on=["study", "host"], **MATCH)
    is_sure = pl.col("shares_an_id") & (is_named | pl.col("run").eq_missing(pl.col("host_run")))
    return found.filter(is_named | ~pl.col("is_at_work")).select(*HOST, is_sure_host=is_sure)


def _by_run(sessions: pl.DataFrame, hosts: pl.DataFrame, logs: Linked) -> pl.DataFrame:
    """A log with only totals has no call to share."""
    only = hosts.filter(among("host", logs.nodes.filter(role="driver")["node"])).filter(
        pl.col("host_run").is_unique(),
        among("host", logs.totals.filter(~pl.col("scope").is_in(STATED_SCOPES))["session"]),
        ~among("host", logs.calls.filter(has_counts)["session"]),
    )
    found = sessions.filter(role="driver").join(only, left_on="run", right_on="host_run", **MATCH)
    return found.select(*HOST, is_sure_host=False)


def _may_repeat(logged: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """The hosts with a call that found no pair and has an id that the gateway may not know. It may be a spare one."""
    shared = calls.filter(pl.col("call_id") == pl.col("log_call")).select(session="log_session", kind=_kind("call_id"))
    unpaired = logged.filter(has_counts).join(calls, left_on=CALL, right_on=LOG_CALL, how="anti")
    return unpaired.with_columns(kind=_kind("call_id")).join(shared, on=["session", "kind"], how="anti")["session"]
