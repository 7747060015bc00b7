"""`sample_tokens`: one token from each row of truncated logits."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.containers import to_numpy
from gumbelmax.arguments.distribution import Distribution, readable
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.seeds import Seed, Step, looped_streams, streams_from
from gumbelmax.kernels import tokens
from gumbelmax.kernels.keys import LOWEST_KEY, MAX_TEMPERATURE, MIN_TEMPERATURE
from gumbelmax.kernels.philox import Streams
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

_LARGE_K = 600  # from here NumPy's partition finds top-k's cut sooner than the kernel's heap

# For each setting: the value that turns it off, its test, and that in words.
_SETTINGS: dict[str, tuple[float, Any, str]] = {
    "temperature": (
        1.0,
        lambda t: (t == 0) | ((t >= MIN_TEMPERATURE) & (t <= MAX_TEMPERATURE)),
        f"0 (argmax) or positive, from {MIN_TEMPERATURE} to {MAX_TEMPERATURE}",
    ),
    "top_k": (0, lambda k: k >= 0, "an integer of at least 1, or 0 for no limit"),
    "top_p": (1.0, lambda p: (p >= 0) & (p <= 1), "from 0 to 1"),
    "min_p": (0.0, lambda p: (p >= 0) & (p <= 1), "from 0 to 1"),
}


def sample_tokens(
    logits: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    top_k: ArrayLike | None = None,
    top_p: ArrayLike | None = None,
    min_p: ArrayLike | None = None,
    seed: Seed = None,
    step: Step = None,
) -> Any:
    """Draw one token from each row of logits `[..., vocabulary]`, after temperature, top-k, top-p and min-p.

    The filters apply in that order, as in transformers. Tokens with equal logits stay or go together, and the
    likeliest always stay. The result is that of `sample` on the logits with the others masked.

    Parameters
    ----------
    temperature
        Divides the logits; 0 takes the largest. It and each filter is one number, or one for each row.
    top_k
        Keep a token if fewer than this many are likelier. 0 keeps all.
    top_p
        Keep a token if the likelier ones hold less than this share of what top-k kept. 1 keeps all.
    min_p
        Keep a token if it is at least this many times as likely as the likeliest. 0 keeps all.
    seed, step
        As in `sample`. With a seed for each row, a token does not depend on its batch. Integer seeds need `step`,
        such as the position in the sequence.

    Examples
    --------
    >>> logits = [[3.0, 1.0, 0.0], [0.0, 1.0, 3.0]]
    >>> sample_tokens(logits, top_k=[1, 0], top_p=[1.0, 0.5], seed=[7, 8], step=0)
    array([0, 2])
    """
    batch = Distribution(None, logits)
    settings = as_settings(batch, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    return batch.per_row(draw_tokens(batch, settings, looped_streams(seed, step, batch.batch_shape, batch.device)))


def as_settings(batch: Distribution, **given: Any) -> NDArray[np.float64]:
    """The kernel's settings: one row for all, or one for each."""
    columns: list[Any] = []
    for name, (off, is_valid, rule) in _SETTINGS.items():
        value = given.get(name)
        if value is None:
            value = off
        elif type(value) not in (int, type(off)):
            value = to_numpy(value)
            if value.dtype.kind not in ("iu" if name == "top_k" else "iuf"):
                raise TypeError(f"{name} has dtype {value.dtype}; it must be {rule}")
            if value.shape not in ((), batch.batch_shape):
                raise ValueError(f"{name} has shape {value.shape}; give one, or one for each row: {batch.batch_shape}")
            value = value.astype(np.float64) if value.ndim else value.item()
        if isinstance(value, np.ndarray):
            require(is_valid(value), name, value, f"it must be {rule}")
            value = value.ravel()
        elif not is_valid(value):
            raise ValueError(f"{name} is {value}; it must be {rule}")
        columns.append(value)
    columns[tokens.TOP_K] = columns[tokens.TOP_K] * (columns[tokens.TOP_K] < batch.size)
    columns[tokens.MIN_P] = columns[tokens.MIN_P] * (columns[tokens.MIN_P] >= sys.float_info.min)
    if np.ndarray in map(type, columns):
        return np.stack(np.broadcast_arrays(*columns, LOWEST_KEY), 1)
    return np.array([[*columns, LOWEST_KEY]])


def draw_tokens(batch: Distribution, settings: NDArray[np.float64], streams: Streams) -> Positions:
    if not (batch.rows and batch.size):
        return draw(batch, 1, streams)[:, 0]
    if batch.size > tokens.MAX_VOCABULARY and (settings[:, tokens.TOP_P] < 1).any():
        raise ValueError(f"logits has {batch.size:,} tokens; top_p takes at most {tokens.MAX_VOCABULARY:,}")
    largest_k = int(settings[0, tokens.TOP_K] if len(settings) == 1 else settings[:, tokens.TOP_K].max())
    drawn, threads = (
        np.empty(batch.rows, np.int64),
        threads_for(batch.rows * (500 + 0.15 * batch.size + 50 * largest_k)),
    )

    def work(task: tuple[Tile, Positions]) -> bool:
        tile, next_row = task
        logits, own = batch.tile(*tile), settings if len(settings) == 1 else settings[tile.start : tile.stop]
        if largest_k >= _LARGE_K:
            own = _with_large_cuts(logits, own)
        space, noise = tokens.workspace(batch.size, _LARGE_K), streams_from(streams, tile.start, tile.stop)
        return tokens.draw_tokens(logits, own, noise, space, next_row, drawn[tile.start : tile.stop])

    if batch.in_place and largest_k < _LARGE_K:  # the kernel shares out the rows
        tasks = [(Tile(0, batch.rows, 0, batch.size), np.zeros(1, np.int64))] * min(threads, batch.rows)
    else:
        tiles = cut(batch.rows, batch.size, threads, copied=not batch.in_place, whole_rows=True)
        tasks = [(tile, np.zeros(1, np.int64)) for tile in tiles]
    if not all(run_all(work, tasks, threads)):
        batch.refuse(1)
    return drawn


def _with_large_cuts(logits: NDArray[Any], settings: NDArray[np.float64]) -> NDArray[np.float64]:
    settings = np.broadcast_to(settings, (len(logits), settings.shape[1])).copy()
    for row, own in zip(logits, settings, strict=True):
        if (k := int(own[tokens.TOP_K])) >= _LARGE_K:
            numbers = readable(row)
            own[tokens.TOP_K], own[tokens.LEAST] = 0, max(LOWEST_KEY, float(np.partition(numbers, -k)[-k]))
    return settings
