"""Spark DataFrames. Between stages, a partition's leaders travel as one pickled cell."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import functions, types

from gumbelmax.streams.contest import Contest
from gumbelmax.tables.frames import FRAME, carried_sample, race_batches
from gumbelmax.tables.request import ESTIMATION_WEIGHT, Request

_STATE = "shard int, state binary"
_BRANCHES = 32
_BATCH_BYTES = 2**24


def _stage(compute: Callable[[Iterable[pa.RecordBatch], int], Any], batches: Iterator[pa.RecordBatch]) -> Any:
    """Run `compute` on a partition that has rows. Bad input travels as a result, so that Spark does not retry it."""
    first = next((batch for batch in batches if len(batch)), None)
    if first is None:
        return
    shard = TaskContext.get().partitionId()
    try:
        state = compute(chain([first], batches), shard)
    except (ValueError, TypeError) as error:
        state = error
    yield pa.record_batch({"shard": pa.array([shard], pa.int32()), "state": [pickle.dumps(state)]})


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Spark's batches are small, and each block has a fixed cost."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _BATCH_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _opened(state: bytes) -> Any:
    result = pickle.loads(state)
    if isinstance(result, Exception):
        raise result
    return result


def _reduce(request: Request, names: list[str], batches: Iterable[pa.RecordBatch], shard: int) -> Any:
    return race_batches((table.rename_columns(names) for table in _joined(batches)), request, shard).leaders()


def _merge(request: Request, last: bool, batches: Iterable[pa.RecordBatch], _: int) -> Any:
    contest = Contest.among((_opened(state.as_py()) for batch in batches for state in batch["state"]), request.k)
    return carried_sample(contest, request) if last else contest.leaders()


def sample_spark(frame: Any, request: Request) -> Any:
    """Runs at once: a lazy result could change between actions, whenever Spark reorders the rows."""
    if len(set(frame.columns)) < len(frame.columns):
        raise ValueError(f"the frame has two columns of the same name: {frame.columns}; rename one")
    fields = [frame.schema[name] for name in request.projection.output_columns(frame.columns, FRAME)]
    if request.estimation_weights:
        fields.append(types.StructField(ESTIMATION_WEIGHT, types.DoubleType()))
    names = request.projection.needed_columns(frame.columns, FRAME)
    # Spark reads dots and backticks in names as syntax, so the columns travel under their numbers.
    numbered = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
    results = (
        numbered.select(*(f"c{frame.columns.index(name)}" for name in names))
        .mapInArrow(partial(_stage, partial(_reduce, request, names)), _STATE)
        .repartition(functions.col("shard") % _BRANCHES)
        .mapInArrow(partial(_stage, partial(_merge, request, False)), _STATE)
        .repartition(1)
        .mapInArrow(partial(_stage, partial(_merge, request, True)), _STATE)
        .collect()
    )
    sample: Any = _opened(results[0].state) if results else []
    session, schema = frame.sparkSession, types.StructType(fields)
    if len(sample) and '"type":"udt"' in schema.json():  # such as ML vectors, which createDataFrame cannot take
        return session.range(1, numPartitions=1).mapInArrow(lambda _: iter(sample.to_batches()), schema)
    return session.createDataFrame(sample if len(sample) else [], schema)
