"""What an alias table would answer to one draw, found without building it.

The sweep tops up light columns in order, from heavy ones in order. So a light column's alias is the first heavy one at
which the heavy items' running surplus passes the deficit of the light ones before it. A heavy column keeps 1 plus the
running surplus, less the first running deficit to reach that, and its alias is the next heavy one.

This is a screen: the running sums are rounded, and a draw that their errors could change is left to the table.
"""

import numpy as np

from gumbelmax.kernels.alias.shares import Shares
from gumbelmax.kernels.clocks import BLOCK, BLOCK_BITS
from gumbelmax.kernels.toolkit.compiling import Address, helper
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, constant, lane_numbers, maximum, minimum, shuffle, where
from gumbelmax.kernels.toolkit.tracing import compensated, lowest_bit, traced

IN_DOUBT = -1

# A running sum is at most the number of columns, and has under 20 roundings of 2**-53 of itself.
_ERROR_FOR_EACH_COLUMN = 2.0**-46


def _gaps(shares: Shares, start: Lanes, heavy: Lanes, width: int = WIDTH) -> Lanes:
    """The surpluses of heavy items, or the deficits of light ones; 0 for the other kind."""
    surpluses = (shares.weights + start).load(width) * shares.scale - 1.0
    return maximum(where(heavy, surpluses, -surpluses), 0.0)


@traced
def _block_sum(shares: Shares, start: Lanes, heavy: Lanes) -> Lanes:
    return _gaps(shares, start, heavy, BLOCK).reduce(Lanes.__add__)


@traced
def _sum_below(shares: Shares, start: Lanes, heavy: Lanes, stop: Lanes) -> Lanes:
    return where(start + lane_numbers() < stop, _gaps(shares, start, heavy), 0.0).reduce(Lanes.__add__)


@traced
def _straddle(shares: Shares, start: Lanes, heavy: Lanes, carried: Lanes, mark: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The lanes whose running sums pass the mark, as bits; the largest sum that does not; the least that does."""
    gaps = where(start + lane_numbers() < shares.columns, _gaps(shares, start, heavy), 0.0)
    running, zeros = gaps, constant([0.0] * WIDTH, np.float64)
    for shift in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        running += shuffle(zeros, running, range(WIDTH - shift, 2 * WIDTH - shift))
    running += carried
    passes = running > mark
    short, past = where(passes, carried, running).reduce(maximum), where(passes, running, np.inf).reduce(minimum)
    return (passes & (gaps > 0)).bitmask(), short, past


@helper
def sum_blocks(shares: Shares, sums: Address) -> None:
    """Write the running deficit and the running surplus before each block of columns."""
    deficit = surplus = (0.0, 0.0)
    sums[0] = sums[1] = 0.0
    for block in range((shares.columns - 1) >> BLOCK_BITS):
        deficit = compensated(deficit, _block_sum(shares, block * BLOCK, False))
        surplus = compensated(surplus, _block_sum(shares, block * BLOCK, True))
        sums[2 * block + 2], sums[2 * block + 3] = deficit[0], surplus[0]


@helper
def _first_past(shares: Shares, sums: Address, heavy: bool, mark: float) -> tuple[int, float, float]:
    """The column at which one kind's running sum passes the mark, or IN_DOUBT; and that sum before and after it."""
    block, span = 0, 1 + ((shares.columns - 1) >> BLOCK_BITS)
    while span > 1:
        block += (span >> 1) * (sums[2 * (block + (span >> 1)) + heavy] <= mark)
        span -= span >> 1
    short = sums[2 * block + heavy]
    for start in range(block * BLOCK, shares.columns, WIDTH):
        passes, short, past = _straddle(shares, start, heavy, short, mark)
        if passes:
            return start + lowest_bit(passes), short, past
    return IN_DOUBT, short, short


@helper
def _next_heavy(shares: Shares, start: int, otherwise: int) -> int:
    for column in range(start, shares.columns):
        if shares.weights[column] * shares.scale >= 1:
            return column
    return otherwise


@helper
def foresee(shares: Shares, sums: Address, column: int, coin: float) -> int:
    """The column that the table would give for this one and a coin in [0, 1], or IN_DOUBT."""
    share, error = shares.weights[column] * shares.scale, shares.columns * _ERROR_FOR_EACH_COLUMN
    heavy = share >= 1
    if not heavy and coin < share + error:
        return column if coin < share - error else IN_DOUBT
    own = sums[2 * (column >> BLOCK_BITS) + heavy]
    for start in range(column & -BLOCK, column + 1, WIDTH):
        own += _sum_below(shares, start, heavy, column + heavy)
    if not (heavy or own):
        return _next_heavy(shares, 0, IN_DOUBT)
    other, short, past = _first_past(shares, sums, not heavy, own + error)
    is_clear = short < own - error
    if not heavy:
        return other if is_clear else IN_DOUBT
    kept = 1 + own - past
    if coin < kept - 2 * error:
        return column
    return _next_heavy(shares, column + 1, column) if is_clear and coin > kept + 2 * error else IN_DOUBT
