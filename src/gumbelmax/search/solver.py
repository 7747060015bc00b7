"""What the ready solvers of perturb-and-MAP share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import device_of, to_caller
from gumbelmax.arguments.indices import BadEntry
from gumbelmax.arguments.reals import as_log_potentials
from gumbelmax.draws import Floats
from gumbelmax.sampling.ordering import Positions

BATCH = 2**16  # unary terms; a batch of this size stays in the cache between its noise and its solver
HUGE = 1e6  # beside a larger term, noise of scale 1 is rounded by over 1e-10


def as_unaries(value: ArrayLike) -> Floats:
    """Log-potentials `[..., labels]` that leave every variable a label."""
    unaries = as_log_potentials(value, "unaries")
    if unaries.ndim < 2 or not unaries.shape[-1]:
        raise ValueError(
            f"unaries has shape {unaries.shape}; it needs a row of labels for each variable: [..., labels]"
        )
    if unaries.min(initial=0) == -np.inf and (stuck := (unaries == -np.inf).all(-1)).any():
        raise BadEntry("unaries", tuple(np.argwhere(stuck)[0]), "is all -inf; each variable needs a label")
    return unaries


class Solver(ABC):
    """Finds a model's best state. It keeps nothing between calls, so threads may share it."""

    def __call__(self, unaries: ArrayLike) -> tuple[Any, Any]:
        """Return the best int64 state for these unary log-potentials, and its score. Leading axes are a batch."""
        checked = as_unaries(unaries)
        shape = self.variables_of(checked.shape)
        batch_shape, size = checked.shape[: -1 - len(shape)], int(np.prod(shape))
        rows = checked.reshape(-1, size * checked.shape[-1])
        states, scores = np.empty((len(rows), size), np.int64), np.empty(len(rows))
        for start in range(0, len(rows), height := max(1, BATCH // rows.shape[1])):
            part = slice(start, start + height)
            self.solve_rows(rows[part], states[part], scores[part])
        device = device_of(unaries)
        return to_caller(states.reshape(batch_shape + shape), device), to_caller(scores.reshape(batch_shape), device)

    @abstractmethod
    def variables_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one state, for unaries of this shape. Raise if they do not fit the model."""

    @abstractmethod
    def solve_rows(self, unaries: Floats, states: Positions, scores: Floats) -> None:
        """Fill in the best state and score for each flat row of checked unaries. All are in C order."""
