"""Sampling from arrays: check the arguments, choose a kernel, wrap the result."""

from types import ModuleType

from gumbelmax._loading import LOADING


def card_path() -> ModuleType:
    """`on_card`, which imports torch and Triton, and so waits until a tensor needs it."""
    with LOADING:
        from gumbelmax.sampling import on_card
    return on_card
