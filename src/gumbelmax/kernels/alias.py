"""Walker's alias table, built in integers by one sweep, and draws from it.

The table has a column for each unmasked item, in index order, and each column holds 2**63 units of probability.
An item's share, counted in columns, is a whole number and a fraction in those units, so nothing is lost in moving it.
"""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, branch, lane_numbers, scratch, shuffle, stack, where
from gumbelmax.kernels.toolkit.tracing import (
    added,
    address,
    after,
    as_floats,
    compensated,
    each_lane,
    load,
    load_part,
    lowest_bit,
    store,
    store_part,
    summed,
    traced,
)
from gumbelmax.kernels.totals import relative_weights
from gumbelmax.kernels.values import (
    BAD_VALUE,
    TOO_FEW,
    Law,
    exact_weights,
    has_bad_value,
    is_unmasked,
    logits_of,
    to_ordinal,
)

_FULL = 2**63 - 1
_BATCH = 16 * WIDTH  # draws whose table lookups are in flight together


class Table(NamedTuple):
    """Column `c` gives itself if the coin is below `entries[2c]`, and otherwise column `entries[2c + 1]`."""

    columns: Any
    has_masked: Any
    entries: Any
    items: Any


def table_space(size: int) -> tuple[IntegerRows, IntegerRows]:
    """Room for the entries of a table over `size` items, and for the items, touched only if some are masked."""
    return np.empty((size + 2 * BLOCK, 2), np.int64), np.empty((1, size), np.int64)


@traced
def _all(flags: Lanes) -> Lanes:
    return ~(~flags).any()


@traced
def _larger_value(best: Lanes, values: Lanes) -> Lanes:
    return where(to_ordinal(values) > to_ordinal(best), values, best)


@traced
def _heaviest(values: Lanes, law: Law) -> tuple[Lanes, Lanes]:
    """The largest logit, and its weight if plain division by that gives the relative weights; otherwise 0."""
    best = values.reduce(_larger_value)
    weight = exact_weights(best)
    plain = ~law.is_logits & law.temperature.equals(1.0) & (weight > 1e-250)
    return logits_of(best, law), where(plain, weight, 0.0)


@traced
def _weights(values: Lanes, count: Lanes, top: Lanes, top_weight: Lanes, law: Law) -> Lanes:
    """Weights as shares of the heaviest. Masked items and absent lanes get -1."""
    weights = branch(
        top_weight > 0,
        lambda: exact_weights(values) / top_weight,
        lambda: relative_weights(logits_of(values, law), top, law),
    )
    return where(is_unmasked(values, law) & (lane_numbers() < count), weights, -1.0)


@helper
def _list_unmasked(values: Address, size: int, law: Law, items: Address, weights: Address) -> int:
    """List the unmasked items' weights, and the items if any is masked. Return how many, or -1 at a bad value."""
    best, has_masked = load_part(values, size), False
    for start in range(0, size, WIDTH):
        some = load_part(after(values, start), size - start)
        if has_bad_value(some, law):
            return -1
        best, has_masked = _larger_value(best, some), has_masked | (not _all(is_unmasked(some, law)))
    top, top_weight = _heaviest(best, law)
    for start in range(0, size, WIDTH):
        some = load_part(after(values, start), size - start)
        store(weights, start, _weights(some, size - start, top, top_weight, law))
    if not has_masked:
        return size
    count = 0
    for item in range(size):
        weight = weights[item]
        items[count], weights[count] = item, weight
        count += weight >= 0
    return count


@traced
def _store_shares(weights: Lanes, scale: Lanes, entries: Pointer) -> None:
    """Until it is settled, a column holds its item's fraction, and the whole number negated bit by bit."""
    shares = weights * scale
    whole = shares.astype(np.int64)
    fraction = ((shares - whole.astype(np.float64)) * 2.0**63).astype(np.int64)
    entries.store(shuffle(fraction, ~whole, (lane // 2 + lane % 2 * WIDTH for lane in range(2 * WIDTH))))


@traced
def _unsettled(entries: Pointer, start: Lanes, heavy: Lanes) -> Lanes:
    """The light, or heavy, items among BLOCK columns, as bits."""
    marks = (entries + 2 * start).load(2 * BLOCK)[1::2]
    return where(heavy, marks < -1, marks.equals(-1)).bitmask()


@helper
def _sweep(entries: Address, columns: int) -> None:
    """Settle the columns: top up each light item from the first heavy one that has a column's worth left."""
    light_start = heavy_start = -BLOCK
    lights = heavies = whole = fraction = 0
    giver = -1
    while True:
        while not lights and light_start + BLOCK < columns:
            light_start += BLOCK
            lights = _unsettled(entries, light_start, False)
        while not heavies and heavy_start + BLOCK < columns:
            heavy_start += BLOCK
            heavies = _unsettled(entries, heavy_start, True)
        if lights and (whole > 0 or not heavies):
            taker, lights = light_start + lowest_bit(lights), lights & (lights - 1)
        elif heavies:  # what the giver has left makes it a light item, which the next heavy one tops up
            taker, left = giver, _FULL if whole else fraction
            giver, heavies = heavy_start + lowest_bit(heavies), heavies & (heavies - 1)
            fraction, whole = entries[2 * giver], ~entries[2 * giver + 1]
            if taker < 0:
                continue
            entries[2 * taker] = left
        else:
            break
        entries[2 * taker + 1] = giver
        fraction -= _FULL - entries[2 * taker]
        whole, fraction = whole + (fraction >> 63), fraction & _FULL
    # The shares add up to the columns only within rounding. The last giver, which is heavy, absorbs the difference.
    entries[2 * giver], entries[2 * giver + 1] = _FULL, giver


@helper
def _build(values: Address, size: int, law: Law, entries: Address, items: Address) -> int:
    # Fresh memory costs as much as the arithmetic, so the weights borrow the entries' far half.
    weights = as_floats(after(entries, size + BLOCK))
    columns = _list_unmasked(values, size, law, items, weights)
    if columns <= 0:
        return columns
    store(weights, columns, each_lane(0.0))
    total = lost = 0.0  # one item will absorb this sum's error
    for start in range(0, columns, _BATCH):
        sums = each_lane(0.0)
        for at in range(start, min(start + _BATCH, columns), WIDTH):
            sums = added(sums, load(weights, at))
        total, lost = compensated((total, lost), summed(sums))
    scale = max(1.0, columns / total)  # so the heaviest item, of weight 1, fills at least a column
    for at in range(0, columns, WIDTH):
        _store_shares(load(weights, at), scale, after(entries, 2 * at))
    for at in range(2 * columns, 2 * (columns + BLOCK)):
        entries[at] = 0
    _sweep(entries, columns)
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
def build(values: ValueRows, law: Law, entries: IntegerRows, items: IntegerRows) -> int:
    """Build the first row's table. Return its number of columns, or -1 at a bad value."""
    return _build(address(values), values.shape[1], law, address(entries), address(items))


@kernel
def draw(entries: IntegerRows, items: IntegerRows, streams: Streams, first: int, out: IntegerRows) -> None:
    """Write draws number `first` and on, from one table, into each row of `out`."""
    table = Table(len(entries), items.size > 0, address(entries), address(items))
    for row in range(len(out)):
        _draw(table, stream_of(streams, row), first, out.shape[1], address(out, row))


@kernel
def build_and_draw(
    values: ValueRows, law: Law, streams: Streams, entries: IntegerRows, items: IntegerRows, out: IntegerRows
) -> int:
    """Draw from a table of each row's own; a row with nothing to draw gets -1s. Return a status."""
    status, size = 0, values.shape[1]
    for row in range(len(values)):
        columns, drawn = _build(address(values, row), size, law, address(entries), address(items)), address(out, row)
        if columns < 0:
            return BAD_VALUE
        if columns:
            table = Table(columns, columns < size, address(entries), address(items))
            _draw(table, stream_of(streams, row), 0, out.shape[1], drawn)
        else:
            status = TOO_FEW
            for at in range(out.shape[1]):
                drawn[at] = -1
    return status
