"""Exact, repeatable weighted sampling by the Gumbel-max trick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gumbelmax._loading import LOADING

if TYPE_CHECKING:
    from gumbelmax.draws import Draws as Draws
    from gumbelmax.reservoir import Reservoir as Reservoir
    from gumbelmax.sampling.alias import AliasTable as AliasTable
    from gumbelmax.sampling.indices import sample as sample
    from gumbelmax.sampling.noise import gumbel_noise as gumbel_noise
    from gumbelmax.sampling.race import race as race
    from gumbelmax.tables.rows import sample_rows as sample_rows

__version__ = "0.1.0"

# Names load on first use, so that importing the package does not import Numba.
_MODULES = {
    "AliasTable": "sampling.alias",
    "Draws": "draws",
    "Reservoir": "reservoir",
    "gumbel_noise": "sampling.noise",
    "race": "sampling.race",
    "sample": "sampling.indices",
    "sample_rows": "tables.rows",
}
__all__ = ["AliasTable", "Draws", "Reservoir", "gumbel_noise", "race", "sample", "sample_rows"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'gumbelmax' has no attribute {name!r}")
        with LOADING:
            value = globals()[name] = getattr(import_module(f"gumbelmax.{_MODULES[name]}"), name)
        return value
