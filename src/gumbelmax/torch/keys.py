"""The race's keys over a temperature, with gradients: from a kernel on the CPU, or from plain torch operations."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._mode_utils import no_dispatch

from gumbelmax.arguments.devices import is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import FIRST_STEP, Seed, Step, as_streams, streams_from, torch_seed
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
_LARGE = 2**17  # items; from here on, fresh memory costs more than an autograd function in Python
# torch's softmax is slow on rows shorter than a vector. From this many items on, transposing them pays.
_SHORT, _MANY = 16, 2**11
_PLAIN_LAW, _CPU = Law(True, 1.0), torch.device("cpu")


class NothingToDraw(Exception):
    """Some row has NaN, +inf or no unmasked item. The caller knows how to name it."""


def tempered_keys(
    logits: Tensor, tau: Any, seed: Seed, step: Step, *, origin: Tensor | None = None, winners: bool = False
) -> tuple[Tensor, Any]:
    """Return `(logits + noise) / tau` less a constant a row and, if asked for, the winners for `straight_through`.

    Logits are float32 or float64. With `origin`, a column of items, their keys are 0. A masked item's key may be
    merely hugely negative. A negative tau, which cannot be refused without waiting for a device, gives NaN.
    """
    if not is_readable(logits):
        if is_traced(logits) and logits.is_cpu and origin is None and isinstance(tau, float) and tau >= _SHARP:
            return _compiled_keys(logits, tau, shared_seed(seed, logits), step, winners)
        return _plain_keys(logits, tau, seed, step, origin)
    streams = _streams(seed, step, logits)
    is_number = type(tau) is float
    logits = (logits.double() if (tau if is_number else tau.min().item()) < _SHARP else logits).contiguous()
    if origin is not None:
        logits = logits - logits.detach().gather(-1, origin)
    values, in_kernel = _rows(logits), is_number and origin is None
    # The keys are this product plus a constant, so it gives them the right derivatives of every order, and the kernel
    # then overwrites it. An autograd function in Python would be slower than torch on small input.
    coldness = _coldness(tau, logits) if in_kernel else 1.0
    keys = logits.clone() if coldness == 1 else logits * _factor(coldness, logits.dtype)
    _temper(values, origin is None, coldness, streams, _rows(keys))
    if origin is not None:
        keys = keys - keys.detach().gather(-1, origin)
    return keys if in_kernel else keys * _coldness(tau, logits), _winners(values, streams) if winners else None


def softmax_of_keys(logits: Tensor, tau: Any, seed: Seed, step: Step, winners: bool) -> tuple[Tensor, Any]:
    """`tempered_keys`, with the softmax of the keys in their place."""
    count = logits.numel()
    if count >= _LARGE and logits.shape[-1] >= _SHORT and is_readable(logits) and type(tau) is float and tau >= _SHARP:
        logits, streams = logits.contiguous(), _streams(seed, step, logits)
        return _Softmax.apply(logits, 1 / tau, streams), _winners(_rows(logits), streams) if winners else None
    keys, found = tempered_keys(logits, tau, seed, step, winners=winners)
    if count > _MANY and keys.shape[-1] < _SHORT and keys.is_cpu:
        # Without the extra axis torch would copy a matrix in square blocks, which takes 3x as long on a thin one.
        return keys[None].movedim(-1, 0).softmax(0).movedim(0, -1).contiguous().squeeze(0), found
    return keys.softmax(-1), found


class _Softmax(torch.autograd.Function):
    """One new tensor in each direction, where separate steps take two."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, coldness: float, streams: Streams) -> Tensor:
        with no_dispatch():  # selective checkpointing must not keep, or skip, a step that works in place
            soft = torch.empty_like(logits)
            _temper(_rows(logits), True, coldness, streams, _rows(soft))
            torch.softmax(soft, -1, out=soft)
        ctx.coldness = coldness
        ctx.save_for_backward(soft)
        ctx.save_for_forward(soft)
        return soft

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        return _Softmax.jvp(ctx, cotangent), None, None  # the Jacobian is symmetric

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
        (soft,) = ctx.saved_tensors
        return torch._softmax_backward_data(tangent, soft, -1, soft.dtype).mul_(ctx.coldness)


def straight_through(soft: Tensor, winners: Any) -> Tensor:
    """Exactly 1 at the winners and 0 elsewhere, with the derivatives of `soft`."""
    if isinstance(winners, Tensor):
        if not is_readable(soft):
            return (soft - soft.detach()).scatter_add(-1, winners, torch.ones_like(winners, dtype=soft.dtype))
        winners = _rows(winners.contiguous())
    hard = soft.clone() if soft.is_contiguous() else soft.contiguous()  # overwritten, as the keys are
    mark_winners(_rows(hard), winners)
    return hard


def _streams(seed: Seed, step: Step, logits: Tensor) -> Streams:
    if seed is None and type(step) is int and not step:  # nothing to check, which on small input keeps up with torch
        return Streams(np.array([torch_seed(None, _CPU).item()], np.uint64), 0, 1, FIRST_STEP)
    return as_streams(seed, step, logits.shape[:-1], logits.device)


@lru_cache(maxsize=64)
def _factor(number: float, dtype: torch.dtype) -> Tensor:
    """torch would convert a Python number in both passes, which is a fifth of the time of a small call."""
    with torch.inference_mode(False), no_dispatch():
        return torch.full((), number, dtype=dtype, device="cpu")


def _rows(tensor: Tensor) -> NDArray[Any]:
    """A view of a contiguous tensor as a matrix."""
    array = tensor.numpy(force=True)
    return array if array.ndim == 2 else array.reshape((-1, array.shape[-1]), copy=False)


def _coldness(tau: Any, like: Tensor) -> Any:
    if not isinstance(tau, Tensor):
        return 1 / tau if tau > _FROZEN else 1 / _FROZEN
    return tau.to(like.dtype).clamp_min(_FROZEN).reciprocal().masked_fill(tau < 0, math.nan)


def _temper(values: NDArray[Any], centre: bool, coldness: float, streams: Streams, out: NDArray[Any]) -> None:
    temper = temper_short_rows if values.shape[1] <= BLOCK else temper_long_rows
    if values.size <= _FEW:
        done = temper(values, centre, coldness, streams, out)
    else:

        def work(tile: Tile) -> bool:
            part = slice(tile.start, tile.stop)
            return temper(values[part], centre, coldness, streams_from(streams, tile.start, tile.stop), out[part])

        with beside_busy_threads():
            threads = min(threads_for(_NANOSECONDS * values.size), torch.get_num_threads())
        done = all(run_all(work, cut(len(values), values.shape[1], threads, whole_rows=True), threads))
    if not done:
        raise NothingToDraw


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
