"""Put rows in a given order, through a temporary file if they do not fit in memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.tables.arrow import inverse, take_rows


def _gathered(tables: Iterable[pa.Table], budget: float) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += table.nbytes
        if size > budget:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def rearranged(tables: Iterable[pa.Table], order: Positions, budget: float) -> Iterator[pa.Table]:
    """Yield row `order[0]` of the tables, then `order[1]`, and so on, holding about `budget` bytes at a time."""
    runs = _gathered(tables, budget)
    if (order[1:] > order[:-1]).all():
        yield from runs
        return
    run = next(runs)
    if len(run) == len(order):
        yield take_rows(run, order)
        return
    # Each run is dealt into buckets of consecutive output rows, and each bucket is then sorted alone.
    ranks, bucket_rows, first = inverse(order), len(run), 0
    pieces: dict[int, list[tuple[int, int, Positions]]] = defaultdict(list)
    with tempfile.TemporaryFile(prefix="gumbelmax-") as spill:
        while run is not None:
            own = ranks[first : first + len(run)]
            ascending = stable_order(own)
            run, own = take_rows(run, ascending), own[ascending]
            buckets, starts, counts = np.unique(own // bucket_rows, return_index=True, return_counts=True)
            for bucket, start, count in zip(buckets, starts, counts, strict=True):
                pieces[bucket].append((*_write(spill, run.slice(start, count)), own[start : start + count]))
            first, run = first + len(run), None
            run = next(runs, None)
        for bucket in sorted(pieces):
            table = pa.concat_tables([_read(spill, offset, size) for offset, size, _ in pieces[bucket]])
            yield take_rows(table, stable_order(np.concatenate([own for _, _, own in pieces.pop(bucket)])))


def _write(spill: IO[bytes], table: pa.Table) -> tuple[int, int]:
    offset = spill.tell()
    with pa.ipc.new_stream(spill, table.schema) as writer:
        writer.write_table(table)
    return offset, spill.tell() - offset


def _read(spill: IO[bytes], offset: int, size: int) -> pa.Table:
    spill.seek(offset)
    return pa.ipc.open_stream(spill.read(size)).read_all()
