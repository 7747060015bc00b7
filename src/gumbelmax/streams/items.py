"""The items of a stream's chunk, in any container."""

import copy
from collections.abc import Iterable, Mapping, Set, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import is_tensor
from gumbelmax.sampling.ordering import Positions

SEQUENCES = list, tuple, range


def indexable(items: Any) -> Any:
    """The items with a length, and indexed by position."""
    if type(items) in SEQUENCES or (type(items) is np.ndarray and items.ndim):
        return items
    if hasattr(items, "iloc"):
        return items.array if items.ndim == 1 else _Rows(items)
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise TypeError(f"items is a {type(items).__name__}; pass a sequence of items, such as a list")
    return items if isinstance(items, Sized) and hasattr(items, "__getitem__") else list(items)


class _Rows:
    """A pandas frame, indexed by row position."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, index: int) -> Any:
        return self.frame.iloc[index].copy()


def are_numbers(items: Any) -> bool:
    return type(items) is np.ndarray and items.ndim == 1 and items.dtype.kind in "biuf"


def picked(items: Any, indices: Positions) -> NDArray[Any]:
    """Some items. Views are copied: they would keep their chunk alive, and change when the caller reuses it."""
    if are_numbers(items):
        return items[indices]
    chosen: Iterable[Any] = map(items.__getitem__, indices.tolist())
    if is_tensor(items):
        chosen = (row.detach().clone() for row in chosen)
    elif isinstance(items, np.ndarray) and (items.ndim > 1 or items.dtype.names):
        chosen = map(copy.copy, chosen)
    elif isinstance(items, np.ndarray) and items.dtype.kind in "biufUS":
        chosen = items[indices].tolist()
    elif hasattr(items, "iter_rows"):  # Polars
        chosen = (items.row(index, named=True) for index in indices.tolist())
    elif hasattr(items, "to_pylist"):
        chosen = items.take(indices).to_pylist()
    return np.fromiter(chosen, object, len(indices))
