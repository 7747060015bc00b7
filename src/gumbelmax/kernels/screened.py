"""The first k of a row, drawing only the noise that can matter.

Blocks are opened, and then their items offered, best bounds first, until no bound reaches the floor: the k-th key so
far. With small k few blocks open (the sparse path); as k grows they all do (the dense path), in the same loop.
"""

import numpy as np

from gumbelmax.kernels.bounds import as_blocks, block_scratch, bound_blocks, bound_items
from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS, GROUP, noise_at
from gumbelmax.kernels.keys import LOWEST_KEY, key_of
from gumbelmax.kernels.leaders import Row, floor_of, leaders_space, offer, place_of, rough_ranks
from gumbelmax.kernels.philox import Stream, Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import (
    Address,
    Floats,
    IntegerRows,
    Integers,
    ValueRow,
    ValueRows,
    Word,
    helper,
    kernel,
)
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, maximum, scratch, where
from gumbelmax.kernels.toolkit.tracing import address, after, claim, load_part, lowest_bit, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, has_bad_value

_SEGMENT = 2048  # the fewest blocks bounded at a time; their values are still cached when they are opened
_FOLD = 32
FEW = 128  # winners, whose workspace fits on the stack
_CLAIMED_ITEMS = 2**15  # a thread claims rows of about this many items at a time


def _space(k: int, segment: int) -> int:
    return 2 * segment + (k + GROUP + 2 * WIDTH) + leaders_space(k)


def workspace(k: int, size: int, floor: float) -> tuple[Floats, int]:
    """One thread's space for rows of `size` items, and the blocks in a segment."""
    # Without a floor, segments grow with k, or a steeply rising row would replace all k leaders too often.
    longest = _SEGMENT * (1 + 2 * k // _SEGMENT) if floor == LOWEST_KEY else _SEGMENT // 2
    segment = min(longest, BLOCK * (1 + size // BLOCK**2))
    return np.empty(_space(k, segment)), segment


@traced
def _carve(space: Pointer, segment: Lanes, k: Lanes) -> tuple[Pointer, ...]:
    chosen = space + segment
    waiting = chosen + segment + WIDTH
    leaders = waiting + k + (GROUP + WIDTH)
    items = scratch(np.float64, GROUP), scratch(np.int64, GROUP)
    return space, chosen.view(np.int64), *items, waiting.view(np.int64), leaders


@traced
def _start_fold(bounds: Pointer) -> Lanes:
    return bounds.load(_FOLD)


@traced
def _fold(best: Lanes, bounds: Pointer) -> Lanes:
    return maximum(best, bounds.load(_FOLD))


@traced
def _count_reaching(best: Lanes, floor: Lanes) -> Lanes:
    return (best >= floor).astype(np.int8).reduce(Lanes.__add__).astype(np.int64)


@traced
def _ranked(numbers: Lanes, rank: Lanes) -> Lanes:
    gaps = (numbers - numbers.reduce(maximum)).astype(np.float32)  # half as wide, they rank twice as fast
    return where(rough_ranks(gaps).equals(rank), numbers, -np.inf).reduce(maximum)


@traced
def _reaching(bounds: Pointer, cut: Lanes) -> Lanes:
    return (bounds.load(BLOCK) >= cut).bitmask()


@helper
def _take_best(bounds: Address, count: int, wanted: int, floor: float, places: Address) -> tuple[int, float]:
    """List the places of roughly the `wanted` best bounds that reach the floor, and strike those bounds out.

    Return how many, and the cut: every bound at or above it was taken. Bounds are padded to a multiple of BLOCK.
    The cut is the matching rank among the maxima of _FOLD interleaved samples. A poor one costs only time.
    """
    cut = floor
    if 2 * wanted < count:
        stride = (wanted + _FOLD // 2 - 1) // (_FOLD // 2)
        best = _start_fold(bounds)
        for at in range(stride * _FOLD, count, stride * _FOLD):
            best = _fold(best, after(bounds, at))
        reaching = _count_reaching(best, floor)
        if reaching > wanted // stride:
            cut = max(floor, _ranked(best, wanted // stride - 1))
        elif stride == 1 and not reaching:
            return 0, floor
    taken = 0
    for at in range(0, count, BLOCK):
        flags = _reaching(after(bounds, at), cut)
        while flags:
            place = at + lowest_bit(flags)
            places[taken], bounds[place] = place, -np.inf
            taken, flags = taken + 1, flags & (flags - 1)
    return taken, cut


@helper
def _race(row: Row, size: int, k: int, floor: float, space: Address, segment: int, out: Address) -> int:
    """Write the positions of the first k items whose rounded keys reach `floor`, then -1s. Return a status.

    A caller who gives a floor above LOWEST_KEY gets them in any order, perhaps with some that fall just short.
    """
    only_collect = floor > LOWEST_KEY
    block_bounds, chosen, item_bounds, slots, waiting, leaders = _carve(space, segment, k)
    blocks = as_blocks(row, size, block_scratch(row.values))
    kept = queued = 0
    for first in range(0, blocks.total, segment):
        count = min(segment, blocks.total - first)
        if not bound_blocks(blocks, first, count, block_bounds):
            return BAD_VALUE
        block_cut, blocks_wanted = np.inf, max(min(4 + 2 * k, 12), k // 8)
        while block_cut > floor:
            opening, block_cut = _take_best(block_bounds, count, blocks_wanted, floor, chosen)
            blocks_wanted *= 3
            for start in range(0, opening, WIDTH):
                opened = min(WIDTH, opening - start)
                bound_items(blocks, first, after(chosen, start), opened, item_bounds)
                item_cut, items_wanted = np.inf, k + 1
                while item_cut > floor:
                    taken, item_cut = _take_best(item_bounds, opened * BLOCK, items_wanted, floor, slots)
                    for at in range(taken):
                        block = first + chosen[start + (slots[at] >> BLOCK_BITS)]
                        waiting[queued + at] = block * BLOCK + slots[at] % BLOCK
                    queued, items_wanted = queued + taken, 2 * items_wanted
                    if queued > (k if only_collect and not kept else (k - 1) // 2):
                        kept, queued = offer(row, waiting, queued, leaders, kept, k), 0
                        floor = max(floor, floor_of(leaders, kept, k))
    if only_collect and not kept:
        for at in range(k):
            out[at] = row.first_item + waiting[at] if at < queued else -1
        return 0
    kept = offer(row, waiting, queued, leaders, kept, k)
    for rank in range(k):
        out[rank] = row.first_item + place_of(leaders, rank) if rank < kept else -1
    return TOO_FEW if kept < k else 0


@helper
def claim_rows(next_row: Address, rows: int, size: int) -> tuple[int, int]:
    """The next few rows for this thread; none once all are taken."""
    at_once = 1 + _CLAIMED_ITEMS // (size + GROUP)
    start = claim(next_row, at_once)
    return start, min(start + at_once, rows)


@kernel
def first_k(
    values: ValueRows,
    law: Law,
    streams: Streams,
    first_item: int,
    floor: float,
    space: Floats,
    segment: int,
    next_row: Integers,
    out: IntegerRows,
) -> int:
    """Race the rows from `next_row[0]`, whose items start at `first_item`, a multiple of BLOCK. Return a status.

    Threads that share `next_row` share the rows out among themselves.
    """
    rows, size = values.shape
    status = 0
    while True:
        start, stop = claim_rows(address(next_row), rows, size)
        if start >= stop:
            return status
        for index in range(start, stop):
            row = Row(address(values, index), first_item, law, stream_of(streams, index), LOWEST_KEY)
            status |= _race(row, size, out.shape[1], floor, address(space), segment, address(out, index))


@traced
def _stack_space() -> tuple[Pointer, Pointer]:
    return scratch(np.float64, _space(FEW, _SEGMENT)), scratch(np.int64, 1)


@helper
def winner_of(row: Row, size: int) -> int:
    """The first item of a row, or -1 if it has a bad value or nothing to draw."""
    space, out = _stack_space()
    return -1 if _race(row, size, 1, LOWEST_KEY, space, _SEGMENT, out) else out[0]


@kernel
def first_few(
    values: ValueRow, size: int, is_logits: bool, temperature: float, seed: Word, step: Word, k: int, out: Integers
) -> int:
    """`first_k` for k <= FEW, on rows that lie end to end. Scalars make this the cheapest kernel to call."""
    space, status = _stack_space()[0], 0
    for index in range(len(values) // size):
        stream = Stream(seed, np.uint64(index), step)
        row = Row(address(values, index * size), 0, Law(is_logits, temperature), stream, LOWEST_KEY)
        status |= _race(row, size, k, LOWEST_KEY, space, _SEGMENT, address(out, index * k))
    return status


@traced
def _any_key_reaches(values: Lanes, count: Lanes, first: Lanes, law: Law, stream: Stream, floor: Lanes) -> Lanes:
    reaches = key_of(values, noise_at(stream, first + lane_numbers()), law).rounded >= floor
    return has_bad_value(values, law) | (reaches & (lane_numbers() < count)).any()


@kernel
def may_enter(values: ValueRow, law: Law, seed: Word, shard: Word, step: Word, first_item: int, floor: float) -> bool:
    """False only if a stream's chunk is valid, and none of its keys reaches `floor`, which is above LOWEST_KEY."""
    stream, head = Stream(seed, shard, step), min(len(values), -first_item % BLOCK)
    for at in range(0, head, WIDTH):
        if _any_key_reaches(load_part(address(values, at), head - at), head - at, first_item + at, law, stream, floor):
            return True
    if head == len(values):
        return False
    (space, out), row = _stack_space(), Row(address(values, head), first_item + head, law, stream, LOWEST_KEY)
    return _race(row, len(values) - head, 1, floor, space, _SEGMENT, out) != 0 or out[0] >= 0
