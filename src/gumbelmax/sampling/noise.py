"""The race's noise, made visible."""

import math
from typing import Any

import numpy as np

from gumbelmax.arguments.containers import device_of, to_caller
from gumbelmax.arguments.options import as_shape
from gumbelmax.arguments.seeds import Seed, Step, as_streams, streams_from
from gumbelmax.kernels.clocks import fill_noise
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for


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
    shape, device = as_shape(shape, "shape"), device_of(like)
    streams = as_streams(seed, step, shape[:-1], device)
    rows, size = math.prod(shape[:-1]), math.prod(shape[-1:])
    noise = np.empty((rows, size))

    def work(tile: Tile) -> None:
        out = noise[tile.start : tile.stop, tile.first : tile.last]
        fill_noise(out, streams_from(streams, tile.start, tile.stop), tile.first)

    if noise.size:
        threads = threads_for(rows * (100 + 2 * size))
        run_all(work, cut(rows, size, threads), threads)
    return to_caller(noise.reshape(shape), device)
