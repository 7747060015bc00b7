"""Draws from an alias table that `kernels.alias` built."""

import torch
import triton.language as tl

from gumbelmax.cuda.clocks import joined, random_words, stream_of
from gumbelmax.cuda.launching import kernel, launch, parts, stream_arguments
from gumbelmax.kernels.philox import Streams, Tag

_ALIAS = tl.constexpr(int(Tag.ALIAS))
_TILE = 512


@kernel
def _draw(
    entries: tl.tensor,
    k: tl.tensor,
    items: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """`count` draws from `k` columns. `items` names the columns' items, or is None if they are their own."""
    stream = stream_of(seeds, steps, layout, tl.zeros((), tl.int64), ok)
    index = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    w0, w1, w2, w3 = random_words(stream, _ALIAS, index, 0)
    column = tl.umulhi(joined(w0, w1), tl.full((tile,), k, tl.uint64)).to(tl.int64)
    threshold, alias = tl.split(tl.load(entries + 2 * column[:, None] + tl.arange(0, 2)))
    drawn = tl.where((joined(w2, w3) >> 1).to(tl.int64) < threshold, column, alias)
    if items is not None:
        drawn = tl.load(items + drawn)
    tl.store(out + index, drawn, mask=index < count)


def draw(entries: torch.Tensor, items: torch.Tensor, count: int, streams: Streams, ok: torch.Tensor) -> torch.Tensor:
    out, named, noise = entries.new_empty(count), items if items.numel() else None, stream_arguments(streams, ok.device)
    launch(_draw, parts(count, _TILE), entries, len(entries), named, *noise, ok, count, out, _TILE)
    return out
