"""Exact keys for a few scattered items, and their draw order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.kernels.full_sort import pack_keys, position_mask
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
    if threads == 1:
        keys_at(values, law, streams, rows, positions, keys)
        return keys
    share = len(values) // threads + 1

    def work(start: int) -> None:
        part = slice(start, start + share)
        keys_at(values[part], law, streams, rows[part], positions[part], keys[:, part])

    run_all(work, range(0, len(values), share), threads)
    return keys


def draw_order(keys: NDArray[np.float64], *tie_breaks: Positions, groups: Positions | None = None) -> Positions:
    """The permutation that puts items in draw order, group by group. Equal keys go by `tie_breaks`, in turn."""
    order, mask = np.empty(keys.shape[1], np.int64), position_mask(keys.shape[1])
    pack_keys(np.ascontiguousarray(keys[0]), mask, order)
    order.sort()
    close = (order[1:] ^ order[:-1]).view(np.uint64) <= mask
    order &= mask
    if np.count_nonzero(close):
        tied = np.flatnonzero(np.append(close, False) | np.append(False, close))
        items = order[tied]
        columns = *(column[items] for column in reversed(tie_breaks)), -keys[1][items], -keys[0][items]
        order[tied] = items[np.lexsort(columns)]
    return order if groups is None else order[stable_order(groups[order])]


def stable_order(numbers: Positions) -> Positions:
    """`np.argsort(numbers, kind="stable")` for non-negative integers. Packed with their indices, they sort faster."""
    bits = len(numbers).bit_length()
    if int(numbers.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(numbers, kind="stable")
    packed = numbers << bits
    packed |= np.arange(len(numbers))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def ranks_in_groups(sizes: Positions) -> Positions:
    """0, 1, 2, ... within each of some consecutive groups."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
