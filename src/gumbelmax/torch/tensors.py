"""Check tensor arguments. Values are checked only where reading them costs no wait for a device."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gumbelmax.arguments.devices import is_card, is_traced
from gumbelmax.arguments.distribution import Distribution, either_of
from gumbelmax.arguments.options import as_axis
from gumbelmax.arguments.seeds import Seed, Step, drawn_seed, require_step, torch_seed
from gumbelmax.probabilities.autograd import Looped

_MAX_TAU = 1e15  # a masked item's key, -KEY_LIMIT, must still underflow
_FX_TRACER = torch._C._TorchDispatchModeKey.PROXY


def is_readable(tensor: Tensor) -> bool:
    """Whether its values are at hand: on the CPU, and not being compiled or wrapped by `torch.func`."""
    return tensor.is_cpu and not is_traced(tensor) and not torch._C._are_functorch_transforms_active()


def require(good: Tensor, name: str, values: Tensor, remedy: str) -> None:
    if is_readable(good) and not good.all():
        index = (~good).nonzero()[0].tolist()
        raise ValueError(f"{name}{index or ''} is {values[tuple(index)].item()}; {remedy}")


def require_floats(value: Any, name: str) -> None:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        given = f"has dtype {value.dtype}" if isinstance(value, Tensor) else f"is a {type(value).__name__}"
        raise TypeError(f"{name} {given}; it must be a tensor of floats")


def widened(tensor: Tensor) -> Tensor:
    """As float32 at least."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def as_dim(dim: Any, tensor: Tensor, name: str) -> int:
    """A negative axis of `tensor`."""
    return as_axis(dim, name, tensor.shape, "dim") - tensor.ndim


def as_tau(tau: Any, name: str, dim: int = -1) -> Any:
    """A float, or a tensor that is constant along the negative axis `dim`."""
    remedy = "it must not be negative, nor above 1e15"
    if type(tau) is float and 0 <= tau <= _MAX_TAU:
        return tau
    if isinstance(tau, Tensor):
        if tau.ndim >= -dim and tau.shape[dim] != 1:
            raise ValueError(
                f"{name} has shape {tuple(tau.shape)}; it must have size 1 along the items, so for one value a row"
                f" pass {name}.unsqueeze({dim})"
            )
        if not (is_readable(tau) and tau.numel() == 1 and 0 <= tau.item() <= _MAX_TAU):
            require((tau >= 0) & (tau.float() <= _MAX_TAU), name, tau, remedy)
        return tau
    if not isinstance(tau, Real) or isinstance(tau, bool):
        raise TypeError(f"{name} is {tau!r}; it must be a number or a tensor")
    if tau < 0 or not tau <= _MAX_TAU:
        raise ValueError(f"{name} is {tau}; {remedy}")
    return float(tau)


def as_logits(weights: Any, logits: Any) -> Tensor:
    """A distribution's parameter as differentiable logits of at least float32, with something to draw in each row."""
    name, given = either_of(weights, logits)
    tensor = given if isinstance(given, Tensor) else torch.tensor(given)
    if not tensor.ndim or tensor.is_complex():
        raise ValueError(f"{name} must hold one real number for each item")
    result = widened(tensor)
    if logits is None:  # the inner fill keeps NaN out of a masked item's gradient
        result = result.masked_fill(result == 0, 1).log().masked_fill(result == 0, -math.inf)
    if is_readable(result) and not (result.shape[-1] and np.isfinite(result.detach().amax(-1).numpy()).all()):
        Distribution.of(tensor, weights is None).refuse(1)
    return result


def replayable_step(seed: Seed, step: Step) -> Step:
    """The step for a draw. It is refused where torch would repeat the draw without its noise."""
    if not torch.compiler.is_compiling() and (torch._C._is_tracing() or torch._C._get_dispatch_mode(_FX_TRACER)):
        raise NotImplementedError("torch.jit.trace and make_fx cannot record the noise; use torch.compile or export")
    return require_step(seed, step)


def shared_seed(seed: Seed, like: Tensor) -> Seed:
    """A seed that gives the same noise twice."""
    if is_traced(like) or torch._C._are_functorch_transforms_active():
        return torch_seed(None, like.device) if seed is None else drawn_seed(seed, follow_torch=not is_traced(like))
    return drawn_seed(seed, follow_torch=True, card=like.device if is_card(like.device) else None)


class _Constant(Looped):
    @staticmethod
    def forward(function: Callable[..., Tensor], logits: Tensor, seed: Seed, step: Any) -> Tensor:
        return function(logits, seed=seed, step=step)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.mark_non_differentiable(output)


def drawn(function: Callable[..., Tensor], logits: Tensor, seed: Seed, step: Any) -> Tensor:
    """Call a sampling function, which has no gradient, in a way that also works inside `torch.func`."""
    if is_traced(logits) or not torch._C._are_functorch_transforms_active():
        return function(logits.detach(), seed=seed, step=step)
    return _Constant.apply(function, logits.detach(), shared_seed(seed, logits), step)
