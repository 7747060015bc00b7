"""XXH64 with seed 0, over a column of strings. Libraries offer it only one string at a time."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Address, Bytes, Integers, ValueRow, helper, kernel
from gumbelmax.kernels.toolkit.lanes import Lanes, Pointer, constant
from gumbelmax.kernels.toolkit.tracing import address, after, traced

_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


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


@kernel
def hash_strings(offsets: ValueRow, text: Bytes, out: Integers) -> None:
    """Hash the strings that lie between successive offsets."""
    for index in range(len(out)):
        start = np.int64(offsets[index])
        out[index] = _hash(address(text, start), offsets[index + 1] - start)
