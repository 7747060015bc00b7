"""Rows chosen from files, ready to be streamed out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gumbelmax.sampling.ordering import Positions
from gumbelmax.tables.files.delimited import DelimitedReader
from gumbelmax.tables.files.jsonl import JsonLinesReader
from gumbelmax.tables.files.locating import DataFile
from gumbelmax.tables.files.parquet import ParquetReader
from gumbelmax.tables.files.reading import Reader, Reading
from gumbelmax.tables.files.rearranging import rearranged
from gumbelmax.tables.request import Projection
from gumbelmax.tables.tally import Tally

HELD_BYTES = 2**25  # of rows in memory; past this, they are fetched in a second pass and streamed

Watch: TypeAlias = Callable[[list[DataFile]], Callable[[int], None]]
"""Is given the files, and returns what to call as bytes are read."""


def reader_for(files: list[DataFile], wanted: Projection, reading: Reading, watch: Watch | None) -> Reader:
    readers: dict[str | None, Callable[..., Reader]] = {"jsonl": JsonLinesReader, "parquet": ParquetReader}
    return readers.get(files[0].format, DelimitedReader)(
        files, wanted, reading, watch(files) if watch else lambda _: None
    )


@dataclass(frozen=True)
class FileRows:
    """The rows at ascending `places`, to be given in `order`; the reader's added column is in that order already."""

    reader: Reader
    places: Positions
    order: Positions
    added: NDArray[np.float64] | None
    tally: Tally
    carried: pa.Table | None = None  # the rows, if they need no fetching

    def __len__(self) -> int:
        return len(self.order)

    def fetched(self, budget: float) -> Iterator[tuple[pa.Table | None, Any]]:
        """The rows in order, in the reader's own form, with their added values. Never empty."""
        if not len(self):
            yield None, None if self.reader.wanted.added is None else np.empty(0)
            return
        first, tables = 0, self.reader.fetch(self.places) if self.carried is None else [self.carried]
        for table in rearranged(tables, self.order, budget):
            yield table, None if self.added is None else self.added[first : first + len(table)]
            first += len(table)

    def tables(self, budget: float, **decoding: bool) -> Iterator[pa.Table]:
        for fetched, added in self.fetched(budget):
            table = self.reader.decode(fetched, **decoding)
            yield table if added is None else table.append_column(self.reader.wanted.added, pa.array(added))

    def table(self) -> pa.Table:
        return pa.concat_tables(self.tables(math.inf))
