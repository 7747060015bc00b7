"""The two-level clocks: each block of 64 items draws its first bell and who rings it; the others wait longer.

    first  = -log(1 - U) / 64                      U from 52 bits
    ringer = uniform on 0..63
    clock  = first + (0 for the ringer, else -log(1 - V))       V from 32 bits

By memorylessness the clocks are independent Exp(1), and the noise is -log(clock).
"""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.philox import LOW_WORD, Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, FloatRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import close_log, log, whole_to_float
from gumbelmax.kernels.toolkit.lanes import (
    SIDE_BY_SIDE,
    WIDTH,
    Lanes,
    Pointer,
    broadcast,
    lane_numbers,
    scratch,
    shuffle,
    where,
)
from gumbelmax.kernels.toolkit.tracing import address, after, rows_in_lanes, traced

BLOCK = 64
BLOCK_BITS = 6
BELL_BITS, WAIT_BITS = 52, 32
GROUP = WIDTH * BLOCK  # the items whose bells come from one vector call of Philox


class Bell(NamedTuple):
    first: Any
    ringer: Any


def _exponential(bits: Lanes, count: int) -> Lanes:
    # Midpoints are never 0 or 1, so clocks are finite and positive. With at most 52 bits, 1 - U is exact.
    return -log(1.0 - (whole_to_float(bits) + 0.5) * 2.0**-count)


def bell_from_words(words: tuple[Lanes, ...]) -> Bell:
    return Bell(
        _exponential(joined(words[0], words[1]) >> 64 - BELL_BITS, BELL_BITS) * (1 / BLOCK), words[2] & (BLOCK - 1)
    )


@traced
def bell_of(stream: Stream, block: Lanes) -> Bell:
    return bell_from_words(random_words(stream, Tag.BELL, block))


def early_bell_of(stream: Stream, block: Lanes) -> Bell:
    """The bell with a float32 lower bound for its time, up to rounding: the start of the series of -log(1 - U)."""
    words = random_words(stream, Tag.BELL, block)
    u = uniform_from_below(words[0].astype(np.uint32))
    return Bell(u * (1 / BLOCK + u * (1 / 2 / BLOCK + u * (1 / 3 / BLOCK))), words[2].astype(np.int32) & (BLOCK - 1))


def close_exponential(word: Lanes, fraction: Lanes | float = 0.5) -> Lanes:
    """-log(1 - V) in float32, within 2e-6 of itself, where V is `(word + fraction) / 2**32`."""
    word = word.astype(np.uint32)
    rest = ((~word).astype(np.float32) + (1.0 - fraction)) * 2.0**-32
    return -close_log(rest, less_one=(word.astype(np.float32) + fraction) * -(2.0**-32))


@traced
def close_bell_of(stream: Stream, block: Lanes) -> Bell:
    w0, w1, w2, _ = random_words(stream, Tag.BELL, block)
    fraction = ((w1.astype(np.uint32) >> 12).view(np.int32).astype(np.float32) + 0.5) * 2.0**-20
    return Bell(close_exponential(w0, fraction) * (1 / BLOCK), w2.astype(np.int32) & (BLOCK - 1))


def uniform_from_below(word: Lanes) -> Lanes:
    return (word >> 1).view(np.int32).astype(np.float32) * 2.0**-31


@traced
def draw_words(stream: Stream, block: Lanes, other_block: Lanes, out: Pointer) -> None:
    """Write the uint32 words of two blocks in item order."""
    if SIDE_BY_SIDE == 2:
        _store_words(stream, where(lane_numbers(width=2 * WIDTH) < WIDTH, block, other_block), out)
    else:
        _store_words(stream, broadcast(block, WIDTH), out)
        _store_words(stream, broadcast(other_block, WIDTH), out + BLOCK)


def _store_words(stream: Stream, blocks: Lanes, out: Pointer) -> None:
    calls = len(blocks)
    w0, w1, w2, w3 = random_words(stream, Tag.ITEM, blocks * WIDTH + (lane_numbers(width=calls) & (WIDTH - 1)))
    low_halves = [2 * (lane // 2) + lane % 2 * 2 * calls for lane in range(2 * calls)]
    left, right = (shuffle(a.view(np.uint32), b.view(np.uint32), low_halves) for a, b in ((w0, w1), (w2, w3)))
    alternating = (lane // 2 + lane % 2 * calls for lane in range(2 * calls))
    out.store(shuffle(left.view(np.uint64), right.view(np.uint64), alternating).view(np.uint32))


@traced
def noise_from(bell: Bell, position: Lanes, word: Lanes) -> Lanes:
    rings = bell.ringer.equals(position.view(np.uint64) & (BLOCK - 1))
    return -log(bell.first + where(rings, 0.0, _exponential(word & LOW_WORD, WAIT_BITS)))


@traced
def noise_at(stream: Stream, position: Lanes) -> Lanes:
    """The noise of unrelated items, which share no Philox call."""
    w0, w1, w2, w3 = random_words(stream, Tag.ITEM, position >> 2)
    even = (position & 1).equals(0)
    word = where((position & 2).equals(0), where(even, w0, w1), where(even, w2, w3))
    return noise_from(bell_of(stream, position >> BLOCK_BITS), position, word)


def noise_from_bits(bits: Lanes) -> Lanes:
    """The noise of a clock that belongs to no block, from 64 random bits."""
    return -log(_exponential(bits >> 12, 52))


@traced
def noise_of_ids(stream: Stream, hashes: Lanes) -> Lanes:
    """An item known by its id has a clock of its own, wherever it stands. The hash takes the place of the row."""
    hashes = hashes.view(np.uint64)
    w0, w1, _, _ = random_words(Stream(stream.seed, hashes >> 32, stream.step), Tag.ID, hashes & LOW_WORD)
    return noise_from_bits(joined(w0, w1))


@traced
def draw_bells(stream: Stream, start: Lanes) -> tuple[Bell, Pointer]:
    bells = bell_of(stream, (start >> BLOCK_BITS) + lane_numbers())
    firsts, ringers = scratch(np.float64, WIDTH), scratch(np.uint64, WIDTH)
    firsts.store(bells.first)
    ringers.store(bells.ringer)
    return Bell(firsts, ringers), scratch(np.uint32, GROUP)


@traced
def _store_noise(bells: Bell, words: Pointer, at: Lanes, out: Pointer) -> None:
    bell = Bell(*((field + (at >> BLOCK_BITS)).load() for field in bells))
    positions = at + lane_numbers(width=2 * WIDTH)
    (out + at).store(noise_from(bell, positions, (words + at).load(2 * WIDTH).astype(np.uint64)))


@traced
def group_scratch() -> Pointer:
    return scratch(np.float64, GROUP)


@helper
def draw_group(stream: Stream, start: int, count: int, out: Address) -> None:
    """Write the noise of `count` <= GROUP items from `start`, a multiple of BLOCK, in whole vectors."""
    bells, words = draw_bells(stream, start)
    for at in range(0, count, 2 * BLOCK):
        block = (start + at) >> BLOCK_BITS
        draw_words(stream, block, block + 1, after(words, at))
    for at in range(0, count, 2 * WIDTH):
        _store_noise(bells, words, at, out)


@traced
def _store_four(stream: Stream, bell: Bell, item: Lanes, columns: Pointer) -> None:
    for offset, word in enumerate(random_words(stream, Tag.ITEM, item >> 2)):
        (columns + (item + offset) * WIDTH).store(noise_from(bell, item + offset, word))


@kernel
def fill_short_rows(out: FloatRows, streams: Streams) -> None:
    """`fill_noise` for rows of at most BLOCK items, one in each lane."""
    (rows, size), columns = out.shape, group_scratch()
    for first in range(0, rows, WIDTH):
        stream = stream_of(streams, rows_in_lanes(first, rows))
        bell = bell_of(stream, 0)
        for item in range(0, size, 4):
            _store_four(stream, bell, item, columns)
        for lane in range(min(WIDTH, rows - first)):
            for item in range(size):
                address(out, first + lane)[item] = columns[item * WIDTH + lane]


@kernel
def fill_noise(out: FloatRows, streams: Streams, first_item: int) -> None:
    """Write the noise of each row's items from `first_item`, a multiple of BLOCK."""
    rows, size = out.shape
    noise = group_scratch()
    for row in range(rows):
        stream, target = stream_of(streams, row), address(out, row)
        for start in range(0, size, GROUP):
            count = min(GROUP, size - start)
            draw_group(stream, first_item + start, count, noise)
            for at in range(count):
                target[start + at] = noise[at]
