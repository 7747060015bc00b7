"""Vector logarithms and exponentials. The platform's own are scalar, and differ in their last bits."""

import math
from collections.abc import Sequence

import numpy as np

from gumbelmax.kernels.toolkit.lanes import Lanes, Operand, maximum, multiply_add, where

# The leading part has 40 bits, so its product with any exponent is exact.
_LN2_LEADING, _LN2_REST = float.fromhex("0x1.62e42fefa2p-1"), 7.371002565167799e-13

# A Chebyshev fit, in s**2, of (2 atanh(s) / s - 2) / s**2 for |s| <= 0.1716. It is off by 5e-18 of the logarithm.
_ATANH_SERIES = (
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
)
# A Chebyshev fit of log(1 + f) / f from sqrt(1/2) - 1 to sqrt(2) - 1, off by 2e-07.
_LOG1P_SERIES = (0.99999997, -0.50000376, 0.3333461, -0.24968865, 0.19913178, -0.17278583, 0.16127973, -0.098964312)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(1, 14))

# A float's bits trace its logarithm by chords, which sag by at most 0.05966. Three float32 roundings of a result
# below 710 add at most 1.3e-4.
ROUGH_LOG_OVER, ROUGH_LOG_UNDER = 2e-4, 0.06


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def polynomial(x: Lanes, coefficients: Sequence[Operand]) -> Lanes:
    # Estrin's scheme: its chain of dependent operations is a third as long as Horner's.
    pairs = [multiply_add(x, high, low) for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    rest = coefficients[2 * len(pairs) :]
    return pairs[0] if len(coefficients) == 2 else polynomial(x * x, [*pairs, *rest])


def whole_to_float(number: Lanes) -> Lanes:
    """Convert 64-bit integers in [0, 2**52) to float64, which AVX2 has no instruction for."""
    return (number | _bits(2.0**52)).view(np.float64) - 2.0**52


def log(x: Lanes, exponent: Lanes | None = None) -> Lanes:
    """log(x * 2**exponent) within one unit in the last place, for positive, normal float64 `x`."""
    shifted = x.view(np.uint64) + (_bits(1.0) - _bits(math.sqrt(0.5)))
    power = whole_to_float(shifted >> 52) - (1023.0 if exponent is None else 1023.0 - exponent)
    f = ((shifted & (2**52 - 1)) + _bits(math.sqrt(0.5))).view(np.float64) - 1.0
    s = f / (f + 2.0)
    square, half_f_squared = s * s, 0.5 * f * f
    small = s * (half_f_squared + square * polynomial(square, _ATANH_SERIES)) + power * _LN2_REST
    return power * _LN2_LEADING + (f - (half_f_squared - small))


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x), and exp(r) - 1 for the remainder r of `x` by log 2."""
    inside = maximum(x, -708.0)
    rounded = inside * (1 / math.log(2)) + 1.5 * 2.0**52
    power = rounded - 1.5 * 2.0**52
    r = inside - power * _LN2_LEADING - power * _LN2_REST
    growth = r * polynomial(r, _EXP_SERIES)
    scaled = (1.0 + growth).view(np.int64) + (rounded.view(np.int64) << 52)
    return where(x > -708.0, scaled.view(np.float64), 0.0), growth


def exp(x: Lanes) -> Lanes:
    """exp(x) for float64 `x` <= 709; results too small to be normal floats are 0."""
    return _exp_parts(x)[0]


def exp_and_complement(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) and 1 - exp(x), each to full relative precision, for `x` <= 0."""
    value, growth = _exp_parts(x)
    return value, where(x > -0.34, -growth, 1.0 - value)


def close_log(x: Lanes, exponent: Lanes | None = None, less_one: Lanes | None = None) -> Lanes:
    """log(x * 2**exponent) in float32, for positive, normal float32 or float64 `x`.

    The error is below 1e-6 of the result, plus that of rounding `x` to float32. A caller who knows `x - 1` better
    than `x` avoids the latter by passing it.
    """
    point, integer = np.finfo(x.dtype).nmant, f"i{x.dtype.itemsize}"
    root_half = int(x.dtype.type(math.sqrt(0.5)).view(integer))
    shifted = x.view(integer) - root_half
    power = (shifted >> point).astype(np.int32).astype(np.float32)
    f = ((shifted & (2**point - 1)) + root_half).view(x.dtype).astype(np.float32) - 1.0
    if less_one is not None:
        f = where(power.equals(0.0), less_one, f)
    if exponent is not None:
        power += exponent.astype(np.float32)
    return multiply_add(power, math.log(2), f * polynomial(f, _LOG1P_SERIES))


def rough_log(x: Lanes) -> Lanes:
    """log(x) in float32, read off the bits of a float32 or float64 `x` >= 0.

    The true value is at most ROUGH_LOG_OVER below this one, and at most ROUGH_LOG_UNDER above.
    Zero and subnormals count as about the smallest normal number.
    """
    if x.dtype == np.float32:
        bits, point, bias = x.view(np.int32), 23, 127
    else:
        bits, point, bias = (x.view(np.uint64) >> 32).astype(np.int32), 20, 1023
    return (bits - (bias << point)).astype(np.float32) * (math.log(2) / 2**point)


def rough_exp(x: Lanes) -> Lanes:
    """The inverse of `rough_log`, for float32 `x` in [-80, 0]: up to exp(ROUGH_LOG_UNDER) times too large."""
    return ((x * (2**23 / math.log(2))).astype(np.int32) + (127 << 23)).view(np.float32)
