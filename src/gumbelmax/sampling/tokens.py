"""`sample_tokens`: one token from each row of truncated logits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.containers import kind_of, to_numpy
from gumbelmax.arguments.devices import is_on, is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import TEMPERATURES, is_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams, require_step, streams_from
from gumbelmax.kernels import tokens
from gumbelmax.kernels.philox import Streams
from gumbelmax.sampling import card_path
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.tiles import Tile, cut
from gumbelmax.threads import run_all, threads_for

# Each setting's test, and that in words.
_RULES: dict[str, tuple[Any, str]] = {
    "temperature": (is_temperature, TEMPERATURES),
    "top_k": (lambda k: k >= 0, "an integer of at least 1, or 0 for no limit"),
    "top_p": (lambda p: (p >= 0) & (p <= 1), "from 0 to 1"),
    "min_p": (lambda p: (p >= 0) & (p <= 1), "from 0 to 1"),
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
    given = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    if is_traced(logits):
        from gumbelmax.sampling import compiled

        return compiled.sample_tokens(logits, given, seed, step)
    batch = token_batch(logits)
    streams = as_streams(seed, require_step(seed, step), batch.batch_shape, batch.device, batch.card)
    return batch.per_row(draw_tokens(batch, given, streams))


def token_batch(logits: Any) -> Distribution:
    batch = Distribution(None, logits, stay=True)
    if batch.card and batch.size > card_path().MAX_VOCABULARY:
        card_path().require_no_capture(f"a vocabulary of over {card_path().MAX_VOCABULARY:,} tokens is sampled")
        return batch.on_host()
    return batch


def _as_setting(name: str, value: Any, batch: Distribution) -> Any:
    """None if it is off, a number, or a flat array. A tensor on the card stays there, for the kernel to check."""
    (is_valid, rule), off = _RULES[name], tokens.SETTINGS[name]
    if value is None:
        return None
    if type(value) not in (int, type(off)):
        value = value if (stays := is_on(value, batch.card)) else to_numpy(value)
        if kind_of(value) not in ("iu" if name == "top_k" else "iuf"):
            raise TypeError(f"{name} has dtype {value.dtype}; it must be {rule}")
        if (shape := tuple(value.shape)) not in ((), batch.batch_shape):
            raise ValueError(f"{name} has shape {shape}; give one, or one for each row: {batch.batch_shape}")
        if stays:
            return value.detach().reshape(-1)
        if shape:
            value = value.astype(np.float64)
            require(is_valid(value), name, value, f"it must be {rule}")
            return (value * (value < batch.size) if name == "top_k" else value).astype(type(off)).ravel()
        value = value.item()
    if not is_valid(value):
        raise ValueError(f"{name} is {value}; it must be {rule}")
    return None if value == off or (name == "top_k" and value >= batch.size) else type(off)(value)


def draw_tokens(batch: Distribution, given: dict[str, Any], streams: Streams) -> Positions:
    """One token for each row of a `token_batch`, under the settings given by name."""
    settings = [_as_setting(name, given.get(name), batch) for name in tokens.SETTINGS]
    if not batch.card:
        columns = [off if own is None else own for own, off in zip(settings, tokens.SETTINGS.values(), strict=True)]
        if np.ndarray in map(type, columns):
            return _on_host(batch, np.stack(np.broadcast_arrays(*columns), 1).astype(np.float64), streams)
        return _on_host(batch, np.array([columns], np.float64), streams)
    temperature, *filters = 1.0 if settings[0] is None else settings[0], *settings[1:]
    if isinstance(temperature, float) and all(setting is None for setting in filters):
        batch.law = batch.law._replace(temperature=temperature + 0.0)
        return draw(batch, 1, streams)[:, 0]
    drawn, ok = card_path().draw_tokens(batch, (temperature, *filters), streams)
    if not ok:
        batch = batch.on_host()
        for name in tokens.SETTINGS:
            _as_setting(name, given.get(name), batch)
        batch.refuse(1)
    return drawn


def _on_host(batch: Distribution, settings: NDArray[np.float64], streams: Streams) -> Positions:
    """`settings` has one row for all, or one for each."""
    if not (batch.rows and batch.size):
        return draw(batch, 1, streams)[:, 0]
    if batch.size > tokens.MAX_VOCABULARY and (settings[:, tokens.TOP_P] < 1).any():
        raise ValueError(f"logits has {batch.size:,} tokens; top_p takes at most {tokens.MAX_VOCABULARY:,}")
    largest_k = int(settings[0, tokens.TOP_K] if len(settings) == 1 else settings[:, tokens.TOP_K].max())
    drawn, threads = (
        np.empty(batch.rows, np.int64),
        threads_for(batch.rows * (500 + 0.15 * batch.size + 0.5 * min(batch.size, 64 * largest_k))),
    )

    def work(task: tuple[Tile, Positions]) -> bool:
        tile, next_row = task
        logits, own = batch.tile(*tile), settings if len(settings) == 1 else settings[tile.start : tile.stop]
        space, noise = tokens.workspace(batch.size, largest_k), streams_from(streams, tile.start, tile.stop)
        return tokens.draw_tokens(logits, own, noise, space, next_row, drawn[tile.start : tile.stop])

    if batch.in_place:  # the kernel shares out the rows
        tasks = [(Tile(0, batch.rows, 0, batch.size), np.zeros(1, np.int64))] * min(threads, batch.rows)
    else:
        tiles = cut(batch.rows, batch.size, threads, copied=True, whole_rows=True)
        tasks = [(tile, np.zeros(1, np.int64)) for tile in tiles]
    if not all(run_all(work, tasks, threads)):
        batch.refuse(1)
    return drawn
