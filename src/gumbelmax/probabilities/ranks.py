"""Where items land: inclusion, placement and exposure."""

import math
import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import to_caller
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.indices import as_items, as_rank_weights
from gumbelmax.arguments.options import as_count
from gumbelmax.draws import Floats
from gumbelmax.probabilities import gradients
from gumbelmax.probabilities.batches import for_rows, is_recorded, recorded
from gumbelmax.probabilities.rows import MAX_RANKS, add_placements, checked_logits
from gumbelmax.sampling.ordering import Positions

_LARGE_K = 200
_REMEDY = ", or pass allow_short=True to draw what there is"


def inclusion_probabilities(
    weights: ArrayLike | None = None,
    k: int = 1,
    *,
    logits: ArrayLike | None = None,
    temperature: float = 1.0,
    allow_short: bool = False,
) -> Any:
    """Return each item's chance of being among the first `k` drawn without replacement, in the input's shape.

    The chances sum to `k`. They are not proportional to the weights: no item can be drawn twice. The relative error
    is at most 1e-9, or 1e-6 for `k` above 200, for every chance above 1e-250.

    Items lie along the last axis. Pad ragged rows with weight 0 or logit -inf. A row with fewer than `k` unmasked
    items is an error, unless `allow_short`, when they are all included.

    Examples
    --------
    >>> inclusion_probabilities([8, 1, 1], 2).round(3)
    array([0.978, 0.511, 0.511])
    """
    if is_recorded(weights, logits, temperature):
        given = {"weights": weights, "logits": logits, "temperature": temperature, "allow_short": allow_short}
        return recorded(inclusion_probabilities, gradients.of_inclusion, **given, k=k)
    batch, k = Distribution(weights, logits, temperature), as_count(k, "k")
    ranks = _ranks(batch, k, allow_short)
    if ranks <= _LARGE_K or not batch.law.temperature:
        chances = _placements(batch, k, ranks, None, np.ones(ranks), allow_short)
        if ranks == batch.size or np.count_nonzero(chances) < chances.size:
            whole = (chances > 0).sum(1) <= k  # nothing can be left out
            chances[whole] = chances[whole] > 0
    else:
        chances = _large_inclusions(batch, k, allow_short)
    return batch.per_draw(np.minimum(chances, 1.0, out=chances))


def placement_probabilities(
    weights: ArrayLike | None = None,
    k: int = 1,
    *,
    logits: ArrayLike | None = None,
    items: ArrayLike | None = None,
    temperature: float = 1.0,
    allow_short: bool = False,
) -> Any:
    """Return each item's chance of landing at each of the first `k` <= 5,000 ranks: shape `[..., items, k]`.

    Each rank's chances sum to 1, and each item's to its inclusion probability. `items` picks the items to report,
    the same for all rows or `[..., m]` with some for each; -1 gives zeros. Accuracy, padding and `allow_short` are as
    in `inclusion_probabilities`, with 1e-9 at every `k`.

    Examples
    --------
    >>> placement_probabilities([8, 1, 1], 2, items=[0, 2]).round(3)
    array([[0.8  , 0.178],
           [0.1  , 0.411]])
    """
    if is_recorded(weights, logits, temperature):
        given = {"weights": weights, "logits": logits, "temperature": temperature, "allow_short": allow_short}
        return recorded(placement_probabilities, gradients.of_placement, **given, k=k, items=items)
    batch, k = Distribution(weights, logits, temperature), as_count(k, "k")
    chosen = None if items is None else as_items(items, "items", batch.size)
    if chosen is not None and chosen.shape[:-1] not in ((), batch.batch_shape):
        raise ValueError(f"items has shape {chosen.shape}; give one list, or one for each row of {batch.batch_shape}")
    shape = (*batch.batch_shape, batch.size if chosen is None else chosen.shape[-1], k)
    if 8 * math.prod(shape) > _memory() / 2:
        raise ValueError(
            f"the result would have shape {shape} and take {8 * math.prod(shape) / 1e9:,.1f} GB, over half of this"
            " machine's memory; ask for fewer with items=, or use inclusion_probabilities or exposure"
        )
    ranks = _ranks(batch, k, allow_short)
    chances = _placements(batch, k, ranks, chosen, None, allow_short).reshape(*shape[:-1], ranks)
    chances.clip(0.0, 1.0, out=chances)
    if ranks < k:
        chances = np.pad(chances, [(0, 0)] * (chances.ndim - 1) + [(0, k - ranks)])
    return to_caller(chances, batch.device)


def exposure(
    weights: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    rank_weights: ArrayLike,
    temperature: float = 1.0,
    allow_short: bool = False,
) -> Any:
    """Return each item's expected rank weight, in the input's shape; ranks past `rank_weights` count 0.

    It equals `placement_probabilities(...) @ rank_weights`, without forming that matrix. Tensors get exact gradients,
    so `(exposure(...) * relevance).sum()` trains a ranking policy with no sampling noise.

    Examples
    --------
    >>> exposure([8, 1, 1], rank_weights=[1, 0.5]).round(3)
    array([0.889, 0.306, 0.306])
    """
    if is_recorded(weights, logits, temperature, rank_weights):
        given = {"weights": weights, "logits": logits, "temperature": temperature, "allow_short": allow_short}
        return recorded(exposure, gradients.of_exposure, **given, rank_weights=rank_weights)
    batch, by_rank = Distribution(weights, logits, temperature), as_rank_weights(rank_weights)
    ranks = _ranks(batch, len(by_rank), allow_short)
    return batch.per_draw(_placements(batch, len(by_rank), ranks, None, by_rank[:ranks], allow_short))


@cache
def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):
        return 2.0**34


def _ranks(batch: Distribution, k: int, allow_short: bool) -> int:
    if k > batch.size and batch.rows and not allow_short:
        batch.refuse(k, _REMEDY)
    return min(k, batch.size)


def _placements(
    batch: Distribution, k: int, ranks: int, items: Positions | None, rank_weights: Floats | None, allow_short: bool
) -> Floats:
    if ranks > MAX_RANKS and (batch.law.temperature or rank_weights is None):
        raise ValueError(f"{ranks:,} ranks are over the limit of {MAX_RANKS:,}; inclusion_probabilities takes any k")
    wanted = (
        np.arange(batch.size)[None] if items is None else items.reshape(math.prod(items.shape[:-1]), items.shape[-1])
    )
    if len(wanted) != batch.rows:
        wanted = np.broadcast_to(wanted, (batch.rows, wanted.shape[1]))
    out = np.zeros((batch.rows, wanted.shape[1] * (ranks if rank_weights is None else 1)))
    weighting = () if rank_weights is None else (rank_weights,)

    def work(start: int, stop: int) -> None:
        logits, part = checked_logits(batch, start, stop), slice(start, stop)
        is_short = ranks and add_placements(logits, batch.law.temperature, ranks, wanted[part], out[part], *weighting)
        if is_short and not allow_short:
            batch.refuse(k, _REMEDY)

    for_rows(work, batch.rows, batch.size, 2000 + 5 * batch.size + 100 * ranks**2)
    return out


def _large_inclusions(batch: Distribution, k: int, allow_short: bool) -> Floats:
    from gumbelmax.probabilities import large_k  # SciPy's integrators are slow to import

    out = np.empty((batch.rows, batch.size))

    def work(start: int, stop: int) -> None:
        for row, target in zip(checked_logits(batch, start, stop)[:, : batch.size], out[start:stop], strict=True):
            if (unmasked := np.count_nonzero(row > -np.inf)) < k and not allow_short:
                batch.refuse(k, _REMEDY)
            target[:] = row > -np.inf if unmasked <= k else large_k.inclusion(row, batch.law.temperature, k)

    for_rows(work, batch.rows, batch.size, 1e7)
    return out
