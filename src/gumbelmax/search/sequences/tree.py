"""The race over a tree of sequences, run from the top (Kool, van Hoof and Welling, 2019).

A prefix's key is the best key of the sequences that start with it. Given that, its children race among themselves, and
their clocks are shifted so that the first rings when the prefix's did. Each prefix has a seed of its own, derived from
its parent's and its token, so a sequence's key does not depend on how the tree is searched.
"""

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.containers import to_numpy
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import FIRST_STEP
from gumbelmax.draws import Floats
from gumbelmax.kernels.philox import Streams, Tag
from gumbelmax.kernels.search.tree import FIELDS, KEY, LOG_PROB, SEED, fill_children, fill_roots
from gumbelmax.sampling.indices import draw
from gumbelmax.sampling.race import total_weight

Nodes = NDArray[np.int64]  # a table [FIELDS, nodes], as in `kernels.search.tree`


def roots(streams: Streams, count: int, tag: Tag = Tag.ROOT) -> Nodes:
    """A root's key is random too. Were it fixed, estimation weights would be biased."""
    fill_roots(nodes := np.zeros((FIELDS, count), np.int64), streams, tag)
    return nodes


def seeds_of(nodes: Nodes) -> NDArray[np.uint64]:
    return nodes[SEED].view(np.uint64)


def keys_and_log_probs(nodes: Nodes) -> Floats:
    return nodes[KEY : LOG_PROB + 1].view(np.float64)


def totals_of(batch: Distribution) -> Floats:
    """The two parts of each row's `Total`. The logits stay on their card, but the search runs on the host."""
    total = total_weight(batch)
    return np.array([*map(to_numpy, total)] if batch.card else total)


def best_children(nodes: Nodes, batch: Distribution, totals: Floats, count: int) -> Nodes:
    """Equally many children of each node, best first and then padding. Its next-token logits are a row of `batch`."""
    if not batch.size:
        batch.refuse(1)
    count = min(count, batch.size) if batch.law.temperature else 1
    tokens = draw(batch, count, Streams(seeds_of(nodes), 0, 0, FIRST_STEP), padded=True)
    parents, tokens = np.arange(batch.rows).repeat(count), (to_numpy(tokens) if batch.card else tokens).ravel()
    children = np.empty((FIELDS, len(tokens)), np.int64)
    if not fill_children(batch.take(parents, tokens), batch.law, parents, tokens, nodes, totals, children):
        batch.refuse(1)
    return children
