"""Arrays of real numbers that callers pass, or that their callbacks return."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numbers
from gumbelmax.arguments.distribution import readable
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import as_temperature


def as_reals(value: Any, name: str) -> NDArray[np.float64]:
    """A float64 array in C order, which may be the caller's own and read-only."""
    if type(value) is not np.ndarray or value.dtype != np.float64:
        if np.ma.is_masked(value):
            raise TypeError(f"{name} has masked entries; fill them with numbers")
        array, dtype = to_numbers(value, name)
        value = readable(array.astype(dtype, copy=False)) if dtype.itemsize == 2 else array
    elif value.flags.c_contiguous and value.flags.aligned:
        return value
    return np.require(value, np.float64, ["C", "A", "E"])


def as_log_potentials(value: Any, name: str) -> NDArray[np.float64]:
    if np.ma.is_masked(value):
        value = np.where(value.mask, -np.inf, as_reals(value.data, name))
    potentials = as_reals(value, name)
    if not potentials.max(initial=0) < np.inf:
        listed = np.atleast_1d(potentials)
        require(listed < np.inf, name, listed, "it must be finite, or -inf to forbid a label")
    return potentials


def as_positive_temperature(value: Any, reason: str) -> float:
    if not (temperature := as_temperature(value)):
        raise ValueError(f"temperature is 0, where {reason}; it must be positive")
    return temperature
