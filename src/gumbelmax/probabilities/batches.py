"""What the public functions share: the door, and cutting rows into tasks."""

import sys
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from gumbelmax.arguments.containers import is_tensor
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.threads import run_all, threads_for

_TASK_ITEMS = 2**16  # their float64 copy stays in the cache


def checked_batch(weights: Any, logits: Any, temperature: Any, *others: Any) -> Distribution:
    for given in (weights, logits, temperature, *others):
        if is_tensor(given) and given.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError("a tensor needs a gradient, which this function does not give; pass tensor.detach()")
    return Distribution(weights, logits, temperature)


def for_rows(work: Callable[[int, int], int], rows: int, size: int, nanoseconds: float) -> int:
    """Call `work(start, stop)` over rows of `size` items that take this long each, and join the statuses."""
    if rows == 1:
        return work(0, 1)
    threads = threads_for(rows * nanoseconds)
    at_once = max(1, min(_TASK_ITEMS // max(size, 64), rows if threads == 1 else -(-rows // (4 * threads))))
    return reduce(
        or_, run_all(lambda start: work(start, min(rows, start + at_once)), range(0, rows, at_once), threads), 0
    )
