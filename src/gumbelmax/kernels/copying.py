"""Copies of the input that NumPy would make more slowly than the race runs."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import CopiedRows, Floats, ValueRow, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, branch, shuffle
from gumbelmax.kernels.toolkit.tracing import Array, address, load_part, store_part, traced
from gumbelmax.kernels.values import Law, exact_weights, has_bad_value, widened

_AHEAD = 2 * WIDTH  # lines; they lie too far apart for the CPU to fetch them by itself


@traced
def _turn_square(source: Array, line: Lanes, place: Lanes, out: Array) -> None:
    vectors, half = [address(source, line + at, place).load(WIDTH) for at in range(WIDTH)], WIDTH // 2
    for at in range(WIDTH):
        address(source, line + at + _AHEAD, place).prefetch()
    for _ in range(WIDTH.bit_length() - 1):  # each riffle moves one bit of the index from the line to the place
        vectors = [
            shuffle(vectors[at], vectors[at + half], (side + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)))
            for at in range(half)
            for side in (0, half)
        ]
    for at, vector in enumerate(vectors):
        address(out, place + at, line).store(vector)


@kernel
def transpose(source: ValueRows, out: CopiedRows) -> None:
    lines, places = source.shape
    if min(lines, places) < WIDTH:
        for line in range(lines):
            for place in range(places):
                address(out, place)[line] = address(source, line)[place]
        return
    for line in range(0, lines, WIDTH):
        for place in range(0, places, WIDTH):  # the last squares overlap their neighbours
            _turn_square(source, min(line, lines - WIDTH), min(place, places - WIDTH), out)


@traced
def _as_float64(values: Lanes, law: Law) -> Lanes:
    return branch(law.is_logits, lambda: widened(values).astype(np.float64), lambda: exact_weights(values))


@kernel
def copy_valid(values: ValueRow, is_logits: bool, out: Floats, start: int) -> bool:
    """Write weights or logits from `out[start]` on. Return False at a bad one."""
    law = Law(is_logits, 1.0)
    for at in range(0, len(values), WIDTH):
        some = load_part(address(values, at), len(values) - at)
        if has_bad_value(some, law):
            return False
        store_part(address(out, start + at), len(values) - at, _as_float64(some, law))
    return True
