"""The items of a block that can still win."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution, first_bad_value, readable
from gumbelmax.arguments.seeds import shard_streams
from gumbelmax.kernels import groups as group_kernels
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.keys import LOWEST_KEY, keys_of_ids
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE
from gumbelmax.sampling.ordering import Positions, draw_order, exact_keys
from gumbelmax.sampling.selection import contenders, first_k
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import threads_for

_NONE = np.empty(0, np.int64)


class Column(Protocol):
    """Whatever travels with the entrants, one element for each: their groups, their ids, the rows themselves."""

    def take(self, indices: Positions, /) -> Self: ...

    @classmethod
    def concatenate(cls, parts: Sequence[Self], /) -> Self: ...


class Groups(Column, Protocol):
    def codes(self) -> tuple[Positions, int]:
        """A number for each element, the same within a group; and a number above them all."""


@dataclass
class Entrants:
    """Items with their `exact_keys`. An item is at `places[i]` in shard `shards[i]`."""

    keys: NDArray[np.float64]
    shards: Positions
    places: Positions
    hashes: Positions | None = None
    ids: Any = None
    groups: Any = None
    payload: Any = None

    def __len__(self) -> int:
        return len(self.places)

    def draw_order(self) -> Positions:
        """Regardless of groups."""
        return draw_order(self.keys, *((self.shards, self.places) if self.hashes is None else (self.hashes,)))

    def take(self, indices: Positions) -> "Entrants":
        def taken(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column.take(indices, axis=-1)
            return None if column is None else column.take(indices)

        return Entrants(*map(taken, vars(self).values()))

    @staticmethod
    def concatenate(parts: Sequence["Entrants"]) -> "Entrants":
        def joined(*columns: Any) -> Any:
            if any(column is None for column in columns):
                return None
            if isinstance(columns[0], np.ndarray):
                mixed = any(column.dtype != columns[0].dtype for column in columns)  # integers must not become floats
                return np.concatenate(columns, axis=-1, dtype=object if mixed else None)
            return columns[0].concatenate(columns)

        return Entrants(*map(joined, *(vars(part).values() for part in parts)))


def find_entrants(
    batch: Distribution,
    k: int,
    streams: Streams,
    first_item: int,
    floor: float,
    hashes: Positions | None = None,
    groups: Groups | None = None,
) -> tuple[Entrants, Positions] | None:
    """The entrants of one row, a block of a stream, and their indices in it; None if it has a bad value.

    They include the first k among the items that reach `floor`; or with `groups`, each one's first k and its first
    item, which fixes their order. The block starts at position `first_item` of the shard `streams.first_row`.
    """
    if not batch.size:
        indices: Positions | None = _NONE
    elif hashes is None and groups is None:
        indices = _by_blocks(batch, k, streams, first_item, floor)
    else:
        indices = _by_items(batch, k, streams, first_item, floor, hashes, groups)
    if indices is None:
        return None
    rows = np.zeros(len(indices), np.int64)
    values = batch.take(rows, indices)
    if hashes is None:
        keys = exact_keys(values, batch.law, streams, rows, indices + first_item)
    else:
        keys = np.empty((3, len(indices)))
        keys_of_ids(values, batch.law, streams, hashes[indices], keys)
    if groups is None and not (reach := keys[0] >= floor).all():
        keys, indices, rows = keys.compress(reach, 1), indices[reach], rows[reach]
    entrants = Entrants(
        keys,
        rows + streams.first_row,
        indices + first_item,
        hashes=None if hashes is None else hashes[indices],
        groups=None if groups is None else groups.take(indices),
    )
    return entrants, indices


def _by_blocks(batch: Distribution, k: int, streams: Streams, first_item: int, floor: float) -> Positions | None:
    if first_item == 0 and floor == LOWEST_KEY:
        winners, status = first_k(batch, min(k, batch.size), streams)
        return None if status & BAD_VALUE else np.sort(winners[winners >= 0])
    # The screen starts on a block, so the items before one all enter; so do those of a block that is nearly all needed.
    head = -first_item % BLOCK
    if batch.size <= max(2 * BLOCK, 8 * k * (floor == LOWEST_KEY)):
        head = batch.size
    if first_bad_value(readable(batch.tile(0, 1, 0, head)), batch.law.is_logits):
        return None
    if head == batch.size:
        return np.arange(head)
    threads = threads_for(0.1 * batch.size)
    tiles = cut(1, batch.size - head, threads, copied=not batch.in_place)
    tiles = [Tile(0, 1, tile.first + head, tile.last + head) for tile in tiles]
    found, status = contenders(batch, k, streams, tiles, threads, floor, first_item)
    if status & BAD_VALUE:
        return None
    return np.sort(np.concatenate([np.arange(head), *(part[part >= 0] - first_item for part in found)]))


def best_in_groups(entrants: Entrants, k: int) -> Positions:
    """The indices of each group's first k by their rounded keys, with any that tie, and of each group's first item."""
    if not len(entrants):
        return _NONE
    batch = Distribution(None, entrants.keys[0], 0.0)  # at temperature 0, logits are their own keys
    indices = _by_items(batch, k, shard_streams(0, 0, 0), 0, LOWEST_KEY, None, entrants.groups)
    return _NONE if indices is None else indices


def survey(codes: Positions, count: int) -> tuple[Positions, Positions]:
    """Each group's size, and its first item (undefined for an empty group)."""
    sizes, firsts = np.zeros((2, count), np.int64)
    group_kernels.survey(codes, sizes, firsts)
    return sizes, firsts


def _by_items(
    batch: Distribution,
    k: int,
    streams: Streams,
    first_item: int,
    floor: float,
    hashes: Positions | None,
    groups: Groups | None,
) -> Positions | None:
    if groups is None:
        codes, sizes, firsts = _NONE, np.array([batch.size]), _NONE
    else:
        codes, count = groups.codes()
        (sizes, firsts), floor = survey(codes, count), -np.inf
    starts, room = _NONE, 0
    if (k := min(k, batch.size)) > 1:
        ends = (crowded := sizes > k).cumsum() * k
        starts, room = np.where(crowded, ends - k, -1), ends[-1]
    heaps = group_kernels.Heaps(np.full(len(sizes), floor), starts, np.full(room, floor), firsts)
    places, values = np.empty(batch.size, np.int64), np.ascontiguousarray(batch.tile(0, 1, 0, batch.size)[0])
    known = _NONE if hashes is None else hashes
    found = group_kernels.sift(
        values, batch.law, streams, first_item, known, codes, k, heaps, places, np.empty(batch.size)
    )
    return None if found < 0 else places[:found].copy()
