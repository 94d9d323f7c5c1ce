"""Each rule of each table fails on a frame that breaks it."""

import pandera.errors
import polars as pl
import pytest

from claude_lines import CLAUDE
from fullcount_schemas.tables import TABLES, TablesDisagree, check_arms, check_ledger
from support import EXAMPLE, analyse

NULL = pl.lit(None)
BREAKS = [
    ("runs", "tokens_null_unless_exact", {"tokens": pl.col("tokens_known")}),
    ("runs", "tokens_null_unless_exact", {"tokens": NULL}),
    ("roles", "exact_means_nothing_missing", {"missing": 0}),
    ("arms", "cost_null_unless_complete", {"cost_usd": pl.col("cost_known_usd")}),
    ("arms", "costed_means_nothing_missing", {"cost_missing": 0}),
    ("agents", "spend_is_not_negative", {"calls": -1}),
    ("run_roles", "upper_bounds_hold_the_known", {"tokens_upper": 0}),
    ("agents", "kinds_add_up", {"input_tokens": pl.col("input_tokens") + 1}),
    ("agents", "ends_after_start", {"start": pl.col("end") + pl.duration(seconds=1)}),
    ("runs", "floats_are_finite", {"score": float("nan")}),
    ("runs", "times_are_not_negative", {"wait_s": -1.0}),
    ("runs", "wall_names_its_source", {"wall_source": NULL}),
    ("runs", "valid_runs_are_graded", {"valid": True}),
    ("runs", "driver_is_a_part", {"driver_tokens_known": pl.col("tokens_known") + 1}),
    ("runs", "one_row_per_try", {"instance": pl.lit("same")}),
    ("runs", "isin", {"basis": pl.lit("all")}),
    ("arms", "counts_are_not_negative", {"superseded_runs": -1}),
    ("arms", "denominators_nest", {"n_valid": pl.col("n_raw") + 1}),
    ("calls", "counts_are_not_negative", {"output_floor": -1}),
    ("calls", "unsplit_names_its_basis", {"unsplit_basis": pl.lit("io")}),
    ("calls", "seen_at_least_once", {"records": 0}),
    ("calls", "total_is_the_sum", {"total_tokens": pl.col("total_tokens") + 1}),
    ("calls", "total_only_when_known", {"usage_status": pl.lit("partial")}),
    ("ledger", "subtotals_are_not_negative", {"cost_known_usd": -1.0}),
    ("ledger", "only_calls_need_no_reason", {"reason": NULL}),
    ("ledger", "gaps_hold_no_count", {"tokens": 0}),
    ("ledger", "cost_null_unless_complete", {"cost_usd": 0.0}),
    ("exclusions", "names_a_run_or_an_instance", {"attempt": 1}),
    ("problems", "line_is_not_negative", {"line": -1}),
    ("inputs", "size_is_not_negative", {"bytes": -1}),
    ("studies", "has_figures_or_an_error", {"error": pl.lit("x")}),
    ("studies", "tokens_null_unless_exact", {"tokens": 0}),
]


@pytest.fixture(scope="module")
def tables():
    return analyse(EXAMPLE, CLAUDE / "errors/logs", CLAUDE / "solo/logs").tables


@pytest.mark.parametrize(("table", "rule", "change"), BREAKS, ids=[f"{table}-{rule}" for table, rule, _ in BREAKS])
def test_rule_can_fail(tables, table, rule, change):
    with pytest.raises(pandera.errors.SchemaError, match=rule):
        TABLES[table].checked(tables[table].with_columns(**change))


@pytest.mark.parametrize("table", sorted({table for table, _, _ in BREAKS} | {"instances"}))
def test_key_is_unique(tables, table):
    assert tables[table].columns[0] == "study"
    with pytest.raises(pandera.errors.SchemaError, match=r"unique|one_row"):
        TABLES[table].checked(pl.concat([tables[table]] * 2))


@pytest.mark.parametrize("table", ["ledger", "runs", "run_roles", "roles", "arms"])
@pytest.mark.parametrize("column", ["tokens_known", "cost_known_usd"])
def test_subtotals_must_add_up(tables, table, column):
    with pytest.raises(TablesDisagree):
        (check_arms if table in ("roles", "arms") else check_ledger)(
            tables | {table: tables[table].with_columns(pl.col(column) + 1)}
        )
