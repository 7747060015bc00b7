"""Parquet: race the key columns, and then read only the row groups that hold winners."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.arrow import partition_column, roomier, split_by_sizes, take_rows
from gumbelmax.tables.blocks import Block, Task
from gumbelmax.tables.files.locating import DataFile
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.request import Projection, find_column
from gumbelmax.threads import run_ahead

_BLOCK_ROWS = 2**19
_FETCHED_BYTES = 2**20  # decoded at a time; what follows a row group's last winner is not decoded
_BLOCK_BYTES = 2**24
# Spark writes times as INT96, in microseconds. As nanoseconds, years such as 9999 would overflow without a word.
_OPENING = {"pre_buffer": False, "buffer_size": 2**21, "coerce_int96_timestamp_unit": "us"}
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class ParquetReader:
    def __init__(
        self, files: Sequence[DataFile], wanted: Projection, reading: Reading, progress: Callable[[int], None]
    ) -> None:
        self.files, self.wanted, self.notation, self.progress = files, wanted, reading.notation, progress
        self.notes: list[str] = []
        self._sizes: list[int] = []
        self._schemas: list[pa.Schema] = []
        self._partition_types = {name: pa.int64() for file in files for name in file.partitions}
        for name, value in (pair for file in files for pair in file.partitions.items()):
            if value is not None and not _WHOLE_NUMBER.fullmatch(value):
                self._partition_types[name] = pa.string()

    @contextmanager
    def _open(self, file: DataFile, metadata: Any = None) -> Iterator[Any]:
        with (
            file.blamed(),
            pa.OSFile(file.path) if file.is_local else file.open() as source,
            pq.ParquetFile(source, metadata=metadata, **_OPENING) as opened,
        ):
            yield opened

    def _with_partitions(self, schema: pa.Schema, file: DataFile) -> pa.Schema:
        added = [(name, self._partition_types[name]) for name in file.partitions if name not in schema.names]
        fields = [*schema] if len(self.files) == 1 else [field.with_type(roomier(field.type)) for field in schema]
        return pa.schema([*fields, *added], _without_row_numbers(schema))

    def _partition(self, name: str, file: DataFile, size: int) -> pa.Array:
        return partition_column(name, file.partitions, size, self._partition_types[name])

    def tasks(self) -> Iterator[Task]:
        for file in self.files:
            with self._open(file) as opened:
                metadata, schema = opened.metadata, self._with_partitions(opened.schema_arrow, file)
            names = {name: find_column(name, schema.names, file.name) for name in self.wanted.key_columns}
            if not self._schemas or not schema.equals(self._schemas[-1]):
                self._schemas.append(schema)
                self._schema = self._unified(file)
            if len(self.files) == 1:
                self.columns()
            start, row, groups, rows = sum(self._sizes), 0, [], 0
            block_rows = _block_rows(metadata, names.values())
            for group in range(metadata.num_row_groups):
                groups.append(group)
                rows += metadata.row_group(group).num_rows
                if rows >= block_rows // 2 or group + 1 == metadata.num_row_groups:
                    yield partial(self._blocks, file, metadata, names, groups, start, row, rows)
                    self.progress((file.size or 0) * rows // max(1, metadata.num_rows))
                    row, groups, rows = row + rows, [], 0
            self._sizes.append(row)

    def _unified(self, file: DataFile) -> pa.Schema:
        if len(self._schemas) == 1:
            return self._schemas[0]
        try:
            unified = pa.unify_schemas(_alike(self._schema, self._schemas[-1]), promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{file.name} does not fit the files before it: {error}") from None
        everywhere = set.intersection(*(set(schema.names) for schema in self._schemas))
        return pa.schema([f if f.name in everywhere else f.with_nullable(True) for f in unified], unified.metadata)

    def _blocks(
        self, file: DataFile, metadata: Any, names: dict[Any, str], groups: list[int], start: int, row: int, rows: int
    ) -> Iterator[Block]:
        with self._open(file, metadata) as opened:
            stored = _stored(opened, names.values())
            if stored:
                batches = opened.iter_batches(_block_rows(metadata, stored), groups, stored, use_threads=False)
            else:
                batches = (range(at, min(rows, at + _BLOCK_ROWS)) for at in range(0, rows, _BLOCK_ROWS))
            for batch in batches:
                columns = {
                    name: batch[found] if found in stored else self._partition(found, file, len(batch))
                    for name, found in names.items()
                }
                yield Block(start + row, len(batch), columns, partial(_place, file, row), None, self.notation)
                row += len(batch)

    def columns(self) -> list[str]:
        return self.wanted.output_columns(self._schema.names, self.files[0].name)

    def fetch(self, places: Positions) -> Iterator[pa.Table]:
        return run_ahead(self._fetches(places))

    def _fetches(self, places: Positions) -> Iterator[Callable[[], pa.Table]]:
        schema = self.decode(None).schema
        for number, rows in split_by_sizes(places, self._sizes):
            file = self.files[number]
            file.require_unchanged()
            with self._open(file) as opened:
                metadata = opened.metadata
            sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            for group, wanted in split_by_sizes(rows, sizes):
                yield partial(self._from_group, file, metadata, group, wanted, schema)

    def _from_group(self, file: DataFile, metadata: Any, group: int, wanted: Positions, schema: pa.Schema) -> pa.Table:
        facts, parts, first = metadata.row_group(group), [], 0
        at_once = max(256, _FETCHED_BYTES * facts.num_rows // max(1, facts.total_byte_size))
        with self._open(file, metadata) as opened:
            stored = _stored(opened, schema.names)
            for batch in opened.iter_batches(at_once, [group], stored, use_threads=False) if stored else ():
                start, stop = np.searchsorted(wanted, (first, first + len(batch)))
                if start < stop:
                    rows = pa.Table.from_batches([batch])
                    parts.append(rows if stop - start == len(rows) else take_rows(rows, wanted[start:stop] - first))
                if stop == len(wanted):
                    break
                first += len(batch)
            table = pa.concat_tables(parts).combine_chunks() if parts else None

            def column(name: str) -> Any:
                if table is not None and name in stored:
                    return table[name]
                return self._partition(name, file, len(wanted)) if name in file.partitions else pa.nulls(len(wanted))

            return pa.Table.from_arrays([column(name) for name in schema.names], schema=schema)

    def decode(self, fetched: pa.Table | None) -> pa.Table:
        if fetched is not None:
            return fetched
        fields = [self._schema.field(name) for name in self.columns()]
        return pa.Table.from_batches(
            [], pa.schema(fields, self._schema.metadata if self.wanted.columns is None else None)
        )


def _block_rows(metadata: Any, names: Iterable[str]) -> int:
    """As many rows as keep a block of these columns small, judged by the first row group."""
    if not metadata.num_row_groups:
        return _BLOCK_ROWS
    group, prefixes = metadata.row_group(0), tuple(f"{name}." for name in names)
    chunks = [group.column(at) for at in range(group.num_columns)]
    size = sum(
        max(8 * c.num_values, c.total_uncompressed_size) for c in chunks if f"{c.path_in_schema}.".startswith(prefixes)
    )
    return max(1, min(_BLOCK_ROWS, _BLOCK_BYTES * group.num_rows // max(1, size)))


def _without_row_numbers(schema: pa.Schema) -> dict[bytes, bytes] | None:
    """pandas stores a range index as its ends only, and would number the sample's rows by it."""
    described = schema.pandas_metadata
    if not described:
        return schema.metadata
    described["index_columns"] = [name for name in described.get("index_columns", []) if isinstance(name, str)]
    return schema.metadata | {b"pandas": json.dumps(described).encode()}


def _alike(*schemas: pa.Schema) -> list[pa.Schema]:
    """A column that is categorical in only some files becomes plain."""
    plain = {field.name for schema in schemas for field in schema if not pa.types.is_dictionary(field.type)}

    def matched(field: pa.Field) -> pa.Field:
        return (
            field.with_type(field.type.value_type)
            if field.name in plain and pa.types.is_dictionary(field.type)
            else field
        )

    return [pa.schema(map(matched, schema), schema.metadata) for schema in schemas]


def _stored(opened: Any, names: Iterable[str]) -> list[str]:
    present = set(opened.schema_arrow.names)
    return [name for name in dict.fromkeys(names) if name in present]


def _place(file: DataFile, first: int, index: int) -> str:
    return f"{file.name}, row {first + index + 1}"
