"""Exact, repeatable weighted sampling by the Gumbel-max trick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gumbelmax._loading import LOADING

if TYPE_CHECKING:
    from gumbelmax.draws import Draws as Draws
    from gumbelmax.sampling.alias import AliasTable as AliasTable
    from gumbelmax.sampling.indices import sample as sample
    from gumbelmax.sampling.noise import gumbel_noise as gumbel_noise
    from gumbelmax.sampling.race import race as race

__version__ = "0.1.0"

# Names load on first use, so that importing the package does not import Numba.
_MODULES = {
    "AliasTable": "sampling.alias",
    "Draws": "draws",
    "gumbel_noise": "sampling.noise",
    "race": "sampling.race",
    "sample": "sampling.indices",
}
__all__ = ["AliasTable", "Draws", "gumbel_noise", "race", "sample"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'gumbelmax' has no attribute {name!r}")
        with LOADING:
            value = globals()[name] = getattr(import_module(f"gumbelmax.{_MODULES[name]}"), name)
        return value
