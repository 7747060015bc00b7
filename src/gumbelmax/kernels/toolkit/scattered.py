"""Read and write an array at a different place for each lane."""

from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, stack
from gumbelmax.kernels.toolkit.tracing import Array, address, traced


def _places(array: Array, *index: Lanes) -> list[Pointer]:
    return [address(array, *(part[lane] if part.width else part for part in index)) for lane in range(WIDTH)]


@traced
def gathered(array: Array, *index: Lanes) -> Lanes:
    return stack([place.load() for place in _places(array, *index)])


@traced
def scatter(numbers: Lanes, array: Array, *index: Lanes) -> None:
    for lane, place in enumerate(_places(array, *index)):
        place.store(numbers[lane])
