"""The first k of each row: choose the fastest path, and run it on threads. All paths give the same answer."""

import math
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import streams_from
from gumbelmax.kernels import full_sort, screened, short_rows
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.sampling.ordering import Positions, draw_order, exact_keys
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

_PILOT_FROM = 1000  # the k from which a pilot race pays
_PILOT_DRAWS = 200


def first_k(batch: Distribution, k: int, streams: Streams) -> tuple[Positions, int]:
    """Each row's first k positions, padded with -1, and a status. Needs 1 <= k <= size."""
    rows, size = batch.rows, batch.size
    # Nanoseconds for a row on one thread, fitted to measurements. They only need to rank the paths.
    screening = 350 + 0.1 * size + min(0.4 * size, 600 * k) + 4.5 * k * math.log2(4 * k)
    sorting = 130 + 5.5 * size + 2 * k + 10_000 / rows
    across = (10 + size * (1.2 + 0.15 * k)) * max(1, 16 / rows) if k <= short_rows.MAX_K else math.inf
    fastest = min(screening, sorting, across)
    path = by_screening if fastest == screening else by_sorting if fastest == sorting else across_rows
    return path(batch, k, streams, threads_for(fastest * rows))


def across_rows(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    winners = np.empty((batch.rows, k), np.int64)

    def work(tile: Tile) -> int:
        noise = streams_from(streams, tile.start, tile.stop)
        return short_rows.first_k(batch.tile(*tile), batch.law, noise, winners[tile.start : tile.stop])

    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place, whole_rows=True)
    return winners, reduce(or_, run_all(work, tiles, threads))


def by_screening(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    if batch.rows == 1 and k >= _PILOT_FROM:
        winners, status = above_floor(batch, k, streams, threads, _likely_floor(batch, k, streams))
        if status != TOO_FEW:
            return winners, status
    return above_floor(batch, k, streams, threads, LOWEST_KEY)


def _likely_floor(batch: Distribution, k: int, streams: Streams) -> float:
    """A key that somewhat more than k items reach, judged by a race among evenly spaced ones.

    Starting there spares the many items that would lead only for a while. If the guess proves too high, the
    caller starts again without it.
    """
    stride = k // _PILOT_DRAWS | 1
    values = np.ascontiguousarray(batch.values.reshape(-1)[::stride], batch.dtype)
    expected = k / stride
    winners = np.empty((1, int(expected + 4 * math.sqrt(expected))), np.int64)
    space = screened.workspace(winners.size, len(values))
    if screened.first_k(values[None], batch.law, streams, 0, LOWEST_KEY, space, winners):
        return LOWEST_KEY
    last = winners[0, -1:]
    return float(exact_keys(values[last], batch.law, streams, np.zeros(1, np.int64), last)[0, 0])


def above_floor(
    batch: Distribution, k: int, streams: Streams, threads: int, floor: float, first_item: int = 0
) -> tuple[Positions, int]:
    """The first k among the items whose rounded keys reach `floor`; noise starts at position `first_item`."""

    def work(tile: Tile) -> tuple[Positions, int]:
        size, noise = tile.last - tile.first, streams_from(streams, tile.start, tile.stop)
        out = np.empty((tile.stop - tile.start, min(k, size)), np.int64) if split else winners[tile.start : tile.stop]
        space = screened.workspace(out.shape[1], size)
        status = screened.first_k(batch.tile(*tile), batch.law, noise, first_item + tile.first, floor, space, out)
        if not split:
            return out, status
        rows, ranks = np.nonzero(out >= 0)
        return np.stack((rows + tile.start, out[rows, ranks])), status

    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place)
    split = tiles[0].last < batch.size
    winners = np.empty((batch.rows, k), np.int64)
    parts, statuses = zip(*run_all(work, tiles, threads), strict=True)
    status = reduce(or_, statuses)
    if not split or status & BAD_VALUE:
        return winners, status
    rows, positions = np.concatenate(parts, axis=1)
    keys = exact_keys(batch.take(rows, positions - first_item), batch.law, streams, rows, positions)
    ordered = positions[draw_order(keys, positions, rows if batch.rows > 1 else None)]
    counts = np.bincount(rows, minlength=batch.rows)[:, None]
    found = np.arange(k) < counts
    winners[:] = -1
    winners[found] = ordered[(counts.cumsum(0) - counts + np.arange(k))[found]]
    return winners, 0 if found.all() else TOO_FEW


def by_sorting(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    rows, size, mask = batch.rows, batch.size, full_sort.position_mask(batch.size)
    values = batch.tile(0, rows, 0, size)
    packed, tied = np.empty((rows, size), np.int64), np.zeros((rows, size), np.bool_)

    def pack(tile: Tile) -> int:
        part, noise = slice(tile.start, tile.stop), streams_from(streams, tile.start, tile.stop)
        return full_sort.pack(values[part], batch.law, noise, tile.first, tile.last, mask, packed[part])

    def order(tile: Tile) -> int:
        part = slice(tile.start, tile.stop)
        _sort_front(packed[part], k, max(1, threads // rows))
        return full_sort.unpack(packed[part], k, mask, tied[part])

    if any(run_all(pack, cut(rows, size, threads), threads)):
        return packed, BAD_VALUE
    status = reduce(or_, run_all(order, cut(rows, size, threads, whole_rows=True), threads))
    if len(places := np.flatnonzero(tied)):
        tied_rows, positions = places // size, packed.ravel()[places]
        keys = exact_keys(batch.take(tied_rows, positions), batch.law, streams, tied_rows, positions)
        packed.ravel()[places] = positions[draw_order(keys, positions, tied_rows if rows > 1 else None)]
    return packed if k == size else packed[:, :k].copy(), status


def _sort_front(packed: NDArray[Any], k: int, threads: int) -> None:
    """Put each row's k smallest first, in order. Threads sort stretches that partitions have made independent."""
    if 4 * k < 3 * packed.shape[1] and packed.shape[1] > 256:
        packed.partition(k)
        packed = packed[:, :k]
    parts = [packed]
    while len(parts) < threads and parts[0].shape[1] > 2**14:
        run_all(lambda part: part.partition(part.shape[1] // 2), parts, threads)
        parts = [part[:, a:b] for part in parts for a, b in pairwise((0, part.shape[1] // 2, None))]
    run_all(lambda part: part.sort(), parts, threads)
