"""`perturb_and_map`: approximate samples of a structured model, from its solver."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import device_of, to_caller, to_numpy
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import as_count, require_callable
from gumbelmax.arguments.reals import as_positive_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.draws import Floats
from gumbelmax.kernels.search.noise import fill_perturbed
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.perturbation.solver import BATCH, HUGE, Solver, as_unaries
from gumbelmax.threads import run_all, threads_for


@dataclass(frozen=True, eq=False)
class PerturbedStates:
    """Approximate samples of a model, and an upper bound on its log Z. Both are exact if no variables are coupled.

    Attributes
    ----------
    states
        The best state under each perturbation: int64 labels `[size, ...]`.
    scores
        Their perturbed scores over the temperature, `[size]`.
    log_partition_bound
        The mean score, less the noise's mean. Its expectation is at least log Z, if the solver is exact. One estimate
        can fall below by a few standard errors.
    standard_error
        Of that mean; infinite for a single state.
    """

    states: Any
    scores: Any
    log_partition_bound: float
    standard_error: float


def perturb_and_map(
    unaries: ArrayLike,
    solve: Callable[[Any], tuple[Any, Any]],
    size: int,
    *,
    batched: bool = False,
    temperature: float = 1.0,
    seed: Seed = None,
    step: Step = 0,
) -> PerturbedStates:
    """Draw *approximate* samples of a discrete model, by adding Gumbel noise to its unary terms and maximising.

    The model gives a state a chance in proportion to `exp(score / temperature)`. Exact samples would need noise for
    every state, not just for every label of each variable. For a given seed, a larger `size` extends a smaller one.

    Parameters
    ----------
    unaries
        Log-potentials `[..., labels]`, with a row for each variable; -inf forbids a label.
    solve
        Takes perturbed unaries of that shape, and returns `(state, score)`: the labels `[...]` that maximise the sum of
        those unaries and the model's other terms, and that maximum. `ChainSolver` and `CutSolver` are ready ones.
    batched
        Give `solve` many at once, `[m, ..., labels]`, and expect `m` states and scores. The ready solvers always get
        batches, on several threads.

    Examples
    --------
    >>> def independent(unaries):
    ...     return unaries.argmax(-1), unaries.max(-1).sum()
    >>> result = perturb_and_map(np.log([[3.0, 7.0], [4.0, 1.0]]), independent, 10_000, seed=0)
    >>> result.states.mean(0).round(1)
    array([0.7, 0.2])
    >>> bool(abs(result.log_partition_bound - np.log(10 * 5)) < 4 * result.standard_error)
    True
    """
    require_callable(solve=solve)
    checked, device, size = as_unaries(unaries), device_of(unaries), as_count(size, "size")
    temperature = as_positive_temperature(temperature, "there is nothing to draw (for the best state, call solve)")
    shape, terms = checked.shape[:-1], checked.size
    if not (size and terms):
        raise ValueError(f"size is {size} and unaries has shape {checked.shape}; a bound needs a state and a variable")
    if isinstance(solve, Solver) and solve.variables_of(checked.shape) != shape:
        raise ValueError(f"unaries has shape {checked.shape}; give those of one model, not a batch")
    streams = as_streams(seed, step, (), device)
    states, scores = np.empty((size, math.prod(shape)), np.int64), np.empty(size)

    checked, offset = _centred(checked, temperature)
    # Each sample's noise follows on from the last one's. It comes in pairs, so a batch may start one term early.
    height = min(size, max(1, BATCH // terms))
    repeated = np.zeros(1 + height * terms + 2 * WIDTH)
    repeated[1 : -2 * WIDTH].reshape(height, terms)[:] = checked.ravel()

    def work(start: int) -> None:
        rows, early = slice(start, min(start + height, size)), start * terms % 2
        count = early + (rows.stop - start) * terms
        noisy = np.empty(count + -count % (2 * WIDTH))
        fill_perturbed(repeated[1 - early :], temperature, streams, start * terms - early, noisy)
        if isinstance(solve, Solver):
            solve.solve_rows(noisy[early:count].reshape(-1, terms), states[rows], scores[rows])
        else:
            given = to_caller(noisy[early:count].reshape(-1, *checked.shape), device)
            _ask(solve, given, batched, states[rows].reshape(-1, *shape), scores[rows])

    # A caller's solver may not be safe on threads.
    run_all(work, range(0, size, height), threads_for(5 * size * terms) if isinstance(solve, Solver) else 1)
    require(np.isfinite(scores), "the solver's scores", scores, "the best state must have a finite score")
    spread = float((scores / temperature).std(ddof=1)) if size > 1 else math.inf
    scores = (scores + offset) / temperature
    return PerturbedStates(
        to_caller(states.reshape(size, *shape), device),
        to_caller(scores, device),
        float(scores.mean()) - math.prod(shape) * np.euler_gamma,
        spread / math.sqrt(size),
    )


def _centred(unaries: Floats, temperature: float) -> tuple[Floats, float]:
    """Shift to 0 the rows so large that they would round the noise. Every state's score falls by the same amount."""
    limit = HUGE * temperature
    if -limit <= unaries.min() and unaries.max() <= limit:
        return unaries, 0.0
    tops = unaries.max(-1, keepdims=True)
    tops[np.abs(tops) <= limit] = 0
    return unaries - tops, float(tops.sum())


def _ask(solve: Any, unaries: Any, batched: bool, states: Positions, scores: Floats) -> None:
    """Fill in the answers of a caller's solver."""
    shape, labels = states.shape if batched else states.shape[1:], unaries.shape[-1]
    for row, problem in [(slice(None), unaries)] if batched else enumerate(unaries):
        answer = solve(problem)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise TypeError(
                f"solve returned a {type(answer).__name__}; it must return the pair (state, score). The bound needs the"
                " score: the sum of the state's perturbed unaries and the model's other terms"
            )
        state, score = answer
        if type(state) is not np.ndarray:
            state = to_numpy(state)
        whole = state.dtype.kind in "iub" or (state.dtype.kind == "f" and np.isin(state, range(labels)).all())
        if state.shape != shape or not whole:
            raise ValueError(
                f"solve returned a state of {state.dtype} {state.shape}; the first of the pair (state, score) must be"
                f" integer labels of shape {shape}"
            )
        if batched or not isinstance(score, float):
            score, wanted = to_numpy(score), scores[row].shape
            if score.shape != wanted or score.dtype.kind not in "iuf":
                raise ValueError(f"solve returned a score of {score.dtype} {score.shape}; it must be real, {wanted}")
        states[row], scores[row] = state, score
    if states.view(np.uint64).max() >= labels:
        bad = states[(states < 0) | (states >= labels)][0]
        raise ValueError(f"solve returned the label {bad}; labels run from 0 to {labels - 1}")
