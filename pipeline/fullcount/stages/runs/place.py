"""Give every session and outcome its run: one (study, arm, instance, attempt, try)."""

from dataclasses import dataclass

import polars as pl

from fullcount import formats
from fullcount.read.frames import PLACE_KEYS, Places
from fullcount.stages import frames
from fullcount.stages.joins import MATCH
from fullcount.stages.keys import numbered
from fullcount.stages.order import ordered, ranked
from fullcount.stages.refusal import refuse, where
from fullcount.stages.runs.spelling import plain_numbers, respell
from fullcount.stages.runs.tell_apart import tell_apart
from fullcount_schemas.base import Frame

DEFAULT_ARM = "default"
FRAME = "frame"  # the harness of `from_runs`, whose names are values in a program and not typed by hand
RUN = ["study", "arm", "instance", "attempt", "try_label"]


@dataclass(frozen=True)
class Placed:
    runs: Frame[frames.PlacedRuns]
    sessions: pl.DataFrame  # the `run` of each `session`
    outcomes: Frame[frames.RunOutcomes]
    problems: Frame[frames.Problems]


def place(nodes: Frame[frames.Nodes], outcomes: Frame[frames.LinkedOutcomes], places: Frame[Places]) -> Placed:
    def with_path(rows: pl.DataFrame) -> list[pl.Expr]:
        from_path = places[rows["place"]]
        return [pl.coalesce(pl.lit(from_path[key]), key).alias(key) for key in PLACE_KEYS]

    sessions = tell_apart(nodes.filter(pl.col("node") == pl.col("session")), places)
    sessions = sessions.select(
        "study",
        "session",
        "file",
        "agent_id",
        *with_path(sessions),
        table=pl.when(pl.col("harness").is_in(formats.by_hand(*sessions["harness"].unique()))).then("file"),
    )
    sessions = sessions.with_columns(
        instance=pl.coalesce("instance", "agent_id"), named=pl.col("instance").is_not_null()
    )
    folders = places.drop_nulls("file").select("study", "file", *PLACE_KEYS, named=True)
    outcomes = outcomes.with_columns(with_path(outcomes)).with_row_index("statement")
    by_session = outcomes.filter(pl.col("session").is_not_null())
    by_name = outcomes.filter(pl.col("session").is_null()).drop("session")
    refuse(by_name.filter(pl.col("instance").is_null()), pl.format("{}: an outcome names no instance", where))

    logged = pl.concat([sessions, folders], how="diagonal").with_columns(creates=True)
    stated = by_name.select(
        "statement", "study", "file", "line", *PLACE_KEYS, table="file", named=True, creates=pl.col("kind") == "grade"
    )
    mentions = pl.concat([logged, stated], how="diagonal")
    mentions = mentions.with_columns(map(plain_numbers, mentions.select("attempt", "try_label")))
    if FRAME not in nodes["harness"]:
        mentions = respell(mentions)
    makers, others = _fill_blanks(mentions.filter("creates")), mentions.filter(~pl.col("creates"))
    number, first = numbered(makers.select(RUN))
    makers = makers.with_columns(number=number)
    files = pl.col("file").cast(pl.Enum(makers["file"].unique().sort()))  # the least of text is slow to find
    of_run = makers.with_columns(files).group_by("number").agg(pl.min("file"), promised=pl.col("session").has_nulls())
    of_run = of_run.cast({"file": pl.String})
    runs = _number(of_run.hstack(makers.select(RUN)[first.gather(of_run["number"])]))
    makers = makers.with_columns(run=runs["number"].arg_sort().gather(number))
    session_runs = makers.drop_nulls("session").select("session", "run")

    statements = pl.concat([makers.drop_nulls("statement").select("statement", "run"), _covered_runs(others, runs)])
    by_name = by_name.join(statements, on="statement", how="left", validate="1:m")
    refuse(
        by_name.filter(pl.col("run").is_null() & (pl.col("harness") == "study")),
        pl.format(
            "{}: `{}` names no run of this study", "file", pl.concat_str(*PLACE_KEYS, separator="/", ignore_nulls=True)
        ),
    )
    refuse(
        by_name.filter((pl.col("kind") == "rejudge") & pl.col("statement").is_duplicated()),
        pl.format("{}: the re-judgement of `{}` fits several runs; give its arm and attempt", where, "instance"),
    )
    placed = pl.concat(
        [by_name.drop_nulls("run"), by_session.join(session_runs, on="session", **MATCH)], how="diagonal"
    )
    return Placed(
        runs.with_columns(attempt="attempt_number").drop("number", "attempt_number", "try_label"),
        session_runs,
        frames.RunOutcomes.stack(
            placed.sort(pl.col("harness") == "study", "statement", "run")
        ),  # the user has the last word
        _unmatched(by_name, session_runs["run"], sessions["study"]),
    )


def _unmatched(outcomes: pl.DataFrame, logged_runs: pl.Series, logged_studies: pl.Series) -> pl.DataFrame:
    """Outcomes for runs that have no log, in a study that has logs: often the two spell a name differently."""
    name = pl.concat_str("arm", "instance", "attempt", separator="/", ignore_nulls=True)
    return outcomes.filter(
        pl.col("kind").is_in(["grade", "rejudge"]),
        pl.col("study").is_in(logged_studies.unique().implode()),
        ~pl.col("run").is_in(logged_runs.implode()).fill_null(False),
    ).select(
        "study",
        "file",
        "line",
        kind=pl.lit("unmatched"),
        detail=pl.format("no transcript or usage is named `{}`", name),
    )


def _fill_blanks(mentions: pl.DataFrame) -> pl.DataFrame:
    """A blank arm or attempt means the only one there is, and a blank try means the last."""
    arm, attempt, named = pl.col("arm"), pl.col("attempt"), pl.col("named")
    several_arms = (arm.min() != arm.max()).over("study")
    refuse(
        mentions.filter(arm.is_null() & pl.col("statement").is_not_null() & several_arms),
        pl.format("{}: the outcome of `{}` names no arm, and the study has several", where, "instance"),
    )
    mentions = mentions.with_columns(
        arm=pl.coalesce(arm, pl.when(named & ~several_arms).then(arm.min().over("study")), pl.lit(DEFAULT_ARM))
    )
    pair = ["study", "arm", "instance"]
    if mentions["attempt"].null_count():
        refuse(
            mentions.filter(attempt.is_null() & (attempt.min() != attempt.max()).over(pair)),
            pl.format("{}: no attempt is given for `{}` in arm `{}`, which has several", where, "instance", "arm"),
        )
        mentions = mentions.with_columns(attempt=pl.coalesce(attempt, attempt.min().over(pair), pl.lit("1")))
    if mentions["try_label"].null_count() == mentions.height:
        return mentions.with_columns(try_label=pl.lit("1"))
    last_try = pl.col("try_label").sort_by(_natural("try_label")).last().over(*pair, "attempt")
    return mentions.with_columns(try_label=pl.coalesce("try_label", last_try, pl.lit("1")))


def _natural(label: str) -> pl.Expr:
    """Sorts run2 before run10."""
    padded = pl.col(label).str.replace_all(r"\d+", "000000000000000000000${0}")
    return padded.str.replace_all(r"0*(\d{21})", "${1}")


def _number(runs: pl.DataFrame) -> pl.DataFrame:
    def number_of(label: str, within: list[str]) -> pl.Expr:
        number = pl.col(label).cast(pl.Int64, strict=False)
        number = pl.when(number.cast(pl.String) == pl.col(label)).then(number)  # or `+1` would get the number of `1`
        if not runs.select(number.null_count()).item():
            return number
        order = pl.concat_str(_natural(label), label, separator="\0").rank("dense").over(within)
        return pl.when(number.null_count().over(within) == 0).then(number).otherwise(order)

    runs = runs.with_columns(attempt_number=number_of("attempt", RUN[:3]), try_number=number_of("try_label", RUN[:4]))
    order = [*RUN[:3], "attempt_number"]
    superseded = pl.all_horizontal(pl.col(order) == pl.col(order).shift(-1)).fill_null(False)
    earlier_try = pl.when("superseded").then(pl.format("#try{}", "try_number")).otherwise(pl.lit(""))
    return (
        ordered(runs, *(ranked(runs[name]) for name in RUN[:3]), "attempt_number", "try_number")
        .with_columns(superseded=superseded)
        .with_columns(run_id=run_id("attempt_number") + earlier_try)
        .with_row_index("run")
    )


def run_id(attempt: str) -> pl.Expr:
    """An instance's name may hold a slash, so an arm's is escaped."""
    return pl.format("{}/{}/{}", pl.col("arm").str.replace_many(["%", "/"], ["%25", "%2F"]), "instance", attempt)


def _covered_runs(statements: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """The runs that each re-judgement, default or exclusion applies to; a blank fits all."""

    def fits(key: str) -> pl.Expr:
        return pl.col(key).is_null() | (pl.col(key) == pl.col(f"{key}_run"))

    # Where attempts have labels, the user may give the number that the tables show.
    attempt = fits("attempt") | (pl.col("attempt") == pl.col("attempt_number").cast(pl.String))
    last_try = pl.when(pl.col("try_label").is_null()).then(~pl.col("superseded")).otherwise(fits("try_label"))
    return (
        statements.join(runs, on=["study", "instance"], suffix="_run", validate="m:m")
        .filter(fits("arm"), attempt, last_try)
        .select("statement", "run")
    )
