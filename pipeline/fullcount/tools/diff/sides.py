"""The runs of two results as one set of tables, up to the run."""

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.common.errors import InputError
from fullcount.output.stream import LARGE
from fullcount.stages.counts import KINDS, KINDS_IN
from fullcount.stages.joins import LOOK_UP, MATCH
from fullcount.summary.cells import listing, plural
from fullcount_schemas.spend import PART_KINDS, RunParts

RUN = ["study", "run_id"]
OF_RUNS = ("calls", "agents", "ledger", "runs", "run_roles", "run_parts", "run_tools")
Change = tuple[str, str, str]  # an arm, the kind of change, and what it was


def combined(old: Tables, new: Tables) -> tuple[dict[str, pl.DataFrame], dict[str, pl.LazyFrame], list[Change]]:
    """The small tables, the large ones as queries, and how the results differ in arms, instances and price lists."""
    is_batch = max(old.studies.height, new.studies.height) > 1
    name = pl.format("{}/{}", "study", "arm") if is_batch else pl.col("arm")
    before, after = (side.runs.with_columns(name=name) for side in (old, new))
    key = ["name", "instance"]
    shared = before.select(key).unique().join(after, on=key, how="semi")
    if shared.is_empty():
        found = [listing(runs["name"].unique().sort().to_list()) for runs in (before, after)]
        raise InputError(f"no arm has an instance in both results: the old has {found[0]}, and the new has {found[1]}")
    sides = [
        _side(tables, runs.join(shared, on=key, how="semi", maintain_order="left"), side)
        for tables, runs, side in ((old, before, "old"), (new, after, "new"))
    ]
    settings = sides[0]["studies"].join(sides[1]["studies"], on="study", suffix="_new", **MATCH).collect()
    for arm, first, second in settings.filter(pl.col("basis") != pl.col("basis_new"))[
        "study", "basis", "basis_new"
    ].rows():
        raise InputError(
            f"{arm} is on the {first} basis in the old result and {second} in the new; run both with one --basis"
        )

    last = old.scan("ledger").select(pl.col("entry").max().fill_null(0)).collect().item()
    sides[1]["ledger"] = sides[1]["ledger"].with_columns(pl.col("entry") + last + 1)
    queries = {name: pl.concat([side[name] for side in sides]) for name in sides[0]}
    large = {name: queries[name] for name in LARGE}
    tables = {name: (query.clear() if name in large else query).collect() for name, query in queries.items()}
    times = pl.col("timestamp")
    spent = large["ledger"].group_by("study").agg(
        first_call=times.min(), last_call=times.max(), is_listed=(pl.col("price_source") == "list").any()
    ).collect(engine="streaming")  # fmt: skip
    tables["dates"] = spent.drop("is_listed")
    tables["exclusions"] = tables["exclusions"].unique(
        ["study", "instance", "arm", "attempt"], keep="last", maintain_order=True
    )
    tables["instances"] = tables["instances"].unique(["study", "instance", "name"], keep="last", maintain_order=True)
    tables["studies"] = sides[1]["studies"].with_columns(baseline=pl.lit("old"), all_pairs=False).collect()
    tables["inputs"] = new.inputs.clear()
    listed = set(spent.filter("is_listed")["study"])
    return tables, large, [*_unmatched(before, after, shared), *_price_lists(settings, listed)]


def _side(result: Tables, runs: pl.DataFrame, side: str) -> dict[str, pl.LazyFrame]:
    """`runs` has each run's arm as `name`. Ids and files get the side in front."""
    if not result.run_parts.height:
        result = Tables(result.name, result.sources | _without_parts(result), result.options)
    owners = runs.select(*RUN, "instance", owner="name", own_arm="arm")

    def moved(name: str, on: list[str]) -> pl.LazyFrame:
        table = result.scan(name)
        columns = table.collect_schema().names()
        kept = owners.select(*dict.fromkeys((*on, "owner", "own_arm"))).unique(maintain_order=True)
        rows = table.join(kept.lazy(), on=on, maintain_order="left_right", validate="m:m")
        if "arm" in columns:
            rows = rows.filter(pl.col("arm").fill_null(pl.col("own_arm")) == pl.col("own_arm"))
            rows = rows.with_columns(arm=pl.when(pl.col("arm").is_not_null()).then(pl.lit(side)))
        prefixed = ((f"{side}/" + pl.col(own)).alias(own) for own in ("run_id", "call_id", "file") if own in columns)
        return rows.with_columns(*prefixed, study="owner").select(columns)

    tables = {name: moved(name, RUN) for name in OF_RUNS}
    tables |= {name: moved(name, ["study", "instance"]) for name in ("exclusions", "instances")}
    tables["studies"] = moved("studies", ["study"])
    problems = moved("problems", ["study"])
    caveats = problems.filter(kind="caveat")
    if "caveat" in result.distinct("problems", "kind"):
        caveats = caveats.join(tables["ledger"], on=["study", "file", "line"], how="semi", maintain_order="left")
    return tables | {"problems": pl.concat([problems.filter(kind="unplaced"), caveats])}


def _without_parts(result: Tables) -> dict[str, pl.DataFrame]:
    """What a result that has no `run_parts` can still say from its ledger. Its dollars have no kind."""
    ledger = result.ledger
    workers = result.agents.filter(role="worker").select(*RUN, "agent_id", "name")
    kinds = {
        f"{part}_tokens_estimate": pl.when(
            pl.col("basis").is_in([basis for basis in KINDS_IN if kind in KINDS_IN[basis]])
        )
        .then(pl.col(kind).fill_null(0).clip(0, pl.col("tokens_known")))
        .otherwise(0)
        .sum()
        for part, kind in zip(PART_KINDS, KINDS, strict=False)
    }
    parts = (
        ledger.filter(pl.col("kind") != "gap")
        .join(workers, on=[*RUN, "agent_id"], **LOOK_UP)
        .group_by(*RUN, "role", "name", "model", maintain_order=True)
        .agg(pl.col("tokens_known").sum(), other_usd_estimate=pl.coalesce("cost_usd", "cost_known_usd").sum(), **kinds)
        .with_columns(other_tokens_estimate=(pl.col("tokens_known") - pl.sum_horizontal(*kinds)).clip(0))
    )
    only_calls = ledger.group_by(RUN).agg(only_calls=(pl.col("kind") == "call").all())
    runs = result.runs.join(only_calls, on=RUN, **LOOK_UP).with_columns(
        calls_complete=pl.col("only_calls").fill_null(False), calls_estimate=pl.when("only_calls").then("calls")
    )
    no_dollars = {f"{part}_usd_estimate": pl.lit(0.0) for part in PART_KINDS}
    return {"run_parts": RunParts.padded(parts, **no_dollars), "runs": runs.drop("only_calls")}


def _unmatched(before: pl.DataFrame, after: pl.DataFrame, shared: pl.DataFrame) -> list[Change]:
    changes, compared = [], set(shared["name"])
    for runs, side in ((before, "old"), (after, "new")):
        alone = (
            runs.join(shared, on=["name", "instance"], how="anti").group_by("name").agg(pl.col("instance").n_unique())
        )
        for arm, count in alone.sort("name").iter_rows():
            if arm in compared:
                changes.append(
                    (arm, "instances", f"left out {plural(count, 'instance')} that only the {side} result has")
                )
            elif side == "old":
                changes.append((arm, "unchecked", "the new result has none of its instances, so it cannot be compared"))
            elif arm not in before["name"]:
                changes.append((arm, "arm", "only the new result has it"))
    return changes


def _price_lists(settings: pl.DataFrame, listed: set[str]) -> list[Change]:
    """`listed` has the arms with some dollars at list prices."""
    changes = []
    for row in settings.iter_rows(named=True):
        first, second = (
            row[f"price_data{side}"] + (f" as of {row[f'price_date{side}']}" if row[f"price_date{side}"] else "")
            for side in ("", "_new")
        )
        if first != second and row["study"] in listed:
            changes.append((row["study"], "prices", f"the price list went from {first} to {second}"))
    return changes
