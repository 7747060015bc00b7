"""What the public functions share: the door, and cutting rows into tasks."""

import sys
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from gumbelmax.arguments.containers import is_tensor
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


def for_rows(work: Callable[[int, int], int], rows: int, size: int, nanoseconds: float) -> int:
    """Call `work(start, stop)` over rows of `size` items that take this long each, and join the statuses."""
    if rows == 1:
        return work(0, 1)
    threads = threads_for(rows * nanoseconds)
    at_once = max(1, min(_TASK_ITEMS // max(size, 64), rows if threads == 1 else -(-rows // (4 * threads))))
    return reduce(
        or_, run_all(lambda start: work(start, min(rows, start + at_once)), range(0, rows, at_once), threads), 0
    )
