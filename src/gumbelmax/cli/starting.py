"""A quicker start for Arrow, in a process that does nothing but run a command."""

import sys
from typing import Any

import click

OWN_PROCESS = object()  # Click's `obj` there


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_arrow() -> None:
    """Arrow imports pandas at its first conversion, which takes a quarter of a short run. It looks only once."""
    if click.get_current_context().obj is OWN_PROCESS:
        import pyarrow as pa

        sys.meta_path.insert(0, finder := _NoPandas())
        try:
            pa.array([0.0], from_pandas=True).to_numpy()
        finally:
            sys.meta_path.remove(finder)
