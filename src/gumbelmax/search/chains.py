"""`ChainSolver`: the best state of a chain."""

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.reals import as_log_potentials
from gumbelmax.draws import Floats
from gumbelmax.kernels.search.viterbi import best_chains
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.solver import HUGE, Solver


class ChainSolver(Solver):
    """A solver for `perturb_and_map` that finds the best state of a chain, by the Viterbi algorithm.

    A state `x` scores `sum(unaries[i, x[i]]) + sum(pairwise[i, x[i], x[i + 1]])`. Call the solver on unaries
    `[..., length, labels]` for the best states and their scores.

    Parameters
    ----------
    pairwise
        Log-potentials `[length - 1, labels, labels]`, or one table `[labels, labels]` for every link. -inf forbids
        a pair.

    Examples
    --------
    >>> solve = ChainSolver([[1.0, 0.0], [0.0, 1.0]])
    >>> solve([[3.0, 0.0], [0.0, 0.5], [3.0, 0.0]])
    (array([0, 0, 0]), np.float64(8.0))
    """

    def __init__(self, pairwise: ArrayLike) -> None:
        tables = as_log_potentials(pairwise, "pairwise")
        if tables.ndim not in (2, 3) or tables.shape[-1] != tables.shape[-2]:
            raise ValueError(
                f"pairwise has shape {tables.shape}; it must be [labels, labels] or [length - 1, labels, labels]"
            )
        # A huge entry would round the unaries away, so its table is shifted to 0. All states lose the same.
        tops = tables.max((-2, -1), keepdims=True, initial=-np.inf)
        self._shifts = np.where((np.abs(tops) > HUGE) & (tops > -np.inf), tops, 0)
        self._shape, self._tables = tables.shape, np.append(tables - self._shifts, np.zeros(WIDTH))

    def variables_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        length = self._shape[0] + 1 if len(self._shape) == 3 else max(1, shape[-2])
        if shape[-2:] != (length, self._shape[-1]):
            raise ValueError(f"unaries has shape {shape}; pairwise {self._shape} needs ({length}, {self._shape[-1]})")
        return (length,)

    def solve_rows(self, unaries: Floats, states: Positions, scores: Floats) -> None:
        stride = self._shape[-1] ** 2 if len(self._shape) == 3 else 0
        best_chains(unaries, self._tables, stride, np.empty(unaries.shape[1] + WIDTH), states, scores)
        scores += self._shifts.sum() * (1 if stride else states.shape[1] - 1)
        if not np.isfinite(scores).all():
            raise ValueError("no state has a finite score: unaries and pairwise forbid them all, or overflow")
