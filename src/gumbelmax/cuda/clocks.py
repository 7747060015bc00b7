"""The two-level clocks of `kernels.clocks`, in float64 to decide and in float32 to screen."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from gumbelmax.cuda.launching import kernel, launch, of_row, parts, power_of_two, stream_arguments
from gumbelmax.kernels import clocks
from gumbelmax.kernels.philox import Streams, Tag

BLOCK, BLOCK_BITS = tl.constexpr(clocks.BLOCK), tl.constexpr(clocks.BLOCK_BITS)
LN2 = tl.constexpr(math.log(2))
_BELL_BITS, _WORD_BITS = tl.constexpr(clocks.BELL_BITS), tl.constexpr(clocks.WAIT_BITS)
_ITEM, _BELL = tl.constexpr(int(Tag.ITEM)), tl.constexpr(int(Tag.BELL))
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
_TILE = 512


class Stream(NamedTuple):
    seed: Any
    row: Any
    step: Any


@triton.jit
def stream_of(seeds: tl.tensor, steps: tl.tensor, layout: tl.tuple, row: tl.tensor, ok: tl.tensor) -> Stream:
    """The noise of a row, or of a tile of rows. The host cannot check tensors without waiting, so that is done here."""
    seed, step = of_row(seeds, layout[0], row), of_row(steps, layout[1], row).to(tl.int64)
    if seeds.dtype.is_ptr():
        tl.store(ok + row * 0, False, mask=seed < 0)
    if steps.dtype.is_ptr():
        tl.store(ok + row * 0, False, mask=step >> _WORD_BITS != 0)
    return Stream(seed.to(tl.int64), (layout[2] + row * layout[3]).to(tl.uint32), step.to(tl.uint32))


@triton.jit
def random_words(stream: Stream, tag: tl.constexpr, index: tl.tensor, offsets: tl.tensor) -> tl.tuple:
    """Philox at `index + offsets`, a sum that must not carry out of the low word."""
    high = (index >> _WORD_BITS).to(tl.uint32) | (tag << 24)
    return tl.philox(stream.seed, index.to(tl.uint32) | offsets, high, stream.row, stream.step)


@triton.jit
def joined(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return high.to(tl.uint64) << _WORD_BITS | low.to(tl.uint64)


@triton.jit
def _exponential(bits: tl.tensor, count: tl.constexpr) -> tl.tensor:
    return -tl.log(1.0 - (bits.to(tl.float64) + 0.5) * 2.0**-count)


@triton.jit
def quick_log(x: tl.tensor) -> tl.tensor:
    """The card's one-instruction logarithm of a normal float32: within 2 ulp, or 2e-7 between 0.5 and 2."""
    return (tl.log2(x) if _INTERPRETED else libdevice.fast_log2f(x)) * LN2


@triton.jit
def _close_exponential(word: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    """-log(1 - U) within 5e-6 of itself, for U = (word + fraction) / 2**32."""
    u = (word.to(tl.float32) + fraction) * 2.0**-_WORD_BITS
    rest = ((word ^ (2**_WORD_BITS - 1)).to(tl.float32) + (1.0 - fraction)) * 2.0**-_WORD_BITS
    return tl.where(u < 1 / 16, u * tl.fma(u, tl.fma(u, tl.fma(u, 1 / 4, 1 / 3), 1 / 2), 1.0), -quick_log(rest))


@triton.jit
def bell_of(stream: Stream, block: tl.tensor, exact: tl.constexpr) -> tl.tuple:
    """When a block's first clock rings, and whose it is."""
    w0, w1, w2, _ = random_words(stream, _BELL, block, 0)
    unused: tl.constexpr = 2 * _WORD_BITS - _BELL_BITS
    if exact:
        first = _exponential(joined(w0, w1) >> unused, _BELL_BITS)
    else:
        first = _close_exponential(w0, ((w1 >> unused).to(tl.float32) + 0.5) * 2.0 ** (unused - _WORD_BITS))
    return first * (1 / BLOCK), (w2 & (BLOCK - 1)).to(tl.int32)


@triton.jit
def _noise(stream: Stream, block: tl.tensor, place: tl.tensor, word: tl.tensor, exact: tl.constexpr) -> tl.tensor:
    first, ringer = bell_of(stream, block, exact)
    wait = _exponential(word, _WORD_BITS) if exact else _close_exponential(word, 0.5)
    clock = first + tl.where(place == ringer, 0.0, wait)
    return -(tl.log(clock) if exact else quick_log(clock))


@triton.jit
def noise_from(stream: Stream, start: tl.tensor, width: tl.constexpr, exact: tl.constexpr) -> tl.tensor:
    """The noise of 4 to BLOCK items from each `start`, a multiple of `width`, along the last axis."""
    w0, w1, w2, w3 = random_words(stream, _ITEM, start >> 2, tl.arange(0, width // 4).to(tl.uint32))
    words = tl.interleave(tl.interleave(w0, w2), tl.interleave(w1, w3))
    return _noise(stream, start >> BLOCK_BITS, (start & (BLOCK - 1)).to(tl.int32) + tl.arange(0, width), words, exact)


@triton.jit
def noise_at(stream: Stream, position: tl.tensor) -> tl.tensor:
    """The exact noise of unrelated items."""
    w0, w1, w2, w3 = random_words(stream, _ITEM, position >> 2, 0)
    even = position & 1 == 0
    word = tl.where(position & 2 == 0, tl.where(even, w0, w1), tl.where(even, w2, w3))
    return _noise(stream, position >> BLOCK_BITS, (position & (BLOCK - 1)).to(tl.int32), word, True)


@kernel
def _fill_noise(
    out: tl.tensor,
    rows: tl.tensor,
    size: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    width: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    lane, per_row = tl.program_id(0).to(tl.int64) * lanes + tl.arange(0, lanes)[:, None], (size - 1) // width + 1
    row, start = lane // per_row, lane % per_row * width
    noise = noise_from(stream_of(seeds, steps, layout, tl.minimum(row, rows - 1), ok), start, width, True)
    positions = start + tl.arange(0, width)
    tl.store(out + row * size + positions, noise, mask=(row < rows) & (positions < size))


def noise(rows: int, size: int, streams: Streams, ok: torch.Tensor) -> torch.Tensor:
    out = torch.empty(rows, size, dtype=torch.float64, device=ok.device)
    width = min(max(4, power_of_two(size)), clocks.BLOCK)
    programs = parts(rows * parts(size, width), _TILE // width)
    launch(_fill_noise, programs, out, rows, size, *stream_arguments(streams, ok.device), ok, width, _TILE // width)
    return out
