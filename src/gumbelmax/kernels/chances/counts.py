"""The law of how many clocks have rung, at WIDTH times at once.

A count is a polynomial: vector `r` holds the chance that exactly `r` have rung. Only `length` vectors are kept, since
higher counts are either past the ranks of interest or below 1e-305.

A marked count is the sum over items of `mark * density * the count of the others`. Gradients come from it.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Address, Vector, helper
from gumbelmax.kernels.toolkit.elementary import exp, exp_and_complement
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, constant, minimum, scratch, where
from gumbelmax.kernels.toolkit.tracing import above, added, each_lane, load, multiplied, store, traced

# Light items, of at most 1 / (LIGHT * k) of the weight outside the k - 1 heaviest, act through this many power sums.
LIGHT, DEGREE = 4.0, 16
TERMS = DEGREE + 1
# The floats of a heavy item's clock: the chances that it has rung and has not, its density times the rule's widths,
# and its density times its mark.
CLOCK = 4 * WIDTH
_NEGLIGIBLE, _HUGE = 1e-305, 2.0**100


@cache
def odds_series() -> Any:
    """`(-expm1(y)) ** m` is the sum over d of `series[m, d] * y ** d`."""
    odds = [0, *(-1 / math.factorial(power) for power in range(1, TERMS))]
    series = np.eye(TERMS)
    for m in range(1, TERMS):
        series[m] = np.convolve(series[m - 1], odds)[:TERMS]
    return series


def reach(variance: float, tail: float) -> float:
    """A count passes its mean by this much, on a given side, with a chance below exp(-tail): Bernstein's inequality."""
    return tail / 3 + math.sqrt(tail**2 / 9 + 2 * tail * variance)


@traced
def set_clock(clock: Pointer, log_weight: Lanes, log_times: Lanes, widths: Lanes, mark: Lanes) -> None:
    expected = exp(minimum(log_weight + log_times, 7.0))
    silent, rung = exp_and_complement(-expected)
    for field, value in enumerate((rung, silent, widths * expected * silent, mark * expected * silent)):
        (clock + field * WIDTH).store(value)


@helper
def with_clock(count: Address, length: int, limit: int, clock: Address, out: Address) -> int:
    """Add one clock to a count, into `out`, which may be `count`. Return the new length, at most `limit`."""
    rung, silent, carried = load(clock, 0), load(clock, WIDTH), each_lane(0.0)
    for at in range(0, length * WIDTH, WIDTH):
        chance = load(count, at)
        store(out, at, added(multiplied(chance, silent), carried))
        carried = multiplied(chance, rung)
    if length == limit or not above(carried, _NEGLIGIBLE):
        return length
    store(out, length * WIDTH, carried)
    return length + 1


@helper
def with_marked_clock(count: Address, length: int, limit: int, clock: Address, out: Address, apart: int) -> int:
    """`with_clock`, and the same for the marked count that lies `apart` floats after the plain one, if any does."""
    if apart:
        rung, silent, marked, carried = load(clock, 0), load(clock, WIDTH), load(clock, 3 * WIDTH), each_lane(0.0)
        for at in range(0, length * WIDTH, WIDTH):
            chance = load(count, apart + at)
            own = multiplied(load(count, at), marked)
            store(out, apart + at, added(added(multiplied(chance, silent), own), carried))
            carried = multiplied(chance, rung)
        if length < limit:
            store(out, apart + length * WIDTH, carried)
    return with_clock(count, length, limit, clock, out)


@traced
def times_at(log_times: Lanes) -> Lanes:
    return exp(log_times)


@traced
def _power_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.float64, TERMS * WIDTH), scratch(np.float64, TERMS * WIDTH)


@traced
def _rescaling(chance: Lanes, log_scale: Lanes) -> tuple[Lanes, Lanes]:
    large = chance > _HUGE
    return where(large, 1 / _HUGE, constant(1.0, np.float64)), where(large, log_scale + math.log(_HUGE), log_scale)


@helper
def count_of_light(sums: Address, series: Address, times: Vector, limit: int, raw: Address, out: Address) -> int:
    """The count among light items, from the power sums of their weights. Return its length.

    It is exp(-total * time) times the symmetric polynomials of the items' odds, which Newton's identities give from
    power sums. For large k that factor underflows, so `raw` runs scaled and the factor is applied on the way out.
    """
    powers, odds_sums = _power_scratch()
    power = each_lane(1.0)
    for d in range(1, TERMS):
        power = multiplied(power, times)
        store(powers, d * WIDTH, multiplied(power, sums[d]))
    for m in range(1, min(limit, TERMS)):
        total = each_lane(0.0)
        for d in range(m, TERMS):
            total = added(total, multiplied(load(powers, d * WIDTH), -series[m * TERMS + d]))
        store(odds_sums, m * WIDTH, total)
    log_scale = multiplied(times, -sums[1])
    scale, length = times_at(log_scale), 1
    store(raw, 0, each_lane(1.0))
    store(out, 0, scale)
    for r in range(1, limit if sums[1] > 0 else 0):
        total = each_lane(0.0)
        for m in range(1, min(r, DEGREE) + 1):
            total = added(total, multiplied(load(odds_sums, m * WIDTH), load(raw, (r - m) * WIDTH)))
        total = multiplied(total, 1.0 / r)
        if not above(total, _NEGLIGIBLE):
            break
        store(raw, r * WIDTH, total)
        if above(total, _HUGE):
            factor, log_scale = _rescaling(total, log_scale)
            scale = times_at(log_scale)
            for at in range(max(0, r - DEGREE) * WIDTH, (r + 1) * WIDTH, WIDTH):
                store(raw, at, multiplied(load(raw, at), factor))
        store(out, r * WIDTH, multiplied(load(raw, r * WIDTH), scale))
        length += 1
    return length


@helper
def mark_light(count: Address, length: int, sums: Address, series: Address, times: Vector, out: Address) -> None:
    """The marked count among light items, from their count and the sums of `mark * weight ** (d + 1)`.

    Dividing an item out of the count multiplies it by a geometric series in the item's odds.
    """
    powers, factors = _power_scratch()
    power = each_lane(1.0)
    for d in range(TERMS):
        power = multiplied(power, times)
        store(powers, d * WIDTH, multiplied(power, sums[d]))
    for m in range(min(length, TERMS)):
        total = each_lane(0.0)
        for d in range(m, TERMS):
            total = added(total, multiplied(load(powers, d * WIDTH), series[m * TERMS + d]))
        store(factors, m * WIDTH, total)
    for r in range(length):
        total = each_lane(0.0)
        for m in range(min(r, DEGREE) + 1):
            total = added(total, multiplied(load(factors, m * WIDTH), load(count, (r - m) * WIDTH)))
        store(out, r * WIDTH, total)
