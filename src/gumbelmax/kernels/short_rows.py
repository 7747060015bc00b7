"""The first k of many short rows. Each lane takes a row, and every item gets its exact key."""

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS, bell_of, noise_from
from gumbelmax.kernels.keys import Key, beats, key_of
from gumbelmax.kernels.philox import Stream, Streams, Tag, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import IntegerRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, broadcast, constant, scratch, where
from gumbelmax.kernels.toolkit.tracing import Array, address, consecutive, load, store, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, has_bad_value

MAX_K = 32
_FIELDS = 3  # a leader in each lane: its rounded key, the error, its position


@traced
def _scratch() -> tuple[Pointer, Pointer, Pointer, Pointer]:
    leaders = scratch(np.float64, MAX_K * _FIELDS * WIDTH)
    return scratch(np.int64, WIDTH), scratch(np.uint64, BLOCK * WIDTH), scratch(np.float64, BLOCK * WIDTH), leaders


@traced
def _row_offsets(values: Array, rows: Lanes) -> Lanes:
    return rows * (values.byte_strides[0] >> (values.start.dtype.itemsize.bit_length() - 1))


@traced
def _draw_eight(stream: Stream, item: Lanes, words: Pointer) -> None:
    """The words of eight items. Two calls side by side keep the multipliers busy."""
    for call in range(2):
        for offset, word in enumerate(random_words(stream, Tag.ITEM, (item >> 2) + call)):
            (words + ((item & (BLOCK - 1)) + (4 * call + offset)) * WIDTH).store(word)


@traced
def _column(first_row: Pointer, offsets: Pointer) -> Lanes:
    return first_row.gather(offsets)


@traced
def _clear(leaders: Pointer, rank: Lanes) -> None:
    for field, empty in enumerate((-np.inf, 0.0, -1.0)):
        (leaders + (rank * _FIELDS + field) * WIDTH).store(constant([empty] * WIDTH, np.float64))


@traced
def _entrant(key: Key, item: Lanes) -> tuple[Key, Lanes, Lanes]:
    return key, broadcast(item.astype(np.float64), WIDTH), constant([False] * WIDTH, np.bool_)


@traced
def _challenge(leaders: Pointer, rank: Lanes, entrant: tuple[Key, Lanes, Lanes]) -> tuple[Key, Lanes, Lanes]:
    """Seat the better of the entrant and one leader, and return the other. Once displaced, leaders all move down."""
    key, position, displaced = entrant
    seats = [leaders + (rank * _FIELDS + field) * WIDTH for field in range(_FIELDS)]
    seated = [seat.load(WIDTH) for seat in seats]
    displaced |= beats(key, Key(*seated[:2]))
    losers = []
    for seat, old, new in zip(seats, seated, (*key, position), strict=True):
        seat.store(where(displaced, new, old))
        losers.append(where(displaced, old, new))
    return Key(*losers[:2]), losers[2], displaced


@kernel
def first_k(values: ValueRows, law: Law, streams: Streams, out: IntegerRows) -> int:
    """Write each row's first k <= MAX_K positions, then -1s. Return a status."""
    rows, size = values.shape
    k, status = out.shape[1], 0
    offsets, words, noise, leaders = _scratch()
    for first in range(0, rows, WIDTH):
        indices = consecutive(first, rows)
        stream = stream_of(streams, indices)
        store(offsets, 0, _row_offsets(values, indices))
        for rank in range(k):
            _clear(leaders, rank)
        for start in range(0, size, BLOCK):
            count, bell = min(BLOCK, size - start), bell_of(stream, start >> BLOCK_BITS)
            for at in range(0, count, 8):
                _draw_eight(stream, start + at, words)
            for at in range(count):
                store(noise, at * WIDTH, noise_from(bell, at, load(words, at * WIDTH)))
            for at in range(count):
                column = _column(address(values, 0, start + at), offsets)
                if has_bad_value(column, law):
                    return BAD_VALUE
                entrant = _entrant(key_of(column, load(noise, at * WIDTH), law), start + at)
                for rank in range(k):
                    entrant = _challenge(leaders, rank, entrant)
        for lane in range(min(WIDTH, rows - first)):
            winners = address(out, first + lane)
            for rank in range(k):
                winners[rank] = int(leaders[(rank * _FIELDS + 2) * WIDTH + lane])
            if winners[k - 1] < 0:
                status = TOO_FEW
    return status
