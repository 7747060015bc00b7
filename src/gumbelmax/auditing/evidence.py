"""P-values for counts. All are built from binomial tails, so none needs its expected counts to be large."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betainc, gammaincc, gammaln, xlog1py, xlogy

from gumbelmax.draws import Floats

_LEAST_SHARE = 1e-12  # shares come from differences of running sums


def any_of(p_value: float, tries: float) -> float:
    """The chance that the least of so many p-values is this small (Šidák)."""
    return -math.expm1(tries * math.log1p(-p_value)) if p_value < 1 else 1.0


def combined(p_values: Sequence[float]) -> float:
    return any_of(min(p_values, default=1.0), len(p_values))


def binomial_chance(hits: Floats, trials: Floats | float, share: Floats) -> Floats:
    ways = gammaln(trials + 1) - gammaln(hits + 1) - gammaln(trials - hits + 1)
    return np.exp(ways + xlogy(hits, share) + xlog1py(trials - hits, -share))


def _nearer_tail(hits: Floats, trials: Floats | float, share: Floats) -> tuple[Floats, Floats]:
    """The binomial chance of a count beyond this one, away from the mean, and the chance of the count itself."""
    share, high = share.clip(_LEAST_SHARE, 1 - _LEAST_SHARE), hits > trials * share
    hits, share = np.where(high, hits, trials - hits), np.where(high, share, 1 - share)
    beyond = betainc(hits + 1, np.maximum(trials - hits, 1), share) * (hits < trials)
    return beyond, binomial_chance(hits, trials, share)


def _two_sided(hits: Floats, trials: float, share: Floats) -> Floats:
    return 2 * np.add(*_nearer_tail(hits, trials, share))


def _surprise(hits: Floats, trials: Floats, share: Floats) -> tuple[Floats, Floats]:
    """-log of the two-sided p-value: its least, and its mean, over the stretch of quantiles that the count covers.

    The mean has expectation exactly 1 however few the trials, so a sum of thousands does not drift.
    """

    def integral(quantile: Floats) -> Floats:
        nearer = np.minimum(quantile, 1 - quantile).clip(0)
        area = nearer - xlogy(nearer, 2 * nearer)
        return np.where(quantile > 0.5, 1 - area, area)

    beyond, own = _nearer_tail(hits, trials, share)
    own = np.maximum(own, 1e-300)
    return -np.log(np.minimum(2 * (beyond + own), 1)), (integral(beyond + own) - integral(beyond)) / own


def by_halves(observed: Floats, expected: Floats, depths: Sequence[int], least: float) -> list[float]:
    """Halve each row's expected mass again and again, and pool the splits between these depths by Fisher's method.

    Given a stretch's count, its split is binomial. Below the first split, a stretch must expect `least` draws.
    """
    hits, mass = (np.append(0.0, counts.cumsum()) for counts in (observed, expected))
    start = np.arange(0, observed.size, observed.shape[-1])
    stop = start + observed.shape[-1]
    p_values, splits, low, mean = [], 0, 0.0, 0.0
    for depth in range(1, depths[-1] + 1):
        live = (stop - start > 1) & (hits[stop] - hits[start] > 1) & (mass[stop] - mass[start] > least * (depth > 1))
        start, stop = start[live], stop[live]
        if len(start):
            half = (mass[start] + mass[stop]) / 2
            cut = np.searchsorted(mass, half).clip(1)
            cut = (cut - (half - mass[cut - 1] < mass[cut] - half)).clip(start + 1, stop - 1)
            share = (mass[cut] - mass[start]) / (mass[stop] - mass[start])
            lows, means = _surprise(hits[cut] - hits[start], hits[stop] - hits[start], share)
            splits, low, mean = splits + len(cut), low + lows.sum(), mean + means.sum()
            start, stop = np.append(start, cut), np.append(cut, stop)
        if depth in depths and splits:
            # The means are below exponentials in convex order. So their tail is at most e times the Gamma's, as
            # for one coarse split, and with many splits it falls below the Gamma's.
            margin = math.exp(splits**-0.5)
            p_values.append(float(min(gammaincc(splits, low), margin * gammaincc(splits, mean))))
            splits, low, mean = 0, 0.0, 0.0
    return p_values


def worst_item(observed: Floats, expected: Floats) -> float:
    """Test each item alone. Half of the allowance is shared equally, and half by expected count."""
    draws = observed.sum()
    shares = expected / draws
    odd = (observed - expected) ** 2 > expected * (1 - shares)  # no other can be significant
    tries = 2 / (1 / len(shares) + shares[odd])
    return -math.expm1(-(_two_sided(observed[odd], draws, shares[odd]) * tries).min(initial=np.inf))


def light_end(observed: Floats, expected: Floats) -> list[float]:
    """Test the mass beyond the lightest item drawn, and the counts of the lightest 1/8, 1/16, ... of the mass."""
    hits, mass = observed[::-1].cumsum(), expected[::-1].cumsum()
    p_values = [math.exp(-mass[hits == 0].max(initial=0))]
    ends = np.unique(np.searchsorted(mass, hits[-1] / 2.0 ** np.arange(3, math.log2(hits[-1]) + 1), "right") - 1)
    if len(ends := ends[ends >= 0]):
        p_values.append(combined(_two_sided(hits[ends], hits[-1], mass[ends] / hits[-1]).tolist()))
    return p_values
