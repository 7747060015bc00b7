"""The chance of a given order, and of a given set, of winners; and their gradients."""

import math

import numpy as np

from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.keys import LOWEST_KEY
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
from gumbelmax.kernels.toolkit.elementary import exp, exp_and_complement, log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, lane_numbers, maximum, minimum, where
from gumbelmax.kernels.toolkit.tracing import (
    above,
    added,
    address,
    after,
    compensated,
    each_lane,
    larger,
    largest,
    load,
    lowest_bit,
    multiplied,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.totals import block_weights
from gumbelmax.kernels.values import Law

_TAIL = 32.0  # nats below its peak at which a log-concave integrand is cut off


@helper
def _set_aside(
    logits: Address, size: int, chosen: Address, count: int, law: Law, own: Address
) -> tuple[int, float, float]:
    """Copy the chosen items' logits, up to the first -1, to `own`. Return how many, and the `Total` of the others."""
    taken = 0
    while taken < count and chosen[taken] >= 0:
        own[taken], logits[chosen[taken]], taken = logits[chosen[taken]], -np.inf, taken + 1
    tops, sums = each_lane(LOWEST_KEY), each_lane(0.0)
    for at in range(0, size, WIDTH):
        tops = larger(tops, load(logits, at))
    top = largest(tops)
    for at in range(0, size, BLOCK):
        sums = added(sums, block_weights(after(logits, at), top, law))
    for at in range(taken):
        logits[chosen[at]] = own[at]
    return taken, top, summed(sums)


@helper
def _to_steps(steps: Address, count: int, top: float, total: float, temperature: float) -> None:
    """Turn the logits of a ranking into each draw's log-chance, given the `Total` of the others."""
    for rank in range(count - 1, -1, -1):  # from the end, so that weights are only ever added
        logit, lead = steps[rank], (steps[rank] - top) / temperature
        if logit == -np.inf:
            continue
        if lead >= 0:
            others = total * math.exp(-lead)
            steps[rank], top, total = -math.log1p(others), logit, 1 + others
        else:
            total += math.exp(lead)
            steps[rank] = lead - math.log(total)


@kernel
def step_log_probs(logits: FloatRows, law: Law, rows: Integers, rankings: IntegerRows, out: FloatRows) -> None:
    """Write to `out`, which starts as zeros, the log-chance of each draw given those before it.

    Ranking `i` belongs to `logits[rows[i]]`, which is changed and restored.
    """
    for index in range(len(rows)):
        steps = address(out, index)
        count, top, total = _set_aside(
            address(logits, rows[index]), logits.shape[1], address(rankings, index), rankings.shape[1], law, steps
        )
        _to_steps(steps, count, top, total, law.temperature)


@traced
def _grid(start: Lanes, step: Lanes) -> Lanes:
    return start + lane_numbers(np.float64) * step


@traced
def _log_first_outsider(log_times: Lanes) -> Lanes:
    return log_times - exp(log_times)


@traced
def _log_rung(level: Lanes, log_times: Lanes) -> Lanes:
    """log P(rung), less `min(level, 0)`, which could otherwise swamp the part that depends on the time."""
    exponent = level + log_times
    expected = exp(minimum(maximum(exponent, -40.0), 7.0))
    rung = exp_and_complement(-expected)[1]
    early = exponent < 0
    return log(where(early, rung / expected, rung)) + where(
        early, log_times + maximum(level, 0.0), -minimum(level, 0.0)
    )


@traced
def _heights(log_heights: Lanes, peak: Lanes) -> Lanes:
    return summed(exp(log_heights - peak))


@traced
def _slope(level: Lanes, log_times: Lanes, log_heights: Lanes, peak: Lanes) -> Lanes:
    """The derivative of log P(rung) in the level, summed under the heights."""
    expected = exp(minimum(maximum(level + log_times, -40.0), 7.0))
    silent, rung = exp_and_complement(-expected)
    return summed(exp(log_heights - peak) * expected * silent / rung)


@traced
def _last(numbers: Lanes) -> Lanes:
    return numbers[WIDTH - 1]


@helper
def _log_integrand(levels: Address, count: int, start: float, step: float) -> Vector:
    log_times = _grid(start, step)
    total, lost = _log_first_outsider(log_times), each_lane(0.0)
    for at in range(count):
        total, lost = compensated((total, lost), _log_rung(levels[at], log_times))
    return total


@helper
def _log_integral(levels: Address, count: int, finest_step: float, slopes: Address, wanted: int) -> float:
    """Integrate, over the time when the first outsider rings, the chance that all members have rung.

    The integrand is log-concave in log time, with its peak between 0 and log(count + 1). The logarithm's
    derivatives in the first `wanted` levels go to `slopes`.
    """
    start, step = 0.0, math.log(count + 1) / (WIDTH - 1)
    while True:
        heights = _log_integrand(levels, count, start, step)
        peak = largest(heights)
        centre = start + step * lowest_bit(above(heights, peak - 1e-9 * (1 + abs(peak))))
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
                heights = _log_integrand(levels, count, start, direction * step)
                total, edge = total + step * _heights(heights, peak), _last(heights)
                for at in range(wanted):
                    slopes[at] += step * _slope(levels[at], _grid(start, direction * step), heights, peak)
                start += direction * step * WIDTH
        if step <= finest_step or abs(total - previous) < 1e-11 * total:
            for at in range(wanted):
                slopes[at] /= total
            return peak + math.log(total)
        step, previous = max(finest_step, step / 2), total


@helper
def _to_levels(levels: Address, count: int, top: float, total: float, temperature: float) -> float:
    """Turn a set's logits into log-weights against all outsiders. Return what `_log_integral` lacks."""
    result = lost = 0.0
    for at in range(count):
        if levels[at] > -np.inf and total > 0:
            levels[at] = min((levels[at] - top) / temperature - math.log(total), 1000.0)
            result, lost = compensated((result, lost), min(levels[at], 0.0))
        if levels[at] == -np.inf or result == -np.inf:
            return -np.inf
    return result


@kernel
def subset_log_probs(
    logits: FloatRows, law: Law, rows: Integers, subsets: IntegerRows, finest_step: float, levels: Floats, out: Floats
) -> None:
    """As `step_log_probs`, but one log-chance for each set of winners. `levels` is scratch for one set."""
    for index in range(len(rows)):
        count, top, total = _set_aside(
            address(logits, rows[index]),
            logits.shape[1],
            address(subsets, index),
            subsets.shape[1],
            law,
            address(levels),
        )
        result = _to_levels(address(levels), count, top, total, law.temperature)
        if count and total > 0 and result > -np.inf:
            result += _log_integral(address(levels), count, finest_step, address(levels), 0)
        out[index] = min(result, 0.0)


@helper
def _ranking_slopes(steps: Address, count: int, slopes: Address) -> float:
    """Write the derivatives in the members' tempered logits. Return their sum, or NaN if the ranking is impossible."""
    passed = 0.0  # the chances that the items left had at the earlier draws, added up
    for rank in range(count):
        if steps[rank] == -np.inf:
            return np.nan
        missed = -math.expm1(steps[rank])
        slopes[rank], passed = missed - math.exp(steps[rank]) * passed, (passed + 1) * missed
    return passed


@traced
def _shares(logits: Lanes, top: Lanes, law: Law) -> Lanes:
    return exp(minimum((logits - top) / law.temperature, 0.0))


@kernel
def add_gradients(
    logits: FloatRows,
    law: Law,
    draws: IntegerRows,
    cotangents: Floats,
    ordered: bool,
    finest_step: float,
    workspace: FloatRows,
    out: FloatRows,
) -> None:
    """Add the gradients of log-chances in the tempered logits, each times its cotangent. Impossible draws add nothing.

    Each row has equally many consecutive `draws`. `workspace` is scratch for two of them.
    """
    size, levels, slopes = logits.shape[1], address(workspace, 0), address(workspace, 1)
    for index in range(len(draws)):
        row, members = index // (len(draws) // len(logits)), address(draws, index)
        given, gradient, pull = address(logits, row), address(out, row), np.nan
        count, top, total = _set_aside(given, size, members, draws.shape[1], law, levels)
        if ordered:
            _to_steps(levels, count, top, total, law.temperature)
            pull = _ranking_slopes(levels, count, slopes)
        elif count and total > 0 and _to_levels(levels, count, top, total, law.temperature) > -np.inf:
            _log_integral(levels, count, finest_step, slopes, count)
            pull = 0.0
            for at in range(count):
                pull += slopes[at]
        if math.isnan(pull):
            continue
        # Shifting all logits changes nothing, so the outsiders lose what the members gain, in proportion to weight.
        for at in range(count):
            slopes[at] = gradient[members[at]] + cotangents[index] * slopes[at]
        for at in range(0, size if total > 0 else 0, WIDTH):
            lost = multiplied(_shares(load(given, at), top, law), -cotangents[index] * pull / total)
            store(gradient, at, added(load(gradient, at), lost))
        for at in range(count):
            gradient[members[at]] = slopes[at]
