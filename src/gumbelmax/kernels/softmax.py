"""The softmax of each row's keys, in the logits' own precision: float32 or float64.

Keys are measured from the row's largest logit, so an offset costs no accuracy. Float32 noise is within 1e-5 of the
race's own. Nothing here decides a winner.
"""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from gumbelmax.kernels.clocks import (
    BLOCK,
    BLOCK_BITS,
    GROUP,
    Bell,
    _draw_bells,
    bell_of,
    close_exponential,
    draw_words,
    noise_from,
)
from gumbelmax.kernels.philox import Stream, Streams, Tag, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import close_log, exp, polynomial
from gumbelmax.kernels.toolkit.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    constant,
    lane_numbers,
    maximum,
    minimum,
    multiply_add,
    scratch,
    where,
)
from gumbelmax.kernels.toolkit.tracing import (
    Array,
    address,
    after,
    each_lane,
    larger,
    largest,
    load,
    load_part,
    multiplied,
    store,
    store_part,
    summed,
    traced,
)

ResultRows: TypeAlias = Annotated[NDArray[Any], lambda dtype: types.Array(from_dtype(dtype), 2, "A")]

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(8))  # off by 6e-9 within log(2) / 2


def _exp(x: Lanes) -> Lanes:
    """exp(x) for `x` <= 0; results too small to be normal floats are 0."""
    if x.dtype == np.float64:
        return exp(x)
    inside = maximum(x, -87.0)
    rounded = multiply_add(inside, 1 / math.log(2), 1.5 * 2.0**23)
    rest = multiply_add(rounded - 1.5 * 2.0**23, -math.log(2), inside)
    scaled = polynomial(rest, _EXP_SERIES).view(np.int32) + (rounded.view(np.int32) << 23)
    return where(x > -87.0, scaled.view(np.float32), 0.0)


def _like(number: Lanes, model: Lanes) -> Lanes:
    return number if number.dtype == model.dtype else number.astype(model.dtype)


@traced
def _keys(logits: Lanes, top: Lanes, bell: Bell, position: Lanes, word: Lanes) -> Lanes:
    if logits.dtype == np.float64:
        return logits - top + noise_from(bell, position, word.astype(np.uint64))
    rings = bell.ringer.astype(np.int32).equals(position.astype(np.int32) & (BLOCK - 1))
    return logits - top - close_log(bell.first.astype(np.float32) + where(rings, 0.0, close_exponential(word)))


@traced
def _lowest(logits: Pointer) -> Lanes:
    return constant([-np.inf] * WIDTH, logits.dtype)


@traced
def _raised(top: Lanes, logits: Lanes) -> Lanes:
    """A running maximum, in which NaN counts as +inf."""
    return maximum(top, minimum(logits, np.inf))


@traced
def _all_finite(numbers: Lanes) -> Lanes:
    return ~(~((numbers > -np.inf) & (numbers < np.inf))).any()


@traced
def _weighed(keys: Lanes, best: Lanes, coldness: Lanes, total: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
    """The weights of the first `count` keys, and a running float64 total."""
    weights = where(_present(count), _exp((keys - best) * _like(coldness, keys)), 0.0)
    return weights, total + _like(weights, total)


def _present(count: Lanes) -> Lanes:
    return lane_numbers(np.int32) < minimum(count, WIDTH).astype(np.int32)


@traced
def _inverse(total: Lanes, model: Lanes) -> Lanes:
    return _like(constant(1.0, np.float64) / total, model)


@traced
def _keys_along(logits: Lanes, top: Lanes, bells: Bell, words: Pointer, at: Lanes, count: Lanes) -> Lanes:
    bell = Bell(*((field + (at >> BLOCK_BITS)).load() for field in bells))
    keys = _keys(logits, top, bell, at + lane_numbers(), (words + at).load(WIDTH))
    return where(_present(count), keys, -np.inf)


@helper
def _soften_row(logits: Address, size: int, coldness: float, stream: Stream, out: Address) -> bool:
    tops = bests = _lowest(logits)
    for at in range(0, size, WIDTH):
        tops = _raised(tops, load_part(after(logits, at), size - at))
    top = largest(tops)
    if not math.isfinite(top):
        return False
    for start in range(0, size, GROUP):
        bells, words = _draw_bells(stream, start)
        for at in range(0, min(GROUP, size - start), 2 * BLOCK):
            block = (start + at) >> BLOCK_BITS
            draw_words(stream, block, block + 1, after(words, at))
        for at in range(start, min(start + GROUP, size), WIDTH):
            keys = _keys_along(load_part(after(logits, at), size - at), top, bells, words, at - start, size - at)
            store_part(after(out, at), size - at, keys)
            bests = larger(bests, keys)
    best, totals = largest(bests), each_lane(0.0)
    for at in range(0, size, WIDTH):
        weights, totals = _weighed(load_part(after(out, at), size - at), best, coldness, totals, size - at)
        store_part(after(out, at), size - at, weights)
    scale = _inverse(summed(totals), best)
    for at in range(size):
        out[at] *= scale
    return True


@kernel
def soften_long_rows(logits: ValueRows, coldness: float, streams: Streams, out: ResultRows) -> bool:
    """Write `softmax(keys * coldness)`. Return False at a row with NaN, +inf or nothing to draw."""
    for row in range(len(logits)):
        if not _soften_row(address(logits, row), logits.shape[1], coldness, stream_of(streams, row), address(out, row)):
            return False
    return True


@traced
def _start_rows(logits: Array, first: Lanes, rows: Lanes) -> tuple[Lanes, Pointer, Pointer]:
    """Give each lane a row, repeating the last. Return the rows, their offsets, and room for a block of each."""
    indices, offsets = minimum(first + lane_numbers(), rows - 1), scratch(np.int64, WIDTH)
    offsets.store(indices * (logits.byte_strides[0] >> (logits.start.dtype.itemsize.bit_length() - 1)))
    return indices, offsets, scratch(logits.start.dtype, BLOCK * WIDTH)


@traced
def _column(first_row: Pointer, offsets: Pointer) -> Lanes:
    return first_row.gather(offsets)


@traced
def _four_words(stream: Stream, item: Lanes, words: Pointer) -> None:
    for offset, word in enumerate(random_words(stream, Tag.ITEM, item >> 2)):
        (words + (item + offset) * WIDTH).store(word.astype(np.uint32))


@traced
def _word_scratch() -> Pointer:
    return scratch(np.uint32, BLOCK * WIDTH)


@kernel
def soften_short_rows(logits: ValueRows, coldness: float, streams: Streams, out: ResultRows) -> bool:
    """The same for rows of at most BLOCK items, one row in each lane."""
    rows, size = logits.shape
    words = _word_scratch()
    for first in range(0, rows, WIDTH):
        indices, offsets, columns = _start_rows(logits, first, rows)
        stream, totals = stream_of(streams, indices), each_lane(0.0)
        top = best = _lowest(columns)
        for item in range(size):
            column = _column(address(logits, 0, item), offsets)
            store(columns, item * WIDTH, column)
            top = _raised(top, column)
        if not _all_finite(top):
            return False
        bell = bell_of(stream, 0)
        for item in range(0, size, 4):
            _four_words(stream, item, words)
        for item in range(size):
            keys = _keys(load(columns, item * WIDTH), top, bell, item, load(words, item * WIDTH))
            store(columns, item * WIDTH, keys)
            best = larger(best, keys)
        for at in range(0, size * WIDTH, WIDTH):
            weights, totals = _weighed(load(columns, at), best, coldness, totals, WIDTH)
            store(columns, at, weights)
        scale = _inverse(totals, best)
        for at in range(0, size * WIDTH, WIDTH):
            store(columns, at, multiplied(load(columns, at), scale))
        for lane in range(min(WIDTH, rows - first)):
            target = address(out, first + lane)
            for item in range(size):
                target[item] = columns[item * WIDTH + lane]
    return True
