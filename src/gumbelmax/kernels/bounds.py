"""Upper bounds on keys: one for each block, from its maximum and its bell, and one for each item of an opened block.

No key in a block exceeds `max logit - temperature * log(first bell)`, and no item's key exceeds
`logit - temperature * log(first bell + V)`. Each bound is the float64 sum of a bound on each term. Rounding is
monotonic, so it is never below the rounded key, whatever the size of the logits.
"""

from operator import or_
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS, Bell, draw_words, early_bell_of, uniform_from_below
from gumbelmax.kernels.leaders import Row
from gumbelmax.kernels.philox import Stream
from gumbelmax.kernels.toolkit.compiling import Address, helper
from gumbelmax.kernels.toolkit.elementary import ROUGH_LOG_OVER, rough_log
from gumbelmax.kernels.toolkit.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    branch,
    constant,
    either_is_nan,
    lane_numbers,
    maximum,
    minimum,
    reduce_each,
    scratch,
    where,
)
from gumbelmax.kernels.toolkit.tracing import after, load, store, traced
from gumbelmax.kernels.values import from_ordinal, logits_from_above, out_of_range, to_ordinal

_CACHE_LINE = 64
_READ_AHEAD = 8192  # bytes: memory keeps arriving while Philox runs. 1,024 was 1.3x slower, 16,384 no faster.


class Blocks(NamedTuple):
    """A row as blocks. A partial last block is read from a copy, filled up with its last value."""

    row: Any
    size: Any
    total: Any  # blocks, the partial one included
    last: Any


@traced
def block_scratch(values: Pointer) -> Pointer:
    return scratch(values.dtype, BLOCK)


@helper
def as_blocks(row: Row, size: int, last: Address) -> Blocks:
    """`last` is the caller's `block_scratch`."""
    if size % BLOCK:
        for at in range(BLOCK):
            last[at] = row.values[min(size - size % BLOCK + at, size - 1)]
    return Blocks(row, size, (size + BLOCK - 1) // BLOCK, last)


@traced
def values_of(blocks: Blocks, block: Lanes) -> Pointer:
    return (blocks.row.values + block * BLOCK).unless(block.equals(blocks.size >> BLOCK_BITS), blocks.last)


@traced
def _prefetch(blocks: Blocks, block: Lanes, ahead: Lanes) -> None:
    start = (blocks.row.values + block * BLOCK).view(np.uint8) + ahead
    for line in range(0, BLOCK * blocks.row.values.dtype.itemsize, _CACHE_LINE):
        (start + line).prefetch()


def _noise_from_above(early_clocks: Lanes) -> Lanes:
    # The margin also covers the few float32 roundings in the clocks' bounds, each 6e-8 of the clock.
    return (ROUGH_LOG_OVER - rough_log(early_clocks)).astype(np.float64)


@traced
def key_bounds(values: Lanes, noise: Lanes, row: Row) -> Lanes:
    """From upper bounds on the noise."""
    logits = logits_from_above(values, row.law)
    return where(logits >= row.least, logits + noise * row.law.temperature, -np.inf)


@traced
def _start_scan(values: Pointer) -> tuple[Pointer, Lanes]:
    lowest = to_ordinal(constant([0] * WIDTH, values.dtype))
    return scratch(lowest.dtype, WIDTH * WIDTH), lowest


@traced
def _scan(block: Pointer, law: Any, highest: Pointer, lowest: Lanes) -> Lanes:
    """Store WIDTH ordinals whose largest is the block's. Return `lowest`, lowered if a value may be bad."""
    values = block.load(BLOCK)

    def by_ordinals() -> Lanes:
        ordinals = to_ordinal(values)
        highest.store(ordinals.reduce(maximum, WIDTH))
        return minimum(lowest, ordinals.reduce(minimum, WIDTH))

    def by_floats() -> Lanes:  # half the instructions, but blind to a weight's sign, and to flushed subnormals
        highest.store(to_ordinal(values.reduce(maximum, WIDTH)))
        has_nan = either_is_nan(values[: BLOCK // 2], values[BLOCK // 2 :]).reduce(or_, WIDTH)
        return where(has_nan, np.iinfo(lowest.dtype).min, lowest)

    return branch(law.is_logits, by_floats, by_ordinals) if values.dtype.kind == "f" else by_ordinals()


@traced
def _bound_group(row: Row, first: Lanes, count: Lanes, highest: Pointer, out: Pointer) -> Lanes:
    """Bound WIDTH blocks, of which `count` exist. Return their largest ordinals."""
    present = lane_numbers() < count
    maxima = where(present, reduce_each([(highest + at * WIDTH).load(WIDTH) for at in range(WIDTH)], maximum), 0)
    bells = branch(
        row.law.temperature > 0,
        lambda: early_bell_of(row.stream, (row.first_item >> BLOCK_BITS) + first + lane_numbers()).first,
        lambda: constant([1.0] * WIDTH, np.float32),
    )
    out.store(
        where(present, key_bounds(from_ordinal(maxima, row.values.dtype), _noise_from_above(bells), row), -np.inf)
    )
    return maxima


@traced
def _has_bad_value(row: Row, lowest: Lanes, highest: Lanes) -> Lanes:
    return out_of_range(lowest, highest, row.values.dtype, row.law).any()


@helper
def bound_blocks(blocks: Blocks, first: int, count: int, out: Address) -> bool:
    """Bound `count` blocks from `first`, then write -inf up to a multiple of BLOCK. Return False at a bad value."""
    row = blocks.row
    highest, lowest = _start_scan(row.values)
    for group in range(0, count, WIDTH):
        for at in range(min(WIDTH, count - group)):
            _prefetch(blocks, first + group + at, _READ_AHEAD)
            lowest = _scan(values_of(blocks, first + group + at), row.law, after(highest, at * WIDTH), lowest)
        if _has_bad_value(row, lowest, _bound_group(row, first + group, count - group, highest, after(out, group))):
            return False
    for at in range(count, count + (-count) % BLOCK):
        out[at] = -np.inf
    return True


@traced
def _start_opening(stream: Stream, first: Lanes, offsets: Lanes) -> tuple[Bell, Pointer]:
    bells = early_bell_of(stream, first + offsets)
    stored = Bell(scratch(np.float32, WIDTH), scratch(np.int32, WIDTH))
    stored.first.store(bells.first)
    stored.ringer.store(bells.ringer)
    return stored, scratch(np.uint32, WIDTH * BLOCK)


@traced
def _opened_noise(words: Pointer, bells: Bell, slot: Lanes) -> Lanes:
    rings = lane_numbers(np.int32, BLOCK).equals((bells.ringer + slot).load())
    waits = where(rings, 0.0, uniform_from_below((words + slot * BLOCK).load(BLOCK)))
    return _noise_from_above(waits + (bells.first + slot).load())


@traced
def _bound_opened(values: Pointer, row: Row, words: Pointer, bells: Bell, slot: Lanes, out: Pointer) -> None:
    (out + slot * BLOCK).store(key_bounds(values.load(BLOCK), _opened_noise(words, bells, slot), row))


@traced
def _successive() -> Lanes:
    return lane_numbers()


@helper
def bound_noise(stream: Stream, first: int, out: Address) -> None:
    """Write upper bounds on the noise of the items of WIDTH blocks from `first`."""
    bells, words = _start_opening(stream, first, _successive())
    for slot in range(0, WIDTH, 2):
        draw_words(stream, first + slot, first + slot + 1, after(words, slot * BLOCK))
    for slot in range(WIDTH):
        store(out, slot * BLOCK, _opened_noise(words, bells, slot))


@helper
def bound_items(blocks: Blocks, first: int, chosen: Address, count: int, out: Address) -> None:
    """Bound every item of `count` <= WIDTH blocks, whose numbers count from `first`."""
    row = blocks.row
    skipped = row.first_item >> BLOCK_BITS
    bells, words = _start_opening(row.stream, skipped + first, load(chosen, 0))
    for slot in range(0, count, 2):
        block, other = first + chosen[slot], first + chosen[min(slot + 1, count - 1)]
        _prefetch(blocks, block, 0)
        _prefetch(blocks, other, 0)
        draw_words(row.stream, skipped + block, skipped + other, after(words, slot * BLOCK))
    for slot in range(count):
        block = first + chosen[slot]
        _bound_opened(values_of(blocks, block), row, words, bells, slot, out)
        for at in range(min(BLOCK, blocks.size - block * BLOCK), BLOCK):
            out[slot * BLOCK + at] = -np.inf
