"""Each method against published values, SciPy's own statistics, or a slow search."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, stats

from fullcount.compare import methods


def floats(*values):
    return [np.array(value, dtype=float, ndmin=1) for value in values]


def exact_p(wins, losses):
    return min(1, 2 * sum(math.comb(wins + losses, k) for k in range(min(wins, losses) + 1)) / 2 ** (wins + losses))


def test_sign_test_and_mid_p_agree_with_scipy():
    splits = [split for split in itertools.product([0, 1, 2, 7, 20, 21, 480, 520], repeat=2) if any(split)]
    wins, losses = floats(*zip(*splits, strict=True))
    p = np.array([stats.binomtest(won, won + lost).pvalue for won, lost in splits])
    at_the_split = stats.binom.pmf(wins, wins + losses, 0.5)
    assert methods.sign_test(wins, losses) == pytest.approx(p, rel=1e-9, abs=0)
    assert methods.mid_p(wins, losses) == pytest.approx(p - np.where(wins == losses, 0.5, 1) * at_the_split, rel=1e-9)


def test_small_p_values_are_exact_fractions():
    splits = list(itertools.product(range(1, 20), range(20)))
    assert methods.sign_test(*floats(*zip(*splits, strict=True))).tolist() == [exact_p(*split) for split in splits]


@pytest.mark.parametrize(
    ("k", "n", "low", "high"), [(13, 16, 0.5699, 0.9341), (15, 148, 0.0624, 0.1605), (0, 20, 0, 0.1611)]
)
def test_wilson_gives_the_published_intervals(k, n, low, high):
    interval = np.ravel(methods.wilson(*floats(k / n, n)))
    assert interval == pytest.approx([low, high], abs=5e-5)
    assert interval == pytest.approx(stats.binomtest(k, n).proportion_ci(method="wilson"))


@pytest.mark.parametrize(("wins", "losses", "n"), [(0, 0, 10), (0, 3, 10), (4, 4, 8), (5, 0, 6), (300, 200, 5000)])
def test_tango_inverts_a_score_test_that_is_maximised_numerically(wins, losses, n):
    def score(diff):
        def unlikelihood(loss):
            return -stats.multinomial.logpmf(
                [wins, losses, n - wins - losses], n, [loss + diff, loss, 1 - 2 * loss - diff]
            )

        bounds = (max(0, -diff), (1 - diff) / 2)
        loss = optimize.minimize_scalar(unlikelihood, bounds=bounds, options={"xatol": 1e-11}).x
        return (wins - losses - n * diff) / math.sqrt(n * (2 * loss + diff * (1 - diff)))

    low, high = np.ravel(methods.tango(*floats(wins, losses, n)))
    assert [score(low), score(high)] == pytest.approx(stats.norm.ppf([0.975, 0.025]), abs=1e-4)


def test_tango_reaches_the_limit_when_one_arm_wins_everything():
    low, high = np.ravel(methods.tango(*floats(8, 0, 8)))
    assert (low, high) == (pytest.approx(2 * stats.binomtest(8, 8).proportion_ci(method="wilson").low - 1), 1)


def step_down(p):
    ordered = sorted(p)
    return [min(1, max((len(p) - i) * q for i, q in enumerate(ordered) if q <= value)) for value in p]


def test_holm_adjusts_within_families_and_gives_each_test_its_own_bar():
    random = np.random.default_rng(1)
    family = random.integers(0, 60, 300)
    p = random.choice([np.nan, 1.0, *random.uniform(0, 0.03, 12), *random.uniform(0, 0.1, 4)], 300)
    holm = methods.holm(p, family)
    assert np.isnan(holm.p[np.isnan(p)]).all()
    assert 50 < (holm.p <= 0.05).sum() < 250
    for i in np.flatnonzero(~np.isnan(p)):
        others = [p[j] for j in np.flatnonzero(family == family[i]) if j != i and not np.isnan(p[j])]
        assert (holm.p[i], holm.size[i]) == (pytest.approx(step_down([p[i], *others])[0]), len(others) + 1)
        bar = holm.alpha[i]
        assert step_down([bar * 0.9999, *others])[0] <= 0.05 < step_down([bar * 1.0001, *others])[0]


@pytest.mark.parametrize(("n", "alpha"), [(5, 0.05), (6, 0.05), (17, 0.05), (17, 0.0125)])
def test_flips_are_the_fewest_that_any_change_of_results_needs(n, alpha):
    splits = [(wins, losses) for wins in range(n + 1) for losses in range(n + 1 - wins)]
    verdicts = {split: np.sign(split[0] - split[1]) * (exact_p(*split) <= alpha) for split in splits}

    def fewest(wins, losses):
        others = (split for split in splits if verdicts[split] != verdicts[wins, losses])
        moves = ((abs(w - wins) + abs(lo - losses) + abs(w + lo - wins - losses)) / 2 for w, lo in others)
        return min(moves, default=np.nan)

    wins, losses = floats(*zip(*splits, strict=True))
    flips = methods.flips_to_change(wins, losses, np.full(len(splits), n), np.full(len(splits), alpha))
    np.testing.assert_array_equal(flips, [fewest(*split) for split in splits])


def test_draws_hold_for_thousands_of_attempts():
    some, attempts, k = np.array([[2990, 3, 2], [3000, 5, 5], [1500, 2, 3]])
    expected = [math.comb(2990, 1500) / math.comb(3000, 1500), 0.3, 0]
    assert methods.chance_all_drawn_from(some, attempts, k) == pytest.approx(expected)
