"""The first k of each row, by a tournament.

However a row is cut into groups, its first k items lie in the k groups with the best winners. So each round keeps k
groups and cuts them finer. No shape depends on the data, and the host never has to look at it.
"""

from typing import Any

import torch

from gumbelmax.cuda import dense, ordering, screened
from gumbelmax.cuda.launching import bits_of, launch, parts, power_of_two, stream_arguments
from gumbelmax.kernels.clocks import BLOCK
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import Law

TILE = 2048  # the largest group whose noise is all drawn
STRETCH = 2048 * BLOCK  # the group for a program that screens; a whole row may be twice as long
SCREENED_FROM = 2**21  # items in a call: fewer leave the card idle, so drawing all their noise costs no time
_GROUPED, _MOST_GROUPS = TILE, 256  # items, and groups, for a program
_FINALISTS = 256
_WIDE = {"num_warps": 8, "maxnreg": 80}  # the rare float64 paths may spill, so that three programs share a processor


class Race:
    """Rows `[rows, size]` with adjacent items, and their noise. Kernels clear `ok` at anything bad or missing."""

    def __init__(self, values: torch.Tensor, law: Law, streams: Streams, ok: torch.Tensor) -> None:
        (self.rows, self.size), self.values, self.is_logits, self.ok = values.shape, values, law.is_logits, ok
        noise = stream_arguments(streams, values.device)
        self.arguments = values, values.stride(0), self.size, bits_of(law.temperature), *noise, ok, law.is_logits

    def first_k(self, k: int, needed: int) -> torch.Tensor:
        """Positions `[rows, k]`, padded with -1. Needs 1 <= k <= size."""
        if k == 1:
            return self._first(needed)
        chosen, parent = None, 0
        longest = self.size // (3 * k)  # a round pays if it drops most of the row
        first = STRETCH if longest >= STRETCH else STRETCH // 4
        for group in (*(group for group in (first, TILE, 128, 8) if group <= longest), 1):
            fan = parent // group
            count = k * fan if parent else parts(self.size, group)
            if chosen is not None and not ordering.is_counted(self.rows, count, k):
                chosen = chosen.sort().values
            if group > 1:
                chosen, fan = self._winners(group, count, chosen, fan, 0), 1
            chosen = ordering.leading(*self.keys(count, chosen, fan), k, needed if group == 1 else 0, self.ok)
            parent = group
        assert chosen is not None
        return chosen

    def keys(self, count: int, chosen: torch.Tensor | None, fan: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
        """See `dense.item_keys`."""
        keys, out = self.values.new_empty((3, self.rows, count), dtype=torch.float64), self._positions(count)
        self._launch(dense.item_keys, parts(self.rows * count, 128), self.rows, count, chosen, fan, keys, out, 128)
        return keys, out

    def _first(self, needed: int) -> torch.Tensor:
        group = max(4, power_of_two(self.size))
        if self.size < 4 * TILE or self.rows * self.size < SCREENED_FROM:
            group = min(group, TILE)
        elif group > 2 * STRETCH:
            group = STRETCH
        count = parts(self.size, group)
        winners = self._winners(group, count, None, 0, needed if count == 1 else 0)
        if count > _FINALISTS:
            return ordering.leading(*self.keys(count, winners), 1, needed, self.ok)
        if count > 1:
            finalists, winners, tile = winners, self._positions(1), max(32, power_of_two(count))
            self._launch(dense.row_winners, self.rows, count, finalists, needed, winners, tile, num_warps=tile // 32)
        return winners

    def _winners(self, group: int, count: int, chosen: torch.Tensor | None, fan: int, needed: int) -> torch.Tensor:
        out = self._positions(count)
        if group > TILE:
            maxima = screened.block_maxima(self.values, self.is_logits)
            arguments = maxima, maxima.stride(0), needed, out, group // BLOCK
            self._launch(screened.stretch_winners, self.rows * count, *arguments, **_WIDE)
        else:
            groups = min(_GROUPED // group, _MOST_GROUPS)
            programs = parts(self.rows * count, groups)
            self._launch(
                dense.group_winners, programs, self.rows, count, chosen, fan, needed, out, group, groups, **_WIDE
            )
        return out

    def _positions(self, count: int) -> torch.Tensor:
        return self.values.new_empty((self.rows, count), dtype=torch.int64)

    def _launch(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        launch(kernel, programs, *self.arguments, *arguments, **options)
