"""The total weight of a row, for log-probabilities."""

import math

import numpy as np

from gumbelmax.kernels.clocks import BLOCK, GROUP, group_scratch
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.toolkit.compiling import FloatRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.elementary import exp
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, constant, lane_numbers, maximum, where
from gumbelmax.kernels.toolkit.tracing import (
    added,
    address,
    after,
    each_lane,
    larger,
    largest,
    load_part,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.values import Law, logits_of, widened


@traced
def present_logits(values: Lanes, count: Lanes, law: Law) -> Lanes:
    """The logits of the first `count` lanes, with the others masked."""
    return where(lane_numbers() < count, logits_of(values, law), -np.inf)


@traced
def relative_weights(logits: Lanes, top: Lanes, law: Law) -> Lanes:
    """Tempered weights as a share of the weight whose logit is `top`."""
    return exp((logits - top) * (constant(1.0, np.float64) / law.temperature))


@traced
def block_weights(logits: Pointer, top: Lanes, law: Law) -> Lanes:
    return relative_weights(logits.load(BLOCK), top, law).reduce(Lanes.__add__, WIDTH)


@traced
def _store_block(values: Pointer, law: Law, out: Pointer) -> Lanes:
    logits = logits_of(values.load(BLOCK), law)
    out.store(logits)
    return logits.reduce(maximum, WIDTH)


@traced
def _present_weights(values: Lanes, count: Lanes) -> Lanes:
    return where(lane_numbers() < count, widened(values).astype(np.float64), 0.0)


@kernel
def total_weights(values: ValueRows, law: Law, out: FloatRows) -> None:
    """For each row of valid values, write a logit `top` and the sum of `exp((logit - top) / temperature)`."""
    logits, size = group_scratch(), values.shape[1]
    for row in range(len(values)):
        if not law.is_logits and law.temperature == 1:
            sums = each_lane(0.0)
            for at in range(0, size, WIDTH):
                sums = added(sums, _present_weights(load_part(address(values, row, at), size - at), size - at))
            if 1e-10 < summed(sums) < np.inf:  # far above any subnormals that the CPU may have flushed
                out[row, 0], out[row, 1] = math.log(summed(sums)), 1.0
                continue
        top, total = LOWEST_KEY, 0.0
        for start in range(0, size, GROUP):
            count, tops, sums = min(GROUP, size - start), each_lane(top), each_lane(0.0)
            whole = count - count % BLOCK
            for at in range(0, whole, BLOCK):
                tops = larger(tops, _store_block(address(values, row, start + at), law, after(logits, at)))
            for at in range(whole, count, WIDTH):
                some = present_logits(load_part(address(values, row, start + at), count - at), count - at, law)
                store(logits, at, some)
                tops = larger(tops, some)
            top, old_top = largest(tops), top
            for at in range(count, count + (-count) % BLOCK):
                logits[at] = -np.inf
            for at in range(0, count, BLOCK):
                sums = added(sums, block_weights(after(logits, at), top, law))
            total = total * relative_weights(old_top, top, law) + summed(sums)
        out[row, 0], out[row, 1] = top, total
