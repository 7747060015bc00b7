"""The stepwise core of stochastic beam search, for one or more independent searches."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gumbelmax.draws import Draws, log_inclusion
from gumbelmax.kernels.philox import Streams
from gumbelmax.sampling.ordering import Positions, draw_order, ranks_in_groups
from gumbelmax.search.sequences.tree import Children, best_children, next_tokens, roots

_MANY_KEYS = 1000  # from here a packed sort is quicker
_FIRST_CHILDREN = 4  # asked of each beam at first; past the early steps, few have more than one that matters


@dataclass(frozen=True, eq=False)
class Sequences(Draws):
    """`Draws` whose items are tuples of tokens. `finished` is False for those that the length limit cut off."""

    finished: NDArray[np.bool_] = field(kw_only=True)


class _Leaf(NamedTuple):
    search: int
    key: float
    log_prob: float
    tokens: tuple[int, ...]
    finished: bool


class Beam:
    """Each search's k best prefixes. Finished sequences keep their keys, and go on competing.

    The open prefixes are rows, ordered by search and then by parent, so that most steps leave them where they were.
    """

    def __init__(self, k: int, streams: Streams, searches: int) -> None:
        self.k, self._nodes = k, roots(streams, searches)
        self._thresholds = np.full(searches, -np.inf)  # the best key ever pruned
        self.searches, self.prefixes = np.arange(searches), np.empty((searches, 0), np.int64)
        self._leaves: list[_Leaf] = []
        if not k:
            self._thresholds = self._nodes.keys
            self._keep(self.searches[:0])

    def advance(self, logits: Any, temperature: float = 1.0) -> tuple[Positions, Positions]:
        """Extend the open prefixes, given their next-token logits. Return each new row's parent row and token."""
        batch, total = next_tokens(logits, temperature)
        count = self.k + 1 if not self.prefixes.shape[1] else min(_FIRST_CHILDREN, self.k + 1)
        children = best_children(self._nodes, batch, total, count)
        while True:
            wins, losers = self._contest(children)
            # A beam whose last known child is among the first k may have more that are.
            asked = np.flatnonzero(np.bincount(children.parents[wins[: len(children.keys)]], minlength=1) == count)
            if not len(asked) or count >= batch.size:
                break
            count = min(4 * count, self.k + 1)
            more = best_children(self._nodes.take(asked), batch.with_rows(asked), total.take(asked), count)
            others = children.take(~np.isin(children.parents, asked))
            pairs = zip(others, more._replace(parents=asked[more.parents]), strict=True)
            children = Children._make(map(np.concatenate, pairs))
            children = children.take(np.argsort(children.parents, kind="stable"))
        np.maximum.at(self._thresholds, *losers)
        self._leaves = [leaf for leaf, won in zip(self._leaves, wins[len(children.keys) :], strict=True) if won]
        children = children.take(wins[: len(children.keys)])
        self._nodes, self.searches = children.nodes, self.searches[children.parents]
        self.prefixes = np.concatenate((self.prefixes[children.parents], children.tokens[:, None]), 1)
        return children.parents, children.tokens

    def _contest(self, children: Children) -> tuple[NDArray[np.bool_], tuple[Positions, Any]]:
        """Which of the children and then the leaves are among their search's first k; and the best losers."""
        searches, keys = self.searches[children.parents], children.keys
        if self._leaves:
            more_searches, more_keys, *_ = zip(*self._leaves, strict=True)
            searches, keys = np.append(searches, more_searches), np.append(keys, more_keys)
        ranks = ranks_in_groups(np.bincount(searches))
        if len(keys) < _MANY_KEYS:
            order = np.lexsort((-keys, searches))
        else:
            order = draw_order(np.array((keys, np.zeros_like(keys))), np.arange(len(keys)), groups=searches)
        wins, best_losers = np.empty(len(keys), np.bool_), order[ranks == self.k]
        wins[order] = ranks < self.k
        return wins, (searches[best_losers], keys[best_losers])

    def close(self, rows: NDArray[np.bool_], *, finished: bool = True) -> None:
        """Stop extending some rows. The others move up."""
        if rows.any():
            fields = self.searches[rows], self._nodes.keys[rows], self._nodes.log_probs[rows], self.prefixes[rows]
            for search, key, log_prob, tokens in zip(*(column.tolist() for column in fields), strict=True):
                self._leaves.append(_Leaf(search, key, log_prob, tuple(tokens), finished))
            self._keep(~rows)

    def _keep(self, rows: Any) -> None:
        self._nodes, self.searches, self.prefixes = self._nodes.take(rows), self.searches[rows], self.prefixes[rows]

    def results(self) -> list[Sequences]:
        """Each search's sequences in draw order. Rows that are still open count as cut off."""
        self.close(np.ones(len(self.searches), np.bool_), finished=False)
        found: list[list[_Leaf]] = [[] for _ in self._thresholds]
        for leaf in sorted(self._leaves, key=lambda leaf: (-leaf.key, leaf.tokens)):
            found[leaf.search].append(leaf)
        return [_as_draws(leaves, threshold) for leaves, threshold in zip(found, self._thresholds, strict=True)]


def _as_draws(leaves: list[_Leaf], threshold: float) -> Sequences:
    log_probs = np.array([leaf.log_prob for leaf in leaves])
    return Sequences(
        items=[leaf.tokens for leaf in leaves],
        keys=np.array([leaf.key for leaf in leaves]),
        log_probs=log_probs,
        threshold=threshold,
        _log_inclusion=log_inclusion(log_probs, np.array([threshold, 0]), 1.0),
        finished=np.array([leaf.finished for leaf in leaves], np.bool_),
    )
