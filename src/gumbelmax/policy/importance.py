"""The importance weights of logged slates."""

from typing import Any, NamedTuple

import numpy as np

from gumbelmax.arguments.distribution import Distribution, describe_bad_value, first_bad_value, readable
from gumbelmax.arguments.indices import BadEntry, require
from gumbelmax.arguments.seeds import shard_streams
from gumbelmax.draws import Floats
from gumbelmax.probabilities.rows import add_placements, padded_logits, step_log_probs
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import Positions

_LEAST_CHANCE = 1e-250  # probabilities are accurate down to this
_HOPELESS = 100.0  # an item this far below all that were shown is masked in effect, as by a logit of -1e9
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
    rehearsed: Floats  # the weights of slates drawn from the target; 0 where it fills no slot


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
    ratio = np.divide(target, np.maximum(logging, _LEAST_CHANCE), out=np.zeros_like(target), where=counted)
    return np.clip(ratio, 0, _LARGEST_WEIGHT, out=ratio)


def _ratios(
    slates: Positions, steps: Floats, logged: Floats, wanted: Floats, filled: Any, seen: Floats | None
) -> dict[str, Floats]:
    """Each estimator's weights for some slates, from their steps' log-ratios and their items' placements."""
    prefixes = np.exp(np.minimum(np.where(filled, steps, 0.0).cumsum(1), np.log(_LARGEST_WEIGHT)))
    weights = {
        "slate": prefixes[:, -1:],
        "prefix": prefixes * filled,
        "item_rank": _ratio(wanted.diagonal(0, 1, 2), logged.diagonal(0, 1, 2), filled),
    }
    if seen is not None:
        logged_exposure, wanted_exposure = (np.einsum("mir,mr->mi", chances, seen) for chances in (logged, wanted))
        weights["exposure"] = _ratio(wanted_exposure, logged_exposure, (seen > 0) & (slates >= 0))
    return weights


def importances(
    slates: Positions,
    rewards: Floats,
    logging: Floats,
    target: Floats,
    temperature: float,
    rank_weights: Floats | None,
    first_request: int,
) -> dict[str, Importance]:
    """Each estimator's terms. The target fills as many slots as the logged slate has, or as many as it has items."""
    (requests, k), shown = slates.shape, slates >= 0
    rows = np.arange(requests)
    filled = shown & (np.arange(k) < np.count_nonzero(target > -np.inf, axis=1)[:, None])
    if (empty := np.flatnonzero(shown[:, 0] & ~filled[:, 0])).size:
        raise BadEntry("target_logits", (empty[0],), "has nothing to show; score at least one candidate")
    seen = None if rank_weights is None else shown * rank_weights[:k]
    if seen is not None:
        require((rewards == 0) | (seen > 0), "rewards", rewards, "rank_weights say that nobody looks at that rank")

    # The log cannot tell of large weights that it happened to miss. Slates drawn from the target can.
    noise = shard_streams(0, 2**32 - 1, first_request % 2**31)._replace(row_stride=1)
    rehearsed = np.where(filled, draw(Distribution(None, target, temperature), k, noise, padded=True), -1)
    both = np.concatenate((slates, rehearsed), 1)
    logged, wanted = _placements(logging, 1.0, both, k), _placements(target, temperature, both, k)
    logged_steps, rehearsed_steps = (step_log_probs(logging, 1.0, rows, some) for some in (slates, rehearsed))
    possible = (logged_steps > np.log(_LEAST_CHANCE)) & (~shown | (logged.diagonal(0, 1, 2) > _LEAST_CHANCE))
    impossible = "logging_logits give that item no chance there; log the logits that the slate was drawn from"
    require(possible, "slates", slates, impossible)
    met, foreseen = (
        _ratios(
            some,
            step_log_probs(target, temperature, rows, some) - steps,
            logged[:, part],
            wanted[:, part],
            filled,
            seen,
        )
        for some, steps, part in ((slates, logged_steps, slice(k)), (rehearsed, rehearsed_steps, slice(k, None)))
    )

    ones, slots = np.ones((requests, 1)), filled.astype(float)
    parts = {
        "slate": ((rewards * slots).sum(1, keepdims=True), ones, ones),
        "prefix": (rewards, slots, slots),
        "item_rank": (rewards, slots, slots),
        **({} if seen is None else {"exposure": (rewards, seen, seen * slots)}),
    }
    return {name: Importance(met[name], *rest, foreseen[name]) for name, rest in parts.items()}


def unsupported_share(slates: Positions, logging: Floats, target: Floats, temperature: float) -> float:
    """The sum over requests of the share of the target's slots that go to items which the logger could never show."""
    least_shown = np.take_along_axis(logging, slates, 1).min(1, where=slates >= 0, initial=np.inf, keepdims=True)
    unreachable = (logging < least_shown - _HOPELESS) & (target > -np.inf)
    lengths, affected, total = (slates >= 0).sum(1), unreachable.any(1), 0.0
    for length in np.unique(lengths[affected & (lengths > 0)]).tolist():
        some = affected & (lengths == length)
        items = np.where(unreachable[some], np.arange(target.shape[1]), -1)
        included = np.zeros(items.shape)
        add_placements(target[some], temperature, length, items, included, np.ones(length))
        total += float((included.sum(1) / np.minimum(length, (target[some] > -np.inf).sum(1))).sum())
    return total
