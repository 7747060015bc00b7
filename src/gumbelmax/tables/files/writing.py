"""Write rows as CSV, TSV, JSON Lines or Parquet."""

import base64
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gumbelmax.streams.labels import contiguous, decoded
from gumbelmax.tables.files import results
from gumbelmax.tables.files.delimited import DelimitedReader
from gumbelmax.tables.files.jsonl import JsonLinesReader
from gumbelmax.tables.files.records import joined
from gumbelmax.tables.files.results import FileRows
from gumbelmax.threads import run_ahead

_ROWS_AT_ONCE = 2**15


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        with open(path, "wb") as device:
            yield device
        return
    target = os.path.realpath(path)
    unfinished = os.path.join(os.path.dirname(target), f".gumbelmax-{secrets.token_hex(6)}.part")
    try:
        with open(unfinished, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, unfinished)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, target)
    except OSError as error:
        if error.filename == unfinished:
            error.filename = path
        raise
    finally:
        with suppress(OSError):
            os.remove(unfinished)


def write(result: FileRows, out: Any, format: str | None) -> None:
    """Write in `format`; without one, in the input's, or as CSV for Parquet."""
    reader, budget = result.reader, results.HELD_BYTES
    if isinstance(reader, JsonLinesReader):
        if format in (None, "jsonl"):
            for fetched, added in result.fetched(budget):
                out.write(b"".join(() if fetched is None else reader.lines(fetched, added)))
            return
        # Only all the winners together tell the columns and their types.
        tables = result.tables(math.inf, all_text=format != "parquet")
    else:
        tables = result.tables(budget)
    if format == "parquet":
        _write_parquet(tables, out)
    elif format == "jsonl":
        _write_json_lines(tables, out)
    elif isinstance(reader, DelimitedReader):
        kept = format is None or (format == "csv" and reader.delimiter != "\t")
        delimiter = reader.delimiter if kept else "\t" if format == "tsv" else ","
        quote = reader.reading.quote_mark if delimiter == reader.delimiter else '"'
        _write_delimited(tables, out, delimiter, quote, reader.reading.notation.mark)
    else:
        _write_delimited(tables, out, "\t" if format == "tsv" else ",", '"', ".")


def _write_parquet(tables: Iterator[pa.Table], out: Any) -> None:
    first = next(tables)
    with pq.ParquetWriter(out, first.schema) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)


def _plain(value: Any) -> Any:
    """A value in JSON's terms. Decimals become text, which loses no digit."""
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, int | str) else str(value)


def _json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))


def _write_json_lines(tables: Iterable[pa.Table], out: Any) -> None:
    for table in tables:
        if len(set(table.column_names)) < table.num_columns:
            raise ValueError("two columns have the same name, which JSON cannot hold; pick some with --columns")
        for batch in table.to_batches(_ROWS_AT_ONCE):
            rows = pa.table([*map(_spelled_out, batch.columns)], batch.schema.names).to_pylist()
            out.write("".join(_json(row) + "\n" for row in rows).encode())


def _spelled_out(column: pa.Array) -> pa.Array:
    """Times as text, at any depth. Python's objects would lose nanoseconds, and years past 9999."""
    column, types = decoded(contiguous(column)), pa.types
    if types.is_duration(kind := column.type):
        digits = {"s": 0, "ms": 3, "us": 6, "ns": 9}[kind.unit]
        seconds = column.cast(pa.int64()).cast(pa.decimal128(19)).view(pa.decimal128(19, digits)).to_pylist()
        return pa.array([None if each is None else f"{each:f}s" for each in seconds], pa.large_string())
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return column.cast(pa.large_string())
    if types.is_struct(kind) and kind.num_fields:
        return pa.StructArray.from_arrays([*map(_spelled_out, column.flatten())], kind.names, mask=column.is_null())
    if types.is_map(kind):
        # A cast would break a slice whose items have a field of type null, and Arrow may then abort.
        pairs = _spelled_out(pa.ListArray.from_arrays(column.offsets, column.values))
        return pa.MapArray.from_arrays(pairs.offsets, *pairs.values.flatten(), mask=column.is_null())
    if hasattr(kind, "value_field"):
        offsets = np.append(0, pc.list_value_length(column).fill_null(0).to_numpy().cumsum())
        return pa.ListArray.from_arrays(offsets, _spelled_out(column.flatten()), mask=column.is_null())
    return column


def _as_cells(column: pa.Array, mark: str) -> pa.Array:
    column = _spelled_out(column)
    kind = column.type
    if pa.types.is_nested(kind) or "binary" in str(kind):
        plain = map(_plain, column.to_pylist())
        return pa.array([v if v is None or isinstance(v, str) else _json(v) for v in plain], pa.large_string())
    text = column.cast(pa.large_string())
    return pc.replace_substring(text, ".", mark) if pa.types.is_floating(kind) and mark != "." else text


def _write_delimited(tables: Iterable[pa.Table], out: Any, delimiter: str, quote: str, mark: str) -> None:
    """Arrow's own writer would put quotes around every string."""

    def text(value: str) -> pa.Scalar:
        return pa.scalar(value, pa.large_string())

    def lines(columns: list[pa.Array]) -> pa.Buffer:
        cells = [_as_cells(column, mark).fill_null("") for column in columns]
        if quote:
            # A row of one empty cell would read back as a blank line.
            special = rf"[\x{ord(delimiter):02x}\x{ord(quote):02x}\r\n]" + r"|^\s*$" * (len(cells) == 1)
            for at, column in enumerate(cells):
                whole = joined(column).to_pybytes()  # far quicker to search than cell by cell
                if len(cells) == 1 or any(ord(character) in whole for character in f"{delimiter}{quote}\r\n"):
                    needs = pc.match_substring_regex(column, special)
                    doubled = pc.replace_substring(column, quote, 2 * quote)
                    cells[at] = pc.if_else(
                        needs, pc.binary_join_element_wise(text(quote), doubled, text(quote), text("")), column
                    )
        rows = pc.binary_join_element_wise(*cells, text(delimiter))
        return joined(pc.binary_join_element_wise(rows, text("\n"), text("")))

    for number, table in enumerate(tables):
        if number == 0 and table.num_columns:
            out.write(lines([pa.array([name], pa.large_string()) for name in table.column_names]))
        for part in run_ahead(partial(lines, batch.columns) for batch in table.to_batches(_ROWS_AT_ONCE)):
            out.write(part)
