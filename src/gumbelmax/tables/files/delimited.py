"""CSV and TSV. Every cell is text, so that it comes out as it went in."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gumbelmax.kernels.cells import find_cells
from gumbelmax.kernels.records import NO_QUOTE, SPAN
from gumbelmax.sampling.ordering import stable_order
from gumbelmax.streams.labels import contiguous, offsets_and_bytes
from gumbelmax.tables.arrow import inverse, partition_column, take_rows
from gumbelmax.tables.files.header import Header, find_header
from gumbelmax.tables.files.records import Records, cells_at, null_where
from gumbelmax.tables.files.text import TextReader
from gumbelmax.tables.numbers import PLAIN, dotted_thousands
from gumbelmax.tables.request import find_column, loosely, option
from gumbelmax.threads import run_ahead


class DelimitedReader(TextReader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.headers: dict[int, Header] = {}
        # For each file: the first number such as 1.234, or None once another has shown that points are decimal.
        self._doubts: dict[int, tuple[int, str] | None] = {}
        self._suspects: set[int] = set()  # files with a second sign of thousands: semicolons, or a number such as 567

    @property
    def delimiter(self) -> str:
        return next(iter(self.headers.values())).delimiter

    def begin(self, number: int, head: bytes) -> tuple[int, str, str]:
        file = self.files[number]
        if number not in self.headers:
            outside = {*map(loosely, file.partitions)}
            wanted = [name for name in self.wanted.key_columns if loosely(name) not in outside]
            header = find_header(head, str(file.format), wanted, self.reading, file.name)
            if header is None:
                return 0, ",", ""
            self.headers[number] = header
            for name in self.wanted.key_columns:
                find_column(name, [*self._names(number)], file.name)
            if header.titles:
                self.notes.append(f"{file.name}: took line {header.line} as the header, and skipped the text above it")
            if len(self.files) == 1:
                self.columns()
        return self.headers[number].last_line, self.headers[number].delimiter, self.reading.quote_mark

    def _names(self, number: int) -> list[str]:
        """A file's own columns, then those that only its folders give."""
        names = self.headers[number].names
        return [*names, *(name for name in self.files[number].partitions if loosely(name) not in map(loosely, names))]

    def _parse(self, number: int, records: Records, places: Sequence[int]) -> list[pa.StringArray]:
        header, quote = self.headers[number], ord(self.reading.quote_mark or chr(NO_QUOTE))
        offsets, text = offsets_and_bytes(records.texts, slack=SPAN)
        rows, spans = np.full(len(header.names), -1), np.empty((len(places), 2 * len(records)), np.int64)
        rows[list(places)] = np.arange(len(places))
        misfit, width = find_cells(text, offsets, ord(header.delimiter), quote, rows, spans)
        if misfit >= 0:
            remedy = f"a cell that holds {header.delimiter!r} needs quotes"
            raise ValueError(
                f"{records.locate(misfit)} has {width} field{'s' * (width > 1)}, but the header on line {header.line}"
                f" has {len(rows)}; {remedy if width > len(rows) else 'remove or complete the row'}, or if the header"
                f" is misread, pass {option('header_line', 'N')} or {option('delimiter', 'D')}"
            )
        return [cells_at(text, row, quote) for row in spans]

    def key_columns(self, number: int, records: Records) -> dict[Hashable, Any]:
        names, own = self._names(number), len(self.headers[number].names)
        places = {name: names.index(find_column(name, names, records.source)) for name in self.wanted.key_columns}
        distinct = sorted({place for place in places.values() if place < own})
        parsed = {
            place: null_where(cells, pc.binary_length(cells).to_numpy() == 0)
            for place, cells in zip(distinct, self._parse(number, records, distinct), strict=True)
        }
        columns = {name: parsed[place] for name, place in places.items() if place < own}
        for name in columns.keys() & self.wanted.numbers:
            self._watch_points(number, records, columns[name])
        if self.reading.quote is None and self.headers[number].delimiter == "\t":
            _refuse_fused(records, own)
        return columns

    def _watch_points(self, number: int, records: Records, cells: pa.Array) -> None:
        """Where commas are decimal, files have semicolons or tabs, and 1.234 is a thousand and more."""
        delimiter = self.headers[number].delimiter
        if delimiter == "," or self.reading.notation != PLAIN:
            return
        if self._doubts.get(number, ()) is not None:
            possible, first = dotted_thousands(cells)
            if not possible:
                self._doubts[number] = None
                return
            if first >= 0:
                self._doubts.setdefault(number, (int(records.lines[first]), cells[first].as_py()))
            if delimiter == ";" or pc.any(pc.match_substring_regex(cells, "^[0-9]{3}$")).as_py():
                self._suspects.add(number)

    def _union(self) -> dict[Hashable, str]:
        """The columns of all files, in order of first appearance."""
        union: dict[Hashable, str] = {}
        for number in self.headers:
            for key, name in zip(_keys(self._names(number)), self._names(number), strict=True):
                union.setdefault(key, name)
        return union

    def columns(self) -> list[str]:
        if not self.headers:
            raise ValueError(f"{self.files[0].name} is empty; it needs at least a header")
        if all(self._doubts.values()) and (doubted := self._suspects & self._doubts.keys()):
            line, cell = self._doubts[number := min(doubted)]  # type: ignore[misc]
            raise ValueError(
                f"{self.files[number].name}, line {line}: {self.wanted.numbers[0]!r} is {cell!r}, and the point"
                f" could be decimal or separate thousands; pass {option('decimal', repr('.'))}"
                f" or {option('thousands', repr('.'))}"
            )
        return self.wanted.output_columns(list(self._union().values()), self.files[0].name)

    def decode(self, fetched: pa.Table | None) -> pa.Table:
        names, union = self.columns(), self._union()
        keys = list(union) if self.wanted.columns is None else [list(union)[[*union.values()].index(n)] for n in names]
        if fetched is None or not len(fetched):
            return pa.table([pa.array([], pa.string())] * len(names), names)
        files = fetched["file"].to_numpy()
        by_file = stable_order(files.astype(np.int64)) if (files[1:] < files[:-1]).any() else None
        texts, parts, start = contiguous((fetched if by_file is None else take_rows(fetched, by_file))["text"]), [], 0
        for number in (counts := np.bincount(files)).nonzero()[0].tolist():
            stop = start + counts[number]
            records = Records(texts[start:stop], np.zeros(stop - start, np.int64), self.files[number].name)
            parts += [partial(self._cells, number, block, keys) for block in records.in_blocks()]
            start = stop
        table = pa.concat_tables(run_ahead(parts))
        return (table if by_file is None else take_rows(table, inverse(by_file))).rename_columns(names)

    def _cells(self, number: int, records: Records, keys: Sequence[Hashable]) -> pa.Table:
        names, own = self._names(number), len(self.headers[number].names)
        places = {key: place for place, key in enumerate(_keys(names))}
        parsed = [key for key in keys if places.get(key, own) < own]
        cells = dict(zip(parsed, self._parse(number, records, [places[key] for key in parsed]), strict=True))
        for key, name in zip(list(places)[own:], names[own:], strict=True):
            cells[key] = partition_column(name, self.files[number].partitions, len(records))
        columns = [cells[key] if key in cells else pa.nulls(len(records), pa.string()) for key in keys]
        return pa.table(columns, [str(place) for place in range(len(keys))])


def _refuse_fused(records: Records, columns: int) -> None:
    """Tab-separated text is often unquoted. There, one stray quote and a later one would make many rows into one."""
    breaks = pc.count_substring(records.texts, "\n").to_numpy()
    if columns > 1 and (long := np.flatnonzero(breaks > 1)).size:
        tabs = pc.count_substring(records.texts.take(long), "\t").to_numpy()
        if (fused := long[tabs == breaks[long] * (columns - 1)]).size:
            raise ValueError(
                f"{records.locate(int(fused[0]))}: a quoted cell spans {breaks[fused[0]]} lines that look like"
                f" rows; if they are, pass {option('quote', repr(''))}, and if not, {option('quote', repr(chr(34)))}"
            )


def _keys(names: Sequence[str]) -> list[Hashable]:
    """What matches columns between files: the loose name, with the exact one and a count where that is shared."""
    shared, seen = Counter(map(loosely, names)), Counter[str]()
    keys: list[Hashable] = []
    for name in names:
        keys.append(loosely(name) if shared[loosely(name)] == 1 else (name, seen[name]))
        seen[name] += 1
    return keys
