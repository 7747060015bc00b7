"""The order of the race: the exact sum `logit + temperature * noise`, then the lower position."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gumbelmax.kernels.clocks import noise_at, noise_of_ids
from gumbelmax.kernels.philox import Streams, stream_of
from gumbelmax.kernels.toolkit.compiling import FloatRows, Integers, ValueRow, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, constant, where
from gumbelmax.kernels.toolkit.tracing import Array, address, load_part, store_part, traced
from gumbelmax.kernels.values import Law, logits_of

LOWEST_KEY = -sys.float_info.max  # only masked items lie below it

# In this range, scaled noise neither underflows nor carries a finite logit to infinity.
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-300, 1e290


class Key(NamedTuple):
    """A sum held exactly. Compared field by field, two keys are in the order of their sums."""

    rounded: Any
    error: Any


@traced
def key_of(values: Lanes, noise: Lanes, law: Law) -> Key:
    logits, noise = logits_of(values, law), noise * law.temperature
    rounded = logits + noise
    # Knuth's two-sum. The error keeps the noise alive beside a logit such as 1e20.
    absorbed = rounded - logits
    error = (logits - (rounded - absorbed)) + (noise - absorbed)
    return Key(rounded, where(logits > -np.inf, error, 0.0))


def beats(key: Key, other: Key) -> Any:
    return (key.rounded > other.rounded) | key.rounded.equals(other.rounded) & (key.error > other.error)


@traced
def _store_keys(values: Lanes, noise: Lanes, law: Law, out: Array, at: Lanes, count: Lanes) -> None:
    for row, field in enumerate((*key_of(values, noise, law), logits_of(values, law))):
        store_part(address(out, constant(row, np.int64), at), count, field)


@kernel
def keys_at(values: ValueRow, law: Law, streams: Streams, rows: Integers, positions: Integers, out: FloatRows) -> None:
    """Write the rounded keys, their errors and the logits of scattered items, in the three rows of `out`."""
    for at in range(0, len(values), WIDTH):
        count = len(values) - at
        stream = stream_of(streams, load_part(address(rows, at), count))
        noise = noise_at(stream, load_part(address(positions, at), count))
        _store_keys(load_part(address(values, at), count), noise, law, out, at, count)


@kernel
def keys_of_ids(values: ValueRow, law: Law, streams: Streams, hashes: Integers, out: FloatRows) -> None:
    """As `keys_at`, for items known by the hashes of their ids."""
    for at in range(0, len(values), WIDTH):
        count = len(values) - at
        noise = noise_of_ids(stream_of(streams, 0), load_part(address(hashes, at), count))
        _store_keys(load_part(address(values, at), count), noise, law, out, at, count)
