"""What an audit counts. Items are known by their place in the order of weight, heaviest first."""

import math
from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.toolkit.compiling import (
    Address,
    CopiedRows,
    FloatRows,
    Floats,
    IntegerRows,
    Integers,
    ValueRows,
    helper,
    kernel,
)
from gumbelmax.kernels.toolkit.tracing import address

_WIDEST_GAP = 800.0  # nats; the odds across it are 0 in float64


class Ladder(NamedTuple):
    """The unmasked items' tempered weights, by place."""

    levels: Floats  # log-weights, falling from 0
    weights: Floats  # their exponentials, which may have underflowed
    tails: Floats  # the weight of an item and all after it, over its own


@kernel
def fill_ladder(logits: Floats, temperature: float, ladder: Ladder) -> None:
    """From falling, finite logits. Capped gaps keep the odds among items far below the heaviest."""
    level, tail = 0.0, 1.0
    for place in range(len(logits)):
        if place:
            level -= min((logits[place - 1] - logits[place]) / temperature, _WIDEST_GAP) if temperature else _WIDEST_GAP
        ladder.levels[place], ladder.weights[place] = level, math.exp(level)
    for place in range(len(logits) - 1, -1, -1):
        ladder.tails[place] = tail
        tail = 1 + tail * _ratio(_addresses(ladder), place, max(place - 1, 0))


@kernel
def count_rows(samples: ValueRows, size: int, copies: Integers) -> bool:
    """Count each row at the number that it spells in base `size`. False if an item is no digit."""
    for row in range(len(samples)):
        items, number = address(samples, row), np.uint64(0)
        for rank in range(samples.shape[1]):
            if np.uint64(items[rank]) >= np.uint64(size):
                return False
            number = number * np.uint64(size) + np.uint64(items[rank])
        copies[number] += 1
    return True


@kernel
def place_draws(
    out: CopiedRows, samples: IntegerRows, copies: Integers, places: Integers, unmasked: int, counts: IntegerRows
) -> int:
    """Write the places of the possible rows to `out`, and move their `copies` up to match. Return how many.

    `counts` starts as zeros, and gets the samples that start with each item, those that hold it, and scratch.
    """
    firsts, included, seen, kept = address(counts, 0), address(counts, 1), address(counts, 2), 0
    for row in range(len(samples)):
        possible, many = True, copies[row]
        firsts[samples[row, 0]] += many
        for rank in range(samples.shape[1]):
            item = samples[row, rank]
            fresh = seen[item] <= row
            seen[item], out[kept, rank] = row + 1, places[item]
            included[item] += fresh * many
            possible &= fresh & (places[item] < unmasked)
        copies[kept], kept = many, kept + possible
    return kept


@helper
def _addresses(ladder: Ladder) -> tuple[Address, Address]:
    return address(ladder.levels), address(ladder.weights)


@helper
def _ratio(rungs: tuple[Address, Address], place: int, heavier: int) -> float:
    levels, weights = rungs
    return weights[place] / weights[heavier] if weights[heavier] > 1e-150 else math.exp(levels[place] - levels[heavier])


@kernel
def tally(
    picks: ValueRows,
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
    light_cells: Floats,
) -> float:
    """Count the draws at ranks `first` to `last`, and add up the chances there, each given the draws before it.

    Both go to `[contexts[row], cells[place]]`, `copies[row]` times. Places beyond `last` are light, and are not
    visited one by one: each gets `exposures[context]` times its weight over that of place `last`, at the end. That is
    taken back from the light items that were drawn, which is safe because a heavier one is always left.

    `scratch` `[4, last + 2]` and the later arrays start as zeros. Return the least bound on any draw's chance of being
    as light as it was.
    """
    drawn, chances, shares, lights = address(scratch, 0), address(scratch, 1), address(scratch, 2), address(scratch, 3)
    rungs, tails, cell_of, rarest = _addresses(ladder), address(ladder.tails), address(cells), 1.0
    for row in range(len(picks)):
        context, mark, found, many, own_picks = contexts[row], row + 1.0, 0, float(copies[row]), address(picks, row)
        hits, mass = address(observed, context), address(expected, context)
        for rank in range(last):
            place = own_picks[rank]
            drawn[min(place, last + 1)], lights[found] = mark, place
            found += place > last
        leader, light = 0, tails[last] - 1
        for at in range(found):
            light -= _ratio(rungs, int(lights[at]), last)
        while drawn[leader] == mark:
            leader += 1
        left = light * _ratio(rungs, last, leader)  # the weight in the race at the last rank, over the leader's
        for place in range(leader, last + 1):
            shares[place] = _ratio(rungs, place, leader) * (drawn[place] != mark)
            left += shares[place]

        top, total = leader, left
        chances[last] = _ratio(rungs, own_picks[last], leader) / left
        for rank in range(last - 1, first - 1, -1):  # from the end, so that weights are only ever added
            place = own_picks[rank]
            heavier = min(place, top)
            own = _ratio(rungs, place, heavier)
            top, total = heavier, total * _ratio(rungs, top, heavier) + own
            chances[rank] = own / total

        span = many  # an item's chances so far, over its chance at this rank
        for rank in range(first, last + 1):
            place = own_picks[rank]
            hits[cell_of[place]] += many
            rarest = min(rarest, chances[rank] * tails[place])
            if rank < last:
                mass[cell_of[place]] += chances[rank] * span
                span = many + span * (1 - chances[rank])
        span /= left
        for place in range(leader, last + 1):
            mass[cell_of[place]] += shares[place] * span
        exposure = _ratio(rungs, last, leader) * span
        exposures[context] += exposure
        for at in range(found):
            mass[cell_of[int(lights[at])]] -= _ratio(rungs, int(lights[at]), last) * exposure
    for place in range(last + 1, len(cells)):
        light_cells[cells[place]] += _ratio(rungs, place, last)
    for context in range(len(expected)):
        for cell in range(len(light_cells)):
            expected[context, cell] = max(expected[context, cell] + exposures[context] * light_cells[cell], 0.0)
    return rarest


@kernel
def halve(
    observed: FloatRows,
    expected: FloatRows,
    deepest: int,
    least: float,
    sums: FloatRows,
    stack: IntegerRows,
    out: FloatRows,
) -> int:
    """Halve each row's expected mass again and again. Below the first split, a stretch must expect `least` draws.

    Each split takes a column of `out`: its depth, the draws on its left, all its draws, and its left's share of the
    mass. Return how many. `sums` is zeros `[2, cells + 1]`, and `stack` is `[deepest + 1, 3]`.
    """
    hits, mass, size, splits = sums[0], sums[1], observed.shape[1], 0
    for row in range(len(observed)):
        for cell in range(size):
            hits[cell + 1], mass[cell + 1] = hits[cell] + observed[row, cell], mass[cell] + expected[row, cell]
        stack[0, 0], stack[0, 1], stack[0, 2], waiting = 0, size, 1, 1
        while waiting:
            waiting -= 1
            start, stop, depth = stack[waiting, 0], stack[waiting, 1], stack[waiting, 2]
            draws, total = hits[stop] - hits[start], mass[stop] - mass[start]
            while stop - start > 1 and draws > 1 and total > least * (depth > 1) and depth <= deepest:
                half = mass[start] + total / 2
                cut = start + 1 + np.searchsorted(mass[start + 1 : stop - 1], half)
                cut -= cut > start + 1 and half - mass[cut - 1] < mass[cut] - half
                out[0, splits], out[1, splits], out[2, splits] = depth, hits[cut] - hits[start], draws
                out[3, splits] = (mass[cut] - mass[start]) / total
                stop, stack[waiting, 0], stack[waiting, 1], stack[waiting, 2] = cut, cut, stop, depth + 1
                draws, total = hits[stop] - hits[start], mass[stop] - mass[start]
                splits, waiting, depth = splits + 1, waiting + 1, depth + 1
    return splits


@kernel
def mean_deviation(chances: Floats, trials: float) -> float:
    """The sum of the mean absolute deviations of binomial counts, by de Moivre's formula."""
    total = 0.0
    for chance in chances:
        if 0 < chance < 1:
            above = min(math.floor(trials * chance) + 1.0, trials)
            log_term = above * math.log(chance) + (trials - above + 1) * math.log1p(-chance)
            if above > 1:
                log_term += math.lgamma(trials) - math.lgamma(above) - math.lgamma(trials - above + 1)
            total += math.exp(log_term)
    return 2 * trials * total
