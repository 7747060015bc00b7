"""Small chunks of a stream wait here and are raced together, since a race has a fixed cost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_AT_ONCE = 2**11  # items in a chunk that waits
_MOST_WAITING = 2**15


class Backlog:
    """Copies of chunks of one `form`. It keeps alive about as many objects as the sample does, at most."""

    def __init__(self, form: Any = None) -> None:
        self.form, self.size = form, 0
        self._values: list[bytes] = []
        self._numbers: list[bytes] = []
        self._objects: list[Any] = []
        self._alive = 0

    def add(self, items: Any, values: NDArray[np.float64], may_win: bool, k: int) -> bool:
        """Take a valid chunk, whose items are an array of numbers or a sequence. Return whether it is now full."""
        self._values.append(values.tobytes())
        self.size += len(values)
        if type(items) is np.ndarray:
            self._numbers.append(items.tobytes())
        else:
            self._objects += items if may_win else [None] * len(values)
            self._alive += may_win * len(values)
        return self.size >= _MOST_WAITING or self._alive > k

    def joined(self, item_type: Any) -> tuple[Any, NDArray[np.float64]]:
        items = self._objects or np.frombuffer(b"".join(self._numbers), item_type)
        return items, np.frombuffer(b"".join(self._values))
