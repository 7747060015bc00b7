"""The noise behind an observed winner."""

import numpy as np

from gumbelmax.kernels.clocks import noise_from_bits
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.search.noise import paired_bits
from gumbelmax.kernels.toolkit.compiling import FloatRows, Integers, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, maximum, where
from gumbelmax.kernels.toolkit.scattered import gathered, scatter
from gumbelmax.kernels.toolkit.tracing import (
    Array,
    above,
    address,
    at_least,
    each_lane,
    larger,
    largest,
    load_part,
    lowest_bit,
    rows_in_lanes,
    store_part,
    traced,
)
from gumbelmax.kernels.totals import present_logits
from gumbelmax.kernels.truncation import held_below
from gumbelmax.kernels.values import Law, has_bad_value, logits_of


@traced
def _posterior_bits(stream: Stream, index: Lanes) -> tuple[Lanes, Lanes]:
    """Call 0 draws a key again, and call `i` serves the items `2i - 2` and `2i - 1`."""
    w0, w1, w2, w3 = random_words(stream, Tag.POSTERIOR, index)
    return joined(w0, w1), joined(w2, w3)


@traced
def _bits_of_items(stream: Stream, first: Lanes) -> Lanes:
    return paired_bits(stream, Tag.POSTERIOR, first + 2)


@traced
def _fresh_race(logits: Lanes, top: Lanes, law: Law, bits: Lanes) -> tuple[Lanes, Lanes]:
    noise = noise_from_bits(bits)
    return noise, (logits - top) / law.temperature + noise


@traced
def _dethroned(noise: Lanes, stream: Stream, index: Lanes) -> Lanes:
    return held_below(noise, noise_from_bits(_posterior_bits(stream, index)[0]))


@traced
def _enthroned(logit: Lanes, top: Lanes, best: Lanes, law: Law) -> Lanes:
    """The noise that gives this logit the best key. It is rounded up, so that the item wins however far behind."""
    behind = (top - logit) / law.temperature
    noise = behind + best
    return where(noise - behind < best, noise + maximum(noise, -noise) * 2.0**-52, noise)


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
            noise, keys = _fresh_race(logits, top, law, _bits_of_items(stream, at))
            store_part(address(out, row, at), size - at, noise)
            if largest(keys) > best:
                best = largest(keys)
                leader = at + lowest_bit(at_least(keys, best))
        logit = logits_of(address(values, source)[winners[row]], law)
        if logit == -np.inf:
            return False
        out[row, leader] = _dethroned(out[row, leader], stream, 0)
        out[row, winners[row]] = _enthroned(logit, top, best, law)
    return True


@traced
def _rows_from(first: Lanes, count: Lanes, sources: Array, winners: Array) -> tuple[Lanes, Lanes, Lanes]:
    """A row in each lane, with its source and winner."""
    rows = rows_in_lanes(first, count)
    return rows, gathered(sources, rows), gathered(winners, rows)


@traced
def _enter(
    lead: tuple[Lanes, Lanes], logits: Lanes, top: Lanes, law: Law, bits: Lanes, item: Lanes
) -> tuple[tuple[Lanes, Lanes], Lanes]:
    """Enter an item in each lane's race. Return the best keys with their items, and its noise."""
    (best, leaders), (noise, keys) = lead, _fresh_race(logits, top, law, bits)
    return (maximum(keys, best), where(keys > best, item, leaders)), noise


@kernel
def fill_short_posterior(
    values: ValueRows, law: Law, sources: Integers, winners: Integers, streams: Streams, out: FloatRows
) -> bool:
    """`fill_posterior` with a row in each lane, for rows too short to fill the lanes."""
    for first in range(0, len(out), WIDTH):
        rows, own, observed = _rows_from(first, len(out), sources, winners)
        stream, tops = stream_of(streams, rows), each_lane(LOWEST_KEY)
        for item in range(out.shape[1]):
            some = gathered(values, own, item)
            if has_bad_value(some, law):
                return False
            tops = larger(tops, logits_of(some, law))
        logits = logits_of(gathered(values, own, observed), law)
        if above(logits, -np.inf) < 2**WIDTH - 1:
            return False
        lead = each_lane(-np.inf), observed
        for even in range(0, out.shape[1], 2):
            bits, spare = _posterior_bits(stream, 1 + even // 2)
            for item in range(even, min(even + 2, out.shape[1])):
                lead, noise = _enter(lead, logits_of(gathered(values, own, item), law), tops, law, bits, item)
                scatter(noise, out, rows, item)
                bits = spare
        scatter(_dethroned(gathered(out, rows, lead[1]), stream, 0), out, rows, lead[1])
        scatter(_enthroned(logits, tops, lead[0], law), out, rows, observed)
    return True
