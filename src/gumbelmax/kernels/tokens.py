"""One token from each row after top-k, top-p and min-p, with no sort.

Each filter keeps the tokens at or above some logit, so the answer is the first clock to ring above a cut. Top-k's and
min-p's cuts follow from the block maxima. Top-p's is never found: the winner is kept if the tokens above it hold less
than p of the mass, and otherwise the race is run again among those. That takes about 1 + log(1 / p) races.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.bounds import Blocks, as_blocks, block_scratch, bound_blocks, values_of
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.leaders import Row, leaders_space, offer, place_of
from gumbelmax.kernels.philox import Streams, stream_of
from gumbelmax.kernels.screened import claim_rows, winner_of
from gumbelmax.kernels.toolkit.compiling import Address, FloatRows, Floats, Integers, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import ROUGH_LOG_OVER, ROUGH_LOG_UNDER, exp, log, rough_exp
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
from gumbelmax.kernels.toolkit.tracing import (
    above,
    address,
    after,
    at_least,
    each_lane,
    larger,
    largest,
    load,
    lowest_bit,
    smallest,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.values import Law, widened

TEMPERATURE, TOP_K, TOP_P, MIN_P = range(4)  # the columns of a row's settings
SETTINGS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}  # with the value that turns each off
LEAST_MIN_P = sys.float_info.min  # below it, min-p is off

# A token's mass is its weight, with the heaviest as 2**40, rounded down: integers add up the same in any order.
MASS_BITS = 40
MAX_VOCABULARY = 2 ** (62 - MASS_BITS)
_RACED_SINGLY = 256  # tokens that are cheaper to race one by one than to screen
_WEIGHTLESS = -28.0  # a log-weight with no mass
_ROUGHNESS = math.exp(ROUGH_LOG_UNDER + 10 * ROUGH_LOG_OVER)


class Masses(NamedTuple):
    """Weighs the tokens from `least` up, and apart those above `pivot`."""

    top: Any
    coldness: Any
    least: Any
    pivot: Any


@traced
def _logits(blocks: Blocks, block: Lanes) -> Lanes:
    present = lane_numbers(width=BLOCK) < blocks.size - block * BLOCK
    return where(present, widened(values_of(blocks, block).load(BLOCK)).astype(np.float64), -np.inf)


@traced
def _logit_at(values: Pointer, item: Lanes) -> Lanes:
    return widened((values + item).load()).astype(np.float64)


@traced
def _log(number: Lanes) -> Lanes:
    return log(number)


@traced
def _just_above(number: Lanes) -> Lanes:
    """The next float64 that is not subnormal, so that no CPU mode can mistake it for `number`."""
    bits = number.view(np.int64)
    following = where(bits < 0, bits - 1, bits + 1).view(np.float64)
    return where(maximum(number, -number) < 2.0**-1021, 2.0**-1021, following)


def _split(masses: Lanes, logits: Lanes, limits: Masses, sums: tuple[Lanes, Lanes]) -> tuple[Lanes, ...]:
    parts = where(logits > limits.pivot, masses, 0), where(logits >= limits.least, masses, 0)
    return tuple(s + part.reduce(Lanes.__add__, WIDTH).astype(s.dtype) for s, part in zip(sums, parts, strict=True))


@traced
def _add_exact(logits: Lanes, limits: Masses, sums: tuple[Lanes, Lanes]) -> tuple[Lanes, ...]:
    masses = (exp((logits - limits.top) * limits.coldness) * 2.0**MASS_BITS).astype(np.int64)
    return _split(masses, logits, limits, sums)


@traced
def _add_rough(logits: Lanes, limits: Masses, sums: tuple[Lanes, Lanes]) -> tuple[Lanes, ...]:
    masses = rough_exp(maximum((logits - limits.top) * limits.coldness, -80.0).astype(np.float32))
    return _split(masses, logits, limits, sums)


@traced
def _no_mass() -> tuple[Lanes, Lanes]:
    return (constant([0] * WIDTH, np.int64),) * 2


@helper
def _in_nucleus(blocks: Blocks, maxima: Address, limits: Masses, top_p: float) -> bool:
    """Whether the tokens above the pivot have less than `top_p` of the mass. Rough weights usually settle it."""
    lightest = max(limits.least, limits.top + 2 * _WEIGHTLESS / limits.coldness)
    rough = each_lane(0.0), each_lane(0.0)
    for block in range(blocks.total):
        if maxima[block] >= lightest:
            rough = _add_rough(_logits(blocks, block), limits, rough)
    higher, total = summed(rough[0]), summed(rough[1])
    # The test is `higher * (1 - p) < (total - higher) * p`, with room for the rounding of masses and of these sums.
    left, right, room = higher * (1 - top_p), (total - higher) * top_p, blocks.size * 2.0**-MASS_BITS + total * 1e-6
    if left * _ROUGHNESS + room < right or right * _ROUGHNESS + room < left:
        return left < right
    exact = _no_mass()
    for block in range(blocks.total):
        if maxima[block] >= lightest:
            exact = _add_exact(_logits(blocks, block), limits, exact)
    return summed(exact[0]) < top_p * summed(exact[1])


@traced
def _start_split(low: Lanes, high: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    return constant([0] * WIDTH, np.int64), each_lane(high), each_lane(low)


@traced
def _add_to_split(split: tuple[Lanes, Lanes, Lanes], numbers: Lanes, middle: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """In each lane: how many numbers reach the middle, the least that does, and the largest that does not."""
    (count, least, most), reach = split, numbers >= middle
    return (
        where(reach, count + 1, count),
        minimum(where(reach, numbers, np.inf), least),
        maximum(where(reach, -np.inf, numbers), most),
    )


@helper
def _kth_largest(numbers: Address, count: int, k: int, low: float, high: float) -> float:
    """Bisect between two values that enclose it. The ends move to values that occur, so a few passes do.

    Numbers are padded with -inf to a multiple of WIDTH. With fewer than k above `low`, that is the answer.
    """
    while low < high:
        middle = LOWEST_KEY if low == -np.inf else min(low * 0.5 + high * 0.5, high)
        split = _start_split(low, high)
        for at in range(0, count, WIDTH):
            split = _add_to_split(split, load(numbers, at), middle if middle > low else high)
        reached = summed(split[0])
        if reached < k:
            high = largest(split[2])
        else:
            low = smallest(split[1])
            high = high if reached > k else low
    return low


@helper
def _top_k_cut(blocks: Blocks, maxima: Address, top: float, k: int, space: Address) -> float:
    """The k-th largest block maximum is a floor for it, so only the fewer than k blocks above that are read."""
    floor, count = _kth_largest(maxima, blocks.total, k, -np.inf, top), 0
    for start in range(0, blocks.total, WIDTH):
        higher = above(load(maxima, start), floor)
        while higher:
            block, higher = start + lowest_bit(higher), higher & (higher - 1)
            flags, values = above(_logits(blocks, block), floor), values_of(blocks, block)
            while flags:
                space[count], count, flags = _logit_at(values, lowest_bit(flags)), count + 1, flags & (flags - 1)
    store(space, count, each_lane(-np.inf))
    return max(LOWEST_KEY, _kth_largest(space, count, k, floor, top))


@traced
def _few_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.int64, _RACED_SINGLY + BLOCK + WIDTH), scratch(np.float64, leaders_space(1))


@helper
def _winner_of_few(blocks: Blocks, maxima: Address, row: Row) -> int:
    """Race the tokens from `row.least` up without reading the rest again; -1 if there are none or too many."""
    places, leaders = _few_scratch()
    count = 0
    for start in range(0, blocks.total, WIDTH):
        reached = at_least(load(maxima, start), row.least)
        while reached:
            block, reached = start + lowest_bit(reached), reached & (reached - 1)
            flags = at_least(_logits(blocks, block), row.least)
            while flags:
                places[count], count, flags = block * BLOCK + lowest_bit(flags), count + 1, flags & (flags - 1)
            if count > _RACED_SINGLY:
                return -1
    return place_of(leaders, 0) if offer(row, places, count, leaders, 0, 1) else -1


@helper
def _token(frozen: Row, size: int, settings: Address, space: Address) -> int:
    """`frozen` is the row at temperature 0, where a block's bound is its maximum."""
    temperature, top_k, top_p, least = settings[TEMPERATURE], int(settings[TOP_K]), settings[TOP_P], LOWEST_KEY
    blocks = as_blocks(frozen, size, block_scratch(frozen.values))
    top, cut = -np.inf, least
    if temperature > 0 and (top_k or top_p < 1 or settings[MIN_P] >= LEAST_MIN_P):
        if not bound_blocks(blocks, 0, blocks.total, space):
            return -1
        tops = each_lane(top)
        for at in range(0, blocks.total, WIDTH):
            tops = larger(tops, load(space, at))
        top = largest(tops)
        if top_k:
            cut = least = _top_k_cut(blocks, space, top, top_k, after(space, blocks.total + BLOCK))
        if settings[MIN_P] >= LEAST_MIN_P:
            drop = temperature * _log(settings[MIN_P])
            rounded = top + drop  # beside a huge logit, it may have been rounded down
            cut = max(cut, min(top, _just_above(rounded)) if rounded - top < drop else rounded)
    while True:
        row = Row(frozen.values, 0, Law(True, temperature), frozen.stream, cut)
        winner = _winner_of_few(blocks, space, row) if top > -np.inf and cut > LOWEST_KEY else -1
        if winner < 0:
            winner = winner_of(row, size)
        if winner < 0 or top_p == 1 or temperature == 0:
            return winner
        logit = _logit_at(frozen.values, winner)
        if logit == top or _in_nucleus(blocks, space, Masses(top, 1 / temperature, least, logit), top_p):
            return winner
        cut = min(top, _just_above(logit))


def workspace(size: int, largest_k: int) -> Floats:
    return np.empty(size // BLOCK + 3 * BLOCK + min(size, largest_k * BLOCK))


@kernel
def draw_tokens(
    logits: ValueRows, settings: FloatRows, streams: Streams, space: Floats, next_row: Integers, out: Integers
) -> bool:
    """Draw for the rows from `next_row[0]`, which threads may share. Return False if one is bad or empty."""
    rows, size = logits.shape
    while True:
        start, stop = claim_rows(address(next_row), rows, size)
        if start >= stop:
            return True
        for index in range(start, stop):
            frozen = Row(address(logits, index), 0, Law(True, 0.0), stream_of(streams, index), LOWEST_KEY)
            out[index] = _token(frozen, size, address(settings, index if len(settings) > 1 else 0), address(space))
            if out[index] < 0:
                return False
