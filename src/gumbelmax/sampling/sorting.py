"""The path for large k and shuffles: pack every key, sort, and repair the near ties."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.kernels import full_sort
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law
from gumbelmax.sampling.ordering import Positions, draw_order, exact_keys
from gumbelmax.sampling.tiles import Tile, cut, over_rows
from gumbelmax.threads import run_all


def by_sorting(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    winners = np.empty((batch.rows, k), np.int64)
    return winners, over_rows(partial(_sort_rows, max(1, threads // batch.rows)), batch, streams, winners, threads)


def _sort_rows(threads: int, values: NDArray[Any], law: Law, streams: Streams, out: Positions) -> int:
    (rows, size), k = values.shape, out.shape[1]
    packed, mask = out if k == size else np.empty((rows, size), np.int64), full_sort.position_mask(size)

    def pack(piece: Tile) -> int:
        return full_sort.pack(values, law, streams, piece.first, piece.last, mask, packed)

    if any(run_all(pack, cut(1, size, threads), threads)):
        return BAD_VALUE
    _sort_front(packed, k, threads)
    status = full_sort.unpack(packed, k, mask, tied := np.zeros((rows, size), np.bool_))
    if status & full_sort.TIED:
        places = np.flatnonzero(tied)
        tied_rows, positions = places // size, packed.ravel()[places]
        keys = exact_keys(values[tied_rows, positions], law, streams, tied_rows, positions)
        packed.ravel()[places] = positions[draw_order(keys, positions, groups=tied_rows if rows > 1 else None)]
    if k < size:
        out[:] = packed[:, :k]
    return status & TOO_FEW


def _sort_front(packed: NDArray[Any], k: int, threads: int) -> None:
    """Put each row's k smallest first, in order. Threads sort stretches that partitions have made independent."""
    if 4 * k < 3 * packed.shape[1] and packed.shape[1] > 256:
        packed.partition(k)
        packed = packed[:, :k]
    if threads == 1:
        return packed.sort()
    parts = [packed]
    while len(parts) < threads and parts[0].shape[1] > 2**14:
        run_all(lambda part: part.partition(part.shape[1] // 2), parts, threads)
        parts = [part[:, a:b] for part in parts for a, b in pairwise((0, part.shape[1] // 2, None))]
    run_all(lambda part: part.sort(), parts, threads)
