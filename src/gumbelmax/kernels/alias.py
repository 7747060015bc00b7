"""Walker's alias table, built in integers by one sweep, and draws from it.

The table has a column for each unmasked item, in index order, and each column holds 2**63 units of probability.
An item's share, counted in columns, is a whole number and a fraction in those units, so nothing is lost in moving it.
"""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, scratch, stack, where
from gumbelmax.kernels.toolkit.tracing import (
    added,
    address,
    after,
    consecutive,
    each_lane,
    larger,
    largest,
    load,
    load_part,
    store,
    store_part,
    summed,
    traced,
)
from gumbelmax.kernels.totals import present_logits, relative_weights
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, has_bad_value

_FULL = 2**63 - 1
_BATCH = 16 * WIDTH  # draws whose table lookups are in flight together


class Table(NamedTuple):
    """Column `c` gives itself if the coin is below `entries[2c]`, and otherwise column `entries[2c + 1]`."""

    columns: Any
    has_masked: Any
    entries: Any
    items: Any


def table_space(size: int) -> tuple[IntegerRows, IntegerRows]:
    """Room for the entries of a table over `size` items, and for building it. Its items go in the first row."""
    return np.empty((size, 2), np.int64), np.empty((2, size + WIDTH), np.int64)


@traced
def _as_floats(integers: Pointer) -> Pointer:
    return integers.view(np.float64)


@traced
def _all_unmasked(logits: Lanes) -> Lanes:
    return ~logits.equals(-np.inf).any()


@helper
def _list_unmasked(values: Address, size: int, law: Law, items: Address, logits: Address) -> tuple[int, float]:
    """List the unmasked items and their logits. Return how many (-1 at a bad value), and the largest logit."""
    count, tops = 0, each_lane(LOWEST_KEY)
    for start in range(0, size, WIDTH):
        some = load_part(after(values, start), size - start)
        if has_bad_value(some, law):
            return -1, 0.0
        store(logits, start, present_logits(some, size - start, law))
        tops = larger(tops, load(logits, start))
        if _all_unmasked(load(logits, start)):
            store(logits, count, load(logits, start))
            store(items, count, consecutive(start, size))
            count += WIDTH
        else:
            for item in range(start, start + WIDTH):
                logit = logits[item]
                items[count], logits[count] = item, logit
                count += logit > -np.inf
    return count, largest(tops)


@helper
def _sweep(entries: Address, columns: int, queue: Address) -> None:
    """Turn shares into entries: top up each light column from the first heavy item that has a column's worth left."""
    lights, heavy = 0, columns - 1  # light items queue from the front, heavy ones from the back
    for column in range(columns):
        is_light = entries[2 * column + 1] == 0
        queue[lights] = queue[heavy] = column
        lights, heavy = lights + is_light, heavy - (not is_light)
    light, heavy, giver = 0, columns - 1, queue[columns - 1]
    fraction, whole = entries[2 * giver], entries[2 * giver + 1]
    while heavy > lights or light < lights:
        if (whole > 0 or heavy <= lights) and light < lights:
            taker, light = queue[light], light + 1
        else:  # what the giver has left makes it a light item, which the next heavy one tops up
            taker, heavy = giver, heavy - 1
            entries[2 * taker], giver = _FULL if whole else fraction, queue[heavy]
            fraction, whole = entries[2 * giver], entries[2 * giver + 1]
        entries[2 * taker + 1] = giver
        fraction -= _FULL - entries[2 * taker]
        whole, fraction = whole + (fraction >> 63), fraction & _FULL
    # The shares add up to the columns only within rounding. The last giver, which is heavy, absorbs the difference.
    entries[2 * giver], entries[2 * giver + 1] = _FULL, giver


@helper
def _build(values: Address, size: int, law: Law, entries: Address, space: IntegerRows) -> int:
    items, weights = address(space, 0), _as_floats(address(space, 1))
    columns, top = _list_unmasked(values, size, law, items, weights)
    if columns <= 0:
        return columns
    for at in range(columns, columns + WIDTH):
        weights[at] = -np.inf
    total = 0.0
    for start in range(0, columns, _BATCH):  # in two levels, which keeps the rounding error small
        sums = each_lane(0.0)
        for at in range(start, min(start + _BATCH, columns), WIDTH):
            store(weights, at, relative_weights(load(weights, at), top, law))
            sums = added(sums, load(weights, at))
        total += summed(sums)
    scale = max(1.0, columns / total)  # so the heaviest item, of weight 1, fills at least a column
    for column in range(columns):
        share = weights[column] * scale
        entries[2 * column], entries[2 * column + 1] = int((share - int(share)) * 2.0**63), int(share)
    _sweep(entries, columns, address(space, 1))
    return columns


@traced
def _draw_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.int64, _BATCH), scratch(np.int64, _BATCH)


@traced
def _toss(table: Table, stream: Stream, first: Lanes, columns: Pointer, coins: Pointer) -> None:
    """Draw columns and coins, and start fetching the columns' entries."""
    w0, w1, w2, w3 = random_words(stream, Tag.ALIAS, first + lane_numbers())
    coins.store((joined(w2, w3) >> 1).view(np.int64))
    spins = joined(w0, w1)
    for lane in range(WIDTH):
        column = spins[lane].multiply_high(table.columns.view(np.uint64)).view(np.int64)
        (columns + lane).store(column)
        (table.entries + 2 * column).prefetch()


@traced
def _chosen(table: Table, columns: Pointer, coins: Pointer) -> Lanes:
    entries = [table.entries + 2 * (columns + lane).load() for lane in range(WIDTH)]
    thresholds, aliases = (stack([(entry + field).load() for entry in entries]) for field in range(2))
    return where(coins.load(WIDTH) < thresholds, columns.load(WIDTH), aliases)


@helper
def _draw(table: Table, stream: Stream, first: int, count: int, out: Address) -> None:
    columns, coins = _draw_scratch()
    for start in range(0, count, _BATCH):
        batch, drawn = min(_BATCH, count - start), after(out, start)
        for at in range(0, batch, WIDTH):
            _toss(table, stream, first + start + at, after(columns, at), after(coins, at))
        for at in range(0, batch, WIDTH):
            store_part(after(drawn, at), batch - at, _chosen(table, after(columns, at), after(coins, at)))
        if table.has_masked:
            for at in range(batch):
                drawn[at] = table.items[drawn[at]]


@kernel
def build(values: ValueRows, law: Law, entries: IntegerRows, space: IntegerRows) -> int:
    """Build the first row's table. Return its number of columns, or -1 at a bad value."""
    return _build(address(values), values.shape[1], law, address(entries), space)


@kernel
def draw(entries: IntegerRows, items: IntegerRows, streams: Streams, first: int, out: IntegerRows) -> None:
    """Write draws number `first` and on, from one table, into each row of `out`."""
    table = Table(len(entries), items.size > 0, address(entries), address(items))
    for row in range(len(out)):
        _draw(table, stream_of(streams, row), first, out.shape[1], address(out, row))


@kernel
def build_and_draw(
    values: ValueRows, law: Law, streams: Streams, entries: IntegerRows, space: IntegerRows, out: IntegerRows
) -> int:
    """Draw from a table of each row's own; a row with nothing to draw gets -1s. Return a status."""
    status, size = 0, values.shape[1]
    for row in range(len(values)):
        columns, drawn = _build(address(values, row), size, law, address(entries), space), address(out, row)
        if columns < 0:
            return BAD_VALUE
        if columns:
            table = Table(columns, columns < size, address(entries), address(space))
            _draw(table, stream_of(streams, row), 0, out.shape[1], drawn)
        else:
            status = TOO_FEW
            for at in range(out.shape[1]):
                drawn[at] = -1
    return status
