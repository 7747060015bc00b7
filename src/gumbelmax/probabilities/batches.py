"""What the public functions share: the door, matching draws to rows, and cutting rows into tasks."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.arguments.containers import is_tensor
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.indices import as_draws
from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.threads import run_all, threads_for

_TASK_ITEMS = 2**16  # their float64 copy stays in the cache


def is_recorded(*arguments: Any) -> bool:
    """Whether torch follows what happens to an argument: for a gradient, a forward derivative or compilation."""
    for given in arguments:
        if is_tensor(given):
            torch = sys.modules["torch"]
            if torch.compiler.is_dynamo_compiling() or (given.requires_grad and torch.is_grad_enabled()):
                return True
            if torch.autograd.forward_ad.unpack_dual(given).tangent is not None:
                return True
    return False


def recorded(function: Callable[..., Any], pullback: Callable[..., Any], **arguments: Any) -> Any:
    """Return `function(**arguments)` as a step in torch's graph. `pullback` is one of those in `gradients`."""
    from gumbelmax.probabilities import autograd  # torch is optional

    return autograd.call(function, pullback, arguments)


class Pairs(NamedTuple):
    """Draws broadcast against a batch, and sorted by row."""

    draws: Positions
    rows: Positions
    each: int  # draws for each row
    shape: tuple[int, ...]  # of the result
    places: Positions | None  # in the flat result, unless they were in order
    nanoseconds: float  # for each pair


def as_pairs(batch: Distribution, value: Any, ordered: bool) -> Pairs:
    name = "ranking" if ordered else "subset"
    draws, rows, places = as_draws(value, name, batch.size), np.arange(batch.rows), None
    shape, k = draws.shape[:-1], draws.shape[-1]
    if shape == batch.batch_shape:
        draws = draws.reshape(batch.rows, k)
    else:
        try:
            shape = np.broadcast_shapes(batch.batch_shape, shape)
        except ValueError:
            fault = f"{name} has shape {draws.shape}, which does not fit a batch of {batch.batch_shape}"
            raise ValueError(fault) from None
        rows = np.broadcast_to(rows.reshape(batch.batch_shape), shape).ravel()
        places = stable_order(rows)
        rows, draws = rows[places], np.broadcast_to(draws, (*shape, k)).reshape(len(rows), k).take(places, 0)
    each = len(rows) // max(1, batch.rows)
    return Pairs(draws, rows, each, shape, places, 20 + batch.size / max(1, each) + (6 if ordered else 60) * k)


def for_rows(work: Callable[[int, int], None], rows: int, size: int, nanoseconds: float) -> None:
    """Call `work(start, stop)` over rows of `size` items that take this long each."""
    if rows == 1:
        return work(0, 1)
    threads = threads_for(rows * nanoseconds)
    at_once = max(1, min(_TASK_ITEMS // max(size, 16), rows if threads == 1 else -(-rows // (4 * threads))))
    run_all(lambda start: work(start, min(rows, start + at_once)), range(0, rows, at_once), threads)
