"""`sample_rows`: one entry for every kind of table."""

import os
import sys
import warnings
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from gumbelmax.arguments.seeds import Seed
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.sampling import sample_files
from gumbelmax.tables.frames import FRAME, carried_sample, race_batches, sample_frame
from gumbelmax.tables.numbers import Notation
from gumbelmax.tables.request import Request


def sample_rows(
    source: Any,
    k: int,
    *,
    weights: Hashable = None,
    logits: Hashable = None,
    by: Hashable | Sequence[Hashable] = None,
    id: Hashable = None,
    columns: Hashable | Sequence[Hashable] = None,
    temperature: float = 1.0,
    seed: Seed = None,
    step: int = 0,
    estimation_weights: bool = False,
    skip_missing: bool = False,
    keep_order: bool = False,
    format: str | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    thousands: str | None = None,
) -> Any:
    """Draw `k` rows without replacement, or `k` from each group, with chances proportional to a column.

    Rows come in draw order, and groups in order of first appearance. A table or group with fewer than `k` rows of
    positive weight gives what there is. Without `id`, a frame or file gives the rows that `sample` picks from its
    weights with the same seed.

    Parameters
    ----------
    source
        A pandas, Polars (lazy too), Arrow, Dask or Spark frame, which gives one of its own kind with types and index
        intact. Or an Arrow stream, or one or more paths, globs, folders or fsspec URLs of CSV, TSV, JSON Lines or
        Parquet files ("-" is standard input), which give an Arrow table. Cells of CSV and TSV files stay text.
    weights, logits
        The column of weights, or of log-weights. Neither means equal weights.
    by
        One or more columns whose values, null included, form the groups.
    id
        A column that is unique (within each group). A row's noise then follows its id and not its position, so the
        sample is the same in any row order and any partitioning.
    columns
        The columns to return; all by default.
    temperature, seed, step
        As in `sample`. One seed gives the same noise every time, so a second stage of sampling needs another `step`.
    estimation_weights
        Add the column `estimation_weight`. The sum of its product with any column is unbiased for that column's total
        over the rows of positive weight, in each group. Needs k >= 2.
    skip_missing
        Leave out rows whose weight is null, NaN or text such as "n/a", instead of raising.
    keep_order
        Return the rows in input order.
    format, delimiter, quote, header_line, encoding, decimal, thousands
        How to read files, where they are ambiguous. `format` is "csv", "tsv", "jsonl" or "parquet"; `quote=""` turns
        quoting off; `header_line` counts from 1.

    Examples
    --------
    >>> table = pa.table({"name": ["a", "b", "c", "d"], "kind": ["x", "x", "x", "y"], "amount": [1e9, 0, 1, 5]})
    >>> sample_rows(table, 2, weights="amount", by="kind", seed=0)["name"].to_pylist()
    ['a', 'c', 'd']
    """
    request = Request(
        k,
        weights=weights,
        logits=logits,
        by=by,
        id=id,
        columns=columns,
        temperature=temperature,
        seed=seed,
        step=step,
        estimation_weights=estimation_weights,
        skip_missing=skip_missing,
        keep_order=keep_order,
    )
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(paths, list | tuple) and all(isinstance(path, str | os.PathLike) for path in paths):
        reading = Reading(format, delimiter, quote, header_line, encoding, Notation(decimal, thousands))
        with sample_files(paths, request, reading) as sample:
            if sample.reader.notes and not request.projection.key_columns:  # no name confirmed the header
                warnings.warn(f"{sample.reader.notes[0]}; pass header_line= to choose", stacklevel=2)
            return sample.table()
    if (format, delimiter, quote, header_line, decimal, thousands) != (None,) * 6 or encoding != "utf-8":
        raise TypeError("format, delimiter, quote, header_line, encoding, decimal and thousands apply only to files")
    return _sample_object(source, request)


def _is(source: Any, module: str, name: str = "DataFrame") -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _sample_object(source: Any, request: Request) -> Any:
    if _is(source, "pandas") or _is(source, "polars") or isinstance(source, pa.Table):
        return sample_frame(source, request)
    if isinstance(source, pa.RecordBatch):
        sample = sample_frame(pa.table(source), request)
        return pa.record_batch([column.combine_chunks() for column in sample.columns], schema=sample.schema)
    if _is(source, "polars", "LazyFrame"):
        # One pass: a plan need not give its rows in the same order twice.
        names = source.collect_schema().names()
        # By position, since Polars reads some names as patterns.
        plan = source.select(
            sys.modules["polars"].nth([*map(names.index, request.projection.needed_columns(names, FRAME))])
        )
        batches = chain(plan.collect_batches(), [plan.clear().collect()])
        return carried_sample(race_batches(batches, request), request).lazy()
    if _is(source, "dask.dataframe"):
        from gumbelmax.tables.engines.dask import sample_dask

        return sample_dask(source, request)
    if _is(source, "pyspark.sql"):
        from gumbelmax.tables.engines.spark import sample_spark

        return sample_spark(source, request)
    if _is(source, "pyarrow.dataset", "Dataset"):
        source = source.scanner(request.projection.needed_columns(source.schema.names, FRAME)).to_reader()
    if hasattr(source, "__arrow_c_stream__") and getattr(source, "ndim", 2) == 2:
        reader = pa.RecordBatchReader.from_stream(source)
        tables = chain(map(pa.table, reader), [reader.schema.empty_table()])
        return carried_sample(race_batches(tables, request), request)
    raise TypeError(f"source is a {type(source).__name__}; it must be a data frame, an Arrow stream, or paths")
