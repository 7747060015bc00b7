"""`evaluate_policy`, and its streaming form."""

import math
from collections.abc import Iterable
from functools import partial, reduce
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.indices import BadEntry, as_array, as_draws, as_rank_weights, require
from gumbelmax.arguments.options import as_temperature
from gumbelmax.policy.importance import importances, logits_in, logits_of_slates, unsupported_share
from gumbelmax.policy.report import PolicyReport, make_report
from gumbelmax.policy.sums import Sums
from gumbelmax.probabilities.rows import MAX_RANKS
from gumbelmax.threads import run_ahead

_CHUNK_NUMBERS = 2**18


class PolicyEvaluator:
    """`evaluate_policy` for a log that comes in chunks: `update` with each, `merge` any others, then `report`.

    Memory does not grow with the requests, only with the users if they are given. It can be pickled.
    """

    def __init__(
        self,
        *,
        rank_weights: ArrayLike | None = None,
        normalize: bool = False,
        cap: float | None = None,
        temperature: float = 1.0,
    ) -> None:
        self.rank_weights = None if rank_weights is None else as_rank_weights(rank_weights)
        if self.rank_weights is not None:
            require(self.rank_weights >= 0, "rank_weights", self.rank_weights, "it must not be negative")
        if cap is not None and not (isinstance(cap, Real) and cap > 0):
            raise ValueError(f"cap is {cap!r}; it must be a positive number")
        self.normalize, self.cap, self.temperature = bool(normalize), cap and float(cap), as_temperature(temperature)
        self._sums: Sums | None = None
        self._requests = 0  # given to `update`

    def update(
        self,
        slates: ArrayLike,
        rewards: ArrayLike,
        *,
        logging_logits: ArrayLike,
        target_logits: ArrayLike | None = None,
        target_slates: ArrayLike | None = None,
        users: Any = None,
    ) -> None:
        """Add some requests, given as to `evaluate_policy`. A chunk that is refused changes nothing."""
        if (target_logits is None) == (target_slates is None):
            raise TypeError("give either target_logits or target_slates")
        slates, rewards = as_array(slates, "slates", "iu", "-1"), as_array(rewards, "rewards", "biuf", "0")
        if slates.ndim != 2 or rewards.shape != slates.shape:
            raise ValueError(f"slates has shape {slates.shape} and rewards {rewards.shape}; both must be [requests, k]")
        requests, k = slates.shape
        if not requests:
            return
        if not 1 <= k <= MAX_RANKS:
            raise ValueError(f"slates have {k} ranks; they must have from 1 to {MAX_RANKS:,}")
        if self.rank_weights is not None and len(self.rank_weights) < k:
            raise ValueError(f"rank_weights has {len(self.rank_weights)} entries, but slates have {k} ranks")
        logging = _candidates(logging_logits, "logging_logits", requests, None)
        if target_slates is None:
            target: Any = _candidates(target_logits, "target_logits", requests, logging.size)
        else:
            target = as_draws(target_slates, "target_slates", logging.size)
            if target.shape[:-1] not in ((), (requests,)):
                raise ValueError(f"target_slates has shape {target.shape}; give one slate, or {requests}")
            target = np.broadcast_to(target, (requests, target.shape[-1]))
        labels = None
        if users is not None:
            from gumbelmax.streams.labels import one_for_each  # Arrow loads only for those who need it

            labels = one_for_each(users, "users", requests)

        def summed(start: int, stop: int) -> Sums:
            try:
                drawn = as_draws(slates[start:stop], "slates", logging.size)
                earned = np.where(drawn >= 0, rewards[start:stop], 0).astype(np.float64)
                require(np.isfinite(earned), "rewards", earned, "it must be finite; give 0 for no reward")
                logged = logits_in(logging, "logging_logits", start, stop)
                if target_slates is None:
                    wanted, temperature = logits_in(target, "target_logits", start, stop), self.temperature
                else:
                    wanted, temperature = logits_of_slates(target[start:stop], logged.shape[1]), 0.0
                with np.errstate(under="ignore", over="ignore"):
                    terms = importances(
                        drawn, earned, logged, wanted, temperature, self.rank_weights, self._requests + start
                    )
                    missed = unsupported_share(drawn, logged, wanted, temperature)
                    units = labels and labels.take(np.arange(start, stop))
                    return Sums.of(terms, earned, missed, self.cap or math.inf, self.normalize, units)
            except BadEntry as error:
                name = "target_slates" if error.name == "target_logits" and target_logits is None else error.name
                raise BadEntry(name, (error.index[0] + start, *error.index[1:]), error.fault) from None

        at_once = max(1, _CHUNK_NUMBERS // (logging.size + 2 * k * k))
        self._add(run_ahead(partial(summed, at, min(requests, at + at_once)) for at in range(0, requests, at_once)))
        self._requests += requests

    def merge(self, other: "PolicyEvaluator") -> Self:
        """Take in another's requests, and return this evaluator. A user who is in both stays one unit."""
        if not isinstance(other, PolicyEvaluator) or other is self:
            raise TypeError("other must be another PolicyEvaluator")
        for name in ("rank_weights", "normalize", "cap", "temperature"):
            if not np.array_equal(getattr(self, name), getattr(other, name)):
                raise ValueError(f"{name} is {getattr(self, name)} here and {getattr(other, name)} there")
        if other._sums is not None:
            self._add([other._sums])
        return self

    def report(self, confidence: float = 0.95) -> PolicyReport:
        """The estimates so far."""
        if not 0 < confidence < 1:
            raise ValueError(f"confidence is {confidence}; it must lie between 0 and 1")
        if self._sums is None:
            raise ValueError("the log has no requests")
        return make_report(self._sums, self.normalize, self.cap, confidence)

    def _add(self, parts: Iterable[Sums]) -> None:
        added = reduce(Sums.joined, parts)
        self._sums = added if self._sums is None else self._sums.joined(added)


def _candidates(logits: Any, name: str, requests: int, size: int | None) -> Distribution:
    try:
        batch = Distribution(None, logits)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    if batch.batch_shape not in ((), (requests,)) or batch.size != (size or batch.size) or not batch.size:
        shape = (*batch.batch_shape, batch.size)
        raise ValueError(f"{name} has shape {shape}; it must be [{requests}, {size or 'candidates'}], or one such row")
    return batch


def evaluate_policy(
    slates: ArrayLike,
    rewards: ArrayLike,
    *,
    logging_logits: ArrayLike,
    target_logits: ArrayLike | None = None,
    target_slates: ArrayLike | None = None,
    rank_weights: ArrayLike | None = None,
    users: Any = None,
    normalize: bool = False,
    cap: float | None = None,
    temperature: float = 1.0,
    confidence: float = 0.95,
) -> PolicyReport:
    """Estimate the reward that a target policy would earn for a request, from slates that another drew by the race.

    Parameters
    ----------
    slates, rewards
        `[requests, k]`: the candidates shown, best first, and what each earned. Pad short slates with -1; rewards
        there are ignored. The target is judged on slates of the same lengths.
    logging_logits
        `[requests, candidates]`: the logits that the slates were drawn from, after temperature and filters. -inf pads.
    target_logits, temperature
        The new policy's logits, and its temperature. Temperature 0 is a policy that sorts.
    target_slates
        Instead of logits, the slates that a deterministic policy would show.
    rank_weights
        How much each rank is looked at, at any scale. Adds the "exposure" estimator.
    users
        An id for each request. Users, not requests, are then the independent units of the standard errors.
    normalize
        Divide by the sum of the weights, which is slightly biased but steadier.
    cap
        Hold every weight to at most this, which is biased but steadier.

    Raises
    ------
    ValueError
        For a logged slate that the logging logits make impossible.

    Examples
    --------
    >>> import gumbelmax as gm
    >>> logits = np.zeros((5000, 4))
    >>> slates = gm.sample(logits=logits, k=2, seed=0)
    >>> report = evaluate_policy(slates, slates == 3, logging_logits=logits, target_slates=[3, 0])
    >>> round(report.logged_value, 1), round(report.estimates["item_rank"].value, 1)
    (0.5, 1.0)
    """
    evaluator = PolicyEvaluator(rank_weights=rank_weights, normalize=normalize, cap=cap, temperature=temperature)
    evaluator.update(
        slates,
        rewards,
        logging_logits=logging_logits,
        target_logits=target_logits,
        target_slates=target_slates,
        users=users,
    )
    return evaluator.report(confidence)
