"""Long orders, through NumPy's vectorised integer sort.

Each item becomes one int64: the leading bits of its key, then its position. The map from keys to leading bits never
reverses their order, so after sorting only items that share their leading bits can be out of place.
"""

import numpy as np

from gumbelmax.kernels.clocks import GROUP, draw_group, group_scratch
from gumbelmax.kernels.keys import key_of
from gumbelmax.kernels.leaders import rough_ranks
from gumbelmax.kernels.philox import Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import FlagRows, IntegerRows, Integers, ValueRow, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, branch, lane_numbers, maximum, minimum, stack, where
from gumbelmax.kernels.toolkit.tracing import address, load, load_part, lowest_bit, store_part, traced
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, has_bad_value, logits_of, to_ordinal

TIED = 4  # a status, beside those of `values`
_MASKED = 2**63 - 1
_LEAST_UNIT = 1e-6  # at a lower temperature, ordinary logits would lie beyond the 32 octaves of `_spread`


def position_mask(size: int) -> int:
    return (1 << (size - 1).bit_length()) - 1


@traced
def _typical_logit(values: Pointer, size: Lanes, law: Law) -> Lanes:
    """An upper quartile of a few logits. Measured from it, keys spend no bits on a common offset."""
    logits = logits_of(stack([(values + (size * lane >> 4)).load() for lane in range(WIDTH)]), law)
    unmasked = (logits > -np.inf).astype(np.int64).reduce(Lanes.__add__)
    return where(unmasked > 0, where(rough_ranks(logits).equals(unmasked >> 2), logits, -np.inf).reduce(maximum), 0.0)


def _spread(gaps: Lanes, unit: Lanes) -> Lanes:
    """Integers in the order of the gaps, with 5 bits of exponent above `unit` where a float has 11.

    Without the bits that this frees, repairing near ties is most of a shuffle of 1e8 items.
    """
    sizes = minimum((maximum(gaps, -gaps) + unit).view(np.int64) - unit.view(np.int64), 2**57 - 1) << 5
    return where(gaps < 0, -sizes, sizes)


@traced
def _packed(keys: Lanes, unit: Lanes, reference: Lanes, first: Lanes, mask: Lanes) -> Lanes:
    gaps = reference - keys + 0.0  # adding zero turns -0.0, which would sort apart, into 0.0
    is_spread = (mask >= GROUP) & (unit > _LEAST_UNIT)
    return branch(is_spread, lambda: _spread(gaps, unit), lambda: to_ordinal(gaps)) & ~mask | first + lane_numbers()


@traced
def _packed_items(values: Lanes, noise: Lanes, law: Law, reference: Lanes, first: Lanes, mask: Lanes) -> Lanes:
    keys = key_of(values, noise, law).rounded
    return where(keys > -np.inf, _packed(keys, law.temperature, reference, first, mask), _MASKED)


@kernel
def pack_keys(keys: ValueRow, mask: int, out: Integers) -> None:
    """Pack rounded keys, whose temperature is not known."""
    reference = _typical_logit(address(keys), len(keys), Law(True, 1.0)) if mask >= GROUP else 0.0
    for at in range(0, len(keys), WIDTH):
        count = len(keys) - at
        store_part(address(out, at), count, _packed(load_part(address(keys, at), count), 0.0, reference, at, mask))


@kernel
def pack(values: ValueRows, law: Law, streams: Streams, start: int, stop: int, mask: int, out: IntegerRows) -> int:
    """Pack each row's items from `start`, a multiple of BLOCK, to `stop`. Return a status."""
    noise = group_scratch()
    for row in range(len(values)):
        stream = stream_of(streams, row)
        # A short row has bits to spare.
        reference = _typical_logit(address(values, row), values.shape[1], law) if mask >= GROUP else 0.0
        for group in range(start, stop, GROUP):
            count = min(GROUP, stop - group)
            draw_group(stream, group, count, noise)
            for at in range(0, count, WIDTH):
                some = load_part(address(values, row, group + at), count - at)
                if has_bad_value(some, law):
                    return BAD_VALUE
                packed = _packed_items(some, load(noise, at), law, reference, group + at, mask)
                store_part(address(out, row, group + at), count - at, packed)
    return 0


@traced
def _ties(packed: Lanes, count: Lanes, other: Lanes, mask: Lanes) -> Lanes:
    return ((packed | mask).equals(other | mask) & (packed < _MASKED) & (lane_numbers() < count)).bitmask()


@kernel
def unpack(packed: IntegerRows, k: int, mask: int, tied: FlagRows) -> int:
    """Turn rows whose first k are sorted into positions, -1 for masked items. Return a status.

    Flags each place that shares its leading bits with another and may belong among the first k, and reports TIED.
    """
    status = 0
    for row in range(len(packed)):
        places, flags = address(packed, row), address(tied, row)
        last = places[k - 1]
        if last == _MASKED:
            status |= TOO_FEW
        else:
            for start in range(k, packed.shape[1], WIDTH):
                count = packed.shape[1] - start
                ties = _ties(load_part(address(packed, row, start), count), count, last, mask)
                while ties:
                    at, ties = start + lowest_bit(ties), ties & (ties - 1)
                    flags[k - 1] = flags[at] = 1
                    status |= TIED
                    places[at] &= mask
        previous = ~places[0]
        for at in range(k):
            current = places[at]
            if current | mask == previous | mask and current != _MASKED:
                flags[at - 1] = flags[at] = 1
                status |= TIED
            places[at], previous = -1 if current == _MASKED else current & mask, current
    return status
