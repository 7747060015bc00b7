"""Walker's alias table, built in integers by one sweep, and draws from it.

Each column holds 2**63 units of probability. An item's share, counted in columns, is a whole number and a fraction in
those units, so nothing is lost in moving it.
"""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.alias.foresight import IN_DOUBT, foresee, sum_blocks
from gumbelmax.kernels.alias.shares import Shares, list_shares
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Address, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, scratch, shuffle, stack, where
from gumbelmax.kernels.toolkit.tracing import address, after, as_floats, load, lowest_bit, prefetch, store_part, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law

_FULL = 2**63 - 1
_BATCH = 16 * WIDTH  # draws whose table lookups are in flight together
_ROWS_AHEAD = 8  # a short row takes so many branches that the CPU cannot look ahead to the next


class Table(NamedTuple):
    """Column `c` gives itself if the coin is below `entries[2c]`, and otherwise column `entries[2c + 1]`."""

    columns: Any
    has_masked: Any
    entries: Any
    items: Any


def are_few(draws: int, size: int) -> bool:
    """Whether foreseeing beats building. A draw costs as much as 80 columns, and more once they outgrow the caches."""
    return draws <= 2 + min(size // 80, 20_000)


def table_space(size: int) -> tuple[IntegerRows, IntegerRows]:
    """Room for the entries of a table over `size` items, and for the items, touched only if some are masked."""
    return np.empty((size + 2 * BLOCK, 2), np.int64), np.empty((1, size), np.int64)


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
def _shares_of(values: Address, size: int, law: Law, entries: Address, items: Address) -> Shares:
    # Fresh memory costs as much as the arithmetic, so the weights borrow the entries' far half.
    return list_shares(values, size, law, items, as_floats(after(entries, size + BLOCK)))


@helper
def _build(shares: Shares, entries: Address) -> None:
    for at in range(0, shares.columns, WIDTH):
        _store_shares(load(shares.weights, at), shares.scale, after(entries, 2 * at))
    for at in range(2 * shares.columns, 2 * (shares.columns + BLOCK)):
        entries[at] = 0
    _sweep(entries, shares.columns)


@traced
def _spin(stream: Stream, draw: Lanes, columns: Lanes) -> tuple[tuple[Lanes, ...], Lanes]:
    """The columns and the coins of some draws."""
    w0, w1, w2, w3 = random_words(stream, Tag.ALIAS, draw)
    spins, coins = joined(w0, w1), (joined(w2, w3) >> 1).view(np.int64)
    lanes = [spins[lane] for lane in range(len(spins))] if spins.width else [spins]
    return tuple(spin.multiply_high(columns.view(np.uint64)).view(np.int64) for spin in lanes), coins


@traced
def _draw_scratch() -> tuple[Pointer, Pointer]:
    return scratch(np.int64, _BATCH), scratch(np.int64, _BATCH)


@traced
def _toss(table: Table, stream: Stream, first: Lanes, columns: Pointer, coins: Pointer) -> None:
    """Draw columns and coins, and start fetching the columns' entries."""
    spun, tossed = _spin(stream, first + lane_numbers(), table.columns)
    coins.store(tossed)
    for lane, column in enumerate(spun):
        (columns + lane).store(column)
        (table.entries + 2 * column).prefetch()


@traced
def _chosen(table: Table, columns: Pointer, coins: Pointer) -> Lanes:
    entries = [table.entries + 2 * (columns + lane).load() for lane in range(WIDTH)]
    thresholds, aliases = (stack([(entry + field).load() for entry in entries]) for field in range(2))
    return where(coins.load(WIDTH) < thresholds, columns.load(WIDTH), aliases)


@helper
def _to_items(table: Table, columns: Address, count: int) -> None:
    if table.has_masked:
        for at in range(count):
            columns[at] = table.items[columns[at]]


@helper
def _draw(table: Table, stream: Stream, first: int, count: int, out: Address) -> None:
    columns, coins = _draw_scratch()
    for start in range(0, count, _BATCH):
        batch, drawn = min(_BATCH, count - start), after(out, start)
        for at in range(0, batch, WIDTH):
            _toss(table, stream, first + start + at, after(columns, at), after(coins, at))
        for at in range(0, batch, WIDTH):
            store_part(after(drawn, at), batch - at, _chosen(table, after(columns, at), after(coins, at)))
        _to_items(table, drawn, batch)


@helper
def _foresee_draws(shares: Shares, stream: Stream, table: Table, count: int, out: Address) -> bool:
    """Draw as if from the table, whose space is borrowed. Return False if it must be built after all."""
    sums = as_floats(table.entries)
    sum_blocks(shares, sums)
    for at in range(count):
        (column,), coin = _spin(stream, at, shares.columns)
        out[at] = foresee(shares, sums, column, coin * 2.0**-63)
        if out[at] == IN_DOUBT:
            return False
    _to_items(table, out, count)
    return True


@kernel
def build(values: ValueRows, law: Law, entries: IntegerRows, items: IntegerRows) -> int:
    """Build the first row's table. Return its number of columns, or -1 at a bad value."""
    shares = _shares_of(address(values), values.shape[1], law, address(entries), address(items))
    if shares.columns > 0:
        _build(shares, address(entries))
    return shares.columns


@kernel
def draw(entries: IntegerRows, items: IntegerRows, streams: Streams, first: int, out: IntegerRows) -> None:
    """Write draws number `first` and on, from one table, into each row of `out`."""
    table = Table(len(entries), items.size > 0, address(entries), address(items))
    for row in range(len(out)):
        _draw(table, stream_of(streams, row), first, out.shape[1], address(out, row))


@kernel
def build_and_draw(
    values: ValueRows, law: Law, streams: Streams, few: bool, entries: IntegerRows, items: IntegerRows, out: IntegerRows
) -> int:
    """Draw from a table of each row's own; a row with nothing to draw gets -1s. Return a status."""
    status, size, count = 0, values.shape[1], out.shape[1]
    for row in range(len(values)):
        prefetch(address(values, row + _ROWS_AHEAD))
        shares, drawn = _shares_of(address(values, row), size, law, address(entries), address(items)), address(out, row)
        if shares.columns < 0:
            return BAD_VALUE
        if not shares.columns:
            status = TOO_FEW
            for at in range(count):
                drawn[at] = -1
            continue
        table = Table(shares.columns, shares.columns < size, address(entries), address(items))
        stream = stream_of(streams, row)
        if not (few and _foresee_draws(shares, stream, table, count, drawn)):
            _build(shares, table.entries)
            _draw(table, stream, 0, count, drawn)
    return status
