"""Keep the best k of the items on offer, in draw order. Every fast path decides here or by the same keys.

A record is three float64s: a key's two fields and the item's position. A vector of items is sorted by counting,
and sorted runs are merged; neither has a branch that depends on the keys, except at ties.
"""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.clocks import noise_at
from gumbelmax.kernels.keys import LOWEST_KEY, Key, beats, key_of
from gumbelmax.kernels.toolkit.compiling import Address, helper
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, branch, constant, lane_numbers, scratch, where
from gumbelmax.kernels.toolkit.tracing import after, traced
from gumbelmax.kernels.values import to_ordinal

RECORD = 3
_ARRIVALS = 4 * WIDTH  # sorted at a time, beyond k


class Row(NamedTuple):
    """A row, or a piece of one: `values[i]` belongs to the item at position `first_item + i`.

    The screen passes over items whose logits are below `least`.
    """

    values: Any
    first_item: Any
    law: Any
    stream: Any
    least: Any


def leaders_space(k: int) -> int:
    """The float64s that `offer` needs. The leaders' records come first."""
    return RECORD * (k + 2 * (k + _ARRIVALS + WIDTH))


def rough_ranks(numbers: Lanes) -> Lanes:
    """A permutation that gives each float lane's place, largest first. Near ties fall in any order."""
    width, ordinals = len(numbers), to_ordinal(numbers)
    distinct = ordinals & -width | lane_numbers(ordinals.dtype, width)
    spilled = scratch(ordinals.dtype, width)
    spilled.store(distinct)
    ranks = constant([0] * width, ordinals.dtype)
    for lane in range(width):
        ranks = where((spilled + lane).load() > distinct, ranks + 1, ranks)
    return ranks.astype(np.int64)


@traced
def _write_run(row: Row, places: Pointer, count: Lanes, run: Pointer) -> None:
    """Write the records of the first `count` of WIDTH places, nearly in order; the other lanes come last."""
    present = lane_numbers() < count
    safe = scratch(np.int64, WIDTH)
    safe.store(where(present, places.load(WIDTH), places.load()))
    key = key_of(row.values.gather(safe), noise_at(row.stream, safe.load(WIDTH) + row.first_item), row.law)
    rounded = where(present, key.rounded, -np.inf)
    fields = rounded, key.error, safe.load(WIDTH).astype(np.float64)
    slots = rough_ranks(rounded) * RECORD
    for lane in range(WIDTH):
        for offset, field in enumerate(fields):
            (run + slots[lane] + offset).store(field[lane])


@traced
def _precedes(record: Pointer, other: Pointer) -> Lanes:
    mine, theirs = ([(start + field).load() for field in range(RECORD)] for start in (record, other))

    def at_tie() -> Lanes:
        return beats(Key(*mine[:2]), Key(*theirs[:2])) | mine[1].equals(theirs[1]) & (mine[2] < theirs[2])

    return branch(mine[0].equals(theirs[0]), at_tie, lambda: mine[0] > theirs[0])


@traced
def _swap_with_next(record: Pointer) -> None:
    first, second = record.load(RECORD), (record + RECORD).load(RECORD)
    record.store(second)
    (record + RECORD).store(first)


@traced
def _take_better(left: Pointer, right: Pointer, out: Pointer) -> Lanes:
    """Copy the better record. Return how far `right` advances; arithmetic keeps the choice free of branches."""
    advance = _precedes(right, left).astype(np.int64) * RECORD
    out.store(where(advance > 0, right.load(RECORD).view(np.int64), left.load(RECORD).view(np.int64)).view(np.float64))
    return advance


@helper
def _merge(left: Address, left_size: int, right: Address, right_size: int, out: Address, limit: int) -> int:
    """Merge two sorted runs, up to `limit`. Sizes count float64s."""
    size = min(left_size + right_size, limit)
    i = j = 0
    while i < left_size and j < right_size and i + j < size:
        advance = _take_better(after(left, i), after(right, j), after(out, i + j))
        i, j = i + RECORD - advance, j + advance
    rest = after(left, -j) if i < left_size else after(right, -i)
    for at in range(i + j, size):
        out[at] = rest[at]
    return size


@helper
def offer(row: Row, places: Address, count: int, leaders: Address, kept: int, k: int) -> int:
    """Let unmasked items at `count` places of the row compete with the `kept` leaders; return how many lead now.

    Up to WIDTH - 1 elements past the places are read and ignored.
    """
    limit, batch = RECORD * k, k + _ARRIVALS
    runs = after(leaders, limit)
    spare = after(runs, RECORD * (batch + WIDTH))
    for start in range(0, count, batch):
        arrivals = min(batch, count - start)
        for at in range(0, arrivals, WIDTH):
            run = after(runs, RECORD * at)
            _write_run(row, after(places, start + at), arrivals - at, run)
            for slot in range(RECORD, RECORD * min(WIDTH, arrivals - at), RECORD):
                back = slot
                while back and _precedes(after(run, back), after(run, back - RECORD)):
                    back -= RECORD
                    _swap_with_next(after(run, back))
        size, length = RECORD * arrivals, RECORD * WIDTH
        while length < size:
            for at in range(0, size, 2 * length):
                left, right = min(length, size - at), max(0, min(length, size - at - length))
                _merge(after(runs, at), left, after(runs, at + length), right, after(spare, at), limit)
            runs, spare, length = spare, runs, 2 * length
        size = _merge(leaders, RECORD * kept, runs, size, spare, limit)
        for at in range(size):
            leaders[at] = spare[at]
        kept = size // RECORD
    return kept


@traced
def floor_of(leaders: Pointer, kept: Lanes, k: Lanes) -> Lanes:
    """No item whose rounded key is below this can still be among the first k."""
    return where(kept < k, LOWEST_KEY, (leaders + (k - 1) * RECORD).load())


@traced
def place_of(leaders: Pointer, rank: Lanes) -> Lanes:
    return (leaders + rank * RECORD + 2).load().astype(np.int64)
