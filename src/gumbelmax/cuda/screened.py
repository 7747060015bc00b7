"""The winner of a long stretch of a row, from its block maxima and the few blocks that can win."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gumbelmax.cuda.clocks import BLOCK, BLOCK_BITS, bell_of, noise_at, noise_from, quick_log, stream_of
from gumbelmax.cuda.keys import (
    INFINITY,
    NOBODY,
    Screen,
    bad_as_infinite,
    best_key,
    is_close,
    key_of,
    leader,
    load_values,
    logits_of,
    masked_value,
    scores_of,
    screen_for,
    takes_part,
    tallies,
)
from gumbelmax.cuda.launching import from_bits, kernel, launch, parts, require

LANES = tl.constexpr(32)  # blocks opened at once
_SCANNED = 64  # blocks for each program of the scan


class Stretch(NamedTuple):
    """Items `first:size` of a row, or as many as its blocks span."""

    row: Any  # its values, from its start, as are the maxima
    maxima: Any
    first: Any
    size: Any
    stream: Any
    temperature: Any


@triton.jit
def load_blocks(
    values: tl.tensor, size: tl.tensor, starts: tl.tensor, wanted: tl.tensor, is_logits: tl.constexpr
) -> tl.tensor:
    positions = starts + tl.arange(0, BLOCK)
    return load_values(values + positions, wanted & (positions < size), is_logits)


@kernel
def _scan(
    values: tl.tensor, stride: tl.tensor, size: tl.tensor, out: tl.tensor, is_logits: tl.constexpr, tile: tl.constexpr
) -> None:
    tiles = (size - 1) // (tile * BLOCK) + 1
    row, first = (tl.program_id(0) // tiles).to(tl.int64), (tl.program_id(0) % tiles).to(tl.int64) * tile * BLOCK
    left = tl.minimum(size - first, tile * BLOCK).to(tl.int32)
    blocks = load_blocks(values + row * stride + first, left, tl.arange(0, tile)[:, None] * BLOCK, True, is_logits)
    maxima = tl.max(bad_as_infinite(blocks, is_logits), 1)
    tl.store(out + tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile), maxima)


def block_maxima(values: torch.Tensor, is_logits: bool) -> torch.Tensor:
    """Each block's largest value, or +inf if it has a bad one. Rows end in some masked blocks."""
    (rows, size), dtype = values.shape, torch.promote_types(values.dtype, torch.float32)
    tiles = parts(size, _SCANNED * BLOCK.value)
    maxima = values.new_empty((rows, tiles * _SCANNED), dtype=dtype)
    launch(_scan, rows * tiles, values, values.stride(0), size, maxima, is_logits, _SCANNED)
    return maxima


@triton.jit
def in_lanes(span: tl.constexpr) -> tl.tensor:
    """Block numbers, dealt out to the lanes in turn, since heavy items are often neighbours."""
    return tl.arange(0, LANES)[:, None] + tl.arange(0, span // LANES) * LANES


@triton.jit
def load_maxima(stretch: Stretch, blocks: tl.tensor, is_logits: tl.constexpr) -> tl.tensor:
    blocks = (stretch.first >> BLOCK_BITS) + blocks
    return load_values(stretch.maxima + blocks, blocks * BLOCK < stretch.size, is_logits)


@triton.jit
def _exact_winner(
    stretch: Stretch, contenders: tl.tensor, screen: Screen, is_logits: tl.constexpr, span: tl.constexpr
) -> tl.tensor:
    """Open the blocks one by one. This is rare, so it is written to need few registers."""
    best, best_error = tl.full((1, 1), -INFINITY, tl.float64), tl.zeros((1, 1), tl.float64)
    winner, blocks = tl.full((1, 1), NOBODY, tl.int64), tl.where(contenders, in_lanes(span), span)
    block = tl.min(blocks)
    while block < span:
        positions = stretch.first + block * BLOCK + tl.arange(0, BLOCK)[None, :]
        values = load_values(stretch.row + positions, positions < stretch.size, is_logits)
        logits = tl.where(takes_part(values, screen), logits_of(values, stretch.temperature, is_logits), -INFINITY)
        rounded, error = key_of(logits, noise_at(stretch.stream, positions), stretch.temperature)
        rounded, error, position = best_key(rounded, error, positions)
        beats = (rounded > best) | (rounded == best) & (error > best_error)
        best, best_error = tl.where(beats, rounded, best), tl.where(beats, error, best_error)
        winner = tl.where(beats, position, winner)
        block = tl.min(tl.where(blocks > block, blocks, span))
    return tl.max(winner)


@triton.jit
def winner_of(
    stretch: Stretch, maxima: tl.tensor, screen: Screen, is_logits: tl.constexpr, span: tl.constexpr
) -> tl.tensor:
    """In each round, every lane opens its best block. `maxima` are those of `in_lanes(span)`."""
    blocks = in_lanes(span)
    if stretch.temperature == 0:  # ties go to the first block that has one, and the others need not open
        first_tie = tl.min(tl.where(maxima == screen.least, blocks, span))
        maxima = tl.where(blocks == first_tie, maxima, -INFINITY)
    bells, _ = bell_of(stretch.stream, (stretch.first >> BLOCK_BITS) + blocks, False)
    bounds = scores_of(maxima, -quick_log(bells), screen, is_logits)
    waiting, highest = bounds, tl.max(bounds, 1, keep_dims=True)
    best, tally = tl.full((), -INFINITY, tl.float32), tl.zeros((), tl.int64)
    while tl.max(highest) > best - screen.margin:
        block = tl.min(tl.where(waiting == highest, blocks, span), 1, keep_dims=True)
        starts = stretch.first + block * BLOCK
        values = load_blocks(stretch.row, stretch.size, starts, highest > best - screen.margin, is_logits)
        scores = scores_of(values, noise_from(stretch.stream, starts, BLOCK, False), screen, is_logits)
        earlier, best = best, tl.maximum(best, tl.max(scores))
        near = tallies(scores > best - screen.margin, block * BLOCK + tl.arange(0, BLOCK))
        tally = tl.where(earlier > best - screen.margin, tally, 0) + tl.sum(near)
        waiting = tl.where(blocks == block, -INFINITY, waiting)
        highest = tl.max(waiting, 1, keep_dims=True)
    winner = leader(tally, stretch.first)
    if is_close(tally):
        winner = _exact_winner(stretch, bounds > best - screen.margin, screen, is_logits, span)
    return winner


@kernel
def stretch_winners(
    values: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    is_logits: tl.constexpr,
    maxima: tl.tensor,
    maxima_stride: tl.tensor,
    needed: tl.tensor,
    out: tl.tensor,
    span: tl.constexpr,
) -> None:
    """One program for each `span` blocks of a row. If `needed`, each must have a winner."""
    per_row = (size - 1) // (span * BLOCK) + 1
    row, first = (tl.program_id(0) // per_row).to(tl.int64), (tl.program_id(0) % per_row).to(tl.int64) * span * BLOCK
    stream = stream_of(seeds, steps, layout, row, ok)
    stretch = Stretch(values + row * stride, maxima + row * maxima_stride, first, size, stream, from_bits(temperature))
    own = load_maxima(stretch, in_lanes(span), is_logits)
    top, winner = tl.max(own), tl.full((), NOBODY, tl.int64)
    if (top > masked_value(is_logits)) & (top < INFINITY):
        winner = winner_of(stretch, own, screen_for(top, stretch.temperature, is_logits), is_logits, span)
    require((top < INFINITY) & ((winner >= 0) | (needed == 0)), ok)
    tl.store(out + tl.program_id(0), winner)
