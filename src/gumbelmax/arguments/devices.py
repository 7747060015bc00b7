"""Where a tensor's work runs: on the host, on its card, or in a graph that torch is tracing."""

import sys
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from typing import Any

from gumbelmax.arguments.containers import is_tensor

_OLDEST_TRITON, _OLDEST_CARD = (3, 6), (8, 0)

IN_COMPILED_CODE = ContextVar("in_compiled_code", default=False)  # true while one of our custom ops runs


def is_traced(value: Any) -> bool:
    """Whether this is a tensor that torch.compile or torch.export is tracing."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    return torch.compiler.is_dynamo_compiling() or (type(value) is not torch.Tensor and torch.compiler.is_compiling())


@cache
def is_card(device: Any) -> bool:
    """Whether the Triton kernels run on this device. On any other, tensors go through the CPU."""
    if device is None or device.type != "cuda" or sys.modules["torch"].version.hip:
        return False
    try:
        version = tuple(map(int, metadata.version("triton").split(".")[:2]))
    except metadata.PackageNotFoundError:
        return False
    return version >= _OLDEST_TRITON and sys.modules["torch"].cuda.get_device_capability(device) >= _OLDEST_CARD


def is_on(value: Any, card: Any) -> bool:
    return card is not None and is_tensor(value) and value.device == card


def to_floats(tensor: Any) -> Any:
    """Real numbers in a dtype that the Triton kernels read, which holds what the CPU's kernels would."""
    tensor = tensor.detach().resolve_neg()
    if not tensor.is_floating_point():
        return tensor.double()
    return tensor.float() if tensor.itemsize == 1 else tensor
