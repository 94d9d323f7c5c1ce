"""The wording of verdicts and ratios."""

import pytest

from compare_support import arm, comparison, one, paired, ratio, run, tables
from fullcount.summary import cells
from fullcount.summary.verdicts import detectable, qualifications, ratio_sentences, record, verdict


def test_three_discordant_pairs_cannot_show_a_difference():
    row = comparison(paired(4, 0, 3, 3), "valid", detect=0.1)
    assert record(row) == "a resolved 7 of 10 instances and b 4 of 10"
    assert verdict(row) == (
        "The difference in resolve rate, -30.0 points for b (95% interval -60.3 to +6.1; sign test p = 0.25), is not"
        " shown to be real. That does not make them equal: they differ on 3 instances, and the test needs 6."
    )
    assert "An 80% chance of detecting a difference of 10.0 points takes about 183 instances." in qualifications(row)


@pytest.mark.parametrize("table", [(5, 0, 0, 5), (0, 1, 0, 0), (9, 10, 10, 9), (59, 6, 16, 80)])
def test_no_difference_shown_is_never_left_to_mean_equal(table):
    assert " equal" in verdict(comparison(paired(*table))).partition("does not")[2]


@pytest.mark.parametrize("table", [(59, 6, 16, 80), (1, 1, 7, 12)])
def test_an_interval_without_zero_does_not_overrule_the_test(table):
    text = verdict(comparison(paired(*table)))
    assert "is not shown to be real" in text
    assert text.endswith("The interval leaves out zero, but it is approximate; the exact test decides.")


def test_a_clear_result_is_said_plainly():
    row = comparison(paired(5, 1, 14, 5))
    assert verdict(row).endswith("sign test p = 0.000977), is beyond chance: b did worse than a.")
    assert qualifications(row) == ["Another result on 3 instances could change the verdict."]


@pytest.mark.parametrize(("loss", "phrase"), [(0.0, "does not point the same way"), (0.45, "interval reaches zero")])
def test_many_small_wins_and_one_large_loss(loss, phrase):
    text = verdict(
        comparison(arm("a", [None] * 12, score=[0.5] * 12) + arm("b", [None] * 12, score=[0.51] * 11 + [loss]))
    )
    assert text.startswith("The difference in mean score")
    assert "b did better than a" in text
    assert phrase in text


def test_a_result_that_holm_overturns_says_so():
    rows = arm("a", [0] * 8) + arm("b", [1] * 8) + [r for name in "cdefghi" for r in arm(name, [0] * 8)]
    rows += [run(name, f"x{i}", (name == "b") == (i > 0)) for name in "ab" for i in range(2)]
    text = verdict(one(tables(rows)["comparisons"], arm="b"))
    assert "Holm p = 0.172 for 8 comparisons), is not shown to be real" in text
    assert "alone this result would count" in text


def test_what_was_left_out_and_how_it_could_matter():
    rows = [*paired(4, 0, 5, 3), run("a", "x", 1), run("b", "x"), run("a", "own", 1), run("b", 0, 1, attempt=2)]
    text = " ".join(qualifications(comparison(rows, "valid")))
    assert "Left out: 1 instance that only a ran; 1 excluded instance." in text
    assert "leaves out 1 run" in text
    assert "to a, the difference would be -46.2 points (p = 0.0312, b worse)" in text


def test_the_detectable_difference_of_several_arms_is_their_range():
    rows = [{"measure": "resolved", "detectable": size} for size in (0.277, 0.151)]
    assert detectable([row | {"n": 40, "excluded": 0} for row in rows]) == (
        "with 40 instances, the true resolve rates would have to be about 15.1 to 27.7 points apart, depending on the"
        " arm, for an 80% chance of detecting the difference."
    )


def test_rounding_does_not_carry_p_to_the_threshold():
    shown = [cells.format_p(p) for p in (0.0504, 0.04996, 1e-300, 1)]
    assert shown == ["p = 0.0504", "p = 0.04996", "p < 0.0001", "p = 1"]


def test_a_ratio_comes_with_its_weak_point():
    first, *rest = ratio_sentences(
        ratio(arm("a", [1] * 3, tokens=[100, 100, 200]) + arm("b", [1] * 3, tokens=[200, 210, 610]))
    )
    assert first.startswith("Over 3 instances, b used 2.55x the tokens of a (95% interval ")
    assert rest[-1] == "Instance 2 weighs most: without it, the ratio is 2.05x."


def with_one_partial_run(**partial):
    rows = arm("a", [1] * 4, tokens=[100, 200, 300, 400]) + arm("b", [1] * 3, tokens=[40, 110, 150])
    return ratio([*rows, run("b", 3, 0, tokens=None, **partial)])


def test_an_estimated_ratio_says_how_much_is_estimated_and_keeps_its_bound():
    first, bound, *_ = ratio_sentences(with_one_partial_run(known=199, tokens_estimate=200))
    assert first.startswith("Over 4 instances, b used about 0.50x the tokens of a (95% interval ")
    assert first.endswith("), under 1% of them estimated.")
    assert bound.startswith("Whatever is missing, the ratio is at least 0.49x")


def test_runs_with_no_estimate_are_counted_with_their_outcome_and_what_would_change_the_answer():
    assert ratio_sentences(with_one_partial_run(known=10))[1] == (
        "The ratio of tokens leaves out 1 run with no estimate (0% resolved, against 100% of the rest)."
        " The arms would be level if each such run of b used about 700 tokens."
    )


def test_an_estimate_that_the_known_part_refutes_is_not_given():
    row = with_one_partial_run(known=5000)
    assert row["estimate"] == 0.5
    assert cells.ratio_with_interval(row).text == "at least 5.30x"
    assert ratio_sentences(row)[-1] == "a used fewer tokens, whatever the missing parts hold."


def test_a_smaller_known_part_is_not_called_cheaper():
    rows = [run("a", 0, 1, tokens=None), run("b", 0, 1, tokens=None, known=150)]
    assert ratio_sentences(ratio(rows)) == [
        "The ratio of b's tokens to a's is unknown: the figure is incomplete for 1 run of b and 1 run of a.",
        "To break even with b, a's missing parts must hold at least 150 tokens, plus whatever b's hold.",
    ]


@pytest.mark.parametrize(("n", "agree"), [(5, False), (9, True)])
def test_a_spend_test_that_differs_from_the_interval_says_so(n, agree):
    rows = arm("a", [1] * n, tokens=[100] * n) + arm("b", [1] * n, tokens=range(200, 200 + n))
    assert ("do not agree" not in " ".join(ratio_sentences(ratio(rows)))) == agree
