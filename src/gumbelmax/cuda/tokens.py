"""One token from each row after top-k, top-p and min-p, by the method and the rules of `kernels.tokens`."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from gumbelmax.cuda.clocks import BLOCK, stream_of
from gumbelmax.cuda.keys import INFINITY, NOBODY, Screen, load_values, scores_of, screen_for
from gumbelmax.cuda.launching import (
    kernel,
    launch,
    of_row,
    parts,
    power_of_two,
    real_of_row,
    require,
    row_argument,
    stream_arguments,
)
from gumbelmax.cuda.screened import LANES, Stretch, block_maxima, in_lanes, load_blocks, load_maxima, winner_of
from gumbelmax.kernels import keys, tokens
from gumbelmax.kernels.philox import Streams

MAX_VOCABULARY = 2**19  # a program holds its row's block maxima in registers

_MASS = tl.constexpr(2.0**tokens.MASS_BITS)
_COLDEST, _HOTTEST = tl.constexpr(keys.MIN_TEMPERATURE), tl.constexpr(keys.MAX_TEMPERATURE)
_LEAST_MIN_P = tl.constexpr(tokens.LEAST_MIN_P)
_ROUGHNESS = tl.constexpr(5e-5)  # twice what float32 weights and their sums can be off, as a share of the total


@triton.jit
def _list_blocks(stretch: Stretch, level: tl.tensor, listed: tl.tensor, span: tl.constexpr) -> tl.tensor:
    """List the blocks whose maximum is above `level`, and return how many."""
    blocks = tl.arange(0, span)
    wanted = load_maxima(stretch, blocks, True) > level
    counts = tl.cumsum(wanted.to(tl.int32))
    tl.debug_barrier()  # other threads may still be reading the last list
    tl.store(listed + counts - 1, blocks, mask=wanted)
    tl.debug_barrier()
    return tl.max(counts)


@triton.jit
def _tile(values: tl.tensor, size: tl.tensor, listed: tl.tensor, count: tl.tensor, start: tl.tensor) -> tl.tensor:
    blocks = start + tl.arange(0, LANES)[:, None]
    wanted = blocks < count
    if listed is not None:
        blocks = tl.load(listed + blocks, mask=wanted, other=0)
    return load_blocks(values, size, blocks * BLOCK, wanted, True)


@triton.jit
def _kth_largest(
    values: tl.tensor, size: tl.tensor, listed: tl.tensor, count: tl.tensor, k: tl.tensor, ends: tl.tuple
) -> tl.tensor:
    """Bisect between two values that enclose it. The ends move to values that occur, so about log(k) passes do."""
    low, high = ends
    while low < high:
        middle = tl.minimum(low * 0.5 + high * 0.5, high)
        middle = tl.where(middle > low, middle, high)
        cutoff = tl.where(low > -INFINITY, middle, -INFINITY)  # the first pass looks for the least unmasked value
        reached, least, most = tl.zeros((), tl.int32), high, low
        for start in range(0, count, LANES):
            tile = _tile(values, size, listed, count, start)
            reaches = (tile >= cutoff) & (tile > -INFINITY)
            reached += tl.sum(reaches.to(tl.int32))
            least = tl.minimum(least, tl.min(tl.where(reaches, tile, INFINITY)))
            most = tl.maximum(most, tl.max(tl.where(reaches, -INFINITY, tile)))
        low, high = tl.where(reached >= k, least, low), tl.where(reached > k, high, tl.where(reached < k, most, least))
    return low


@triton.jit
def _top_k_cut(stretch: Stretch, top: tl.tensor, k: tl.tensor, listed: tl.tensor, span: tl.constexpr) -> tl.tensor:
    """The k-th largest block maximum is a floor for it, so only the fewer than k blocks above that are read."""
    blocks = (stretch.size - 1) // (BLOCK * BLOCK) + 1
    floor = _kth_largest(stretch.maxima, blocks * BLOCK, None, blocks, k, (tl.full((), -INFINITY, top.dtype), top))
    return _kth_largest(stretch.row, stretch.size, listed, _list_blocks(stretch, floor, listed, span), k, (floor, top))


@triton.jit
def _masses(
    stretch: Stretch, kept: Screen, pivot: tl.tensor, listed: tl.tensor, count: tl.tensor, exact: tl.constexpr
) -> tl.tuple:
    """In the listed blocks, the mass above the pivot and all the mass that top-k kept."""
    higher = tl.zeros((LANES,), tl.int64 if exact else tl.float32)
    total = higher
    for start in range(0, count, LANES):
        tile = _tile(stretch.row, stretch.size, listed, count, start)
        if exact:
            weights = tl.exp((tile.to(tl.float64) - kept.top.to(tl.float64)) * (1.0 / stretch.temperature))
            masses = tl.where(tile >= kept.least, (weights * _MASS).to(tl.int64), 0)
        else:
            masses = tl.exp(scores_of(tile, 0.0, kept, True))
        higher += tl.sum(tl.where(tile > pivot, masses, 0), 1)
        total += tl.sum(masses, 1)
    return tl.sum(higher).to(tl.float64), tl.sum(total).to(tl.float64)


@triton.jit
def _in_nucleus(
    stretch: Stretch, kept: Screen, pivot: tl.tensor, top_p: tl.tensor, listed: tl.tensor, span: tl.constexpr
) -> tl.tensor:
    """Whether the tokens above the pivot have less than `top_p` of the mass.

    Rough weights of the blocks above the pivot usually settle it, since each other block weighs from 1 to BLOCK times
    its maximum. Failing that, all blocks are weighed roughly, and then exactly.
    """
    level, count, inside, stage = pivot, tl.zeros((), tl.int32), pivot < -INFINITY, tl.zeros((), tl.int32)
    while stage < 2:
        count = _list_blocks(stretch, level, listed, span)
        higher, total = _masses(stretch, kept, pivot, listed, count, False)
        maxima = load_maxima(stretch, tl.arange(0, span), True)
        unread = tl.sum(tl.where(maxima > level, 0.0, tl.exp(scores_of(maxima, 0.0, kept, True))))
        room = (total + BLOCK * unread) * _ROUGHNESS + stretch.size / _MASS
        inside = higher + room < top_p * (total + unread)
        settled = (kept.coldness > 0) & (inside | (higher - room > top_p * (total + BLOCK * unread)))
        level, stage = kept.below, tl.where(settled, 3, stage + 1)
    if stage == 2:
        exact_higher, exact_total = _masses(stretch, kept, pivot, listed, count, True)
        inside = exact_higher < top_p * exact_total
    return inside


@triton.jit
def _with_min_p(screen: Screen, min_p: tl.tensor, temperature: tl.tensor) -> tl.tuple:
    """The screen's two limits, raised to the float64 cut, which their dtype may have to round."""
    top, drop = screen.top.to(tl.float64), temperature * tl.log(min_p)
    cut = top + drop
    near = cut.to(screen.top.dtype)
    stays = (near.to(tl.float64) > cut) | (near.to(tl.float64) == cut) & (cut - top >= drop)
    return tl.where(stays, tl.maximum(screen.least, near), screen.least), tl.where(stays, screen.below, near)


@kernel
def _draw_tokens(
    logits: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    min_p: tl.tensor,
    strides: tl.tuple,
    maxima: tl.tensor,
    maxima_stride: tl.tensor,
    lists: tl.tensor,
    out: tl.tensor,
    span: tl.constexpr,
) -> None:
    """One program for each row. A filter that is None is compiled out."""
    index, first = tl.program_id(0).to(tl.int64), tl.zeros((), tl.int64)
    heat, stream = real_of_row(temperature, strides[0], index), stream_of(seeds, steps, layout, index, ok)
    stretch = Stretch(logits + index * stride, maxima + index * maxima_stride, first, size, stream, heat)
    own, listed = load_maxima(stretch, in_lanes(span), True), lists + index * maxima_stride
    top, token = tl.max(own), tl.full((), NOBODY, tl.int64)
    good = (tl.abs(top) < INFINITY) & ((heat == 0) | (heat >= _COLDEST) & (heat <= _HOTTEST))
    kept = screen_for(top, heat, True)
    if top_k is not None:
        k = of_row(top_k, strides[1], index)
        good &= k >= 0
        cut = kept.least
        if good & (k > 0) & (k < size) & (heat > 0):
            cut = _top_k_cut(stretch, top, k.to(tl.int32), listed, span)
        kept = Screen(kept.top, kept.coldness, kept.margin, cut, kept.below)
    least, below = kept.least, kept.below
    if min_p is not None:
        ratio = real_of_row(min_p, strides[3], index)
        good &= (ratio >= 0) & (ratio <= 1)
        if ratio >= _LEAST_MIN_P:
            least, below = _with_min_p(kept, ratio, heat)
    if top_p is not None:
        share = real_of_row(top_p, strides[2], index)
        good &= (share >= 0) & (share <= 1)
    racing = good
    while racing:
        token = winner_of(stretch, own, Screen(kept.top, kept.coldness, kept.margin, least, below), True, span)
        racing = token < NOBODY
        if top_p is not None:
            below = load_values(stretch.row + token, token >= 0, True)
            if (share < 1) & (below < top):
                racing = ~_in_nucleus(stretch, kept, below, share, listed, span)
    require(good, ok)
    tl.store(out + index, token)


def draw_tokens(logits: torch.Tensor, settings: Sequence[Any], streams: Streams, ok: torch.Tensor) -> torch.Tensor:
    """`settings` are the temperature, top-k, top-p and min-p: each None, a number, or a flat array."""
    (rows, size), noise = logits.shape, stream_arguments(streams, logits.device)
    given, strides = zip(
        *(row_argument(value, name, logits.device) for name, value in zip(tokens.SETTINGS, settings, strict=True)),
        strict=True,
    )
    maxima, out = block_maxima(logits, True), logits.new_empty(rows, dtype=torch.int64)
    space = maxima, maxima.stride(0), torch.empty_like(maxima, dtype=torch.int32)
    span = max(2 * LANES.value, power_of_two(parts(size, BLOCK.value)))
    arguments = logits.stride(0), size, *noise, ok, *given, strides, *space, out, span
    launch(_draw_tokens, rows, logits, *arguments, num_warps=8, maxnreg=128)
    return out
