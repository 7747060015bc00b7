"""The stepwise core of stochastic beam search, for one or more independent searches."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.draws import Draws, log_inclusion
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.search.tree import FIELDS, PARENT, SEARCH, TOKEN, contest
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.sequences.tree import best_children, keys_and_log_probs, roots, totals_of

_FIRST_CHILDREN = 4  # asked of each beam at first; past the early steps, few have more than one that matters


@dataclass(frozen=True, eq=False)
class Sequences(Draws):
    """`Draws` whose items are tuples of tokens. `finished` is False for those that the length limit cut off."""

    finished: NDArray[np.bool_] = field(kw_only=True)


class Beam:
    """Each search's k best prefixes. Finished sequences keep their keys, and go on competing.

    The open prefixes are rows, ordered by search and then by parent, so that most steps leave them where they were.
    """

    def __init__(self, k: int, streams: Streams, searches: int) -> None:
        self.k, self._nodes, self.prefixes = k, roots(streams, searches), np.empty((searches, 0), np.int64)
        self._thresholds = np.full(searches, -np.inf)  # the best key ever pruned
        self._leaves = np.empty((FIELDS, 0), np.int64)
        self._finished: list[tuple[int, ...]] = []  # the leaves' tokens
        if not k:
            self._thresholds = keys_and_log_probs(self._nodes)[0]
            self._nodes, self.prefixes = self._nodes[:, :0], self.prefixes[:0]

    @property
    def searches(self) -> Positions:
        """The search of each open row."""
        return self._nodes[SEARCH]

    def advance(self, batch: Distribution) -> tuple[Positions, Positions]:
        """Extend the open prefixes, given their next-token logits. Return each new row's parent row and token."""
        count = min(_FIRST_CHILDREN, self.k + 1) if self.prefixes.shape[1] else self.k + 1
        totals, searches = totals_of(batch), len(self._thresholds)
        nodes = best_children(self._nodes, batch, totals, count)
        while True:
            rivals = np.concatenate((nodes, self._leaves), 1) if self._finished else nodes
            heaps, wins = np.empty((searches, min(self.k, rivals.shape[1]) + 1)), np.empty(rivals.shape[1], np.int64)
            kept, children, largest_family = contest(rivals, self.k, heaps, np.empty(searches, np.int64), wins)
            np.maximum(self._thresholds, heaps[:, 0], out=self._thresholds)
            if largest_family < count or count >= batch.size:
                break
            # A beam whose last known child is among the first k may have more that are. Losers stay losers.
            nodes = nodes.take(wins[:children], 1)
            is_full = np.bincount(nodes[PARENT]) == count
            asked, count = is_full.nonzero()[0], min(4 * count, self.k + 1)
            more = best_children(self._nodes.take(asked, 1), batch.with_rows(asked), totals.take(asked, 1), count)
            more[PARENT] = asked[more[PARENT]]
            nodes[TOKEN, is_full[nodes[PARENT]]] = -1
            nodes = np.concatenate((nodes, more), 1)
            nodes = nodes.take(nodes[PARENT].argsort(kind="stable"), 1)
        if kept - children < len(self._finished):
            leaves = wins[children:kept] - nodes.shape[1]
            self._leaves, self._finished = self._leaves.take(leaves, 1), [self._finished[i] for i in leaves.tolist()]
        self._nodes = nodes.take(wins[:children], 1)
        parents, tokens = self._nodes[PARENT], self._nodes[TOKEN]
        self.prefixes = np.concatenate((self.prefixes.take(parents, 0), tokens[:, None]), 1)
        return parents, tokens

    def finish(self, rows: NDArray[np.bool_]) -> None:
        """Stop extending some rows. The others move up."""
        if rows.any():
            leaves = self._nodes.compress(rows, 1)
            leaves[PARENT] = -1
            self._leaves = np.concatenate((self._leaves, leaves), 1)
            self._finished += _as_tuples(self.prefixes[rows])
            self._nodes, self.prefixes = self._nodes.compress(~rows, 1), self.prefixes[~rows]

    def results(self) -> list[Sequences]:
        """Each search's sequences in draw order, equal keys by their tokens. Open rows count as cut off."""
        nodes = np.concatenate((self._leaves, self._nodes), 1)
        items, keys = self._finished + _as_tuples(self.prefixes), keys_and_log_probs(nodes)[0]
        columns = [-keys, nodes[SEARCH]]
        if len(set(keys.tolist())) < len(items):
            columns.insert(0, np.argsort(sorted(range(len(items)), key=items.__getitem__)))
        order = np.lexsort(columns)
        nodes, items, finished = nodes.take(order, 1), [items[i] for i in order.tolist()], order < len(self._finished)
        keys, log_probs = keys_and_log_probs(nodes)
        ends = nodes[SEARCH].searchsorted(np.arange(len(self._thresholds) + 1)).tolist()
        return [
            Sequences(
                items=items[start:stop],
                keys=keys[start:stop],
                log_probs=log_probs[start:stop],
                threshold=threshold,
                _log_inclusion=log_inclusion(log_probs[start:stop], np.array([threshold, 0]), 1.0),
                finished=finished[start:stop],
            )
            for (start, stop), threshold in zip(pairwise(ends), self._thresholds, strict=True)
        ]


def _as_tuples(rows: Positions) -> list[tuple[int, ...]]:
    """By columns, which spares a list for each row."""
    return [*zip(*rows.T.tolist(), strict=True)] if rows.shape[1] else [()] * len(rows)
