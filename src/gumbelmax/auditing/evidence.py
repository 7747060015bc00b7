"""P-values for counts. All are built from binomial tails, so none needs its expected counts to be large."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betainc, gammaincc, gammaln, xlogy

from gumbelmax.draws import Floats
from gumbelmax.kernels.tallies import halve

_LEAST_SHARE = 1e-12  # shares come from differences of running sums


def any_of(p_value: float, tries: float) -> float:
    """The chance that the least of so many p-values is this small (Šidák)."""
    return -math.expm1(tries * math.log1p(-p_value)) if p_value < 1 else 1.0


def combined(p_values: Sequence[float]) -> float:
    return any_of(min(p_values, default=1.0), len(p_values))


def _nearer_tail(hits: Floats, trials: Floats | float, share: Floats) -> tuple[Floats, Floats]:
    """The binomial chance of a count beyond this one, away from the mean, and the chance of the count itself."""
    share, high = np.minimum(np.maximum(share, _LEAST_SHARE), 1 - _LEAST_SHARE), hits > trials * share
    hits, share = np.where(high, hits, trials - hits), np.where(high, share, 1 - share)
    misses = trials - hits
    ways = gammaln(trials + 1) - gammaln(hits + 1) - gammaln(misses + 1)
    beyond = betainc(hits + 1, np.maximum(misses, 1), share) * (misses > 0)
    return beyond, np.exp(ways + hits * np.log(share) + misses * np.log1p(-share))


def _two_sided(hits: Floats, trials: float, share: Floats) -> Floats:
    return 2 * np.add(*_nearer_tail(hits, trials, share))


def _surprise(hits: Floats, trials: Floats, share: Floats) -> tuple[Floats, Floats]:
    """-log of the two-sided p-value: its least, and its mean, over the stretch of quantiles that the count covers.

    The mean has expectation exactly 1 however few the trials, so a sum of thousands does not drift.
    """
    beyond, own = _nearer_tail(hits, trials, share)
    own = np.maximum(own, 1e-300)
    ends = np.array([beyond, beyond + own])
    nearer = np.maximum(np.minimum(ends, 1 - ends), 0)
    areas = nearer - xlogy(nearer, 2 * nearer)
    before, after = np.where(ends > 0.5, 1 - areas, areas)
    return -np.log(np.minimum(2 * ends[1], 1)), (after - before) / own


def by_halves(observed: Floats, expected: Floats, depths: Sequence[int], least: float) -> list[float]:
    """Halve each row's expected mass again and again, and pool the splits between these depths by Fisher's method.

    Given a stretch's count, its split is binomial. Below the first split, a stretch must expect `least` draws.
    """
    observed, expected = np.atleast_2d(observed, expected)
    sums, stack = np.zeros((2, observed.shape[1] + 1)), np.empty((depths[-1] + 1, 3), np.int64)
    out = np.empty((4, min(observed.size, len(observed) << depths[-1])))
    found = out[:, : halve(observed, expected, depths[-1], least, sums, stack, out)]
    pools = np.searchsorted(depths, found[0])
    splits, lows, means = (np.bincount(pools, terms) for terms in (None, *_surprise(*found[1:])))
    # The means are below exponentials in convex order. So their tail is at most e times the Gamma's, as for one
    # coarse split, and with many splits it falls below the Gamma's.
    return np.minimum(gammaincc(splits, lows), np.exp(splits**-0.5) * gammaincc(splits, means)).tolist()


def worst_item(observed: Floats, expected: Floats) -> float:
    """Test each item alone. Half of the allowance is shared equally, and half by expected count."""
    draws = observed.sum()
    tested = np.flatnonzero((observed > 0) | (expected > 1))
    hits, shares = observed[tested], expected[tested] / draws
    odd = (hits - draws * shares) ** 2 > draws * shares * (1 - shares)  # no other can be significant
    tries = 2 / (1 / len(observed) + shares[odd])
    return -math.expm1(-(_two_sided(hits[odd], draws, shares[odd]) * tries).min(initial=np.inf))


def light_end(observed: Floats, expected: Floats) -> list[float]:
    """Test the mass beyond the lightest item drawn, and the counts of the lightest 1/8, 1/16, ... of the mass."""
    hits, mass = observed[::-1].cumsum(), expected[::-1].cumsum()
    undrawn = np.searchsorted(hits, 0, "right")
    p_values = [math.exp(-mass[undrawn - 1]) if undrawn else 1.0]
    ends = np.unique(np.searchsorted(mass, hits[-1] / 2.0 ** np.arange(3, math.log2(hits[-1]) + 1), "right") - 1)
    if len(ends := ends[ends >= 0]):
        p_values.append(combined(_two_sided(hits[ends], hits[-1], mass[ends] / hits[-1]).tolist()))
    return p_values
