"""One round of A* sampling for many searches, each with a max-heap of boxes.

A box is a record of floats: the highest key that a point in it can have, the proposal's best key in it, its bound, and
then five runs with an entry for each dimension. Two runs are its corners. Three are the logarithms of the proposal's
mass below, inside and above it. Cutting a box only scales and adds these, so no mass is ever lost to a subtraction.

A point travels as its *tail*: `log cdf` below the proposal's median, and `-log sf` above.
"""

import math
from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, FloatRows, Floats, Integers, helper, kernel
from gumbelmax.kernels.toolkit.elementary import whole_to_float
from gumbelmax.kernels.toolkit.lanes import Lanes
from gumbelmax.kernels.toolkit.tracing import address, after, traced

CEILING, KEY, BOUND, SIDES = range(4)
LOW, HIGH, BELOW, INSIDE, ABOVE, RUNS = range(6)

# The columns of a plan: the axis to cut, the log shares of the two parts for a cut at the point and for a deep cut,
# and the deep cut's tail or NaN.
AXIS, SHARES, DEEP_SHARES, DEEP_TAIL, PLAN = 0, 1, 3, 5, 6

_DEEP = 4.0  # nats


class Wave(NamedTuple):
    """Searches that advance together. Row `i` of `boxes` is the box that search `numbers[i]` has just taken."""

    boxes: FloatRows
    numbers: Integers
    homes: Integers  # each search's row of `heaps` and `sizes`
    heaps: FloatRows
    sizes: Integers
    depth: int  # the points that each search has drawn


@traced
def _uniforms(stream: Stream, index: Lanes) -> tuple[Lanes, Lanes]:
    w0, w1, w2, w3 = random_words(stream, Tag.BOX, index)
    first, second = ((whole_to_float(joined(*pair) >> 12) + 0.5) * 2.0**-52 for pair in ((w0, w1), (w2, w3)))
    return first, second


@helper
def _log_sum(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@helper
def _copy(source: Address, target: Address, width: int) -> None:
    for field in range(width):
        target[field] = source[field]


@kernel
def fill_root_keys(boxes: FloatRows, numbers: Integers, streams: Streams) -> None:
    for row in range(len(boxes)):
        boxes[row, KEY] = -math.log(-math.log1p(-_uniforms(stream_of(streams, numbers[row]), 0)[0]))


@helper
def _plan_deep_cut(below: float, inside: float, above: float, plan: Address) -> None:
    """A cut at a drawn point gets one nat further into a tail. So double the depth there, and then halve back."""
    beyond = min(below, above)
    near = _log_sum(inside, beyond)
    plan[DEEP_TAIL] = np.nan
    if near < -_DEEP and near - beyond > _DEEP:
        depth, upper = max(2 * near, (near + beyond) / 2), int(above < below)
        far_share = depth + math.log1p(-math.exp(beyond - depth)) - inside
        plan[DEEP_SHARES + upper], plan[DEEP_SHARES + 1 - upper] = far_share, math.log1p(-math.exp(far_share))
        plan[DEEP_TAIL] = -depth if upper else depth


@kernel
def propose(tails: FloatRows, wave: Wave, streams: Streams, scales: Floats, plans: FloatRows) -> None:
    """Draw a point in each box, as `tails[axis, row]`, and plan to cut the box across its widest side."""
    d = len(scales)
    for row in range(len(wave.boxes)):
        stream, plan = stream_of(streams, wave.numbers[row]), address(plans, row)
        sides, widest = address(wave.boxes, row, SIDES), (-1.0, -np.inf)
        for axis in range(d):
            below, inside, above = sides[BELOW * d + axis], sides[INSIDE * d + axis], sides[ABOVE * d + axis]
            u = _uniforms(stream, 1 + wave.depth * (d + 1) + axis)[0]
            left, right = math.log(u), math.log1p(-u)
            tail = _log_sum(below, inside + left)
            tails[axis, row] = tail if tail < -math.log(2.0) else -_log_sum(above, inside + right)
            width = ((sides[HIGH * d + axis] - sides[LOW * d + axis]) / scales[axis], inside)
            if axis == 0 or width > widest:
                widest, plan[AXIS], plan[SHARES], plan[SHARES + 1] = width, axis, left, right
        axis = int(plan[AXIS])
        _plan_deep_cut(sides[BELOW * d + axis], sides[INSIDE * d + axis], sides[ABOVE * d + axis], plan)


@kernel
def divide(
    points: FloatRows,
    values: Floats,
    wave: Wave,
    streams: Streams,
    plans: FloatRows,
    samples: FloatRows,
    keys: Floats,
    parts: FloatRows,
    owners: Integers,
) -> int:
    """Enter the points in their races and cut the boxes. Write the parts that can still win, and count them.

    The plans' deep tails must have become coordinates. Any cut is right, since the clocks left in a box start afresh.
    """
    d, count = points.shape[1], 0
    for row in range(len(points)):
        box, plan, number = address(wave.boxes, row), address(plans, row), wave.numbers[row]
        if box[KEY] + values[row] > keys[number]:
            keys[number] = box[KEY] + values[row]
            _copy(address(points, row), address(samples, number), d)
        axis, mass = int(plan[AXIS]), 0.0
        side = after(box, SIDES + axis)
        for each in range(d):
            mass += box[SIDES + INSIDE * d + each]
        cut, shares = points[row, axis], after(plan, SHARES)
        if side[LOW * d] < plan[DEEP_TAIL] < side[HIGH * d]:
            cut, shares = plan[DEEP_TAIL], after(plan, DEEP_SHARES)
        uniforms = _uniforms(stream_of(streams, number), 1 + wave.depth * (d + 1) + d)
        for upper in range(2):
            key = -_log_sum(-box[KEY], math.log(-math.log1p(-uniforms[upper])) - mass - shares[upper])
            if key + box[BOUND] > keys[number]:
                _copy(box, address(parts, count), parts.shape[1])
                parts[count, KEY], owners[count] = key, row
                own, rest = address(parts, count, SIDES + axis), (BELOW if upper else ABOVE) * d
                own[(LOW if upper else HIGH) * d] = cut
                own[INSIDE * d] += shares[upper]
                own[rest] = _log_sum(side[rest], side[INSIDE * d] + shares[1 - upper])
                count += 1
    return count


@helper
def _push(heap: Address, size: int, box: Address, width: int) -> None:
    at = size
    while at and heap[(at - 1) // 2 * width] < box[CEILING]:
        _copy(after(heap, (at - 1) // 2 * width), after(heap, at * width), width)
        at = (at - 1) // 2
    _copy(box, after(heap, at * width), width)


@helper
def _drop_top(heap: Address, left: int, width: int) -> None:
    last, at = after(heap, left * width), 0
    while 2 * at + 1 < left:
        child = 2 * at + 1
        child += heap[min(child + 1, left - 1) * width] > heap[child * width]
        if heap[child * width] <= last[CEILING]:
            break
        _copy(after(heap, child * width), after(heap, at * width), width)
        at = child
    _copy(last, after(heap, at * width), width)


@kernel
def take_next(parts: FloatRows, owners: Integers, bounds: Floats, wave: Wave, keys: Floats) -> tuple[int, int]:
    """Queue the parts, and move the searches that go on to the front of the wave, each with its best box.

    Return their number and the size of the largest heap. Every heap must have room for two more boxes.
    """
    width, live, largest = wave.boxes.shape[1], 0, 0
    for row in range(len(owners)):
        part, home = address(parts, row), wave.homes[owners[row]]
        part[BOUND] = min(part[BOUND], bounds[row])
        part[CEILING] = part[KEY] + part[BOUND]
        if part[CEILING] > keys[wave.numbers[owners[row]]]:
            _push(address(wave.heaps, home), wave.sizes[home], part, width)
            wave.sizes[home] += 1
    for row in range(len(wave.boxes)):
        home, number = wave.homes[row], wave.numbers[row]
        heap = address(wave.heaps, home)
        if wave.sizes[home] and heap[CEILING] > keys[number]:
            _copy(heap, address(wave.boxes, live), width)
            wave.sizes[home] -= 1
            _drop_top(heap, wave.sizes[home], width)
            wave.homes[live], wave.numbers[live] = home, number
            live, largest = live + 1, max(largest, wave.sizes[home])
    return live, largest
