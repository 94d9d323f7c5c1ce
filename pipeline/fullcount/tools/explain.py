"""Trace a figure: the agent tree down to calls with file and line, every gap, and what a naive count would say."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError, suggestion
from fullcount.formats.evidence import Role
from fullcount.report.trees import in_order
from fullcount.summary import cells, spending
from fullcount.summary.cells import Row, plural
from fullcount.summary.document import Block, Bullets, Cell, Column, Document, Section, Table, rounded_alike
from fullcount.summary.render import terminal

MOST_RUNS, MOST_ROWS = 25, 200
RUN = ["study", "run_id"]


@dataclass(frozen=True)
class Explanation:
    """The rows behind a figure. Printing it gives the trace."""

    runs: pl.DataFrame
    agents: pl.DataFrame
    _entries: pl.LazyFrame
    document: Document

    @cached_property
    def ledger(self) -> pl.DataFrame:
        """Decoded when it is first used, since it may have millions of calls."""
        return self._entries.collect()

    def __repr__(self) -> str:
        return terminal(self.document)


def explain(
    result: Tables,
    target: str | None = None,
    *,
    arm: str | None = None,
    run: str | None = None,
    role: str | None = None,
    instance: str | None = None,
    study: str | None = None,
    everything: bool = False,
) -> Explanation:
    """Explain an arm, run, role or instance; `target` may name any of them. `everything` lifts the limits on length."""
    asked = {"study": study, "arm": arm, "run_id": run, "instance": instance, "role": role}
    names = {
        column: list(get_args(Role)) if column == "role" else result.runs[column].unique().sort().to_list()
        for column in asked
    }
    if target is not None:
        column = next((c for c in ("arm", "run_id", "role", "instance", "study") if target in names[c]), None)
        if column is None:
            raise _not_found("arm, run, role or instance", target, [name for found in names.values() for name in found])
        asked[column] = target
    chosen = {column: name for column, name in asked.items() if name is not None}
    for column, name in chosen.items():
        if name not in names[column]:
            raise _not_found(column.removesuffix("_id"), name, names[column])
    role = chosen.get("role")
    runs = result.runs.filter(True, **{column: name for column, name in chosen.items() if column != "role"})
    if runs.is_empty():
        raise InputError(f"no run fits {' and '.join(chosen.values())}")
    agents, ledger = _of(runs, result.scan("agents")).collect(), _of(runs, result.scan("ledger"))
    if role is not None:
        # Spend of no known role may be this role's.
        ledger = ledger.filter(pl.col("role").is_in([role, "unattributed"]))

    sections = [
        _figure(result, runs, chosen),
        _gaps(ledger, everything),
        *_trees(runs, agents, ledger, role, everything),
    ]
    title = ", ".join(f"{column.removesuffix('_id')} {name}" for column, name in chosen.items()) or result.name
    return Explanation(runs, agents, ledger, Document(title, [section for section in sections if section.blocks]))


def _of(runs: pl.DataFrame, rows: pl.LazyFrame) -> pl.LazyFrame:
    """The filter lets Parquet's reader pass over other runs' rows, which a join alone would decode."""
    likely = rows.filter(pl.col("run_id").is_in(runs["run_id"].implode()))
    return likely.join(runs.lazy().select(RUN), on=RUN, how="semi", maintain_order="left")


def _not_found(what: str, name: str, known: list[str]) -> InputError:
    holding = [item for item in known if name in item]  # a run's id is long, so users give a part of it
    return InputError(f"no {what} is called `{name}`; {suggestion(name, holding or known[:5000])}")


def _figure(result: Tables, runs: pl.DataFrame, chosen: dict[str, str]) -> Section:
    by_run = "run_id" in chosen or "instance" in chosen
    keys = RUN if by_run else ["study", "arm"]
    wholes = runs if by_run else result.arms.join(runs, on=keys, how="semi")
    parts = (result.run_roles if by_run else result.roles).join(runs, on=keys, how="semi")
    if "role" in chosen:
        parts = parts.filter(role=chosen["role"])
    wholes = wholes.head(MOST_ROWS)
    by_whole = parts.join(wholes, on=keys, how="semi", maintain_order="left").partition_by(keys, as_dict=True)
    figures, naive = [], []
    for whole in wholes.iter_rows(named=True):
        name = Cell(whole[keys[1]] if result.studies.height == 1 else f"{whole['study']}: {whole[keys[1]]}")
        roles = by_whole.get((whole["study"], whole[keys[1]]), parts.clear()).to_dicts()
        figures += [
            [name, Cell(row.get("role", "all")), cells.tokens(row), cells.dollars(row)] for row in (whole, *roles)
        ]
        over_lines = (
            _against(whole["naive_tokens"], whole) if whole["naive_tokens"] else Cell("no lines to sum", "unknown")
        )
        driver = whole["driver_tokens"]
        alone = cells.tokens(whole, "driver_tokens") if driver is None else _against(driver, whole)
        naive.append([name, cells.tokens(whole), over_lines, alone])
    bases = "; ".join(f"{basis} ({spending.BASIS_MEANING[basis]})" for basis in runs["basis"].unique().sort())
    notes = [
        f"Basis: {bases}.",
        *(f"Never logged, so outside: {text}." for text in wholes["unlogged"].drop_nulls().unique().sort()),
    ]
    blocks: list[Block] = [
        Table("figure", ["Of", "Role", "Tokens", "Dollars"], rounded_alike(figures)),
        Bullets(notes),
        "A naive count adds every log line that has usage, all four kinds, or stops at the driver:",
        Table("naive", ["Of", "Counted here", "Sum over lines", "Driver alone"], naive),
    ]
    return Section("figure", "The figure", blocks)


def _against(count: int, whole: Row) -> Cell:
    return Cell.of(count, f"{count:,}", note=cells.format_ratio(count / whole["tokens"]) if whole["tokens"] else "")


def _place(row: Row) -> Cell:
    return Cell(":".join(str(part) for part in (row["file"], row.get("line")) if part is not None))


def _estimate(gap: Row) -> Cell:
    return cells.amount(gap["tokens_estimate"], "tokens", "≈")


def _gaps(ledger: pl.LazyFrame, everything: bool) -> Section:
    gaps = ledger.filter(kind="gap").collect(engine="streaming")
    if gaps.is_empty():
        return Section("gaps", "Gaps", ["None."])
    shown = gaps if everything else gaps.head(MOST_ROWS)
    columns: list[Column] = [
        *((header, cells.text_of(name)) for header, name in (("Run", "run_id"), ("Role", "role"), ("Why", "reason"))),
        ("Estimate", _estimate),
        ("Estimated by", lambda row: Cell(row["estimate_method"] or "")),
        ("Where", _place),
    ]
    blocks: list[Block] = [Table.of("gaps", shown.to_dicts(), columns).informative()]
    if shown.height < gaps.height:
        blocks.append(f"{gaps.height - shown.height:,} more; --all lists them.")
    return Section("gaps", f"Gaps ({gaps.height:,})", blocks)


def _trees(
    runs: pl.DataFrame, agents: pl.DataFrame, ledger: pl.LazyFrame, role: str | None, everything: bool
) -> Iterator[Section]:
    if role is not None:
        with_role = ledger.select(RUN).unique().collect(engine="streaming")
        runs = runs.join(with_role, on=RUN, how="semi", maintain_order="left")
    if runs.height > MOST_RUNS and not everything:
        runs = runs.sort(pl.col("missing") == 0, maintain_order=True)  # the incomplete are what one came to see
    shown = runs if everything else runs.head(MOST_RUNS)
    agents, ledger = _of(shown, agents.lazy()).collect(), _of(shown, ledger)
    with_calls = everything or shown.height == 1 or ledger.select(pl.len()).collect().item() <= MOST_ROWS
    agents_of = {
        key: tree
        for study in agents.partition_by("study")
        for key, tree in in_order(study).partition_by(RUN, as_dict=True).items()
    }
    entries = (ledger if with_calls else ledger.filter(pl.col("kind") != "call")).collect(engine="streaming")
    entries_of = entries.partition_by(RUN, as_dict=True)
    for run in shown.iter_rows(named=True):
        key = run["study"], run["run_id"]
        rows = _tree(
            agents_of.get(key, agents.clear()).to_dicts(),
            entries_of.get(key, entries.clear()).to_dicts(),
            role,
            not run["missing"],
        )
        name = f"{run['run_id']} (superseded)" if run["superseded"] else run["run_id"]
        title = f"Run {name}: {cells.tokens(run).text} tokens"
        yield Section(
            "run", title, [Table("tree", ["Agent or entry", "Tokens", "Dollars", "Where"], rounded_alike(rows))]
        )
    left_out = [plural(runs.height - shown.height, "more run")] if shown.height < runs.height else []
    if not with_calls:
        left_out.append("single calls")
    if left_out:
        yield Section("rest", "Not shown", [f"{cells.listing(left_out).capitalize()}. Name one run, or give --all."])


def _tree(agents: list[Row], entries: list[Row], role: str | None, is_exact: bool) -> list[list[Cell]]:
    """`agents` are in order. Each is followed by its own entries."""
    known, parents = ({agent[column] for agent in agents} for column in ("agent_id", "parent_id"))
    own: dict[str | None, list[Row]] = defaultdict(list)
    for entry in entries:
        own[entry["agent_id"] if entry["agent_id"] in known else None].append(entry)

    def line(depth: int, row: Row, label: str, tokens: Cell) -> list[Cell]:
        return [Cell("  " * min(depth, 12) + label), tokens, cells.dollars(row), _place(row)]

    rows = [line(0, entry, *_entry(entry)) for entry in own[None]]
    for agent in agents:
        below = own[agent["agent_id"]]
        if role in (None, agent["role"]) or below or agent["agent_id"] in parents:
            tokens = cells.tokens(agent).bare if is_exact else cells.tokens(agent)
            rows.append(line(agent["depth"], agent, _agent_label(agent), tokens))
            rows += [line(agent["depth"] + 1, entry, *_entry(entry)) for entry in below]
    return rows


def _agent_label(agent: Row) -> str:
    session = (agent["parent_id"] or "").partition("/")[0]
    label = f"{agent['role']} {agent['agent_id'].removeprefix(f'{session}/')}"
    return f"{label} ({agent['name']})" if agent["name"] else label


def _entry(row: Row) -> tuple[str, Cell]:
    if row["kind"] == "gap":
        return f"gap: {row['reason']}", _estimate(row)
    what = f"call {row['call_id'][-28:]}" if row["kind"] == "call" else f"aggregate ({row['role']})"
    side = "(side)" if row["kind"] == "call" and row["role"] == "side" else None
    label = " ".join(filter(None, (what, row["model"], row["mode"], side)))
    return label, cells.best("tokens", row["tokens"], None, row["tokens_known"])
