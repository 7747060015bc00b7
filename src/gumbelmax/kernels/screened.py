"""The first k of a row, drawing only the noise that can matter.

No key in a block exceeds `max logit - temperature * log(first bell)`, and no item's key exceeds
`logit - temperature * log(first bell + V)`. Blocks are opened, and then items offered, best bounds first, until no
bound reaches the floor: the k-th key so far. With small k few blocks open (the sparse path); as k grows they all do
(the dense path), in the same loop.

Bounds are float64 sums of an upper bound on each term. Rounding is monotonic, so they are never below the rounded key.
"""

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, Bell, early_bell_of, draw_words, uniform_from_below
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.leaders import Row, floor_of, leaders_space, offer, place_of, rough_ranks
from gumbelmax.kernels.philox import Stream, Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, Floats, IntegerRows, ValueRow, ValueRows, Word, helper, kernel
from gumbelmax.kernels.toolkit.elementary import ROUGH_LOG_OVER, rough_log
from gumbelmax.kernels.toolkit.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    constant,
    lane_numbers,
    maximum,
    minimum,
    scratch,
    where,
)
from gumbelmax.kernels.toolkit.tracing import address, after, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, from_ordinal, logits_from_above, out_of_range, to_ordinal

_SEGMENT = 2048  # the fewest blocks bounded at a time; their values are still cached when they are opened
_SEGMENT_PER_DRAW = 2  # longer segments for large k, or a steeply rising row replaces all k leaders too often
_OPEN = WIDTH  # blocks opened at a time
_FOLD = 32
_SCAN = 32
_AHEAD = 8192


def _segment(k: int) -> int:
    return _SEGMENT * (1 + _SEGMENT_PER_DRAW * k // _SEGMENT)


def workspace(k: int, size: int) -> Floats:
    """Space for one thread's call of `first_k` on rows of `size` items."""
    segment = min(_segment(k), BLOCK * (1 + size // BLOCK**2))
    space = np.empty(_space(k, segment))
    space[0] = segment
    return space


def _space(k: int, segment: int) -> int:
    return 2 * segment + (k + _OPEN * BLOCK + 2 * WIDTH) + leaders_space(k)


def _key_bounds(values: Lanes, early_clocks: Lanes, law: Law) -> Lanes:
    # The margin also covers the few float32 roundings in the clocks' bounds, each 6e-8 of the clock.
    noise = (ROUGH_LOG_OVER - rough_log(early_clocks)).astype(np.float64)
    return logits_from_above(values, law) + noise * law.temperature


@traced
def _block_scratch(values: Pointer) -> tuple[Pointer, Pointer, Lanes]:
    """Room for the row's last block and for WIDTH block maxima, and a running minimum."""
    lowest = to_ordinal(constant([0] * (64 // values.dtype.itemsize), values.dtype))
    return scratch(values.dtype, BLOCK), scratch(lowest.dtype, _SCAN), lowest


@traced
def _scan_block(values: Pointer, highest: Pointer, lowest: Lanes) -> Lanes:
    _prefetch_block(values + _AHEAD // values.dtype.itemsize)
    ordinals = to_ordinal(values.load(BLOCK))
    highest.store(ordinals.reduce(maximum))
    return minimum(lowest, ordinals.reduce(minimum, len(lowest)))


@traced
def _bound_blocks(row: Row, first: Lanes, count: Lanes, highest: Pointer, lowest: Lanes, out: Pointer) -> Lanes:
    """Bound WIDTH blocks, of which `count` exist, from their maxima. Return whether a value was bad."""
    present = lane_numbers(width=_SCAN) < count
    maxima = where(present, highest.load(_SCAN), 0)
    bell = early_bell_of(row.stream, (row.first_item >> 6) + first + lane_numbers(width=_SCAN))
    out.store(where(present, _key_bounds(from_ordinal(maxima, row.values.dtype), bell.first, row.law), -np.inf))
    dtype = row.values.dtype
    return out_of_range(maxima, maxima, dtype, row.law).any() | out_of_range(lowest, lowest, dtype, row.law).any()


@traced
def _early_bells(row: Row, first: Lanes, blocks: Pointer) -> Bell:
    bells = early_bell_of(row.stream, (row.first_item >> 6) + first + blocks.load(_OPEN))
    stored = Bell(scratch(np.float32, _OPEN), scratch(np.int32, _OPEN))
    stored.first.store(bells.first)
    stored.ringer.store(bells.ringer)
    return stored


@traced
def _bound_items(row: Row, words: Pointer, values: Pointer, bells: Bell, slot: Lanes, out: Pointer) -> None:
    waits = uniform_from_below((words + slot * BLOCK).load(BLOCK))
    rings = lane_numbers(np.int32, BLOCK).equals((bells.ringer + slot).load())
    clocks = where(rings, 0.0, waits) + (bells.first + slot).load()
    (out + slot * BLOCK).store(_key_bounds(values.load(BLOCK), clocks, row.law))


@traced
def _prefetch_block(values: Pointer) -> None:
    for at in range(0, BLOCK, 64 // values.dtype.itemsize):
        (values + at).prefetch()


@traced
def _item_scratch() -> tuple[Pointer, Pointer, Pointer]:
    return scratch(np.uint32, _OPEN * BLOCK), scratch(np.float64, _OPEN * BLOCK), scratch(np.int64, _OPEN * BLOCK)


@traced
def _fold(best: Lanes, bounds: Pointer) -> Lanes:
    return maximum(best, bounds.load(_FOLD))


@traced
def _start_fold(bounds: Pointer) -> Lanes:
    return bounds.load(_FOLD)


@traced
def _ranked(numbers: Lanes, rank: Lanes) -> Lanes:
    return where(rough_ranks(numbers).equals(rank), numbers, -np.inf).reduce(maximum)


@traced
def _reaching(bounds: Pointer, cut: Lanes) -> Lanes:
    return (bounds.load(BLOCK) >= cut).bitmask()


@traced
def _lowest_bit(flags: Lanes) -> Lanes:
    return flags.trailing_zeros()


@helper
def _take_best(bounds: Address, count: int, wanted: int, floor: float, places: Address) -> tuple[int, float]:
    """List the places of roughly the `wanted` best bounds that reach the floor, and strike those bounds out.

    Return how many, and the cut: every bound at or above it was taken. `count` is a multiple of BLOCK.
    The guess is the matching rank among the maxima of _FOLD interleaved samples. A poor one costs only time.
    """
    cut = floor
    if wanted < count:
        stride = (wanted + _FOLD // 2 - 1) // (_FOLD // 2)
        best = _start_fold(bounds)
        for at in range(stride * _FOLD, count, stride * _FOLD):
            best = _fold(best, after(bounds, at))
        if _any_reaching(best, floor, wanted // stride):
            cut = max(floor, _ranked(best, wanted // stride - 1))
    taken = 0
    for at in range(0, count, BLOCK):
        flags = _reaching(after(bounds, at), cut)
        while flags:
            place = at + _lowest_bit(flags)
            places[taken], bounds[place] = place, -np.inf
            taken, flags = taken + 1, flags & (flags - 1)
    return taken, cut


@traced
def _any_reaching(best: Lanes, floor: Lanes, rank: Lanes) -> Lanes:
    return (best >= floor).astype(np.int8).reduce(Lanes.__add__).astype(np.int64) >= rank


@traced
def _carve(space: Pointer, segment: Lanes, k: Lanes) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    blocks = space + segment
    waiting = blocks + segment + WIDTH
    return space, blocks.view(np.int64), waiting.view(np.int64), waiting + k + (_OPEN * BLOCK + WIDTH)


@helper
def _race(row: Row, size: int, k: int, floor: float, space: Address, segment: int, out: Address) -> int:
    """Write the positions of the first k items whose rounded keys reach `floor`, then -1s. Return a status."""
    block_bounds, blocks, waiting, leaders = _carve(space, segment, k)
    last_block, highest, lowest = _block_scratch(row.values)
    words, item_bounds, slots = _item_scratch()
    whole, total = size // BLOCK, (size + BLOCK - 1) // BLOCK
    if whole < total:
        for at in range(BLOCK):
            last_block[at] = row.values[min(whole * BLOCK + at, size - 1)]
    kept = queued = 0
    for first in range(0, total, segment):
        count = min(segment, total - first)
        for group in range(0, count, _SCAN):
            for at in range(min(_SCAN, count - group)):
                block = first + group + at
                values = after(row.values, block * BLOCK) if block < whole else last_block
                lowest = _scan_block(values, after(highest, at), lowest)
            if _bound_blocks(row, first + group, count - group, highest, lowest, after(block_bounds, group)):
                return BAD_VALUE
        padded = (count + BLOCK - 1) // BLOCK * BLOCK
        for at in range(count, padded):
            block_bounds[at] = -np.inf

        block_cut, opened = np.inf, 0
        while block_cut > floor:
            wanted = max(opened, k // 8 + 8)
            chosen, block_cut = _take_best(
                block_bounds, padded, wanted if 2 * wanted < count else padded, floor, blocks
            )
            opened += chosen
            for start in range(0, chosen, _OPEN):
                batch = min(_OPEN, chosen - start)
                bells = _early_bells(row, first, after(blocks, start))
                for slot in range(0, batch, 2):
                    block, other = first + blocks[start + slot], first + blocks[start + min(slot + 1, batch - 1)]
                    _prefetch_block(after(row.values, block * BLOCK))
                    _prefetch_block(after(row.values, other * BLOCK))
                    skipped = row.first_item >> 6
                    draw_words(row.stream, skipped + block, skipped + other, after(words, slot * BLOCK))
                for slot in range(batch):
                    block = first + blocks[start + slot]
                    values = after(row.values, block * BLOCK) if block < whole else last_block
                    _bound_items(row, words, values, bells, slot, item_bounds)
                    if block == whole:
                        for at in range(size % BLOCK, BLOCK):
                            item_bounds[slot * BLOCK + at] = -np.inf

                item_cut, wanted = np.inf, k + 1
                while item_cut > floor:
                    taken, item_cut = _take_best(item_bounds, batch * BLOCK, wanted, floor, slots)
                    for at in range(taken):
                        block = first + blocks[start + (slots[at] >> 6)]
                        waiting[queued + at] = block * BLOCK + (slots[at] & (BLOCK - 1))
                    queued, wanted = queued + taken, 2 * wanted
                    if 2 * queued >= k:
                        kept, queued = offer(row, waiting, queued, leaders, kept, k), 0
                        floor = max(floor, floor_of(leaders, kept, k))
    kept = offer(row, waiting, queued, leaders, kept, k)
    for rank in range(k):
        out[rank] = row.first_item + place_of(leaders, rank) if rank < kept else -1
    return TOO_FEW if kept < k else 0


@kernel
def first_k(
    values: ValueRows, law: Law, streams: Streams, first_item: int, floor: float, space: Floats, out: IntegerRows
) -> int:
    """Race each row, whose items start at `first_item`, a multiple of BLOCK. Return a status."""
    status, segment = 0, int(space[0])
    for index in range(len(values)):
        row = Row(address(values, index), first_item, law, stream_of(streams, index))
        status |= _race(row, values.shape[1], out.shape[1], floor, address(space), segment, address(out, index))
    return status


@traced
def _single_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.float64, _space(1, _SEGMENT)), scratch(np.int64, 1)


@kernel
def first_one(values: ValueRow, is_logits: bool, temperature: float, seed: Word, step: Word) -> int:
    """The winner of a single row, or -1 if it is bad or empty. Scalars make this the cheapest kernel to call."""
    space, out = _single_scratch()
    row = Row(address(values), 0, Law(is_logits, temperature), Stream(seed, seed ^ seed, step))
    return -1 if _race(row, len(values), 1, LOWEST_KEY, space, _SEGMENT, out) else out[0]
