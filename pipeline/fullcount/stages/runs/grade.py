"""Join outcomes to runs, apply re-judgements, and exclude with reasons."""

from dataclasses import dataclass

import polars as pl

from fullcount.stages import frames
from fullcount.stages.joins import MATCH
from fullcount.stages.keys import look_up, merged
from fullcount.stages.refusal import refuse, where
from fullcount_schemas.base import Frame
from fullcount_schemas.records import Exclusions

conclusive = pl.col("resolved").is_not_null() | pl.col("score").is_not_null()


@dataclass(frozen=True)
class Graded:
    runs: Frame[frames.GradedRuns]
    exclusions: Frame[Exclusions]


def grade(
    runs: Frame[frames.PlacedRuns], outcomes: Frame[frames.RunOutcomes], settings: Frame[frames.Settings]
) -> Graded:
    def of_kind(kind: str) -> pl.DataFrame:
        return outcomes.filter(pl.col("kind") == kind)

    grades = of_kind("grade")
    _refuse_conflicts(grades, runs)
    stated = merged(grades.rename({"wall_s": "stated_wall_s"}), ["run"], _together)
    default = (
        of_kind("default")
        .group_by("run")
        .agg(default=pl.col("resolved").first(), default_score=pl.col("score").first())
    )
    rejudged = (
        of_kind("rejudge")
        .filter(conclusive)
        .group_by("run")
        .agg(
            new_resolved=pl.col("resolved").last(),
            new_score=pl.col("score").last(),
            rejudged=pl.col("reason").fill_null("re-judged").last(),
        )
    )
    endings = outcomes.drop_nulls("ending").group_by("run").agg(pl.col("ending").last())
    failed = of_kind("exclude_run").group_by("run").agg(failure=_reason().last())
    ungradeable = of_kind("exclude_instance").join(runs.select("run", "instance"), on="run", **MATCH)
    ungradeable = ungradeable.group_by("study", "instance").agg(ungradeable=_reason().last())
    for statements in (stated, default, rejudged, failed, endings):
        runs = look_up(runs, statements, ["run"])
    runs = look_up(runs, ungradeable, ["study", "instance"])

    overridden = pl.col("rejudged").is_not_null()
    runs = runs.with_columns(
        resolved=pl.when(overridden)
        .then("new_resolved")
        .otherwise(pl.coalesce("resolved", pl.when(~conclusive).then("default"))),
        score=pl.when(overridden)
        .then("new_score")
        .otherwise(pl.coalesce("score", pl.when(~conclusive).then("default_score"))),
    )
    runs = _with_near_names(runs)
    has_outcomes = (conclusive | pl.col("failure").is_not_null()).any().over("study")
    runs = runs.with_columns(
        pl.when(pl.col("failure").is_null()).then(pl.col("resolved", "score")),
        failure=pl.coalesce(
            "failure", pl.when(~conclusive & has_outcomes).then(pl.coalesce("reason", pl.lit("no grade")))
        ),
    ).with_columns(valid=conclusive & pl.col("ungradeable").is_null() & ~pl.col("superseded"))

    excluded_runs = runs.filter(pl.col("failure").is_not_null(), pl.col("ungradeable").is_null(), ~pl.col("superseded"))
    exclusions = pl.concat(
        [
            excluded_runs.select("study", "instance", "arm", "attempt", reason="failure"),
            ungradeable.select("study", "instance", reason="ungradeable"),
        ],
        how="diagonal",
    )
    return Graded(
        frames.GradedRuns.stack(runs.join(settings.select("study", "basis"), on="study", **MATCH)), exclusions
    )


def _with_near_names(runs: pl.DataFrame) -> pl.DataFrame:
    """A run with no grade names a graded one that differs only in case and separators, since one may be mistyped."""
    if runs.select(conclusive.all() | ~conclusive.any()).item():
        return runs
    plain = (pl.col(key).str.to_lowercase().str.replace_all(r"[\W_]", "") for key in ("arm", "instance"))
    near = pl.when(conclusive).then("run_id").first(ignore_nulls=True).over("study", *plain, "attempt", "superseded")
    return runs.with_columns(reason=pl.coalesce("reason", pl.format("no grade; is that of `{}` meant for it?", near)))


def _together(grades: pl.DataFrame) -> pl.DataFrame:
    first = pl.col("resolved", "score", "wait_s", "reason").first(ignore_nulls=True)
    return grades.group_by("run").agg(first, pl.col("stated_wall_s").last(ignore_nulls=True))


def _reason() -> pl.Expr:
    return pl.col("reason").fill_null("the grading failed")


def _refuse_conflicts(grades: pl.DataFrame, runs: pl.DataFrame) -> None:
    repeated = grades.filter(pl.col("run").is_duplicated()).join(runs.select("run", "run_id"), on="run", **MATCH)
    # Two sources may time a run differently, but one source may not.
    for column, within in (("resolved", ["run"]), ("score", ["run"]), ("wall_s", ["run", "file"])):
        rows = repeated.drop_nulls(column).with_columns(
            first=pl.col(column).first().over(within), first_place=where.first().over(within)
        )
        message = "{} and {} conflict over run {}: {} is {} in one and {} in the other; if it was re-run, give a `try`"
        refuse(
            rows.filter(pl.col(column) != pl.col("first")),
            pl.format(message, "first_place", where, "run_id", pl.lit(column), "first", column),
        )
