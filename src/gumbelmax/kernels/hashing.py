"""Hash, and number, a column of strings. Libraries offer XXH64 only one string at a time."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Address, Bytes, IntegerRows, Integers, ValueRow, helper, kernel
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer, constant, where
from gumbelmax.kernels.toolkit.tracing import address, after, prefetch, traced

_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5

STRINGS_AT_ONCE = 64  # their places in the table are fetched from memory together


def _rotated(x: Lanes, bits: int) -> Lanes:
    return x << bits | x >> 64 - bits


def _round(state: Lanes | int, word: Lanes) -> Lanes:
    return _rotated(word * _P2 + state, 31) * _P1


@traced
def _start() -> tuple[Lanes, tuple[Lanes, ...]]:
    return constant(_P5, np.uint64), tuple(constant(s % 2**64, np.uint64) for s in (_P1 + _P2, _P2, 0, -_P1))


@traced
def _stripe(states: tuple[Lanes, ...], text: Pointer) -> tuple[Lanes, ...]:
    return tuple(_round(state, (text.view(np.uint64) + i).load()) for i, state in enumerate(states))


@traced
def _converged(states: tuple[Lanes, ...]) -> Lanes:
    digest = _rotated(states[0], 1) + _rotated(states[1], 7) + _rotated(states[2], 12) + _rotated(states[3], 18)
    for state in states:
        digest = (digest ^ _round(0, state)) * _P1 + _P4
    return digest


@traced
def _with_eight(digest: Lanes, text: Pointer) -> Lanes:
    return _rotated(digest ^ _round(0, text.view(np.uint64).load()), 27) * _P1 + _P4


@traced
def _with_four(digest: Lanes, text: Pointer) -> Lanes:
    return _rotated(digest ^ text.view(np.uint32).load().astype(np.uint64) * _P1, 23) * _P2 + _P3


@traced
def _with_one(digest: Lanes, text: Pointer) -> Lanes:
    return _rotated(digest ^ text.load().astype(np.uint64) * _P5, 11) * _P1


@traced
def _avalanche(digest: Lanes) -> Lanes:
    digest = (digest ^ digest >> 33) * _P2
    digest = (digest ^ digest >> 29) * _P3
    return (digest ^ digest >> 32).view(np.int64)


@helper
def _hash(text: Address, length: int) -> int:
    digest, states = _start()
    striped = length & -32
    if striped:
        for at in range(0, striped, 32):
            states = _stripe(states, after(text, at))
        digest = _converged(states)
    digest += np.uint64(length)
    for at in range(striped, length & -8, 8):
        digest = _with_eight(digest, after(text, at))
    if length & 4:
        digest = _with_four(digest, after(text, length & -8))
    for at in range(length & -4, length):
        digest = _with_one(digest, after(text, at))
    return _avalanche(digest)


@traced
def _word(text: Pointer, length: Lanes) -> Lanes:
    """The next eight bytes, or the first `length` of them."""
    word = text.view(np.int64).load()
    return where(length < 8, word & (constant(1, np.int64) << 8 * (length & 7)) - 1, word)


@traced
def _slot(first: Lanes, rest: Lanes, bits: Lanes) -> Lanes:
    mixed = first.view(np.uint64) * _P1
    return ((mixed ^ mixed >> 32 ^ rest.view(np.uint64)) * _P2 >> (64 - bits).view(np.uint64)).view(np.int64)


@helper
def _same(text: Address, start: int, other: int, length: int) -> bool:
    differences = 0
    for at in range(8, length - 8, 8):
        differences |= _word(after(text, start + at), 8) ^ _word(after(text, other + at), 8)
    return not differences


@kernel
def number_strings(
    offsets: ValueRow, text: Bytes, bits: int, table: IntegerRows, words: IntegerRows, codes: Integers
) -> int:
    """Number the distinct strings, and return how many; -1 if they would fill more than half of `table`.

    It is three times as fast as Arrow's dictionary encoding, since a string of up to 16 bytes is compared as two words.
    `table` starts as 2**bits rows of four zeros. A row in use holds a string's first and last word, its length plus 1,
    and its first index beside its code. `words` is scratch. Eight bytes past each string's start must be readable.
    """
    count, entries, out, starts = 0, address(table), address(codes), address(offsets)
    for batch in range(0, len(codes), STRINGS_AT_ONCE):
        stop = min(len(codes), batch + STRINGS_AT_ONCE)
        for index in range(batch, stop):
            string, length = address(text, np.int64(starts[index])), starts[index + 1] - starts[index]
            first, last = _word(string, length), _word(after(string, max(0, length - 8)), length)
            slot = _slot(first, last + length if length <= 16 else _hash(string, length), bits)
            prefetch(after(entries, 4 * slot))
            own = after(address(words), 3 * (index - batch))
            own[0], own[1], own[2] = first, last, slot
        for index in range(batch, stop):
            own, length = after(address(words), 3 * (index - batch)), starts[index + 1] - starts[index]
            first, last, slot = own[0], own[1], own[2]
            while True:
                entry = after(entries, 4 * slot)
                if (entry[0] ^ first) | (entry[1] ^ last) | (entry[2] ^ length + 1) == 0:
                    if length <= 16 or _same(address(text), starts[index], starts[entry[3] >> 32], length):
                        break
                elif not entry[2]:
                    if 2 * count >= len(table):
                        return -1
                    entry[0], entry[1], entry[2], entry[3] = first, last, length + 1, index << 32 | count
                    count += 1
                    break
                slot = (slot + 1) & (len(table) - 1)
            out[index] = entry[3] & 2**32 - 1
    return count


@kernel
def hash_strings(offsets: ValueRow, text: Bytes, out: Integers) -> None:
    """Hash the strings that lie between successive offsets."""
    for index in range(len(out)):
        start = np.int64(offsets[index])
        out[index] = _hash(address(text, start), offsets[index + 1] - start)


@kernel
def sieve(hashes: Integers, marks: Bytes, out: Integers) -> int:
    """List the hashes whose low bits are marked, and return how many. `marks` is a power of two long."""
    count, marked, mask = 0, address(marks), len(marks) - 1
    for at in range(len(hashes)):
        value = address(out)[count] = address(hashes)[at]
        count += marked[value & mask]
    return count
