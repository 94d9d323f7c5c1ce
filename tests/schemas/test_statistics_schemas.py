"""Every rule of the statistics tables rejects a frame that breaks it."""

import pandera.polars as pa
import polars as pl
import pytest
from pandera.errors import SchemaError

from compare_support import arm, run, tables
from fullcount_schemas.statistics import TABLES

PAIRED = {
    "arms_differ": {"arm": "a"},
    "instances_are_counted": {"only_arm": -1},
    "p_is_a_probability": {"p_holm": 1.5},
    "p_values_are_ordered": {"p_holm": 0.0},
    "raw_excludes_nothing": {"excluded": 1},
    "floats_are_finite": {"p_holm": float("nan")},
}
COMPARISONS = PAIRED | {
    "counts_are_not_negative": {"flips": -1},
    "levels_are_probabilities": {"smallest_p": 2.0},
    "instances_add_up": {"ties": 99},
    "nulls_have_reasons": {"p_value": None},
    "interval_holds_the_difference": {"diff_high": None},
    "the_test_decides": {"verdict": "better"},
}
RATED = {
    "rates_are_shares": {"rate_high": 1.1},
    "counts_nest": {"resolved": 99},
    "intervals_hold_their_figures": {"score_low": 9.0},
    "nulls_have_reasons": {"rate_low": None, "score_low": None},
    "floats_are_finite": {"score_high": float("inf")},
}
BREAKS = {
    "comparisons": COMPARISONS,
    "score_comparisons": COMPARISONS,
    "ratios": PAIRED
    | {
        "figures_are_not_negative": {"arm_known": -1.0},
        "null_unless_complete": {"arm_incomplete_runs": 1},
        "nulls_have_reasons": {"ratio": None},
        "interval_holds_the_ratio": {"low": 99.0},
        "bounds_are_for_unknown_ratios": {"bound_low": 0.1},
        "complete_instances_are_shared": {"complete_n": 99},
        "a_known_ratio_is_its_own_estimate": {"estimate": 99.0},
        "tokens_name_their_basis": {"metric": "tokens", "basis": None},
    },
    "rates": RATED,
    "slices": RATED
    | {
        "p_is_a_probability": {"p_value": -0.1},
        "figures_are_not_negative": {"tokens_ratio": -1.0},
        "interval_holds_the_difference": {"diff": 5.0},
    },
    "repeats": {
        "counts_are_positive": {"k": 0},
        "chances_are_shares": {"pass_at_k": 1.1},
        "all_implies_any": {"pass_at_k": 0.0},
        "floats_are_finite": {"pass_at_k": float("nan")},
    },
    "differences": {"spend_is_not_negative": {"arm_estimate": -1.0}, "floats_are_finite": {"share": float("nan")}},
    "budgets": {
        "rates_are_shares": {"rate_high": 1.1},
        "null_if_in_doubt": {"runs_in_doubt": 1},
        "bounds_hold_the_estimate": {"rate_at_least": 1.0},
        "floats_are_finite": {"spend": float("nan")},
    },
    "budget_comparisons": COMPARISONS,
    "crossings": {"nulls_have_reasons": {"crossings": None}, "floats_are_finite": {"arm_lead": float("nan")}},
    "strategies": {"interval_holds_the_rate": {"rate_low": 1.0}, "floats_are_finite": {"tokens": float("nan")}},
    "frontier": {
        "spend_is_not_negative": {"spend": -1.0},
        "nulls_have_reasons": {"on_frontier": None},
        "the_beaten_name_a_rival": {"on_frontier": False, "beaten_by": None},
        "floats_are_finite": {"quality": float("nan")},
    },
}


@pytest.fixture(scope="module")
def good():
    rows = arm("a", [1, 0, 0], score=[1, 0.2, 0.1], cost_usd=[1, 2, 3])
    rows += arm("b", [1, 1, 0], score=[1, 1, 0.3], cost_usd=[2, 3, 9])
    rows.append(run("b", 0, 1, attempt=2, cost_usd=1.0))
    instances = [("s", str(i), "repo", "x") for i in range(3)]
    result = tables(rows, instances=instances, budgets={"tokens": [100]}, check=True)
    return {name: frame.filter(arm="b", denominator="raw").head(1) for name, frame in result.items()} | {
        "ratios": result["ratios"].filter(metric="cost_usd", denominator="raw")
    }


def assert_rejects(model, rule, frame):
    assert not getattr(model, rule)(pa.PolarsData(frame.lazy())).collect().to_series().all()
    with pytest.raises(SchemaError):
        model.checked(frame)


@pytest.mark.parametrize(("name", "rule"), [(name, rule) for name, rules in BREAKS.items() for rule in rules])
def test_a_rule_rejects_what_breaks_it(good, name, rule):
    frame = good[name]
    changes = {column: pl.lit(value, frame.schema[column]) for column, value in BREAKS[name][rule].items()}
    assert_rejects(TABLES[name], rule, frame.with_columns(**changes))


@pytest.mark.parametrize("name", TABLES)
def test_keys_are_unique_and_no_rule_goes_untested(good, name):
    assert_rejects(TABLES[name], "unique", pl.concat([good[name]] * 2))
    assert len(TABLES[name].to_schema().checks) == 1 + len(BREAKS[name])
