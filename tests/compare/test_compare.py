"""What holds for any input to the compare stage."""

import importlib.util
import random
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from compare_support import one, paired, pick, run, tables
from fullcount.summary import verdicts
from fullcount_schemas.spend import Runs
from fullcount_schemas.statistics import TABLES
from support import EXAMPLE, ROOT, analyse


def ragged_study(seed):
    """Any mixture of absent, repeated, excluded, ungraded, scored, partial and free runs."""
    dice = random.Random(seed)
    verdicts, scores = dice.choice([[None], [0, 1], [0, 1, 1, None]]), dice.choice([[None], [0, 0.1, 0.7, -2, None]])
    tokens, tries = dice.choice([[0], [0, 7], [3, 50, 900], [3, 50, 900, None]]), dice.choice([[1], [0, 1, 2, 3]])
    rows = []
    for name in "abcd"[: dice.randint(1, 4)]:
        for instance in range(dice.choice([1, 2, 9, 14])):
            for attempt in range(dice.choice(tries)):
                count, known = dice.choice(tokens), dice.choice([0, 20])
                row = run(name, instance, dice.choice(verdicts), attempt=attempt, score=dice.choice(scores))
                spend = run(name, instance, tokens=count, known=known, cost_usd=count and count / 7, wall_s=count)
                grade = {key: row[key] for key in ("run_id", "attempt", "resolved", "score")}
                upper = dice.choice([None, spend["tokens_known"] + 100 * (count is None)])
                valid = row["valid"] and dice.random() < 0.9
                rows.append(spend | grade | {"study": f"{seed:03}", "valid": valid, "tokens_upper": upper})
    return rows


STUDIES = [ragged_study(seed) for seed in range(250)]
ROWS = [row for study in STUDIES for row in study]
OPTIONS = {
    "instances": [(f"{seed:03}", str(i), "third", str(i % 3)) for seed in range(0, 250, 3) for i in range(10)],
    "all_pairs": True,
    "detect": 0.2,
    "budgets": {"tokens": [10, 100], "wall_s": [50]},
}


@pytest.fixture(scope="module")
def together():
    return tables(ROWS, check=True, **OPTIONS)


def test_the_order_of_runs_changes_no_digit(together):
    shuffled = tables(random.Random(0).sample(ROWS, len(ROWS)), **OPTIONS)
    for name in TABLES:
        assert together[name].height
        assert_frame_equal(shuffled[name], together[name], check_exact=True)


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_a_study_has_the_same_figures_alone_as_among_others(together, seed):
    for name, alone in tables(STUDIES[seed], **OPTIONS).items():
        assert_frame_equal(alone, together[name].filter(study=f"{seed:03}"), check_exact=True)


def test_swapping_two_arms_mirrors_the_result(together):
    swap = {"a": "b", "b": "a"}
    swapped = tables([row | {"arm": swap.get(row["arm"], row["arm"])} for row in ROWS])
    mirrors = {
        "comparisons": {"wins": pl.col("losses"), "diff_low": -pl.col("diff_high"), "p_value": pl.col("p_value")},
        "ratios": {"more": pl.col("less"), "low": 1 / pl.col("high"), "break_even": pl.col("break_even")},
    }
    for name, columns in mirrors.items():
        forward, backward = (result[name].filter(baseline="a", arm="b") for result in (together, swapped))
        assert_frame_equal(forward.select(*columns), backward.select(**columns))


def test_bounds_hold_whatever_the_gaps_turn_out_to_be(together):
    dice = random.Random(0)
    filled = [row | {"tokens": row["tokens"] or row["tokens_known"]} for row in ROWS]
    for row, before in zip(filled, ROWS, strict=True):
        if before["tokens"] is None:
            row["tokens"] += dice.choice([0, 100 if row["tokens_upper"] else 10**5])
    truth = tables(filled, **OPTIONS)["ratios"].filter(metric="tokens")
    claims = together["ratios"].filter(metric="tokens")
    for held in (
        claims["bound_low"] <= truth["ratio"] + 1e-9,
        claims["bound_high"] >= truth["ratio"] - 1e-9,
        (claims["cheaper"] == truth["cheaper"]).filter(claims["cheaper_is_certain"]),
    ):
        assert held.all()
        assert held.sum() > 20


def test_every_row_has_sentences_with_no_hole_in_them(together):
    outcomes = pl.concat([together["comparisons"], together["score_comparisons"]])
    tested = outcomes.drop_nulls("verdict").to_dicts()
    texts = [text for row in tested for text in (verdicts.verdict(row), *verdicts.qualifications(row))]
    texts += [text for row in together["ratios"].to_dicts() for text in verdicts.ratio_sentences(row)]
    assert len(texts) > 1000
    assert [text for text in texts if not text.endswith(".") or "None" in text or "nan" in text] == []


def test_no_runs_give_empty_tables():
    assert [frame.height for frame in tables([], check=True).values()] == [0] * len(TABLES)


def test_one_ungraded_arm_does_not_pay_for_scipy():
    code = "from compare_support import *; import sys; tables(arm('a', [None] * 9)); print('scipy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests", capture_output=True, text=True, check=True)
    assert done.stdout == "False\n"


def test_simulated_intervals_cover_and_unequal_attempts_raise_no_false_alarms():
    spec = importlib.util.spec_from_file_location("coverage_benchmark", ROOT / "benchmarks" / "coverage.py")
    benchmark = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(benchmark)
    for figure, share in benchmark.measure(50, benchmark.Design(5, 1), trials=300).mean().to_dicts()[0].items():
        assert share < 0.07 if figure.startswith("False") else 0.86 < share < 0.99, figure


def test_the_replay_gives_its_reference_figures():
    result = analyse(EXAMPLE)
    assert pick(one(result.comparisons, "valid"), "n wins losses p_value excluded") == (10, 0, 3, 0.25, 2)
    for metric, raw, valid in (("tokens", (2.5501, 1.296, 5.016), 2.3785), ("wall_s", (2.4208, 1.266, 4.629), 2.1267)):
        assert pick(one(result.ratios, metric=metric), "ratio low high") == pytest.approx(raw, abs=5e-4)
        assert one(result.ratios, "valid", metric=metric)["ratio"] == pytest.approx(valid, abs=5e-5)


def test_the_built_runs_are_what_the_stage_is_promised():
    rows = [*paired(1, 1, 1, 1, cost_usd=1.0, wall_s=2.0), run("c", 0, tokens=None, known=5), run("c", 1, score=0.5)]
    assert Runs.checked(pl.DataFrame(rows, schema=Runs.dtypes())).height == 10
