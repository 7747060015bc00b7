"""Small calls to `sample`, which often sit in a loop, where the general route would triple their time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.seeds import SEED_BITS, STEP_BITS
from gumbelmax.kernels.screened import FEW, first_few

_MOST_ITEMS = 2**20  # from here a second thread pays
_MOST_ROWS = 8  # at 0.5 us a row, more would outweigh the 6 us that this route saves
_MOST_COPIED = 2**15  # items; the general route copies no more at a time


def try_small(
    values: NDArray[Any], dtype: np.dtype[Any], is_logits: bool, k: Any, temperature: float, seed: Any, step: Any
) -> NDArray[np.int64] | None:
    """The draws along the last axis, flat. None leaves the call, or naming its fault, to the general route."""
    count, total = 1 if k is None else k, values.size
    if not (type(count) is type(seed) is type(step) is int and 0 < total <= _MOST_ITEMS and values.ndim):
        return None
    size = total if (is_flat := values.ndim == 1) else values.shape[-1]
    rows = total // size
    if not 0 < count <= size or count * rows > FEW or rows > _MOST_ROWS or seed >> SEED_BITS or step >> STEP_BITS:
        return None
    if not (values.flags.c_contiguous and values.dtype == dtype):
        if total > _MOST_COPIED:
            return None
        values = np.ascontiguousarray(values, dtype)
    out = np.empty(rows * count, np.int64)
    flat = values if is_flat else values.reshape(-1)
    return None if first_few(flat, size, is_logits, temperature, seed, step, count, out) else out
