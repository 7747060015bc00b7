"""What an audit counts. Items are known by their place in the order of weight, heaviest first."""

import math
from typing import NamedTuple

from gumbelmax.kernels.toolkit.compiling import FloatRows, Floats, IntegerRows, Integers, ValueRows, helper, kernel


class Ladder(NamedTuple):
    """The unmasked items' tempered weights, by place."""

    levels: Floats  # log-weights, falling from 0
    weights: Floats  # their exponentials, which may have underflowed
    tails: Floats  # the weight of an item and all after it, over its own


@kernel
def place_draws(
    samples: ValueRows, places: Integers, unmasked: int, seen: Integers, included: Integers, out: IntegerRows
) -> int:
    """Count the rows that hold each item, and write the places of the possible rows to `out`. Return how many.

    `seen` and `included` start as zeros.
    """
    kept = 0
    for row in range(len(samples)):
        possible = True
        for rank in range(samples.shape[1]):
            item = samples[row, rank]
            fresh = seen[item] <= row
            seen[item], out[kept, rank] = row + 1, places[item]
            included[item] += fresh
            possible &= fresh & (places[item] < unmasked)
        kept += possible
    return kept


@helper
def _ratio(ladder: Ladder, place: int, heavier: int) -> float:
    if ladder.weights[heavier] > 1e-150:
        return ladder.weights[place] / ladder.weights[heavier]
    return math.exp(ladder.levels[place] - ladder.levels[heavier])


@kernel
def tally(
    picks: IntegerRows,
    copies: Integers,
    ladder: Ladder,
    first: int,
    last: int,
    contexts: Integers,
    cells: Integers,
    scratch: FloatRows,
    observed: FloatRows,
    expected: FloatRows,
    exposures: Floats,
) -> float:
    """Count the draws at ranks `first` to `last`, and add up the chances there, each given the draws before it.

    Both go to `[contexts[row], cells[place]]`, `copies[row]` times. Places beyond `last` are light, and are not
    visited one by one: the caller owes each `exposures[context]` times its weight over that of place `last`. The
    kernel takes that back from the light items that were drawn, which is safe because a heavier one is always left.

    `scratch` is zeros `[2, last + 2]`. Return the least bound on any draw's chance of being as light as it was.
    """
    drawn, chances, rarest = scratch[0], scratch[1], 1.0
    for row in range(len(picks)):
        context, mark, light = contexts[row], row + 1.0, ladder.tails[last] - 1
        for rank in range(last):
            place = picks[row, rank]
            drawn[min(place, last + 1)] = mark
            light -= _ratio(ladder, max(place, last), last) * (place > last)
        leader = 0
        while drawn[leader] == mark:
            leader += 1
        left = light * _ratio(ladder, last, leader)  # the weight in the race at the last rank, over the leader's
        for place in range(leader, last + 1):
            left += _ratio(ladder, place, leader) * (drawn[place] != mark)

        top, total = leader, left
        chances[last] = _ratio(ladder, picks[row, last], leader) / left
        for rank in range(last - 1, first - 1, -1):  # from the end, so that weights are only ever added
            place = picks[row, rank]
            heavier = min(place, top)
            own = _ratio(ladder, place, heavier)
            top, total = heavier, total * _ratio(ladder, top, heavier) + own
            chances[rank] = own / total

        span = float(copies[row])  # an item's chances so far, over its chance at this rank
        for rank in range(first, last + 1):
            place = picks[row, rank]
            observed[context, cells[place]] += copies[row]
            rarest = min(rarest, chances[rank] * ladder.tails[place])
            if rank < last:
                expected[context, cells[place]] += chances[rank] * span
                span = copies[row] + span * (1 - chances[rank])
        for place in range(leader, last + 1):
            expected[context, cells[place]] += _ratio(ladder, place, leader) * (drawn[place] != mark) * span / left
        exposure = _ratio(ladder, last, leader) * span / left
        exposures[context] += exposure
        for rank in range(last):
            place = picks[row, rank]
            expected[context, cells[place]] -= _ratio(ladder, max(place, last), last) * (place > last) * exposure
    return rarest
