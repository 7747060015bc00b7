"""Pullbacks: from the gradient of a loss in a function's result, its cotangent, to those in the function's arguments.

Each takes the cotangent, the names of the arguments wanted, and arguments that the function has already accepted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gumbelmax.arguments.distribution import Distribution, readable
from gumbelmax.arguments.indices import as_items, as_rank_weights
from gumbelmax.draws import Floats
from gumbelmax.probabilities.batches import as_pairs, for_rows
from gumbelmax.probabilities.rows import MAX_RANKS, add_placements, checked_logits, integrate, log_prob_slopes

Gradients = dict[str, Floats]


def of_exposure(cotangent: Floats, wanted: set[str], rank_weights: Any, **given: Any) -> Gradients:
    batch, by_rank = _batch(**given), as_rank_weights(rank_weights)
    marks, ranks = cotangent.reshape(batch.rows, batch.size), min(len(by_rank), batch.size)

    def slopes(logits: Floats, part: slice) -> Floats:
        return _exposure_slopes(logits, batch.law.temperature, by_rank[:ranks], marks[part])

    gradients = _through_logits(batch, wanted, slopes, _nanoseconds(batch, ranks))
    if "rank_weights" in wanted:
        gradients["rank_weights"] = np.pad(_marked_placements(batch, marks, ranks), (0, len(by_rank) - ranks))
    return gradients


def of_inclusion(cotangent: Floats, wanted: set[str], k: int, **given: Any) -> Gradients:
    return of_exposure(cotangent, wanted, np.ones(min(k, cotangent.shape[-1])), **given)


def of_placement(cotangent: Floats, wanted: set[str], k: int, items: Any, **given: Any) -> Gradients:
    batch, count = _batch(**given), cotangent.shape[-2]
    chosen = np.arange(batch.size) if items is None else as_items(items, "items", batch.size)
    chosen = np.broadcast_to(chosen, cotangent.shape[:-1]).reshape(batch.rows, count)
    by_item, ranks = cotangent.reshape(batch.rows, count, k), min(k, batch.size)

    def slopes(logits: Floats, part: slice) -> Floats:
        total = np.zeros((len(logits), batch.size))
        for rank in np.flatnonzero(by_item[part, :, :ranks].any((0, 1))):  # each rank is an exposure
            marks = np.zeros((len(logits), batch.size + 1))  # the last column takes the -1s
            np.add.at(marks, (np.arange(len(logits))[:, None], chosen[part]), by_item[part, :, rank])
            total += _exposure_slopes(logits, batch.law.temperature, np.append(np.zeros(rank), 1), marks[:, :-1])
        return total

    return _through_logits(batch, wanted, slopes, ranks * _nanoseconds(batch, ranks) / 2)


def of_ranking(cotangent: Floats, wanted: set[str], ranking: Any, **given: Any) -> Gradients:
    return _of_outcomes(cotangent, wanted, _batch(**given), ranking, ordered=True)


def of_subset(cotangent: Floats, wanted: set[str], subset: Any, **given: Any) -> Gradients:
    return _of_outcomes(cotangent, wanted, _batch(**given), subset, ordered=False)


def _batch(weights: Any, logits: Any, temperature: Any, allow_short: bool = False) -> Distribution:
    return Distribution(weights, logits, temperature)


def _nanoseconds(batch: Distribution, ranks: int) -> float:
    return 8000 + 20 * batch.size + 400 * ranks**2


def _through_logits(
    batch: Distribution, wanted: set[str], slopes: Callable[[Floats, slice], Floats], nanoseconds: float
) -> Gradients:
    """Carry `slopes(logits, rows)`, the gradient in the tempered logits, back to the arguments."""
    gradient, by_row = np.zeros((batch.rows, batch.size)), np.zeros(batch.rows)
    temperature = batch.law.temperature

    def work(start: int, stop: int) -> None:
        logits, out = checked_logits(batch, start, stop), gradient[start:stop]
        tempered, logits = slopes(logits, slice(start, stop))[:, : batch.size], logits[:, : batch.size]
        unmasked = logits > -np.inf
        with np.errstate(over="ignore", invalid="ignore"):  # a loss may send back infinities
            np.divide(tempered, temperature, out=out, where=unmasked)
            if "temperature" in wanted:
                # A row's gradient sums to 0, so any origin will do. That of its steepest item cancels least.
                levels = np.where(unmasked, logits, 0)
                levels -= np.take_along_axis(levels, np.abs(out).argmax(1, keepdims=True), 1)
                by_row[start:stop] = np.sum(out * levels, 1, where=out != 0) / -temperature
            if not batch.law.is_logits:
                np.divide(out, readable(batch.tile(start, stop, 0, batch.size)), out=out, where=unmasked)

    if temperature and gradient.size and wanted & {batch.name, "temperature"}:  # at 0, results change only in jumps
        for_rows(work, batch.rows, batch.size, nanoseconds)
    return {batch.name: gradient, "temperature": by_row.sum(keepdims=True)}


def _exposure_slopes(logits: Floats, temperature: float, rank_weights: Floats, marks: Floats) -> Floats:
    """The gradient of `sum(marks * exposure)`.

    Raising a logit matters only where that item ties with another, whose rank it then takes. So item j's slope is the
    sum over i of `(marks[j] - marks[i]) * tie[i, j]`: the density of their tie, under the drop in rank weight there.
    """
    (rows, size), k = marks.shape, len(rank_weights)
    if k > MAX_RANKS:
        raise ValueError(f"a gradient for {k:,} ranks is over the limit of {MAX_RANKS:,}; pass tensor.detach()")
    sums, padded = np.zeros((2, rows, size)), np.zeros(logits.shape)
    items, drops = np.broadcast_to(np.arange(size), marks.shape), -np.diff(rank_weights, append=0.0)
    for weighed, out in enumerate(sums if k else ()):
        padded[:, :size] = marks if weighed else 1
        integrate(logits, temperature, k, items, drops, padded, out)
    with np.errstate(over="ignore", invalid="ignore"):
        return marks * sums[0] - sums[1]


def _marked_placements(batch: Distribution, marks: Floats, ranks: int) -> Floats:
    by_row = np.zeros((batch.rows, ranks))

    def work(start: int, stop: int) -> None:
        items = np.broadcast_to(np.arange(batch.size), marks[start:stop].shape)
        chances = np.zeros((stop - start, batch.size * ranks))
        add_placements(checked_logits(batch, start, stop), batch.law.temperature, ranks, items, chances)
        by_row[start:stop] = np.einsum("bi,bir->br", marks[start:stop], chances.reshape(*items.shape, ranks))

    if by_row.size:
        for_rows(work, batch.rows, batch.size * ranks, _nanoseconds(batch, ranks) / 4)
    return by_row.sum(0)


def _of_outcomes(cotangent: Floats, wanted: set[str], batch: Distribution, given: Any, *, ordered: bool) -> Gradients:
    draws, rows, each, _, places, nanoseconds = as_pairs(batch, given, ordered)
    cotangents = cotangent.ravel() if places is None else cotangent.ravel()[places]

    def slopes(logits: Floats, part: slice) -> Floats:
        pairs = slice(part.start * each, part.stop * each)
        return log_prob_slopes(
            logits, batch.law.temperature, rows[pairs], each, draws[pairs], ordered, cotangents[pairs]
        )

    return _through_logits(batch, wanted, slopes, 2 * each * nanoseconds)
