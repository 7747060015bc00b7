"""`sample`: the winners' indices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import device_of, library_of, to_caller, to_numbers
from gumbelmax.arguments.devices import is_card, is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count, as_integer, as_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams, drawn_seed
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE
from gumbelmax.sampling import card_path
from gumbelmax.sampling.alias import with_replacement
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.selection import first_k
from gumbelmax.sampling.small import try_small


def sample(
    weights: ArrayLike | None = None,
    k: int | None = None,
    *,
    logits: ArrayLike | None = None,
    replace: bool = False,
    temperature: float = 1.0,
    axis: int = -1,
    seed: Seed = None,
    step: Step = 0,
    fill: int | None = None,
) -> Any:
    """Draw indices with chances proportional to the weights.

    Without replacement, each draw is in proportion to the weights of the items left, and `k` equal to the number of
    items is a weighted shuffle. For a given seed a larger `k` extends a smaller one. A masked item is never drawn.

    Parameters
    ----------
    weights
        Finite and non-negative, of any scale; 0 masks an item. A list, array, Series or tensor, of any batch shape.
    k
        How many to draw from each row. None draws one and drops the axis.
    logits
        Log-weights, instead of `weights`; -inf masks an item.
    replace
        Draw independently, from an `AliasTable` of each row. A single row, or one with a seed of its own, gives
        `AliasTable(row).sample(k)` exactly.
    temperature
        Divides the logits, which raises the weights to `1 / temperature`. 0 takes the largest, lower index first.
    axis
        The axis of the items.
    seed
        An integer in [0, 2**64), or one for each row; a NumPy or torch `Generator`; or None for fresh entropy
        (for a tensor, torch's global generator).
    step
        An integer in [0, 2**32), or one for each row. Each step of a seed has independent noise.
    fill
        Pad rows that run out of items with this integer, such as -1, instead of raising.

    Returns
    -------
    int64 indices in draw order along `axis`: a tensor for a tensor, and otherwise NumPy positions.

    Raises
    ------
    ValueError
        For NaN, +inf, a negative weight, or a row with fewer than `k` items to draw.

    Examples
    --------
    >>> sample([0, 5, 0])
    np.int64(1)
    >>> sample(logits=[0, -800, -1600], k=3)
    array([0, 1, 2])
    >>> sample([[0, 1, 0], [1e9, 0, 1e-9]], k=2, fill=-1, seed=0)
    array([[ 1, -1],
           [ 0,  2]])
    """
    given = weights if logits is None else logits if weights is None else None
    device, numbers = None if type(given) is np.ndarray else device_of(given), None
    if device is not None and is_traced(given):
        from gumbelmax.sampling import compiled

        return compiled.sample((weights, logits, temperature, axis), k, replace, fill, seed, step)
    if fill is not None and not -(2**63) <= as_integer(fill, "fill") < 2**63:
        raise ValueError(f"fill is {fill}; it must fit in int64")
    if device is not None and is_card(device):
        if replace:
            card_path().require_no_capture("replace=True builds its alias tables")
    elif given is not None and not replace and type(axis) is int and axis == -1:
        values, dtype = numbers = to_numbers(given, "weights" if logits is None else "logits")
        seed = drawn_seed(seed, follow_torch=device is not None)
        few = try_small(values, dtype, weights is None, k, as_temperature(temperature), seed, step)
        if few is not None:
            if values.ndim == 1 and device is None:
                return few[0] if k is None else few
            return to_caller(few.reshape(values.shape[:-1] if k is None else (*values.shape[:-1], k)), device)

    batch = Distribution(weights, logits, temperature, axis, stay=not replace, numbers=numbers)
    count = 1 if k is None else as_count(k, "k")
    streams = as_streams(seed, step, batch.batch_shape, batch.device, batch.card)
    winners = draw(batch, count, streams, replace=replace, padded=fill is not None)
    if fill is not None and fill != -1:
        winners = library_of(winners).where(winners < 0, fill, winners)
    return batch.per_row(winners) if k is None else batch.per_draw(winners)


def draw(batch: Distribution, k: int, streams: Streams, *, replace: bool = False, padded: bool = False) -> Positions:
    """Each row's k draws. Rows that run out raise, or if `padded` end in -1."""
    remedy = ", pass replace=True, or pad with fill=-1"
    if not batch.rows:
        return np.empty((0, k), np.int64)
    needed = min(k, 1) if replace else k
    if needed > batch.size and not padded:
        batch.refuse(needed, remedy)
    if not batch.size:
        return np.full((batch.rows, k), -1, np.int64)
    # With k=0 one is drawn all the same, which checks the values.
    count = max(k, 1) if replace else min(max(k, 1), batch.size)
    if batch.card:
        winners, ok = card_path().first_k(batch, count, streams, 0 if padded else k)
    else:
        winners, status = (with_replacement if replace else first_k)(batch, count, streams)
        ok = not (status & BAD_VALUE or (status and k and not padded))
    if not ok:
        batch.refuse(needed, remedy)
    if k > count:
        library = library_of(winners)
        padding = library.full((batch.rows, k - count), -1, dtype=winners.dtype, device=winners.device)
        return library.hstack((winners, padding))
    return winners if k else winners[:, :0]
