"""The best labels of a chain, by dynamic programming."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Address, Floats, IntegerRows, ValueRows, helper, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, Pointer, maximum
from gumbelmax.kernels.toolkit.tracing import address, after, each_lane, store, traced


@traced
def _through(best: Lanes, score: Lanes, pairwise: Pointer) -> Lanes:
    return maximum(score + pairwise.load(WIDTH), best)


@helper
def _best_label(scores: Address, links: Address, labels: int) -> int:
    """The first label with the highest score plus link. Its link is `links[label * labels]`."""
    best, chosen = -np.inf, 0
    for label in range(labels):
        score = scores[label] + links[label * labels]
        chosen, best = label if score > best else chosen, max(best, score)
    return chosen


@kernel
def best_chains(
    unaries: ValueRows, pairwise: Floats, stride: int, forward: Floats, states: IntegerRows, scores: Floats
) -> None:
    """Solve each row of `unaries`. The link after variable `i` has its table at `pairwise[i * stride]`.

    `pairwise` and the scratch row `forward` must run on for WIDTH entries, where whole vectors overrun.
    """
    length = states.shape[1]
    labels = unaries.shape[1] // length
    for row in range(len(unaries)):
        own, state, last = address(unaries, row), address(states, row), 0
        for label in range(labels):
            forward[label] = 0.0
        for i in range(length):
            here, top = address(forward, i * labels), -np.inf
            for label in range(labels):
                here[label] += own[i * labels + label]
                last, top = label if here[label] > top else last, max(top, here[label])
            # Keeping the best at 0 stops one huge term from rounding away all later ones.
            for label in range(labels):
                here[label] -= top
            for at in range(0, labels if i + 1 < length else 0, WIDTH):
                best = each_lane(-np.inf)
                for label in range(labels):
                    best = _through(best, here[label], address(pairwise, i * stride + label * labels + at))
                store(here, labels + at, best)
        state[length - 1], score = last, own[(length - 1) * labels + last]
        for i in range(length - 2, -1, -1):
            links = after(address(pairwise, i * stride), last)
            last = state[i] = _best_label(address(forward, i * labels), links, labels)
            score += own[i * labels + last] + links[last * labels]
        scores[row] = score
