"""What an estimate of log Z needs from the best keys of independent races."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import FloatRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.elementary import exp
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, branch, lane_numbers, minimum, where
from gumbelmax.kernels.toolkit.tracing import address, compensated, each_lane, load_part, summed, traced


@traced
def _lowered(least: Lanes, keys: Lanes) -> Lanes:
    """The running minimum, which is -inf after any key that is not finite."""
    return minimum(where(keys < np.inf, keys, -np.inf), least)


@traced
def _smallest(numbers: Lanes) -> Lanes:
    return numbers.reduce(minimum)


@traced
def _terms(keys: Lanes, count: Lanes, least: Lanes, as_clocks: Lanes) -> Lanes:
    return where(lane_numbers() < count, branch(as_clocks, lambda: exp(least - keys), lambda: keys - least), 0.0)


@kernel
def sum_from_least(keys: ValueRows, as_clocks: bool, out: FloatRows) -> bool:
    """For each row, write its least key, and the sum of `exp(least - key)` or else of `key - least`.

    False if a key is not finite. The keys must be float64.
    """
    size = keys.shape[1]
    for row in range(len(keys)):
        lows, sums = each_lane(np.inf), (each_lane(0.0), each_lane(0.0))
        for at in range(0, size, WIDTH):
            lows = _lowered(lows, load_part(address(keys, row, at), size - at))
        least = _smallest(lows)
        if least == -np.inf:
            return False
        for at in range(0, size, WIDTH):
            sums = compensated(sums, _terms(load_part(address(keys, row, at), size - at), size - at, least, as_clocks))
        out[0, row], out[1, row] = least, summed(sums[0])
    return True
