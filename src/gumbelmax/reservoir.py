"""`Reservoir`: a weighted sample of a stream. Pickles name this module, so the class stays here."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import ROW_BITS, STEP_BITS, Seed, as_word, one_seed, shard_streams
from gumbelmax.draws import Draws, Total, summarise
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.race import total_weight
from gumbelmax.streams.backlog import MOST_AT_ONCE, Backlog
from gumbelmax.streams.contest import Contest
from gumbelmax.streams.entrants import Entrants, find_entrants
from gumbelmax.streams.items import are_numbers, indexable, picked

_STATE_VERSION = 1
_LARGEST_EAGER_K = 4096  # up to this k, repeated ids are looked for in every update


class _Kind(NamedTuple):
    """What all parts of one sample must agree on."""

    has_ids: bool
    temperature: float
    is_logits: bool  # always True above temperature 0, where weights and logits give comparable keys

    @classmethod
    def of(cls, law: Law, has_ids: bool) -> Self:
        return cls(has_ids, law.temperature, law.is_logits or law.temperature > 0)


class Reservoir:
    """A sample of `k` items without replacement from a stream, in one pass and O(k) memory.

    Fed in any chunks, it gives what `race` gives on the whole array with the same seed. It can be pickled at any
    point, and reservoirs over separate parts of the data merge in any order. Give each thread its own.

    Parameters
    ----------
    k
        The size of the sample. A stream with fewer unmasked items gives what there is.
    seed, step
        As in `sample`, but one of each. The attribute `seed` holds the integer in use.
    shard
        An integer in [0, 2**32) that gives this part of the data noise of its own. Not needed with ids.
    temperature
        As in `sample`; 1 unless given here or to the first `update`.

    Examples
    --------
    >>> reservoir = Reservoir(2, seed=0)
    >>> reservoir.update(["a", "b"], [0, 5])
    >>> reservoir.update(["c"], [1e-9])
    >>> reservoir.result().items
    ['b', 'c']
    """

    def __init__(
        self, k: int, *, seed: Seed = None, shard: int = 0, step: int = 0, temperature: float | None = None
    ) -> None:
        self.k = as_count(k, "k")
        self.shard, self.step = as_word(shard, "shard", ROW_BITS), as_word(step, "step", STEP_BITS)
        self.seed = one_seed(seed)
        self._temperature = None if temperature is None else as_temperature(temperature)
        self._kind: _Kind | None = None
        self._counts: dict[tuple[int, int, int], int] = {}  # the items seen under each (seed, step, shard)
        self._contest, self._total = Contest(self.k), Total.of_nothing(1)
        self._backlog: Backlog | None = None

    def __repr__(self) -> str:
        return f"<Reservoir of {self.k} from {self.count} items>"

    @property
    def count(self) -> int:
        """How many items it has seen, through merges too."""
        return sum(self._counts.values()) + (self._backlog.size if self._backlog else 0)

    @property
    def _own(self) -> tuple[int, int, int]:
        return self.seed, self.step, self.shard

    def update(
        self,
        items: Iterable[Any],
        weights: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        ids: Any = None,
        temperature: float | None = None,
    ) -> None:
        """Add a chunk of any Python items, with one weight or logit each; neither means equal weights.

        With `ids` (unique numbers or text, in every update), an item's noise follows its id and not its position,
        so the sample is the same in any order and any sharding. A chunk that is refused changes nothing.
        """
        items = indexable(items)
        if temperature is None:
            temperature = 1.0 if self._temperature is None else self._temperature
        else:
            temperature = as_temperature(temperature)
        if weights is None and logits is None:
            weights = np.ones(len(items))
        if ids is None and self._deferred(items, weights, logits, temperature):
            return
        batch = Distribution(weights, logits, temperature)
        if batch.batch_shape or batch.size != len(items):
            shape = (*batch.batch_shape, batch.size)
            raise ValueError(f"{batch.name} has shape {shape}; give one for each of the {len(items)} items")
        if batch.size:
            self._catch_up()
            self._race(batch, partial(picked, items), ids)

    def _deferred(self, items: Any, weights: Any, logits: Any, temperature: float) -> bool:
        """Put a small, valid chunk in the backlog. Any other is left to `_race`, which also names faults."""
        is_logits = weights is None
        if not 0 < len(items) <= MOST_AT_ONCE or not (is_logits or logits is None):
            return False
        item_type, backlog = items.dtype if are_numbers(items) else None, self._backlog
        form = is_logits, temperature, item_type is None, item_type  # NumPy would find None equal to float64
        if backlog is None or not backlog.size or backlog.form != form:
            self._require_kind(_Kind.of(law := Law(is_logits, temperature), False))
            self._catch_up()
            if backlog is None or backlog.form != form:
                backlog = self._backlog = Backlog(self.k, law, item_type, self._own)
            backlog.first, backlog.floor = self._counts.get(self._own, 0), self._contest.floor
        if not backlog.add(items, logits if is_logits else weights):
            return False
        if self._kind is None:
            self._kind, self._temperature = _Kind.of(backlog.law, False), temperature
        if backlog.is_full():
            self._catch_up()
        return True

    def _catch_up(self) -> None:
        if (backlog := self._backlog) and backlog.size:
            self._race(Distribution.of(backlog.values(), *backlog.law), backlog.picked, None)
            backlog.clear()

    def _race(self, batch: Distribution, pick: Callable[[Positions], Any], ids: Any) -> None:
        self._require_kind(kind := _Kind.of(batch.law, ids is not None))
        labels = None if ids is None else _as_labels(ids, batch.size)
        hashes = None if labels is None else labels.hashes()
        own = self._own
        first = self._counts.get(own, 0)
        found = find_entrants(batch, self.k + 1, shard_streams(*own), first, self._contest.floor, hashes)
        if found is None:
            batch.refuse(0)
        entrants, indices = found
        entrants.ids, entrants.payload = labels and labels.take(indices).as_text(), pick(indices)
        self._absorb(entrants, hashes, total_weight(batch), kind)
        self._counts[own] = first + batch.size

    def merge(self, other: "Reservoir") -> Self:
        """Take in the sample of another part of the data, and return this reservoir. `other` is unchanged.

        Raises ValueError if the two used the same noise: without ids, the same seed, step and shard, directly or
        through earlier merges.
        """
        if not isinstance(other, Reservoir):
            raise TypeError(f"other is a {type(other).__name__}; it must be a Reservoir")
        if other.k != self.k:
            raise ValueError(f"k is {self.k} here and {other.k} there; merged reservoirs need the same k")
        if other._kind is None:
            return self
        self._catch_up()
        other._catch_up()
        self._require_kind(other._kind)
        if not other._kind.has_ids and (shared := self._counts.keys() & other._counts.keys()):
            seed, step, shard = min(shared)
            raise ValueError(
                f"both reservoirs used the noise of seed={seed}, step={step}, shard={shard}, so the merged law would be"
                " wrong; give each part of the data its own shard=, or pass ids="
            )
        self._absorb(other._contest.leaders(), None, other._total, other._kind)
        for source, count in list(other._counts.items()):
            self._counts[source] = self._counts.get(source, 0) + count
        return self

    def result(self) -> Draws:
        """The sample so far, with `items` as a list. The stream may go on."""
        self._catch_up()
        keys, items, law = np.full((3, 1), -np.inf), [], Law(True, 1.0)
        if self._kind is not None:
            leaders = self._contest.leaders()
            order, law = leaders.draw_order(), Law(self._kind.is_logits, self._kind.temperature)
            items, ranked = leaders.payload[order[: self.k]].tolist(), leaders.keys.take(order, 1)
            keys = ranked if len(order) > self.k else np.concatenate((ranked, keys), 1)
        shown, log_probs, threshold, log_inclusion = (field[0] for field in summarise(keys[:, None], self._total, law))
        return Draws(items, shown, log_probs, threshold, log_inclusion)

    def _require_kind(self, kind: _Kind) -> None:
        if self._temperature not in (None, kind.temperature):
            raise ValueError(f"temperature is {kind.temperature}, but this reservoir's is {self._temperature}")
        if self._kind and kind.has_ids != self._kind.has_ids:
            raise ValueError("some items have ids and some do not; pass ids= with all of them or with none")
        if self._kind and kind.is_logits != self._kind.is_logits:
            raise ValueError("at temperature 0, pass weights throughout or logits throughout")

    def _absorb(self, entrants: Entrants, hashes: Positions | None, total: Total, kind: _Kind) -> None:
        if kind.has_ids and (self.k <= _LARGEST_EAGER_K or hashes is None or len(hashes) >= self.k):
            contest = self._contest.copy()  # a repeated id must leave the reservoir as it was
            contest.add(entrants, hashes)
            contest.leaders()
            self._contest = contest
        else:
            self._contest.add(entrants, hashes)
        self._total = Total.combined((self._total, total), kind.temperature)
        self._kind, self._temperature = kind, kind.temperature

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        state = {
            "version": _STATE_VERSION,
            "k": self.k,
            "seed": self.seed,
            "step": self.step,
            "shard": self.shard,
            "temperature": self._temperature,
            "counts": [[*source, count] for source, count in self._counts.items()],
        }
        if self._kind is None:
            return state
        leaders = self._contest.leaders()
        return state | {
            "is_logits": self._kind.is_logits,
            "total": [float(part[0]) for part in self._total],
            "items": leaders.payload.tolist(),
            "keys": leaders.keys.tolist(),
            "shards": leaders.shards.tolist(),
            "places": leaders.places.tolist(),
            "ids": leaders.ids and leaders.ids.columns[0].to_pylist(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION:
            raise ValueError(f"this reservoir was saved in format {state.get('version')}; upgrade gumbelmax to open it")
        Reservoir.__init__(self, **{name: state[name] for name in ("k", "seed", "step", "shard", "temperature")})
        self._counts = {(seed, step, shard): count for seed, step, shard, count in state["counts"]}
        if "items" in state:
            items = state["items"]
            labels = None if state["ids"] is None else _as_labels(state["ids"], len(items))
            entrants = Entrants(
                np.array(state["keys"], np.float64),
                np.array(state["shards"], np.int64),
                np.array(state["places"], np.int64),
                hashes=labels and labels.hashes(),
                ids=labels and labels.as_text(),
                payload=np.fromiter(items, object, len(items)),
            )
            kind = _Kind(labels is not None, state["temperature"], state["is_logits"])
            self._absorb(entrants, None, Total(*np.array(state["total"])[:, None]), kind)


def _as_labels(ids: Any, size: int) -> Any:
    from gumbelmax.streams.labels import one_for_each  # Arrow loads only for those who use ids

    return one_for_each(ids, "ids", size)
