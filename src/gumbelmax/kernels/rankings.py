"""Check rankings."""

from gumbelmax.kernels.toolkit.compiling import Integers, ValueRow, kernel


@kernel
def first_fault(items: ValueRow, length: int, size: int, seen: Integers) -> int:
    """Where a run of `length` first fails to be distinct items below `size` followed by -1s; -1 if none does.

    `seen` starts as zeros, and has a bit for each item.
    """
    for start in range(0, len(items), length):
        end = start
        while end < start + length and 0 <= items[end] < size and not seen[items[end] >> 6] >> (items[end] & 63) & 1:
            seen[items[end] >> 6] |= 1 << (items[end] & 63)
            end += 1
        for at in range(start, end):
            seen[items[at] >> 6] = 0
        for at in range(end, start + length):
            if items[at] != -1:
                return at
    return -1
