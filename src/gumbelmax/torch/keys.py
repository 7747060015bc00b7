"""The race's keys over a temperature, with gradients: from a kernel on the CPU, and else from plain torch operations."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import Seed, Step, as_streams, streams_from
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.tempering import temper_long_rows, temper_short_rows
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.noise import gumbel_noise
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import beside_busy_threads, run_all, threads_for
from gumbelmax.torch.tensors import is_readable

_FROZEN = 1e-19  # stands for tau 0: it parts float64 keys entirely, and its inverse square fits float32
_SHARP = 1e-4  # below this tau, the error of float32 noise could show
_NANOSECONDS, _ONE_THREAD = 1.0, 2**20  # for each item; items


class NothingToDraw(Exception):
    """Some row has NaN, +inf or no unmasked item. The caller knows how to name it."""


def tempered_keys(
    logits: Tensor, tau: Any, seed: Seed, step: Step, *, origin: Tensor | None = None, winners: bool = False
) -> tuple[Tensor, Any]:
    """Return `(logits + noise) / tau` less a constant for each row and, if asked for, each row's winner as a column.

    Logits are float32 or float64. With `origin`, a column of items, their keys are 0. A masked item's key may be
    merely hugely negative. A negative tau, which cannot be refused without waiting for a device, gives NaN.
    """
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise NotImplementedError("torch.jit.trace cannot record the noise; use torch.compile")
    if not is_readable(logits):
        return _plain_keys(logits, tau, seed, step, origin)
    streams, is_number = as_streams(seed, step, logits.shape[:-1], logits.device), type(tau) is float
    exact = logits.double() if (tau if is_number else tau.min().item()) < _SHARP else logits
    if origin is not None:
        exact = exact - exact.detach().gather(-1, origin)
    values = exact.contiguous().numpy(force=True).reshape(-1, logits.shape[-1])
    # The keys are this product plus a constant, so it gives them the right derivatives of every order, and the kernel
    # then overwrites it. An autograd function in Python would be slower than torch on small input.
    coldness = _coldness(tau, exact) if is_number and origin is None else 1.0
    keys = exact.clone() if coldness == 1 else exact * coldness
    keys = keys.contiguous()
    if not _temper(values, origin is None, coldness, streams, keys.numpy(force=True).reshape(values.shape)):
        raise NothingToDraw
    if origin is not None:
        keys = keys - keys.detach().gather(-1, origin)
    if not is_number or origin is not None:
        keys = keys * _coldness(tau, exact)
    found = _winners(values, streams).reshape(*logits.shape[:-1], 1) if winners else None
    return keys, found


def _coldness(tau: Any, like: Tensor) -> Any:
    if not isinstance(tau, Tensor):
        return 1 / max(tau, _FROZEN)
    return tau.to(like.dtype).clamp_min(_FROZEN).reciprocal().masked_fill(tau < 0, math.nan)


def _temper(values: NDArray[Any], centre: bool, coldness: float, streams: Streams, out: NDArray[Any]) -> bool:
    temper = temper_short_rows if values.shape[1] <= BLOCK else temper_long_rows
    if values.size < _ONE_THREAD:
        return temper(values, centre, coldness, streams, out)

    def work(tile: Tile) -> bool:
        part = slice(tile.start, tile.stop)
        return temper(values[part], centre, coldness, streams_from(streams, tile.start, tile.stop), out[part])

    with beside_busy_threads():
        threads = min(threads_for(_NANOSECONDS * values.size), torch.get_num_threads())
    return all(run_all(work, cut(*values.shape, threads, whole_rows=True), threads))


def _winners(values: NDArray[Any], streams: Streams) -> NDArray[np.int64]:
    if values.size < 2**12:
        return draw(Distribution(None, values), 1, streams)
    with beside_busy_threads():
        return draw(Distribution(None, values), 1, streams)


def _plain_keys(logits: Tensor, tau: Any, seed: Seed, step: Step, origin: Tensor | None) -> tuple[Tensor, Tensor]:
    fixed = logits.detach()
    base = fixed.amax(-1, keepdim=True) if origin is None else fixed.gather(-1, origin)
    keys = logits - base.double() + gumbel_noise(tuple(logits.shape), seed=seed, step=step, like=fixed)
    origin = keys.detach().argmax(-1, keepdim=True) if origin is None else origin
    # Measured from the origin in float64, keys keep their order around it when they are narrowed.
    keys, limit = (keys - keys.detach().gather(-1, origin)).to(logits.dtype), torch.finfo(logits.dtype).max
    return (keys.clamp(-limit, limit) if isinstance(tau, Tensor) else keys) * _coldness(tau, keys), origin
