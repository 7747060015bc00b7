"""Split a row into heavy items, which keep their log-weights, and light ones, which leave only power sums."""

import math

import numpy as np

from gumbelmax.kernels.chances.counts import DEGREE, LIGHT, TERMS
from gumbelmax.kernels.chances.workspace import Space
from gumbelmax.kernels.toolkit.compiling import Address, helper
from gumbelmax.kernels.toolkit.elementary import exp
from gumbelmax.kernels.toolkit.heaps import replace_least
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, constant, minimum, where
from gumbelmax.kernels.toolkit.tracing import above, added, after, each_lane, load, lowest_bit, store, summed, traced

_WIDEST_GAP = 650.0  # an order that crosses a wider gap between logits has a chance below 1e-270, so gaps are cut to it


@traced
def _weights(logits: Lanes, base: Lanes, coldness: Lanes) -> tuple[Lanes, Lanes]:
    weights = exp(minimum((logits - base) * coldness, 100.0))
    return weights, minimum(weights, 1.0)


@traced
def _no_powers() -> tuple[Lanes, ...]:
    return (constant([0.0] * (WIDTH // 2), np.float64),) * DEGREE


@traced
def _keep_light(
    weights: Pointer, scale: Lanes, limit: Lanes, sums: tuple[Lanes, ...]
) -> tuple[Lanes, tuple[Lanes, ...]]:
    """Rescale WIDTH weights, zero the heavy ones and return them as bits, and add up the powers of the others."""
    shares = weights.load(WIDTH) * scale
    light = where(shares > limit, 0.0, shares)
    weights.store(light)
    base = where(light > 1e-18, light, 0.0)  # subnormal powers would only cost time
    powers = [base]
    for power in range(2, DEGREE + 1):
        powers.append(powers[power // 2 - 1] * powers[(power + 1) // 2 - 1])
    powers[0] = light
    totals = (total + power.reduce(Lanes.__add__, WIDTH // 2) for total, power in zip(sums, powers, strict=True))
    return (shares > limit).bitmask(), tuple(totals)


@traced
def _store_sums(sums: tuple[Lanes, ...], out: Pointer) -> None:
    for power, total in enumerate(sums):
        (out + power).store(summed(total))


@helper
def find_top(logits: Address, size: int, k: int, space: Space) -> int:
    """Put the k largest logits in rising order; return how many of them there are, if fewer are unmasked."""
    heap, least = space.levels, -np.inf
    for at in range(k):
        heap[at] = least
    for start in range(0, size, WIDTH):
        flags = above(load(logits, start), least)
        while flags:
            logit, flags = logits[start + lowest_bit(flags)], flags & (flags - 1)
            if logit > least:
                least = replace_least(heap, k, logit)
    count = 0
    for _ in range(k):
        space.top[count], count = least, count + (least > -np.inf)
        least = replace_least(heap, k, np.inf)
    return count


@helper
def split(logits: Address, size: int, k: int, coldness: float, space: Space, sums: Address) -> int:
    """Find the light items' weights and power sums, and the heavy items and their log-weights. Return how many."""
    base, capped = space.top[0], each_lane(0.0)
    for at in range(0, size, WIDTH):
        weights, at_most_one = _weights(load(logits, at), base, coldness)
        store(space.weights, at, weights)
        capped = added(capped, at_most_one)
    rest = summed(capped) - (k - 1)  # each of the k - 1 heaviest was capped at exactly 1
    space.levels[0], space.rests[0] = -math.log(rest), 0.0
    for at in range(1, k):
        level = space.levels[at] = space.levels[at - 1] + min(
            _WIDEST_GAP, (space.top[at] - space.top[at - 1]) * coldness
        )
        space.rests[at] = max(level, space.rests[at - 1]) + math.log1p(math.exp(-abs(level - space.rests[at - 1])))
    count, powers = 0, _no_powers()
    for at in range(0, size, WIDTH):
        flags, powers = _keep_light(after(space.weights, at), 1 / rest, 1 / (LIGHT * k), powers)
        while flags:
            item, flags = at + lowest_bit(flags), flags & (flags - 1)
            low, high = 0, k - 1
            while logits[item] > base and low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if space.top[middle] < logits[item] else (low, middle)
            space.heavy[count] = item
            space.heavy_levels[count] = space.levels[low] + min(0.0, (logits[item] - base) * coldness)
            count += 1
    _store_sums(powers, after(sums, 1))
    return count


@traced
def _no_marked_powers() -> tuple[Lanes, ...]:
    return _no_powers()[:1] * TERMS


@traced
def _with_marked_powers(weights: Lanes, marks: Lanes, sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    terms, base = [where(weights > 0, weights * marks, 0.0)], where(weights > 1e-15, weights, 0.0)
    for _ in range(DEGREE):
        terms.append(terms[-1] * base)
    return tuple(total + term.reduce(Lanes.__add__, WIDTH // 2) for total, term in zip(sums, terms, strict=True))


@helper
def sum_marks(marks: Address, size: int, space: Space) -> None:
    sums = _no_marked_powers()
    for at in range(0, size, WIDTH):
        sums = _with_marked_powers(load(space.weights, at), load(marks, at), sums)
    _store_sums(sums, space.marked_sums)
