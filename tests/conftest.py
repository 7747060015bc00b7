import inspect
from collections import Counter
from typing import get_type_hints

import card  # noqa: F401  (chooses how Triton runs, before anything imports it)
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gumbelmax.kernels.toolkit import compiling
from gumbelmax.sampling import selection

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")


def require_declared(value, kind):
    if isinstance(value, tuple):
        for part, part_kind in zip(value, kind, strict=True):
            require_declared(part, part_kind)
    elif hasattr(kind, "layout"):
        assert value.ndim == kind.ndim
        assert ("uint8" if value.dtype == np.bool_ else value.dtype.name) == kind.dtype.name
        assert value.strides[-1] == value.itemsize or value.shape[-1] == 1 or not value.size


def checking(compile_kernel):
    """Kernels trust their callers. Under test, every call is held to the kernel's annotations."""

    def compiled(function, dtype):
        variant, hints = compile_kernel(function, dtype), get_type_hints(function, include_extras=True)
        kinds = [compiling._declared_type(hints[name], dtype) for name in inspect.signature(function).parameters]

        def call(*arguments):
            require_declared(arguments, kinds)
            return variant(*arguments)

        return call

    return compiled


compiling._compile = checking(compiling._compile)


@pytest.fixture
def paths_taken(monkeypatch):
    """Count the calls of each selection path."""
    calls = Counter()

    def counted(name, path):
        def call(*arguments):
            calls[name] += 1
            return path(*arguments)

        return call

    for name in ("across_rows", "by_screening", "by_sorting", "in_pieces"):
        monkeypatch.setattr(selection, name, counted(name, getattr(selection, name)))
    return calls
