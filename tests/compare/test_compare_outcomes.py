"""Comparisons, rates, repeats and slices, from runs."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from compare_support import arm, attempts, comparison, one, paired, pick, run, tables
from fullcount.common import reasons


@pytest.mark.parametrize(
    ("table", "p", "mid_p", "interval", "within"),
    [
        ((59, 6, 16, 80), 0.052479, 0.034690, (-0.1240, -0.0054), 5e-5),
        ((1, 1, 7, 12), 18 / 256, 10 / 256, (-0.517, -0.026), 5e-4),
        ((8, 3, 1, 2), 10 / 16, 6 / 16, (-0.1670, 0.4327), 5e-5),
    ],
)
def test_textbook_tables(table, p, mid_p, interval, within):
    row = comparison(paired(*table))
    assert pick(row, "n wins losses method verdict") == (sum(table), *table[1:3], "tango", "undecided")
    assert pick(row, "p_value mid_p diff") == approx((p, mid_p, (table[1] - table[2]) / sum(table)), abs=5e-7)
    assert pick(row, "diff_low diff_high") == approx(interval, abs=within)


def test_what_three_discordant_pairs_could_show():
    row = comparison(paired(4, 0, 3, 3), detect=0.1)
    sd = np.std([-1] * 3 + [0] * 7, ddof=1)
    assert pick(row, "p_value smallest_p discordant_needed flips") == (0.25, 0.25, 6, 3)
    assert pick(row, "detectable n_needed") == (approx(2.8 * sd / 10**0.5), 183)


def test_instances_needed_allow_for_the_disagreement_that_the_difference_implies():
    assert comparison(paired(99, 1, 0, 0), detect=0.1)["n_needed"] == 71
    assert pick(comparison(paired(9, 1, 0, 0), detect=5), "n_needed power_reason") == (None, reasons.BEYOND_A_RATE)


def test_exclusions_leave_raw_alone_and_are_tried_both_ways():
    rows = [*paired(4, 0, 4, 2), run("a", "x", 1, valid=False), run("b", "x", 0, valid=False)]
    rows += [run("a", "y", 0), run("b", "y", None)]
    result = tables(rows)["comparisons"]
    assert pick(one(result), "n losses excluded ungraded_runs best_p") == (12, 5, 0, 1, None)
    valid = one(result, "valid")
    assert pick(valid, "n losses excluded only_arm only_baseline") == (10, 4, 2, 0, 0)
    assert pick(valid, "best_diff best_p best_verdict") == (approx(-2 / 12), 44 / 64, "undecided")
    assert pick(valid, "worst_diff worst_p worst_verdict") == (approx(-6 / 12), 2 / 64, "worse")


def test_unequal_attempts_are_matched_earliest_first_for_the_test_only():
    rows = attempts("a", ["1", "1", "0", "01", "1"]) + attempts("b", ["100", "011", "011", "1"])
    rows += [run("b", "own", 1), run("b", "mine", 1), run("a", 0, 0, try_number=0, superseded=True)]
    row = comparison(rows[::-1])
    assert pick(row, "n wins losses ties unpaired_runs only_arm only_baseline") == (4, 1, 1, 2, 7, 2, 1)
    expected = stats.ttest_rel([1 / 3, 2 / 3, 2 / 3, 1], [1, 1, 0, 0.5]).confidence_interval()
    assert pick(row, "diff method short_coverage") == (approx(1 / 24), "paired_t", True)
    assert pick(row, "diff_low diff_high") == approx((expected.low, min(1, expected.high)))


def test_repeats_are_not_extra_samples():
    result = tables(attempts("a", ["00000"] * 3 + ["11111"] * 14) + attempts("b", ["11111"] * 17))
    assert pick(one(result["comparisons"]), "n wins p_value") == (17, 3, 0.25)
    perfect = one(result["rates"], arm="b")
    assert pick(perfect, "n runs resolved rate rate_high") == (17, 85, 85, 1, 1)
    means = [1] * 17 + [0, 1]
    assert perfect["rate_low"] == approx(stats.t.interval(0.95, 18, np.mean(means), stats.sem(means))[0])


def test_one_failure_lowers_the_lower_limit():
    rows = attempts("a", ["11111"] * 16) + attempts("b", ["11111"] * 15 + ["11110"])
    assert tables(rows)["rates"].filter(denominator="raw")["rate_low"].to_list() == approx([0.827, 0.815], abs=5e-4)


def test_a_score_from_0_to_1_has_an_interval_within_that():
    row = one(tables(arm("a", [None] * 2, score=[0.2, 0.45]))["rates"])
    assert 0 <= row["score_low"] < row["score"] < row["score_high"] <= 1


def test_a_clustered_rate_nears_the_t_interval_on_instance_means():
    random = np.random.default_rng(0)
    passes = random.random((600, 4)) < random.beta(2, 2, (600, 1))
    row = one(tables(attempts("a", passes.astype(int)))["rates"])
    expected = stats.ttest_1samp(passes.mean(axis=1), 0).confidence_interval()
    assert pick(row, "rate_low rate_high") == approx(expected, abs=2e-4)


def test_pass_k_gives_the_figures_that_tau_bench_published():
    tasks = ["0000"] * 14 + ["0100"] * 12 + ["1001"] * 10 + ["1110"] * 4 + ["1111"] * 10
    repeats = tables(attempts("a", tasks))["repeats"].filter(denominator="raw")
    assert repeats["pass_all_k"].to_list() == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert repeats["pass_at_k"].to_list() == approx([0.42, (6 + 50 / 6 + 14) / 50, 0.66, 0.72])


def test_pass_k_leaves_out_instances_with_fewer_attempts():
    row = one(tables(attempts("a", ["1", "10", "110"]))["repeats"], k=2)
    assert pick(row, "n left_out pass_at_k pass_all_k") == approx((2, 1, 1, 1 / 6))


def test_scores_are_compared_as_they_are():
    ours, theirs = [70, 55, 90, 30, 62.5], [60, 55, 70, 35, 40]
    result = tables(arm("a", [None] * 5, score=theirs) + arm("b", [None] * 5, score=ours), check=True)
    row = one(result["comparisons"])
    assert pick(row, "measure wins losses ties") == ("score", 3, 1, 1)
    assert pick(row, "diff_low diff_high") == approx(stats.ttest_rel(ours, theirs).confidence_interval())
    own = one(result["rates"], arm="b")
    assert pick(own, "rate resolved score") == (None, None, 61.5)
    assert pick(own, "score_low score_high") == approx(stats.ttest_1samp(ours, 0).confidence_interval())
    assert result["score_comparisons"].is_empty()


def test_scores_beside_verdicts_get_a_comparison_of_their_own():
    rows = arm("a", [0, 0, 1], score=[0.2, 0.4, 1]) + arm("b", [0, 0, 1], score=[0.5, 0.6, 1]) + arm("c", [0, 0, 1])
    result = tables(rows + paired(1, 1, 0, 0, study="plain"), check=True)
    assert pick(one(result["comparisons"], study="s", arm="b"), "measure wins") == ("resolved", 0)
    assert pick(one(result["score_comparisons"], arm="b"), "measure wins diff") == ("score", 2, approx(0.5 / 3))
    assert pick(one(result["score_comparisons"], arm="c"), "diff reason") == (None, reasons.NO_SCORES)


def test_a_run_with_only_a_score_is_not_made_a_loss():
    row = comparison(arm("a", [1, 0, 0]) + arm("b", [1, None, 0], score=[1, 0.5, 0]))
    assert pick(row, "measure wins losses") == ("score", 1, 0)


def test_no_grade_never_beats_a_negative_score():
    row = comparison(arm("a", [None] * 2, score=[-3, -1]) + arm("b", [None] * 2, score=[-3, None]))
    assert pick(row, "wins losses") == (0, 1)


def test_float_rounding_is_not_a_win():
    scores = {"a": (0.1, 0.2), "b": (0.3, 0.0)}
    rows = [run(name, i, attempt=k, score=scores[name][k]) for name in "ab" for i in range(8) for k in (0, 1)]
    assert pick(comparison(rows), "discordant diff_low") == (0, None)


def many_arms():
    return arm("a", [0] * 12) + [
        r for name, k in {"b": 12, "c": 6, "d": 0}.items() for r in arm(name, np.arange(12) < k)
    ]


def test_holm_decides_among_many_arms_and_p_stays_unadjusted():
    result = tables(many_arms())["comparisons"].filter(denominator="raw")
    assert result.select("arm", "p_value", "p_holm", "family", "verdict").rows() == [
        ("b", 2**-11, 3 * 2**-11, 3, "better"),
        ("c", 2**-5, 2**-4, 3, "undecided"),
        ("d", None, None, 3, "undecided"),
    ]
    assert pick(one(result, arm="c"), "alpha discordant_needed flips") == (0.025, 7, 1)


def test_all_pairs_come_once_each_after_those_with_the_baseline():
    result = tables(many_arms() + arm("A", [1] * 12), all_pairs=True)["comparisons"].filter(denominator="raw")
    assert (result["baseline"] + result["arm"]).to_list() == [
        "aA",
        "ab",
        "ac",
        "ad",
        "Ab",
        "Ac",
        "Ad",
        "bc",
        "bd",
        "cd",
    ]
    assert result["against_baseline"].to_list() == [True] * 4 + [False] * 6
    assert set(result["family"]) == {10}


@pytest.mark.parametrize(
    ("rows", "denominator", "reason", "interval_reason"),
    [
        (paired(5, 0, 0, 5), "raw", reasons.NO_DISCORDANT, None),
        (paired(0, 1, 0, 0), "raw", None, reasons.ONE_INSTANCE),
        (paired(1, 2, 3, 4, valid=False), "valid", reasons.ALL_EXCLUDED, reasons.ALL_EXCLUDED),
        ([run("a", 1, 1), run("b", 2, 1)], "raw", reasons.NOTHING_SHARED, reasons.NOTHING_SHARED),
        (arm("a", [None] * 3) + arm("b", [None] * 3), "raw", reasons.NO_GRADES, reasons.NO_GRADES),
        (attempts("a", ["100"] * 7) + attempts("b", ["110"] * 7), "raw", None, reasons.NO_SPREAD),
    ],
)
def test_degenerate_studies_give_nulls_with_reasons(rows, denominator, reason, interval_reason):
    row = comparison(rows, denominator, detect=0.1, check=True)
    assert pick(row, "reason interval_reason detectable n_needed") == (reason, interval_reason, None, None)
    assert row["diff_low"] is None or row["diff_low"] < -0.2


def test_a_study_without_grades_has_no_zeros():
    result = tables(arm("a", [None] * 3) + arm("b", [None] * 3))
    assert pick(one(result["comparisons"]), "n wins losses diff verdict") == (3, None, None, None, None)
    assert pick(one(result["rates"], arm="a"), "resolved rate reason") == (None, None, reasons.NO_GRADES)


def test_slices_split_every_figure_and_keep_instances_without_a_value():
    rows = arm("a", [0, 0, 1, 1, 1]) + arm("b", [1, 1, 0, 1, 1, 1], tokens=[300, 100, 50, 50, 100, 100])
    repos = [("s", str(i), "repo", repo) for i, repo in {0: "x", 1: "x", 2: "y", 3: "y", 5: "z", 9: "unrun"}.items()]
    result = tables(rows + paired(1, 1, 1, 1, study="other"), instances=repos, check=True)["slices"]
    figures = result.filter(arm="b", denominator="raw")
    assert figures.select("value", "rate", "wins", "losses", "p_holm", "tokens_ratio", "comparison_reason").rows() == [
        ("x", 1, 2, 0, 1, 2, None),
        ("y", 0.5, 0, 1, 1, 0.5, None),
        ("z", 1, None, None, None, None, reasons.NOTHING_SHARED),
        (None, 1, 0, 0, None, 1, reasons.NO_DISCORDANT),
    ]
    assert pick(one(result, arm="a", value="y"), "rate shared comparison_reason") == (1, None, None)
    assert result.filter(pl.col("study") != "s").is_empty()
