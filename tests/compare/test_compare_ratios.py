"""Ratios, their bounds, and the frontier."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from compare_support import arm, one, pick, ratio, run, tables
from fullcount.common import reasons


def spent(name, tokens, **columns):
    return arm(name, [1] * len(tokens), tokens=tokens, **columns)


def test_a_ratio_of_totals_with_a_jackknife_interval():
    ours, theirs = np.array([300, 20, 900, 410, 75, 60]), np.array([100, 40, 200, 390, 75, 10])
    row = ratio(spent("a", theirs.tolist()) + spent("b", ours.tolist()))
    without = (ours.sum() - ours) / (theirs.sum() - theirs)
    error = np.sqrt(5 * np.log(without).var())
    freedom = max(1, 1 / (((ours / ours.sum() + theirs / theirs.sum()) / 2) ** 2).sum() - 1)
    assert row["ratio"] == ours.sum() / theirs.sum()
    assert pick(row, "low high") == approx(np.exp(stats.t.interval(0.95, freedom, np.log(row["ratio"]), error)))
    assert pick(row, "more less p_value short_coverage") == (4, 1, stats.binomtest(4, 5).pvalue, True)
    mover = np.abs(np.log(without / row["ratio"])).argmax()
    assert pick(row, "influential_instance ratio_without") == (str(mover), approx(without[mover]))
    assert pick(row, "bound_low bound_high break_even") == (None, None, None)


def test_ratios_are_per_attempt_over_shared_instances():
    rows = [*spent("a", [100, 200]), *spent("b", [100, 300, None]), run("b", 0, 1, attempt=2, tokens=500)]
    assert pick(ratio(rows), "ratio n only_arm more less repeated") == (2, 2, 1, 1, 0, True)


def test_the_valid_ratio_drops_excluded_runs_and_their_gaps():
    rows = spent("a", [100, 200, 50]) + spent("b", [300, 600, None], valid=[True, True, False])
    assert (ratio(rows)["ratio"], ratio(rows, denominator="valid")["ratio"]) == (None, 3)


def test_one_partial_run_leaves_a_bound_and_a_break_even():
    row = ratio(spent("a", [100, 200, 300]) + spent("b", [50, 100, None], known=[0, 0, 150]))
    assert pick(row, "ratio low p_value reason") == (None, None, None, reasons.INCOMPLETE)
    assert pick(row, "bound_low bound_high complete_n complete_ratio") == (0.5, None, 2, 0.5)
    assert pick(row, "cheaper cheaper_is_certain break_even") == ("arm", False, 300)


def test_a_partial_baseline_bounds_the_ratio_from_above():
    row = ratio(spent("a", [100, None], known=[0, 300]) + spent("b", [50, 50]))
    assert pick(row, "bound_low bound_high cheaper cheaper_is_certain break_even") == (None, 0.25, "arm", True, None)


def test_caps_close_both_bounds():
    rows = spent("a", [100, None], known=[0, 300], tokens_upper=[None, 400])
    row = ratio(rows + spent("b", [None, 50], known=[50, 0], tokens_upper=[150, None]))
    assert pick(row, "bound_low bound_high cheaper_is_certain break_even") == (0.2, 0.5, True, 300)
    assert pick(row, "complete_n complete_ratio low") == (0, None, None)


def test_filling_the_gap_with_the_break_even_levels_the_arms():
    def rows(tokens):
        repeats = [run("b", 0, 1, attempt=2, tokens=10), run("b", 0, 1, attempt=3, tokens=tokens, known=40)]
        return spent("a", [100, 200]) + spent("b", [70, 110]) + repeats

    assert ratio(rows(40 + round(ratio(rows(None))["break_even"])))["ratio"] == approx(1)


def test_tokens_with_no_role_may_all_be_the_drivers():
    rows = [run("a", 0, 1), run("b", 0, 1, tokens=500, tokens_upper=500, driver_tokens=None, driver_tokens_known=50)]
    assert pick(ratio(rows, "driver_tokens"), "ratio bound_low bound_high") == (None, 0.5, 5)


@pytest.mark.parametrize(
    ("theirs", "ours", "value", "why"),
    [
        ([0, 0], [5, 6], None, reasons.ZERO_BASELINE),
        ([0, 0], [0, 0], None, reasons.ZERO_BASELINE),
        ([5, 6], [0, 0], 0, reasons.ZERO_ARM),
        ([5], [10], 2, reasons.ONE_INSTANCE),
        ([1, 7, 11], [3, 21, 33], 3, reasons.NO_SPREAD),
        ([None], [None], None, reasons.NOT_RECORDED),
    ],
)
def test_degenerate_ratios_give_nulls_with_reasons(theirs, ours, value, why):
    row = ratio(spent("a", theirs) + spent("b", ours))
    assert pick(row, "ratio low interval_reason influential_instance") == (value, None, why, None)


def test_an_instance_that_is_the_whole_baseline_moves_the_ratio_without_limit():
    row = ratio(spent("a", [0, 9, 0]) + spent("b", [4, 4, 1]))
    assert pick(row, "ratio influential_instance ratio_without") == (1, "1", None)


def test_each_metric_carries_its_own_caveats():
    ours = {"wall_source": "timestamps", "price_status": "estimated", "may_hold_cache": True, "unlogged": "titles"}
    common = {"cost_usd": 1.0, "wall_s": 2.0, "basis": "io"}
    rows = [run("a", 0, 1, unlogged="routing; titles", **common), run("b", 0, 1, **common, **ours)]
    shown = pl.col("metric").is_in(["cost_usd", "driver_tokens", "tokens", "wall_s"])
    result = tables(rows)["ratios"].filter(shown, denominator="raw")
    assert result.select("metric", "basis", "may_hold_cache", "unlogged", "estimated", "mixed_wall_sources").rows() == [
        ("cost_usd", None, False, "routing; titles", True, False),
        ("driver_tokens", "io", True, "routing; titles", False, False),
        ("tokens", "io", True, "routing; titles", False, False),
        ("wall_s", None, False, None, False, True),
    ]


def test_tokens_on_different_bases_have_no_ratio():
    row = ratio(spent("a", [1, 2]) + spent("b", [3, 9], basis=["io", "io"]))
    assert pick(row, "ratio low complete_ratio p_value cheaper") == (None,) * 5
    assert row["reason"] == reasons.MIXED_BASES


def places(rows):
    result = tables(rows, check=True)["frontier"].filter(metric="tokens", denominator="raw")
    return {row["arm"]: pick(row, "on_frontier beaten_by") for row in result.to_dicts()}


def test_the_frontier_keeps_trade_offs_and_twins_and_uses_common_instances():
    rows = (
        arm("a", [1, 0], tokens=[10, 10]) + arm("twin", [0, 1], tokens=[5, 15]) + arm("dear", [1, 0], tokens=[10, 11])
    )
    rows += arm("best", [1, 1, 0], tokens=[50, 50, None]) + arm("bad", [0, 0], tokens=[10, 10])
    on = (True, None)
    assert places(rows) == {"a": on, "twin": on, "best": on, "dear": (False, "a"), "bad": (False, "a")}


def test_missing_spend_decides_no_place_on_the_frontier():
    rows = arm("a", [1, 0], tokens=[10, 10]) + arm("unsure", [1, 0], tokens=[5, None])
    rows += arm("dear", [1, 0], tokens=[30, None]) + arm("best", [1, 1], tokens=[90, None])
    assert places(rows) == {"a": (None, None), "unsure": (None, None), "dear": (False, "a"), "best": (True, None)}


def test_arms_with_no_common_instance_have_no_frontier():
    row = one(tables([run("a", 0, 1), run("b", 1, 1)])["frontier"], arm="a", metric="tokens")
    assert pick(row, "on_frontier reason") == (None, reasons.NOTHING_COMMON)


def guessed(name, instance, known, estimate, resolved=1, **more):
    return run(name, instance, resolved, tokens=None, known=known, tokens_estimate=estimate, **more)


def test_an_estimate_stands_beside_the_null_ratio():
    whole = spent("a", [100, 210, 290, 400])
    row = ratio([*whole, *spent("b", [50, 100, 160]), guessed("b", 3, 90, 190)])
    assert pick(row, "ratio low estimate estimate_left_out") == (None, None, 0.5, 0)
    assert pick(row, "arm_known bound_low estimated_share") == (400, 0.4, approx(100 / 1500))
    counted = ratio([*whole, *spent("b", [50, 100, 160, 190])])
    assert row["estimate_low"] < counted["low"] < counted["high"] < row["estimate_high"]


def test_only_the_runs_without_an_estimate_are_left_out():
    rows = [*spent("a", [100, 100]), *spent("b", [40, 60]), guessed("b", 0, 5, None, resolved=0, attempt=2)]
    row = ratio(rows)
    assert pick(row, "estimate estimate_n estimate_left_out") == (0.5, 2, 1)
    assert pick(row, "left_out_outcome kept_outcome left_out_side left_out_break_even") == (0, 1, "arm", 240)
    assert ratio([*rows[:-1], run("b", 0, 0, attempt=2, tokens=240)])["ratio"] == 1


def test_an_arm_with_no_estimate_gets_no_figure():
    row = ratio([*spent("a", [100, 100]), guessed("b", 0, 0, None), guessed("b", 1, 0, None)])
    assert pick(row, "estimate estimate_low estimate_left_out") == (None, None, 2)


def test_provider_counts_against_guesses_are_flagged():
    guesses = [guessed("b", i, 0, 50, unverified=True) for i in range(2)]
    assert ratio([*spent("a", [100, 100]), *guesses])["mixed_counts"]
    assert not ratio([*guesses, *(row | {"arm": "a", "run_id": row["instance"]} for row in guesses)])["mixed_counts"]
