"""Taking rows from Arrow tables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.tables.request import find_column
from gumbelmax.threads import run_all, threads_for

_TAKING = 2  # nanoseconds a cell, at the least


def take_rows(table: pa.Table, indices: Positions) -> pa.Table:
    """`table.take`, which would first copy every chunk into one, and which has no code for string views."""
    batches = table.to_batches()
    if len(batches) <= 1 or (len(table) <= 2 * len(indices) and table.nbytes < 2**31):
        return _take(table, indices)
    ascending = stable_order(indices)
    shares = split_by_sizes(indices[ascending], [len(batch) for batch in batches])
    parts = [_take(batches[number], local) for number, local in shares]
    return _take(pa.Table.from_batches(parts, table.schema), inverse(ascending))


def _take(rows: Any, indices: Positions) -> Any:
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        if (threads := threads_for(_TAKING * len(indices) * rows.num_columns)) == 1 or not isinstance(rows, pa.Table):
            return rows.take(indices)
        return pa.concat_tables(run_all(rows.combine_chunks().take, np.array_split(indices, threads), threads))
    roomy = pa.schema([field.with_type(roomier(field.type)) for field in rows.schema], rows.schema.metadata)
    taken = rows.cast(roomy).take(indices)
    with suppress(pa.ArrowInvalid):
        return taken.cast(rows.schema)
    return taken  # with more categories than the original indices can number


def roomier(kind: pa.DataType) -> pa.DataType:
    """The type with no string views, and with room for the categories of several chunks."""
    types = pa.types
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    if types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), roomier(kind.value_type), kind.ordered)
    if types.is_struct(kind):
        return pa.struct([field.with_type(roomier(field.type)) for field in kind])
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        member = kind.value_field.with_type(roomier(kind.value_type))
        return pa.large_list(member) if types.is_large_list(kind) else pa.list_(member, getattr(kind, "list_size", -1))
    return kind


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
