"""The nodes of a tree of sequences: their keys, and which of them a beam keeps.

Nodes are the columns of an int64 table, which holds the first two fields as the bits of floats. A node whose TOKEN is
-1 is padding, and one whose PARENT is -1 is a finished sequence.
"""

import numpy as np

from gumbelmax.kernels.clocks import noise_at, noise_from_bits
from gumbelmax.kernels.keys import Key, key_of
from gumbelmax.kernels.philox import Stream, Streams, Tag, joined, random_words, stream_of
from gumbelmax.kernels.toolkit.compiling import FloatRows, IntegerRows, Integers, ValueRow, Word, kernel
from gumbelmax.kernels.toolkit.elementary import exp_and_complement, log
from gumbelmax.kernels.toolkit.heaps import replace_least
from gumbelmax.kernels.toolkit.lanes import WIDTH, Lanes, maximum, minimum, where
from gumbelmax.kernels.toolkit.scattered import gathered
from gumbelmax.kernels.toolkit.tracing import address, as_floats, load_part, multiplied, store_part, traced
from gumbelmax.kernels.truncation import held_below
from gumbelmax.kernels.values import Law, logits_of

KEY, LOG_PROB, SEED, SEARCH, PARENT, TOKEN, FIELDS = range(7)


@traced
def _node(stream: Stream, tag: Lanes | Tag, index: Lanes) -> tuple[Lanes, Lanes]:
    """A node's seed, and for a root its key."""
    w0, w1, w2, w3 = random_words(stream, tag, index)
    return joined(w0, w1).view(np.int64), noise_from_bits(joined(w2, w3))


@kernel
def fill_roots(nodes: IntegerRows, streams: Streams, tag: Word) -> None:
    """The table starts as zeros."""
    for search in range(nodes.shape[1]):
        seed, key = _node(stream_of(streams, search), tag, 0)
        as_floats(address(nodes, KEY))[search], nodes[SEED, search], nodes[SEARCH, search] = key, seed, search


def _race_key(values: Lanes, tokens: Lanes, law: Law, stream: Stream) -> tuple[Key, Lanes]:
    noise = noise_at(stream, maximum(tokens, 0))
    return key_of(values, noise, law), noise


@traced
def _children(
    own: tuple[Lanes, Lanes], first: tuple[Lanes, Lanes], law: Law, parent: tuple[Lanes, ...], total: tuple[Lanes, ...]
) -> tuple[Lanes, ...]:
    """The first three fields, from the logits and tokens of the children and of their families' first ones."""
    (parent_key, parent_log_prob), seed = (bits.view(np.float64) for bits in parent[:2]), parent[2].view(np.uint64)
    stream, (top, relative) = Stream(seed, seed & 0, seed & 0), total
    (key, noise), (best, _) = _race_key(*own, law, stream), _race_key(*first, law, stream)
    log_prob = parent_log_prob + minimum((logits_of(own[0], law) - top) / law.temperature - log(relative), 0.0)
    behind = (key.rounded - best.rounded + (key.error - best.error)) / law.temperature
    # The share of its clock that is left once the first child's has rung. That child keeps its parent's key.
    left = where(law.temperature > 0, exp_and_complement(minimum(behind, 0.0))[1], 0.0)
    held = where(left > 1e-300, held_below(parent_key, log_prob + noise - log(left)), parent_key)
    log_prob = where(law.temperature > 0, log_prob, parent_log_prob)
    return held.view(np.int64), log_prob.view(np.int64), _node(stream, Tag.NODE, own[1])[0]


@kernel
def fill_children(
    logits: ValueRow,
    law: Law,
    parents: Integers,
    tokens: Integers,
    nodes: IntegerRows,
    totals: FloatRows,
    out: IntegerRows,
) -> bool:
    """Describe the children, given as equally many winners of each node's race, in order. False if a node has none.

    `totals` has a row for each part of the nodes' `Total`s.
    """
    count = len(tokens) // nodes.shape[1]
    for at in range(0, len(tokens), WIDTH):
        left = len(tokens) - at
        rows, some = load_part(address(parents, at), left), load_part(address(tokens, at), left)
        firsts = multiplied(rows, count)
        key, log_prob, seed = _children(
            (load_part(address(logits, at), left), some),
            (gathered(logits, firsts), gathered(tokens, firsts)),
            law,
            (gathered(nodes, KEY, rows), gathered(nodes, LOG_PROB, rows), gathered(nodes, SEED, rows)),
            (gathered(totals, 0, rows), gathered(totals, 1, rows)),
        )
        fields = key, log_prob, seed, gathered(nodes, SEARCH, rows), rows, some
        for field in range(FIELDS):
            store_part(address(out, field, at), left, fields[field])
    least = 0
    for first in range(0, len(tokens), count):
        least = min(least, tokens[first])
    return least == 0


@kernel
def contest(nodes: IntegerRows, k: int, heaps: FloatRows, ties: Integers, out: Integers) -> tuple[int, int, int]:
    """List each search's first k nodes, in the table's order, which also decides between equal keys.

    Return how many, how many of them have a parent, and the most that have the same one; a family must be adjacent.
    Each search's heap is one longer than k, or than the table. It ends with the best key left out at its top.
    """
    keys, searches, tokens = as_floats(address(nodes, KEY)), address(nodes, SEARCH), address(nodes, TOKEN)
    size, parents = heaps.shape[1], address(nodes, PARENT)
    for search in range(len(heaps)):
        for at in range(size):
            heaps[search, at] = -np.inf
    for node in range(nodes.shape[1]):
        heap = address(heaps, searches[node])
        if (keys[node] > heap[0]) & (tokens[node] >= 0):
            replace_least(heap, size, keys[node])
    for search in range(len(heaps)):
        ties[search] = k
        for at in range(size):
            ties[search] -= heaps[search, at] > heaps[search, 0]
    kept = children = family = largest = 0
    for node in range(nodes.shape[1]):
        search, floor = searches[node], address(heaps, searches[node])[0]
        wins = (keys[node] > floor) & (tokens[node] >= 0)
        if keys[node] == floor and tokens[node] >= 0 and ties[search]:
            wins, ties[search] = True, ties[search] - 1
        is_child = wins & (parents[node] >= 0)
        family = family * (parents[node] == parents[max(node - 1, 0)]) + is_child
        out[kept], kept, children, largest = node, kept + wins, children + is_child, max(largest, family)
    return kept, children, largest
