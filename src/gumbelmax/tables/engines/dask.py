"""Dask DataFrames."""

from typing import Any

import dask
import dask.dataframe as dd

from gumbelmax.streams.contest import Contest
from gumbelmax.streams.entrants import Entrants
from gumbelmax.tables.frames import FRAME, carried_sample, race_batches, sample_frame
from gumbelmax.tables.request import Request

_FAN_IN = 8


def _reduce(partition: Any, request: Request, shard: int) -> Entrants:
    return race_batches([partition], request, shard).leaders()


def _merge(parts: list[Entrants], k: int) -> Entrants:
    return Contest.among(parts, k).leaders()


def _finish(parts: list[Entrants], request: Request, categorical: list[Any]) -> Any:
    sample = carried_sample(Contest.among(parts, request.k), request)
    # Joining partitions whose categories differ gives plain values.
    return sample.astype(dict.fromkeys(categorical, "category"))


def sample_dask(frame: Any, request: Request) -> Any:
    """A lazy frame of one partition. The seed is already fixed, so every computation gives the same rows."""
    frame = frame[request.projection.needed_columns(list(frame.columns), FRAME)]
    meta = sample_frame(frame._meta, request)
    given = dask.delayed(request, traverse=False)
    parts = [dask.delayed(_reduce)(part, given, shard) for shard, part in enumerate(frame.to_delayed())]
    while len(parts) > _FAN_IN:
        parts = [dask.delayed(_merge)(parts[at : at + _FAN_IN], request.k) for at in range(0, len(parts), _FAN_IN)]
    categorical = [name for name, dtype in meta.dtypes.items() if dtype == "category"]
    return dd.from_delayed([dask.delayed(_finish)(parts, given, categorical)], meta=meta, verify_meta=False)
