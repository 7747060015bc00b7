"""Each row's chance of being in a sample: one pass for the weights, and a second for the rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from gumbelmax.arguments.distribution import first_bad_value
from gumbelmax.draws import Floats
from gumbelmax.probabilities.ranks import inclusion_probabilities
from gumbelmax.sampling.ordering import Positions, ranks_in_groups, stable_order
from gumbelmax.streams.labels import Labels
from gumbelmax.tables.blocks import Task, block_labels, block_values, refuse_values
from gumbelmax.tables.files.locating import locate
from gumbelmax.tables.files.reading import Reading
from gumbelmax.tables.files.results import FileRows, Watch, reader_for
from gumbelmax.tables.request import Request
from gumbelmax.tables.tally import Tally
from gumbelmax.threads import run_ahead

COLUMN = "inclusion_probability"


def _read(task: Task, request: Request) -> list[tuple[Floats, Labels, Tally]]:
    parts, is_logits = [], request.law.is_logits
    for block in task():
        values, skipped = block_values(block, request)
        if first_bad_value(values, is_logits):
            refuse_values(block, request, values)
        groups = block_labels(block, request.by).take(np.arange(block.size))
        parts.append((values, groups, Tally.of(values, is_logits, skipped, block.locate)))
    return parts


def _chances(values: Floats, request: Request) -> Floats:
    given: dict[str, Any] = {"logits" if request.law.is_logits else "weights": values}
    return inclusion_probabilities(**given, k=request.k, temperature=request.law.temperature, allow_short=True)


def _chances_in_groups(values: Floats, codes: Positions, request: Request) -> Floats:
    """Groups of like size become the padded rows of one batch."""
    members, sizes, chances = stable_order(codes), np.bincount(codes), np.empty(len(values))
    classes = np.frexp(sizes)[1]
    member_classes = np.repeat(classes, sizes)
    for size_class in np.unique(classes[sizes > 0]):
        these, counts = members[member_classes == size_class], sizes[classes == size_class]
        cells = np.repeat(np.arange(len(counts)), counts), ranks_in_groups(counts)
        rows = np.full((len(counts), counts.max()), request.law.masked)
        rows[cells] = values[these]
        chances[these] = _chances(rows, request)[cells]
    return chances


@contextmanager
def inclusion_in_files(
    paths: Sequence[Any], request: Request, reading: Reading, watch: Watch | None = None
) -> Iterator[FileRows]:
    with ExitStack() as resources:
        files = locate(paths, reading.format, resources, rereadable=True)
        reader = reader_for(files, request.projection._replace(added=COLUMN), reading, watch)
        parts = [part for read in run_ahead(partial(_read, task, request) for task in reader.tasks()) for part in read]
        reader.columns()
        values = np.concatenate([np.empty(0), *(part[0] for part in parts)])
        if request.by and len(values):
            chances = _chances_in_groups(values, Labels.concatenate([part[1] for part in parts]).codes()[0], request)
        else:
            chances = _chances(values, request)
        tally, places = sum((part[2] for part in parts), Tally()), np.arange(len(values))
        del parts, values
        yield FileRows(reader, places, places, chances, tally)
