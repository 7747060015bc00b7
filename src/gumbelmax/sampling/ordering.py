"""Exact keys for a few scattered items, and their draw order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.kernels.keys import LOWEST_KEY, keys_at
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import Law
from gumbelmax.threads import run_all, threads_for

Positions = NDArray[np.int64]

_PACKED_FROM = 4096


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
    order, close = _rough_order(keys[0])
    if close.any():
        tied = np.flatnonzero(np.append(close, False) | np.append(False, close))
        items = order[tied]
        columns = *(column[items] for column in reversed(tie_breaks)), -keys[1][items], -keys[0][items]
        order[tied] = items[np.lexsort(columns)]
    return order if groups is None else order[stable_order(groups[order])]


def _rough_order(keys: NDArray[np.float64]) -> tuple[Positions, NDArray[np.bool_]]:
    """An order of falling keys, and which neighbours in it may yet have to swap."""
    if len(keys) < _PACKED_FROM:
        order = np.argsort(-keys)
        return order, keys[order[1:]] == keys[order[:-1]]
    # As in `kernels.full_sort`: sorting integers that hold their own index is many times faster than an argsort.
    with np.errstate(over="ignore"):
        packed = (max(LOWEST_KEY, np.sort(keys[:: len(keys) // 16])[12]) - keys + 0.0).view(np.int64)
    packed ^= packed >> 63 & 2**63 - 1
    mask = (1 << len(keys).bit_length()) - 1
    packed &= ~mask
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & mask, (packed[1:] ^ packed[:-1]).view(np.uint64) <= mask


def stable_order(numbers: Positions) -> Positions:
    """`np.argsort(numbers, kind="stable")` for non-negative integers, by the same packing."""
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
