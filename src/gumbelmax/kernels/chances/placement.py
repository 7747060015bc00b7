"""The chance that each item lands at each rank.

    P[i, r] = integral over log t of  w_i t exp(-w_i t) * Pr(exactly r other clocks have rung by t)

Let R be the weight outside the k - 1 heaviest, scaled to 1. Each integrand is a positive mixture of Gamma densities of
shape at most k and rate between R and the total weight, so one trapezoid rule bounds the relative error of every entry.
Heavy items are left out of the count one at a time, by halving, with no subtraction. Light items share a power series.

With a marked count in place of the plain one, the same sweep integrates over pairs of items that ring together, which
gives gradients. Those densities have shape at most k + 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.chances.counts import (
    CLOCK,
    DEGREE,
    LIGHT,
    count_of_light,
    mark_light,
    set_clock,
    times_at,
    with_marked_clock,
)
from gumbelmax.kernels.toolkit.compiling import (
    Address,
    FloatRows,
    Floats,
    IntegerRows,
    Integers,
    Vector,
    helper,
    kernel,
)
from gumbelmax.kernels.toolkit.elementary import exp, polynomial
from gumbelmax.kernels.toolkit.heaps import replace_least
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, constant, minimum, scratch, where
from gumbelmax.kernels.toolkit.tracing import (
    above,
    added,
    address,
    after,
    as_integers,
    each_lane,
    load,
    lowest_bit,
    multiplied,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.values import TOO_FEW

_WIDEST_GAP = 650.0  # an order that crosses a wider gap between logits has a chance below 1e-270, so gaps are cut to it
_TERMS = DEGREE + 1


class Rule(NamedTuple):
    """A trapezoid rule in log time for Gamma densities of rate 1: its step, and the span that holds their mass."""

    step: float
    earliest: float
    latest: float


class Space(NamedTuple):
    weights: Any  # each item's as a share of R; 0 for heavy items
    slots: Any  # where in the output each item belongs, or -1
    top: Any  # the k largest logits, rising
    levels: Any  # their log-weights
    rests: Any  # the log of the weight of each, and of all below it
    heavy: Any
    heavy_levels: Any
    open_slots: Any  # of the wanted heavy items whose clocks are in doubt at the present times
    clocks: Any
    moments: Any
    marked_sums: Any
    counts: Any


def space_sizes(padded_size: int, k: int, marked: bool) -> list[int]:
    heavy = min(padded_size, int((LIGHT + 1) * k) + 1)
    return (
        [padded_size] * 2
        + [k] * 3
        + [heavy] * 3
        + [CLOCK * (heavy + 1), _TERMS * k, _TERMS, (heavy.bit_length() + 2) * k * WIDTH * (1 + marked)]
    )


@traced
def _carve(start: Pointer, offsets: Pointer) -> Space:
    space = Space(*(start + (offsets + field).load() for field in range(len(Space._fields))))
    return space._replace(**{name: as_integers(getattr(space, name)) for name in ("slots", "heavy", "open_slots")})


@traced
def _small_scratch() -> tuple[Pointer, ...]:
    return scratch(np.float64, _TERMS), scratch(np.float64, WIDTH), scratch(np.float64, WIDTH), scratch(np.int64, 64)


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
def _find_top(logits: Address, size: int, k: int, space: Space) -> int:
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
def _split(logits: Address, size: int, k: int, coldness: float, space: Space, sums: Address) -> int:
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
    return _no_powers()[:1] * _TERMS


@traced
def _with_marked_powers(weights: Lanes, marks: Lanes, sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    terms, base = [where(weights > 0, weights * marks, 0.0)], where(weights > 1e-15, weights, 0.0)
    for _ in range(DEGREE):
        terms.append(terms[-1] * base)
    return tuple(total + term.reduce(Lanes.__add__, WIDTH // 2) for total, term in zip(sums, terms, strict=True))


@helper
def _sum_marks(marks: Address, size: int, space: Space) -> None:
    sums = _no_marked_powers()
    for at in range(0, size, WIDTH):
        sums = _with_marked_powers(load(space.weights, at), load(marks, at), sums)
    _store_sums(sums, space.marked_sums)


class Job(NamedTuple):
    """One row. With rank weights, an item's chances are summed under them into one number."""

    k: Any
    heavy: Any
    sums: Any
    series: Any
    rank_weights: Any
    width: Any  # numbers for each item in `out`; 0 with rank weights
    marks: Any
    apart: Any  # how far after each count its marked count lies; 0 without marks
    out: Any


@helper
def _integrate(job: Job, space: Space, log_times: Address, widths: Vector, lengths: Address) -> None:
    """Add the terms of WIDTH rising times to the heavy items' results and to the light items' moments."""
    certain = 0
    for at in range(job.heavy):
        certain += space.heavy_levels[at] + log_times[0] > 6.6  # its chance of silence has underflowed
    limit, stride, apart = job.k - certain, job.k * WIDTH + job.apart, job.apart
    if limit <= 0:
        return
    whole, times = after(space.counts, stride), times_at(load(log_times, 0))
    length, wanted = count_of_light(job.sums, job.series, times, limit, space.counts, whole), 0
    if apart:
        mark_light(whole, length, space.marked_sums, job.series, times, after(whole, apart))
    for at in range(job.heavy):
        level = space.heavy_levels[at]
        if level + log_times[0] <= 6.6 and level + log_times[WIDTH - 1] > -700:
            clock = after(space.clocks, wanted * CLOCK)
            set_clock(clock, level, load(log_times, 0), widths, job.marks[space.heavy[at]] if apart else 0.0)
            space.open_slots[wanted] = space.slots[space.heavy[at]]
            if space.open_slots[wanted] >= 0:
                wanted += 1
            else:
                length = with_marked_clock(whole, length, limit, clock, whole, apart)

    # The count at depth d leaves out the aligned run of `1 << (depths - d)` wanted items that holds the present one.
    depths = 0
    while 1 << depths < wanted:
        depths += 1
    lengths[0] = length
    for index in range(wanted):
        for depth in range(depths - lowest_bit(index) if index else 1, depths + 1):
            source, count, length = after(whole, (depth - 1) * stride), after(whole, depth * stride), lengths[depth - 1]
            start = (index >> depths - depth ^ 1) << depths - depth
            if start >= wanted:
                for at in range(length * WIDTH):
                    count[at], count[apart + at] = source[at], source[apart + at]
            for other in range(start, min(wanted, start + (1 << depths - depth))):
                clock = after(space.clocks, other * CLOCK)
                length, source = with_marked_clock(source, length, limit, clock, count, apart), count
            lengths[depth] = length
        others, density = after(whole, depths * stride + apart), load(space.clocks, index * CLOCK + 2 * WIDTH)
        slot, total = space.open_slots[index], each_lane(0.0)
        for r in range(lengths[depths]):
            if job.width:
                job.out[slot * job.width + certain + r] += summed(multiplied(load(others, r * WIDTH), density))
            else:
                total = added(total, multiplied(load(others, r * WIDTH), job.rank_weights[certain + r]))
        if not job.width:
            job.out[slot] += summed(multiplied(total, density))

    if job.sums[1] > 0:
        length, whole = lengths[depths], after(whole, depths * stride)
        if wanted:
            length = with_marked_clock(whole, length, limit, after(space.clocks, (wanted - 1) * CLOCK), whole, apart)
        for d in range(_TERMS):
            widths = multiplied(widths, times)
            for r in range(length):
                space.moments[(certain + r) * _TERMS + d] += summed(multiplied(load(whole, apart + r * WIDTH), widths))


@helper
def _sweep(job: Job, space: Space, rule: Rule) -> None:
    """Integrate over `log(total weight * t) = x - exp(-x)`, which shortens the early tail.

    A rank's time lies within the rule's span of the weight then left. With item j the heaviest left, that weight is
    between j's own and `rests[j]`, so the gaps between such windows are skipped.
    """
    _, log_times, widths, lengths = _small_scratch()
    log_total, filled = space.rests[job.k - 1], 0
    node = int(-math.log(-rule.earliest) / rule.step) - 1
    for at in range(job.k - 1, -1, -1):
        opens = rule.earliest - space.rests[at] + log_total
        if opens > 0:
            node = max(node, int(opens / rule.step))
        while node * rule.step < rule.latest - max(space.levels[at], 0.0) + log_total + 0.05:
            squeeze = math.exp(-node * rule.step)
            log_times[filled], widths[filled] = node * rule.step - log_total - squeeze, rule.step * (1 + squeeze)
            node, filled = node + 1, (filled + 1) % WIDTH
            if not filled:
                _integrate(job, space, log_times, load(widths, 0), lengths)
    if filled:
        for at in range(filled, WIDTH):
            log_times[at], widths[at] = log_times[filled - 1], 0.0
        _integrate(job, space, log_times, load(widths, 0), lengths)


@traced
def _series_at(weights: Lanes, terms: Pointer) -> Lanes:
    return weights * polynomial(weights, [(terms + d).load() for d in range(_TERMS)])


@helper
def _finish_light(job: Job, space: Space, size: int) -> None:
    """A light item leaves the count by division, which is a power series in its weight."""
    terms = space.moments
    for r in range(job.k - 1, -1, -1):
        for d in range(1, _TERMS):
            total = 0.0
            for m in range(1, min(r, d) + 1):
                total += job.series[m * _TERMS + d] * terms[(r - m) * _TERMS + d]
            terms[r * _TERMS + d] = total
    if not job.width:
        for d in range(_TERMS):
            total = 0.0
            for r in range(job.k):
                total += job.rank_weights[r] * terms[r * _TERMS + d]
            terms[d] = total
    _, results, _, _ = _small_scratch()
    for start in range(0, size, WIDTH):
        weights = load(space.weights, start)
        flags = above(weights, 0.0) & above(load(space.slots, start), -1)
        for r in range((job.k if job.width else 1) if flags else 0):
            store(results, 0, _series_at(weights, after(terms, r * _TERMS)))
            left = flags
            while left:
                lane, left = lowest_bit(left), left & (left - 1)
                job.out[space.slots[start + lane] * max(1, job.width) + r] = results[lane]


@kernel
def placements(
    logits: FloatRows,
    temperature: float,
    k: int,
    items: IntegerRows,
    rank_weights: Floats,
    marks: FloatRows,
    rule: Rule,
    series: FloatRows,
    workspace: Floats,
    offsets: Integers,
    out: FloatRows,
) -> int:
    """Add to `out`, which starts as zeros, the first k placement chances of each row's `items`. Return a status.

    With `rank_weights`, each item gets their expected value instead. Items of -1 are passed over.

    With `marks` shaped like `logits`, item j gets the sum over items i of `marks[i]` times the density of their ringing
    together, under the rank weight of how many others have rung. The term for i = j is some multiple of the mark.
    """
    space, size, status = _carve(address(workspace), address(offsets)), logits.shape[1], 0
    sums, width = _small_scratch()[0], 0 if len(rank_weights) else k
    for at in range(size):
        space.slots[at] = -1
    for row in range(len(logits)):
        ranks, wanted = _find_top(address(logits, row), size, k, space), address(items, row)
        if ranks < k:
            status = TOO_FEW
        if not ranks:
            continue
        for slot in range(items.shape[1]):
            if wanted[slot] >= 0:
                space.slots[wanted[slot]] = slot
        for at in range(_TERMS * ranks):
            space.moments[at] = 0.0
        heavy = _split(address(logits, row), size, ranks, 1 / temperature, space, sums)
        apart, marked = ranks * WIDTH if len(marks) else 0, address(marks, row)
        if apart:
            _sum_marks(marked, size, space)
        job = Job(ranks, heavy, sums, address(series), address(rank_weights), width, marked, apart, address(out, row))
        _sweep(job, space, rule)
        _finish_light(job, space, size)
        for slot in range(items.shape[1]):  # an item named twice was computed in its last slot
            if wanted[slot] >= 0 and space.slots[wanted[slot]] != slot:
                for r in range(max(1, width)):
                    job.out[slot * max(1, width) + r] = job.out[space.slots[wanted[slot]] * max(1, width) + r]
            elif wanted[slot] >= 0:
                space.slots[wanted[slot]] = -1
    return status
