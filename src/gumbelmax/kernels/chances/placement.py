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
    TERMS,
    count_of_light,
    mark_light,
    reach,
    set_clock,
    times_at,
    with_marked_clock,
)
from gumbelmax.kernels.chances.splitting import find_top, split, sum_marks
from gumbelmax.kernels.chances.workspace import Space, carve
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
from gumbelmax.kernels.toolkit.elementary import polynomial
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, scratch
from gumbelmax.kernels.toolkit.tracing import (
    above,
    added,
    address,
    after,
    each_lane,
    load,
    lowest_bit,
    multiplied,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.values import TOO_FEW

_TAIL = 28.0
_reach = helper(reach)


class Rule(NamedTuple):
    """A trapezoid rule in log time for Gamma densities of rate 1: its step, and the span that holds their mass."""

    step: float
    earliest: float
    latest: float


@traced
def _small_scratch() -> tuple[Pointer, ...]:
    return scratch(np.float64, TERMS), scratch(np.float64, WIDTH), scratch(np.float64, WIDTH), scratch(np.int64, 64)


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
def _ranks_reached(log_expected: float, k: int) -> int:
    """How many ranks need terms at a time t, given the logarithm of `total weight * t`.

    In any order, fewer clocks have rung than a Poisson count of that mean. So each entry of a later rank has under
    exp(-_TAIL) of its chance before t.
    """
    expected = math.exp(min(log_expected, 20.0))
    return min(k, int(expected + _reach(expected, _TAIL)) + 1)


@helper
def _integrate(job: Job, space: Space, log_times: Address, widths: Vector, lengths: Address) -> None:
    """Add the terms of WIDTH rising times to the heavy items' results and to the light items' moments."""
    certain = 0
    for at in range(job.heavy):
        certain += space.heavy_levels[at] + log_times[0] > 6.6  # its chance of silence has underflowed
    limit, stride, apart = (
        _ranks_reached(log_times[WIDTH - 1] + space.rests[job.k - 1], job.k) - certain,
        job.k * WIDTH + job.apart,
        job.apart,
    )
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
        for d in range(TERMS):
            widths = multiplied(widths, times)
            for r in range(length):
                space.moments[(certain + r) * TERMS + d] += summed(multiplied(load(whole, apart + r * WIDTH), widths))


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
    return weights * polynomial(weights, [(terms + d).load() for d in range(TERMS)])


@helper
def _finish_light(job: Job, space: Space, size: int) -> None:
    """A light item leaves the count by division, which is a power series in its weight."""
    terms = space.moments
    for r in range(job.k - 1, -1, -1):
        for d in range(1, TERMS):
            total = 0.0
            for m in range(1, min(r, d) + 1):
                total += job.series[m * TERMS + d] * terms[(r - m) * TERMS + d]
            terms[r * TERMS + d] = total
    if not job.width:
        for d in range(TERMS):
            total = 0.0
            for r in range(job.k):
                total += job.rank_weights[r] * terms[r * TERMS + d]
            terms[d] = total
    _, results, _, _ = _small_scratch()
    for start in range(0, size, WIDTH):
        weights = load(space.weights, start)
        flags = above(weights, 0.0) & above(load(space.slots, start), -1)
        for r in range((job.k if job.width else 1) if flags else 0):
            store(results, 0, _series_at(weights, after(terms, r * TERMS)))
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
    space, size, status = carve(workspace, offsets), logits.shape[1], 0
    sums, width = _small_scratch()[0], 0 if len(rank_weights) else k
    for at in range(size):
        space.slots[at] = -1
    for row in range(len(logits)):
        ranks, wanted = find_top(address(logits, row), size, k, space), address(items, row)
        if ranks < k:
            status = TOO_FEW
        if not ranks:
            continue
        for slot in range(items.shape[1]):
            if wanted[slot] >= 0:
                space.slots[wanted[slot]] = slot
        for at in range(TERMS * ranks):
            space.moments[at] = 0.0
        heavy = split(address(logits, row), size, ranks, 1 / temperature, space, sums)
        apart, marked = ranks * WIDTH if len(marks) else 0, address(marks, row)
        if apart:
            sum_marks(marked, size, space)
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
