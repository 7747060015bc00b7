"""One pass that finds which items can be among the first k of their groups."""

from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, GROUP, draw_group, group_scratch, noise_of_ids
from gumbelmax.kernels.keys import key_of
from gumbelmax.kernels.philox import Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import Floats, Integers, ValueRow, kernel
from gumbelmax.kernels.toolkit.heaps import replace_least
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, scratch
from gumbelmax.kernels.toolkit.tracing import address, after, load, load_part, lowest_bit, prefetch, store, traced
from gumbelmax.kernels.values import Law, has_bad_value

_CACHED_GROUPS = 2**15


class Heaps(NamedTuple):
    """For each group, a min-heap of its k best rounded keys so far, and the least of them: its floor."""

    floors: Floats
    starts: Integers  # where the heap lies in `keys`; -1 for a group of at most k items, which needs none
    keys: Floats


@kernel
def survey(codes: Integers, counts: Integers, firsts: Integers) -> None:
    """Count each group's items, and note where it first appears."""
    tally, first = address(counts), address(firsts)
    for at in range(len(codes) - 1, -1, -1):
        code = address(codes)[at]
        tally[code], first[code] = tally[code] + 1, at


@traced
def _offsets_scratch() -> Pointer:
    return scratch(np.int64, WIDTH)


@traced
def _reaching(keys: Lanes, floors: Pointer, codes: Pointer) -> Lanes:
    return (keys >= floors.gather(codes)).bitmask()


@kernel
def sift(
    values: ValueRow,
    law: Law,
    streams: Streams,
    first_item: int,
    hashes: Integers,
    codes: Integers,
    k: int,
    heaps: Heaps,
    places: Integers,
    found: Floats,
) -> int:
    """List, in order, the places of the items whose rounded keys reach their groups' final floors.

    Return how many, or -1 at a bad value. Noise comes from `hashes`, or if there are none from the positions that
    start at `first_item`. Without `codes` there is one group. `found` is scratch for one key an item.
    """
    size, stream, count = len(values), stream_of(streams, 0), 0
    keys, groups, floors = group_scratch(), _offsets_scratch(), address(heaps.floors)
    for lane in range(WIDTH):
        groups[lane] = 0
    start = 0
    while start < size:
        skipped = (first_item + start) % BLOCK
        length = min(size - start, GROUP - BLOCK - skipped)
        tile = after(keys, skipped)
        if law.temperature == 0:
            for at in range(GROUP):
                keys[at] = 0.0
        elif not len(hashes):
            draw_group(stream, first_item + start - skipped, skipped + length, keys)
        if len(heaps.floors) > _CACHED_GROUPS:
            for at in range(start, start + length):
                prefetch(address(heaps.floors, codes[at]))
                prefetch(address(heaps.keys, heaps.starts[codes[at]]))
        for at in range(0, length, WIDTH):
            some = load_part(address(values, start + at), length - at)
            if has_bad_value(some, law):
                return -1
            if len(hashes):
                store(tile, at, noise_of_ids(stream, load_part(address(hashes, start + at), length - at)))
            store(tile, at, key_of(some, load(tile, at), law).rounded)
        for at in range(0, length, WIDTH):
            if len(codes):
                store(groups, 0, load_part(address(codes, start + at), length - at))
            flags = _reaching(load(tile, at), floors, groups) & (1 << min(WIDTH, length - at)) - 1
            while flags:
                lane, flags = lowest_bit(flags), flags & (flags - 1)
                group, key = groups[lane], tile[at + lane]
                places[count], found[count], count = start + at + lane, key, count + 1
                if heaps.starts[group] >= 0 and key > floors[group]:
                    floors[group] = replace_least(address(heaps.keys, heaps.starts[group]), k, key)
        start += length
    kept = 0
    for at in range(count):
        place = places[kept] = places[at]
        kept += found[at] >= floors[codes[place] if len(codes) else 0]
    return kept
