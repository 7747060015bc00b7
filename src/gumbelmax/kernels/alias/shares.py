"""Each unmasked item's share of an alias table, which has a column for each of them, in index order."""

from typing import Any, NamedTuple

from gumbelmax.kernels.toolkit.compiling import Address, helper
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, branch, lane_numbers, maximum, minimum, where
from gumbelmax.kernels.toolkit.tracing import (
    added,
    after,
    compensated,
    each_lane,
    load,
    load_part,
    store,
    summed,
    traced,
)
from gumbelmax.kernels.totals import relative_weights
from gumbelmax.kernels.values import (
    Law,
    exact_weights,
    from_ordinal,
    is_unmasked,
    logits_of,
    out_of_range,
    to_ordinal,
)

_SUMMED_PLAINLY = 16 * WIDTH


class Shares(NamedTuple):
    """Column `c`'s item should get `weights[c] * scale` columns. It is light if that is below 1, and otherwise heavy.

    `columns` is -1 after a bad value.
    """

    columns: Any
    weights: Any
    scale: Any


@traced
def _extremes(values: Lanes) -> tuple[Lanes, Lanes]:
    return to_ordinal(values), to_ordinal(values)


@traced
def _widened(extremes: tuple[Lanes, Lanes], values: Lanes) -> tuple[Lanes, Lanes]:
    return minimum(extremes[0], to_ordinal(values)), maximum(extremes[1], to_ordinal(values))


@traced
def _survey(extremes: tuple[Lanes, Lanes], like: Lanes, law: Law) -> tuple[Lanes, Lanes, Lanes]:
    """Whether a value is bad, whether one is masked, and the largest."""
    lowest, highest = extremes[0].reduce(minimum), extremes[1].reduce(maximum)
    has_masked = ~is_unmasked(from_ordinal(lowest, like.dtype), law)
    return out_of_range(lowest, highest, like.dtype, law), has_masked, from_ordinal(highest, like.dtype)


@traced
def _reference(heaviest: Lanes, law: Law) -> tuple[Lanes, Lanes]:
    """Whether plain division gives the relative weights; and the largest weight if so, otherwise the largest logit."""
    divides = ~law.is_logits & law.temperature.equals(1.0) & (exact_weights(heaviest) > 1e-250)
    return divides, branch(divides, lambda: exact_weights(heaviest), lambda: logits_of(heaviest, law))


@traced
def _weights(values: Lanes, count: Lanes, divides: Lanes, top: Lanes, law: Law) -> Lanes:
    """Weights as shares of the heaviest. Masked items and absent lanes get -1."""
    weights = branch(
        divides, lambda: exact_weights(values) / top, lambda: relative_weights(logits_of(values, law), top, law)
    )
    return where(is_unmasked(values, law) & (lane_numbers() < count), weights, -1.0)


@traced
def _present(weights: Lanes, count: Lanes) -> Lanes:
    return where(lane_numbers() < count, weights, 0.0)


@helper
def list_shares(values: Address, size: int, law: Law, items: Address, weights: Address) -> Shares:
    """Write the weights, in whole vectors, and if any item is masked the items of the columns."""
    some = load_part(values, size)
    extremes = _extremes(some)
    for start in range(WIDTH, size, WIDTH):
        extremes = _widened(extremes, load_part(after(values, start), size - start))
    is_bad, has_masked, heaviest = _survey(extremes, some, law)
    if is_bad:
        return Shares(-1, weights, 1.0)
    divides, top = _reference(heaviest, law)
    for start in range(0, size, WIDTH):
        some = load_part(after(values, start), size - start)
        store(weights, start, _weights(some, size - start, divides, top, law))
    columns = size
    if has_masked:
        columns = 0
        for item in range(size):
            weight = weights[item]
            items[columns], weights[columns] = item, weight
            columns += weight >= 0
    total = lost = 0.0  # one item will absorb this sum's error
    for start in range(0, columns, _SUMMED_PLAINLY):
        sums = each_lane(0.0)
        for at in range(start, min(start + _SUMMED_PLAINLY, columns), WIDTH):
            sums = added(sums, _present(load(weights, at), columns - at))
        total, lost = compensated((total, lost), summed(sums))
    return Shares(columns, weights, max(1.0, columns / total))  # so the heaviest item fills at least a column
