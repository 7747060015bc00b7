"""Small chunks of a stream wait here and are raced together, since a race has a fixed cost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numbers
from gumbelmax.kernels.copying import copy_valid
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.screened import may_enter
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.ordering import Positions
from gumbelmax.streams.items import SEQUENCES, picked

MOST_AT_ONCE = 2**15  # items in a chunk that waits; copying more takes longer than a race's fixed cost
_MOST_OBJECTS = 2**11  # the same for objects, which take ten times as long
_LEAST_ROOM, _MOST_ROOM = 2**16, 2**20


class Backlog:
    """Copies of consecutive chunks, whose items are numbers of one dtype or else objects (`item_type` None).

    The objects of a chunk in which no key reaches the floor are let go, so about k at most are kept alive.
    """

    def __init__(self, k: int, law: Law, item_type: Any, noise: tuple[int, int, int]) -> None:
        self.k, self.law, self.form = k, law, (*law, item_type is None, item_type)
        self._noise, self._room = noise, min(max(_LEAST_ROOM, 16 * k), _MOST_ROOM)
        self._values, self._numbers = np.empty(0), None if item_type is None else np.empty(0, item_type)
        self.first, self.floor = 0, LOWEST_KEY  # where the stream stood when the first chunk came
        self.clear()

    def clear(self) -> None:
        """The arrays stay, since new pages would cost more than the race."""
        self.size = 0
        self._objects: list[Any] = []
        self._let_go = {0: 0}  # for places in the backlog, how many objects before them were let go

    def add(self, items: Any, given: Any) -> bool:
        """Take a chunk, unless its values are bad, or its objects may win and cannot be copied quickly."""
        values, dtype = to_numbers(given, "logits" if self.law.is_logits else "weights")
        if values.shape != (len(items),):
            return False
        if (end := (start := self.size) + len(values)) > len(self._values):
            self._grow(min(4 * end, self._room + MOST_AT_ONCE))
        if not copy_valid(np.ascontiguousarray(values, dtype), self.law.is_logits, self._values, start):
            return False
        if self._numbers is not None:
            self._numbers[start:end] = items
        elif not self._may_enter(start, end):
            self._let_go[end] = end - len(self._objects)
        elif type(items) in SEQUENCES and len(items) <= _MOST_OBJECTS:
            self._objects += items
        else:
            return False
        self.size = end
        return True

    def is_full(self) -> bool:
        return self.size >= self._room or len(self._objects) > self.k

    def values(self) -> NDArray[np.float64]:
        return self._values[: self.size]

    def picked(self, indices: Positions) -> NDArray[Any]:
        if self._numbers is not None:
            return self._numbers[indices]
        places, counts = np.array([[*self._let_go], [*self._let_go.values()]])
        return picked(self._objects, indices - counts[places.searchsorted(indices, "right") - 1])

    def _grow(self, length: int) -> None:
        def longer(array: NDArray[Any]) -> NDArray[Any]:
            grown = np.empty(length, array.dtype)
            grown[: self.size] = array[: self.size]
            return grown

        self._values, self._numbers = longer(self._values), None if self._numbers is None else longer(self._numbers)

    def _may_enter(self, start: int, end: int) -> bool:
        (seed, step, shard), values, floor = self._noise, self._values[start:end], self.floor
        return floor == LOWEST_KEY or may_enter(values, self.law, seed, shard, step, self.first + start, floor)
