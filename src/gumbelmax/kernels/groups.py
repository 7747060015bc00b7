"""Find which items can be among the first k of their groups, and put them in order."""

from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.bounds import bound_noise, key_bounds
from gumbelmax.kernels.clocks import BLOCK, GROUP, noise_at, noise_of_ids
from gumbelmax.kernels.keys import LOWEST_KEY, key_of
from gumbelmax.kernels.leaders import Row
from gumbelmax.kernels.philox import Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import Floats, IntegerRows, Integers, ValueRow, kernel
from gumbelmax.kernels.toolkit.heaps import replace_least
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, branch, scratch
from gumbelmax.kernels.toolkit.tracing import (
    Array,
    address,
    after,
    load,
    load_part,
    lowest_bit,
    prefetch,
    store,
    store_part,
    traced,
)
from gumbelmax.kernels.values import Law, has_bad_value

_CACHED_GROUPS = 2**15


class Heaps(NamedTuple):
    """For each group, a min-heap of its k best rounded keys so far, and the least of them: its floor.

    For k = 1 the floors are all, and `starts` and `keys` may be empty.
    """

    floors: Floats
    starts: Integers  # where the heap lies in `keys`; -1 for a group of at most k items, which needs none
    keys: Floats
    firsts: Integers  # as from `survey`


@kernel
def survey(codes: Integers, counts: Integers, firsts: Integers) -> None:
    """Count each group's items, and note where it first appears."""
    tally, first = address(counts), address(firsts)
    for at in range(len(codes) - 1, -1, -1):
        code = address(codes)[at]
        tally[code], first[code] = tally[code] + 1, at


@traced
def _scratch() -> tuple[Pointer, ...]:
    return scratch(np.float64, GROUP + WIDTH), scratch(np.int64, WIDTH), scratch(np.int64, GROUP + WIDTH)


@traced
def _reaching(bounds: Lanes, floors: Pointer, codes: Pointer) -> Lanes:
    return (bounds >= floors.gather(codes)).bitmask()


@traced
def _rounded_keys(row: Row, hashes: Array, places: Pointer) -> Lanes:
    noise = branch(
        hashes.size > 0,
        lambda: noise_of_ids(row.stream, hashes.start.gather(places)),
        lambda: noise_at(row.stream, places.load(WIDTH) + row.first_item),
    )
    return key_of(row.values.gather(places), noise, row.law).rounded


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
    start at `first_item`. Without `codes` there is one group. With them, floors start at -inf, and each group's first
    item is listed too, even if it is masked. `found` is scratch for one key an item.
    """
    row = Row(address(values), first_item, law, stream_of(streams, 0), LOWEST_KEY)
    (noises, groups, passed), floors = _scratch(), address(heaps.floors)
    for at in range(GROUP + WIDTH):
        noises[at] = groups[at % WIDTH] = 0
    start = count = 0
    while start < len(values):
        skipped = (first_item + start) % BLOCK
        length, waiting = min(len(values) - start, GROUP - skipped), 0
        if law.temperature > 0 and not len(hashes):
            bound_noise(row.stream, (first_item + start) // BLOCK, noises)
        if len(heaps.floors) > _CACHED_GROUPS:
            for at in range(start, start + length):
                prefetch(address(heaps.floors, codes[at]))
                if k > 1:
                    prefetch(address(heaps.keys, heaps.starts[codes[at]]))
        for at in range(0, length, WIDTH):
            some, noise = load_part(address(values, start + at), length - at), load(noises, skipped + at)
            if has_bad_value(some, law):
                return -1
            if len(hashes):
                noise = noise_of_ids(row.stream, load_part(address(hashes, start + at), length - at))
            if len(codes):
                store(groups, 0, load_part(address(codes, start + at), length - at))
            flags = _reaching(key_bounds(some, noise, row), floors, groups) & (1 << min(WIDTH, length - at)) - 1
            while flags:
                passed[waiting], waiting, flags = start + at + lowest_bit(flags), waiting + 1, flags & (flags - 1)
        for at in range(waiting, waiting + WIDTH):
            passed[at] = start
        for at in range(0, waiting, WIDTH):
            store_part(address(found, count + at), waiting - at, _rounded_keys(row, hashes, after(passed, at)))
        for at in range(waiting):
            place, key = passed[at], found[count + at]
            places[count + at], group = place, codes[place] if len(codes) else 0
            if k == 1:
                floors[group] = max(floors[group], key)
            elif heaps.starts[group] >= 0 and key > floors[group]:
                floors[group] = replace_least(address(heaps.keys, heaps.starts[group]), k, key)
        start, count = start + length, count + waiting
    kept = 0
    for at in range(count):
        place = places[kept] = places[at]
        if len(codes):
            kept += (found[at] >= max(LOWEST_KEY, floors[codes[place]])) | (place == heaps.firsts[codes[place]])
        else:
            kept += found[at] >= floors[0]
    return kept


@kernel
def deal(keys: Floats, order: Integers, codes: Integers, k: int, groups: IntegerRows, out: IntegerRows) -> int:
    """List each group's first k unmasked items in `order`, with groups in order of first appearance. Return how many.

    `out[0]` gets the items, and `out[1]` the next item of each one's group, or -1. `groups` starts as a row of three
    zeros for each: its next slot in `out`, how many it has yet to deal, and that next item.
    """
    count = 0
    for item in range(len(codes)):
        address(groups, codes[item])[1] += keys[item] > -np.inf
    for item in range(len(codes)):
        group = address(groups, codes[item])
        if not group[2]:
            group[0], group[1], group[2] = count, min(k, group[1]), -1
            count += group[1]
    for at in range(len(order)):
        item = order[at]
        group = address(groups, codes[item])
        if group[1]:
            out[0, group[0]] = item
            group[0], group[1] = group[0] + 1, group[1] - 1
        elif group[2] < 0:
            group[2] = item
    for slot in range(count):
        out[1, slot] = address(groups, codes[out[0, slot]])[2]
    return count
