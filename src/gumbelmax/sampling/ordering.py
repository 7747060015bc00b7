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


def draw_order(keys: NDArray[np.float64], *tie_breaks: Positions, groups: Positions | None = None) -> Positions:
    """The permutation that puts items in draw order, group by group. Equal keys go by `tie_breaks`, in turn."""
    order = np.argsort(-keys[0])
    # A vectorised sort places all but the rare equal rounded keys.
    rounded = keys[0][order]
    if (equal := rounded[1:] == rounded[:-1]).any():
        tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
        items = order[tied]
        columns = *(column[items] for column in reversed(tie_breaks)), -keys[1][items], -keys[0][items]
        order[tied] = items[np.lexsort(columns)]
    if groups is None:
        return order
    bits = len(order).bit_length()
    if int(groups.max(initial=0)).bit_length() + bits > 63:
        return order[np.argsort(groups[order], kind="stable")]
    # Ten times faster than a stable sort.
    return order[np.sort(groups[order] << bits | np.arange(len(order))) & (1 << bits) - 1]


def ranks_in_groups(sizes: Positions) -> Positions:
    """0, 1, 2, ... within each of some consecutive groups."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
