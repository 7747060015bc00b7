"""Arrays of item indices, and of rank weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numpy
from gumbelmax.kernels.rankings import first_fault


class BadEntry(ValueError):
    """A fault at one place in an argument. Readers of files turn its first index into a line."""

    def __init__(self, name: str, index: tuple[int, ...], fault: str) -> None:
        super().__init__(name, index, fault)
        self.name, self.index, self.fault = name, tuple(map(int, index)), fault

    def __str__(self) -> str:
        return f"{self.name}{list(self.index)} {self.fault}"


def require(good: NDArray[np.bool_], name: str, values: NDArray[Any], remedy: str) -> None:
    if np.count_nonzero(good) < good.size:  # a third of the time of `all` on small input
        index = np.unravel_index(good.argmin(), good.shape)
        raise BadEntry(name, tuple(map(int, index)), f"is {values[index]}; {remedy}")


def as_array(value: Any, name: str, kinds: str, padding: str = "") -> NDArray[Any]:
    """An array of at least one axis whose dtype is of these kinds."""
    try:
        array = to_numpy(sorted(value) if isinstance(value, set | frozenset) else value)
        if array.dtype == object and array.ndim == 1:  # such as a pandas column of lists
            array = np.array(array.tolist())
    except ValueError:
        raise ValueError(f"{name} must be rectangular" + f"; pad shorter rows with {padding}" * bool(padding)) from None
    if not array.ndim or (array.size and array.dtype.kind not in kinds):
        what = "real numbers" if "f" in kinds else "integer indices"
        found = f"{array.dtype}; convert it with astype" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must be an array of {what}, not {found}")
    return array


def as_items(value: Any, name: str, size: int) -> NDArray[np.int64]:
    """Indices of items, where -1 is padding."""
    items = as_array(value, name, "iu", "-1")
    require((items >= -1) & (items < size), name, items, f"items are numbered from 0 to {size - 1}, and -1 pads")
    return np.require(items, np.int64, ["C", "A"])


def as_draws(value: Any, name: str, size: int) -> NDArray[np.int64]:
    """Rows of distinct items, padded at the end with -1."""
    items = as_array(value, name, "iu", "-1")
    items = np.ascontiguousarray(items) if items.dtype == np.int64 else as_items(items, name, size)
    if not items.size or (at := first_fault(items.ravel(), items.shape[-1], size, np.zeros(size // 64 + 1, "i8"))) < 0:
        return items
    flat = items.ravel()
    if not -1 <= flat[at] < size:
        as_items(items, name, size)  # which names it
    fault = "; no item may follow the padding -1" if flat[at - 1] < 0 else " again; no item can be drawn twice"
    raise BadEntry(name, tuple(map(int, np.unravel_index(at, items.shape))), f"is {flat[at]}{fault}")


def as_rank_weights(value: Any) -> NDArray[np.float64]:
    weights = as_array(value, "rank_weights", "biuf").astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"rank_weights has shape {weights.shape}; give one number for each rank")
    require(np.isfinite(weights), "rank_weights", weights, "it must be finite")
    return weights
