"""Noise outside the race's blocks: for unary terms and for events."""

import numpy as np

from gumbelmax.kernels.clocks import noise_from_bits
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import Floats, ValueRow, Word, kernel
from gumbelmax.kernels.toolkit.elementary import whole_to_float
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, shuffle
from gumbelmax.kernels.toolkit.tracing import (
    address,
    at_least,
    largest,
    load_part,
    lowest_bit,
    traced,
)
from gumbelmax.kernels.totals import present_logits
from gumbelmax.kernels.values import Law, has_bad_value

BAD_RATE, NO_EVENT = -2, -1


def paired_bits(stream: Stream, tag: Tag, first: Lanes, count: int = WIDTH) -> Lanes:
    """64 bits for each of `count` positions from the even position `first`. A Philox call serves two."""
    calls = count // 2
    w0, w1, w2, w3 = random_words(stream, tag, (first >> 1) + lane_numbers(width=calls))
    return shuffle(joined(w0, w1), joined(w2, w3), (lane // 2 + lane % 2 * calls for lane in range(count)))


@traced
def _perturb(unaries: Pointer, scale: Lanes, stream: Stream, first: Lanes, out: Pointer) -> None:
    out.store(unaries.load(2 * WIDTH) + scale * noise_from_bits(paired_bits(stream, Tag.UNARY, first, 2 * WIDTH)))


@kernel
def fill_perturbed(unaries: Floats, scale: float, streams: Streams, first: int, out: Floats) -> None:
    """Add scaled noise from the even position `first` on. `out` holds whole pairs of vectors, and `unaries` as many."""
    stream = stream_of(streams, 0)
    for at in range(0, len(out), 2 * WIDTH):
        _perturb(address(unaries, at), scale, stream, first + at, address(out, at))


@traced
def _screen_events(rates: Lanes, stream: Stream, first: Lanes, wait: Lanes) -> tuple[Lanes, Lanes]:
    """The events' bits, and whether any might ring before `wait`. No clock rings before U over its rate."""
    bits = paired_bits(stream, Tag.JUMP, first)
    return bits, (whole_to_float(bits >> 12) * 2.0**-53 >= rates * wait).bitmask() < 2**WIDTH - 1


@traced
def _event_keys(rates: Lanes, count: Lanes, law: Law, bits: Lanes) -> Lanes:
    return present_logits(rates, count, law) + noise_from_bits(bits)


@kernel
def first_to_ring(rates: ValueRow, seed: Word, jump: Word, step: Word) -> tuple[int, float]:
    """The event whose clock rings first and when; or NO_EVENT, or BAD_RATE. The rates must be float64."""
    law, stream, event, best, wait = Law(False, 1.0), Stream(seed, jump, step), NO_EVENT, -np.inf, np.inf
    for at in range(0, len(rates), WIDTH):
        some = load_part(address(rates, at), len(rates) - at)
        if has_bad_value(some, law):
            return BAD_RATE, np.nan
        bits, hopeful = _screen_events(some, stream, at, wait)
        if hopeful:
            keys = _event_keys(some, len(rates) - at, law, bits)
            if largest(keys) > best:
                best = largest(keys)
                event, wait = at + lowest_bit(at_least(keys, best)), np.exp(-best)
    return event, wait
