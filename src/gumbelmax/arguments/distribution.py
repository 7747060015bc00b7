"""Weights or logits of any container, dtype, layout and axis, seen as rows of items."""

import copy
import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import device_of, kind_of, library_of, to_caller, to_numbers
from gumbelmax.arguments.devices import is_card, to_floats
from gumbelmax.arguments.options import as_axis, as_temperature
from gumbelmax.kernels.copying import transpose
from gumbelmax.kernels.values import BFLOAT16, FLOAT16, Law

MAX_ITEMS = 2**53  # kernels hold positions in float64
_CHECKED_AT_ONCE = 2**18
_TRANSPOSED_FROM = 2**12  # items; NumPy copies fewer before a kernel is under way


def either_of(weights: Any, logits: Any) -> tuple[str, Any]:
    """The one that was given, with its name."""
    if (weights is None) == (logits is None):
        raise TypeError("give either weights or logits=" + ("" if weights is None else ", not both"))
    return ("weights", weights) if logits is None else ("logits", logits)


class Distribution:
    """A batch of distributions. Values are checked by the kernels as they read them; `refuse` names the cause.

    With `stay`, a tensor that the Triton kernels can read stays where it is: `card` is then its device, and `values` a
    tensor. Otherwise `card` is None and `values` is a NumPy array. `numbers` spares a second call of `to_numbers`.
    """

    __slots__ = ("axis", "batch_shape", "card", "device", "dtype", "in_place", "law", "name", "rows", "size", "values")

    def __init__(
        self,
        weights: Any,
        logits: Any,
        temperature: Any = 1.0,
        axis: Any = -1,
        *,
        stay: bool = False,
        numbers: Any = None,
    ) -> None:
        self.name, given = either_of(weights, logits)
        self.law = Law(weights is None, as_temperature(temperature))
        self.device = device_of(given)
        self.card = self.device if stay and is_card(self.device) and given.numel() and kind_of(given) != "c" else None
        self.dtype: Any
        values, self.dtype = (to_floats(given), given.dtype) if self.card else numbers or to_numbers(given, self.name)
        if not values.ndim:
            raise ValueError(f"{self.name} is a single number; it must hold one for each item")
        self.axis = as_axis(axis, self.name, values.shape)
        if self.axis != values.ndim - 1:
            values = library_of(values).moveaxis(values, self.axis, -1)
        self.batch_shape, self.size = tuple(values.shape[:-1]), values.shape[-1]
        self.rows = math.prod(self.batch_shape)
        if self.size > MAX_ITEMS:
            raise ValueError(f"{self.name} has {self.size} items in a row; the limit is 2**53")
        self.values: Any = (_as_tensor_matrix if self.card else _as_matrix)(values, self.rows, self.size)
        self.in_place = not self.card and (
            self.values.ndim == 2
            and (self.values.strides[1] == self.dtype.itemsize or self.size == 1)
            and values.dtype == self.dtype
            and values.flags.aligned
        )

    @classmethod
    def of(cls, values: Any, is_logits: bool, temperature: float = 1.0) -> "Distribution":
        return cls(None, values, temperature) if is_logits else cls(values, None, temperature)

    def with_values(self, values: Any) -> "Distribution":
        """The same law over a contiguous matrix, whose dtype is already that of kernels."""
        other = copy.copy(self)
        other.values, (other.rows, other.size), other.in_place = values, values.shape, not self.card
        other.batch_shape, other.axis = (other.rows,), 1
        return other

    def with_rows(self, rows: NDArray[np.int64]) -> "Distribution":
        if self.card:
            return self.with_values(self.values[to_caller(rows, self.card)])
        return self.with_values(self.tile(0, self.rows, 0, self.size)[rows])

    def on_host(self) -> "Distribution":
        if not self.card:
            return self
        given = self.values.reshape(*self.batch_shape, self.size).moveaxis(-1, self.axis)
        weights, logits = (None, given) if self.law.is_logits else (given, None)
        return Distribution(weights, logits, self.law.temperature, self.axis)

    def tile(self, start: int, stop: int, first: int, last: int) -> NDArray[Any]:
        """Items `first:last` of rows `start:stop`, as kernels read them: a view if `in_place`, else a copy."""
        if self.values.ndim == 2:
            part = self.values[start:stop, first:last]
        else:
            part = self.values[..., first:last][np.unravel_index(np.arange(start, stop), self.batch_shape)]
        if self.in_place:
            return part
        by_columns = len(part) > 1 and part.strides[0] == part.itemsize and part.dtype == self.dtype
        if by_columns and part.size > _TRANSPOSED_FROM:
            transpose(part.T, rows := np.empty(part.shape, self.dtype))
            return rows
        return np.array(part, self.dtype, order="C")

    def take(self, rows: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[Any]:
        """The values of scattered items, as the CPU's kernels read them. NumPy 2.4 unravels only flat `rows` right."""
        if self.card:
            return to_numbers(self.values[to_caller(rows, self.card), to_caller(positions, self.card)], self.name)[0]
        if self.values.ndim == 2:
            taken = self.values[0][positions] if self.rows == 1 else self.values[rows, positions]
        else:
            taken = self.values[(*np.unravel_index(rows, self.values.shape[:-1]), positions)]
        return taken.astype(self.dtype, copy=False)

    def per_row(self, result: Any) -> Any:
        """One result for each row, in the caller's shape and container."""
        return to_caller(result.reshape(self.batch_shape), self.device)

    def per_draw(self, result: Any) -> Any:
        """Results `[rows, k]`, with the draws where the caller had the items."""
        shaped = result.reshape(*self.batch_shape, result.shape[1])
        if self.axis != len(self.batch_shape):
            shaped = library_of(shaped).moveaxis(shaped, -1, self.axis)
        return to_caller(shaped, self.device)

    def refuse(self, k: int, remedy: str = "") -> NoReturn:
        """Raise for the first bad value or, failing that, the first row with fewer than k items to draw."""
        if self.card:
            self.on_host().refuse(k, remedy)
        shortage = None
        at_once = max(1, _CHECKED_AT_ONCE // max(1, self.size))
        for start in range(0, self.rows, at_once):
            stop = min(start + at_once, self.rows)
            unmasked = np.zeros(stop - start, np.int64)
            for first in range(0, self.size, _CHECKED_AT_ONCE):
                numbers = readable(self.tile(start, stop, first, first + _CHECKED_AT_ONCE))
                if (bad := first_bad_value(numbers, self.law.is_logits)) is not None:
                    place = self._place(start + bad[0], str(first + bad[1]))
                    raise ValueError(f"{place} {describe_bad_value(numbers[bad], self.law.is_logits)}")
                unmasked += (numbers > self.law.masked).sum(1)
            if shortage is None and (unmasked < k).any():
                row = int((unmasked < k).argmax())
                shortage = start + row, int(unmasked[row])
        if shortage is None:
            raise ValueError(f"{self.name} changed while it was being read")
        row, count = shortage
        place = self._place(row, ":") if self.batch_shape else self.name
        kind = "above -inf" if self.law.is_logits else "of positive weight"
        if not count:
            raise ValueError(f"{place} has nothing to draw: it needs at least one item {kind}")
        raise ValueError(f"k is {k}, but {place} has only {count} item{'s' * (count > 1)} {kind}; lower k{remedy}")

    def _place(self, row: int, item: str) -> str:
        index = [str(position) for position in np.unravel_index(row, self.batch_shape)]
        index.insert(self.axis, item)
        return f"{self.name}[{', '.join(index)}]"


def _as_matrix(values: NDArray[Any], rows: int, size: int) -> NDArray[Any]:
    """Merge the batch axes, unless that would copy."""
    if values.ndim <= 2:
        return values if values.ndim == 2 else values[None]
    try:
        return values.reshape((rows, size), copy=False)
    except ValueError:
        return values


def _as_tensor_matrix(values: Any, rows: int, size: int) -> Any:
    matrix = values.reshape(rows, size)
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def readable(values: NDArray[Any]) -> NDArray[Any]:
    """Kernel input as ordinary numbers."""
    if values.dtype == BFLOAT16:
        return (values.astype(np.int32) << 16).view(np.float32)
    return values.view(np.float16) if values.dtype == FLOAT16 else values


def first_bad_value(numbers: NDArray[Any], is_logits: bool) -> tuple[int, ...] | None:
    good = (numbers < np.inf) & (is_logits or numbers >= 0)
    return None if good.all() else tuple(map(int, np.unravel_index(good.argmin(), good.shape)))


def describe_bad_value(value: Any, is_logits: bool) -> str:
    if is_logits:
        return f"is {value}; logits must be finite, or -inf to mask an item"
    if value < 0:
        return f"is {value}; weights must not be negative (for log-weights, pass logits=)"
    return f"is {value}; weights must be finite (0 masks an item)"
