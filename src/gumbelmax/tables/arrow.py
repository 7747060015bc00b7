"""Taking rows from Arrow tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.tables.request import find_column

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def take_rows(table: pa.Table, indices: Positions) -> pa.Table:
    """`table.take`, which would first copy every chunk into one, and which has no code for string views."""
    batches = table.to_batches()
    if len(batches) <= 1:
        return _take(table, indices)
    ascending = stable_order(indices)
    shares = split_by_sizes(indices[ascending], [len(batch) for batch in batches])
    parts = [_take(batches[number], local) for number, local in shares]
    return _take(pa.Table.from_batches(parts, table.schema), inverse(ascending))


def _take(rows: Any, indices: Positions) -> Any:
    if not _VIEWS.keys().isdisjoint(kind for kind in rows.schema.types if not isinstance(kind, pa.BaseExtensionType)):
        plain = pa.schema([field.with_type(_plain(field.type)) for field in rows.schema], rows.schema.metadata)
        return rows.cast(plain).take(indices).cast(rows.schema)
    return rows.take(indices)


def _plain(kind: pa.DataType) -> pa.DataType:
    return next((plain for view, plain in _VIEWS.items() if kind == view), kind)


def inverse(permutation: Positions) -> Positions:
    undone = np.empty_like(permutation)
    undone[permutation] = np.arange(len(permutation))
    return undone


def split_by_sizes(positions: Positions, sizes: Sequence[int]) -> Iterator[tuple[int, Positions]]:
    """For each of some consecutive parts that holds any of the ascending `positions`: its number, and theirs in it."""
    edges = np.cumsum([0, *sizes])
    cuts = np.searchsorted(positions, edges)
    for number in np.flatnonzero(cuts[1:] > cuts[:-1]).tolist():
        yield number, positions[cuts[number] : cuts[number + 1]] - edges[number]


def partition_column(name: Any, partitions: dict[str, str | None], size: int, kind: Any = None) -> pa.Array:
    """The column that a file's folders give it."""
    value = partitions[find_column(name, list(partitions), "the folder")]
    return pa.repeat(pa.scalar(value, pa.string()).cast(kind or pa.string()), size)
