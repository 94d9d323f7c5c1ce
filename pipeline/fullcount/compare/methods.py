"""The statistical methods, each over whole arrays. An unknown input gives an unknown output."""

from typing import NamedTuple

import numpy as np

from fullcount.compare.segments import Floats, Ints, Segments, divide, known_if

ALPHA = 0.05
Z = 1.959963984540054  # the normal quantile at 1 - ALPHA / 2
POWER_FACTOR = 2.8  # Z plus the normal quantile at 80% power

Interval = tuple[Floats, Floats]


def _special(name: str, *arguments: Floats) -> Floats:
    """A function of `scipy.special`, which is slow to import and so is left alone when every input is unknown."""
    if np.isnan(sum(arguments)).all():
        return np.full(len(arguments[0]), np.nan)
    import scipy.special

    return np.asarray(getattr(scipy.special, name)(*arguments))


def t_quantile(n: Floats) -> Floats:
    """The multiplier of a 95% t interval on `n` observations."""
    distinct, index = np.unique(known_if(n > 1, n - 1), return_inverse=True)
    return _special("stdtrit", distinct, np.full(len(distinct), 1 - ALPHA / 2))[index]


def t_interval(mean: Floats, sd: Floats, n: Ints) -> Interval:
    """Unknown without spread, where it would claim certainty."""
    margin = t_quantile(known_if(sd > 0, n)) * divide(sd, np.sqrt(n))
    return mean - margin, mean + margin


def _heads_at_most(heads: Floats, tosses: Floats) -> Floats:
    chance = np.where(
        heads < 0, 0.0, _special("betainc", tosses - heads, known_if(heads >= 0, heads + 1), heads * 0 + 0.5)
    )
    # The chance is a whole number of 2^-tosses, so for few tosses rounding makes it exact: 0.25, not 0.2499...
    outcomes = 2 ** np.minimum(tosses, 40)
    return np.where(tosses <= 40, np.round(chance * outcomes) / outcomes, chance)


def sign_test(wins: Floats, losses: Floats) -> Floats:
    """The exact two-sided p; unknown without discordant pairs."""
    fewer = known_if(wins + losses > 0, np.minimum(wins, losses))
    return np.minimum(1.0, 2 * _heads_at_most(fewer, wins + losses))


def mid_p(wins: Floats, losses: Floats) -> Floats:
    """Two-sided mid-p for McNemar's test (Fagerland, Lydersen and Laake 2013), with their case for an even split."""
    fewer = known_if(wins + losses > 0, np.minimum(wins, losses))
    up_to, below = _heads_at_most(fewer, wins + losses), _heads_at_most(fewer - 1, wins + losses)
    return np.where(wins == losses, 1 - (up_to - below) / 2, up_to + below)


def wilson(rate: Floats, n: Floats) -> Interval:
    """Wilson's (1927) score interval."""
    weight = divide(Z**2 * np.ones_like(n), n)
    centre = (rate + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    low, high = np.clip(centre - margin, 0, rate), np.clip(centre + margin, rate, 1)
    return low, high


def padded_t(mean: Floats, squares: Floats, n: Ints) -> Interval:
    """For means from 0 to 1: a t interval with one more instance at 0 and one at 1, so no spread is taken for none.

    `squares` is the sum of the instances' squares.
    """
    centre = (mean * n + 1) / (n + 2)
    sd = np.sqrt(np.maximum(squares + 1 - (n + 2) * centre**2, 0) / (n + 1))
    low, high = t_interval(centre, sd, n + 2)
    return np.clip(low, 0, mean), np.clip(high, mean, 1)


def rate_interval(rate: Floats, squares: Floats, n: Ints, runs: Floats) -> Interval:
    """Wilson's for one attempt at each instance. Repeats are no extra samples, so they take the padded t interval."""
    low, high = np.where(runs > n, padded_t(known_if(runs > n, rate), squares, n), wilson(rate, runs))
    return low, high


def jackknife_margin(shifts: Floats, weights: Floats, instances: Segments) -> Floats:
    """Half a 95% interval, from how far leaving out each instance shifts the figure. Unknown without spread.

    A few large instances carry a total, so the degrees of freedom come from each one's share of it, `weights`.
    """
    n = instances.size
    error = instances.sd(known_if(np.isfinite(shifts), shifts)) * divide(n - 1, np.sqrt(n))
    effective = np.maximum(divide(np.ones(len(n)), instances.sum(weights**2)), 2)
    return t_quantile(known_if(error > 0, effective)) * error


def tango(wins: Floats, losses: Floats, n: Floats) -> Interval:
    """Tango's (1998) score interval for a paired difference of proportions."""
    upper, mirrored = np.split(_tango_upper(np.r_[wins, losses], np.r_[losses, wins], np.r_[n, n]), 2)
    return -mirrored, upper


def _tango_upper(wins: Floats, losses: Floats, n: Floats) -> Floats:
    # Bisection over all tables at once: importing scipy.optimize would take longer than the whole stage.
    inside, outside = (wins - losses) / n, known_if(n > 0, 1.0)
    for _ in range(45):
        diff = (inside + outside) / 2
        linear = (2 * n - wins + losses) * diff - wins - losses
        loss_rate = (np.sqrt(np.maximum(linear**2 + 8 * n * losses * diff * (1 - diff), 0)) - linear) / (4 * n)
        accepted = (wins - losses - n * diff) ** 2 <= Z**2 * n * (2 * loss_rate + diff * (1 - diff))
        inside, outside = np.where(accepted, diff, inside), np.where(accepted, outside, diff)
    return inside


class Holm(NamedTuple):
    p: Floats
    size: Ints  # tests in the family
    alpha: Floats  # the level that this test's own p must reach, the others being as they are


def holm(p: Floats, family: Ints) -> Holm:
    """Holm's (1979) adjustment within each family. Unknown p-values are no part of it."""
    tested = np.flatnonzero(~np.isnan(p))
    order = tested[np.lexsort((p[tested], family[tested]))]
    families = Segments.of(family[order], int(family.max(initial=-1)) + 1)
    remaining = families.size[families.owner] - families.counting_from(0)
    adjusted = np.minimum(1.0, _running_max(p[order] * remaining, families.owner))

    # Were a rejected test's p to grow, each later test would move up a step, and the first to fail there sets its bar.
    bars = np.where(p[order] * (remaining + 1) > ALPHA, remaining + 1.0, 1.0)
    next_bars = np.where(remaining > 1, np.roll(bars, -1), 1.0)
    if_rejected = _running_max(next_bars[::-1], -families.owner[::-1])[::-1]
    otherwise = families.sum(adjusted > ALPHA)[families.owner]

    result = Holm(np.full(len(p), np.nan), families.size[family], np.full(len(p), ALPHA))
    result.p[order] = adjusted
    result.alpha[order] = ALPHA / np.where(adjusted <= ALPHA, if_rejected, otherwise)
    return result


def _running_max(values: Floats, ascending_owner: Ints) -> Floats:
    # Complex numbers order by their real part first, so the maximum starts afresh with each owner.
    return np.maximum.accumulate(ascending_owner + 1j * values).imag


def flips_to_change(wins: Floats, losses: Floats, n: Ints, alpha: Floats) -> Floats:
    """The fewest instances whose result must change for the sign test to cross `alpha`; unknown if none would do."""
    ahead, behind = np.maximum(wins, losses), np.minimum(wins, losses)
    decided = sign_test(ahead, behind) <= alpha

    def changes(flips: Floats) -> Floats:
        # A lead is undone by turning its instances; one is made by turning the other side's, and then ties.
        lead = np.where(decided, ahead - flips, ahead + flips)
        trail = np.where(decided, behind + flips, np.maximum(behind - flips, 0))
        return np.asarray(((lead > trail) & (sign_test(lead, trail) <= alpha)) != decided)

    too_few, enough = np.zeros(len(n)), np.where(decided, ahead, n - ahead)
    enough = known_if(changes(enough) > 0, enough)
    while (enough - too_few > 1).any():
        middle = (too_few + enough) // 2
        changed = changes(middle)
        too_few, enough = np.where(changed, too_few, middle), np.where(changed, middle, enough)
    return enough


def chance_all_drawn_from(some: Ints, attempts: Ints, k: Ints) -> Floats:
    """C(some, k) / C(attempts, k), in logarithms so that thousands of attempts do not overflow."""
    log_factorial = np.r_[0.0, np.cumsum(np.log(np.arange(1, attempts.max(initial=0) + 1)))]
    ways = log_factorial[some] - log_factorial[np.maximum(some - k, 0)]
    return np.where(some >= k, np.exp(ways - (log_factorial[attempts] - log_factorial[attempts - k])), 0.0)
