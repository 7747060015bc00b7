"""The race's keys over a temperature, with gradients: from a kernel on the CPU, or from plain torch operations."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gumbelmax.arguments.containers import is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import Seed, Step, as_streams, streams_from
from gumbelmax.kernels import short_rows
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.tempering import KEY_LIMIT, mark_winners, temper_long_rows, temper_short_rows
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.compiled import call_with, split_address
from gumbelmax.sampling.indices import draw, sample
from gumbelmax.sampling.noise import gumbel_noise
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import beside_busy_threads, run_all, threads_for
from gumbelmax.torch.tensors import drawn, is_readable, shared_seed

_FROZEN = 1e-19  # stands for tau 0: it parts float64 keys entirely, and its inverse square fits float32
_SHARP = 1e-4  # below this tau, the error of float32 noise could show
_NANOSECONDS = 1.0  # for each item
_FEW = 2**13  # items; up to here, choosing a path and threads costs more than it saves
_PLAIN_LAW = Law(True, 1.0)


class NothingToDraw(Exception):
    """Some row has NaN, +inf or no unmasked item. The caller knows how to name it."""


class _GlobalStreams(threading.local):
    """What `as_streams` gives for seed None at step 0, in a quarter of the time. It is valid until the next draw."""

    def __init__(self) -> None:
        self.streams = as_streams(0, 0, ())
        with torch.inference_mode(False):
            self.seed = torch.from_numpy(self.streams.seeds.view(np.int64))

    def draw(self) -> Streams:
        self.seed.random_(2**63 - 1)
        return self.streams


_global_streams = _GlobalStreams()


def tempered_keys(
    logits: Tensor, tau: Any, seed: Seed, step: Step, *, origin: Tensor | None = None, winners: bool = False
) -> tuple[Tensor, Any]:
    """Return `(logits + noise) / tau` less a constant a row and, if asked for, the winners for `straight_through`.

    Logits are float32 or float64. With `origin`, a column of items, their keys are 0. A masked item's key may be
    merely hugely negative. A negative tau, which cannot be refused without waiting for a device, gives NaN.
    """
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise NotImplementedError("torch.jit.trace cannot record the noise; use torch.compile")
    if not is_readable(logits):
        if is_traced(logits) and logits.is_cpu and origin is None and isinstance(tau, float) and tau >= _SHARP:
            return _compiled_keys(logits, tau, shared_seed(seed, logits), step, winners)
        return _plain_keys(logits, tau, seed, step, origin)
    if seed is None and type(step) is int and not step:
        streams = _global_streams.draw()
    else:
        streams = as_streams(seed, step, logits.shape[:-1], logits.device)
    is_number = type(tau) is float
    logits = (logits.double() if (tau if is_number else tau.min().item()) < _SHARP else logits).contiguous()
    if origin is not None:
        logits = logits - logits.detach().gather(-1, origin)
    values, in_kernel = _rows(logits), is_number and origin is None
    # The keys are this product plus a constant, so it gives them the right derivatives of every order, and the kernel
    # then overwrites it. An autograd function in Python would be slower than torch on small input.
    coldness = _coldness(tau, logits) if in_kernel else 1.0
    keys = logits.clone() if coldness == 1 else logits * torch.from_numpy(np.array(coldness, values.dtype))
    if not _temper(values, origin is None, coldness, streams, _rows(keys)):
        raise NothingToDraw
    if origin is not None:
        keys = keys - keys.detach().gather(-1, origin)
    return keys if in_kernel else keys * _coldness(tau, logits), _winners(values, streams) if winners else None


def straight_through(soft: Tensor, winners: Any) -> Tensor:
    """Exactly 1 at the winners and 0 elsewhere, with the derivatives of `soft`."""
    if isinstance(winners, Tensor):
        if not is_readable(soft):
            return (soft - soft.detach()).scatter_add(-1, winners, torch.ones_like(winners, dtype=soft.dtype))
        winners = _rows(winners.contiguous())
    hard = soft.clone() if soft.is_contiguous() else soft.contiguous()  # overwritten, as the keys are
    mark_winners(_rows(hard), winners)
    return hard


def _rows(tensor: Tensor) -> NDArray[Any]:
    """A view of a contiguous tensor as a matrix."""
    array = tensor.numpy(force=True)
    return array if array.ndim == 2 else array.reshape((-1, array.shape[-1]), copy=False)


def _coldness(tau: Any, like: Tensor) -> Any:
    if not isinstance(tau, Tensor):
        return 1 / tau if tau > _FROZEN else 1 / _FROZEN
    return tau.to(like.dtype).clamp_min(_FROZEN).reciprocal().masked_fill(tau < 0, math.nan)


def _temper(values: NDArray[Any], centre: bool, coldness: float, streams: Streams, out: NDArray[Any]) -> bool:
    temper = temper_short_rows if values.shape[1] <= BLOCK else temper_long_rows
    if values.size <= _FEW:
        return temper(values, centre, coldness, streams, out)

    def work(tile: Tile) -> bool:
        part = slice(tile.start, tile.stop)
        return temper(values[part], centre, coldness, streams_from(streams, tile.start, tile.stop), out[part])

    with beside_busy_threads():
        threads = min(threads_for(_NANOSECONDS * values.size), torch.get_num_threads())
    return all(run_all(work, cut(len(values), values.shape[1], threads, whole_rows=True), threads))


def _winners(values: NDArray[Any], streams: Streams) -> NDArray[np.int64]:
    if values.size <= _FEW and values.shape[1] <= 2 * BLOCK:
        winners = np.empty((len(values), 1), np.int64)
        short_rows.first_k(values, _PLAIN_LAW, streams, winners)
        return winners
    with beside_busy_threads():
        return draw(Distribution(None, values), 1, streams)


@torch.library.custom_op("gumbelmax::centred_keys", mutates_args=())
def _centred_keys(logits: Tensor, seed: Tensor | None, step: Tensor | None, words: Sequence[int]) -> Tensor:
    """The CPU's kernel, in a form that torch.compile can trace. The other arguments come from `split_address`."""
    try:
        return call_with(tempered_keys, (seed, step), words, logits=logits.detach(), tau=1.0)[0]
    except NothingToDraw:
        pass
    Distribution(None, logits).refuse(1)


_centred_keys.register_fake(lambda logits, *_: logits.new_empty(logits.shape))
_centred_keys.register_autograd(lambda ctx, cotangent: (cotangent, None, None, None))


def _compiled_keys(logits: Tensor, tau: float, seed: Seed, step: Step, winners: bool) -> tuple[Tensor, Any]:
    tensors, words = split_address(seed, step, logits.device)
    keys = _centred_keys(logits, *tensors, words) / tau
    return keys, sample(logits=logits.detach(), k=1, seed=seed, step=step) if winners else None


def _noise(logits: Tensor, **address: Any) -> Tensor:
    return gumbel_noise(tuple(logits.shape), like=logits, **address)


def _plain_keys(logits: Tensor, tau: Any, seed: Seed, step: Step, origin: Tensor | None) -> tuple[Tensor, Tensor]:
    fixed = logits.detach()
    base = fixed.amax(-1, keepdim=True) if origin is None else fixed.gather(-1, origin)
    keys = logits - base.double() + drawn(_noise, logits, seed, step)
    origin = keys.detach().argmax(-1, keepdim=True) if origin is None else origin
    # Measured from the origin in float64, keys keep their order around it when they are narrowed.
    keys = (keys - keys.detach().gather(-1, origin)).to(logits.dtype)
    return (keys.clamp(-KEY_LIMIT, KEY_LIMIT) if isinstance(tau, Tensor) else keys) * _coldness(tau, keys), origin
