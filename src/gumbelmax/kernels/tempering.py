"""Every item's key over a temperature, in the logits' own precision: float32 or float64.

Float32 noise is within 1e-5 of the race's own, so these keys decide no winner.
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
    bell_of,
    close_exponential,
    draw_bells,
    draw_words,
    noise_from,
)
from gumbelmax.kernels.philox import Stream, Streams, Tag, random_words, stream_of
from gumbelmax.kernels.short_rows import LANES, column_of, start_rows
from gumbelmax.kernels.toolkit.compiling import IntegerRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.elementary import close_log
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer, constant, lane_numbers, maximum, minimum, scratch, where
from gumbelmax.kernels.toolkit.tracing import address, after, largest, store, traced

ResultRows: TypeAlias = Annotated[NDArray[Any], lambda dtype: types.Array(from_dtype(dtype), 2, "A")]

# Keys are held within this of 0, masked ones too, since -inf would put 0 * inf in a temperature's gradient.
KEY_LIMIT = 1e20


def _keys(centred: Lanes, coldness: Lanes, bell: Bell, position: Lanes, word: Lanes) -> Lanes:
    if centred.dtype == np.float64:
        keys = centred + noise_from(bell, position, word.astype(np.uint64))
    else:
        rings = bell.ringer.astype(np.int32).equals(position.astype(np.int32) & (BLOCK - 1))
        keys = centred - close_log(bell.first.astype(np.float32) + where(rings, 0.0, close_exponential(word)))
        coldness = coldness.astype(np.float32)
    return minimum(maximum(keys, -KEY_LIMIT), KEY_LIMIT) * coldness


@traced
def _origins(logits: Pointer, centre: Lanes) -> Lanes:
    """The start of a running maximum if keys are to be centred, and otherwise 0."""
    return where(centre, constant([-np.inf] * LANES, logits.dtype), 0.0)


@traced
def _raised(tops: Lanes, logits: Pointer) -> Lanes:
    """A running maximum, in which NaN counts as +inf."""
    return maximum(tops, minimum(logits.load(LANES), np.inf))


@traced
def _block_scratch(logits: Pointer) -> Pointer:
    return scratch(logits.dtype, BLOCK * LANES)


@traced
def _store_along(
    logits: Pointer, top: Lanes, coldness: Lanes, bells: Bell, words: Pointer, at: Lanes, out: Pointer
) -> None:
    bell = Bell(*((field + (at >> BLOCK_BITS)).load() for field in bells))
    positions = at.astype(np.int32) + lane_numbers(np.int32, LANES)
    positions = positions.astype(np.int64) if logits.dtype == np.float64 else positions
    out.store(_keys(logits.load(LANES) - top, coldness, bell, positions, (words + at).load(LANES)))


@kernel
def temper_long_rows(logits: ValueRows, centre: bool, coldness: float, streams: Streams, out: ResultRows) -> bool:
    """Write `(logit + noise) * coldness`.

    With `centre`, each row's largest logit is subtracted first, so that an offset does not swallow the noise; and the
    result is False at a row with NaN, +inf or nothing to draw.
    """
    rows, size = logits.shape
    last, whole = _block_scratch(address(logits)), size - size % LANES
    for row in range(rows):
        given, target, stream = address(logits, row), address(out, row), stream_of(streams, row)
        for at in range(LANES):
            last[at] = given[min(whole + at, size - 1)]
        tops = _origins(given, centre)
        for at in range(0, size if centre else 0, LANES):
            tops = _raised(tops, after(given, at) if at < whole else last)
        top = largest(tops)
        if not math.isfinite(top):
            return False
        for start in range(0, size, GROUP):
            bells, words = draw_bells(stream, start)
            for at in range(0, min(GROUP, size - start), 2 * BLOCK):
                block = (start + at) >> BLOCK_BITS
                draw_words(stream, block, block + 1, after(words, at))
            for at in range(start, min(start + GROUP, size), LANES):
                source, place = (after(given, at), after(target, at)) if at < whole else (last, last)
                _store_along(source, top, coldness, bells, words, at - start, place)
        for at in range(whole, size):
            target[at] = last[at - whole]
    return True


@traced
def _any_infinite(numbers: Lanes) -> Lanes:
    return maximum(numbers, -numbers).equals(np.inf).any()


@traced
def _store_across(columns: Pointer, tops: Lanes, coldness: Lanes, stream: Stream, bell: Bell, first: Lanes) -> None:
    """Turn four columns of logits, which share a Philox call, into keys."""
    for offset, word in enumerate(random_words(stream, Tag.ITEM, first >> 2)):
        column = columns + (first + offset) * LANES
        column.store(_keys(column.load(LANES) - tops, coldness, bell, first + offset, word))


@kernel
def temper_short_rows(logits: ValueRows, centre: bool, coldness: float, streams: Streams, out: ResultRows) -> bool:
    """The same for rows of at most BLOCK items, one row in each lane."""
    rows, size = logits.shape
    columns = _block_scratch(address(logits))
    for at in range(size * LANES, (size + -size % 4) * LANES):
        columns[at] = 0
    for first in range(0, rows, LANES):
        indices, offsets = start_rows(logits, first, rows)
        stream, tops = stream_of(streams, indices), _origins(columns, centre)
        for item in range(size):
            store(columns, item * LANES, column_of(address(logits, 0, item), offsets))
            if centre:
                tops = _raised(tops, after(columns, item * LANES))
        if _any_infinite(tops):
            return False
        bell = bell_of(stream, 0)
        for item in range(0, size, 4):
            _store_across(columns, tops, coldness, stream, bell, item)
        for lane in range(min(LANES, rows - first)):
            target = address(out, first + lane)
            for item in range(size):
                target[item] = columns[item * LANES + lane]
    return True


@kernel
def mark_winners(out: ResultRows, winners: IntegerRows) -> None:
    """Write 1 at each row's winners, and 0 elsewhere."""
    for row in range(len(out)):
        target = address(out, row)
        for at in range(out.shape[1]):
            target[at] = 0
        for rank in range(winners.shape[1]):
            target[winners[row, rank]] = 1
