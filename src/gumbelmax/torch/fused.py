"""The softmax of the race's keys in one pass, for tensors on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import streams_from
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.softmax import soften_long_rows, soften_short_rows
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import beside_busy_threads, run_all, threads_for

MIN_TAU, MAX_TAU = 1e-30, 1e30  # the inverse must be a float32

_NANOSECONDS = 1.5  # for each item


def _soften(logits: Any, coldness: float, streams: Streams, out: Any) -> bool:
    rows, size = logits.shape
    soften = soften_short_rows if size <= BLOCK else soften_long_rows
    if threads_for(_NANOSECONDS * logits.size) == 1:
        return soften(logits, coldness, streams, out)

    def work(tile: Tile) -> bool:
        part = slice(tile.start, tile.stop)
        return soften(logits[part], coldness, streams_from(streams, tile.start, tile.stop), out[part])

    with beside_busy_threads():
        threads = threads_for(_NANOSECONDS * logits.size)
    return all(run_all(work, cut(rows, size, threads, whole_rows=True), threads))


class Softmax(torch.autograd.Function):
    """Takes contiguous logits of float32 or float64, and one tau. Its backward pass is itself differentiable."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, tau: Any, streams: Streams, hard: bool) -> Any:
        soft, values = torch.empty_like(logits), logits.numpy(force=True)
        rows = values.reshape(-1, values.shape[-1])
        if not _soften(rows, 1 / float(tau), streams, soft.numpy().reshape(rows.shape)):
            raise FloatingPointError
        ctx.tau = None if isinstance(tau, Tensor) else tau
        ctx.save_for_backward(soft, tau if ctx.tau is None else None)
        if not hard:
            return soft
        one_hot = torch.zeros_like(logits)
        with beside_busy_threads():
            winners = draw(Distribution(None, rows), 1, streams)
        one_hot.numpy().reshape(rows.shape)[np.arange(len(rows)), winners[:, 0]] = 1
        ctx.set_materialize_grads(False)
        return one_hot, soft  # a second derivative flows through `soft`, so it must be an output

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        soft, tau = ctx.saved_tensors
        if not (given := [cotangent for cotangent in cotangents if cotangent is not None]):
            return None, None, None, None
        gradient = torch._softmax_backward_data(sum(given[1:], given[0]), soft, -1, soft.dtype)
        if tau is None:
            return gradient if ctx.tau == 1 else gradient.div_(ctx.tau), None, None, None
        gradient, of_tau = gradient.div_(tau), None
        if ctx.needs_input_grad[1]:  # keys / tau is log(soft), up to a shift that the softmax ignores
            of_tau = -(soft.clamp_min(torch.finfo(soft.dtype).tiny).log() * gradient).sum()
        return gradient, of_tau, None, None
