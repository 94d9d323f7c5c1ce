"""The wording of verdicts and ratios."""

import pytest

from compare_support import arm, comparison, one, paired, ratio, run, tables
from fullcount.summary.cells import format_p
from fullcount.summary.verdicts import outcome_sentences, ratio_sentences


def said(rows, denominator="raw", **options):
    return " ".join(outcome_sentences(comparison(rows, denominator, **options)))


def test_three_discordant_pairs_cannot_show_a_difference():
    first, second, *rest = outcome_sentences(comparison(paired(4, 0, 3, 3), "valid", detect=0.1))
    assert first == (
        "No difference is shown between b and a: b won 0 and lost 3 of 10 valid instances"
        " (sign test p = 0.25, mid-p = 0.125)."
    )
    assert second.startswith("That does not mean they are equal: 3 discordant pairs")
    assert "cannot show a difference" in second
    assert "An 80% chance of detecting a difference of 10.0 points takes about 183 instances." in rest


@pytest.mark.parametrize("table", [(5, 0, 0, 5), (0, 1, 0, 0), (9, 10, 10, 9), (59, 6, 16, 80)])
def test_no_difference_shown_is_never_left_to_mean_equal(table):
    assert outcome_sentences(comparison(paired(*table)))[1].startswith("That does not mean they are equal")


@pytest.mark.parametrize("table", [(59, 6, 16, 80), (1, 1, 7, 12)])
def test_an_interval_without_zero_does_not_overrule_the_test(table):
    text = said(paired(*table))
    assert text.startswith("No difference is shown")
    assert "leaves out zero" in text
    assert "the exact test decides" in text


def test_a_clear_result_is_said_plainly():
    text = said(paired(5, 1, 14, 5))
    assert text.startswith("b did worse than a: b won 1 and lost 14 of 25 instances (sign test p = 0.000977")
    assert "equal" not in text
    assert "zero" not in text
    assert text.endswith("Another result on 3 instances could change the verdict.")


@pytest.mark.parametrize(("loss", "phrase"), [(0.0, "does not point the same way"), (0.45, "interval reaches zero")])
def test_many_small_wins_and_one_large_loss(loss, phrase):
    text = said(arm("a", [None] * 12, score=[0.5] * 12) + arm("b", [None] * 12, score=[0.51] * 11 + [loss]))
    assert text.startswith("b did better than a on score")
    assert phrase in text


def test_a_result_that_holm_overturns_says_so():
    rows = arm("a", [0] * 8) + arm("b", [1] * 8) + [r for name in "cdefghi" for r in arm(name, [0] * 8)]
    rows += [run(name, f"x{i}", (name == "b") == (i > 0)) for name in "ab" for i in range(2)]
    text = " ".join(outcome_sentences(one(tables(rows)["comparisons"], arm="b")))
    assert text.startswith("No difference is shown")
    assert "p = 0.172 after Holm's adjustment for 8 comparisons" in text
    assert "alone this result would count" in text


def test_what_was_left_out_and_how_it_could_matter():
    rows = [*paired(4, 0, 5, 3), run("a", "x", 1), run("b", "x"), run("a", "own", 1), run("b", 0, 1, attempt=2)]
    assert "counting 1 run with no grade as unresolved" in outcome_sentences(comparison(rows))[0]
    text = said(rows, "valid")
    assert "Left out: 1 instance that only a ran; 1 excluded instance." in text
    assert "leaves out 1 run" in text
    assert "to a, the difference would be -46.2 points (p = 0.0312, b worse)" in text


def test_ungraded_arms_are_not_compared():
    assert (
        said([run("a", 0), run("b", 0)]) == "b and a cannot be compared on outcomes: no run has a verdict or a score."
    )


def test_rounding_does_not_carry_p_to_the_threshold():
    assert [format_p(p) for p in (0.0504, 0.04996, 1e-300, 1)] == ["p = 0.0504", "p = 0.04996", "p < 0.0001", "p = 1"]


def test_a_ratio_comes_with_its_basis_and_its_weak_points():
    rows = arm("a", [1] * 3, tokens=[100, 100, 200]) + arm("b", [1] * 3, tokens=[200, 210, 610])
    first, *rest = ratio_sentences(ratio([row | {"basis": "io", "may_hold_cache": True} for row in rows]))
    assert first.startswith("b used 2.55x the tokens of a (over 3 instances, basis io; 95% interval ")
    assert "may hold some" in rest[0]
    assert "too narrow" in rest[1]
    assert rest[-1] == "Instance 2 moves it most: without it the ratio is 2.05x."


def test_an_unknown_ratio_says_what_is_still_known_and_rounds_bounds_outwards():
    rows = [run("a", 0, 1), run("a", 1, 1, tokens=200), run("b", 0, 1, tokens=50)]
    assert ratio_sentences(ratio([*rows, run("b", 1, 1, tokens=None, known=150, tokens_upper=200)])) == [
        "The ratio of b's tokens to a's is unknown: the figure is incomplete for 1 run of b.",
        "It is at least 0.66x and at most 0.84x: a bound on what is missing, not a statistical interval.",
        "Within the caps, b uses fewer tokens: to break even with a, b's missing parts must hold at least 100 tokens.",
        "Over the 1 of 2 instances complete in both arms, which may not be typical, it is 0.50x.",
    ]


def test_a_smaller_known_part_is_not_called_cheaper():
    rows = [run("a", 0, 1, tokens=None), run("b", 0, 1, tokens=None, known=150)]
    assert ratio_sentences(ratio(rows))[1] == (
        "Which arm uses fewer tokens is open: to break even with b, a's missing parts must hold at least 150 tokens,"
        " plus whatever b's hold."
    )


@pytest.mark.parametrize(("n", "agree"), [(5, False), (9, True)])
def test_a_spend_test_that_differs_from_the_interval_says_so(n, agree):
    rows = arm("a", [1] * n, tokens=[100] * n) + arm("b", [1] * n, tokens=range(200, 200 + n))
    assert ("do not agree" not in " ".join(ratio_sentences(ratio(rows)))) == agree
