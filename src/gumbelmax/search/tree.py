"""The race over a tree of sequences, run from the top (Kool, van Hoof and Welling, 2019).

A prefix's key is the best key of the sequences that start with it. Given that, its children race among themselves, and
their clocks are shifted so that the first rings when the prefix's did. Each prefix has a seed of its own, derived from
its parent's and its token, so a sequence's key does not depend on how the tree is searched.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.draws import Floats, Total
from gumbelmax.kernels.philox import Streams, Tag
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.noise import gumbel_from, held_below, random_bits
from gumbelmax.sampling.ordering import Positions, exact_keys

_STEP = np.zeros(1, np.uint64)


class Nodes(NamedTuple):
    keys: Floats
    log_probs: Floats
    seeds: NDArray[np.uint64]

    def take(self, indices: Any) -> "Nodes":
        return Nodes(self.keys[indices], self.log_probs[indices], self.seeds[indices])


class Children(NamedTuple):
    """Some nodes' best children, by parent and then best first."""

    parents: Positions
    tokens: Positions
    keys: Floats
    log_probs: Floats

    def take(self, indices: Any) -> "Children":
        return Children(*(field[indices] for field in self))

    def as_nodes(self, parents: Nodes) -> Nodes:
        seeds = random_bits(Streams(parents.seeds, 0, 0, _STEP), Tag.NODE, self.parents, self.tokens)[0]
        return Nodes(self.keys, self.log_probs, seeds)


def roots(streams: Streams, count: int) -> Nodes:
    """A root's key is random too. Were it fixed, estimation weights would be biased."""
    seeds, bits = random_bits(streams, Tag.ROOT, np.arange(count), np.zeros(count, np.int64))
    return Nodes(gumbel_from(bits), np.zeros(count), seeds)


def best_children(nodes: Nodes, batch: Distribution, total: Total, count: int) -> Children:
    """Up to `count` children of each node, whose next-token logits are the rows of `batch`."""
    streams, temperature = Streams(nodes.seeds, 0, 0, _STEP), batch.law.temperature
    winners = draw(batch, min(count, batch.size) if temperature else 1, streams, padded=True)
    if not winners.size or winners[:, 0].min() < 0:
        batch.refuse(1)
    parents, ranks = np.divmod(np.flatnonzero(winners >= 0), winners.shape[1])
    tokens = winners[parents, ranks]
    if not temperature:
        return Children(parents, tokens, nodes.keys, nodes.log_probs)
    rounded, error, logits = exact_keys(batch.take(parents, tokens), batch.law, streams, parents, tokens)
    firsts = np.arange(len(ranks)) - ranks
    with np.errstate(all="ignore"):
        log_probs = nodes.log_probs[parents] + total.log_shares(logits, parents, temperature)
        free_keys = log_probs + (rounded - logits + error) / temperature
        behind = (rounded - rounded[firsts] + (error - error[firsts])) / temperature
        # The wait after the first child's clock, as a key. It is infinite for that child, which keeps its parent's.
        keys = held_below(nodes.keys[parents], free_keys - np.log(-np.expm1(behind)))
    return Children(parents, tokens, keys, log_probs)
