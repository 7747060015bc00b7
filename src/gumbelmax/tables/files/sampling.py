"""Sample files: one pass to race, and a second for the winners' rows unless they were carried along."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gumbelmax.streams.contest import Contest
from gumbelmax.tables.blocks import ID_WINDOW, run_heats, winners_of
from gumbelmax.tables.files import results
from gumbelmax.tables.files.locating import locate
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.results import FileRows, Watch, reader_for
from gumbelmax.tables.files.text import TextReader
from gumbelmax.tables.request import Request
from gumbelmax.tables.tally import Tally

_LARGE_K = 100_000  # from here a pipe is copied to disk, to allow a second pass


@contextmanager
def sample_files(
    paths: Sequence[Any], request: Request, reading: Reading, watch: Watch | None = None
) -> Iterator[FileRows]:
    """The weights are tallied only for a caller who watches."""
    with ExitStack() as resources:
        files = locate(paths, reading.format, resources, rereadable=request.k >= _LARGE_K)
        reader = reader_for(files, request.projection, reading, watch)
        contest, tally, carried = Contest(request.k, ID_WINDOW, request.kept), Tally(), 0
        may_fetch = not any(file.pipe for file in files)
        for heat in run_heats(reader.tasks(), request, contest, tally=watch is not None):
            tally += heat.tally or Tally()
            if may_fetch and heat.entrants.payload and isinstance(reader, TextReader):
                carried += heat.entrants.payload.native.nbytes
                if carried > results.HELD_BYTES:  # an overestimate, since losers have been dropped
                    carried = sum(part.payload.native.nbytes for part in contest.parts if part.payload)
                if carried > results.HELD_BYTES:
                    reader.carrying = False
                    contest.drop_payload()
        reader.columns()
        if not contest.parts:
            yield FileRows(reader, np.arange(0), np.arange(0), None, tally)
            return
        leaders, order, weights = winners_of(contest, request)
        if leaders.payload:
            places, rows, order = leaders.places, leaders.payload.gather(order), np.arange(len(order))
        else:
            wins = np.zeros(len(leaders), np.bool_)
            wins[order] = True
            places, rows, order = leaders.places[wins], None, (wins.cumsum() - 1)[order]
        del contest, leaders
        yield FileRows(reader, places, order, weights, tally, rows)
