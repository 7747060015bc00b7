"""Kernels that draw noise for every item that they read: winners of small groups, and exact keys.

They work on `count` groups in each row: either all of the row's or, given the positions `chosen`, the `fan` parts of
each larger group that holds one of those.
"""

import triton
import triton.language as tl

from gumbelmax.cuda.clocks import BLOCK, noise_at, noise_from, stream_of
from gumbelmax.cuda.keys import (
    INFINITY,
    bad_as_infinite,
    best_key,
    is_close,
    key_of,
    leader,
    load_values,
    logits_of,
    scores_of,
    screen_for,
    tallies,
)
from gumbelmax.cuda.launching import every, from_bits, kernel, require


@triton.jit
def _start_of(
    slot: tl.tensor, count: tl.tensor, chosen: tl.tensor, fan: tl.tensor, size: tl.tensor, group: tl.constexpr
) -> tl.tensor:
    """A group's first item; past the row's end if nobody was chosen. `fan` is a power of two."""
    if chosen is None:
        index = slot % count
    else:
        position = tl.load(chosen + slot // fan)
        index = tl.where(position >= 0, (position // group & -fan) + (slot & (fan - 1)), size)
    return index * group


@kernel
def group_winners(
    values: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    is_logits: tl.constexpr,
    rows: tl.tensor,
    count: tl.tensor,
    chosen: tl.tensor,
    fan: tl.tensor,
    needed: tl.tensor,
    out: tl.tensor,
    group: tl.constexpr,
    groups: tl.constexpr,
) -> None:
    """If `needed`, each group must have a winner."""
    width: tl.constexpr = min(group, BLOCK)
    slot = tl.program_id(0).to(tl.int64) * groups + tl.arange(0, groups)[:, None, None]
    slot = tl.minimum(slot, rows.to(tl.int64) * count - 1)  # spare slots repeat the last
    row, start, heat = slot // count, _start_of(slot, count, chosen, fan, size, group), from_bits(temperature)
    stream = stream_of(seeds, steps, layout, row, ok)
    starts = start + tl.arange(0, group // width)[None, :, None] * width
    positions = starts + tl.arange(0, width)
    own = load_values(values + row * stride + positions, positions < size, is_logits).reshape(groups, group)
    top = tl.max(bad_as_infinite(own, is_logits), 1, keep_dims=True)
    screen = screen_for(top, heat, is_logits)
    scores = scores_of(own, noise_from(stream, starts, width, False).reshape(groups, group), screen, is_logits)
    near = scores > tl.max(scores, 1, keep_dims=True) - screen.margin
    tally = tl.sum(tallies(near, tl.arange(0, group)), 1, keep_dims=True)
    winner = leader(tally, start.reshape(groups, 1))
    if is_close(tl.max(tally)):
        noise = noise_from(stream, starts, width, True).reshape(groups, group)
        rounded, error = key_of(logits_of(own, heat, is_logits), noise, heat)
        _, _, winner = best_key(rounded, error, positions.reshape(groups, group))
    require(every((top < INFINITY) & ((winner >= 0) | (needed == 0))), ok)
    tl.store(out + slot.reshape(groups, 1), winner)


@triton.jit
def _exact(
    row: tl.tensor, size: tl.tensor, positions: tl.tensor, stream: tl.tuple, heat: tl.tensor, is_logits: tl.constexpr
) -> tl.tuple:
    own = load_values(row + positions, (positions >= 0) & (positions < size), is_logits)
    logits = logits_of(own, heat, is_logits)
    rounded, error = key_of(logits, noise_at(stream, positions), heat)
    return rounded, error, logits, bad_as_infinite(own, is_logits) < INFINITY


@kernel
def item_keys(
    values: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    is_logits: tl.constexpr,
    rows: tl.tensor,
    count: tl.tensor,
    chosen: tl.tensor,
    fan: tl.tensor,
    keys: tl.tensor,
    out: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """For groups of one item: rounded keys, errors and logits `[3, rows, count]`, and positions, -1 if masked."""
    total = rows.to(tl.int64) * count
    slot = tl.minimum(tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile), total - 1)
    row, positions = slot // count, _start_of(slot, count, chosen, fan, size, 1)
    stream = stream_of(seeds, steps, layout, row, ok)
    fields = _exact(values + row * stride, size, positions, stream, from_bits(temperature), is_logits)
    require(every(fields[3]), ok)
    for field in tl.static_range(3):
        tl.store(keys + field * total + slot, fields[field])
    tl.store(out + slot, tl.where(fields[2] > -INFINITY, positions, -1))


@kernel
def row_winners(
    values: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    temperature: tl.tensor,
    seeds: tl.tensor,
    steps: tl.tensor,
    layout: tl.tuple,
    ok: tl.tensor,
    is_logits: tl.constexpr,
    count: tl.tensor,
    chosen: tl.tensor,
    needed: tl.tensor,
    out: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """The best of each row's `count` <= `tile` positions, in one launch where keys and ranks would take two."""
    row, places = tl.program_id(0).to(tl.int64), tl.arange(0, tile)[None, :]
    positions = tl.load(chosen + row * count + places, mask=places < count, other=-1)
    stream = stream_of(seeds, steps, layout, row, ok)
    fields = _exact(values + row * stride, size, positions, stream, from_bits(temperature), is_logits)
    winner = tl.max(best_key(fields[0], fields[1], positions)[2])
    require((winner >= 0) | (needed == 0), ok)
    tl.store(out + row, winner)
