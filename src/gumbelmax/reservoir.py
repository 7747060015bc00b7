"""`Reservoir`: a weighted sample of a stream. Pickles name this module, so the class stays here."""

import copy
from collections.abc import Iterable, Mapping, Set, Sized
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gumbelmax.arguments.containers import is_tensor, to_numbers
from gumbelmax.arguments.distribution import Distribution, readable
from gumbelmax.arguments.options import as_count, as_temperature
from gumbelmax.arguments.seeds import ROW_BITS, STEP_BITS, Seed, as_word, one_seed, shard_streams
from gumbelmax.draws import Draws, Total, summarise
from gumbelmax.kernels.groups import are_valid
from gumbelmax.kernels.keys import LOWEST_KEY
from gumbelmax.kernels.screened import may_enter
from gumbelmax.kernels.values import Law
from gumbelmax.sampling.ordering import Positions
from gumbelmax.sampling.race import total_weight
from gumbelmax.streams.backlog import MOST_AT_ONCE, Backlog
from gumbelmax.streams.contest import Contest
from gumbelmax.streams.entrants import Entrants, find_entrants

_STATE_VERSION = 1
_FLOAT64, _OBJECT = np.dtype(np.float64), np.dtype(object)
_GLANCED_AT = 2**16  # items; a longer chunk takes long enough to hide the fixed cost
_LARGEST_EAGER_K = 4096  # up to this k, repeated ids are looked for in every update


class _Kind(NamedTuple):
    """What all parts of one sample must agree on."""

    has_ids: bool
    temperature: float
    is_logits: bool  # always True above temperature 0, where weights and logits give comparable keys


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
        self._backlog, self._law = Backlog(), Law(False, 1.0)  # the law of the backlog's values

    def __repr__(self) -> str:
        return f"<Reservoir of {self.k} from {self.count} items>"

    @property
    def count(self) -> int:
        """How many items it has seen, through merges too."""
        return sum(self._counts.values()) + self._backlog.size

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
        as_before = temperature is None or (type(temperature) in (int, float) and temperature == self._temperature)
        if ids is None and as_before and self._deferred(items, weights, logits):
            return
        self._catch_up()
        self._race(_indexable(items), weights, logits, ids, temperature)

    def _deferred(self, items: Any, weights: Any, logits: Any) -> bool:
        """Put a small, plain chunk in the backlog. Any other is left to `_race`, which also names faults."""
        values, is_array = logits if weights is None else weights, type(items) is np.ndarray
        if not (items.ndim == 1 and items.dtype.kind in "biuf" if is_array else type(items) in (list, tuple, range)):
            return False
        if self._kind is None or self._kind.has_ids or not self._temperature or not 0 < len(items) <= MOST_AT_ONCE:
            return False
        if values is None:
            values = np.ones(len(items))
        elif weights is not None and logits is not None:
            return False
        elif type(values) is not np.ndarray or values.dtype != _FLOAT64 or values.strides != (8,):
            if type(values) not in (list, np.ndarray):
                return False
            values, dtype = to_numbers(values, "weights" if logits is None else "logits")
            values = np.array(readable(values.astype(dtype, copy=False)), _FLOAT64)
        form = logits is not None, items.dtype if is_array else _OBJECT
        if form != self._backlog.form:
            self._catch_up()
            self._backlog, self._law = Backlog(form), Law(form[0], self._temperature)
        if values.shape != (len(items),) or not are_valid(values, self._law):
            return False
        first = 0 if is_array else self._counts.get((self.seed, self.step, self.shard), 0) + self._backlog.size
        if self._backlog.add(items, values, is_array or self._may_enter(values, self._law, first), self.k):
            self._catch_up()
        return True

    def _catch_up(self) -> None:
        if (backlog := self._backlog).size:
            (is_logits, item_type), self._backlog = backlog.form, Backlog(backlog.form)
            items, values = backlog.joined(item_type)
            self._race(items, None if is_logits else values, values if is_logits else None, None, None)

    def _race(self, items: Any, weights: Any, logits: Any, ids: Any, temperature: float | None) -> None:
        if temperature is None:
            temperature = 1.0 if self._temperature is None else self._temperature
        batch = Distribution(
            np.ones(len(items)) if weights is None and logits is None else weights, logits, temperature
        )
        if batch.batch_shape or batch.size != len(items):
            shape = (*batch.batch_shape, batch.size)
            raise ValueError(f"{batch.name} has shape {shape}; give one for each of the {len(items)} items")
        if not batch.size:
            return
        kind = _Kind(ids is not None, batch.law.temperature, batch.law.is_logits or batch.law.temperature > 0)
        self._require_kind(kind)
        labels = None if ids is None else _as_labels(ids, len(items))
        hashes = None if labels is None else labels.hashes()
        own = self.seed, self.step, self.shard
        first = self._counts.get(own, 0)
        if ids is None and self._nobody_enters(batch, first):
            self._total = self._total.plus(total_weight(batch), kind.temperature)
            self._counts[own] = first + batch.size
            return
        found = find_entrants(batch, self.k + 1, shard_streams(*own), first, self._contest.floor, hashes)
        if found is None:
            batch.refuse(0)
        entrants, indices = found
        entrants = replace(entrants, ids=labels and labels.take(indices).as_text(), payload=_picked(items, indices))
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
            leaders, order, _ = self._contest.outcome()
            losers = np.delete(leaders.keys, order, axis=1)
            keys = np.concatenate((leaders.keys[:, order], losers if losers.size else keys), axis=1)
            items, law = leaders.payload[order].tolist(), Law(self._kind.is_logits, self._kind.temperature)
        shown, log_probs, threshold, log_inclusion = (field[0] for field in summarise(keys[:, None], self._total, law))
        return Draws(items, shown, log_probs, threshold, log_inclusion)

    def _nobody_enters(self, batch: Distribution, first: int) -> bool:
        """A quick look, where that is likely: late in a stream, most small chunks hold no entrant."""
        likely = self.k * batch.size <= first and batch.in_place and batch.size <= _GLANCED_AT
        return likely and not self._may_enter(batch.values[0], batch.law, first)

    def _may_enter(self, values: NDArray[Any], law: Law, first: int) -> bool:
        floor = self._contest.floor
        return floor == LOWEST_KEY or may_enter(values, law, self.seed, self.shard, self.step, first, floor)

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
        self._total = self._total.plus(total, kind.temperature)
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


def _indexable(items: Any) -> Any:
    if hasattr(items, "iloc"):
        return items.array if items.ndim == 1 else _Rows(items)
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise TypeError(f"items is a {type(items).__name__}; pass a sequence of items, such as a list")
    return items if isinstance(items, Sized) and hasattr(items, "__getitem__") else list(items)


class _Rows:
    """A pandas frame, indexed by row position."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, index: int) -> Any:
        return self.frame.iloc[index].copy()


def _picked(items: Any, indices: Positions) -> NDArray[Any]:
    """Some items. Views are copied: they would keep their chunk alive, and change when the caller reuses it."""
    picked: Iterable[Any] = (items[index] for index in indices.tolist())
    if is_tensor(items):
        picked = (row.detach().clone() for row in picked)
    elif isinstance(items, np.ndarray) and (items.ndim > 1 or items.dtype.names):
        picked = map(copy.copy, picked)
    elif type(items) is np.ndarray and items.dtype.kind in "biuf":
        return items[indices]
    elif isinstance(items, np.ndarray) and items.dtype.kind in "biufUS":
        picked = items[indices].tolist()
    elif hasattr(items, "iter_rows"):  # Polars
        picked = (items.row(index, named=True) for index in indices.tolist())
    elif hasattr(items, "to_pylist"):
        picked = items.take(indices).to_pylist()
    return np.fromiter(picked, object, len(indices))


def _as_labels(ids: Any, size: int) -> Any:
    from gumbelmax.streams.labels import one_for_each  # Arrow loads only for those who use ids

    return one_for_each(ids, "ids", size)
