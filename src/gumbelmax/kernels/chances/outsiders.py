"""Part a draw's members from its outsiders, who matter to its chance only through their total weight."""

import numpy as np

from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.toolkit.compiling import Address, FloatRows, Floats, IntegerRows, Integers, helper, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.kernels.toolkit.tracing import (
    added,
    address,
    compensated,
    each_lane,
    larger,
    largest,
    load,
    multiplied,
    store,
    summed,
)
from gumbelmax.kernels.totals import relative_weights
from gumbelmax.kernels.values import Law

# The columns of a draw's summary: its members; its outsiders' total weight, where the logit TOP has weight 1; whether
# that was taken from the whole row's; and the sum of the members' slopes, which the kernels that find those add.
COUNT, TOP, TOTAL, IS_SHARED, PULL = range(5)
COLUMNS = 5

_LEAST_LEFT = 1 / 32  # of a row's weight; finding less by subtraction would cancel over five bits


@helper
def _total(logits: Address, size: int, law: Law) -> tuple[float, float]:
    tops, sums = each_lane(LOWEST_KEY), (each_lane(0.0), each_lane(0.0))
    for at in range(0, size, WIDTH):
        tops = larger(tops, load(logits, at))
    top = largest(tops)
    for at in range(0, size, WIDTH):  # every rank repeats this sum's error, and a subtraction magnifies it
        sums = compensated(sums, relative_weights(load(logits, at), top, law))
    return top, summed(sums[0])


@kernel
def set_aside(
    logits: FloatRows,
    temperature: float,
    rows: Integers,
    each: int,
    draws: IntegerRows,
    own: FloatRows,
    summaries: FloatRows,
) -> None:
    """Copy each draw's logits, up to its first -1, to `own`, and summarise it.

    `rows` rise, and draw `i` belongs to `logits[rows[i] - rows[0]]`, which is changed and restored. A row has `each`
    draws, some of which may go to other calls: the route must not depend on that, since it decides the last bits.
    """
    size, k, law = logits.shape[1], draws.shape[1], Law(True, temperature)
    is_read_once, row_top, row_total = each > 1 and size > WIDTH * k, 0.0, 0.0
    for index in range(len(rows)):
        given, members, copies = address(logits, rows[index] - rows[0]), address(draws, index), address(own, index)
        if is_read_once and (not index or rows[index] != rows[index - 1]):
            row_top, row_total = _total(given, size, law)
        count, top, total = 0, row_top, row_total
        while count < k and members[count] >= 0:
            copies[count], count = given[members[count]], count + 1
        for at in range(count if row_total else 0):
            total -= relative_weights(copies[at], top, law)
        summary = address(summaries, index)
        summary[IS_SHARED] = total > _LEAST_LEFT * row_total
        if not summary[IS_SHARED]:
            for at in range(count):
                given[members[at]] = -np.inf
            top, total = _total(given, size, law)
            for at in range(count):
                given[members[at]] = copies[at]
        summary[COUNT], summary[TOP], summary[TOTAL] = count, top, total


@helper
def _charge(logits: Address, size: int, top: float, law: Law, amount: float, gradient: Address) -> None:
    """Take `amount` times its weight from each item. Those above `top` are left with any number."""
    for at in range(0, size if amount else 0, WIDTH):
        store(
            gradient, at, added(load(gradient, at), multiplied(relative_weights(load(logits, at), top, law), -amount))
        )


@kernel
def add_gradients(
    logits: FloatRows,
    temperature: float,
    rows: Integers,
    draws: IntegerRows,
    summaries: FloatRows,
    slopes: FloatRows,
    cotangents: Floats,
    out: FloatRows,
) -> None:
    """Add each draw's gradient in the tempered logits, times its cotangent. `slopes` are its members', and are used up.

    Shifting all logits changes nothing, so the outsiders lose what the members gain, in proportion to weight.
    """
    size, law, row_top, owed = logits.shape[1], Law(True, temperature), 0.0, 0.0
    for index in range(len(rows)):
        given, gradient = address(logits, rows[index] - rows[0]), address(out, rows[index] - rows[0])
        members, own, summary = address(draws, index), address(slopes, index), address(summaries, index)
        count, top = int(summary[COUNT]) if cotangents[index] else 0, summary[TOP]
        amount = cotangents[index] * summary[PULL] / summary[TOTAL] if count and summary[TOTAL] else 0.0
        for at in range(count):
            own[at] = gradient[members[at]] + cotangents[index] * own[at]
        if summary[IS_SHARED]:  # the whole row is charged once, after its last draw, so members are paid back now
            row_top, owed = top, owed + amount
            for at in range(count):
                own[at] += amount * relative_weights(given[members[at]], top, law)
        else:
            _charge(given, size, top, law, amount, gradient)
        for at in range(count):
            gradient[members[at]] = own[at]
        if index + 1 == len(rows) or rows[index + 1] != rows[index]:
            _charge(given, size, row_top, law, owed, gradient)
            owed = 0.0
