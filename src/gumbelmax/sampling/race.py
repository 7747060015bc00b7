"""`race`: the winners with their keys, for estimation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.draws import Draws, Total, summarise
from gumbelmax.kernels.totals import total_weights
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import exact_keys
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for


def race(
    weights: ArrayLike | None = None,
    k: int = 1,
    *,
    logits: ArrayLike | None = None,
    temperature: float = 1.0,
    axis: int = -1,
    seed: Seed = None,
    step: Step = 0,
) -> Draws:
    """Draw `k` items without replacement, as `sample` does, and return them with their keys and estimation weights.

    Its arguments mean what they do in `sample`, and `race(...).items` equals that result. The log-probabilities take
    a second pass over the input, so use `sample` when indices are enough.

    Examples
    --------
    >>> draws = race([8, 1, 1], k=3, seed=0)
    >>> np.sort(np.exp(draws.log_probs)).round(6)
    array([0.1, 0.1, 0.8])
    >>> float(draws.threshold), draws.estimation_weights
    (-inf, array([1., 1., 1.]))
    """
    batch, k = Distribution(weights, logits, temperature, axis), as_count(k, "k")
    streams = as_streams(seed, step, batch.batch_shape, batch.device)
    if k > batch.size and batch.rows:
        batch.refuse(k)
    winners = draw(batch, k + 1, streams, padded=True)  # one more, whose key is the threshold
    if k and (winners[:, k - 1] < 0).any():
        batch.refuse(k)
    found = np.flatnonzero(winners >= 0)
    rows, positions = found // (k + 1), winners.ravel()[found]
    keys = exact_keys(batch.take(rows, positions), batch.law, streams, rows, positions)
    if len(found) < winners.size:
        keys, present = np.full((3, winners.size), -np.inf), keys
        keys[:, found] = present
    summary = summarise(keys.reshape(3, *winners.shape), total_weight(batch), batch.law)
    return Draws(
        items=batch.per_draw(np.ascontiguousarray(winners[:, :k])),
        keys=batch.per_draw(summary.keys),
        log_probs=batch.per_draw(summary.log_probs),
        threshold=batch.per_row(summary.threshold),
        _log_inclusion=batch.per_draw(summary.log_inclusion),
        _axis=batch.axis,
    )


def total_weight(batch: Distribution) -> Total:
    """Each row's total tempered weight."""
    if not (batch.rows and batch.size and batch.law.temperature):
        return Total.of_nothing(batch.rows)
    threads = threads_for(batch.rows * (30 + 0.4 * batch.size))
    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place)
    pieces = {first: index for index, first in enumerate(sorted({tile.first for tile in tiles}))}
    totals: NDArray[np.float64] = np.empty((len(pieces), batch.rows, 2))

    def work(tile: Tile) -> None:
        total_weights(batch.tile(*tile), batch.law, totals[pieces[tile.first], tile.start : tile.stop])

    run_all(work, tiles, threads)
    return Total.combined([Total(*piece.T) for piece in totals], batch.law.temperature)
