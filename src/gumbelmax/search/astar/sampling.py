"""`astar_sample`: the race over a continuous space."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gumbelmax.arguments.options import as_count, require_callable
from gumbelmax.arguments.reals import as_reals
from gumbelmax.arguments.seeds import ROW_BITS, Seed, Step, as_streams
from gumbelmax.draws import Floats
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.search import boxes
from gumbelmax.kernels.search.boxes import BOUND, KEY, PLAN, SIDES, Taken, Wave
from gumbelmax.sampling.ordering import Positions
from gumbelmax.search.astar.proposal import Marginal, as_marginals

_WAVE = 4096  # boxes a round; a callback that broadcasts over 1,000 observations then makes arrays of 33 MB
_HEAP_FLOATS = 2**21  # a wave that outgrows either limit goes on in two halves, one after the other


@dataclass(frozen=True, eq=False)
class AStarSamples:
    """Independent, exact samples of a density.

    Attributes
    ----------
    samples
        `[size, d]`.
    keys
        Each search's best key, `[size]`: Gumbel around log Z, and independent of the samples. See `log_partition`.
    evaluations, bound_evaluations
        How many points `log_ratio` was given, and how many boxes `bound`, over all the samples.
    """

    samples: Floats
    keys: Floats
    evaluations: int
    bound_evaluations: int


def astar_sample(
    log_ratio: Callable[[Floats], Any],
    bound: Callable[[Floats, Floats], Any],
    proposal: Any,
    size: int,
    *,
    max_evaluations: int = 100_000,
    seed: Seed = None,
    step: Step = 0,
) -> AStarSamples:
    """Draw exact, independent samples from an unnormalised density in a few dimensions.

    This is A* sampling (Maddison, Tarlow and Minka, 2014). Each sample is a search that cuts the space into boxes, and
    drops those that cannot beat its best point. Searches advance together, so the callbacks get batches. For a given
    seed, a larger `size` extends a smaller one.

    Parameters
    ----------
    log_ratio
        Takes points `[m, d]`, and returns log target minus log proposal `[m]`: for a posterior whose prior is the
        proposal, the log-likelihood. -inf rules a point out.
    bound
        Takes the corners `low` and `high` of boxes `[m, d]`, and returns `[m]` numbers that `log_ratio` does not exceed
        in them. Corners are infinite where the proposal has no end. The tighter on small boxes, the faster the search.
    proposal
        One frozen continuous SciPy distribution for each dimension, such as `[scipy.stats.norm()] * 2`.
    max_evaluations
        The most points that any one sample may take.

    Raises
    ------
    ValueError
        If a point is found above its box's bound, a callback returns NaN, the target has no mass, or a sample needs
        more than `max_evaluations`. No sample is returned from a search that was cut short.

    Examples
    --------
    >>> from scipy import stats
    >>> def log_ratio(x):  # one observation, 3, with unit noise
    ...     return -0.5 * (x[:, 0] - 3) ** 2
    >>> def bound(low, high):
    ...     return log_ratio(np.clip(3, low, high))
    >>> result = astar_sample(log_ratio, bound, [stats.norm()], 10_000, seed=0)
    >>> float(result.samples.mean().round(1)), float(result.samples.var().round(1))
    (1.5, 0.5)
    """
    require_callable(log_ratio=log_ratio, bound=bound)
    size, budget = as_count(size, "size"), min(as_count(max_evaluations, "max_evaluations"), 2**62)
    if size > 2**ROW_BITS:
        raise ValueError(f"size is {size}; one call draws at most 2**{ROW_BITS} samples")
    search = _Search(log_ratio, bound, as_marginals(proposal), size, as_streams(seed, step, ()))
    if size:
        root = search.root()
        for first in range(0, size, _WAVE):
            search.run(root, np.arange(first, min(first + _WAVE, size)), budget)
    samples, keys = search.bests[:, SIDES:].copy(), search.bests[:, KEY] + search.bests[:, BOUND]
    return AStarSamples(samples, keys, search.evaluations, search.bound_evaluations)


class _Search:
    def __init__(self, log_ratio: Any, bound: Any, marginals: list[Marginal], size: int, streams: Streams) -> None:
        self.log_ratio, self.bound, self.marginals, self.streams = log_ratio, bound, marginals, streams
        d = len(marginals)
        self.low, self.high = slice(SIDES, SIDES + d), slice(SIDES + d, SIDES + 2 * d)
        self.scales = np.array([marginal.scale for marginal in marginals], np.float64)
        self.bests = np.zeros((size, SIDES + d))
        self.bests[:, KEY] = -np.inf
        self.evaluations = self.bound_evaluations = 0

    def root(self) -> Floats:
        """The box that is the whole space."""
        sides = zip(*((marginal.low, marginal.high, -np.inf, 0, -np.inf) for marginal in self.marginals), strict=True)
        root = np.array([[0, np.inf, *chain(*sides)]], np.float64)
        self._tighten(root)
        return root

    def run(self, root: Floats, numbers: Positions, budget: int) -> None:
        count, width = len(numbers), root.shape[1]
        wave = Wave(numbers, np.empty((count, 4 * width)), np.zeros(count, np.int64), np.zeros(count, np.int64))
        roots = root.repeat(count, 0)
        boxes.fill_root_keys(roots, numbers, self.streams)
        boxes.queue(roots, np.arange(count), wave, self.bests)
        waves = [wave]
        while waves:
            waves += self._go_on(waves.pop(), width, budget)
        if (self.bests[numbers, KEY] == -np.inf).any():
            raise ValueError("the target has no mass: log_ratio or bound is -inf wherever the proposal reaches")

    def _go_on(self, wave: Wave, width: int, budget: int) -> list[Wave]:
        """Advance a wave until it is over or outgrown. Return the waves that replace it, the last to go on first."""
        parts, homes = np.empty((0, width)), np.empty(0, np.int64)
        while True:
            count, room, most = boxes.queue(parts, homes, wave, self.bests)
            if not count:
                return []
            if most >= budget:
                home = (wave.spent * (wave.sizes > 0)).argmax()
                raise ValueError(
                    f"sample {wave.numbers[home]} is undecided after max_evaluations={budget}; the bound is still"
                    f" {wave.heaps[home, BOUND]} on {self._describe(wave.heaps[home])}. Tighten it, or raise"
                    " max_evaluations"
                )
            if count > _WAVE or room * width > wave.heaps.shape[1]:
                return _regrouped(wave, count, room * width)
            taken = Taken(np.empty((count, width)), np.empty(count, np.int64), np.empty(count, np.int64))
            if (filled := boxes.take(self.bests, wave, budget, taken)) < count:
                taken = Taken._make(field[:filled] for field in taken)
            parts, homes = self._divide(wave, taken)

    def _divide(self, wave: Wave, taken: Taken) -> tuple[Floats, Positions]:
        """Try a point in each box and cut it. Return the parts that are left, and their searches' rows."""
        (count, width), d = taken.boxes.shape, len(self.marginals)
        tails, lengths, plans = np.empty((d, 2 * count)), np.empty(d, np.int64), np.empty((count, PLAN))
        boxes.propose(tails, lengths, wave, taken, self.streams, self.scales, plans)
        quantiles, points = np.empty((d, 2 * count)), np.empty((count, d))
        for axis, length in enumerate(lengths.tolist()):
            quantiles[axis, :length] = self.marginals[axis].quantiles(tails[axis, :length])
        if not boxes.fill_points(quantiles, taken.boxes, points):
            row, axis = np.argwhere(~np.isfinite(quantiles[:, :count].T))[0]
            raise ValueError(
                f"the search reached {self._describe(taken.boxes[row])}, where {self.marginals[axis].name} cannot"
                f" resolve a tail of mass exp(-{abs(tails[axis, row]):.4g}). Use a proposal that covers the target"
                " better, or a tighter bound"
            )
        values = _answer(self.log_ratio(points.copy()), "log_ratio", count)
        self.evaluations += count
        self._require_bounded(taken.boxes, np.arange(count), points, values)

        parts, owners = np.empty((2 * count, width)), np.empty(2 * count, np.int64)
        kept = boxes.divide(points, values, quantiles, wave, taken, self.streams, plans, self.bests, parts, owners)
        parts, owners = parts[:kept], owners[:kept]
        if kept:
            self._tighten(parts)
            # A point lies on the edge of the parts cut at it, which tests their bounds at no cost.
            self._require_bounded(parts, owners, points, values)
        return parts, taken.homes[owners]

    def _tighten(self, some: Floats) -> None:
        """Give boxes the caller's bounds, where those are lower than the ones that they inherit."""
        bounds = _answer(self.bound(some[:, self.low].copy(), some[:, self.high].copy()), "bound", len(some))
        self.bound_evaluations += len(some)
        if (is_nan := np.isnan(bounds)).any():
            raise ValueError(f"bound is nan on {self._describe(some[is_nan.argmax()])}; it must be a number")
        some[:, BOUND] = np.minimum(some[:, BOUND], bounds, out=bounds)

    def _require_bounded(self, some: Floats, owners: Positions, points: Floats, values: Floats) -> None:
        if (row := boxes.first_breach(some, owners, points, values)) < 0:
            return
        bound, box, value = some[row, BOUND], self._describe(some[row]), values[owners[row]]
        found = f"log_ratio is {value} at {points[owners[row]].tolist()}"
        if not value < np.inf:
            raise ValueError(f"{found}; it must be finite, or -inf")
        raise ValueError(f"{found}, above the bound {bound} on {box}; a bound must hold at every point of its box")

    def _describe(self, box: Floats) -> str:
        return f"the box from {box[self.low].tolist()} to {box[self.high].tolist()}"


def _answer(value: Any, name: str, count: int) -> Floats:
    numbers = as_reals(value, f"the result of {name}")
    if numbers.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} returned shape {numbers.shape}; it must return one number for each row: ({count},)")
    return numbers.flatten()


def _regrouped(wave: Wave, count: int, room: int) -> list[Wave]:
    """The searches that go on, with room in their heaps; in two halves if they are too much for one wave."""
    live, length = np.flatnonzero(wave.sizes), wave.heaps.shape[1]
    longer = 2 * length if room > length else length
    halved = len(live) > 1 and (count > _WAVE or len(live) * longer > _HEAP_FLOATS)
    waves = []
    for homes in np.array_split(live, 2)[::-1] if halved else [live]:
        heaps = np.empty((len(homes), longer))
        heaps[:, :length] = wave.heaps[homes]
        waves.append(Wave(wave.numbers[homes], heaps, wave.sizes[homes], wave.spent[homes]))
    return waves
