"""How likely a given result of the race is."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import to_caller
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.probabilities import gradients
from gumbelmax.probabilities.batches import as_pairs, for_rows, is_recorded, recorded
from gumbelmax.probabilities.rows import checked_logits, log_probs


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
    return _log_probs(Distribution(weights, logits, temperature), ranking, ordered=True)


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
    return _log_probs(Distribution(weights, logits, temperature), subset, ordered=False)


def _log_probs(batch: Distribution, given: Any, ordered: bool) -> Any:
    draws, rows, each, shape, places, nanoseconds = as_pairs(batch, given, ordered)
    found = np.empty(len(rows))

    def work(start: int, stop: int) -> None:
        logits = checked_logits(batch, start // each, (stop - 1) // each + 1, BAD_VALUE | TOO_FEW)
        found[start:stop] = log_probs(logits, batch.law.temperature, rows[start:stop], each, draws[start:stop], ordered)

    for_rows(work, len(rows), batch.size // max(1, each) + 2 * draws.shape[1], nanoseconds)
    if places is not None:
        found[places] = found.copy()
    return to_caller(found.reshape(shape), batch.device)
