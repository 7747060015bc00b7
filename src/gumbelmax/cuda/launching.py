"""How host values and device tensors reach the kernels."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from gumbelmax.kernels.philox import Streams

# These vary from call to call. Triton would otherwise compile anew for a 1, and for a multiple of 16.
_VARYING = {"seeds", "steps", "temperature", "top_k", "top_p", "min_p", "rows", "count", "k", "needed", "fan"}
# Known to be aligned, maxima would be read four lanes to a thread, which then draws each lane's noise: twice the work.
_UNALIGNED = {"maxima_stride"}


def kernel(function: Callable[..., None]) -> Any:
    return triton.jit(function, do_not_specialize=(_VARYING | _UNALIGNED) & function.__annotations__.keys())


def launch(kernel: Any, programs: int, first: torch.Tensor, *arguments: Any, **options: Any) -> None:
    """Run on the device of `first`. A fused multiply-add would round keys differently from the CPU."""
    with torch.cuda.device(first.get_device()):
        kernel[(programs,)](first, *arguments, enable_fp_fusion=False, **options)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def parts(total: int, each: int) -> int:
    return -(-total // each)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def bits_of(number: float) -> int:
    """Triton passes a Python float as float32, so a float64 travels as its bits."""
    return struct.unpack("q", struct.pack("d", number))[0]


def row_argument(value: Any, name: str, device: torch.device) -> tuple[Any, int]:
    """None, a number or a flat array as what `of_row` reads, and its stride."""
    if isinstance(value, np.ndarray) and len(value) == 1:
        value = value.item()
    elif isinstance(value, np.ndarray):
        if is_capturing():
            raise ValueError(f"{name} has a value for each row; in a CUDA graph, pass them as a tensor on {device}")
        value = torch.tensor(value, device=device)
    if isinstance(value, torch.Tensor):
        return value, value.stride(0) * (len(value) > 1)
    if isinstance(value, float):
        return bits_of(value), 0
    return value - 2**64 if value and value >> 63 else value, 0


def stream_arguments(streams: Streams, device: torch.device) -> tuple[Any, Any, tuple[int, ...]]:
    """What `stream_of` takes."""
    if not any(isinstance(words, torch.Tensor) for words in (streams.seeds, streams.steps)) and is_capturing():
        raise ValueError(
            "seed and step are both host values, so every replay of this CUDA graph would repeat its noise; "
            f"pass seed=None, or one of them as a tensor on {device} that changes between replays"
        )
    seeds, seed_stride = row_argument(streams.seeds, "seed", device)
    steps, step_stride = row_argument(streams.steps, "step", device)
    return seeds, steps, (seed_stride, step_stride, streams.first_row, streams.row_stride)


@triton.jit
def of_row(given: tl.tensor, stride: tl.tensor, row: tl.tensor) -> tl.tensor:
    if given.dtype.is_ptr():
        given = tl.load(given + row * stride)
    return given


@triton.jit
def from_bits(given: tl.tensor) -> tl.tensor:
    return given.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def real_of_row(given: tl.tensor, stride: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.load(given + row * stride).to(tl.float64) if given.dtype.is_ptr() else from_bits(given)


@triton.jit
def require(good: tl.tensor, ok: tl.tensor) -> None:
    """Clear the call's flag unless `good`, a scalar, holds."""
    tl.store(ok, False, mask=~good)


@triton.jit
def every(flags: tl.tensor) -> tl.tensor:
    return tl.min(flags.to(tl.int32)) > 0
