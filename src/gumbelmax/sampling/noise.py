"""The race's noise made visible, and noise for other uses."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.containers import device_of, to_caller
from gumbelmax.arguments.devices import is_card, is_traced
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import as_counts
from gumbelmax.arguments.reals import as_reals
from gumbelmax.arguments.seeds import Seed, Step, as_streams, streams_from
from gumbelmax.kernels.clocks import BLOCK, fill_noise, fill_short_rows
from gumbelmax.kernels.truncation import fill_truncated
from gumbelmax.sampling import card_path
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

_MANY_ROWS = 32


def gumbel_noise(shape: int | tuple[int, ...], *, seed: Seed = None, step: Step = 0, like: Any = None) -> Any:
    """Return the independent standard Gumbel noise that `sample` and `race` add to logits of this shape.

    The last axis holds the items and the others the rows. An item's noise depends only on the seed, the step, its
    row and its position, so a longer row extends a shorter one. The result is float64 and always finite. It is a
    tensor on the device of `like` if that is a tensor, and otherwise a NumPy array.

    Examples
    --------
    >>> import gumbelmax as gm
    >>> logits = np.array([1.2, 0.3, -0.4, 0.9])
    >>> by_hand = np.argsort(-(logits + gumbel_noise(4, seed=7)))
    >>> bool((by_hand == gm.sample(logits=logits, k=4, seed=7)).all())
    True
    """
    shape, device = as_counts(shape, "shape"), device_of(like)
    if is_traced(like):
        from gumbelmax.sampling import compiled

        return compiled.gumbel_noise(shape, seed, step, device)
    rows, size = math.prod(shape[:-1]), math.prod(shape[-1:])
    card = device if rows * size and is_card(device) else None
    streams = as_streams(seed, step, shape[:-1], device, card)
    if card:
        return card_path().noise(shape[:-1], rows, size, streams, card).reshape(shape)
    noise = np.empty((rows, size))

    across = size <= BLOCK and rows >= _MANY_ROWS

    def work(tile: Tile) -> None:
        out, own = noise[tile.start : tile.stop, tile.first : tile.last], streams_from(streams, tile.start, tile.stop)
        if across:
            fill_short_rows(out, own)
        else:
            fill_noise(out, own, tile.first)

    threads = threads_for(rows * ((5 if across else 100) + 2 * size))
    if size and (across or threads > 1):
        run_all(work, cut(rows, size, threads), threads)
    else:
        fill_noise(noise, streams, 0)
    return to_caller(noise.reshape(shape), device)


def truncated_gumbel(location: ArrayLike, upper: ArrayLike, *, seed: Seed = None, step: Step = 0) -> Any:
    """Draw Gumbel variables around `location`, conditioned on being at most `upper`.

    The two broadcast together, and the last axis is that of the items. The float64 result is accurate however far
    `upper` lies from `location`. An `upper` of +inf truncates nothing, and either at -inf gives -inf.

    Examples
    --------
    >>> truncated_gumbel([0.0, 1000.0], -50.0, seed=0)
    array([-50., -50.])
    """
    device = device_of(location) or device_of(upper)
    given = as_reals(location, "location"), as_reals(upper, "upper")
    both = given if given[0].shape == given[1].shape else [np.array(a, order="C") for a in np.broadcast_arrays(*given)]
    shape = both[0].shape
    streams, keys = as_streams(seed, step, shape[:-1], device), np.empty((math.prod(shape[:-1]), math.prod(shape[-1:])))
    if not fill_truncated(both[0].reshape(keys.shape), both[1].reshape(keys.shape), streams, keys):
        locations, uppers = np.atleast_1d(*given)
        require(locations < np.inf, "location", locations, "it must be a number, or -inf")
        require(uppers <= np.inf, "upper", uppers, "it must be a number, or infinite")
    return to_caller(keys.reshape(shape), device)
