"""How likely a given result of the race is."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import to_caller
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.indices import as_draws
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.probabilities import gradients
from gumbelmax.probabilities.batches import for_rows, is_recorded, recorded
from gumbelmax.probabilities.rows import Floats, padded_logits, step_log_probs, subset_log_probs
from gumbelmax.sampling.ordering import Positions, stable_order


def ranking_log_prob(
    weights: ArrayLike | None = None, *, logits: ArrayLike | None = None, ranking: ArrayLike, temperature: float = 1.0
) -> Any:
    """Return the log-probability that the first draws are `ranking`, in that order.

    `ranking` holds distinct items along its last axis, best first. It may be partial, and padded at the end with -1.
    Its other axes broadcast against the distribution's. A ranking with a masked item gives -inf, and no gradient.

    Examples
    --------
    >>> ranking_log_prob(logits=[40, 0, 0], ranking=[0, 1, 2]).round(3)
    np.float64(-0.693)
    """
    if is_recorded(weights, logits, temperature):
        given = {"weights": weights, "logits": logits, "temperature": temperature}
        return recorded(ranking_log_prob, gradients.of_ranking, **given, ranking=ranking)
    batch = Distribution(weights, logits, temperature)
    return _log_probs(
        batch, as_draws(ranking, "ranking", batch.size), "ranking", lambda *a: step_log_probs(*a).sum(1), 30
    )


def subset_log_prob(
    weights: ArrayLike | None = None, *, logits: ArrayLike | None = None, subset: ArrayLike, temperature: float = 1.0
) -> Any:
    """Return the log-probability that the first draws are the items of `subset`, in any order.

    `subset` is laid out as the ranking of `ranking_log_prob`. The probability's relative error is at most 1e-9.

    Examples
    --------
    >>> np.exp(subset_log_prob([8, 1, 1], subset=[[0, 1], [1, 2]])).round(3)
    array([0.489, 0.022])
    """
    if is_recorded(weights, logits, temperature):
        given = {"weights": weights, "logits": logits, "temperature": temperature}
        return recorded(subset_log_prob, gradients.of_subset, **given, subset=subset)
    batch = Distribution(weights, logits, temperature)
    return _log_probs(batch, as_draws(subset, "subset", batch.size), "subset", subset_log_probs, 400)


def _log_probs(
    batch: Distribution,
    draws: Positions,
    name: str,
    compute: Callable[[Floats, float, Positions, Positions], Floats],
    nanoseconds_each: float,
) -> Any:
    try:
        shape = np.broadcast_shapes(batch.batch_shape, draws.shape[:-1])
    except ValueError:
        raise ValueError(f"{name} has shape {draws.shape}, which does not fit a batch of {batch.batch_shape}") from None
    rows = np.broadcast_to(np.arange(batch.rows).reshape(batch.batch_shape), shape).ravel()
    k = draws.shape[-1]
    draws, out = np.broadcast_to(draws, (*shape, k)).reshape(len(rows), k), np.empty(len(rows))
    by_row = stable_order(rows)

    def work(start: int, stop: int) -> int:
        pairs = by_row[start:stop]
        first = int(rows[pairs[0]])
        if (logits := padded_logits(batch, first, int(rows[pairs[-1]]) + 1)) is None:
            return BAD_VALUE
        out[pairs] = compute(logits, batch.law.temperature, rows[pairs] - first, np.ascontiguousarray(draws[pairs]))
        return 0 if logits.max(1, initial=-np.inf).min() > -np.inf else TOO_FEW

    if for_rows(work, len(rows), batch.size, 100 + batch.size + nanoseconds_each * k):
        batch.refuse(1)
    return to_caller(out.reshape(shape), batch.device)
