"""Gumbel keys held below a bound, and with them the keys of a search node's children."""

import numpy as np

from gumbelmax.kernels.clocks import noise_at, noise_from_bits
from gumbelmax.kernels.keys import Key, key_of
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import FloatRows, Floats, IntegerRows, Integers, ValueRows, Word, Words, kernel
from gumbelmax.kernels.toolkit.elementary import exp, exp_and_complement, log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, lane_numbers, maximum, minimum, where
from gumbelmax.kernels.toolkit.tracing import address, load_part, store_part, traced
from gumbelmax.kernels.values import Law, logits_of

_NODE = int(Tag.NODE)


def held_below(upper: Lanes, keys: Lanes) -> Lanes:
    """Keys as they would be given that they lie below `upper`: their clocks start once its own has rung."""
    share = exp(minimum(upper - keys, keys - upper))
    rounded = 1.0 + share  # the quotient undoes this rounding, so that a tiny share still counts
    return minimum(upper, keys) - where(rounded > 1.0, log(rounded) * share / (rounded - 1.0), share)


@traced
def _truncated(locations: Lanes, uppers: Lanes, stream: Stream, first: Lanes) -> Lanes:
    w0, w1, _, _ = random_words(stream, Tag.TRUNCATED, first + lane_numbers())
    return held_below(uppers, locations + noise_from_bits(joined(w0, w1)))


@traced
def _are_valid(locations: Lanes, uppers: Lanes) -> Lanes:
    return ~(~((locations < np.inf) & (uppers <= np.inf))).any()


@kernel
def fill_truncated(locations: FloatRows, uppers: FloatRows, streams: Streams, out: FloatRows) -> bool:
    """Return False at a NaN, or at a location of +inf."""
    for row in range(len(out)):
        for at in range(0, out.shape[1], WIDTH):
            count = out.shape[1] - at
            location, upper = load_part(address(locations, row, at), count), load_part(address(uppers, row, at), count)
            if not _are_valid(location, upper):
                return False
            store_part(address(out, row, at), count, _truncated(location, upper, stream_of(streams, row), at))
    return True


@traced
def _node(stream: Stream, tag: Lanes, index: Lanes) -> tuple[Lanes, Lanes]:
    """A node's seed, and for a root its key."""
    w0, w1, w2, w3 = random_words(stream, tag, index)
    return joined(w0, w1).view(np.int64), noise_from_bits(joined(w2, w3))


@kernel
def fill_roots(keys: Floats, streams: Streams, tag: Word, seeds: Integers) -> None:
    for row in range(len(keys)):
        seeds[row], keys[row] = _node(stream_of(streams, row), tag, 0)


@traced
def _race_key(values: Lanes, tokens: Lanes, law: Law, stream: Stream) -> tuple[Key, Lanes, Lanes]:
    noise = noise_at(stream, maximum(tokens, 0))
    return key_of(values, noise, law), logits_of(values, law), noise


@traced
def _children(
    raced: tuple[Key, Lanes, Lanes], best: Key, law: Law, parent: tuple[Lanes, Lanes], total: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes]:
    (key, logits, noise), (parent_key, parent_log_prob), (top, relative) = raced, parent, total
    log_probs = parent_log_prob + minimum((logits - top) / law.temperature - log(relative), 0.0)
    behind = (key.rounded - best.rounded + (key.error - best.error)) / law.temperature
    # The share of its clock that is left once the first child's has rung. That child keeps its parent's key.
    left = exp_and_complement(minimum(behind, 0.0))[1]
    return where(left > 1e-300, held_below(parent_key, log_probs + noise - log(left)), parent_key), log_probs


@kernel
def fill_children(
    logits: ValueRows,
    law: Law,
    tokens: IntegerRows,
    parents: FloatRows,
    parent_seeds: Words,
    keys: FloatRows,
    log_probs: FloatRows,
    seeds: IntegerRows,
) -> None:
    """Describe the children `tokens`, the winners of each row's race in order, given their `logits`; -1s give junk.

    The four rows of `parents` hold their keys, their log-probabilities and the two parts of their `Total`s.
    """
    for row in range(len(tokens)):
        stream = Stream(parent_seeds[row], np.uint64(0), np.uint64(0))
        best = _race_key(logits[row, 0], tokens[row, 0], law, stream)[0]
        parent, total = (parents[0, row], parents[1, row]), (parents[2, row], parents[3, row])
        for at in range(0, tokens.shape[1], WIDTH):
            count = tokens.shape[1] - at
            some, values = load_part(address(tokens, row, at), count), load_part(address(logits, row, at), count)
            own_keys, own_log_probs = _children(_race_key(values, some, law, stream), best, law, parent, total)
            store_part(address(keys, row, at), count, own_keys)
            store_part(address(log_probs, row, at), count, own_log_probs)
            store_part(address(seeds, row, at), count, _node(stream, np.uint64(_NODE), some)[0])
