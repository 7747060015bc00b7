"""The chance of a given set of winners: that all of its members have rung when the first outsider does."""

import math

import numpy as np

from gumbelmax.kernels.chances.outsiders import COUNT, PULL, TOP, TOTAL
from gumbelmax.kernels.toolkit.compiling import Address, FloatRows, Floats, Vector, helper, kernel
from gumbelmax.kernels.toolkit.elementary import exp, exp_and_complement, log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, lane_numbers, maximum
from gumbelmax.kernels.toolkit.tracing import (
    above,
    address,
    compensated,
    each_lane,
    largest,
    lowest_bit,
    summed,
    traced,
)

_TAIL = 32.0  # nats below its peak at which a log-concave integrand is cut off
_FAR = 80.0  # past this log-rate, either way, a member's factor is 1 or the time, to the last bit
_FACTORS = 16  # for each logarithm; at any time that counts a factor lies within e^40 of 1


@traced
def _grid(start: Lanes, step: Lanes) -> tuple[Lanes, Lanes]:
    """WIDTH times, and the first outsider's log-density at their logarithms."""
    log_times = start + lane_numbers(np.float64) * step
    times = exp(log_times)
    return times, log_times - times


@traced
def _with_member(product: Lanes, rate: Lanes, scale: Lanes, times: Lanes) -> Lanes:
    return product * (exp_and_complement(-rate * times)[1] * scale)


@traced
def _floored_log(product: Lanes) -> Lanes:
    return log(maximum(product, 1e-300))


@traced
def _heights(log_heights: Lanes, peak: Lanes) -> tuple[Lanes, Lanes]:
    """The heights against the peak, and the last one's logarithm."""
    return exp(log_heights - peak), log_heights[WIDTH - 1]


@traced
def _slope(rate: Lanes, times: Lanes, heights: Lanes) -> Lanes:
    """The derivative of log P(rung) in the log-rate, summed under the heights."""
    silent, rung = exp_and_complement(-rate * times)
    return summed(heights * rate * times * silent / rung)


@helper
def _log_integrand(rates: Address, count: int, start: float, step: float) -> tuple[Vector, Vector]:
    """At WIDTH times, which come with it. A rate below 1 is divided out: it could swamp what depends on the time."""
    (times, total), lost = _grid(start, step), each_lane(0.0)
    for first in range(0, count, _FACTORS):
        product = each_lane(1.0)
        for at in range(first, min(count, first + _FACTORS)):
            product = _with_member(product, rates[at], max(1 / rates[at], 1.0), times)
        total, lost = compensated((total, lost), _floored_log(product))
    return total, times


@helper
def _log_integral(rates: Address, count: int, finest_step: float, slopes: Address, wanted: int) -> float:
    """The integrand is log-concave in log time, with its peak between 0 and log(count + 1).

    The logarithm's derivatives in the first `wanted` log-rates go to `slopes`.
    """
    start, step = 0.0, math.log(count + 1) / (WIDTH - 1)
    while True:
        log_heights, _ = _log_integrand(rates, count, start, step)
        peak = largest(log_heights)
        centre = start + step * lowest_bit(above(log_heights, peak - 1e-9 * (1 + abs(peak))))
        if step < finest_step:
            break
        start, step = centre - 1.5 * step, 3 * step / (WIDTH - 1)
    # The finest step is proved for any weights. For large sets a coarser one usually agrees with its half first.
    step, previous = finest_step if finest_step > 0.05 else 0.2, np.inf
    while True:
        total = 0.0
        for at in range(wanted):
            slopes[at] = 0.0
        for direction in range(-1, 2, 2):
            start, edge = centre + direction * step / 2, peak
            while edge > peak - _TAIL:
                log_heights, times = _log_integrand(rates, count, start, direction * step)
                heights, edge = _heights(log_heights, peak)
                total += step * summed(heights)
                for at in range(wanted):
                    slopes[at] += step * _slope(rates[at], times, heights)
                start += direction * step * WIDTH
        if step <= finest_step or abs(total - previous) < 1e-11 * total:
            for at in range(wanted):
                slopes[at] /= total
            return peak + math.log(total)
        step, previous = max(finest_step, step / 2), total


@helper
def _to_rates(own: Address, count: int, top: float, total: float, temperature: float) -> float:
    """Turn a set's logits into weights against all outsiders. Return what `_log_integrand` divides out."""
    result, lost, log_total = 0.0, 0.0, math.log(total)
    for at in range(count):
        level = (own[at] - top) / temperature - log_total if own[at] > -np.inf else -np.inf
        result, lost = compensated((result, lost), min(level, 0.0))
        if result == -np.inf:
            break
        own[at] = math.exp(min(max(level, -_FAR), _FAR))
    return result


@kernel
def log_probs(
    own: FloatRows,
    summaries: FloatRows,
    temperature: float,
    finest_step: float,
    with_slopes: bool,
    slopes: FloatRows,
    out: Floats,
) -> None:
    """Write each set's log-chance and, if asked, its derivatives in the members' tempered logits. `own` is used up."""
    for index in range(len(own)):
        rates, summary, derivatives = address(own, index), address(summaries, index), address(slopes, index)
        count, summary[PULL] = int(summary[COUNT]), 0.0
        result = _to_rates(rates, count, summary[TOP], summary[TOTAL], temperature)
        if is_open := count > 0 and summary[TOTAL] > 0 and result > -np.inf:
            result += _log_integral(rates, count, finest_step, derivatives, count * with_slopes)
        for at in range(count * with_slopes):
            derivatives[at] = derivatives[at] if is_open else 0.0
            summary[PULL] += derivatives[at]
        out[index] = min(result, 0.0)
