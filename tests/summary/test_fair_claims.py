"""Refused, ungraded and uncounted runs earn an arm no claim, in a summary or in a diff."""

import re

import pytest

import fullcount
import report_cases as cases
from fullcount import summary
from fullcount.report.figures import prepare
from support import write


def runs(arm="a", n=20, attempts=1, **columns):
    """Each keyword is a function of the instance's number."""
    plain = {"resolved": lambda i: i % 4 > 0, "tokens": lambda i: 1000 + 10 * i + i * ord(arm[0]) % 7}
    return [
        {"arm": arm, "instance": i, "attempt": k + 1} | {name: of(i) for name, of in (plain | columns).items()}
        for i in range(n)
        for k in range(attempts)
    ]


def words(rows, **options):
    return " ".join(str(fullcount.from_runs(rows, **options)).split())


REFUSED = {
    "ending": lambda i: "provider_error" if i < 12 else "finished",
    "tokens": lambda i: 0 if i < 12 else 1100 + 10 * i,
    "resolved": lambda i: i >= 12 and i % 4 > 0,
}


def test_refusals_do_not_make_an_arm_the_cheaper():
    text = words(runs("a") + runs("b", **REFUSED))
    assert "b used fewer tokens" not in text
    assert "The provider refused 12 runs, which spent nothing. Over valid runs, b used 1.08x the tokens" in text
    assert not re.search(
        "b leads|fewer tokens than b", words(runs("a") + runs("b", **REFUSED) + runs("c", tokens=lambda i: 5000))
    )


def test_refusals_put_no_arm_on_the_frontier():
    text = words(runs("a") + runs("b", **REFUSED) + runs("c", tokens=lambda i: 5000))
    assert "no arm beats a on both quality and tokens over valid runs." in text
    assert re.search(r"Ratio of tokens, valid .* 1\.08x", text)


@pytest.mark.parametrize("graded", [True, False])
@pytest.mark.parametrize("refused", [2, 12, 20])
@pytest.mark.parametrize("others", [[], ["c"]])
def test_no_share_of_refusals_makes_an_arm_the_cheaper_with_or_without_grades(graded, refused, others):
    alike = {"tokens": lambda i: 1000, "resolved": lambda i: i % 2 == 0 if graded else None}
    rows = [row for arm in ("a", "b", *others) for row in runs(arm, attempts=10, **alike)]
    for row in rows:
        if row["arm"] == "b" and row["attempt"] <= refused // 2:
            row |= {"tokens": 0, "ending": "provider_error", "resolved": False if graded else None}
    assert not re.search("b used fewer|favours b|b leads|fewer tokens than b", words(rows))


def test_figures_leave_out_refused_runs():
    result = fullcount.from_runs(runs("a") + runs("b", **REFUSED) + runs("c", tokens=lambda i: 5000))
    figures = {figure.name: figure for figure in prepare.figures(result)}
    ranked = next(row for row in figures["ranking"].chart.rows if row.arm == "b")
    assert (ranked.quality, ranked.spend.value) == (0.75, 1255)
    point = next(point for point in figures["cost"].chart.points if point.name == "b")
    assert (point.quality, point.spend.value) == (0.75, 1255)
    assert max(figures["budgets"].chart.panels[0].arm.rates) == 0.75
    assert [bar.ratios for bar in figures["tokens"].chart.bars if bar.arm == "b"] == [("1.08x",)]
    strip = next(strip for strip in figures["ratios"].chart.strips if strip.arm == "b")
    assert (strip.text, len(strip.dots), strip.unplaced) == ("1.08x", 8, [])
    assert all("valid" in figure.caption for name, figure in figures.items())


def test_refusals_in_the_old_result_are_no_growth_in_spend():
    old = fullcount.from_runs(runs(**REFUSED))
    assert fullcount.diff(old, fullcount.from_runs(runs())).regressions == []
    (found,) = fullcount.diff(old, fullcount.from_runs(runs(tokens=lambda i: 9000))).regressions
    assert found.startswith("a: over valid runs, new used 7.")


def test_absent_grades_give_no_lead_within_a_budget():
    same = {"tokens": lambda i: 1000 + i}
    text = words(runs("a", **same) + runs("b", resolved=lambda i: None if i < 15 else i % 4 > 0, **same))
    assert "As observed over valid runs, b and a are level at every budget of tokens" in text
    assert "leads by" not in text


def test_no_plan_is_said_to_fall_short_of_an_arm_whose_spend_is_unknown():
    text = words(runs("a", attempts=2) + runs("b", resolved=lambda i: True, tokens=lambda i: 500 if i else None))
    assert "no retry or hand-over" not in text
    assert "No plan is held against b, whose spend is not known" in text


def test_a_figure_over_some_instances_says_how_many():
    dear = {"tokens": lambda i: 9000 + i if i < 18 else None, "driver_tokens": lambda i: 100}
    text = words(runs("a", driver_tokens=lambda i: 100) + runs("b", **dear))
    assert "Over 18 of 20 instances, b used about" in text
    assert "(in 18 of 20 instances)" in text


def test_left_out_runs_that_cannot_change_the_answer_are_said_not_to():
    rows = runs("a", attempts=2) + runs("b", attempts=2, tokens=lambda i: 3000 + i)
    rows[-1]["tokens"] = None
    result = fullcount.from_runs(rows)
    assert result.ratios.filter(metric="tokens")["left_out_side", "left_out_break_even"].row(0) == ("arm", None)


def test_dollars_alone_name_the_dominant_run_and_the_cost_of_a_loss():
    rows = runs(tokens=lambda i: None, cost_usd=lambda i: 1 if i else 81)
    assert fullcount.from_runs(rows).dominant_runs["metric", "share"].rows() == [("cost_usd", 0.81)]
    text = words(rows)
    assert "1 run holds about 81% of a's known dollars: a/0/1." in text
    assert "about $15.00 about $85.00 about $1.00 about $17.00" in text


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"score": lambda i: 0.2}, "old scored 0.7 on average and new 0.2"),
        ({"tokens": lambda i: 1000 + i if i < 3 else None}, "most of the new runs' tokens are unknown"),
        ({"resolved": lambda i: i < 2 or None, "score": lambda i: None}, "most of the new runs have no valid grade"),
    ],
)
def test_a_diff_fails_on_lower_scores_and_on_losing_most_evidence(change, found):
    scored = {"score": lambda i: 0.7}
    result = fullcount.diff(fullcount.from_runs(runs(**scored)), fullcount.from_runs(runs(**scored | change)))
    assert [found in text for text in result.regressions] == [True]


def tabled(folder, rows, toml=""):
    cases.table(folder / "r.csv", rows)
    write(folder / "study.toml", f'[[usage]]\npath = "r.csv"\n[[outcomes]]\npath = "r.csv"\n{toml}')
    return fullcount.analyse(folder)


def counted(arm, model, output=100, **more):
    counts = {"input_tokens": 1000, "cache_read_tokens": 0, "cache_write_tokens": 0, "output_tokens": output}
    return {"arm": arm, "instance": "t", "model": model} | counts | more


@pytest.mark.parametrize(("prefer", "cost"), [("reported", 0.5), ("list", None)])
def test_a_preferred_bill_is_whole_though_a_count_is_absent(tmp_path, prefer, cost):
    result = tabled(
        tmp_path, [counted("a", "gpt-4o", "", cost_usd=0.5, resolved=True)], f'[prices]\nprefer = "{prefer}"'
    )
    assert result.runs["tokens", "cost_usd"].row(0) == (None, cost)


def test_a_model_is_no_reason_between_arms_that_share_none_and_budgets_need_verdicts(tmp_path):
    rows = [counted("a", "gpt-4o", score=0.5), counted("b", "gpt-4o-mini", 900, score=0.6)]
    text = " ".join(summary.as_text(tabled(tmp_path, rows, "[budgets]\ntokens = [5000]")).split())
    assert "come from the model" not in text
    assert "The study names budgets, but no resolved run" in text
