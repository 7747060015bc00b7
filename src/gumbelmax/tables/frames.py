"""Frames of pandas, Polars and Arrow: whole, or as a stream of batches."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions
from gumbelmax.streams.contest import Contest
from gumbelmax.streams.labels import to_arrow
from gumbelmax.tables.arrow import take_rows
from gumbelmax.tables.blocks import ID_WINDOW, Block, Task, Winners, run_heats, winners_of
from gumbelmax.tables.request import ESTIMATION_WEIGHT, Request, find_column
from gumbelmax.threads import thread_count

_BLOCK_ROWS = 2**22  # each block finds its own first k of every group, so larger ones waste less
_BLOCK_ROWS_WITH_IDS = 2**20  # their text is copied
FRAME = "the frame"


@dataclass(frozen=True)
class Rows:
    """Rows in their own library's frame, so that their types and index stay as they are."""

    native: Any

    @property
    def frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    def take(self, indices: Positions) -> "Rows":
        if isinstance(self.native, pa.Table):
            return Rows(take_rows(self.native, indices))
        frame = self.frame
        taken = (frame[indices] if len(indices) else frame.head(0)).to_native()
        if frame.implementation.is_polars() and nw.Object not in frame.schema.values():
            taken = pickle.loads(pickle.dumps(taken))  # its strings are views, which keep their whole batch alive
        return Rows(taken)

    def select(self, columns: Sequence[Any]) -> "Rows":
        frame = self.frame
        return (
            self if list(columns) == frame.columns else Rows(frame[:, [*map(frame.columns.index, columns)]].to_native())
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        filled = [part for part in parts if len(part.native)] or parts[:1]
        if isinstance(filled[0].native, pa.Table):
            return cls(pa.concat_tables([part.native for part in filled], promote_options="permissive"))
        return cls(nw.concat([part.frame for part in filled]).to_native())


def _cells(column: nw.Series[Any], as_numbers: bool) -> Any:
    native = column.to_native()
    if as_numbers and isinstance(getattr(native, "dtype", None), np.dtype) and native.dtype.kind in "biuf":
        return native.to_numpy()  # Arrow would look through it for NaNs first
    return to_arrow(native, f"column {column.name!r}")


def _block(rows: Rows, request: Request, first: int, where: str, carry: bool) -> list[Block]:
    frame, labels = rows.frame, {*request.by, request.id}
    columns = {
        name: _cells(frame.get_column(find_column(name, frame.columns, FRAME)), name not in labels)
        for name in request.projection.key_columns
    }
    kept = rows.select(request.projection.output_columns(frame.columns, FRAME)) if carry else None
    return [Block(first, len(frame), columns, lambda index: f"{where}row {first + index}", kept)]


def _tasks(batches: Iterable[Any], request: Request, where: str, carry: bool) -> Iterator[Task]:
    first = 0
    for batch in batches:
        frame = Rows(batch).frame
        size = _BLOCK_ROWS if request.id is None else _BLOCK_ROWS_WITH_IDS
        if len(frame) > size:  # the same number of equal blocks for each thread
            size = -(-len(frame) // (-(-len(frame) // (size * thread_count())) * thread_count()))
        for start in range(0, max(1, len(frame)), size):
            part = batch if len(frame) <= size else frame[start : start + size].to_native()
            yield partial(_block, Rows(part), request, first + start, where, carry)
        first += len(frame)


def sample_frame(native: Any, request: Request) -> Any:
    """Race the key columns alone, and then take the winners' rows."""
    rows = Rows(native)
    names = rows.frame.columns
    output = request.projection.output_columns(names, FRAME)
    keys = list(dict.fromkeys(find_column(name, names, FRAME) for name in request.projection.key_columns))
    contest = Contest(request.k, id_window=np.inf)
    for _ in run_heats(_tasks([rows.select(keys or names).native], request, "", False), request, contest):
        pass
    winners = winners_of(contest, request)
    return _finished(rows.select(output).take(winners.entrants.places[winners.order]), winners)


def race_batches(batches: Iterable[Any], request: Request, shard: int | None = None) -> Contest:
    """One pass over at least one frame. The entrants carry their rows."""
    contest = Contest(request.k, ID_WINDOW)
    where = "" if shard is None else f"partition {shard}, "
    for _ in run_heats(_tasks(batches, request, where, True), request, contest, shard=shard or 0):
        pass
    return contest


def carried_sample(contest: Contest, request: Request) -> Any:
    winners = winners_of(contest, request)
    return _finished(winners.entrants.payload.take(winners.order), winners)


def _finished(rows: Rows, winners: Winners) -> Any:
    if winners.estimation_weights is None:
        return rows.native
    frame = rows.frame
    if frame.implementation.is_pandas():  # Narwhals would flatten column levels, and drop `attrs`
        return rows.native.assign(**{ESTIMATION_WEIGHT: winners.estimation_weights[winners.order]})
    weights = nw.new_series(ESTIMATION_WEIGHT, winners.estimation_weights[winners.order], backend=frame.implementation)
    return frame.with_columns(weights).to_native()
