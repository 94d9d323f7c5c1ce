"""The sections on what a result lacks: incomplete runs, exclusions and problems."""

import math

import polars as pl

from fullcount.analysis.tables import Tables
from fullcount.stages.joins import LOOK_UP
from fullcount.summary import cells
from fullcount.summary.cells import Row, number_of, plural, text_of, usd
from fullcount.summary.document import Block, Bullets, Cell, Column, Section, Table
from fullcount.summary.phrases import named, the_rest
from fullcount.summary.spending import has_tokens

EXAMPLES, MOST_EXAMPLES = 3, 25  # of each kind of problem, in the short summary and in the full one
HARMLESS = ("skipped", "empty_file", "duplicate")
HARMLESS_IF_EXACT = ("broken_line", "unreadable", "unrecognised", "invalid_count")
STOPPED = "stopped with its log"  # an `estimate_method` of the ledger
RUN = ["study", "run_id"]
place = pl.concat_str("file", "line", separator=":", ignore_nulls=True)


def gaps_of_runs(result: Tables) -> pl.LazyFrame:
    """Each run's gaps, counted by kind as the ledger streams past: it may be too large for memory."""
    return (
        result.scan("ledger")
        .filter(kind="gap")
        .group_by(*RUN, "role", "reason", "estimate_method")
        .agg(pl.col("entry", "file", "line").first(), parts=pl.len())
    )


def _gaps(result: Tables) -> pl.LazyFrame:
    """Of the runs that the arms' figures cover."""
    runs = result.scan("runs").filter(~pl.col("superseded")).select(*RUN, "arm")
    return gaps_of_runs(result).join(runs, on=RUN, validate="m:1")


def _ledger_of(result: Tables, files: pl.Series) -> pl.LazyFrame:
    return result.scan("ledger").filter(pl.col("file").is_in(files.implode()))


def gaps_by_reason(result: Tables) -> pl.DataFrame:
    """The missing parts, commonest first."""
    return (
        _gaps(result)
        .sort("entry")
        .group_by("study", "arm", "role", "reason")
        .agg(
            pl.col("parts").sum(),
            runs=pl.col("run_id").n_unique(),
            first_run=pl.col("run_id").first(),
            first=place.first(),
        )
        .sort("study", "parts", "arm", "role", "reason", descending=[False, True, False, False, False])
        .collect()
    )


def incomplete_runs(result: Tables) -> pl.DataFrame:
    """Each run that is not exact, with its reasons. The largest come first."""
    reasons = _gaps(result).group_by(RUN).agg(
        why=pl.col("reason").unique().sort().str.join("; "),
        estimated_by=pl.col("estimate_method").drop_nulls().unique().sort().str.join("; "),
    )  # fmt: skip
    figures = ("tokens", "tokens_known", "tokens_estimate", "missing", "cost_usd", "cost_estimate_usd")
    return (
        result.scan("runs")
        .filter(pl.col("missing") > 0)
        .select(*RUN, "arm", *figures)
        .join(reasons, on=RUN, validate="m:1")
        .sort("study", -pl.col("tokens_known"), "run_id")
        .collect()
    )


def incomplete_in_words(result: Tables) -> list[str]:
    arms = result.arms.filter(pl.col("missing") > 0)
    if arms.is_empty():
        return []
    if not has_tokens(result):
        lacking = result.runs.filter(~pl.col("superseded"), pl.col("cost_usd").is_null()).height
        unpriced = f", and the cost of {plural(lacking, 'run')} is unknown"
        return [f"No run has a token count{unpriced * bool(lacking and result.arms['cost_known_usd'].sum())}."]
    count, lacking = int(arms["runs_incomplete"].sum()), int(arms["runs_without_estimate"].sum())
    estimated = f"{count - lacking:,} estimated from their own evidence, and {lacking:,} with no estimate"
    if lacking in (0, count):
        estimated = "none has an estimate" if lacking else "estimated from their own evidence"
    runs, whose = result.studies["runs"][0], f", in {named(arms['arm'].to_list())}" * (result.arms.height > 1)
    which = (
        f"Tokens are not exact for {count:,} of {runs:,} runs{whose}" if count < runs else "No run's tokens are exact"
    )
    sentences = [f"{which} ({estimated})."]
    gaps = (
        _gaps(result)
        .group_by("reason")
        .agg(pl.col("run_id").n_unique(), stopped=(pl.col("estimate_method") == STOPPED).any())
    )
    reasons = gaps.sort("run_id", "reason", descending=[True, False]).collect()
    sentences += [f"The commonest gap: {reason}." for reason in reasons["reason"].head(1)]
    if reasons["stopped"].any():
        sentences.append("A log that stops in mid-task is taken to have stopped with its agent.")
    return sentences


def caveats(result: Tables) -> pl.DataFrame:
    """The input's caveats, each with the `run_id` of the row or file that it is on, if that is one run's."""
    noted = result.problems.filter(kind="caveat").select("study", "file", "line", "detail")
    runs = result.scan("runs").select(*RUN, "arm", "tokens_known")
    if noted.is_empty():
        return pl.DataFrame(schema=noted.schema | runs.collect_schema())
    rows = _ledger_of(result, noted["file"])
    only_run = pl.when(pl.col("run_id").n_unique() == 1).then(pl.col("run_id").first())
    line, file = ["study", "file", "line"], ["study", "file"]
    on_line = rows.join(noted.lazy(), on=line, how="semi").group_by(line).agg(on_line=only_run)
    in_file = rows.select(*file, "run_id").unique().group_by(file).agg(in_file=only_run)
    return (
        noted.lazy()
        .join(on_line, on=line, **LOOK_UP)
        .join(in_file, on=file, **LOOK_UP)
        .select(*noted.columns, run_id=pl.coalesce("on_line", "in_file"))
        .join(runs, on=RUN, **LOOK_UP)
        .collect()
    )


def incomplete(result: Tables, most: int) -> Section:
    runs = incomplete_runs(result)
    if not has_tokens(result):
        runs = runs.filter(pl.col("cost_usd").is_null(), bool(result.arms["cost_known_usd"].sum()))
    columns: list[Column] = [
        ("Run", text_of("run_id")),
        ("Counted", lambda run: cells.amount(run["tokens_known"] or None, "tokens", "≥")),
        ("Estimate", lambda run: cells.amount(run["tokens_estimate"], "tokens", "≈", least=run["tokens_known"])),
        ("Why", text_of("why")),
        ("Estimated by", text_of("estimated_by")),
    ]
    blocks: list[Block] = [Table.of("incomplete", runs.head(most).to_dicts(), columns)]
    if runs.height > most:
        blocks += [*the_rest(runs.height, most, "the runs table"), _by_reason(result, most)]
    capped = result.arms.filter(pl.col("missing") > 0, pl.col("tokens_upper").is_not_null())
    blocks.append(Bullets([_within_caps(arm) for arm in capped.to_dicts()]))
    if runs.height:
        blocks.append("The command fullcount explain traces each gap to its file and line.")
    if (noted := caveats(result)).height:
        rows = noted.head(most).with_columns(pl.col("run_id").fill_null(""), place=place).to_dicts()
        columns = [("Run", text_of("run_id")), ("Caveat", text_of("detail")), ("Where", text_of("place"))]
        blocks += ["These counts stand as the input gives them, with its caveat:", Table.of("caveats", rows, columns)]
        blocks += the_rest(noted.height, most, "the problems table")
    unplaced = result.problems.filter(kind="unplaced").select(pl.format("{}: {}", place, "detail")).to_series()
    if len(unplaced):
        blocks += ["These may hold spend that is in no run's figures:", Bullets(unplaced.head(most).to_list())]
        blocks += the_rest(len(unplaced), most, "the problems table")
    return Section("incomplete", "Incomplete runs" if runs.height else "Caveats", blocks)


def _by_reason(result: Tables, most: int) -> Table:
    columns = [(header, text_of(column)) for header, column in (("Arm", "arm"), ("Role", "role"), ("Why", "reason"))]
    columns += [("Parts", number_of("parts")), ("Runs", number_of("runs"))]
    return Table.of("missing", gaps_by_reason(result).head(most).to_dicts(), columns)


def _within_caps(arm: Row) -> str:
    text = f"Given the study's caps, {arm['arm']} used from {arm['tokens_known']:,} to {arm['tokens_upper']:,} tokens"
    if arm["cost_upper_usd"]:
        text += f" and {usd(arm['cost_known_usd'], math.floor)} to {usd(arm['cost_upper_usd'], math.ceil)}"
    return f"{text}: bounds, not a statistical interval."


def exclusions(result: Tables, most: int, full: bool) -> Section:
    rows = result.exclusions.head(most).to_dicts()
    columns: list[Column] = [
        ("Instance", text_of("instance")),
        ("Arm", lambda row: Cell(row["arm"] or "every arm")),
        ("Attempt", lambda row: cells.number(row["attempt"]) if row["arm"] else cells.BLANK),
        ("Reason", text_of("reason")),
    ]
    blocks: list[Block] = [
        Table.of("exclusions", rows, columns) if full else Bullets(list(map(_exclusion, rows))),
        *the_rest(result.exclusions.height, most, "the exclusions table"),
    ]
    if rejudged := result.scan("runs").select(pl.col("rejudged").count()).collect().item():
        blocks.append(f"Re-judged: {plural(rejudged, 'run')}; the runs table gives each reason.")
    return Section("exclusions", "Left out of the valid denominator" if rows else "Grading", blocks)


def _exclusion(row: Row) -> str:
    where = f" ({row['arm']}, attempt {row['attempt']})" if row["arm"] else ", in every arm"
    return f"{row['instance']}{where}: {row['reason']}"


def weighty(result: Tables) -> pl.DataFrame:
    """The problems that may affect a figure. Damage to the file of an exact run does not."""
    problems = result.problems.filter(~pl.col("kind").is_in([*HARMLESS, "caveat", "unplaced"]))
    damaged = problems.filter(pl.col("kind").is_in(HARMLESS_IF_EXACT))["file"]
    if damaged.is_empty():
        return problems
    sound = (
        _ledger_of(result, damaged)
        .select(*RUN, "file")
        .unique()
        .join(result.scan("runs").select(*RUN, "missing"), on=RUN, validate="m:1")
        .filter(pl.col("missing").sum().over("file") == 0)
        .collect()["file"]
    )
    return problems.filter(
        ~(pl.col("kind").is_in(HARMLESS_IF_EXACT) & pl.col("file").is_in(sound.implode(), nulls_equal=True))
    )


def problems(result: Tables, full: bool) -> Section:
    """Rare kinds first, so that a thousand of one kind never hide one disagreement."""
    kind, most = pl.col("kind"), MOST_EXAMPLES if full else EXAMPLES
    rows = weighty(result).with_columns(place=place).sort(pl.len().over(kind), kind, maintain_order=True)
    shown = rows.filter(pl.int_range(pl.len()).over(kind) < most).with_columns(kind.str.replace_all("_", " "))
    columns = [("Where", text_of("place")), ("Kind", text_of("kind")), ("Detail", text_of("detail"))]
    items = [f"{row['place']} ({row['kind']}): {row['detail']}" for row in shown.to_dicts()]
    blocks: list[Block] = [Table.of("problems", shown.to_dicts(), columns) if full else Bullets(items)]
    blocks += the_rest(rows.height, shown.height, "the problems table")
    others = result.problems.filter(~kind.is_in(["caveat", "unplaced"]))
    others = others.join(rows, on=["file", "line", "kind", "detail"], how="anti", nulls_equal=True)
    if others.height:
        counts = others.group_by(kind).len().sort("len", kind, descending=[True, False])
        listed = ", ".join(f"{name.replace('_', ' ')} ({count:,})" for name, count in counts.iter_rows())
        blocks.append(f"Only counted here, since no figure is affected: {listed}.")
    return Section("problems", "Problems in the input", blocks)
