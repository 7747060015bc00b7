"""What an estimate of log Z needs from the best keys of independent races."""

import numpy as np

from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.toolkit.compiling import FloatRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.elementary import exp
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, branch, lane_numbers, minimum, where
from gumbelmax.kernels.toolkit.scattered import gathered, scatter
from gumbelmax.kernels.toolkit.tracing import (
    added,
    address,
    compensated,
    each_lane,
    load_part,
    rows_in_lanes,
    smallest,
    summed,
    traced,
)
from gumbelmax.kernels.totals import block_weights
from gumbelmax.kernels.values import Law


@traced
def _lowered(least: Lanes, keys: Lanes) -> Lanes:
    """The running minimum, which is -inf after any key that is not finite."""
    return minimum(where(keys < np.inf, keys, -np.inf), least)


@traced
def _terms(keys: Lanes, count: Lanes, least: Lanes, as_clocks: Lanes) -> Lanes:
    return where(lane_numbers() < count, branch(as_clocks, lambda: exp(least - keys), lambda: keys - least), 0.0)


@helper
def _sum_across_rows(keys: ValueRows, as_clocks: bool, out: FloatRows) -> bool:
    """`sum_from_least` with a row in each lane, for rows too short to fill the lanes."""
    for first in range(0, len(keys), WIDTH):
        rows, lows, sums = rows_in_lanes(first, len(keys)), each_lane(np.inf), each_lane(0.0)
        for at in range(keys.shape[1]):
            lows = _lowered(lows, gathered(keys, rows, at))
        if smallest(lows) == -np.inf:
            return False
        for at in range(keys.shape[1]):
            sums = added(sums, _terms(gathered(keys, rows, at), WIDTH, lows, as_clocks))
        scatter(lows, out, 0, rows)
        scatter(sums, out, 1, rows)
    return True


@kernel
def sum_from_least(keys: ValueRows, as_clocks: bool, out: FloatRows) -> bool:
    """For each row, write its least key, and the sum of `exp(least - key)` or else of `key - least`.

    False if a key is not finite. The keys must be float64.
    """
    size = keys.shape[1]
    if size < WIDTH:
        return _sum_across_rows(keys, as_clocks, out)
    for row in range(len(keys)):
        lows, sums = each_lane(np.inf), (each_lane(0.0), each_lane(0.0))
        for at in range(0, size, WIDTH):
            lows = _lowered(lows, load_part(address(keys, row, at), size - at))
        least = smallest(lows)
        if least == -np.inf:
            return False
        whole = size - size % BLOCK if as_clocks else 0
        for at in range(0, whole, BLOCK):  # clocks are weights at the temperature -1
            sums = compensated(sums, block_weights(address(keys, row, at), least, Law(True, -1.0)))
        for at in range(whole, size, WIDTH):
            sums = compensated(sums, _terms(load_part(address(keys, row, at), size - at), size - at, least, as_clocks))
        out[0, row], out[1, row] = least, summed(sums[0])
    return True
