"""Frames of pandas, Polars and Arrow: whole, or as a stream of batches."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gumbelmax.streams.contest import Contest
from gumbelmax.streams.labels import to_arrow
from gumbelmax.tables.blocks import ID_WINDOW, Block, Task, block_labels, first_rows, run_heat, run_heats, winners_of
from gumbelmax.tables.libraries import Rows
from gumbelmax.tables.request import ESTIMATION_WEIGHT, Request, find_column
from gumbelmax.threads import thread_count

_BLOCK_ROWS = 2**22
_LONGER_IN_GROUPS = 8  # each block finds its own first k of every group; this halves the time for millions of groups
_GLANCED_AT = 2**15  # rows
_BLOCK_ROWS_WITH_IDS = 2**17  # their text is copied, and should stay in the cache
_ROWS_A_WINNER = 128  # up to this many, merging blocks would cost more than a copy of the whole column
FRAME = "the frame"


def _block(
    rows: Rows, names: list[Any], request: Request, first: int = 0, where: str = "", carry: bool = False
) -> Block:
    wanted, columns = request.projection, {}
    for name in wanted.key_columns:
        column = rows.column(find_column(name, names, FRAME))
        numbers = None if name in wanted.labels else rows.plain_numbers(column)
        columns[name] = to_arrow(column, f"column {name!r}") if numbers is None else numbers
    kept = rows.select(wanted.output_columns(names, FRAME), names) if carry else None
    return Block(first, len(rows.native), columns, lambda index: f"{where}row {first + index}", kept)


def _has_many_groups(rows: Rows, request: Request) -> bool:
    """Whether most of the first few rows are in groups of their own."""
    head = _block(rows.between(0, _GLANCED_AT), rows.names(), request)
    groups = block_labels(head, request.by)
    return groups is not None and 2 * len(np.unique(groups.codes()[0])) > head.size


def _block_rows(rows: Rows, request: Request) -> int:
    """The size that gives each thread the same number of equal blocks."""
    length, most = len(rows.native), _BLOCK_ROWS if request.id is None else _BLOCK_ROWS_WITH_IDS
    if length <= (most if request.id is None else most // 4):
        return max(1, length)
    if request.by and request.id is None and _has_many_groups(rows, request):
        most *= _LONGER_IN_GROUPS
    return -(-length // (-(-length // (most * thread_count())) * thread_count()))


def _tasks(batches: Iterable[Any], request: Request, where: str, carry: bool) -> Iterator[Task]:
    def read(rows: Rows, first: int) -> list[Block]:
        return [_block(rows, rows.names(), request, first, where, carry)]

    first = 0
    for batch in batches:
        size = _block_rows(rows := Rows.of(batch), request)
        for start in range(0, max(1, len(batch)), size):
            yield partial(read, rows if len(batch) <= size else rows.between(start, start + size), first + start)
        first += len(batch)


def sample_frame(native: Any, request: Request) -> Any:
    """Race the key columns alone, and then take the winners' rows."""
    rows, size = Rows.of(native), len(native)
    names = rows.names()
    output = rows.select(request.projection.output_columns(names, FRAME), names)
    is_plain = not (request.projection.labels or request.estimation_weights)
    if is_plain and size <= max(_BLOCK_ROWS, _ROWS_A_WINNER * request.k):
        return output.gather(first_rows(_block(rows, names, request), request))
    contest = Contest(request.k, np.inf, request.kept)
    if size <= _block_rows(rows, request):
        heat = run_heat(_block(rows, names, request), request)
        contest.add(heat.entrants, heat.hashes)
    else:
        for _ in run_heats(_tasks([native], request, "", False), request, contest):
            pass
    leaders, order, weights = winners_of(contest, request)
    return _finished(output.gather(leaders.places[order]), weights)


def race_batches(batches: Iterable[Any], request: Request, shard: int | None = None) -> Contest:
    """One pass over at least one frame. The entrants carry their rows."""
    contest = Contest(request.k, ID_WINDOW, request.kept)
    where = "" if shard is None else f"partition {shard}, "
    for _ in run_heats(_tasks(batches, request, where, True), request, contest, shard=shard or 0):
        pass
    return contest


def carried_sample(contest: Contest, request: Request) -> Any:
    leaders, order, weights = winners_of(contest, request)
    return _finished(leaders.payload.take(order).native, weights)


def _finished(native: Any, weights: Any) -> Any:
    return native if weights is None else Rows.of(native).with_column(ESTIMATION_WEIGHT, weights)
