"""Mergeable sums from which estimates and their errors follow.

Each independent unit (a request, or a user) has a vector of totals: its requests, its logged reward, and for each
estimator and part the weighted reward, the weight as used, the weight before capping, and the expected weight. Every
estimate is a smooth function of their sums, so its error needs only their second moments.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.draws import Floats
from gumbelmax.policy.importance import Importance
from gumbelmax.streams.entrants import survey

ESTIMATORS = "slate", "exposure", "prefix", "item_rank"
REQUESTS, LOGGED = 0, 1
REWARD, WEIGHT, RAW_WEIGHT, EXPECTED = range(4)
_SHARED, _FIELDS = 2, 4
_OCTAVES, _QR_ROWS = 60, 2**14
_BY_RANK = 2  # the last two estimators are normalised rank by rank; further ranks add columns on the right


def columns_of(estimator: str, field: int, width: int) -> slice:
    index = ESTIMATORS.index(estimator)
    start = _SHARED + _FIELDS * index + field
    return slice(start, width, _FIELDS * _BY_RANK) if index >= len(ESTIMATORS) - _BY_RANK else slice(start, start + 1)


def _widened(matrix: Floats, width: int) -> Floats:
    return matrix if matrix.shape[-1] == width else np.pad(matrix, ((0, 0), (0, width - matrix.shape[-1])))


def _stacked(matrices: list[Floats]) -> Floats:
    width = max(matrix.shape[1] for matrix in matrices)
    return np.concatenate([_widened(matrix, width) for matrix in matrices])


def _root(matrix: Floats) -> Any:
    return np.linalg.qr(matrix, "r")


class Moments(NamedTuple):
    """`root.T @ root` is the sum of the units' outer products. Held as its root, a variance of zero stays zero."""

    units: int
    totals: Floats
    root: Floats

    @classmethod
    def of(cls, vectors: Floats) -> "Moments":
        return cls(len(vectors), vectors.sum(0), _root(vectors))

    def joined(self, other: "Moments") -> "Moments":
        totals = _stacked([self.totals[None], other.totals[None]]).sum(0)
        return Moments(self.units + other.units, totals, _root(_stacked([self.root, other.root])))


@dataclass(frozen=True)
class ByUser:
    """The vectors of users, who may come back later. Pieces are added up once they outgrow the first."""

    users: tuple[Any, ...]  # `Labels`
    vectors: tuple[Floats, ...]

    def joined(self, other: "ByUser") -> "ByUser":
        both = ByUser(self.users + other.users, self.vectors + other.vectors)
        return both.added_up() if sum(map(len, both.vectors[1:])) > len(both.vectors[0]) else both

    def added_up(self) -> "ByUser":
        users = self.users[0].concatenate(self.users)
        codes, count = users.codes()
        sizes, firsts = survey(codes, count)
        places, start = (np.cumsum(sizes > 0) - 1)[codes], 0
        totals = np.zeros((np.count_nonzero(sizes), max(piece.shape[1] for piece in self.vectors)), order="F")
        for piece in self.vectors:  # a column at a time, with no second copy of them all
            for column, values in enumerate(piece.T):
                np.add.at(totals[:, column], places[start : start + len(piece)], values)
            start += len(piece)
        return ByUser((users.take(firsts[sizes > 0]),), (totals,))

    def moments(self) -> Moments:
        (vectors,) = (self if len(self.vectors) == 1 else self.added_up()).vectors
        return reduce(
            Moments.joined, (Moments.of(vectors[at : at + _QR_ROWS]) for at in range(0, len(vectors), _QR_ROWS))
        )


def _octaves(weights: Floats) -> Floats:
    weights = np.minimum(weights, 2.0**_OCTAVES)
    octave = np.clip(np.frexp(weights)[1], 0, _OCTAVES)
    return np.stack([np.bincount(octave, weights**power, _OCTAVES + 1) for power in range(3)]).astype(float)


class Spread(NamedTuple):
    """How uneven one estimator's weights are, part by part."""

    sums: Floats  # rows: the weights, their squares, how many were capped, and how many were expected
    largest: float
    rewarded: int  # requests with a reward
    octaves: Floats  # for each power of two: the count of rehearsed weights, their sum, and that of their squares

    def joined(self, other: "Spread") -> "Spread":
        width = max(self.sums.shape[1], other.sums.shape[1])
        sums = _widened(self.sums, width) + _widened(other.sums, width)
        return Spread(
            sums, max(self.largest, other.largest), self.rewarded + other.rewarded, self.octaves + other.octaves
        )


@dataclass(frozen=True)
class Sums:
    units: Any  # `Moments`, or `ByUser`
    spreads: dict[str, Spread]
    missed: float  # see `unsupported_share`

    @classmethod
    def of(
        cls, terms: dict[str, Importance], rewards: Floats, missed: float, cap: float, by_rank: bool, users: Any
    ) -> "Sums":
        extra_ranks = rewards.shape[1] - 1 if by_rank else 0
        width = _SHARED + _FIELDS * (len(ESTIMATORS) + _BY_RANK * extra_ranks)
        vectors, spreads = np.zeros((len(rewards), width), order="F"), {}
        vectors[:, REQUESTS], vectors[:, LOGGED] = 1, rewards.sum(1)
        for name, (raw, earned, units, expected, rehearsed) in terms.items():
            weights = np.minimum(raw, cap)
            gains = weights * earned
            for field, parts in enumerate((gains, weights * units, raw * units, expected)):
                target = vectors[:, columns_of(name, field, width)]
                target[:] = parts if target.shape == parts.shape else parts.sum(1, keepdims=True)
            sums = np.stack((weights.sum(0), np.square(weights).sum(0), (raw > cap).sum(0), (expected > 0).sum(0)))
            spreads[name] = Spread(sums, float(raw.max()), int(earned.any(1).sum()), _octaves(rehearsed[rehearsed > 0]))
        return cls(Moments.of(vectors) if users is None else ByUser((users,), (vectors,)).added_up(), spreads, missed)

    def joined(self, other: "Sums") -> "Sums":
        if type(self.units) is not type(other.units):
            raise ValueError("some requests have users and some do not; give users for all of them or for none")
        spreads = {name: spread.joined(other.spreads[name]) for name, spread in self.spreads.items()}
        return replace(self, units=self.units.joined(other.units), spreads=spreads, missed=self.missed + other.missed)
