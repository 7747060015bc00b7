"""`CutSolver`: the best state of binary variables that prefer to agree."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax._loading import LOADING
from gumbelmax.arguments.indices import as_array, require
from gumbelmax.arguments.options import as_counts
from gumbelmax.arguments.reals import as_reals
from gumbelmax.draws import Floats
from gumbelmax.kernels.search.graphs import OPEN, Graph, fill_graph, gather_open, score_states, settle
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.perturbation.solver import Solver

MAX_PARTS = 2**27  # variables and edges; each round of a flow must gain some bits
MAX_COUPLING = 1e290  # sums of them stay finite


class CutSolver(Solver):
    """A solver for `perturb_and_map` that finds the best state of an attractive binary graph, by a minimum cut.

    A state `x` scores `sum(unaries[i, x[i]])`, less the coupling of every edge whose ends differ. Call the solver on
    unaries `[..., *shape, 2]` for the best states and their scores. The state is the exact best, however large, small
    or widely spread the numbers. Of several best states it is the one with the fewest ones. Needs the extra `cuts`.

    Parameters
    ----------
    shape
        The number of variables, or their shape.
    edges
        Pairs of variables `[count, 2]`, numbered in C order. A repeated edge counts each time.
    couplings
        One for each edge or one for all, from 0 to 1e290.

    Examples
    --------
    >>> solve = CutSolver(3, [(0, 1), (1, 2)], 1.0)
    >>> solve([[0.0, 3.0], [0.5, 0.0], [0.0, 3.0]])
    (array([1, 1, 1]), np.float64(6.0))
    """

    def __init__(self, shape: int | tuple[int, ...], edges: ArrayLike, couplings: ArrayLike) -> None:
        with LOADING:
            from gumbelmax.search.perturbation.flows import proven_labels  # needs the extra

        self._proven_labels, self._shape = proven_labels, _as_variables(shape)
        size, pairs = math.prod(self._shape), as_array(edges, "edges", "iu")
        if pairs.size and pairs.shape[1:] != (2,):
            raise ValueError(f"edges has shape {pairs.shape}; it must list pairs of variables: [count, 2]")
        _require_small(size + len(pairs))
        require((pairs >= 0) & (pairs < size), "edges", pairs, f"variables are numbered from 0 to {size - 1}")
        pairs, strengths = pairs.astype(np.int64, order="C").reshape(-1, 2), as_reals(couplings, "couplings")
        if strengths.shape not in ((), (len(pairs),)):
            raise ValueError(f"couplings has shape {strengths.shape}; give one number, or one for each of the edges")
        strengths = np.atleast_1d(strengths)
        remedy = f"a cut needs couplings from 0 to {MAX_COUPLING}, so that neighbours prefer to agree"
        require((strengths >= 0) & (strengths <= MAX_COUPLING), "couplings", strengths, remedy)
        # A loop never has ends that differ.
        self._ends, self._couplings = pairs.ravel(), np.where(pairs[:, 0] != pairs[:, 1], strengths, 0.0)
        arcs = len(self._ends)
        self._graph = Graph(np.zeros(size + 1, np.int64), np.empty(arcs, np.int64), np.empty(arcs), np.zeros(size))
        fill_graph(self._ends, self._couplings, self._graph)

    @classmethod
    def grid(cls, shape: int | tuple[int, ...], coupling: float) -> Self:
        """The solver for an image or volume, in which each variable is joined to its neighbours along every axis.

        Examples
        --------
        >>> unaries = np.zeros((3, 3, 2))
        >>> unaries[..., 1] = [[2, 2, -3], [2, -1, -3], [2, 2, -3]]
        >>> CutSolver.grid((3, 3), 0.8)(unaries)[0]
        array([[1, 1, 0],
               [1, 1, 0],
               [1, 1, 0]])
        """
        shape = _as_variables(shape)
        _require_small(math.prod(shape) + sum(math.prod(shape) // length * (length - 1) for length in shape))
        if np.ndim(coupling):
            raise ValueError("coupling must be one number; for one on each edge, list the edges for CutSolver itself")
        numbers = np.arange(math.prod(shape)).reshape(shape)
        before = [numbers[(slice(None),) * axis + (slice(-1),)].ravel() for axis in range(len(shape))]
        after = [numbers[(slice(None),) * axis + (slice(1, None),)].ravel() for axis in range(len(shape))]
        return cls(shape, np.stack([np.concatenate(before), np.concatenate(after)], 1), coupling)

    def variables_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if shape[-1 - len(self._shape) :] != (*self._shape, 2):
            raise ValueError(f"unaries has shape {shape}; the graph needs {(*self._shape, 2)}")
        return self._shape

    def solve_rows(self, unaries: Floats, states: Positions, scores: Floats) -> None:
        size, labels = states.shape[1], states.reshape(-1)
        settle(unaries, self._graph, np.empty(2 * size), np.empty(size + 1, np.int64), states)
        nodes = np.flatnonzero(labels == OPEN)
        while len(nodes):
            labels[nodes] = self._cut(unaries.reshape(-1, 2).take(nodes, 0), nodes, labels)
            nodes = nodes[labels[nodes] == OPEN]
        score_states(unaries, self._ends, self._couplings, states, scores)

    def _cut(self, unaries: Floats, nodes: Positions, labels: Positions) -> Positions:
        """Label most of the open nodes. The samples of a batch make one network, with no edge between them."""
        starts, own = self._graph.starts, nodes % len(self._graph.reach)
        arcs = int((starts[own + 1] - starts[own]).sum())
        tails, pulled, couplings, pulls = np.empty(arcs, np.int64), np.empty(arcs, np.int64), *np.empty((2, arcs))
        edges, count = gather_open(nodes, self._graph, labels, np.empty_like(labels), tails, couplings, pulled, pulls)
        # Each difference of unaries goes in whole, as its rounded value and the error (Knuth's two-sum).
        zeros, ones = unaries.T
        fields = ones - zeros
        absorbed = fields - ones
        errors = (ones - (fields - absorbed)) - (zeros + absorbed)
        numbers = np.arange(len(nodes))
        pulled, pulls = (
            np.concatenate([numbers, numbers, pulled[:count]]),
            np.concatenate([fields, errors, pulls[:count]]),
        )
        return self._proven_labels(len(nodes), tails[: 2 * edges], couplings[:edges], pulled, pulls)


def _as_variables(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    checked = as_counts(shape, "shape")
    if not checked or 0 in checked:
        raise ValueError(f"shape is {shape}; a graph needs at least one variable")
    return checked


def _require_small(parts: int) -> None:
    if parts > MAX_PARTS:
        raise ValueError(f"the graph has {parts} variables and edges; the limit is 2**27")
