"""Sampling with replacement."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.containers import to_caller
from gumbelmax.arguments.devices import is_card, is_traced
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_counts
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.kernels.alias import table as alias
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law
from gumbelmax.sampling import card_path
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.selection import first_k
from gumbelmax.sampling.tiles import Tile, cut, over_rows
from gumbelmax.threads import run_all, threads_for

_BUILD_NANOSECONDS, _DRAW_NANOSECONDS = 4, 2  # for each item; for each draw


class AliasTable:
    """One distribution, prepared for any number of independent draws at constant cost each.

    Building takes time and memory in proportion to the items. The table keeps no reference to its input and no
    state between calls, so threads may share it. A table for a CUDA tensor is built on the CPU, and then lives and
    draws on the card.

    Parameters
    ----------
    weights, logits, temperature
        As in `sample`, but one-dimensional.

    Examples
    --------
    >>> table = AliasTable([8, 1, 1])
    >>> table.sample(10, seed=1)
    array([...])
    """

    def __init__(
        self, weights: ArrayLike | None = None, *, logits: ArrayLike | None = None, temperature: float = 1.0
    ) -> None:
        batch = Distribution(weights, logits, temperature)
        if batch.batch_shape:
            raise ValueError(
                f"{batch.name} has shape {(*batch.batch_shape, batch.size)}; a table holds one distribution "
                "(for a batch, use sample with replace=True)"
            )
        self._size, self._device = batch.size, batch.device
        if not batch.size:
            batch.refuse(1)
        if batch.law.temperature == 0:
            self._items, status = first_k(batch, 1, as_streams(0, 0, ()))
            self._entries = np.zeros((1, 2), np.int64)
        else:
            self._entries, self._items, status = _build(batch)
        if status:
            batch.refuse(1)
        if self._device is not None:
            home = self._device if is_card(self._device) else sys.modules["torch"].device("cpu")
            self._entries, self._items = to_caller(self._entries, home), to_caller(self._items, home)

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<AliasTable of {self._size} items>"

    def sample(self, size: int | tuple[int, ...] | None = None, *, seed: Seed = None, step: Step = 0) -> Any:
        """Return int64 indices of shape `size`, drawn with replacement; with `size=None`, one index.

        The draws form one sequence in C order, so a larger `size` extends a smaller one.
        """
        shape = () if size is None else as_counts(size, "size")
        if self._device is not None and is_traced(self._entries):
            from gumbelmax.sampling import compiled

            return compiled.alias_draws(self._entries, self._items, shape, seed, step, self._device)
        return draws_from(self._entries, self._items, shape, seed, step, self._device)


def draws_from(entries: Any, items: Any, shape: tuple[int, ...], seed: Seed, step: Step, device: Any) -> Any:
    """Draws for `device`, from a table in arrays or, if there is a device, in tensors."""
    card = entries.device if device is not None and is_card(entries.device) else None
    streams = as_streams(seed, step, (), device, card)
    if card:
        return card_path().alias_draws(entries, items, math.prod(shape), streams).reshape(shape)
    drawn = np.empty(shape, np.int64)
    _draw(np.asarray(entries), np.asarray(items), streams, drawn.reshape(1, -1))
    return to_caller(drawn, device)


def _build(batch: Distribution) -> tuple[Positions, Positions, int]:
    """A single row's entries, the items of its columns (none if no item is masked), and a status."""
    entries, items = alias.table_space(batch.size)
    columns = alias.build(batch.tile(0, 1, 0, batch.size), batch.law, entries, items)
    if columns <= 0:
        return entries, items, BAD_VALUE if columns else TOO_FEW
    if columns == batch.size:
        return entries[:columns], np.empty((1, 0), np.int64), 0
    return entries[:columns].copy(), items[:, :columns].copy(), 0


def _draw(entries: Positions, items: Positions, streams: Streams, out: Positions) -> None:
    def work(tile: Tile) -> None:
        alias.draw(entries, items, streams, tile.first, out[:, tile.first : tile.last])

    if (threads := threads_for(_DRAW_NANOSECONDS * out.size)) > 1:
        run_all(work, cut(1, out.size, threads), threads)
    else:
        alias.draw(entries, items, streams, 0, out)


def with_replacement(batch: Distribution, k: int, streams: Streams) -> tuple[Positions, int]:
    """k draws from each row's alias table, -1 where a row has nothing to draw, and a status."""
    if batch.law.temperature == 0:
        best, status = first_k(batch, 1, streams)
        return best.repeat(k, axis=1), status
    drawn = np.empty((batch.rows, k), np.int64)
    threads = threads_for(batch.rows * (100 + _BUILD_NANOSECONDS * batch.size + _DRAW_NANOSECONDS * k))
    if batch.rows == 1 and threads > 1 and not alias.are_few(k, batch.size):
        entries, items, status = _build(batch)
        if status:
            drawn[:] = -1
        else:
            _draw(entries, items, streams, drawn)
        return drawn, status
    return drawn, over_rows(_build_and_draw, batch, streams, drawn, threads)


def _build_and_draw(values: NDArray[Any], law: Law, streams: Streams, out: Positions) -> int:
    size = values.shape[1]
    return alias.build_and_draw(values, law, streams, alias.are_few(out.shape[1], size), *alias.table_space(size), out)
