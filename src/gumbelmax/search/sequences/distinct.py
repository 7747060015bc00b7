"""Distinct sequences from any autoregressive model."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count, as_counts, as_temperature
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.kernels.search.tree import TOKEN
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.sequences.beam import Beam, Sequences
from gumbelmax.search.sequences.tree import Nodes, best_children, keys_and_log_probs, roots, totals_of

NextLogits: TypeAlias = Callable[[Positions], Any]
Result = TypeVar("Result")

_REMEMBERED = 64  # children of a prefix, at first; keeping all its logits would take far more memory


@dataclass(frozen=True)
class Sequence:
    """One drawn sequence. `finished` is False if the length limit cut it off."""

    tokens: tuple[int, ...]
    log_prob: float
    key: float
    finished: bool


def beam_sample(
    next_logits: NextLogits,
    k: int,
    *,
    max_new_tokens: int,
    eos: int | list[int] | None = None,
    temperature: float = 1.0,
    seed: Seed = None,
    step: Step = 0,
) -> Sequences:
    """Draw `k` distinct sequences: an exact sample without replacement from the model's law over sequences.

    This is stochastic beam search (Kool, van Hoof and Welling, 2019). It calls the model once a step, on at most `k`
    prefixes. For a given seed, a larger `k` extends a smaller one. A model with fewer sequences gives what there is.

    Parameters
    ----------
    next_logits
        Takes a NumPy int64 array of prefixes `[m, t]`, where `t` starts at 0, and returns their next-token logits
        `[m, vocabulary]`. They need not be normalised, and -inf forbids a token.
    max_new_tokens, eos
        A sequence ends at this length, or with one of these tokens, which it keeps.
    temperature
        Divides the logits at each step.

    Returns
    -------
    `Draws` of token tuples, with `finished` besides. `estimate` is unbiased for means under the model.

    Examples
    --------
    >>> def coin(prefixes):
    ...     return np.log([[0.7, 0.3]] * len(prefixes))
    >>> draws = beam_sample(coin, 8, max_new_tokens=2, eos=1, seed=0)
    >>> sorted(draws.items), float(draws.threshold)
    ([(0, 0), (0, 1), (1,)], -inf)
    """
    model, limit = _Model(next_logits, eos, temperature), as_count(max_new_tokens, "max_new_tokens")
    beam = Beam(as_count(k, "k"), as_streams(seed, step, ()), 1)
    while len(beam.prefixes) and beam.prefixes.shape[1] < limit:
        _, tokens = model.ask(beam.prefixes, beam.advance)
        if model.ends:
            beam.finish((tokens[:, None] == model.ends).any(1))
    return beam.results()[0]


def iter_distinct(
    next_logits: NextLogits,
    *,
    max_new_tokens: int,
    eos: int | list[int] | None = None,
    temperature: float = 1.0,
    seed: Seed = None,
    step: Step = 0,
) -> Iterator[Sequence]:
    """Yield the sequences of `beam_sample`, in its order, until the caller stops or the model has no more.

    Each has `tokens`, `log_prob`, `key` and `finished`. The model is called on one prefix at a time, and only for the
    sequence at hand; a prefix is asked again only once its 64 best children are used up.

    Examples
    --------
    >>> rare = iter_distinct(lambda prefixes: [[0, -46]], max_new_tokens=2, seed=0)
    >>> [round(sequence.log_prob) for sequence in rare]
    [0, -46, -46, -92]
    """
    model, limit = _Model(next_logits, eos, temperature), as_count(max_new_tokens, "max_new_tokens")
    return _best_first(model, limit, roots(as_streams(seed, step, ()), 1))


class _Model:
    def __init__(self, next_logits: NextLogits, eos: Any, temperature: Any) -> None:
        self.next_logits, self.temperature = next_logits, as_temperature(temperature)
        self.ends = () if eos is None else as_counts(eos, "eos")

    def ask(self, prefixes: Positions, use: Callable[[Distribution], Result]) -> Result:
        """Hand the prefixes' logits to `use`. A fault found in them is put down to the model."""
        logits = self.next_logits(prefixes.copy())
        try:
            batch = Distribution(None, np.empty(()) if logits is None else logits, self.temperature, stay=True)
            if batch.batch_shape != (len(prefixes),):
                raise ValueError(f"it gave shape {(*batch.batch_shape, batch.size)}, not [{len(prefixes)}, vocabulary]")
            if self.ends and max(self.ends) >= batch.size:
                raise ValueError(f"it gave {batch.size} logits, but eos is {max(self.ends)}")
            return use(batch)
        except (TypeError, ValueError) as error:
            shown = np.array2string(prefixes, threshold=30, separator=",").replace("\n", "")
            raise type(error)(f"next_logits({shown}): {error}") from None


class _Family(NamedTuple):
    """A prefix's best children, less those of its earlier families."""

    prefix: tuple[int, ...]
    parent: Nodes
    tokens: list[int]
    nodes: Nodes
    earlier: list[int]
    may_have_more: bool


def _best_first(model: _Model, limit: int, root: Nodes) -> Iterator[Sequence]:
    def family_of(prefix: tuple[int, ...], node: Nodes, earlier: list[int]) -> _Family:
        count = max(_REMEMBERED, 4 * len(earlier))

        def gather(batch: Distribution) -> _Family:
            children = best_children(node, batch, totals_of(batch), count)
            if children[TOKEN, -1] < 0:
                children = children.compress(children[TOKEN] >= 0, 1)
            may_have_more = children.shape[1] == count < batch.size
            if earlier:  # by token and not by rank, in case the model's last bits have changed
                children = children.compress(~np.isin(children[TOKEN], earlier), 1)
            return _Family(prefix, node, children[TOKEN].tolist(), children, earlier, may_have_more)

        return model.ask(np.array([prefix], np.int64), gather)

    # Each family has one child waiting: the best of those that have not been drawn from.
    waiting: list[tuple[float, tuple[int, ...], int, _Family]] = []

    def queue(family: _Family, rank: int) -> None:
        if rank == len(family.tokens) and family.may_have_more:
            family, rank = family_of(family.prefix, family.parent, family.earlier + family.tokens), 0
        if rank < len(family.tokens):
            key = keys_and_log_probs(family.nodes).item(0, rank)
            heapq.heappush(waiting, (-key, (*family.prefix, family.tokens[rank]), rank, family))

    prefix: tuple[int, ...] = ()
    node = root
    while True:
        finished = bool(prefix) and prefix[-1] in model.ends
        if finished or len(prefix) == limit:
            key, log_prob = keys_and_log_probs(node)[:, 0].tolist()
            yield Sequence(prefix, log_prob, key, finished)
        else:
            queue(family_of(prefix, node, []), 0)
        if not waiting:
            return
        _, prefix, rank, family = heapq.heappop(waiting)
        node = family.nodes[:, rank : rank + 1]
        queue(family, rank + 1)
