"""`log_partition`: the normaliser, from the best keys of independent races."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gumbelmax.arguments.containers import device_of, to_caller
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import as_axis
from gumbelmax.arguments.reals import as_reals
from gumbelmax.kernels.search.maxima import sum_from_least


@dataclass(frozen=True, eq=False)
class LogPartition:
    """An unbiased estimate of log Z, and its standard deviation."""

    value: Any
    standard_error: float


def log_partition(
    maxima: ArrayLike, *, method: Literal["exponential", "mean"] = "exponential", axis: int | None = None
) -> LogPartition:
    """Estimate log Z, the logarithm of the total weight, from the best key of each of some independent races.

    Each such key is Gumbel around log Z: the `keys` of `astar_sample`, or the first key of a `race` or `beam_sample`.
    The standard error follows from that law, so it depends only on the number of maxima. The later keys of one race
    do not have that law, nor do the scores of `perturb_and_map`.

    Parameters
    ----------
    method
        "exponential" averages the clocks `exp(-maxima)` and corrects the bias of the logarithm (Balog, Tripuraneni,
        Ghahramani and Weller, 2017). "mean" is the mean less Euler's constant. Both are unbiased, but with many maxima
        the first has 61% of the variance.
    axis
        The axis along which races repeat, if `maxima` has several. `value` keeps the others.

    Examples
    --------
    >>> import gumbelmax as gm
    >>> keys = gm.race(np.tile([1.0, 2.0, 7.0], (10_000, 1)), seed=0).keys[:, 0]
    >>> estimate = log_partition(keys)
    >>> round(estimate.standard_error, 3), bool(abs(estimate.value - np.log(10)) < 0.04)
    (0.01, True)
    """
    if method not in ("exponential", "mean"):
        raise ValueError(f"method is {method!r}; it must be 'exponential' or 'mean'")
    keys = np.atleast_1d(as_reals(maxima, "maxima"))
    if axis is None and keys.size != len(keys):
        raise ValueError(f"maxima has shape {keys.shape}; give each race's best key alone, or name the races' axis=")
    if axis is None:
        keys, axis = keys.ravel(), 0
    axis = as_axis(axis, "maxima", keys.shape)
    if not (count := keys.shape[axis]):
        raise ValueError("maxima is empty; it needs the best key of at least one race")
    rows = keys if axis == keys.ndim - 1 else np.ascontiguousarray(np.moveaxis(keys, axis, -1))
    found = np.empty((2, *rows.shape[:-1]))
    if not sum_from_least(rows.reshape(-1, count), method == "exponential", found.reshape(2, -1)):
        require(np.isfinite(keys), "maxima", keys, "a race's best key is finite")
    least, total = found[0], found[1]
    if method == "mean":
        offset, variance = total / count - np.euler_gamma, np.pi**2 / 6 / count
    else:  # the clocks add up to a Gamma(count) variable over Z, whose logarithm's variance is a Hurwitz zeta
        offset, variance = special.digamma(count) - np.log(total), special.zeta(2, count)
    value = least + offset
    return LogPartition(to_caller(value, device_of(maxima)) if value.ndim else float(value), float(variance) ** 0.5)
