"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and how seeds, rows and steps address it."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Word, Words
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer, branch, broadcast, stack, where
from gumbelmax.kernels.toolkit.tracing import traced

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85
LOW_WORD = 2**32 - 1


class Tag(IntEnum):
    """Keeps the uses of one seed apart. The numbers are part of the sample that a seed gives."""

    ITEM = 0
    BELL = 1
    ALIAS = 2
    ID = 3
    ROOT = 4
    NODE = 5
    TRUNCATED = 6
    STAGE = 7
    BOX = 8
    UNARY = 9
    POSTERIOR = 10
    JUMP = 11


class Stream(NamedTuple):
    """The noise of one row, or of one row in each lane."""

    seed: Any
    row: Any
    step: Any


class Streams(NamedTuple):
    """The noise of a batch: row `r` takes `seeds[r]`, noise row `first_row + r * row_stride` and `steps[r]`.

    A single seed or step serves every row.
    """

    seeds: Words
    first_row: Word
    row_stride: Word
    steps: Words


def philox(counter: tuple[Lanes, Lanes, Lanes, Lanes], key: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Four random words from four counter words and a 64-bit key.

    Words sit in the low halves of uint64 lanes, ready for a widening multiply. The high halves hold junk.
    """
    c0, c1, c2, c3 = counter
    k0, k1 = key, key >> 32
    for _ in range(10):
        p0, p1 = (c0 & LOW_WORD) * MULTIPLIERS[0], (c2 & LOW_WORD) * MULTIPLIERS[1]
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1, (p0 >> 32) ^ c3 ^ k1, p0
        k0, k1 = k0 + KEY_INCREMENTS[0], k1 + KEY_INCREMENTS[1]
    return c0, c1, c2, c3


def random_words(stream: Stream, tag: Tag | Lanes, index: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    index = index.view(np.uint64)
    return philox((index, index >> 32 | tag << 24, stream.row, stream.step), stream.seed)


def joined(high: Lanes, low: Lanes) -> Lanes:
    """Two words as one 64-bit number."""
    return high << 32 | low & LOW_WORD


def _per_row(values: Pointer, count: Lanes, rows: Lanes) -> Lanes:
    if rows.width is None:
        return (values + where(count > 1, rows, 0)).load()
    return branch(
        count > 1,
        lambda: stack([(values + rows[lane]).load() for lane in range(len(rows))]),
        lambda: broadcast(values.load(), rows.width),
    )


@traced
def stream_of(streams: Any, rows: Lanes) -> Stream:
    """The stream of one row of a batch, or of a row in each lane."""
    seed, step = (_per_row(array.start, array.size, rows) for array in (streams.seeds, streams.steps))
    return Stream(seed, streams.first_row + rows.view(np.uint64) * streams.row_stride, step)
