"""Values as keys: exact ones in the order of `kernels.keys`, and float32 scores that screen for them."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gumbelmax.cuda.clocks import LN2, quick_log

INFINITY = tl.constexpr(float("inf"))
NOBODY = tl.constexpr(-1)

# A score that can win is a sum of terms below 45 in size. Its roundings and logarithms are off by at most 4e-5.
_MARGIN = tl.constexpr(1e-4)
_UNSCREENED = tl.constexpr(1e30)  # a margin that leaves every item to the exact keys


class Screen(NamedTuple):
    """Scores are `(logit - top logit) * coldness + noise`. Two that differ by `margin` are in their keys' order."""

    top: Any
    coldness: Any
    margin: Any
    least: Any  # only values from this one up,
    below: Any  # and above this one, take part


@triton.jit
def masked_value(is_logits: tl.constexpr) -> tl.constexpr:
    return -INFINITY if is_logits else 0.0


@triton.jit
def load_values(pointers: tl.tensor, present: tl.tensor, is_logits: tl.constexpr) -> tl.tensor:
    """Values as float32 or float64. Absent ones are masked."""
    values = tl.load(pointers, mask=present)
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return tl.where(present, values, masked_value(is_logits))


@triton.jit
def bad_as_infinite(values: tl.tensor, is_logits: tl.constexpr) -> tl.tensor:
    """So that a maximum finds NaN and negative weights too."""
    return tl.where(values < INFINITY if is_logits else values >= 0, values, INFINITY)


@triton.jit
def logits_of(values: tl.tensor, temperature: tl.tensor, is_logits: tl.constexpr) -> tl.tensor:
    logits = values.to(tl.float64)
    if not is_logits:  # at temperature 0 weights rank as themselves
        logits = tl.where(logits > 0, tl.where(temperature > 0, tl.log(logits), logits), -INFINITY)
    return logits


@triton.jit
def key_of(logits: tl.tensor, noise: tl.tensor, temperature: tl.tensor) -> tl.tuple:
    """The rounded sum and its error. Adding 0 turns -0 into 0, which a radix sort might tell apart."""
    scaled = noise * temperature
    rounded = logits + scaled
    absorbed = rounded - logits
    error = (logits - (rounded - absorbed)) + (scaled - absorbed)
    return rounded + 0.0, tl.where(logits > -INFINITY, error + 0.0, 0.0)


@triton.jit
def best_key(rounded: tl.tensor, error: tl.tensor, positions: tl.tensor) -> tl.tuple:
    """Along axis 1: the best key's two parts, and the lowest position that has it."""
    best = tl.max(rounded, 1, keep_dims=True)
    error = tl.where(rounded == best, error, -INFINITY)
    best_error = tl.max(error, 1, keep_dims=True)
    winner = tl.min(tl.where(error == best_error, positions.to(tl.int64), 2**62), 1, keep_dims=True)
    return best, best_error, tl.where(best > -INFINITY, winner, NOBODY)


@triton.jit
def _close_logits(values: tl.tensor, is_logits: tl.constexpr) -> tl.tensor:
    if not is_logits:
        if values.dtype == tl.float64:
            values = tl.log(values)
        else:
            tiny = values < 2.0**-100  # the quick logarithm takes subnormals for 0
            values = quick_log(tl.where(tiny, values * 2.0**64, values)) - tl.where(tiny, 64 * LN2, 0.0)
    return values


@triton.jit
def screen_for(top: tl.tensor, temperature: tl.tensor, is_logits: tl.constexpr) -> Screen:
    """A screen for values whose largest is `top`."""
    fits = (temperature > 1e-20) & (temperature < 1e20)
    coldness = tl.where(fits, 1.0 / temperature.to(tl.float32), 0.0)
    top_logit, margin = _close_logits(top, is_logits), tl.where(fits, _MARGIN, _UNSCREENED)
    if not is_logits:  # the temperature scales the logarithms' errors
        margin = margin + 2e-6 * (tl.minimum(tl.abs(top_logit), 1e3).to(tl.float32) + 1) * coldness
    least = tl.where(temperature > 0, -INFINITY, top)
    return Screen(top_logit, coldness, margin, least, tl.full((), masked_value(is_logits), top.dtype))


@triton.jit
def takes_part(values: tl.tensor, screen: Screen) -> tl.tensor:
    return (values >= screen.least) & (values > screen.below)


@triton.jit
def scores_of(values: tl.tensor, noise: tl.tensor, screen: Screen, is_logits: tl.constexpr) -> tl.tensor:
    # A gap that overflows must not meet a coldness of 0.
    gaps = tl.maximum((_close_logits(values, is_logits) - screen.top).to(tl.float32), -1e38)
    return tl.where(takes_part(values, screen), gaps * screen.coldness + noise, -INFINITY)


@triton.jit
def tallies(near: tl.tensor, places: tl.tensor) -> tl.tensor:
    """Terms whose sum counts the items near the lead in its high word and, if there is one, has its place below."""
    return tl.where(near, places.to(tl.int64) + 2**32, 0)


@triton.jit
def is_close(tally: tl.tensor) -> tl.tensor:
    return tally >= 2**33


@triton.jit
def leader(tally: tl.tensor, start: tl.tensor) -> tl.tensor:
    return tl.where(tally > 0, start + (tally - 2**32), NOBODY)
