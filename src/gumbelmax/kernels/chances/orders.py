"""The chance of a given order of winners. Exponentials and logarithms run over the ranks of all draws at once."""

import math

import numpy as np

from gumbelmax.kernels.chances.outsiders import COUNT, PULL, TOP, TOTAL
from gumbelmax.kernels.toolkit.compiling import FloatRows, Floats, kernel
from gumbelmax.kernels.toolkit.elementary import exp, exp_and_complement, log
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, minimum, where
from gumbelmax.kernels.toolkit.tracing import address, after, compensated, load_part, store_part, traced


@traced
def _store_lighter(leads: Pointer, count: Lanes, out: Pointer) -> None:
    """The lighter of two weights as a share of the heavier."""
    some = load_part(leads, count)
    store_part(out, count, exp(minimum(some, -some)))


@traced
def _store_steps(leads: Pointer, excesses: Pointer, count: Lanes) -> None:
    """`min(lead, 0) - log1p(excess)`."""
    some, excess = load_part(leads, count), load_part(excesses, count)
    total = 1.0 + excess
    steps = minimum(some, 0.0) - (log(total) + (excess - (total - 1.0)) / total)
    store_part(leads, count, where(some > -np.inf, steps, -np.inf))


@kernel
def to_steps(own: FloatRows, summaries: FloatRows, temperature: float, spare: FloatRows, out: Floats) -> None:
    """Turn the members' logits into each one's log-chance given those before it, or 0 for padding. `out` gets the sums.

    `own` and `spare` are contiguous. Ranks are taken from the end, so that weights are only ever added.
    """
    for index in range(len(own)):
        leads, top, count = address(own, index), summaries[index, TOP], int(summaries[index, COUNT])
        for rank in range(count, own.shape[1]):
            leads[rank] = np.inf
        for rank in range(count - 1, -1, -1):
            leads[rank], top = (leads[rank] - top) / temperature, max(top, leads[rank])
    for at in range(0, own.size, WIDTH):
        _store_lighter(after(address(own), at), own.size - at, after(address(spare), at))
    for index in range(len(own)):
        leads, shares, total = address(own, index), address(spare, index), summaries[index, TOTAL]
        for rank in range(int(summaries[index, COUNT]) - 1, -1, -1):
            excess = total * shares[rank] if leads[rank] >= 0 else total - 1 + shares[rank]
            shares[rank], total = excess, 1 + excess
    for at in range(0, own.size, WIDTH):
        _store_steps(after(address(own), at), after(address(spare), at), own.size - at)
    for index in range(len(own)):
        steps, total, lost = address(own, index), 0.0, 0.0
        for rank in range(own.shape[1]):
            total, lost = compensated((total, lost), steps[rank])
        out[index] = -np.inf if math.isnan(total) else total  # Kahan's sum turns -inf into NaN


@traced
def _store_chances(steps: Pointer, count: Lanes, misses: Pointer) -> None:
    for out, chances in zip((steps, misses), exp_and_complement(load_part(steps, count)), strict=True):
        store_part(out, count, chances)


@kernel
def to_slopes(steps: FloatRows, summaries: FloatRows, out: FloatRows) -> None:
    """Write the derivatives of the steps' sum in the members' tempered logits. The steps are used up."""
    for at in range(0, steps.size, WIDTH):
        _store_chances(after(address(steps), at), steps.size - at, after(address(out), at))
    for index in range(len(steps)):
        chances, slopes = address(steps, index), address(out, index)
        passed = 0.0  # the chances that the items left had at the earlier draws, added up
        for rank in range(int(summaries[index, COUNT])):
            missed = slopes[rank]
            slopes[rank], passed = missed - chances[rank] * passed, (passed + 1) * missed
        summaries[index, PULL] = passed
