"""Noise outside the race's blocks: for unary terms, for events, and behind an observed winner."""

import numpy as np

from gumbelmax.kernels.clocks import noise_from_bits
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import FloatRows, Floats, Integers, ValueRow, ValueRows, Word, kernel
from gumbelmax.kernels.toolkit.elementary import whole_to_float
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, lane_numbers, shuffle
from gumbelmax.kernels.toolkit.tracing import (
    address,
    at_least,
    each_lane,
    larger,
    largest,
    load_part,
    lowest_bit,
    store_part,
    traced,
)
from gumbelmax.kernels.totals import present_logits
from gumbelmax.kernels.truncation import held_below
from gumbelmax.kernels.values import Law, has_bad_value, logits_of

BAD_RATE, NO_EVENT = -2, -1


def _paired_bits(stream: Stream, tag: Tag, first: Lanes, count: int = WIDTH) -> Lanes:
    """64 bits for each of `count` positions from the even position `first`. A Philox call serves two."""
    calls = count // 2
    w0, w1, w2, w3 = random_words(stream, tag, (first >> 1) + lane_numbers(width=calls))
    return shuffle(joined(w0, w1), joined(w2, w3), (lane // 2 + lane % 2 * calls for lane in range(count)))


@traced
def _perturb(unaries: Pointer, scale: Lanes, stream: Stream, first: Lanes, out: Pointer) -> None:
    out.store(unaries.load(2 * WIDTH) + scale * noise_from_bits(_paired_bits(stream, Tag.UNARY, first, 2 * WIDTH)))


@kernel
def fill_perturbed(unaries: Floats, scale: float, streams: Streams, first: int, out: Floats) -> None:
    """Add scaled noise from the even position `first` on. `out` holds whole pairs of vectors, and `unaries` as many."""
    stream = stream_of(streams, 0)
    for at in range(0, len(out), 2 * WIDTH):
        _perturb(address(unaries, at), scale, stream, first + at, address(out, at))


@traced
def _screen_events(rates: Lanes, stream: Stream, first: Lanes, wait: Lanes) -> tuple[Lanes, Lanes]:
    """The events' bits, and whether any might ring before `wait`. No clock rings before U over its rate."""
    bits = _paired_bits(stream, Tag.JUMP, first)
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


@traced
def _fresh_race(logits: Lanes, top: Lanes, law: Law, stream: Stream, first: Lanes) -> tuple[Lanes, Lanes]:
    noise = noise_from_bits(_paired_bits(stream, Tag.POSTERIOR, first + 2))
    return noise, (logits - top) / law.temperature + noise


@traced
def _dethroned(noise: Lanes, stream: Stream, index: Lanes) -> Lanes:
    w0, w1, _, _ = random_words(stream, Tag.POSTERIOR, index)
    return held_below(noise, noise_from_bits(joined(w0, w1)))


@kernel
def fill_posterior(
    values: ValueRows, law: Law, sources: Integers, winners: Integers, streams: Streams, out: FloatRows
) -> bool:
    """Write the noise of `values[sources[r]]` given `winners[r]`. False if a value is bad or a winner is masked.

    Whoever wins, the best key has the same law, and so have the losers' keys below it. So run a fresh race, hand its
    best key to the observed winner, and draw the key of the item that had it again, below it.
    """
    size = out.shape[1]
    for row in range(len(out)):
        stream, source, tops = stream_of(streams, row), sources[row], each_lane(LOWEST_KEY)
        for at in range(0, size, WIDTH):
            some = load_part(address(values, source, at), size - at)
            if has_bad_value(some, law):
                return False
            tops = larger(tops, logits_of(some, law))
        top, best, leader = largest(tops), -np.inf, 0
        for at in range(0, size, WIDTH):
            logits = present_logits(load_part(address(values, source, at), size - at), size - at, law)
            noise, keys = _fresh_race(logits, top, law, stream, at)
            store_part(address(out, row, at), size - at, noise)
            if largest(keys) > best:
                best = largest(keys)
                leader = at + lowest_bit(at_least(keys, best))
        logit = logits_of(address(values, source)[winners[row]], law)
        if logit == -np.inf:
            return False
        out[row, leader] = _dethroned(out[row, leader], stream, 0)
        out[row, winners[row]] = (top - logit) / law.temperature + best
    return True
