"""The first k of each row: choose the fastest path, and run it on threads. All paths give the same answer."""

import math
from functools import lru_cache, reduce
from itertools import groupby
from operator import or_

import numpy as np

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import streams_from
from gumbelmax.kernels import screened, short_rows
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.sampling.ordering import Positions, draw_order, exact_keys, ranks_in_groups
from gumbelmax.sampling.sorting import by_sorting
from gumbelmax.sampling.tiles import Tile, cut, over_rows, splits_rows
from gumbelmax.threads import run_all, threads_for

_PILOT_DRAWS = 200
_HELD_FREELY = 256  # winners of tiles, for each thread, that are not worth a pause to raise the floor
_LEAST_STRIDE = 43  # the pilot copies its items, and may take only a few percent of the input


def first_k(batch: Distribution, k: int, streams: Streams) -> tuple[Positions, int]:
    """Each row's first k positions, padded with -1, and a status. Needs 1 <= k <= size."""
    path, nanoseconds = _fastest_path(batch.rows, batch.size, k)
    run = by_screening if path == "screening" else by_sorting if path == "sorting" else across_rows
    return run(batch, k, streams, threads_for(nanoseconds))


@lru_cache(maxsize=1024)
def _fastest_path(rows: int, size: int, k: int) -> tuple[str, float]:
    """The path, and the nanoseconds of it that threads can share."""
    # For a row on one thread, fitted to measurements. They only need to rank the paths.
    scanning = 330 + 0.09 * size + min(0.55 * size, 900 * k)
    ranking = 50_000 + 50 * k if _pilot_pays(rows, size, k) else k * max(20, 22 * math.log2(k / 4))
    costs = {
        "screening": scanning + ranking,
        "sorting": 110 + 3.2 * size + 2 * k + 10_000 / rows,
    }
    if k <= short_rows.MAX_K and size <= short_rows.MAX_SIZE:
        costs["across"] = (6 + size * (1.3 + 0.08 * k)) * max(1, short_rows.LANES / rows)
    path = min(costs, key=costs.__getitem__)
    return path, scanning if path == "screening" and rows == 1 else costs[path] * rows


def across_rows(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    winners = np.empty((batch.rows, k), np.int64)
    return winners, over_rows(short_rows.first_k, batch, streams, winners, threads)


def by_screening(batch: Distribution, k: int, streams: Streams, threads: int) -> tuple[Positions, int]:
    floor = _likely_floor(batch, k, streams) if _pilot_pays(batch.rows, batch.size, k) else LOWEST_KEY
    if floor > LOWEST_KEY:
        winners, status = in_pieces(batch, k, streams, threads, floor)
        if status != TOO_FEW:
            return winners, status
    if not batch.in_place or splits_rows(batch.rows, threads):
        return in_pieces(batch, k, streams, threads, LOWEST_KEY)
    # The kernel shares out the rows: a task for each would spend a tenth of a short job in Python.
    winners, next_row = np.empty((batch.rows, k), np.int64), np.zeros(1, np.int64)

    def work(_: int) -> int:
        space, segment = screened.workspace(k, batch.size, LOWEST_KEY)
        return screened.first_k(batch.values, batch.law, streams, 0, LOWEST_KEY, space, segment, next_row, winners)

    return winners, work(0) if threads == 1 else reduce(or_, run_all(work, range(threads), threads))


def _pilot_pays(rows: int, size: int, k: int) -> bool:
    return rows == 1 and k >= min(2400, 300 + size // 5000)


def _likely_floor(batch: Distribution, k: int, streams: Streams) -> float:
    """A key that somewhat more than k items reach, judged by a race among evenly spaced ones.

    Starting there spares the many items that would lead only for a while. If the guess proves too high, the
    caller starts again without it.
    """
    stride = max(_LEAST_STRIDE, k // _PILOT_DRAWS | 1)
    values = np.ascontiguousarray(batch.values.reshape(-1)[::stride], batch.dtype)
    expected = k / stride
    pilot = batch.with_values(values[None])
    winners, status = by_screening(pilot, int(expected + 4 * math.sqrt(expected)), streams, 1)
    if status:
        return LOWEST_KEY
    last = winners[0, -1:]
    return float(exact_keys(values[last], batch.law, streams, np.zeros(1, np.int64), last)[0, 0])


def in_pieces(batch: Distribution, k: int, streams: Streams, threads: int, floor: float) -> tuple[Positions, int]:
    """Race tiles apart, and then their winners. Only items whose rounded keys reach `floor` take part."""
    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place)
    if floor == LOWEST_KEY and tiles[0].last == batch.size:
        found, status = contenders(batch, k, streams, tiles, threads, floor)
        return np.concatenate(found), status
    winners = np.full((batch.rows, k), -1)
    for _, band in groupby(tiles, lambda tile: tile.start):
        if not _race_band(batch, k, streams, list(band), threads, floor, winners):
            return winners, BAD_VALUE
    return winners, TOO_FEW if (winners[:, -1] < 0).any() else 0


def _race_band(
    batch: Distribution, k: int, streams: Streams, tiles: list[Tile], threads: int, floor: float, winners: Positions
) -> bool:
    """Fill in the winners of rows that were cut into pieces, holding O(k) a row. Return False at a bad value."""
    start, height = tiles[0].start, tiles[0].stop - tiles[0].start
    held: list[tuple[Positions, Positions]] = []
    at_once = threads * max(1, _HELD_FREELY // (k * height))
    for at in range(0, len(tiles), at_once):
        # With a floor, room for all that a pilot lets through spares the kernel from ordering them.
        room = k if floor == LOWEST_KEY else 2 * k + 32 * _LEAST_STRIDE
        found, status = contenders(batch, room, streams, tiles[at : at + at_once], threads, floor)
        if status & BAD_VALUE:
            return False
        held += [(np.nonzero(part >= 0)[0], part[part >= 0]) for part in found]
        if at + at_once < len(tiles) and sum(len(rows) for rows, _ in held) < 2 * k * height:
            continue
        rows, positions = map(np.concatenate, zip(*held, strict=True))
        keys = exact_keys(batch.take(rows + start, positions), batch.law, streams, rows + start, positions)
        order = draw_order(keys, positions, groups=rows if height > 1 else None)
        order = order[keys[0][order] >= floor]
        counts = np.bincount(rows[order], minlength=height)
        ranks = ranks_in_groups(counts)
        order, ranks = order[ranks < k], ranks[ranks < k]
        held = [(rows[order], positions[order])]
        if counts.min() >= k:
            floor = float(keys[0][order[ranks == k - 1]].min())
    winners[start + held[0][0], ranks] = held[0][1]
    return True


def contenders(
    batch: Distribution, k: int, streams: Streams, tiles: list[Tile], threads: int, floor: float, first_item: int = 0
) -> tuple[tuple[Positions, ...], int]:
    """For each tile, `screened.first_k`'s positions; and a status. The rows' noise starts at `first_item`."""

    def work(tile: Tile) -> tuple[Positions, int]:
        size, noise = tile.last - tile.first, streams_from(streams, tile.start, tile.stop)
        out, first = np.empty((tile.stop - tile.start, min(k, size)), np.int64), first_item + tile.first
        space = screened.workspace(out.shape[1], size, floor)
        return out, screened.first_k(
            batch.tile(*tile), batch.law, noise, first, floor, *space, np.zeros(1, np.int64), out
        )

    found, statuses = zip(*run_all(work, tiles, threads), strict=True)
    return found, reduce(or_, statuses)
