"""The scratch space for one row's placements."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.chances.counts import CLOCK, LIGHT, TERMS
from gumbelmax.kernels.toolkit.compiling import Floats, Integers, helper
from gumbelmax.kernels.toolkit.lanes import WIDTH, Pointer
from gumbelmax.kernels.toolkit.tracing import address, as_integers, traced

_LINE = 8  # floats in a cache line. Fields start on one, since vectors that straddle two are slow


class Space(NamedTuple):
    weights: Any  # each item's as a share of R; 0 for heavy items
    slots: Any  # where in the output each item belongs, or -1
    top: Any  # the k largest logits, rising
    levels: Any  # their log-weights
    rests: Any  # the log of the weight of each, and of all below it
    heavy: Any
    heavy_levels: Any
    open_slots: Any  # of the wanted heavy items whose clocks are in doubt at the present times
    clocks: Any
    moments: Any
    marked_sums: Any
    counts: Any


@lru_cache(maxsize=256)
def offsets_for(padded_size: int, k: int, marked: bool) -> Integers:
    """Where each field of a `Space` starts, and then how many floats it needs."""
    heavy = min(padded_size, int((LIGHT + 1) * k) + 1)
    counts = (heavy.bit_length() + 2) * k * WIDTH * (1 + marked)
    sizes = [padded_size] * 2 + [k] * 3 + [heavy] * 3 + [CLOCK * (heavy + 1), TERMS * k, TERMS, counts + _LINE]
    return np.cumsum([0, *(size + -size % _LINE for size in sizes)])


@traced
def _fields(start: Pointer, offsets: Pointer) -> Space:
    space = Space(*(start + (offsets + field).load() for field in range(len(Space._fields))))
    return space._replace(**{name: as_integers(getattr(space, name)) for name in ("slots", "heavy", "open_slots")})


@helper
def carve(floats: Floats, offsets: Integers) -> Space:
    return _fields(address(floats, -np.int64(floats.ctypes.data >> 3) % _LINE), address(offsets))
