"""Probabilities for rows of float64 logits, on one thread. The public functions and policy evaluation share these."""

from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammainccinv, gammaln, loggamma

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.draws import Floats
from gumbelmax.kernels.chances import orders, outsiders, placement, sets
from gumbelmax.kernels.chances.counts import odds_series
from gumbelmax.kernels.chances.logits import fill_logits
from gumbelmax.kernels.chances.workspace import offsets_for
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.sampling.ordering import Positions

MAX_RANKS = 5000
_TOLERANCE = 1e-11  # for each of a rule's three errors: its step, and its two ends
_NO_WEIGHTS, _NO_MARKS = np.empty(0), np.empty((0, 0))


@lru_cache(maxsize=256)
def rule_for(shape: int) -> placement.Rule:
    """By Poisson summation, the trapezoid rule errs on a Gamma density by 2 |Γ(shape + 2πi / step)| / Γ(shape)."""
    frequency = brentq(lambda y: loggamma(shape + 1j * y).real - gammaln(shape) - np.log(_TOLERANCE / 2), 1e-3, 1e9)
    return placement.Rule(2 * np.pi / frequency, np.log(_TOLERANCE), np.log(gammainccinv(shape, _TOLERANCE)))


def padded_logits(batch: Distribution, start: int, stop: int, faults: int = BAD_VALUE) -> Floats | None:
    """Some rows as the kernels take them; None if their status has one of these faults."""
    logits = np.empty((stop - start, -(-batch.size // WIDTH) * WIDTH))
    return None if fill_logits(batch.tile(start, stop, 0, batch.size), batch.law, logits) & faults else logits


def checked_logits(batch: Distribution, start: int, stop: int, faults: int = BAD_VALUE) -> Floats:
    if (logits := padded_logits(batch, start, stop, faults)) is None:
        batch.refuse(1)
    return logits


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
    offsets, rule = offsets_for(logits.shape[1], k, marked), rule_for(k + marked)
    workspace = np.empty(offsets[-1])
    return placement.placements(
        logits, temperature, k, items, rank_weights, marks, rule, odds_series(), workspace, offsets, out
    )


def _scored(
    logits: Floats, temperature: float, rows: Positions, each: int, draws: Positions, ordered: bool, with_slopes: bool
) -> tuple[Floats, Floats, Floats]:
    """The draws' log-chances, their summaries, and the members' slopes or else the steps of rankings."""
    own, slopes, out = np.empty(draws.shape), np.empty(draws.shape), np.empty(len(rows))
    summaries = np.empty((len(rows), outsiders.COLUMNS))
    outsiders.set_aside(logits, temperature, rows, each, draws, own, summaries)
    if not ordered:
        step = rule_for(draws.shape[1] + 1 + with_slopes).step
        sets.log_probs(own, summaries, temperature, step, with_slopes, slopes, out)
    else:
        orders.to_steps(own, summaries, temperature, slopes, out)
        if with_slopes:
            orders.to_slopes(own, summaries, slopes)
    return out, summaries, slopes if with_slopes else own


def step_log_probs(logits: Floats, temperature: float, rows: Positions, rankings: Positions) -> Floats:
    """The log-chance of each draw given those before it; 0 for padding. `rows` are as in `outsiders.set_aside`."""
    if temperature:
        return _scored(logits, temperature, rows, 1, rankings, ordered=True, with_slopes=False)[2]
    first = frozen_order(logits, rankings.shape[1])[rows - rows[:1]]
    return np.where((rankings == first) | (rankings < 0), 0.0, -np.inf)


def log_probs(
    logits: Floats, temperature: float, rows: Positions, each: int, draws: Positions, ordered: bool
) -> Floats:
    """The log-chances of rankings, or of sets."""
    if temperature:
        return _scored(logits, temperature, rows, each, draws, ordered, with_slopes=False)[0]
    first = np.where(draws < 0, -1, frozen_order(logits, draws.shape[1])[rows - rows[:1]])
    return np.where((first == draws if ordered else np.sort(first) == np.sort(draws)).all(1), 0.0, -np.inf)


def log_prob_slopes(
    logits: Floats, temperature: float, rows: Positions, each: int, draws: Positions, ordered: bool, cotangents: Floats
) -> Floats:
    """The gradient of `cotangents @ log_probs(...)` in the tempered logits. Impossible draws add nothing."""
    found, summaries, slopes = _scored(logits, temperature, rows, each, draws, ordered, with_slopes=True)
    out, cotangents = np.zeros(logits.shape), np.where(found > -np.inf, cotangents, np.float64(0))
    outsiders.add_gradients(logits, temperature, rows, draws, summaries, slopes, cotangents, out)
    return out
