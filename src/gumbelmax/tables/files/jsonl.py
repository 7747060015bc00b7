"""JSON Lines: one object on each line."""

import json
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from gumbelmax.streams.labels import as_text, contiguous, to_arrow
from gumbelmax.tables.files.records import NOT_UTF8, Records, joined
from gumbelmax.tables.files.text import TextReader
from gumbelmax.tables.request import ESTIMATION_WEIGHT, find_column, loosely

_LOOKED_AT = 1000  # lines of each file, for the names of its columns
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class _Number(str):
    """A JSON number as it was written."""


def _object(line: bytes, place: str) -> dict[str, Any]:
    try:
        value = json.loads(line.decode())
    except UnicodeError:
        raise ValueError(f"{place} {NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise ValueError(f"{place} is not a whole JSON object ({reason}); JSON Lines has one on each line") from None
    if not isinstance(value, dict):
        raise ValueError(f"{place} holds a {type(value).__name__}; JSON Lines has one object on each line")
    return value


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_written(name)}:{_written(member)}" for name, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _as_written(line: bytes) -> dict[str, Any]:
    return json.loads(line, parse_int=_Number, parse_float=_Number, parse_constant=_Number)


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _written(value)


class JsonLinesReader(TextReader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._examples: dict[int, dict[str, Any]] = {}  # for each file, a value of each column

    def begin(self, number: int, lines: list[bytes]) -> tuple[int, str, str]:
        file, examples = self.files[number], dict[str, Any]()
        for index, line in enumerate(islice(lines, _LOOKED_AT)):
            if line.strip() and (line.endswith((b"\n", b"\r")) or len(line) < 2**19):  # not cut off
                row = _object(line, f"{file.name}, line {index + 1}")
                examples |= {name: value for name, value in row.items() if examples.get(name) is None}
        self._examples[number] = examples
        if examples:
            for name in self.request.key_columns:
                find_column(name, [*{**examples, **file.partitions}], file.name)
        return 0, "\n", ""

    def key_columns(self, number: int, records: Records) -> dict[Hashable, Any]:
        examples = self._examples[number] or _object(records.texts[0].as_py(), records.locate(0))
        available = [*{**examples, **self.files[number].partitions}]
        names = {name: find_column(name, available, records.source) for name in self.request.key_columns}
        names = {name: found for name, found in names.items() if found in examples}
        kinds = {found: _TYPES.get(type(examples[found]), pa.string()) for found in names.values()}
        labels = {names.get(name) for name in (*self.request.by, self.request.id)}
        kinds |= {found: pa.float64() for found, kind in kinds.items() if kind == pa.int64() and found not in labels}
        columns = self._parse_quickly(records, kinds) or self._parse_any(records, list(kinds))
        # Another block may hold the same group as text.
        return {name: as_text(columns[found]) if found in labels else columns[found] for name, found in names.items()}

    @staticmethod
    def _parse_quickly(records: Records, kinds: dict[str, Any]) -> dict[str, Any] | None:
        text = joined(records.texts)
        schema = pa.schema(kinds or {"\0": pa.null()})
        with suppress(pa.ArrowInvalid):
            table = pyarrow.json.read_json(
                pa.BufferReader(text),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            if len(table) == len(records):
                return {name: contiguous(table[name]) for name in table.column_names}
        return None

    @staticmethod
    def _parse_any(records: Records, names: Sequence[str]) -> dict[str, Any]:
        """For columns of mixed types, and to name a line that is at fault."""
        rows = [_object(line, records.locate(index)) for index, line in enumerate(records.texts.to_pylist())]
        return {
            name: to_arrow(
                [_text(v) if isinstance(v := row.get(name), bool | list | dict) else v for row in rows], name
            )
            for name in names
        }

    def columns(self, rows: Iterable[dict[str, Any]] = ()) -> list[str]:
        sources = (*self._examples.values(), *rows, *(file.partitions for file in self.files))
        names = list({name: None for source in sources for name in source})
        return self.request.output_columns(names, self.files[0].name) if names else []

    def _rows(self, fetched: pa.Table | None, load: Any) -> list[dict[str, Any]]:
        pairs = () if fetched is None else zip(fetched["text"].to_pylist(), fetched["file"].to_pylist(), strict=True)
        rows = []
        for text, number in pairs:
            row, partitions = load(text), self.files[number].partitions
            rows.append(row | {name: v for name, v in partitions.items() if loosely(name) not in map(loosely, row)})
        return rows

    def decode(self, fetched: pa.Table | None, *, all_text: bool = False) -> pa.Table:
        """A column that no Arrow type can hold exactly, or with `all_text` every one, is JSON text."""
        rows = self._rows(fetched, _as_written if all_text else json.loads)
        columns = {}
        for name in self.columns(rows):
            values = [row.get(name) for row in rows]
            if not all_text:
                with suppress(pa.ArrowException, OverflowError):
                    if len({type(value) is bool for value in values if value is not None}) < 2:
                        columns[name] = pa.array(values)
            if name not in columns:
                columns[name] = pa.array(map(_text, values), pa.string())
        return pa.table(columns)

    def lines(self, fetched: pa.Table, estimation_weights: Any) -> list[bytes]:
        """Fetched rows as JSON Lines again: the very lines, unless their columns change."""
        if estimation_weights is None and self.request.columns is None and not any(f.partitions for f in self.files):
            return [line.rstrip(b"\r\n") + b"\n" for line in fetched["text"].to_pylist()]
        rows = self._rows(fetched, _as_written)
        names = self.columns(rows)
        if self.request.columns is not None:
            rows = [{name: row[name] for name in names if name in row} for row in rows]
        if estimation_weights is not None:
            rows = [row | {ESTIMATION_WEIGHT: w} for row, w in zip(rows, estimation_weights.tolist(), strict=True)]
        return [(_written(row) + "\n").encode(errors="backslashreplace") for row in rows]
