"""Put a function of this package, and its pullback, in torch's graph."""

import copy
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import torch
from torch._functorch.utils import unwrap_dead_wrappers


class _Call(NamedTuple):
    function: Callable[..., Any]
    pullback: Callable[..., Any]
    constants: dict[str, Any]
    names: tuple[str, ...]  # of the tensors

    def arguments(self, tensors: tuple[torch.Tensor, ...]) -> dict[str, Any]:
        return self.constants | dict(zip(self.names, tensors, strict=True))


class Looped(torch.autograd.Function):
    """A step that reads its tensors' values. `torch.func` unwraps them for it, and `vmap` runs it in a loop."""

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            return super().apply(*inputs)
        # As torch's own method, but without binding the signature of `forward`, which takes as long as a small call.
        base: Any = super(torch.autograd.Function, cls)
        return base.apply(*unwrap_dead_wrappers(inputs))

    @classmethod
    def vmap(cls, info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
        pairs = list(zip(inputs, in_dims, strict=True))
        results = [
            cls.apply(*(value.select(dim, at) if isinstance(dim, int) else value for value, dim in pairs))
            for at in range(info.batch_size)
        ]
        if isinstance(results[0], torch.Tensor):
            return torch.stack(results), 0
        return tuple(None if parts[0] is None else torch.stack(parts) for parts in zip(*results, strict=True)), 0


class _Result(Looped):
    @staticmethod
    def forward(call: _Call, *tensors: torch.Tensor) -> torch.Tensor:
        result = call.function(**call.arguments(tensors))  # nothing is recorded here, so it takes the plain route
        return result if isinstance(result, torch.Tensor) else torch.as_tensor(result, device=tensors[0].device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        wanted = {name for name, needed in zip(ctx.call.names, ctx.needs_input_grad[1:], strict=True) if needed}
        return None, *_Gradients.apply(ctx.call, wanted, cotangent, *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"{ctx.call.function.__name__} has no forward-mode derivative; use backward()")


class _Gradients(Looped):
    """A step of its own, since under `once_differentiable` a second derivative can silently come out as zero."""

    @staticmethod
    def forward(call: _Call, wanted: set[str], cotangent: torch.Tensor, *tensors: torch.Tensor) -> Any:
        found = call.pullback(cotangent.numpy(force=True), wanted, **call.arguments(tensors))
        return tuple(
            torch.from_numpy(found[name].reshape(tensor.shape)).to(tensor) if name in wanted else None
            for name, tensor in zip(call.names, tensors, strict=True)
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.function_name = inputs[0].function.__name__

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise NotImplementedError(f"{ctx.function_name} has no second derivative; detach its gradient")


def _copied(value: Any, name: str) -> Any:
    """torch notices only changes to tensors between the two passes, so other arguments are copied."""
    if isinstance(value, list | tuple):
        return [_copied(part, name) for part in value]
    if isinstance(value, torch.Tensor) and value.requires_grad:
        raise TypeError(f"{name} is a list of tensors that need a gradient; join them with torch.stack")
    return copy.deepcopy(value) if isinstance(value, Sized) else value


def _apply(function: Callable[..., Any], pullback: Callable[..., Any], arguments: dict[str, Any]) -> torch.Tensor:
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    constants = {name: _copied(value, name) for name, value in arguments.items() if name not in tensors}
    return _Result.apply(_Call(function, pullback, constants, tuple(tensors)), *tensors.values())


def call(function: Callable[..., Any], pullback: Callable[..., Any], arguments: dict[str, Any]) -> torch.Tensor:
    apply = torch.compiler.disable(_apply) if torch.compiler.is_dynamo_compiling() else _apply
    return apply(function, pullback, arguments)
