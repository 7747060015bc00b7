"""A quick check of many short rankings."""

from gumbelmax.kernels.toolkit.compiling import ValueRow, kernel

MAX_LENGTH = 32  # the check is quadratic


@kernel
def are_valid(items: ValueRow, length: int, size: int) -> bool:
    """Whether each run of `length` holds distinct items below `size`, followed only by -1s."""
    bad = False
    for start in range(0, len(items), length):
        for at in range(start, start + length):
            bad |= (items[at] < -1) | (items[at] >= size)
            for earlier in range(start, at):
                bad |= (items[at] >= 0) & ((items[earlier] == items[at]) | (items[earlier] < 0))
    return not bad
