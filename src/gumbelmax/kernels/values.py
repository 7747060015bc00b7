"""How kernels read weights and logits of any dtype.

Floats are compared, tested and widened through their bits, which sees NaN and signs at once, and keeps subnormal
weights alive when the process has set the CPU to flush them to zero.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gumbelmax.kernels.toolkit.elementary import ROUGH_LOG_UNDER, close_log, log, rough_log, whole_to_float
from gumbelmax.kernels.toolkit.lanes import Lanes, branch, constant, where
from gumbelmax.kernels.toolkit.tracing import traced

# Numba has no 16-bit floats on the CPU, so they travel as these views. True 16-bit integers are widened first.
FLOAT16, BFLOAT16 = np.dtype(np.uint16), np.dtype(np.int16)

_INFINITY_BITS = {
    FLOAT16: 0x7C00,
    BFLOAT16: 0x7F80,
    np.dtype(np.float32): 0x7F80_0000,
    np.dtype(np.float64): 0x7FF0_0000_0000_0000,
}

# What a kernel reports, as bit flags.
BAD_VALUE, TOO_FEW = 1, 2


class Law(NamedTuple):
    """How values become a distribution."""

    is_logits: Annotated[Any, bool]  # `Lanes` inside traced functions
    temperature: Annotated[Any, float]

    @property
    def masked(self) -> float:
        """The value of an item that cannot be drawn."""
        return -np.inf if self.is_logits else 0.0


def _signed(values: Lanes) -> Lanes:
    return values.view(f"i{values.dtype.itemsize}")


def _flip_negatives(bits: Lanes) -> Lanes:
    sign = 8 * bits.dtype.itemsize - 1
    return bits ^ (bits >> sign) & (2**sign - 1)


def to_ordinal(values: Lanes) -> Lanes:
    """Integers in the order of the values. NaNs lie beyond the infinities, and -0.0 is -1."""
    return _flip_negatives(_signed(values)) if values.dtype in _INFINITY_BITS else values


def from_ordinal(ordinals: Lanes, dtype: np.dtype[Any]) -> Lanes:
    return _flip_negatives(ordinals).view(dtype) if dtype in _INFINITY_BITS else ordinals


def out_of_range(lowest: Lanes, highest: Lanes, dtype: np.dtype[Any], law: Any) -> Lanes:
    """Whether ordinals between these extremes include NaN, +inf or a negative weight."""
    if dtype not in _INFINITY_BITS:
        return (lowest < 0) & ~law.is_logits
    infinity = _INFINITY_BITS[dtype]
    return (highest >= infinity) | (lowest < where(law.is_logits, constant(~infinity, lowest.dtype), -1))


@traced
def has_bad_value(values: Lanes, law: Law) -> Lanes:
    ordinals = to_ordinal(values)
    return out_of_range(ordinals, ordinals, values.dtype, law).any()


def widened(values: Lanes) -> Lanes:
    """The same numbers as float32 or float64."""
    if values.dtype == BFLOAT16:
        return (values.astype(np.int32) << 16).view(np.float32)
    if values.dtype == FLOAT16:
        bits = values.astype(np.int32)
        size = bits & 0x7FFF
        subnormal = (size.astype(np.float32) * 2.0**-24).view(np.int32)
        finite = where(size < 0x400, subnormal, (size << 13) + ((127 - 15) << 23))
        return (where(size < 0x7C00, finite, 0x7F80_0000) | (bits >> 15) << 31).view(np.float32)
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _normalised(weights: Lanes) -> tuple[Lanes, Lanes]:
    """Normal numbers, and the powers of two that they lack. A subnormal is its bits times the smallest subnormal."""
    bits, limits = _signed(weights), np.finfo(weights.dtype)
    subnormal = bits < 1 << limits.nmant
    whole = bits.astype(np.float32) if weights.dtype == np.float32 else whole_to_float(bits)
    return where(subnormal, whole, weights), where(subnormal, constant(limits.minexp - limits.nmant, weights.dtype), 0)


def exact_weights(values: Lanes) -> Lanes:
    """Weights as float64, whatever the CPU does with narrower subnormals."""
    numbers = widened(values)
    if numbers.dtype == np.float64:
        return numbers
    size, exponent = _normalised(numbers)
    return size.astype(np.float64) * where(exponent.astype(np.float64) < 0, constant(2.0**-149, np.float64), 1.0)


@traced
def is_unmasked(values: Lanes, law: Law) -> Lanes:
    numbers = widened(values)
    return where(law.is_logits, numbers > -np.inf, _signed(numbers) > 0)


def _logits(values: Lanes, law: Any, log_weight: Any) -> Lanes:
    numbers = widened(values)

    def of_weights() -> Lanes:
        # At temperature 0 only the order counts, and a logarithm would merge neighbouring weights.
        logits = branch(law.temperature > 0, lambda: log_weight(numbers), lambda: numbers.astype(np.float64))
        return where(_signed(numbers) > 0, logits, -np.inf)

    return branch(law.is_logits, lambda: numbers.astype(np.float64), of_weights)


@traced
def logits_of(values: Lanes, law: Law) -> Lanes:
    """The float64 logits before the temperature, with -inf for masked items."""
    return _logits(values, law, lambda weights: log(*(part.astype(np.float64) for part in _normalised(weights))))


@traced
def close_logits(values: Lanes, law: Law) -> Lanes:
    """`logits_of`, but a weight's logarithm may be off by 1e-6 * (1 + its size)."""
    return _logits(values, law, lambda weights: close_log(*_normalised(weights)).astype(np.float64))


def logits_from_above(values: Lanes, law: Law) -> Lanes:
    """Cheap upper bounds on `logits_of`, which keep masked items at -inf."""
    return _logits(values, law, lambda weights: (rough_log(weights) + ROUGH_LOG_UNDER).astype(np.float64))
