"""Inclusion probabilities at a cost that does not grow with k.

An item is included if fewer than k others ring before it:

    inclusion = integral over log t of  w t exp(-w t) * Pr(at most k - 1 others have rung by t)

That chance comes from the count's characteristic function, a product over the items. The product and the answer are
smooth in the logit, so a crowded stretch of logits is replaced by a few Chebyshev points with signed multiplicities.
Items in sparse stretches stand for themselves, which keeps it exact when most winners are nearly certain.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev
from scipy.integrate import quad_vec
from scipy.optimize import brentq

from gumbelmax.draws import Floats
from gumbelmax.kernels.chances import panels
from gumbelmax.kernels.chances.counts import reach

# A factor vanishes only for an item with even odds, at frequency pi. Interpolating across that is harmless in a panel
# this narrow with more than this many items, since they make the whole product negligible there.
_PANEL_WIDTH, _CROWD = 0.5, 64
_TAIL = 23.0  # chances of exp(-_TAIL) are neglected

_NODES = chebyshev.chebpts1(panels.POINTS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, panels.POINTS - 1))


class _Count:
    """How many have rung, among items with these log-weights and multiplicities."""

    def __init__(self, levels: Floats, multiplicities: Floats) -> None:
        self.levels, self.multiplicities = levels, multiplicities

    def _chances(self, log_time: float) -> tuple[Floats, Floats, Floats]:
        expected = np.exp(np.minimum(self.levels + log_time, 6.0))
        return expected, -np.expm1(-expected), np.exp(-expected)

    def span(self, log_time: float) -> tuple[float, float, float]:
        """The least and the most that the count can plausibly be, and its variance."""
        _, rung, silent = self._chances(log_time)
        mean, variance = float(self.multiplicities @ rung), max(0.0, float(self.multiplicities @ (rung * silent)))
        margin = reach(variance, _TAIL) + 2
        return mean - margin, mean + margin, variance

    def integrand(self, log_time: float, k: int) -> Floats:
        expected, rung, silent = self._chances(log_time)
        low, high, variance = self.span(log_time)
        first, period = math.floor(low), (math.ceil(high) - math.floor(low) + 1) | 1  # odd, so never at frequency pi
        below = min(max(k - first, 0), period)  # how many of the counts from `first` are at most k - 1
        # The characteristic function is at most exp(-variance * (1 - cos(frequency))).
        highest = math.acos(max(-1.0, 1 - _TAIL / max(variance - 0.25, 1e-9)))
        frequencies = 2 * np.pi / period * np.arange(1, min(period // 2, int(highest * period / (2 * np.pi))) + 1)
        turns = np.expm1(1j * frequencies)[:, None]

        # Each factor is measured from the item's likelier state, so that phases stay small among millions.
        likely = rung > 0.5
        doubt = np.where(likely, silent, rung)
        real, imaginary = 1 + doubt * turns.real, np.where(likely, -doubt, doubt) * turns.imag
        log_sizes = 0.5 * np.log1p(2 * turns.real * (rung * silent))
        phases = np.arctan2(imaginary, real) @ self.multiplicities + frequencies * (
            self.multiplicities @ likely - first
        )
        whole = np.exp(np.minimum(log_sizes @ self.multiplicities, 0) + 1j * phases)
        window = np.expm1(-1j * frequencies * below) / np.expm1(-1j * frequencies)
        chance = (below + 2 * ((whole * window) @ (1 / (1 + rung * turns))).real) / period
        return expected * silent * chance


def _solve(levels: Floats, multiplicities: Floats, k: int, earliest: float, latest: float) -> Floats:
    """The inclusion probabilities at `levels`, when the k-th clock rings between these log times."""
    count = _Count(levels, multiplicities)

    def crossing(side: int) -> float:
        def excess(log_time: float) -> float:
            return count.span(log_time)[side] - k

        return (
            earliest if excess(earliest) >= 0 else latest if excess(latest) <= 0 else brentq(excess, earliest, latest)
        )

    start, stop = crossing(1), crossing(0)
    # In proportion to each item's chance of ringing by the typical time, so that one tolerance is relative for all.
    typical = brentq(lambda log_time: sum(count.span(log_time)[:2]) / 2 - k + 0.5, earliest, latest)
    before, scale = (-np.expm1(-np.exp(np.minimum(levels + log_time, 6.0))) for log_time in (start, typical))
    during = quad_vec(
        lambda log_time: count.integrand(log_time, k) / scale, start, stop, epsabs=1e-7, epsrel=0, norm="max"
    )
    return before + during[0] * scale


def inclusion(logits: Floats, temperature: float, k: int) -> Floats:
    """For one row with more than k unmasked items."""
    with np.errstate(over="ignore", under="ignore"):
        levels = (logits - np.partition(logits, -k)[-k]) / temperature
        # The k-th clock rings after the first of all but the k - 1 heaviest, and before the last of the k heaviest.
        earliest, latest = -math.log(len(levels)) - _TAIL, math.log(math.log(k) + _TAIL)
        lowest, highest = earliest - latest, math.log(_TAIL - earliest) - earliest
        # Items above `highest` are certain. Those below `lowest` change nothing, and are included in proportion.
        relevant = np.flatnonzero((levels > lowest) & (levels < highest))
        certain = levels >= highest
        places = (levels[relevant] - lowest) / _PANEL_WIDTH
        moments = np.zeros((int((highest - lowest) / _PANEL_WIDTH) + 2, panels.POINTS))
        panels.add_moments(places, moments)
        is_crowded = moments[:, 0] > _CROWD
        crowded, alone = np.flatnonzero(is_crowded), relevant[~is_crowded[places.astype(np.int64)]]
        points = lowest + _PANEL_WIDTH * (crowded[:, None] + (_NODES + 1) / 2)
        chances = _solve(
            np.concatenate(([lowest], levels[alone], points.ravel())),
            np.concatenate(([0], np.ones(len(alone)), (moments[crowded] @ _TO_SERIES).ravel())),
            k - int(certain.sum()),
            earliest,
            latest,
        )
        series = np.zeros_like(moments)
        series[crowded] = np.log(chances[1 + len(alone) :]).reshape(-1, panels.POINTS) @ _TO_SERIES.T
        panels.evaluate(places, series, places)
        logs = np.minimum(levels + (math.log(chances[0]) - lowest), 0)
        logs[relevant], logs[certain] = places, 0
        logs[alone] = np.log(chances[1 : 1 + len(alone)])
        return np.exp(np.minimum(logs, 0, out=logs), out=logs)
