"""`race`: the winners with their keys, for estimation."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.containers import is_tensor, library_of
from gumbelmax.arguments.devices import is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.draws import Draws, Total, summarise
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.totals import total_weights
from gumbelmax.kernels.values import Law
from gumbelmax.sampling import card_path
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import Positions, exact_keys
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

_FAR = 1e100  # beyond it a logit passes no gradient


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
    a second pass over the input, so use `sample` when indices are enough. Gradients reach a tensor through `keys` and
    `log_probs`, which makes the gradient of `estimate` unbiased too. A masked item gets a gradient of 0.

    Examples
    --------
    >>> draws = race([8, 1, 1], k=3, seed=0)
    >>> np.sort(np.exp(draws.log_probs)).round(6)
    array([0.1, 0.1, 0.8])
    >>> float(draws.threshold), draws.estimation_weights
    (-inf, array([1., 1., 1.]))
    """
    given = weights if logits is None else logits if weights is None else None
    if is_traced(given):
        from gumbelmax.sampling import compiled

        draws = compiled.race((weights, logits, temperature, axis), k, seed, step)
    else:
        draws = _race(Distribution(weights, logits, temperature, axis, stay=True), as_count(k, "k"), seed, step)
    if is_tensor(given) and any(getattr(part, "requires_grad", False) for part in (given, temperature)):
        return _with_gradients(draws, given, Law(weights is None, temperature))
    if getattr(temperature, "requires_grad", False):
        raise TypeError("temperature needs a gradient, which an array cannot carry; pass a tensor, or detach it")
    return draws


def _with_gradients(draws: Draws, values: Any, law: Law) -> Draws:
    """The same numbers, with the derivatives that they have at fixed noise. Those are 0 at temperature 0."""
    torch, axis = library_of(values), draws._axis
    if not (torch.is_grad_enabled() and draws.items.numel()):
        return draws
    given = law.temperature if is_tensor(law.temperature) else as_temperature(law.temperature)
    given, values = torch.as_tensor(given, dtype=torch.float64, device=values.device), values.double()
    # Infinities would turn gradients into NaN, even where their results are not used.
    temperature, masked = torch.where(given > 0, given, 1), values <= law.masked
    logits = values.masked_fill(masked, 1)
    logits = logits if law.is_logits else logits.log()
    gaps = logits - logits.detach().masked_fill(masked, -np.inf).amax(axis, keepdim=True)
    log_probs = (gaps.clamp(-_FAR, _FAR) / temperature).masked_fill(masked, -np.inf).log_softmax(axis)
    fields = logits.gather(axis, draws.items).clamp(-_FAR, _FAR) / temperature, log_probs.gather(axis, draws.items)
    changes = [(field - field.detach()).nan_to_num() * (given > 0) for field in fields]
    return replace(draws, keys=draws.keys + changes[0], log_probs=draws.log_probs + changes[1])


def _race(batch: Distribution, k: int, seed: Seed, step: Step) -> Draws:
    streams = as_streams(seed, step, batch.batch_shape, batch.device, batch.card)
    if k > batch.size and batch.rows:
        batch.refuse(k)
    winners = draw(batch, k + 1, streams, padded=True)  # one more, whose key is the threshold
    if k and not (card_path().holds if batch.card else bool)((winners[:, k - 1] >= 0).all()):
        batch.refuse(k)
    summary = summarise(keys_of(batch, streams, winners), total_weight(batch), batch.law)
    return Draws(
        items=batch.per_draw(library_of(winners).asarray(winners[:, :k], copy=True)),
        keys=batch.per_draw(summary.keys),
        log_probs=batch.per_draw(summary.log_probs),
        threshold=batch.per_row(summary.threshold),
        _log_inclusion=batch.per_draw(summary.log_inclusion),
        _axis=batch.axis,
        _may_be_frozen=not batch.law.temperature,
    )


def keys_of(batch: Distribution, streams: Streams, winners: Positions) -> NDArray[np.float64]:
    """The `exact_keys` `[3, rows, k]` of each row's winners; -inf for the padding."""
    if batch.card:
        return card_path().keys_of(batch, streams, winners)
    found = np.flatnonzero(winners >= 0)
    rows, positions = found // winners.shape[1], winners.ravel()[found]
    keys = exact_keys(batch.take(rows, positions), batch.law, streams, rows, positions)
    if len(found) < winners.size:
        keys, present = np.full((3, winners.size), -np.inf), keys
        keys[:, found] = present
    return keys.reshape(3, *winners.shape)


def total_weight(batch: Distribution) -> Total:
    """Each row's total tempered weight."""
    if not (batch.rows and batch.size and batch.law.temperature):
        return Total.of_nothing(batch.rows)
    if batch.card:
        return Total(*card_path().total_weight(batch))
    threads = threads_for(batch.rows * (30 + 0.4 * batch.size))
    if threads == 1 and batch.in_place:
        total_weights(batch.values, batch.law, both := np.empty((batch.rows, 2)))
        return Total(both[:, 0], both[:, 1])
    tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place)
    pieces = {first: index for index, first in enumerate(sorted({tile.first for tile in tiles}))}
    totals: NDArray[np.float64] = np.empty((len(pieces), batch.rows, 2))

    def work(tile: Tile) -> None:
        total_weights(batch.tile(*tile), batch.law, totals[pieces[tile.first], tile.start : tile.stop])

    run_all(work, tiles, threads)
    return Total.combined([Total(*piece.T) for piece in totals], batch.law.temperature)
