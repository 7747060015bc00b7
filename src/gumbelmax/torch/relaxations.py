"""Differentiable stand-ins for the winner of the race, and for its top k."""

from typing import Any

import torch
from torch import Tensor

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count
from gumbelmax.arguments.seeds import Seed, Step
from gumbelmax.sampling.indices import sample
from gumbelmax.torch.keys import NothingToDraw, softmax_of_keys, straight_through, tempered_keys
from gumbelmax.torch.tensors import as_dim, as_tau, drawn, replayable_step, require_floats, shared_seed, widened

_CERTAIN = 50.0  # this many nats above the k-th key, an entry is at its cap in any row; and its weight fits float32


def gumbel_softmax(
    logits: Tensor,
    tau: float | Tensor = 1.0,
    hard: bool = False,
    dim: int = -1,
    *,
    seed: Seed = None,
    step: Step = None,
    eps: float | None = None,
) -> Tensor:
    """Return `softmax((logits + noise) / tau)`, a relaxed one-hot draw, in the shape and dtype of `logits`.

    It stands in for `torch.nn.functional.gumbel_softmax`, with the noise of `gumbel_noise`.

    Parameters
    ----------
    logits
        A tensor of floats; -inf masks an item. The work is done in float32 at least.
    tau
        How far to relax; 0 gives the one-hot limit, whose gradient is 0. A tensor may need a gradient, and may hold
        one value for each row if it has size 1 along `dim`.
    hard
        Return the one-hot vector of `sample(logits=logits)` with this seed and step, whatever `tau`, but with the
        gradient of the relaxed one: the straight-through estimator.
    dim
        The axis of the items.
    seed, step
        As in `sample`. None follows `torch.manual_seed`. An integer seed requires a step. Activation checkpointing
        does not rewind a `Generator`, so its backward pass refuses one.
    eps
        Ignored, as it is by torch.

    Examples
    --------
    >>> gumbel_softmax(torch.tensor([0.0, 50.0, 0.0]), hard=True)
    tensor([0., 1., 0.])
    """
    require_floats(logits, "logits")
    if type(dim) is not int or dim != -1 or not logits.ndim:
        dim = as_dim(dim, logits, "logits")
    tau, step = _row_tau(tau, logits, dim), replayable_step(seed, step)
    rows = widened(logits if dim == -1 else logits.movedim(dim, -1))
    if not rows.numel():
        return _empty(logits, dim)
    try:
        result, winners = softmax_of_keys(rows, tau, seed, step, hard)
    except NothingToDraw:
        result = None
    if result is None:
        Distribution(None, logits, axis=dim).refuse(1)
    if hard:
        result = straight_through(result, winners)
    result = (result if dim == -1 else result.movedim(-1, dim)).contiguous()
    return result if rows is logits else result.to(logits.dtype)


def relaxed_topk(
    logits: Tensor, k: int, *, tau: float | Tensor = 1.0, hard: bool = False, seed: Seed = None, step: Step = None
) -> Tensor:
    """Return a relaxed draw of `k` items without replacement: entries in [0, 1] that sum to `k` along the last axis.

    An entry is `min(1, c * exp((logit + noise) / tau))`, with the one `c` that gives that sum. As `tau` falls, it tends
    to the indicator of `sample(logits=logits, k=k)` with this seed and step, which is what `hard` returns. With k=1 it
    is `gumbel_softmax`, whose other arguments it shares.

    Examples
    --------
    >>> relaxed_topk(torch.tensor([90.0, 0.0, 0.0, -torch.inf]), 2, tau=3, seed=0, step=0)
    tensor([1.0000, 0.4615, 0.5385, 0.0000])
    """
    require_floats(logits, "logits")
    dim, k = as_dim(-1, logits, "logits"), as_count(k, "k")
    tau, step, seed = _row_tau(tau, logits, dim), replayable_step(seed, step), shared_seed(seed, logits)
    try:
        winners = drawn(lambda logits, **address: sample(logits=logits, k=k, **address), logits, seed, step)
    except ValueError as error:
        raise ValueError(str(error).partition(", pass replace=True")[0]) from None
    if not winners.numel():
        return torch.where(logits > torch.inf, logits, 0)
    keys, _ = tempered_keys(widened(logits), tau, seed, step, origin=winners[..., -1:])
    weights = keys.clamp_max(_CERTAIN).exp()
    # Capping only the r heaviest overstates the sum, so c is at least (k - r) over the weight of the others. For the
    # true number of capped entries it is equal.
    rising = weights.gather(-1, winners.flip(-1))
    tails = weights.scatter(-1, winners, 0).sum(-1, keepdim=True) + rising.cumsum(-1)
    scale = (torch.arange(1, k + 1, device=logits.device) / tails).max(-1, keepdim=True).values
    result = (scale * weights).clamp_max(1)
    return (straight_through(result, winners) if hard else result).to(logits.dtype)


def _row_tau(tau: Any, logits: Tensor, dim: int) -> Any:
    """`tau` for the logits with their items last. One value becomes a float, or a tensor with no axes."""
    tau = as_tau(tau, "tau", dim)
    if type(tau) is float or not tau.ndim:
        return tau
    shape = (1,) * (logits.ndim - tau.ndim) + tuple(tau.shape)
    if tau.ndim > logits.ndim or any(own != 1 and own != full for own, full in zip(shape, logits.shape, strict=True)):
        raise ValueError(f"tau has shape {tuple(tau.shape)}, which does not fit logits of shape {tuple(logits.shape)}")
    return tau.reshape(()) if tau.numel() == 1 else tau.reshape(shape).movedim(dim, -1)


def _empty(logits: Tensor, dim: int) -> Tensor:
    if logits.movedim(dim, -1).shape[:-1].numel():
        raise ValueError("logits has nothing to draw: it needs at least one item above -inf")
    return logits.clone()
