"""The race over a tree of sequences, run from the top (Kool, van Hoof and Welling, 2019).

A prefix's key is the best key of the sequences that start with it. Given that, its children race among themselves, and
their clocks are shifted so that the first rings when the prefix's did. Each prefix has a seed of its own, derived from
its parent's and its token, so a sequence's key does not depend on how the tree is searched.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numpy
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import FIRST_STEP
from gumbelmax.draws import Floats, Total
from gumbelmax.kernels.philox import Streams, Tag
from gumbelmax.kernels.truncation import fill_children, fill_roots
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.race import total_weight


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
    seeds: NDArray[np.uint64]

    def take(self, indices: Any) -> "Children":
        return Children(*(field[indices] for field in self))

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.keys, self.log_probs, self.seeds)


def roots(streams: Streams, count: int, tag: Tag = Tag.ROOT) -> Nodes:
    """A root's key is random too. Were it fixed, estimation weights would be biased."""
    keys, seeds = np.empty(count), np.empty(count, np.int64)
    fill_roots(keys, streams, tag, seeds)
    return Nodes(keys, np.zeros(count), seeds.view(np.uint64))


def next_tokens(logits: Any, temperature: float) -> tuple[Distribution, Total]:
    """The logits, which stay on their card, and their totals. The search itself runs on the host."""
    batch = Distribution(None, logits, temperature, stay=True)
    return batch, Total(*map(to_numpy, total_weight(batch)))


def best_children(nodes: Nodes, batch: Distribution, total: Total, count: int) -> Children:
    """Up to `count` children of each node, whose next-token logits are the rows of `batch`."""
    count = min(count, batch.size) if batch.law.temperature else 1
    tokens = to_numpy(draw(batch, count, Streams(nodes.seeds, 0, 0, FIRST_STEP), padded=True))
    found = np.flatnonzero(tokens >= 0)
    if not batch.size or (len(found) < tokens.size and tokens[:, 0].min() < 0):
        batch.refuse(1)
    (keys, log_probs), seeds = np.empty((2, *tokens.shape)), np.empty_like(tokens)
    logits = batch.take(np.arange(batch.rows).repeat(count), tokens.ravel()).reshape(tokens.shape)
    parents = np.array((nodes.keys, nodes.log_probs, *total))
    fill_children(logits, batch.law, tokens, parents, nodes.seeds, keys, log_probs, seeds)
    if not batch.law.temperature:
        keys, log_probs = nodes.keys, nodes.log_probs
    fields: Any = (field.ravel()[found] for field in (tokens, keys, log_probs, seeds.view(np.uint64)))
    return Children(found // count, *fields)
