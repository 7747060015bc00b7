"""Probabilities for rows of float64 logits, on one thread. The public functions and policy evaluation share these."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import gammainccinv, gammaln, loggamma

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.kernels.chances import orders, placement
from gumbelmax.kernels.chances.counts import odds_series
from gumbelmax.kernels.chances.logits import fill_logits
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.values import TOO_FEW, Law
from gumbelmax.sampling.ordering import Positions

Floats = NDArray[np.float64]

MAX_RANKS = 5000
_TOLERANCE = 1e-11  # for each of a rule's three errors: its step, and its two ends
_NO_WEIGHTS, _NO_MARKS = np.empty(0), np.empty((0, 0))


@lru_cache(maxsize=256)
def rule_for(shape: int) -> placement.Rule:
    """By Poisson summation, the trapezoid rule errs on a Gamma density by 2 |Γ(shape + 2πi / step)| / Γ(shape)."""
    frequency = brentq(lambda y: loggamma(shape + 1j * y).real - gammaln(shape) - np.log(_TOLERANCE / 2), 1e-3, 1e9)
    return placement.Rule(2 * np.pi / frequency, np.log(_TOLERANCE), np.log(gammainccinv(shape, _TOLERANCE)))


@lru_cache(maxsize=256)
def _offsets(padded_size: int, k: int, marked: bool) -> Positions:
    return np.cumsum([0, *placement.space_sizes(padded_size, k, marked)])


def padded_logits(batch: Distribution, start: int, stop: int) -> Floats | None:
    """Some rows as the kernels take them; None if they have a bad value."""
    logits = np.empty((stop - start, -(-batch.size // BLOCK) * BLOCK))
    return None if fill_logits(batch.tile(start, stop, 0, batch.size), batch.law, logits) else logits


def frozen_order(logits: Floats, k: int) -> Positions:
    """The first k at temperature 0, padded with -1."""
    order = np.argsort(-logits, axis=1, kind="stable")[:, :k]
    order[np.take_along_axis(logits, order, 1) == -np.inf] = -1
    return np.pad(order, ((0, 0), (0, k - order.shape[1])), constant_values=-1)


def add_placements(
    logits: Floats, temperature: float, k: int, items: Positions, out: Floats, rank_weights: Floats = _NO_WEIGHTS
) -> int:
    """Fill `out`, zeros of shape `[rows, items * k]`, or `[rows, items]` with `rank_weights`. Return a status."""
    if not temperature:
        order = frozen_order(logits, k)
        ranks = np.full((len(logits), logits.shape[1] + 1), k)
        np.put_along_axis(ranks, order, np.arange(k), 1)
        ranks[:, -1] = k  # where the -1s went
        ranks = np.take_along_axis(ranks, items, 1)
        chances = np.append(rank_weights, 0)[ranks] if len(rank_weights) else ranks[..., None] == np.arange(k)
        out[:] = chances.reshape(out.shape)
        return TOO_FEW if (order[:, -1] < 0).any() else 0
    return integrate(logits, temperature, k, items, rank_weights, _NO_MARKS, out)


def integrate(
    logits: Floats, temperature: float, k: int, items: Positions, rank_weights: Floats, marks: Floats, out: Floats
) -> int:
    """Run `placement.placements`, at a positive temperature."""
    marked = len(marks) > 0
    offsets, rule = _offsets(logits.shape[1], k, marked), rule_for(k + marked)
    workspace = np.empty(offsets[-1])
    return placement.placements(
        logits, temperature, k, items, rank_weights, marks, rule, odds_series(), workspace, offsets, out
    )


def step_log_probs(logits: Floats, temperature: float, rows: Positions, rankings: Positions) -> Floats:
    """The log-chance of each draw given those before it; 0 for padding."""
    if not temperature:
        return np.where((rankings == frozen_order(logits, rankings.shape[1])[rows]) | (rankings < 0), 0.0, -np.inf)
    steps = np.zeros(rankings.shape)
    orders.step_log_probs(logits, Law(True, temperature), rows, rankings, steps)
    return steps


def subset_log_probs(logits: Floats, temperature: float, rows: Positions, subsets: Positions) -> Any:
    k = subsets.shape[1]
    if not temperature:
        first = np.where(subsets < 0, -1, frozen_order(logits, k)[rows])
        return np.where((np.sort(first) == np.sort(subsets)).all(1), 0.0, -np.inf)
    out = np.empty(len(rows))
    orders.subset_log_probs(logits, Law(True, temperature), rows, subsets, rule_for(k + 1).step, np.empty(k), out)
    return out
