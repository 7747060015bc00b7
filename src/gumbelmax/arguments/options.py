"""Counts, axes, callbacks and the temperature."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from gumbelmax.kernels.keys import MAX_TEMPERATURE, MIN_TEMPERATURE

TEMPERATURES = f"0 (argmax) or positive, from {MIN_TEMPERATURE} to {MAX_TEMPERATURE}"


def as_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool | np.bool_ | float):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None


def as_count(value: Any, name: str) -> int:
    count = as_integer(value, name)
    if count < 0:
        raise ValueError(f"{name} is {count}; it must not be negative")
    if count >= 2**62:
        raise ValueError(f"{name} is {count}; it must be below 2**62")
    return count


def as_counts(value: Any, name: str) -> tuple[int, ...]:
    """One count or several, as in a shape."""
    if (
        type(value) is not int
        and isinstance(value, Iterable)
        and getattr(value, "ndim", 1) != 0
        and not isinstance(value, str)
    ):
        return tuple(as_count(length, f"{name}[{axis}]") for axis, length in enumerate(value))
    return (as_count(value, name),)


def as_axis(value: Any, name: str, shape: tuple[int, ...], option: str = "axis") -> int:
    """An axis of the argument `name`, counted from the front."""
    if not -len(shape) <= (axis := as_integer(value, option)) < len(shape):
        raise ValueError(f"{option} is {value}, but {name} has shape {tuple(shape)}")
    return axis % len(shape)


def require_callable(**callbacks: Any) -> None:
    for name, callback in callbacks.items():
        if not callable(callback):
            raise TypeError(f"{name} must be a function, not {type(callback).__name__}")


def is_temperature(value: Any) -> Any:
    return (value == 0) | (value >= MIN_TEMPERATURE) & (value <= MAX_TEMPERATURE)


def as_temperature(value: Any) -> float:
    if type(value) is not float:
        if getattr(value, "ndim", 0) or not hasattr(value, "__float__"):
            raise TypeError(f"temperature is {value!r}; it must be one number")
        value = value.detach() if hasattr(value, "detach") else value
        value = np.inf if isinstance(value, int) and value.bit_length() > 1023 else float(value)
    if value != 1 and not is_temperature(value):
        raise ValueError(f"temperature is {value}; it must be {TEMPERATURES}")
    return value + 0.0
