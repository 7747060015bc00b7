"""Keep each group's leaders among the entrants of many blocks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.groups import deal
from gumbelmax.kernels.hashing import sieve
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.sampling.ordering import Positions, stable_order
from gumbelmax.streams.entrants import Entrants, best_in_groups, survey


class Outcome(NamedTuple):
    """`order` picks the winners out of `leaders`: by group, then in draw order."""

    leaders: Entrants
    order: Positions
    best_losers: Positions  # for each winner, that of its group among `leaders`, or -1


class Contest:
    """The first `kept` of each group, by default k + 1: the last gives the threshold. Arrival order does not matter.

    Entrants wait until they are as many as the leaders, so each is sorted only a few times. The hashes of all ids
    wait until there are `id_window` of them, and are then searched for repeats of the leaders' ids.
    """

    def __init__(self, k: int, id_window: float = 0, kept: int | None = None) -> None:
        self.k, self.id_window, self.kept = k, id_window, kept or k + 1
        self.floor = LOWEST_KEY  # no item below this can lead; with groups it stays put
        self.parts: list[Entrants] = []
        self._leading = self._waiting = self._unchecked = 0
        self._hashes: list[Positions] = []

    @classmethod
    def among(cls, parts: Iterable[Entrants], k: int) -> "Contest":
        """A contest among the leaders of others."""
        contest = cls(k, id_window=np.inf)
        for part in parts:
            contest.add(part)
        return contest

    def add(self, entrants: Entrants, all_hashes: Positions | None = None) -> None:
        """Take a block's entrants, and the hashes of all its ids, losers too, where they are known."""
        if len(entrants) or not self.parts:
            self.parts.append(entrants)
            self._waiting += len(entrants)
        if entrants.hashes is not None:
            self._hashes.append(entrants.hashes if all_hashes is None else all_hashes)
            self._unchecked += len(self._hashes[-1])
        if self._unchecked > max(self.id_window, self._leading):
            self.leaders()
        elif self._waiting >= max(self.kept, self._leading + 1):
            self._prune()

    def leaders(self) -> Entrants:
        """The entrants that still matter, in input order. Raises ValueError if one of their ids was repeated."""
        self._prune()
        (leaders,) = self.parts
        if self._unchecked and leaders.hashes is not None:
            if (repeated := _first_repeated(leaders.hashes, self._hashes)) is not None:
                raise ValueError(
                    f"the id {leaders.ids.describe(repeated)} occurs more than once; rows that share an id would share"
                    " a clock, so remove the duplicates or use a column that is unique"
                )
            self._hashes, self._unchecked = [leaders.hashes], 0
        return leaders

    def outcome(self) -> Outcome:
        leaders = self.leaders()
        return Outcome(leaders, *_first_of_each(leaders, self.k))

    def drop_payload(self) -> None:
        for part in self.parts:
            part.payload = None

    def copy(self) -> "Contest":
        twin = object.__new__(Contest)
        vars(twin).update(vars(self), parts=list(self.parts), _hashes=list(self._hashes))
        return twin

    def _prune(self) -> None:
        if len(self.parts) == 1 and not self._waiting:
            return
        if self.parts[0].groups is None and self._leading + self._waiting > self.kept:
            self._drop_losers()
        entrants = self.parts[0] if len(self.parts) == 1 else Entrants.concatenate(self.parts)
        if (entrants.shards[1:] < entrants.shards[:-1]).any():
            entrants = entrants.take(stable_order(entrants.shards))
        self.parts = [entrants]  # lets the pieces go
        # With ids, even one spare must go, since a loser's id is not checked.
        if entrants.groups is not None and (entrants.hashes is not None or _has_spares(entrants, self.kept)):
            entrants = entrants.take(best_in_groups(entrants, self.kept))
        if _has_spares(entrants, self.kept):  # from ties
            keep = _first_of_each(entrants, self.kept)[0]
            if entrants.groups is not None:
                sizes, firsts = survey(*entrants.groups.codes())
                keep = np.append(keep, firsts[sizes > 0])
            entrants = entrants.take(np.unique(keep))
        if entrants.groups is None and len(entrants) >= self.kept:
            self.floor = float(entrants.keys[0].min())
        self.parts = [entrants]
        self._leading, self._waiting = len(self.parts[0]), 0

    def _drop_losers(self) -> None:
        """Without groups. It goes part by part, so that there is never a second copy of them all."""
        rounded = np.concatenate([part.keys[0] for part in self.parts])
        rounded.partition(-self.kept)
        for at, part in enumerate(self.parts):
            self.parts[at] = part.take(np.flatnonzero(part.keys[0] >= rounded[-self.kept]))


def _has_spares(entrants: Entrants, k: int) -> bool:
    """Whether a group has more than k items, besides its first."""
    if entrants.groups is None or not len(entrants):
        return len(entrants) > k
    return int(survey(*entrants.groups.codes())[0].max()) > k + 1


def _first_of_each(entrants: Entrants, k: int) -> tuple[Positions, Positions]:
    """The `order` and `best_losers` of an outcome."""
    order = entrants.draw_order()
    if entrants.groups is None or not len(entrants):
        return order[:k], np.full(min(k, len(order)), order[k] if len(order) > k else -1)
    (codes, count), out = entrants.groups.codes(), np.empty((2, len(order)), np.int64)
    dealt = deal(np.ascontiguousarray(entrants.keys[0]), order, codes, k, np.zeros((count, 3), np.int64), out)
    return out[0, :dealt], out[1, :dealt]


def _first_repeated(hashes: Positions, seen: list[Positions]) -> int | None:
    """The index of one of `hashes` that occurs twice in `seen`."""
    # A table of the hashes' low bits turns nearly all the others away.
    marks = np.zeros(1 << max(12, len(hashes).bit_length() + 4), np.uint8)
    marks[hashes & len(marks) - 1] = 1
    room = np.empty(max(map(len, seen)), np.int64)
    suspects = np.concatenate([room[: sieve(part, marks, room)].copy() for part in seen])
    suspects.sort()
    twice = suspects[1:][suspects[1:] == suspects[:-1]]
    return next(iter(np.isin(hashes, twice).nonzero()[0].tolist()), None) if len(twice) else None
