"""What the text formats share. Only key columns are parsed for the race; rows travel as raw records until they win."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.arrow import partition_column
from gumbelmax.tables.blocks import Block, Task
from gumbelmax.tables.files.locating import DataFile
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.records import PARSED_AT_ONCE, Records, as_bytes, as_utf8, fill, lines_of, read_records
from gumbelmax.tables.libraries import ArrowRows
from gumbelmax.tables.request import Projection

_HEAD_BYTES = 2**20  # a header must end within these


class RawRows:
    """A block's records, which become rows of (record, number of its file) when they are taken."""

    def __init__(self, records: Records, file: int) -> None:
        self.texts, self.file = records.texts, file

    def take(self, indices: Positions) -> ArrowRows:
        files = np.full(len(indices), self.file, np.int32)
        return ArrowRows(pa.table({"text": self.texts.take(indices), "file": files}))


class TextReader(ABC):
    block_bytes = PARSED_AT_ONCE

    def __init__(
        self, files: Sequence[DataFile], wanted: Projection, reading: Reading, progress: Callable[[int], None]
    ) -> None:
        self.files, self.wanted, self.reading, self.progress = files, wanted, reading, progress
        self.notes: list[str] = []
        self.carrying = True  # whether entrants take their records along
        self._ends: list[int] = []  # the position after each file

    @abstractmethod
    def begin(self, number: int, head: bytes) -> tuple[int, str, str]:
        """Learn a file's layout from its first lines. Return how many precede the data, the delimiter and the quote."""

    @abstractmethod
    def key_columns(self, number: int, records: Records) -> dict[Hashable, Any]:
        """The key columns that the file itself has."""

    def _records(self, number: int, progress: Callable[[int], None]) -> Iterator[Records]:
        file, done = self.files[number], 0
        with file.blamed(), file.open() as raw:
            stream, start = as_utf8(raw, file.compression, self.reading.encoding), pa.allocate_buffer(_HEAD_BYTES)
            size = fill(stream, start)
            head = whole = start[:size].to_pybytes().removeprefix(codecs.BOM_UTF8)
            if size == _HEAD_BYTES:
                whole = head[: max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1] or head
            skipped, delimiter, quote = self.begin(number, whole)
            head = head[len(as_bytes("".join(islice(lines_of(head), skipped)))) :]
            for records in read_records(stream, head, skipped + 1, file.name, delimiter, quote):
                position = done + records.texts.nbytes - 8 * len(records) if file.pipe else raw.tell()
                progress(position - done)
                done = position
                yield records

    def _block(self, number: int, records: Records, first: int) -> list[Block]:
        records.require_utf8()
        columns, partitions = self.key_columns(number, records), self.files[number].partitions
        for name in self.wanted.key_columns:
            if name not in columns:
                columns[name] = partition_column(name, partitions, len(records))
        rows = RawRows(records, number) if self.carrying else None
        return [Block(first, len(records), columns, records.locate, rows, self.reading.notation)]

    def tasks(self) -> Iterator[Task]:
        first, total = 0, sum(file.size or 0 for file in self.files)
        for number in range(len(self.files)):
            for read in self._records(number, self.progress):
                for records in read.in_blocks(total, self.block_bytes):
                    yield partial(self._block, number, records, first)
                    first += len(records)
            self._ends.append(first)

    def fetch(self, places: Positions) -> Iterator[pa.Table]:
        for number, (first, end) in enumerate(zip([0, *self._ends], self._ends, strict=False)):
            start, stop = np.searchsorted(places, (first, end))
            if start == stop:
                continue
            self.files[number].require_unchanged()
            for records in self._records(number, lambda _: None):
                reached = np.searchsorted(places, first + len(records))
                yield RawRows(records, number).take(places[start:reached] - first).native
                start, first = reached, first + len(records)
                if start >= stop:
                    break
            self.files[number].require_unchanged()
