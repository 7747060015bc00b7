"""The first k of many short rows, one row in each lane.

Bounds would leave too many items in doubt here, so every item gets a close float32 key. A row is done if its first
k + 1 keys lie further apart than their errors. The other rows, about k in 5,000, are decided in float64.
"""

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS, Bell, close_bell_of, close_exponential
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.leaders import Row, leaders_space, offer, place_of
from gumbelmax.kernels.philox import Stream, Streams, Tag, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import close_log
from gumbelmax.kernels.toolkit.lanes import (
    SIDE_BY_SIDE,
    WIDTH,
    Lanes,
    Pointer,
    broadcast,
    constant,
    maximum,
    minimum,
    scratch,
    where,
)
from gumbelmax.kernels.toolkit.tracing import Array, address, after, larger, rows_in_lanes, store, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, close_logits, has_bad_value

MAX_K, MAX_SIZE = 32, 384
LANES = SIDE_BY_SIDE * WIDTH
_FAR = 1e30  # scaled logits are held above -_FAR, where they tie, so that only masked items have a key of -inf


@traced
def _scratch() -> tuple[Pointer, ...]:
    """For each lane: its logits, a block's words, and its leaders' keys and positions."""
    items = scratch(np.float64, MAX_SIZE * LANES), scratch(np.uint32, BLOCK * LANES)
    leaders = scratch(np.float32, (MAX_K + 1) * LANES), scratch(np.int32, (MAX_K + 1) * LANES)
    return *items, *leaders


@traced
def start_rows(values: Array, first: Lanes, rows: Lanes) -> tuple[Lanes, Pointer]:
    """Give each lane a row. Return the rows, and their offsets."""
    indices, offsets = rows_in_lanes(first, rows, LANES), scratch(np.int64, LANES)
    offsets.store(indices * (values.byte_strides[0] >> (values.start.dtype.itemsize.bit_length() - 1)))
    return indices, offsets


@traced
def column_of(first_row: Pointer, offsets: Pointer) -> Lanes:
    return first_row.gather(offsets, LANES)


@traced
def _lowest() -> Lanes:
    return constant([LOWEST_KEY] * LANES, np.float64)


@traced
def _draw_four(stream: Stream, item: Lanes, words: Pointer) -> None:
    for offset, word in enumerate(random_words(stream, Tag.ITEM, item >> 2)):
        (words + ((item & (BLOCK - 1)) + offset) * LANES).store(word.astype(np.uint32))


def _coldness(law: Law) -> Lanes:
    """At temperature 0 any factor keeps the order. This one lifts small gaps above the slack, and few past _FAR."""
    return constant(1.0, np.float64) / where(law.temperature > 0, law.temperature, 1e-15)


@traced
def _entrant(logits: Pointer, top: Lanes, bell: Bell, words: Pointer, law: Law, item: Lanes) -> tuple[Lanes, Lanes]:
    """An item's key, measured from its row's largest logit, and its position."""
    logit = (logits + item * LANES).load(LANES)
    # Halved first, the difference cannot overflow.
    scaled = maximum((logit * 0.5 - top * 0.5) * (2 * _coldness(law)), -_FAR).astype(np.float32)
    place = item & (BLOCK - 1)
    wait = close_exponential((words + place * LANES).load(LANES))
    clock = bell.first + where(bell.ringer.equals(place.astype(np.int32)), 0.0, wait)
    noise = where(law.temperature > 0, close_log(clock), 0.0)
    return where(logit > -np.inf, scaled - noise, -np.inf), broadcast(item.astype(np.int32), LANES)


@traced
def _clear(keys: Pointer, positions: Pointer) -> None:
    keys.store(constant([-np.inf] * LANES, np.float32))
    positions.store(constant([-1] * LANES, np.int32))


@traced
def _challenge(keys: Pointer, positions: Pointer, entrant: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Seat the better of the entrant and one leader, and return the other."""
    (key, position), seated_key, seated = entrant, keys.load(LANES), positions.load(LANES)
    wins = key > seated_key
    keys.store(maximum(key, seated_key))
    positions.store(where(wins, position, seated))
    return minimum(seated_key, key), where(wins, seated, position)


@traced
def _in_doubt(keys: Pointer, top: Lanes, law: Law) -> Lanes:
    """The lanes, as bits, whose key here may not truly beat the next.

    A key's error is below 2e-6 for its clock, 1e-6 of its noise (at most 41) and of its scaled logit, and for weights
    1e-6 * (1 + |top|) / temperature more. The slack covers that for both keys.
    """
    key, following = keys.load(LANES), (keys + LANES).load(LANES)
    inexact_logits = ~law.is_logits & (law.temperature > 0)
    logit_error = where(inexact_logits, minimum((1 + maximum(top, -top)) * _coldness(law), _FAR), 0.0)
    slack = 3e-6 * (2 + maximum(key, -key) + maximum(following, -following) + logit_error.astype(np.float32)) + 2e-4
    return ((following > -np.inf) & ~(key - following > slack)).bitmask()


@traced
def _exact_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.int64, MAX_SIZE + WIDTH), scratch(np.float64, leaders_space(MAX_K))


@helper
def _decide(row: Row, size: int, logits: Address, k: int, winners: Address) -> None:
    places, leaders = _exact_scratch()
    count = 0
    for item in range(size):
        places[count] = item
        count += logits[item * LANES] > -np.inf
    for rank in range(offer(row, places, count, leaders, 0, k)):
        winners[rank] = place_of(leaders, rank)


@kernel
def first_k(values: ValueRows, law: Law, streams: Streams, out: IntegerRows) -> int:
    """Write the first k <= MAX_K positions of rows of at most MAX_SIZE items, then -1s. Return a status."""
    rows, size = values.shape
    k, status = out.shape[1], 0
    logits, words, keys, positions = _scratch()
    for first in range(0, rows, LANES):
        (indices, offsets), top = start_rows(values, first, rows), _lowest()
        stream = stream_of(streams, indices)
        for item in range(size):
            column = column_of(address(values, 0, item), offsets)
            if has_bad_value(column, law):
                return BAD_VALUE
            close = close_logits(column, law)
            store(logits, item * LANES, close)
            top = larger(top, close)
        for seat in range(0, (k + 1) * LANES, LANES):
            _clear(after(keys, seat), after(positions, seat))
        for start in range(0, size, BLOCK):
            stop, bell = min(start + BLOCK, size), close_bell_of(stream, start >> BLOCK_BITS)
            for item in range(start, stop, 4):
                _draw_four(stream, item, words)
            for item in range(start, stop):
                entrant = _entrant(logits, top, bell, words, law, item)
                for seat in range(0, (k + 1) * LANES, LANES):
                    entrant = _challenge(after(keys, seat), after(positions, seat), entrant)
        doubts, lanes = 0, min(LANES, rows - first)
        for rank in range(k):
            doubts |= _in_doubt(after(keys, rank * LANES), top, law)
            for lane in range(lanes):
                address(out, first + lane)[rank] = positions[rank * LANES + lane]
        for lane in range(lanes):
            if positions[(k - 1) * LANES + lane] < 0:
                status = TOO_FEW
            if doubts >> lane & 1:
                row = Row(address(values, first + lane), 0, law, stream_of(streams, first + lane), LOWEST_KEY)
                _decide(row, size, after(logits, lane), k, address(out, first + lane))
    return status
