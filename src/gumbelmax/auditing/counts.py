"""Observed counts beside the expected ones, where each draw's chances are those given the draws before it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gumbelmax.draws import Floats
from gumbelmax.kernels.tallies import Ladder, tally
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.ordering import Positions

_WIDEST_GAP = 800.0  # nats; the odds across it are 0 in float64


class Counts(NamedTuple):
    observed: Floats
    expected: Floats
    rarest: float = 1.0  # the least chance that any draw had of being as light as it was


class Picks(NamedTuple):
    places: Positions  # [rows, k]
    copies: Positions  # how many samples each row stands for


def distinct(places: Positions, size: int) -> Picks:
    """Merge equal rows, where there are few enough possible ones to count them in a table."""
    rows, k = places.shape
    if k > 32 or size**k > rows:
        return Picks(places, np.ones(rows, np.int64))
    copies = np.bincount(np.ravel_multi_index(tuple(places.T), (size,) * k))
    found = np.flatnonzero(copies)
    return Picks(np.stack(np.unravel_index(found, (size,) * k), 1), copies[found])


def ladder_of(falling: NDArray[Any], law: Law) -> Ladder:
    """The ladder of sorted, unmasked values. Capped gaps keep the odds among items far below the heaviest."""
    logits = falling.astype(np.float64) if law.is_logits else np.log(falling.astype(np.float64))
    gaps = (logits[:-1] - logits[1:]) / law.temperature if law.temperature else np.full(len(logits) - 1, np.inf)
    levels = -np.append(0.0, np.minimum(gaps, _WIDEST_GAP).cumsum())
    return Ladder(levels, np.exp(levels), np.exp(np.logaddexp.accumulate(levels[::-1])[::-1] - levels))


def count(
    picks: Picks, ladder: Ladder, ranks: range, contexts: Positions | None = None, cells: Positions | None = None
) -> Counts:
    """The draws at some ranks, as `[contexts, cells]`: one context and a cell for each place, unless given."""
    last = ranks[-1]
    contexts = np.zeros_like(picks.copies) if contexts is None else contexts
    cells = np.arange(len(ladder.levels)) if cells is None else cells
    observed, expected = np.zeros((2, contexts.max() + 1, cells.max() + 1))
    scratch, exposures = np.zeros((2, last + 2)), np.zeros(len(observed))
    rarest = tally(*picks, ladder, ranks[0], last, contexts, cells, scratch, observed, expected, exposures)
    light = np.bincount(cells[last + 1 :], np.exp(ladder.levels[last + 1 :] - ladder.levels[last]), observed.shape[1])
    return Counts(observed, np.maximum(expected + exposures[:, None] * light, 0), rarest)
