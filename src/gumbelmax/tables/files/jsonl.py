"""JSON Lines: one object on each line."""

import json
import math
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gumbelmax.streams.labels import as_text, contiguous, to_arrow
from gumbelmax.tables.files.records import NOT_UTF8, Records, as_bytes, joined, lines_of
from gumbelmax.tables.files.text import TextReader
from gumbelmax.tables.numbers import NONZERO
from gumbelmax.tables.request import find_column, loosely
from gumbelmax.threads import run_ahead

_LOOKED_AT = 1000  # lines of each file, for the names of its columns
_BLOCK_BYTES = 2**20  # these take as long to parse as a whole block of CSV
_FEW = 200  # lines that Python parses before Arrow is under way
_TINY = r"[0-9][eE]-[0-9]{3}|\.0{99}"
_SCALARS = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


class _Number(str):
    """A JSON number as it was written."""


def _float(text: str) -> float | str:
    """One that float64 cannot hold stays text, so that it is refused if it is a weight."""
    return text if abs(number := float(text)) in (0, math.inf) and re.match(NONZERO, text) else number


_load = json.JSONDecoder(parse_float=_float).decode


def _object(line: bytes, place: str) -> dict[str, Any]:
    try:
        value = _load(line.decode())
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
    if value is None:
        return None
    # Half a surrogate pair is valid in JSON but not in UTF-8, so it stays an escape.
    return (value if isinstance(value, str) else _written(value)).encode(errors="backslashreplace").decode()


def _guessed_type(example: Any, is_label: bool) -> pa.DataType:
    """What to ask of the quick parser. A wrong guess costs only time."""
    if is_label:
        return {int: pa.int64(), bool: pa.bool_()}.get(type(example), pa.string())
    if isinstance(example, list):
        return pa.list_(pa.int64() if all(type(member) is int for member in example) else pa.float64())
    return {str: pa.string(), bool: pa.bool_()}.get(type(example), pa.float64())


def _number_lists(values: list[Any], name: str, records: Records) -> pa.Array:
    lists = []
    for index, members in enumerate(values):
        try:
            if members is not None and not isinstance(members, list):
                raise TypeError
            lists.append(members and [m if m is None else int(m) if isinstance(m, int) else float(m) for m in members])
        except (TypeError, ValueError):
            raise ValueError(f"{records.locate(index)}: {name!r} must be a list of numbers") from None
    return pa.array(lists)


def _parsed_by_arrow(records: Records, kinds: dict[str, Any], others: str) -> pa.Table | None:
    """Columns of these types, if they all fit. Any `others` are to be ignored, or are an error."""
    text = joined(records.texts)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(pa.schema(kinds or {"\0": pa.null()}), unexpected_field_behavior=others),
        )
        table.validate(full=others == "error")  # half a surrogate pair would give bad UTF-8
        if len(table) == len(records):
            return table
    return None


def _may_have_underflowed(table: pa.Table, records: Records) -> bool:
    """Whether a line that gave a zero has a number that could be too small for float64."""
    floats = (column.to_numpy() for column in table.columns if column.type == pa.float64())
    zeros = (records.texts.filter(column == 0) for column in floats if not column.all())
    return any(pc.any(pc.match_substring_regex(lines, _TINY)).as_py() for lines in zeros)


def _parsed(records: Records, kinds: dict[str, Any]) -> dict[str, Any]:
    """For columns of mixed types, and to name a line that is at fault."""
    rows = [_object(line, records.locate(index)) for index, line in enumerate(records.texts.to_pylist())]
    columns = {}
    for name, kind in kinds.items():
        values = [row.get(name) for row in rows]
        if pa.types.is_list(kind):
            columns[name] = _number_lists(values, name, records)
        elif kind == pa.float64() and (typed := _typed(values)) is not None and typed.type == kind:
            columns[name] = typed  # `to_arrow` would turn NaN into null
        else:
            columns[name] = to_arrow([v if type(v) in (float, int) else _text(v) for v in values], name)
    return columns


def _like_the_first(texts: pa.Array) -> pa.Table | None:
    """The rows as `_typed` would give them, if all have the first one's columns and plain types."""
    kinds = {name: _SCALARS.get(type(value)) for name, value in json.loads(texts[0].as_py()).items()}
    if not kinds or not all(kinds.values()) or not all(map(str.isprintable, kinds)):
        return None
    blocks = Records(texts, np.zeros(len(texts), np.int64), "").in_blocks(most=_BLOCK_BYTES)
    parts = [*run_ahead(partial(_parsed_by_arrow, block, kinds, "error") for block in blocks)]
    if any(part is None for part in parts):
        return None
    table = pa.concat_tables(parts)
    floats = (column for column in table.columns if column.type == pa.float64())
    return table if all(pc.max(pc.abs(column)).as_py() < 2**53 for column in floats) else None  # no integer was rounded


def _booleans(value: Any) -> int:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, bool) + sum(map(_booleans, members))


def _typed(values: list[Any]) -> pa.Array | None:
    """The values in an Arrow type, if one holds them exactly and Parquet can store it."""
    try:
        column = pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    booleans = {bool, list, dict} & {*map(type, values)} and _booleans(values)  # Arrow takes them for numbers
    return (
        None if "struct<>" in str(column.type) or (booleans and booleans != _booleans(column.to_pylist())) else column
    )


class JsonLinesReader(TextReader):
    block_bytes = _BLOCK_BYTES

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._examples: dict[int, dict[str, Any]] = {}  # for each file, a value of each column
        self._late: set[str] = set()  # wanted columns that were found only further on

    def begin(self, number: int, head: bytes) -> tuple[int, str, str]:
        file, examples = self.files[number], dict[str, Any]()
        lines = {
            place: line
            for place, line in enumerate(as_bytes("".join(islice(lines_of(head), _LOOKED_AT))).splitlines(True), 1)
            if line.strip() and (len(line) < 2**19 or line.endswith((b"\n", b"\r")))  # not cut off
        }
        for count, (place, line) in enumerate(lines.items()):
            row = _object(line, f"{file.name}, line {place}")
            if None in map(examples.get, row):
                examples |= {name: value for name, value in row.items() if examples.get(name) is None}
            if not count and len(lines) > _FEW and _like_the_first(pa.array(lines.values(), pa.large_binary())):
                break  # the others have nothing to add
        self._examples[number] = examples
        for name in self.wanted.key_columns if examples else ():
            if name not in self.wanted.optional:
                find_column(name, self._known(number), file.name)
        return 0, "\n", ""

    def key_columns(self, number: int, records: Records) -> dict[Hashable, Any]:
        self._look_for_late(number, records)
        names = self._own_names(number)
        labels = {names.get(name) for name in self.wanted.labels}
        kinds = {own: _guessed_type(self._examples[number].get(own), own in labels) for own in names.values()}
        table = _parsed_by_arrow(records, kinds, others="ignore")
        if table is None or _may_have_underflowed(table, records):
            columns = _parsed(records, kinds)
        else:
            columns = {own: contiguous(table[own]) for own in kinds}
        # Another block may hold the same group as text.
        return {name: as_text(columns[own]) if own in labels else columns[own] for name, own in names.items()}

    def _known(self, number: int) -> list[str]:
        """The columns of a file's first lines, and of its folders."""
        return [*{**self._examples[number], **self.files[number].partitions}]

    def _own_names(self, number: int) -> dict[Hashable, str]:
        """How a file spells each key column, unless only its folders give it."""
        known, names = self._known(number), {}
        for name in self.wanted.key_columns:
            if loosely(name) not in map(loosely, known):
                names[name] = str(name)
            elif (own := find_column(name, known, self.files[number].name)) in self._examples[number]:
                names[name] = own
        return names

    def _look_for_late(self, number: int, records: Records) -> None:
        known = {*map(loosely, self._known(number))}
        for name in (*self.wanted.key_columns, *(self.wanted.columns or ())):
            if loosely(name) not in known and name not in self._late:
                spellings = {json.dumps(name), json.dumps(name, ensure_ascii=False)}
                if any(pc.any(pc.match_substring(records.texts, spelling)).as_py() for spelling in spellings):
                    self._late.add(str(name))

    def columns(self, rows: Iterable[Iterable[str]] = ()) -> list[str]:
        sources = (*self._examples.values(), *rows, sorted(self._late), *(file.partitions for file in self.files))
        names = list({name: None for source in sources for name in source})
        if not names:
            return []
        for name in self.wanted.key_columns:
            if name not in names and loosely(name) not in map(loosely, names):
                find_column(name, names, self.files[0].name)
        return self.wanted.output_columns(names, self.files[0].name)

    def _rows(self, fetched: pa.Table | None, load: Any) -> list[dict[str, Any]]:
        pairs = () if fetched is None else zip(fetched["text"].to_pylist(), fetched["file"].to_pylist(), strict=True)
        rows = []
        for text, number in pairs:
            row, partitions = load(text), self.files[number].partitions
            if partitions:
                row |= {name: v for name, v in partitions.items() if loosely(name) not in map(loosely, row)}
            rows.append(row)
        return rows

    def decode(self, fetched: pa.Table | None, *, all_text: bool = False) -> pa.Table:
        """A column that no Arrow type can hold exactly, or with `all_text` every one, is JSON text."""
        is_plain = not all_text and not any(file.partitions for file in self.files)
        if is_plain and fetched and (table := _like_the_first(contiguous(fetched["text"]))) is not None:
            own = table.column_names
            return pa.table({n: table[n] if n in own else pa.nulls(len(table)) for n in self.columns([own])})
        rows = self._rows(fetched, _as_written if all_text else json.loads)
        columns = {}
        for name in self.columns(rows):
            values = [row.get(name) for row in rows]
            typed = None if all_text else _typed(values)
            columns[name] = pa.array(map(_text, values), pa.string()) if typed is None else typed
        return pa.table(columns)

    def lines(self, fetched: pa.Table, added: Any) -> list[bytes]:
        """Fetched rows as JSON Lines again: the very lines, unless their columns change."""
        if added is None and self.wanted.columns is None and not any(f.partitions for f in self.files):
            return [line.rstrip(b"\r\n") + b"\n" for line in fetched["text"].to_pylist()]
        rows = self._rows(fetched, _as_written)
        names = self.columns(rows)
        if self.wanted.columns is not None:
            rows = [{name: row[name] for name in names if name in row} for row in rows]
        if added is not None:
            rows = [row | {str(self.wanted.added): value} for row, value in zip(rows, added.tolist(), strict=True)]
        return [(_written(row) + "\n").encode(errors="backslashreplace") for row in rows]
