"""One round of A* sampling for many searches, each with a max-heap of boxes.

A box is a record of floats: the proposal's best key in it, its bound, and then five runs with an entry for each
dimension. Two runs are its corners. Three are the logarithms of the proposal's mass below, inside and above it. Cutting
a box only scales and adds these, so no mass is ever lost to a subtraction. A search's best point so far is a record
too: the proposal's key, its log ratio in place of a bound, and its coordinates.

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

KEY, BOUND, SIDES = range(3)
LOW, HIGH, BELOW, INSIDE, ABOVE = range(5)

# The columns of a plan: the axis to cut, the log shares of the two parts for a cut at the point and for a deep cut,
# and the place of the deep cut among that axis's tails, or 0 if there is none.
AXIS, SHARES, DEEP_SHARES, DEEP_CUT, PLAN = 0, 1, 3, 5, 6

_DEEP = 4.0  # nats

# A search takes one more box a round for every _WIDENING points that it has drawn, so 100,000 take only 1,700 rounds.
# It takes a needless box only in a round that also takes every needed one, so at most once for each level of cuts.
_WIDENING, _WIDEST = 256, 1024  # one search alone must fit in a wave


class Wave(NamedTuple):
    """Searches that advance together, with a row for each."""

    numbers: Integers
    heaps: FloatRows
    sizes: Integers  # of the heaps; 0 once a search is over
    spent: Integers  # the points drawn


class Taken(NamedTuple):
    """The boxes of one round. Each has its search's row in the wave, and its place among that search's boxes."""

    boxes: FloatRows
    homes: Integers
    turns: Integers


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
def _beats(key: float, bound: float, rival: Address) -> bool:
    """Whether `key + bound` is above the rival's. The sums themselves would lose the keys beside a huge bound."""
    return key - rival[KEY] + (0.0 if bound == rival[BOUND] else bound - rival[BOUND]) > 0


@helper
def _copy(source: Address, target: Address, width: int) -> None:
    for field in range(width):
        target[field] = source[field]


@kernel
def fill_root_keys(boxes: FloatRows, numbers: Integers, streams: Streams) -> None:
    for row in range(len(boxes)):
        boxes[row, KEY] = -math.log(-math.log1p(-_uniforms(stream_of(streams, numbers[row]), 0)[0]))


@helper
def _plan_deep_cut(below: float, inside: float, above: float, plan: Address) -> float:
    """A cut at a drawn point gets one nat further into a tail. So double the depth there, and then halve back.

    Return the cut's tail, or 0 if the box is not deep in one.
    """
    beyond = min(below, above)
    if inside >= -_DEEP or inside - beyond < _DEEP - 1:  # most boxes fail the next test, and this one costs nothing
        return 0.0
    near = _log_sum(inside, beyond)
    if not (near < -_DEEP and near - beyond > _DEEP):
        return 0.0
    depth, upper = max(2 * near, (near + beyond) / 2), int(above < below)
    far_share = depth + math.log1p(-math.exp(beyond - depth)) - inside
    plan[DEEP_SHARES + upper], plan[DEEP_SHARES + 1 - upper] = far_share, math.log1p(-math.exp(far_share))
    return -depth if upper else depth


@kernel
def propose(
    tails: FloatRows, lengths: Integers, wave: Wave, taken: Taken, streams: Streams, scales: Floats, plans: FloatRows
) -> None:
    """Draw a point in each box, as `tails[axis, row]`, and plan to cut the box across its widest side.

    The tails of deep cuts follow those of the points, up to `lengths[axis]`.
    """
    d = len(scales)
    for axis in range(d):
        lengths[axis] = len(taken.boxes)
    for row in range(len(taken.boxes)):
        stream, plan = stream_of(streams, wave.numbers[taken.homes[row]]), address(plans, row)
        sides, widest = address(taken.boxes, row, SIDES), (-1.0, -np.inf)
        for axis in range(d):
            below, inside, above = sides[BELOW * d + axis], sides[INSIDE * d + axis], sides[ABOVE * d + axis]
            u = _uniforms(stream, 1 + taken.turns[row] * (d + 1) + axis)[0]
            left, right = math.log(u), math.log1p(-u)
            tail = _log_sum(below, inside + left)
            tails[axis, row] = tail if tail < -math.log(2.0) else -_log_sum(above, inside + right)
            width = ((sides[HIGH * d + axis] - sides[LOW * d + axis]) / scales[axis], inside)
            if axis == 0 or width > widest:
                widest, plan[AXIS], plan[SHARES], plan[SHARES + 1] = width, axis, left, right
        axis, plan[DEEP_CUT] = int(plan[AXIS]), 0
        deep = _plan_deep_cut(sides[BELOW * d + axis], sides[INSIDE * d + axis], sides[ABOVE * d + axis], plan)
        if deep:
            tails[axis, lengths[axis]], plan[DEEP_CUT] = deep, lengths[axis]
            lengths[axis] += 1


@kernel
def fill_points(quantiles: FloatRows, boxes: FloatRows, points: FloatRows) -> bool:
    """Hold each point within its box, against rounding. False if a coordinate is not finite."""
    d, finite = points.shape[1], True
    for row in range(len(points)):
        for axis in range(d):
            side, coordinate = address(boxes, row, SIDES + axis), address(quantiles, axis)[row]
            address(points, row)[axis] = min(max(coordinate, side[LOW * d]), side[HIGH * d])
            finite &= abs(coordinate) < np.inf
    return finite


@kernel
def first_breach(boxes: FloatRows, owners: Integers, points: FloatRows, values: Floats) -> int:
    """The first box whose point, `owners[box]`, has the value NaN or +inf, or lies in it above its bound; or -1."""
    d = points.shape[1]
    for row in range(len(boxes)):
        box, value, point = address(boxes, row), values[owners[row]], address(points, owners[row])
        if not value < np.inf:
            return row
        if value > box[BOUND] + 1e-9 + 1e-14 * abs(value):  # a tight bound may be rounded the other way
            is_inside = True
            for axis in range(d):
                is_inside &= box[SIDES + LOW * d + axis] <= point[axis] <= box[SIDES + HIGH * d + axis]
            if is_inside:
                return row
    return -1


@kernel
def divide(
    points: FloatRows,
    values: Floats,
    quantiles: FloatRows,
    wave: Wave,
    taken: Taken,
    streams: Streams,
    plans: FloatRows,
    bests: FloatRows,
    parts: FloatRows,
    owners: Integers,
) -> int:
    """Enter the points in their races and cut the boxes. Write the parts that can still win, and count them.

    Any cut is right, since the clocks left in a box start afresh.
    """
    d, count = points.shape[1], 0
    for row in range(len(points)):
        box, plan, number = address(taken.boxes, row), address(plans, row), wave.numbers[taken.homes[row]]
        best = address(bests, number)
        if _beats(box[KEY], values[row], best):
            best[KEY], best[BOUND] = box[KEY], values[row]
            _copy(address(points, row), after(best, SIDES), d)
        axis, mass = int(plan[AXIS]), 0.0
        side = after(box, SIDES + axis)
        for each in range(d):
            mass += box[SIDES + INSIDE * d + each]
        cut, shares = points[row, axis], after(plan, SHARES)
        if plan[DEEP_CUT] and side[LOW * d] < quantiles[axis, int(plan[DEEP_CUT])] < side[HIGH * d]:
            cut, shares = quantiles[axis, int(plan[DEEP_CUT])], after(plan, DEEP_SHARES)
        uniforms = _uniforms(stream_of(streams, number), 1 + taken.turns[row] * (d + 1) + d)
        for upper in range(2):
            key = -_log_sum(-box[KEY], math.log(-math.log1p(-uniforms[upper])) - mass - shares[upper])
            if _beats(key, box[BOUND], best):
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
    while at and _beats(box[KEY], box[BOUND], after(heap, (at - 1) // 2 * width)):
        _copy(after(heap, (at - 1) // 2 * width), after(heap, at * width), width)
        at = (at - 1) // 2
    _copy(box, after(heap, at * width), width)


@helper
def _drop_top(heap: Address, left: int, width: int) -> None:
    last, at = after(heap, left * width), 0
    while 2 * at + 1 < left:
        child, second = 2 * at + 1, after(heap, min(2 * at + 2, left - 1) * width)
        child += _beats(second[KEY], second[BOUND], after(heap, child * width))
        if not _beats(heap[child * width + KEY], heap[child * width + BOUND], last):
            break
        _copy(after(heap, child * width), after(heap, at * width), width)
        at = child
    _copy(last, after(heap, at * width), width)


@helper
def _breadth(size: int, spent: int) -> int:
    return min(size, 1 + spent // _WIDENING, _WIDEST)


@kernel
def queue(parts: FloatRows, homes: Integers, wave: Wave, bests: FloatRows) -> tuple[int, int, int]:
    """Queue the parts that can still win, and end the searches that have no such box.

    Return what the next round needs: its most boxes, room in each heap, and the most points that a search has drawn.
    """
    for row in range(len(parts)):
        part, home = address(parts, row), homes[row]
        if _beats(part[KEY], part[BOUND], address(bests, wave.numbers[home])):
            _push(address(wave.heaps, home), wave.sizes[home], part, parts.shape[1])
            wave.sizes[home] += 1
    count = room = most = 0
    for home in range(len(wave.sizes)):
        size, top = wave.sizes[home], address(wave.heaps, home)
        if size and _beats(top[KEY], top[BOUND], address(bests, wave.numbers[home])):
            breadth = _breadth(size, wave.spent[home])
            count, room, most = count + breadth, max(room, size + breadth), max(most, wave.spent[home])
        else:
            wave.sizes[home] = 0
    return count, room, most


@kernel
def take(bests: FloatRows, wave: Wave, budget: int, taken: Taken) -> int:
    """Take each search's best boxes off its heap, and count them."""
    width, count = taken.boxes.shape[1], 0
    for home in range(len(wave.sizes)):
        heap = address(wave.heaps, home)
        for _ in range(min(_breadth(wave.sizes[home], wave.spent[home]), budget - wave.spent[home])):
            if not _beats(heap[KEY], heap[BOUND], address(bests, wave.numbers[home])):
                break
            _copy(heap, address(taken.boxes, count), width)
            taken.homes[count], taken.turns[count], count = home, wave.spent[home], count + 1
            wave.spent[home] += 1
            wave.sizes[home] -= 1
            _drop_top(heap, wave.sizes[home], width)
    return count
