"""Budgets, retries and the split of a difference, against plain loops and published values."""

import random
import tarfile
from itertools import permutations
from statistics import mean

import polars as pl
import pytest
from pytest import approx

from compare_support import arm, one, pick, run, tables
from support import EXAMPLE, PUBLIC, analyse, needs_public


def random_attempts(seed):
    """By arm and instance, each attempt's verdict and tokens."""
    dice = random.Random(seed)

    def cell():
        return [(dice.random() < 0.5, dice.choice([5, 20, 70, 300])) for _ in range(dice.randint(1, 4))]

    return {name: [cell() for _ in range(6)] for name in "ab"}


def runs_of(study):
    return [
        run(name, instance, won, attempt=attempt, tokens=tokens)
        for name, cells in study.items()
        for instance, cell in enumerate(cells)
        for attempt, (won, tokens) in enumerate(cell)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_budget_stops_runs_and_filters_none(seed):
    study = random_attempts(seed)
    rows = tables(runs_of(study), budgets={"tokens": [21]})["budgets"].filter(metric="tokens", denominator="raw")
    assert rows.filter("named")["budget"].to_list() == [21, 21]
    for name, budget, rate, spend in rows["arm", "budget", "rate", "spend"].iter_rows():
        assert rate == approx(mean(mean(won and spent <= budget for won, spent in cell) for cell in study[name]))
        assert spend == approx(mean(mean(min(spent, budget) for _, spent in cell) for cell in study[name]))


def test_a_partial_run_is_a_known_loss_below_its_floor_and_in_doubt_above():
    rows = [*arm("a", [1, 1]), run("b", 0, 1), run("b", 1, 1, tokens=None, known=500)]
    result = tables(rows, budgets={"tokens": [200, 900]}, check=True)
    below, above = (one(result["budgets"], arm="b", metric="tokens", budget=budget) for budget in (200, 900))
    assert pick(below, "rate runs_in_doubt") == (0.5, 0)
    assert pick(above, "rate rate_estimate rate_at_least rate_at_most") == (None, None, 0.5, 1)
    assert pick(one(result["budget_comparisons"], budget=200), "wins losses") == (0, 1)
    assert one(result["budget_comparisons"], budget=900)["p_value"] is None


def test_curves_cross_where_the_lead_changes():
    rows = arm("a", [1, 0, 0], tokens=[10, 10, 10]) + arm("b", [1, 1, 0], tokens=[50, 80, 10])
    row = one(tables(rows)["crossings"], metric="tokens")
    assert pick(row, "baseline_leads_from baseline_leads_until") == (10, 50)
    assert pick(row, "arm_leads_from arm_leads_until crossings last_crossing") == (80, None, 1, 80)


@pytest.mark.parametrize("seed", range(5))
def test_strategies_average_over_every_order_of_the_attempts(seed):
    study = random_attempts(seed)

    def play(attempts):
        stop = next((i + 1 for i, (won, _) in enumerate(attempts) if won), len(attempts))
        return attempts[stop - 1][0], sum(spent for _, spent in attempts[:stop])

    plans = tables(runs_of(study))["strategies"].filter(denominator="raw")
    assert plans.height >= 8
    for name, tries, then, rate, tokens in plans["arm", "tries", "then", "rate", "tokens"].iter_rows():
        played = [
            [play([*order[:tries], *last]) for order in permutations(cell) for last in lasts]
            for i, cell in enumerate(study[name])
            for lasts in [[[attempt] for attempt in study[then][i]] if then else [[]]]
        ]
        assert (rate, tokens) == approx([mean(mean(p[part] for p in cell) for cell in played) for part in (0, 1)])


def test_the_replay_at_budgets_and_with_a_hand_over():
    result = analyse(EXAMPLE)
    curves = result.budgets.filter(pl.col("budget").is_in([5e4, 1e5, 2e5]), metric="tokens", denominator="raw")
    assert (curves["rate"] * 12).round().to_list() == [3, 6, 7, 0, 3, 4]
    plan = one(result.strategies, arm="solo", tries=1, then="supervisor")
    assert (plan["rate"] * 12, plan["tokens"] * 12) == approx((7, 1_062_258))
    assert one(result.crossings, metric="tokens")["arm_leads_from"] is None
    splits = result.differences.filter(metric="tokens", denominator="raw").group_by("by").agg(pl.sum("difference"))
    assert splits["difference"].to_list() == [1_722_390 - 675_412] * 4


@needs_public
def test_the_axi_study_with_retries(tmp_path):
    with tarfile.open(PUBLIC / "axi-github.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = analyse(tmp_path)
    plans = result.strategies.filter(pl.col("then").is_null(), arm="cli", denominator="raw").head(3)
    assert plans["rate"].to_list() == approx([0.8588, 0.8765, 0.8824], abs=5e-5)
    assert plans["tokens"].to_list() == approx([47_648.8, 54_239.3, 58_968.4], abs=0.05)
    ratios = result.ratios.filter(arm="axi", denominator="raw")
    whole = one(ratios, metric="cost_usd")
    parts = result.differences.filter(arm="axi", metric="cost_usd", denominator="raw")
    sums = parts.group_by("by").agg(pl.sum("difference"))["difference"]
    assert sums.to_list() == approx([whole["arm_known"] - whole["baseline_known"]] * 4, abs=1e-6)
