"""Noise for perturb-and-MAP and for jump processes. Each Philox call serves two neighbouring positions."""

import numpy as np

from gumbelmax.kernels.clocks import noise_from_bits
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Floats, ValueRow, Word, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, shuffle, where
from gumbelmax.kernels.toolkit.tracing import (
    address,
    at_least,
    largest,
    load_part,
    lowest_bit,
    traced,
)
from gumbelmax.kernels.values import Law, has_bad_value, logits_of

BAD_RATE, NO_EVENT = -2, -1


def _paired_noise(stream: Stream, tag: Tag, first: Lanes, count: int) -> Lanes:
    """The noise of `count` positions from the even position `first`."""
    calls = count // 2
    w0, w1, w2, w3 = random_words(stream, tag, (first >> 1) + lane_numbers(width=calls))
    alternating = (lane // 2 + lane % 2 * calls for lane in range(count))
    return noise_from_bits(shuffle(joined(w0, w1), joined(w2, w3), alternating))


@traced
def _perturb(unaries: Pointer, scale: Lanes, stream: Stream, first: Lanes, out: Pointer) -> None:
    out.store(unaries.load(2 * WIDTH) + scale * _paired_noise(stream, Tag.UNARY, first, 2 * WIDTH))


@kernel
def fill_perturbed(unaries: Floats, scale: float, streams: Streams, first: int, out: Floats) -> None:
    """Add scaled noise from the even position `first` on. `out` holds whole pairs of vectors, and `unaries` as many."""
    stream = stream_of(streams, 0)
    for at in range(0, len(out), 2 * WIDTH):
        _perturb(address(unaries, at), scale, stream, first + at, address(out, at))


@traced
def _jump_keys(rates: Lanes, count: Lanes, law: Law, stream: Stream, first: Lanes) -> Lanes:
    keys = logits_of(rates, law) + _paired_noise(stream, Tag.JUMP, first, WIDTH)
    return where(lane_numbers() < count, keys, -np.inf)


@kernel
def first_to_ring(rates: ValueRow, seed: Word, jump: Word, step: Word) -> tuple[int, float]:
    """The event whose clock rings first and when; or NO_EVENT, or BAD_RATE."""
    law, stream, event, best = Law(False, 1.0), Stream(seed, jump, step), NO_EVENT, -np.inf
    for at in range(0, len(rates), WIDTH):
        some = load_part(address(rates, at), len(rates) - at)
        if has_bad_value(some, law):
            return BAD_RATE, np.nan
        keys = _jump_keys(some, len(rates) - at, law, stream, at)
        if largest(keys) > best:
            best = largest(keys)
            event = at + lowest_bit(at_least(keys, best))
    return event, np.exp(-best)
