"""The first k of each row's candidates, by exact keys and then by position."""

import torch
import triton.language as tl

from gumbelmax.cuda.keys import INFINITY
from gumbelmax.cuda.launching import every, kernel, launch, parts, power_of_two, require

_TILE, _MOST_RIVALS, _MOST_OWN = 2048, 512, 16  # comparisons at once, and its two sides
_COMPARISONS = 2**26  # about the work of the launches that sorting takes
_COMPARISONS_EACH = 256  # about the work of sorting, for each candidate
_MOST_COUNTED = 2**14


@kernel
def _place_by_counting(
    keys: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    needed: tl.tensor,
    out: tl.tensor,
    ok: tl.tensor,
    height: tl.constexpr,
    own: tl.constexpr,
    rivals: tl.constexpr,
) -> None:
    """A candidate's rank is the number that beat it. A tile stops counting once none of it can place."""
    tiles, errors = (count + own - 1) // own, keys + rows.to(tl.int64) * count
    row = (tl.program_id(0) // tiles).to(tl.int64) * height + tl.arange(0, height)[:, None, None]
    row = tl.minimum(row, rows - 1)  # spare rows and candidates repeat the last
    place = tl.minimum(tl.program_id(0) % tiles * own + tl.arange(0, own)[None, :, None], count - 1)
    mine = row * count + place
    rounded, error, position = tl.load(keys + mine), tl.load(errors + mine), tl.load(positions + mine)
    rank, start = tl.zeros((height, own, 1), tl.int32), 0
    while (start < count) & (tl.min(rank) < k):
        other_place = start + tl.arange(0, rivals)[None, None, :]
        theirs = row * count + tl.minimum(other_place, count - 1)
        other, other_error = tl.load(keys + theirs), tl.load(errors + theirs)
        earlier = tl.where(rounded > -INFINITY, tl.load(positions + theirs) < position, other_place < place)
        beats = (other > rounded) | (other == rounded) & ((other_error > error) | (other_error == error) & earlier)
        rank += tl.sum((beats & (other_place < count)).to(tl.int32), 2, keep_dims=True)
        start += rivals
    require(every((position >= 0) | (rank >= needed)), ok)
    tl.store(out + row * k + rank, position, mask=rank < k)


def is_counted(rows: int, count: int, k: int) -> bool:
    """Whether one launch of quadratic work beats torch's two sorts."""
    each = min(count, max(_MOST_RIVALS, 8 * k))
    return count <= _MOST_COUNTED and (each <= _COMPARISONS_EACH or rows * count * each <= _COMPARISONS)


def leading(keys: torch.Tensor, positions: torch.Tensor, k: int, needed: int, ok: torch.Tensor) -> torch.Tensor:
    """The first k positions, of which `needed` must exist. Unless `is_counted`, they must come in rising order."""
    rows, count = positions.shape
    if is_counted(rows, count, k):
        out, rivals = positions.new_empty((rows, k)), min(max(8, power_of_two(count)), _MOST_RIVALS)
        own = min(rivals, _MOST_OWN, _TILE // rivals)
        height = _TILE // (own * rivals)
        programs = parts(rows, height) * parts(count, own)
        launch(
            _place_by_counting,
            programs,
            keys,
            positions,
            rows,
            count,
            k,
            needed,
            out,
            ok,
            height,
            own,
            rivals,
            num_warps=8,
        )
        return out
    by_error = keys[1].argsort(descending=True, stable=True)
    by_key = keys[0].gather(1, by_error).argsort(descending=True, stable=True)
    out = positions.gather(1, by_error.gather(1, by_key[:, :k]))
    if needed:
        ok &= (out[:, needed - 1] >= 0).all()
    return out
