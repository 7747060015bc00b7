"""`astar_sample`: the race over a continuous space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gumbelmax.arguments.options import as_count
from gumbelmax.arguments.reals import as_reals, require_callable
from gumbelmax.arguments.seeds import ROW_BITS, Seed, Step, as_streams
from gumbelmax.draws import Floats
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.search import boxes
from gumbelmax.kernels.search.boxes import AXIS, BOUND, DEEP_TAIL, KEY, PLAN, SIDES, Taken, Wave
from gumbelmax.search.proposal import Marginal, as_marginals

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
        sides = np.transpose([(marginal.low, marginal.high, -np.inf, 0, -np.inf) for marginal in self.marginals])
        root = np.append(np.zeros(SIDES), sides)[None]
        root[:, BOUND] = self._bounds(root)
        return root

    def run(self, root: Floats, numbers: Any, budget: int) -> None:
        count, width = len(numbers), root.shape[1]
        wave = Wave(numbers, np.empty((count, 4 * width)), np.zeros(count, np.int64), np.zeros(count, np.int64))
        roots = root.repeat(count, 0)
        boxes.fill_root_keys(roots, numbers, self.streams)
        boxes.queue(roots, np.arange(count), roots[:, BOUND].copy(), wave, self.bests)
        waves = [wave]
        while waves:
            waves += self._go_on(waves.pop(), width, budget)
        if (self.bests[numbers, KEY] == -np.inf).any():
            raise ValueError("the target has no mass: log_ratio or bound is -inf wherever the proposal reaches")

    def _go_on(self, wave: Wave, width: int, budget: int) -> list[Wave]:
        """Advance a wave until it is over or outgrown. Return the waves that replace it, the last to go on first."""
        parts, homes, bounds = np.empty((0, width)), np.empty(0, np.int64), np.empty(0)
        while True:
            count, room, most = boxes.queue(parts, homes, bounds, wave, self.bests)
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
            count = boxes.take(self.bests, wave, budget, taken)
            parts, homes, bounds = self._divide(wave, Taken._make(field[:count] for field in taken))

    def _divide(self, wave: Wave, taken: Taken) -> tuple[Floats, Any, Floats]:
        """Try a point in each box and cut it. Return the parts that are left, their searches' rows and their bounds."""
        count, width = taken.boxes.shape
        tails, plans = np.empty((len(self.marginals), count)), np.empty((count, PLAN))
        boxes.propose(tails, wave, taken, self.streams, self.scales, plans)
        points = self._points(tails, plans, taken.boxes)
        values = _answer(self.log_ratio(points.copy()), "log_ratio", count)
        self.evaluations += count
        self._require_bounded(points, values, taken.boxes, taken.boxes[:, BOUND])

        parts, owners = np.empty((2 * count, width)), np.empty(2 * count, np.int64)
        kept = boxes.divide(points, values, wave, taken, self.streams, plans, self.bests, parts, owners)
        parts, owners = parts[:kept], owners[:kept]
        bounds = self._bounds(parts) if kept else np.empty(0)
        # A point lies on the edge of the parts cut at it, which tests their bounds at no cost.
        above = np.flatnonzero(values[owners] > bounds)
        if len(above):
            near, some = points[owners[above]], parts[above]
            above = above[((some[:, self.low] <= near) & (near <= some[:, self.high])).all(1)]
            self._require_bounded(points[owners[above]], values[owners[above]], parts[above], bounds[above])
        return parts, taken.homes[owners], bounds

    def _points(self, tails: Floats, plans: Floats, current: Floats) -> Floats:
        """Turn tails into coordinates: those of the points, and in place those of the deep cuts."""
        points, deep = np.empty(tails.shape[::-1]), np.flatnonzero(np.isfinite(plans[:, DEEP_TAIL]))
        for axis, marginal in enumerate(self.marginals):
            cuts = deep[plans[deep, AXIS] == axis]
            found = marginal.quantiles(np.concatenate([tails[axis], plans[cuts, DEEP_TAIL]]))
            points[:, axis], plans[cuts, DEEP_TAIL] = found[: len(points)], found[len(points) :]
        if not np.isfinite(points).all():
            row, axis = np.argwhere(~np.isfinite(points))[0]
            raise ValueError(
                f"the search reached {self._describe(current[row])}, where {self.marginals[axis].name} cannot resolve"
                f" a tail of mass exp(-{abs(tails[axis, row]):.4g}). Use a proposal that covers the target better, or"
                " a tighter bound"
            )
        return np.minimum(np.maximum(points, current[:, self.low], out=points), current[:, self.high], out=points)

    def _bounds(self, some: Floats) -> Floats:
        bounds = _answer(self.bound(some[:, self.low].copy(), some[:, self.high].copy()), "bound", len(some))
        self.bound_evaluations += len(some)
        if np.isnan(bounds).any():
            raise ValueError(f"bound is nan on {self._describe(some[np.isnan(bounds).argmax()])}; it must be a number")
        return bounds

    def _require_bounded(self, points: Floats, values: Floats, some: Floats, bounds: Floats) -> None:
        if ((values <= bounds) & (values < np.inf)).all():
            return
        if not (good := values < np.inf).all():
            row = good.argmin()
            raise ValueError(f"log_ratio is {values[row]} at {points[row].tolist()}; it must be finite, or -inf")
        # A tight bound may be rounded the other way.
        if (above := values > bounds + 1e-9 + 1e-14 * np.abs(np.nan_to_num(values))).any():
            row = above.argmax()
            raise ValueError(
                f"log_ratio is {values[row]} at {points[row].tolist()}, above the bound {bounds[row]} on"
                f" {self._describe(some[row])}; a bound must hold at every point of its box"
            )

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
