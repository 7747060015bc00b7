"""A proposal of independent SciPy distributions, and its quantiles however far out in the tails."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from gumbelmax.draws import Floats

# Where SciPy computes `isf(p)` as `ppf(1 - p)`, p is right to 1e-11 of itself down to this depth, in nats.
_TRUSTED_DEPTH = 11.0
_TOLERANCE = 1e-6  # of a tail's mass

_NORMAL, _UNIFORM, _QUARTERS = type(stats.norm), type(stats.uniform), [0.25, 0.5, 0.75]
_QUARTILES = {_NORMAL: special.ndtri(_QUARTERS).tolist(), _UNIFORM: _QUARTERS}


def _placement(loc: Any = 0, scale: Any = 1) -> tuple[float, float]:
    return float(loc), float(scale)


class Marginal:
    """One dimension of a proposal."""

    def __init__(self, frozen: Any, name: str) -> None:
        family = getattr(frozen, "dist", None)
        if not isinstance(family, stats.rv_continuous):
            raise TypeError(
                f"{name} is a {type(frozen).__name__}; it must be a frozen continuous SciPy distribution of one"
                " variable, such as scipy.stats.norm(0, 1)"
            )
        self.frozen, self.name = frozen, name
        self.low, self.high = frozen.support()
        if any(map(np.ndim, (self.low, *frozen.args, *frozen.kwds.values()))):
            raise ValueError(f"{name} has an array of parameters; give a list with one distribution for each dimension")
        # The two commonest skip SciPy's checks of their parameters, which take longer than the rest of a round.
        self.kind = type(family)
        if self.kind in _QUARTILES:
            location, self.stretch = _placement(*frozen.args, **frozen.kwds)
            lower, self.median, upper = (quartile * self.stretch + location for quartile in _QUARTILES[self.kind])
        else:
            lower, self.median, upper = frozen.ppf(_QUARTERS)
        self.scale = upper - lower
        if not 0 < self.scale < np.inf:
            raise ValueError(f"{name} has the quartiles {lower} and {upper}; check its parameters")

    def quantiles(self, tails: Floats) -> Floats:
        """The points with these tails: `log cdf` if negative, else `-log sf`. NaN where SciPy cannot tell."""
        log_masses = -np.abs(tails)
        if self.kind is _NORMAL:
            return self.median + self.stretch * np.copysign(special.ndtri_exp(log_masses), tails)
        upper = tails > 0
        if self.kind is _UNIFORM:
            inward = np.exp(log_masses) * (self.high - self.low)
            return np.where(upper, self.high - inward, self.low + inward)
        points = np.empty_like(tails)
        with np.errstate(all="ignore"):
            for side, chosen in ((False, ~upper), (True, upper)):
                if chosen.any():
                    points[chosen] = self._one_side(log_masses[chosen], side)
        return points

    def _one_side(self, log_masses: Floats, upper: bool) -> Floats:
        inverse, log_mass = (self.frozen.isf, self.frozen.logsf) if upper else (self.frozen.ppf, self.frozen.logcdf)
        points = inverse(np.exp(log_masses))
        doubtful = np.flatnonzero(log_masses < -_TRUSTED_DEPTH)
        if len(doubtful):
            doubtful = doubtful[~self._agrees(points[doubtful], log_masses[doubtful], log_mass)]
        if len(doubtful):
            found = _bisect(log_mass, log_masses[doubtful], self.median, self.high if upper else self.low)
            points[doubtful] = np.where(self._agrees(found, log_masses[doubtful], log_mass), found, np.nan)
        return points

    def _agrees(self, points: Floats, log_masses: Floats, log_mass: Any) -> Any:
        """Whether the tails beyond the points have these masses, as nearly as rounding the points allows."""
        actual = log_mass(points)
        hazard = np.exp(self.frozen.logpdf(points) - actual)
        rounding = 4 * hazard * np.spacing(np.maximum(np.abs(points), abs(self.median)))
        return np.isfinite(actual) & (-np.expm1(-np.abs(actual - log_masses)) <= _TOLERANCE + rounding)


def _ordinals(bits: Any) -> Any:
    """Between the bits of floats and integers in the same order, both ways."""
    return bits ^ (bits >> 63) & (2**63 - 1)


def _bisect(log_mass: Any, targets: Floats, median: float, end: float) -> Floats:
    """The last floats, going out from the median, with at least the target mass beyond them."""
    inner, outer = (_ordinals(np.full(len(targets), edge, np.float64).view(np.int64)) for edge in (median, end))
    for _ in range(64):
        middle = (inner >> 1) + (outer >> 1) + (inner & outer & 1)
        inside = log_mass(_ordinals(middle).view(np.float64)) >= targets
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    return _ordinals(inner).view(np.float64)


def as_marginals(proposal: Any) -> list[Marginal]:
    if not isinstance(proposal, Sequence | np.ndarray):
        return [Marginal(proposal, "proposal")]
    if not len(proposal):
        raise ValueError("proposal is empty; give one distribution for each dimension")
    return [Marginal(frozen, f"proposal[{axis}]") for axis, frozen in enumerate(proposal)]
