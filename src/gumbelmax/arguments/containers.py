"""Between the caller's containers and NumPy. A library is looked at only if the caller has imported it."""

import struct
import sys
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.kernels.values import BFLOAT16, FLOAT16

# For each dtype, the dtype that kernels get. Others are converted, a tile at a time.
_AS_IS = {dtype: dtype for dtype in map(np.dtype, ("f4", "f8", "i1", "u1", "i4", "u4", "i8", "u8"))}


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def device_of(value: Any) -> Any:
    """Where results belong: a tensor's device, or None for NumPy."""
    return value.device if is_tensor(value) else None


def library_of(value: Any) -> Any:
    return sys.modules["torch"] if is_tensor(value) else np


def kind_of(array: Any) -> str:
    """NumPy's letter for the dtype of an array or a tensor."""
    if not is_tensor(array):
        return array.dtype.kind
    if array.is_floating_point() or array.is_complex():
        return "f" if array.is_floating_point() else "c"
    return "b" if array.dtype == sys.modules["torch"].bool else "i"


def to_caller(result: Any, device: Any) -> Any:
    """A tensor on `device`; without one an array, or a NumPy scalar if it has no axes."""
    if device is None:
        return result if result.ndim else result[()]
    if not isinstance(result, np.ndarray):
        return result
    tensor = sys.modules["torch"].from_numpy(result)
    return tensor if device.type == "cpu" else tensor.to(device)


def to_numpy(value: Any) -> NDArray[Any]:
    """Any small argument as an array."""
    if is_tensor(value):
        value = (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def _has_masks(value: Any) -> bool:
    masked_array = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray):
        return any(isinstance(row, masked_array) for row in value)
    return isinstance(value, masked_array)


def _packed(numbers: list[Any]) -> NDArray[Any] | None:
    """A flat list of Python's own numbers, in half of NumPy's time. Any other element changes the type of the sum."""
    try:
        code = {float: "d", int: "q"}[type(sum(numbers))]
        return np.frombuffer(struct.pack(f"{len(numbers)}{code}", *numbers), code)
    except (KeyError, TypeError, ValueError, ArithmeticError, struct.error):
        return None


def to_numbers(value: Any, name: str) -> tuple[NDArray[Any], np.dtype[Any]]:
    """View weights or logits as an array, without a copy where possible. Also return the dtype for kernels."""
    if type(value) is np.ndarray:
        array = value
    elif type(value) is list and value and type(value[0]) in (float, int) and (packed := _packed(value)) is not None:
        array = packed
    elif is_tensor(value):
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return value.detach().resolve_neg().view(torch.int16).numpy(force=True), BFLOAT16
        array = (value.float() if value.is_floating_point() and value.itemsize == 1 else value).numpy(force=True)
    elif _has_masks(value):
        masked = np.ma.asarray(value)
        array = masked.data
        if masked.mask.any():
            array = np.where(masked.mask, -np.inf if name == "logits" else 0, array)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            padding = "-inf" if name == "logits" else "0"
            raise ValueError(f"{name} must be rectangular; pad shorter rows with {padding} ({error})") from None
    if (dtype := _AS_IS.get(array.dtype)) is not None:
        return array, dtype
    if array.ndim == 0 and array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be an array or a list of numbers, not {type(value).__name__}")
    return _uncommon(array, name)


def _uncommon(array: NDArray[Any], name: str) -> tuple[NDArray[Any], np.dtype[Any]]:
    dtype = array.dtype
    if dtype.kind == "b":
        return array.view(np.uint8), np.dtype(np.uint8)
    if dtype.itemsize == 2 and (dtype.char == "e" or dtype.type.__name__ == "bfloat16"):  # `dtype.name` takes 1 us
        bits = FLOAT16 if dtype.char == "e" else BFLOAT16
        return array.view(bits if dtype.isnative else bits.newbyteorder()), bits
    if dtype.kind in "iu" and dtype.itemsize == 2:
        return array, np.dtype(np.int32)
    if dtype.kind in "iuf" and dtype.newbyteorder("=") in _AS_IS:
        return array, dtype.newbyteorder("=")
    if dtype.kind == "O":
        for index, element in np.ndenumerate(array):
            if not isinstance(element, Number | np.bool_) or isinstance(element, complex):
                raise TypeError(f"{name}{list(index)} is {element!r}; {name} must be real numbers, with none missing")
    elif dtype.kind != "f":
        raise TypeError(f"{name} has dtype {dtype}; {name} must be real numbers")
    try:
        with np.errstate(over="raise", under="raise"):
            floats = array.astype(np.float64)
        masked = floats == (-np.inf if name == "logits" else 0)  # a Decimal or a Fraction gets there in silence
        if name not in ("weights", "logits") or (array[masked] == floats[masked]).all():
            return floats, floats.dtype
    except ArithmeticError:
        pass
    raise ValueError(f"{name} has a value outside the range of float64; rescale it, or pass logits")
