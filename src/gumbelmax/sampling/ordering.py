"""Exact keys for a few scattered items, and their draw order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.kernels.keys import keys_at
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import Law
from gumbelmax.threads import run_all, threads_for

Positions = NDArray[np.int64]


def exact_keys(
    values: NDArray[Any], law: Law, streams: Streams, rows: Positions, positions: Positions
) -> NDArray[np.float64]:
    """The items' rounded keys, the rounding errors and the logits, as three rows."""
    keys = np.empty((3, len(values)))
    threads = threads_for(6 * len(values))
    share = len(values) // threads + 1

    def work(start: int) -> None:
        part = slice(start, start + share)
        keys_at(values[part], law, streams, rows[part], positions[part], keys[:, part])

    run_all(work, range(0, len(values), share), threads)
    return keys


def draw_order(keys: NDArray[np.float64], positions: Positions, groups: Positions | None = None) -> Positions:
    """The permutation that puts items in draw order, group by group."""
    order = np.argsort(-keys[0])
    # A vectorised sort places all but the rare equal rounded keys.
    equal = np.diff(keys[0][order]) == 0
    if equal.any():
        tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        items = order[tied]
        order[tied] = items[np.lexsort((positions[items], -keys[1][items], -keys[0][items]))]
    return order if groups is None else order[np.argsort(groups[order], kind="stable")]
