"""Sample files: one pass to race, and a second for the winners' rows unless they were carried along."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gumbelmax.streams.contest import Contest
from gumbelmax.tables.blocks import ID_WINDOW, Winners, run_heats, winners_of
from gumbelmax.tables.files.delimited import DelimitedReader
from gumbelmax.tables.files.jsonl import JsonLinesReader
from gumbelmax.tables.files.locating import DataFile, locate
from gumbelmax.tables.files.parquet import ParquetReader
from gumbelmax.tables.files.reading import Reader, Reading
from gumbelmax.tables.files.rearranging import rearranged
from gumbelmax.tables.files.text import TextReader
from gumbelmax.tables.request import ESTIMATION_WEIGHT, Request
from gumbelmax.tables.tally import Tally

HELD_BYTES = 2**25  # of rows in memory; past this, they are fetched in a second pass and streamed
_LARGE_K = 100_000  # from here a pipe is copied to disk, to allow that pass

_READERS: dict[str | None, Callable[..., Reader]] = {
    "csv": DelimitedReader,
    "tsv": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
}


@dataclass(frozen=True)
class FileSample:
    files: list[DataFile]
    reader: Reader
    winners: Winners | None  # None if there were no rows
    tally: Tally
    request: Request

    def __len__(self) -> int:
        return len(self.winners.order) if self.winners else 0

    def fetched(self, budget: float) -> Iterator[tuple[pa.Table | None, Any]]:
        """The winners in output order, in the reader's own form, with their estimation weights. Never empty."""
        if not (self.winners and len(self)):
            yield None, pa.array([], pa.float64()) if self.request.estimation_weights else None
            return
        entrants, order, weights = self.winners
        tables = [entrants.payload.native] if entrants.payload else self.reader.fetch(entrants.places)
        first = 0
        for table in rearranged(tables, order, budget):
            yield table, None if weights is None else weights[order[first : first + len(table)]]
            first += len(table)

    def tables(self, budget: float, **decoding: bool) -> Iterator[pa.Table]:
        for fetched, weights in self.fetched(budget):
            table = self.reader.decode(fetched, **decoding)
            yield table if weights is None else table.append_column(ESTIMATION_WEIGHT, pa.array(weights))

    def table(self) -> pa.Table:
        return pa.concat_tables(self.tables(math.inf))


@contextmanager
def sample_files(
    paths: Sequence[Any],
    request: Request,
    reading: Reading,
    watch: Callable[[list[DataFile]], Callable[[int], None]] | None = None,
) -> Iterator[FileSample]:
    """`watch` is given the files, and returns what to call as bytes are read. With it, the weights are tallied."""
    with ExitStack() as resources:
        files = locate(paths, reading.format, resources, rereadable=request.k >= _LARGE_K)
        reader = _READERS[files[0].format](files, request, reading, watch(files) if watch else lambda _: None)
        contest, tally, carried = Contest(request.k, ID_WINDOW), Tally(), 0
        may_fetch = not any(file.pipe for file in files)
        for heat in run_heats(reader.tasks(), request, contest, tally=watch is not None):
            tally += heat.tally or Tally()
            if may_fetch and heat.entrants.payload and isinstance(reader, TextReader):
                carried += heat.entrants.payload.native.nbytes
                if carried > HELD_BYTES:  # an overestimate, since losers have been dropped
                    carried = sum(part.payload.native.nbytes for part in contest.parts if part.payload)
                if carried > HELD_BYTES:
                    reader.carrying = False
                    contest.drop_payload()
        reader.columns()
        yield FileSample(files, reader, winners_of(contest, request) if contest.parts else None, tally, request)
