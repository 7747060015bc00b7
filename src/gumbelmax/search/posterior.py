"""`posterior_noise`: the noise behind an observed winner."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import to_caller, to_numpy
from gumbelmax.arguments.distribution import Distribution, readable
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.reals import as_positive_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams, streams_from
from gumbelmax.kernels.search.posterior import fill_posterior, fill_short_posterior
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

_SHORT = 64  # items; with a row in each lane, rows of 4 are 4.8x as fast, and rows of 48 still 1.5x


def posterior_noise(
    logits: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    temperature: float = 1.0,
    seed: Seed = None,
    step: Step = 0,
) -> Any:
    """Draw a race's Gumbel noise, given that item `observed` won it.

    `argmax(logits / temperature + noise)` is `observed`. Add the same noise to other logits for a counterfactual: what
    would have won under those. A masked item's noise is fresh, since the outcome says nothing about it.

    Parameters
    ----------
    logits
        `[..., n]`; -inf masks an item. Or give `weights=`.
    observed
        The index of each row's winner. Leading axes beyond those of the rows give many draws for each row.

    Returns
    -------
    float64 noise `[..., n]`: a tensor for a tensor, and otherwise a NumPy array.

    Examples
    --------
    >>> before, after = np.log([0.5, 0.3, 0.2]), np.log([0.2, 0.3, 0.5])
    >>> noise = posterior_noise(before, np.full(100_000, 0), seed=0)
    >>> bool(((before + noise).argmax(-1) == 0).all())
    True
    >>> float(np.mean((after + noise).argmax(-1) == 0).round(1))
    0.4
    """
    batch = Distribution(weights, logits, as_positive_temperature(temperature, "the noise plays no part"))
    if batch.rows and not batch.size:
        batch.refuse(1)
    if observed is None or ((winners := to_numpy(observed)).size and winners.dtype.kind not in "iu"):
        raise TypeError("observed must be the integer index of each row's winner")
    shape, sources = batch.batch_shape, np.arange(batch.rows)
    if winners.shape != shape:
        sources, winners = _paired(sources.reshape(shape), winners)
        shape, sources = winners.shape, sources.flatten()
    winners = winners.reshape(shape or 1)
    values, flat = batch.tile(0, batch.rows, 0, batch.size), winners.astype(np.int64).ravel()
    if flat.view(np.uint64).max(initial=0) >= (batch.size or 1):  # negative ones wrap around
        require((winners >= 0) & (winners < batch.size), "observed", winners, f"items run from 0 to {batch.size - 1}")
    streams, noise = as_streams(seed, step, shape, batch.device), np.empty((len(flat), batch.size))
    fill = fill_short_posterior if batch.size <= _SHORT else fill_posterior

    def work(tile: Tile) -> bool:
        rows, own = slice(tile.start, tile.stop), streams_from(streams, tile.start, tile.stop)
        return fill(values, batch.law, sources[rows], flat[rows], own, noise[rows])

    threads = threads_for(len(flat) * (5 + 3 * batch.size))
    if not all(run_all(work, cut(len(flat), batch.size, threads, whole_rows=True), threads)):
        masked = readable(values[sources, flat]) == batch.law.masked
        require(~masked.reshape(winners.shape), "observed", winners, "that item is masked, so it cannot have won")
        batch.refuse(1)
    return to_caller(noise.reshape(*shape, batch.size), batch.device)


def _paired(rows: Positions, winners: Positions) -> tuple[Positions, ...]:
    """Broadcast one to the other. Stretching both, as a column would, pairs each row with every other's winner."""
    with suppress(ValueError):
        if np.broadcast_shapes(rows.shape, winners.shape) in (rows.shape, winners.shape):
            return np.broadcast_arrays(rows, winners)
    raise ValueError(f"observed has shape {winners.shape}; give one index for each row: shape {rows.shape}")
