"""Each run's agents, parents before their children, and the runs as the page's script shows them."""

from collections import defaultdict

import polars as pl
from msgspec import Struct

from fullcount.analysis import views
from fullcount.analysis.tables import Tables
from fullcount.common.text import printable
from fullcount.stages.joins import LOOK_UP
from fullcount.summary import cells, shortfalls
from fullcount.summary.cells import Row, number_of, plural, text_of
from fullcount.summary.document import Cell, Wording

MOST_AGENTS, MOST_IN_A_RUN = 250_000, 500  # past these a page is slow to open, and `fullcount explain` has the rest
DECIMALS = {"usd": 2, "s": 1}  # to which a unit is written; a small amount has more, for two digits


def in_order(agents: pl.DataFrame) -> pl.DataFrame:
    """Run by run, depth first, and siblings by start.

    Adds `depth`; `label`, the name or role, numbered where several share it; and `began_s` and `ended_s`, which count
    from the run's first start and are null unless both are known.
    """
    agents = agents.sort("run_id", pl.col("role") != "driver", "start", "agent_id", nulls_last=True)
    as_parents = agents.select("run_id", parent_id="agent_id").with_row_index("parent")
    links = agents.select("run_id", "parent_id").join(as_parents, on=["run_id", "parent_id"], **LOOK_UP)
    depths = _depth_first(links["parent"].to_list())
    ordered = agents[list(depths)].with_columns(
        depth=pl.Series(list(depths.values()), dtype=pl.Int64), label=pl.coalesce("name", "role")
    )

    numbered = pl.format("{} {}", "label", pl.int_range(1, pl.len() + 1).over("run_id", "label"))
    is_timed = pl.col("start").is_not_null() & pl.col("end").is_not_null()
    first = pl.when(is_timed).then("start").min().over("run_id")
    return ordered.sort("run_id", maintain_order=True).with_columns(
        label=pl.when(pl.len().over("run_id", "label") > 1).then(numbered).otherwise("label"),
        began_s=pl.when(is_timed).then((pl.col("start") - first).dt.total_microseconds() / 1e6),
        ended_s=pl.when(is_timed).then((pl.col("end") - first).dt.total_microseconds() / 1e6),
    )


def with_caveats(result: Tables, rows: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """Adds `caveat`, what the input says of each row's runs. `on` names the columns that `rows` share with `runs`."""
    found = shortfalls.caveats(result).select("run_id", "detail")
    found = found.join(
        result.runs.filter(pl.col("run_id").is_in(found["run_id"].implode())), on="run_id", validate="m:1"
    )
    text = pl.col("detail").str.strip_prefix(pl.format("{}, {}: ", "arm", "instance"))
    said = found.group_by(on).agg(caveat=text.unique().sort().str.join("; "))
    return rows.join(said, on=on, **LOOK_UP)


def _depth_first(parents: list[int | None]) -> dict[int, int]:
    """Each position's depth, in the order of a walk. `parents` has the position of each one's parent."""
    children: defaultdict[int | None, list[int]] = defaultdict(list)
    for position, parent in enumerate(parents):
        children[parent].append(position)
    depths: dict[int, int] = {}
    # The second helping is for agents that damaged logs have made their own ancestors.
    pending = [(position, 0) for position in reversed([*children[None], *range(len(parents))])]
    while pending:
        position, depth = pending.pop()
        if position not in depths:
            depths[position] = depth
            if position in children:
                pending += [(child, depth + 1) for child in reversed(children[position])]
    return depths


class Worded(Struct):
    """A column in which each distinct value is worded once. Row `n` shows `counts[n]`, or else `cells[at[n]]`."""

    cells: list[Cell]
    at: list[int | None]
    counts: list[int | None] = []

    @property
    def is_unknown(self) -> bool:
        return None not in self.at and all(cell.state == "unknown" for cell in self.cells)


def for_page(result: Tables, rows: pl.DataFrame) -> dict[str, object]:
    """The runs of these rows of `by_instance`, and those runs' agents, as columns."""
    runs = _runs(result, rows)
    agents = _agents(result, runs.filter(pl.col("shown") > 0))
    return {
        "runsInRow": runs["row"].rle().struct.field("len").to_list(),
        "agentsInRun": runs["shown"].to_list(),
        "runs": {"id": _texts(runs["run_id"]), "facts": _facts(runs), "notes": _notes(result, runs)},
        "agents": _agent_columns(agents),
    }


def _runs(result: Tables, rows: pl.DataFrame) -> pl.DataFrame:
    """With how many `agents` each has, and how many of them are `shown`."""
    agents = result.scan("agents").group_by("run_id")
    members = agents.agg(agents=pl.len(), agents_tokens=pl.col("tokens_known").sum()).collect()
    wanted = pl.col("agents").fill_null(0).clip(upper_bound=MOST_IN_A_RUN)
    return (
        result.runs.join(rows.select("instance", "arm").with_row_index("row"), on=["instance", "arm"], validate="m:1")
        .join(members, on="run_id", how="left", validate="m:1")
        .sort("row", "attempt", "try_number")
        .with_row_index("position")
        .with_columns(shown=pl.when(wanted.cum_sum() <= MOST_AGENTS).then(wanted).otherwise(0))
    )


def _agents(result: Tables, runs: pl.DataFrame) -> pl.DataFrame:
    key = ["run_id", "agent_id"]
    shown = runs.lazy().select("run_id", "position", run_missing="missing")
    agents = result.scan("agents").join(shown, on="run_id", validate="m:1").collect()
    ledger = result.scan("ledger").join(shown, on="run_id", how="semi")
    # In an exact run nothing is missing: only the split among its agents is not known.
    agents = agents.with_columns(missing=pl.when(pl.col("run_missing") > 0).then("missing").otherwise(0))
    length = pl.col("ended_s").max().over("position")
    return (
        in_order(agents.join(views.models(ledger, key), on=key, how="left", validate="m:1"))
        .with_columns(
            active_s=pl.col("ended_s") - pl.col("began_s"),
            left=pl.when(length > 0).then(100 * pl.col("began_s") / length).round(1),
            right=pl.when(length > 0).then(100 * pl.col("ended_s") / length).round(1),
        )
        .filter(pl.int_range(pl.len()).over("position") < MOST_IN_A_RUN)
        .sort("position", maintain_order=True)
    )


def _facts(runs: pl.DataFrame) -> dict[str, Worded]:
    """The script leaves out a fact that is blank."""

    def denominator(run: Row) -> Cell:
        if run["superseded"]:
            return Cell("none: a later try replaced it")
        return Cell("raw and valid" if run["valid"] else "raw only")

    def if_known(column: str, form: cells.Form) -> Worded:
        return _worded(runs, lambda run: cells.BLANK if run[column] is None else Cell(form(run[column])), column)

    facts = {
        "Outcome": _worded(runs, cells.verdict, "resolved", "score"),
        "Denominator": _worded(runs, denominator, "superseded", "valid"),
        **_spend(runs),
        "Price status": _worded(runs, text_of("price_status"), "price_status"),
        "Wall time": _worded(runs, cells.wall, "wall_s", "wall_known_s"),
        "Ending": if_known("ending", lambda ending: str(ending).replace("_", " ")),
        "Rework tokens": if_known("rework_tokens", "{:,}".format),
        "Waiting for a person": if_known("wait_s", cells.format_seconds),
    }
    return {label: fact for label, fact in facts.items() if not fact.is_unknown}


def _notes(result: Tables, runs: pl.DataFrame) -> dict[int, list[str]]:
    """By the position of the run."""
    notes: defaultdict[int, list[str]] = defaultdict(list)
    for position, caveat in with_caveats(result, runs, ["run_id"])["position", "caveat"].drop_nulls().iter_rows():
        notes[position].append(printable(f"Caveat: {caveat}."))
    incomplete = runs.filter(pl.col("missing") > 0).select("run_id", "position")
    key = ["position", "role", "reason", "estimate_method"]
    reasons = shortfalls.gaps_of_runs(result).join(incomplete.lazy(), on="run_id", validate="m:1").sort(key).collect()
    for position, role, reason, method, count in reasons[[*key, "parts"]].iter_rows():
        times = f" ({count:,} times)" if count > 1 else ""
        estimate = f" Estimate: {method}." if method else ""
        notes[position].append(printable(f"Missing, {role}: {reason}{times}.{estimate}"))
    for position in runs.filter(pl.col("shown") < pl.col("agents"))["position"]:
        notes[position].append("This page has no room for all of its agents; fullcount explain lists them.")
    rests = runs.select("position", "missing", rest=pl.col("tokens_known") - pl.col("agents_tokens"))
    for position, missing, rest in rests.filter(pl.col("rest") != 0).iter_rows():
        lead = "The run also counts" if missing else "The run's total is exact. It includes"
        notes[position].append(f"{lead} {plural(rest, 'token')} from a total that names no single agent.")
    for position, why in runs.select("position", "rejudged").drop_nulls().iter_rows():
        notes[position].append(printable(f"Re-judged: {why}."))
    return dict(sorted(notes.items()))


def _agent_columns(agents: pl.DataFrame) -> dict[str, object]:
    def remarks(agent: Row) -> Cell:
        applies = {"no log": not agent["logged"], "unfinished": agent["finished"] is False, "rework": agent["rework"]}
        return Cell(", ".join(filter(applies.get, applies)))

    return {
        "id": _texts(agents["agent_id"]),
        "label": _worded(agents, text_of("label"), "label"),
        "remarks": _worded(agents, remarks, "logged", "finished", "rework"),
        "columns": {
            "Role": _worded(agents, text_of("role"), "role"),
            "Model (provider)": _worded(agents, cells.models, "models"),
            **{header: _counts(agents, number_of(kind), kind) for kind, header in cells.KIND_HEADERS.items()},
            **_spend(agents),
        },
        "active": _worded(agents, lambda agent: cells.seconds(agent["active_s"]), "active_s"),
        **agents.select("depth", "left", "right").to_dict(as_series=False),
    }


def _spend(rows: pl.DataFrame) -> dict[str, Worded]:
    return {
        "Tokens": _counts(rows, cells.tokens, "tokens", "tokens_estimate", "tokens_known", "missing"),
        "Dollars": _worded(rows, cells.dollars, "cost_usd", "cost_estimate_usd", "cost_known_usd", "price_status"),
    }


def _worded(rows: pl.DataFrame, word: Wording, *columns: str, where: pl.Expr | bool = True) -> Worded:
    """`word` sees only `columns`, and only one of the rows that read alike."""
    keys = rows.select(map(as_read, columns))
    distinct = keys.with_row_index("row").filter(where).unique(columns, keep="first", maintain_order=True)
    found = keys.join(distinct.with_row_index("at"), on=columns, nulls_equal=True, **LOOK_UP)
    worded = map(word, rows.select(columns)[distinct["row"]].iter_rows(named=True))
    return Worded([Cell(printable(cell.text), cell.state) for cell in worded], found["at"].to_list())


def as_read(column: str) -> pl.Expr:
    """The column, with one value for all the amounts that are written alike, whether rounded or rounded down."""
    amount, decimals = pl.col(column), DECIMALS.get(column.rpartition("_")[2])
    if decimals is None:
        return amount
    scale = 10.0 ** pl.when(amount > 0).then(1 - amount.log10().floor()).fill_null(0).clip(decimals, 300)
    halves = 2 * (amount * scale).round(6)
    return ((halves.floor() + halves.ceil()) / scale).alias(column)


def _counts(rows: pl.DataFrame, word: Wording, count: str, *others: str) -> Worded:
    """Complete counts seldom repeat, and need no words."""
    incomplete = _worded(rows, word, count, *others, where=pl.col(count).is_null())
    return Worded(incomplete.cells, incomplete.at, rows[count].to_list())


def _texts(column: pl.Series) -> list[str]:
    return list(map(printable, column.to_list()))
