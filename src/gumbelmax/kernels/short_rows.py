"""The first k of many short rows, one row in each lane.

Bounds would leave too many items in doubt here, so every item gets a close float32 key. A row is done if its first
k + 1 keys lie further apart than their errors. The other rows, about k in 5,000, are decided in float64.
"""

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS, Bell, close_bell_of, close_exponential
from gumbelmax.kernels.keys import LOWEST_KEY, MIN_TEMPERATURE
from gumbelmax.kernels.leaders import Row, leaders_space, offer, place_of
from gumbelmax.kernels.philox import Stream, Streams, Tag, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import close_log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, constant, maximum, minimum, scratch, where
from gumbelmax.kernels.toolkit.tracing import Array, address, after, consecutive, each_lane, larger, store, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, close_logits, has_bad_value

MAX_K, MAX_SIZE = 32, 256
_FAR = 1e30  # scaled logits are held above -_FAR, where they tie, so that only masked items have a key of -inf


@traced
def _scratch() -> tuple[Pointer, ...]:
    """For each lane: its row's offset, its logits, a block's clocks, and its leaders' keys and positions."""
    items = scratch(np.float64, MAX_SIZE * WIDTH), scratch(np.float32, BLOCK * WIDTH)
    leaders = scratch(np.float32, (MAX_K + 1) * WIDTH), scratch(np.int32, (MAX_K + 1) * WIDTH)
    return scratch(np.int64, WIDTH), *items, *leaders


@traced
def _row_offsets(values: Array, rows: Lanes) -> Lanes:
    return rows * (values.byte_strides[0] >> (values.start.dtype.itemsize.bit_length() - 1))


@traced
def _column(first_row: Pointer, offsets: Pointer) -> Lanes:
    return first_row.gather(offsets)


@traced
def _draw_eight(stream: Stream, bell: Bell, item: Lanes, clocks: Pointer) -> None:
    """The clocks of eight items. Two calls side by side keep the multipliers busy."""
    words = [word for call in range(2) for word in random_words(stream, Tag.ITEM, (item >> 2) + call)]
    for offset, word in enumerate(words):
        place = (item & (BLOCK - 1)) + offset
        wait = where(bell.ringer.equals(place.astype(np.int32)), 0.0, close_exponential(word))
        (clocks + place * WIDTH).store(bell.first + wait)


def _coldness(law: Law) -> Lanes:
    return constant(1.0, np.float64) / maximum(law.temperature, MIN_TEMPERATURE)  # type: ignore[arg-type]


@traced
def _entrant(logits: Pointer, top: Lanes, clocks: Pointer, law: Law, item: Lanes) -> tuple[Lanes, Lanes]:
    """An item's key, measured from its row's largest logit, and its position."""
    logit = (logits + item * WIDTH).load(WIDTH)
    # Halved first, the difference cannot overflow.
    scaled = maximum((logit * 0.5 - top * 0.5) * (2 * _coldness(law)), -_FAR).astype(np.float32)
    noise = where(law.temperature > 0, close_log((clocks + (item & (BLOCK - 1)) * WIDTH).load(WIDTH)), 0.0)  # type: ignore[arg-type]
    return where(logit > -np.inf, scaled - noise, -np.inf), item.astype(np.int32) + constant([0] * WIDTH, np.int32)


@traced
def _clear(keys: Pointer, positions: Pointer) -> None:
    keys.store(constant([-np.inf] * WIDTH, np.float32))
    positions.store(constant([-1] * WIDTH, np.int32))


@traced
def _challenge(keys: Pointer, positions: Pointer, entrant: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Seat the better of the entrant and one leader, and return the other."""
    (key, position), seated_key, seated = entrant, keys.load(WIDTH), positions.load(WIDTH)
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
    key, following = keys.load(WIDTH), (keys + WIDTH).load(WIDTH)
    inexact_logits = ~law.is_logits & (law.temperature > 0)
    logit_error = where(inexact_logits, minimum((1 + maximum(top, -top)) * _coldness(law), _FAR), 0.0)  # type: ignore[arg-type]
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
        count += logits[item * WIDTH] > -np.inf
    for rank in range(offer(row, places, count, leaders, 0, k)):
        winners[rank] = place_of(leaders, rank)


@kernel
def first_k(values: ValueRows, law: Law, streams: Streams, out: IntegerRows) -> int:
    """Write the first k <= MAX_K positions of rows of at most MAX_SIZE items, then -1s. Return a status."""
    rows, size = values.shape
    k, status = out.shape[1], 0
    offsets, logits, clocks, keys, positions = _scratch()
    for first in range(0, rows, WIDTH):
        indices = consecutive(first, rows)
        stream, top = stream_of(streams, indices), each_lane(LOWEST_KEY)
        store(offsets, 0, _row_offsets(values, indices))
        for item in range(size):
            column = _column(address(values, 0, item), offsets)
            if has_bad_value(column, law):
                return BAD_VALUE
            close = close_logits(column, law)
            store(logits, item * WIDTH, close)
            top = larger(top, close)
        for seat in range(0, (k + 1) * WIDTH, WIDTH):
            _clear(after(keys, seat), after(positions, seat))
        for start in range(0, size, BLOCK):
            stop, bell = min(start + BLOCK, size), close_bell_of(stream, start >> BLOCK_BITS)
            for item in range(start, stop, 8):
                _draw_eight(stream, bell, item, clocks)
            for item in range(start, stop):
                entrant = _entrant(logits, top, clocks, law, item)
                for seat in range(0, (k + 1) * WIDTH, WIDTH):
                    entrant = _challenge(after(keys, seat), after(positions, seat), entrant)
        doubts, lanes = 0, min(WIDTH, rows - first)
        for rank in range(k):
            doubts |= _in_doubt(after(keys, rank * WIDTH), top, law)
            for lane in range(lanes):
                address(out, first + lane)[rank] = positions[rank * WIDTH + lane]
        for lane in range(lanes):
            if positions[(k - 1) * WIDTH + lane] < 0:
                status = TOO_FEW
            if doubts >> lane & 1:
                row = Row(address(values, first + lane), 0, law, stream_of(streams, first + lane))
                _decide(row, size, after(logits, lane), k, address(out, first + lane))
    return status
