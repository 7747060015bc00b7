"""The importance weights of logged slates."""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.arguments.distribution import Distribution, describe_bad_value, first_bad_value, readable
from gumbelmax.arguments.indices import BadEntry, require
from gumbelmax.probabilities.rows import Floats, add_placements, padded_logits, step_log_probs
from gumbelmax.sampling.ordering import Positions

_LEAST_CHANCE = 1e-250  # probabilities are accurate down to this
_LARGEST_WEIGHT = 1e100  # keeps sums of squares finite; any estimate that meets it is flagged anyway


class Importance(NamedTuple):
    """One estimator's terms, each `[requests, parts]`. A part is a rank, or the whole slate.

    The estimate sums `weights * rewards`. If the logger can show all that the target can, `weights * units` has the
    same mean as `expected` in each part, or for exposure over all of them.
    """

    weights: Floats
    rewards: Floats
    units: Floats
    expected: Floats


def logits_in(batch: Distribution, name: str, start: int, stop: int) -> Floats:
    """Rows of padded logits. A single distribution serves every request."""
    first, last = (start, stop) if batch.batch_shape else (0, 1)
    logits = padded_logits(batch, first, last)
    if logits is None:
        numbers = readable(batch.tile(first, last, 0, batch.size))
        index = first_bad_value(numbers, True) or (0, 0)
        raise BadEntry(name, index, describe_bad_value(numbers[index], True))
    return logits if batch.batch_shape else logits.repeat(stop - start, axis=0)


def logits_of_slates(slates: Positions, width: int) -> Floats:
    """Logits that give these slates at temperature 0."""
    logits = np.full((len(slates), width + 1), -np.inf)
    np.put_along_axis(logits, slates, -np.arange(slates.shape[1], dtype=float), 1)
    return np.ascontiguousarray(logits[:, :width])


def _placements(logits: Floats, temperature: float, items: Positions, k: int) -> Floats:
    chances = np.zeros((len(items), items.shape[1] * k))
    add_placements(logits, temperature, k, items, chances)
    return chances.reshape(len(items), -1, k)


def _ratio(target: Floats, logging: Floats, counted: Any) -> Floats:
    ratio = np.divide(target, logging, out=np.zeros_like(target), where=counted)
    return np.clip(ratio, 0, _LARGEST_WEIGHT, out=ratio)


def importances(
    slates: Positions, rewards: Floats, logging: Floats, target: Floats, temperature: float, rank_weights: Floats | None
) -> tuple[dict[str, Importance], float]:
    """Each estimator's terms, and the sum over requests of the share of the target's slots that the logger cannot fill.

    The target fills as many slots as the logged slate has, or as many as it has unmasked items.
    """
    (requests, k), shown = slates.shape, slates >= 0
    rows, lengths = np.arange(requests), shown.sum(1)
    filled = shown & (np.arange(k) < np.count_nonzero(target > -np.inf, axis=1)[:, None])
    slots = filled.astype(float)

    logged_steps = step_log_probs(logging, 1.0, rows, slates)
    impossible = "logging_logits give that item no chance there; log the logits that the slate was drawn from"
    require(logged_steps > np.log(_LEAST_CHANCE), "slates", slates, impossible)
    log_ratios = np.where(filled, step_log_probs(target, temperature, rows, slates) - logged_steps, 0.0)
    prefixes = np.exp(np.minimum(log_ratios.cumsum(1), np.log(_LARGEST_WEIGHT)))

    logged, wanted = _placements(logging, 1.0, slates, k), _placements(target, temperature, slates, k)
    logged_here, wanted_here = logged.diagonal(0, 1, 2), wanted.diagonal(0, 1, 2)
    require(~shown | (logged_here > _LEAST_CHANCE), "slates", slates, impossible)
    ones = np.ones((requests, 1))
    terms = {
        "slate": Importance(prefixes[:, -1:], (rewards * slots).sum(1, keepdims=True), ones, ones),
        "prefix": Importance(prefixes * slots, rewards, slots, slots),
        "item_rank": Importance(_ratio(wanted_here, logged_here, filled), rewards, slots, slots),
    }
    if rank_weights is not None:
        seen = shown * rank_weights[:k]
        require((rewards == 0) | (seen > 0), "rewards", rewards, "rank_weights say that nobody looks at that rank")
        logged_exposure, wanted_exposure = (np.einsum("mir,mr->mi", chances, seen) for chances in (logged, wanted))
        terms["exposure"] = Importance(_ratio(wanted_exposure, logged_exposure, seen > 0), rewards, seen, seen * slots)

    unreachable, missed = (logging == -np.inf) & (target > -np.inf), 0.0
    affected = unreachable.any(1)
    for length in np.unique(lengths[affected & (lengths > 0)]).tolist():
        some = affected & (lengths == length)
        items = np.where(unreachable[some], np.arange(target.shape[1]), -1)
        included = np.zeros(items.shape)
        add_placements(target[some], temperature, length, items, included, np.ones(length))
        missed += float((included.sum(1) / slots[some].sum(1)).sum())
    return terms, missed
