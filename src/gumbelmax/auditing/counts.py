"""Observed counts beside the expected ones, where each draw's chances are those given the draws before it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gumbelmax.draws import Floats
from gumbelmax.kernels.tallies import Ladder, count_rows, fill_ladder, tally
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.ordering import Positions, stable_order


class Counts(NamedTuple):
    observed: Floats
    expected: Floats
    rarest: float = 1.0  # the least chance that any draw had of being as light as it was


class Picks(NamedTuple):
    places: NDArray[Any]  # [rows, k]
    copies: Positions  # how many samples each row stands for


def distinct(samples: NDArray[Any], size: int) -> tuple[NDArray[Any], Positions]:
    """Rows and their copies. Equal rows are merged if all are in range, and a table can count the possible ones."""
    rows, k = samples.shape
    if k > 32 or size**k > rows or not count_rows(samples, size, copies := np.zeros(size**k, np.int64)):
        return samples, np.ones(rows, np.int64)
    found = copies.nonzero()[0]
    return np.stack(np.unravel_index(found, (size,) * k), 1, dtype=samples.dtype), copies[found]


def heaviest_first(values: Floats) -> Positions:
    """Ties go to the lower index, as in `sample`. Mending them is several times quicker than a stable sort."""
    order = np.argsort(-values)
    falling = values[order]
    if (steps := falling[1:] < falling[:-1]).all():
        return order
    ranks = np.empty_like(order)
    ranks[order] = np.append(0, steps.cumsum())
    return stable_order(ranks)


def ladder_of(falling: Floats, law: Law) -> Ladder:
    """The ladder of sorted, unmasked values."""
    ladder = Ladder(*np.empty((3, len(falling))))
    fill_ladder(np.ascontiguousarray(falling) if law.is_logits else np.log(falling), law.temperature, ladder)
    return ladder


def count(
    picks: Picks, ladder: Ladder, ranks: range, contexts: Positions | None = None, cells: Positions | None = None
) -> Counts:
    """The draws at some ranks, as `[contexts, cells]`: one context and a cell for each place, unless given."""
    contexts = np.zeros_like(picks.copies) if contexts is None else contexts
    cells = np.arange(len(ladder.levels)) if cells is None else cells
    observed, expected = np.zeros((2, contexts.max() + 1, cells.max() + 1))
    scratch, totals = np.zeros((4, ranks.stop + 1)), map(np.zeros, observed.shape)
    rarest = tally(*picks, ladder, ranks[0], ranks[-1], contexts, cells, scratch, observed, expected, *totals)
    return Counts(observed, expected, rarest)
