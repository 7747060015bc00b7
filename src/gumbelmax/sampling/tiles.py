"""Cut a batch into tasks for threads."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import streams_from
from gumbelmax.kernels.clocks import GROUP
from gumbelmax.kernels.philox import Streams
from gumbelmax.threads import run_all

_SMALLEST_COPY = 2**15  # items; below this, Python's overhead shows
_COPIES = 64  # input that kernels cannot read in place is copied at most 1/64 at a time, over all threads
_LARGEST_COPY = 2**18  # items; a copy of this size is still cached when the kernel reads it


class Tile(NamedTuple):
    """Items `first:last` of rows `start:stop`."""

    start: int
    stop: int
    first: int
    last: int


def splits_rows(rows: int, threads: int) -> bool:
    """Whether there are too few rows to keep the threads evenly busy."""
    return rows < 2 * threads and rows % threads > 0


def cut(rows: int, size: int, threads: int, *, copied: bool = False, whole_rows: bool = False) -> list[Tile]:
    """Cut across rows where there are enough of them, and otherwise within rows, at multiples of GROUP."""
    if threads == 1 and not (copied and rows * size > _SMALLEST_COPY):
        return [Tile(0, rows, 0, size)]
    if copied:
        area = min(_LARGEST_COPY, max(_SMALLEST_COPY, rows * size // (_COPIES * threads)))
        # At least a cache line's worth of rows, in case it is the rows that are adjacent.
        height = max(1 if whole_rows else min(rows, 16), area // size)
        is_whole = whole_rows or height * size <= 2 * area  # joining the pieces of rows costs more than a larger copy
        return _grid(rows, size, height, size if is_whole else area // height)
    if splits_rows(rows, threads) and not whole_rows:
        return _grid(rows, size, rows, -(-size // threads))
    # Each thread starts on a large share. Smaller ones follow, so that all finish together.
    tiles, start = [], 0
    while start < rows:
        height = max(-(-rows // (16 * threads)), (rows - start) * 3 // (4 * threads))
        tiles.append(Tile(start, min(rows, start + height), 0, size))
        start += height
    return tiles


def over_rows(run: Callable[..., int], batch: Distribution, streams: Streams, out: NDArray[Any], threads: int) -> int:
    """Call `run(values, law, streams, out)` on runs of whole rows, and join the statuses that it returns."""
    if threads == 1 and batch.in_place:
        return run(batch.values, batch.law, streams, out)

    def work(tile: Tile) -> int:
        noise = streams_from(streams, tile.start, tile.stop)
        return run(batch.tile(*tile), batch.law, noise, out[tile.start : tile.stop])

    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place, whole_rows=True)
    return reduce(or_, run_all(work, tiles, threads))


def _grid(rows: int, size: int, height: int, width: int) -> list[Tile]:
    width = -(-width // GROUP) * GROUP
    return [
        Tile(start, min(rows, start + height), first, min(size, first + width))
        for start in range(0, rows, height)
        for first in range(0, size, width)
    ]
