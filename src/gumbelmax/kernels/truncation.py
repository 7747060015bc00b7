"""Gumbel keys held below a bound."""

import numpy as np

from gumbelmax.kernels.clocks import noise_from_bits
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import FloatRows, kernel
from gumbelmax.kernels.toolkit.elementary import exp, log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, lane_numbers, minimum, where
from gumbelmax.kernels.toolkit.tracing import address, load_part, store_part, traced


def held_below(upper: Lanes, keys: Lanes) -> Lanes:
    """Keys as they would be given that they lie below `upper`: their clocks start once its own has rung."""
    share = exp(minimum(upper - keys, keys - upper))
    rounded = 1.0 + share  # the quotient undoes this rounding, so that a tiny share still counts
    return minimum(upper, keys) - where(rounded > 1.0, log(rounded) * share / (rounded - 1.0), share)


@traced
def _truncated(locations: Lanes, uppers: Lanes, stream: Stream, first: Lanes) -> Lanes:
    w0, w1, _, _ = random_words(stream, Tag.TRUNCATED, first + lane_numbers())
    return held_below(uppers, locations + noise_from_bits(joined(w0, w1)))


@traced
def _are_valid(locations: Lanes, uppers: Lanes) -> Lanes:
    return ~(~((locations < np.inf) & (uppers <= np.inf))).any()


@kernel
def fill_truncated(locations: FloatRows, uppers: FloatRows, streams: Streams, out: FloatRows) -> bool:
    """Return False at a NaN, or at a location of +inf."""
    for row in range(len(out)):
        for at in range(0, out.shape[1], WIDTH):
            count = out.shape[1] - at
            location, upper = load_part(address(locations, row, at), count), load_part(address(uppers, row, at), count)
            if not _are_valid(location, upper):
                return False
            store_part(address(out, row, at), count, _truncated(location, upper, stream_of(streams, row), at))
    return True
