"""`audit`: check the arguments, count the draws, and weigh the evidence."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.distribution import Distribution, first_bad_value, readable
from gumbelmax.arguments.indices import as_array, require
from gumbelmax.auditing.counts import Counts, Picks, count, distinct, heaviest_first, ladder_of
from gumbelmax.auditing.evidence import any_of, by_halves, combined, light_end, worst_item
from gumbelmax.auditing.report import Audit
from gumbelmax.draws import Floats
from gumbelmax.kernels.tallies import Ladder, mean_deviation, place_draws
from gumbelmax.probabilities.ranks import inclusion_probabilities
from gumbelmax.sampling.ordering import Positions
from gumbelmax.threads import run_all, threads_for

# The depths at which halving reports, and the draws that a stretch must expect. After the first pick, expected counts
# depend on the sample; in thousands of small stretches that would add up to false alarms, so those stop early.
_FINE, _COARSE, _BY_INDEX = ((1, 3, 6, 10, 14, 40), 0.5), ((1, 3, 8), 32.0), ((1, 5), 32.0)
_ALLOWANCES = {"first pick": 5, "tail": 1, "later ranks": 3, "dependence": 1}  # shares of the false alarms
_FEW_ITEMS = 8  # halving alone tells so few apart
_REVERSED = np.array([int(f"{low:05b}"[::-1], 2) for low in range(32)])  # so that halving parts odd from even first


@np.errstate(over="ignore", under="ignore")
def audit(
    samples: ArrayLike, weights: ArrayLike | None = None, *, logits: ArrayLike | None = None, temperature: float = 1.0
) -> Audit:
    """Test whether independent samples, from any library, follow the law of one row of weights or logits.

    `samples` holds item indices: single draws `[m]`, or samples without replacement `[m, k]` in draw order. A row
    may end in -1 once every unmasked item has been drawn.

    The result's `p_value` covers the first pick, each later pick given those before it, and the tail. It is 0 if a
    row holds a masked or repeated item. A right sampler gives `p_value <= a` with chance at most about `a`, and the
    same input always gives the same result.

    Examples
    --------
    >>> rng, logits = np.random.default_rng(0), np.array([1.2, 0.3, -0.4, 0.9])
    >>> noise = rng.gumbel(size=(10_000, 4))
    >>> audit((logits + noise).argmax(1), logits=logits).p_value > 0.01
    True
    >>> audit((logits - noise).argmax(1), logits=logits).p_value < 1e-9
    True
    """
    batch = Distribution(weights, logits, temperature)
    if batch.rows != 1:
        shape = (*batch.batch_shape, batch.size)
        raise ValueError(f"{batch.name} has shape {shape}; give the one row that every sample was drawn from")
    values, law = readable(batch.tile(0, 1, 0, batch.size))[0].astype(np.float64, copy=False), batch.law
    unmasked = 0 if first_bad_value(values, law.is_logits) else int((values > law.masked).sum())
    if not unmasked:
        batch.refuse(1)
    draws, merged, copies = _as_samples(samples, batch.size, unmasked)
    rows, k = draws.shape

    order = heaviest_first(values)
    ladder = ladder_of(values[order[:unmasked]], law)
    places, counts = np.empty_like(order), np.zeros((3, batch.size), np.int64)
    places[order], placed = np.arange(batch.size), np.empty(merged.shape, np.int32 if batch.size < 2**31 else np.int64)
    kept = place_draws(placed, merged, copies, places, unmasked, counts)
    picks = Picks(placed[:kept, : max(1, unmasked - 1)], copies[:kept])  # the last item of a full order had no rival
    if len(merged) == rows:  # without the masked items and that last one, few enough rows may be possible after all
        picks = Picks(*distinct(picks.places, unmasked))
    possible, by_index = int(picks.copies.sum()), (places[places < unmasked], _REVERSED[order[:unmasked] & 31])
    checks = _checks(picks, ladder, *by_index) if possible else {}

    chances = inclusion = np.zeros(batch.size)
    chances[order[:unmasked]] = ladder.weights / ladder.tails[0]
    if k > 1:
        given: dict[str, Any] = {batch.name: values, "temperature": law.temperature}
        inclusion = inclusion_probabilities(k=min(k, unmasked), **given)
    allowance = sum(_ALLOWANCES[name] for name in checks)
    return Audit(
        p_value=0.0 if possible < rows else min(any_of(p, allowance / _ALLOWANCES[name]) for name, p in checks.items()),
        checks=checks,
        samples=rows,
        k=k,
        impossible=rows - possible,
        notes=_notes(draws, places >= unmasked, possible, checks),
        chance_total_variation=mean_deviation(chances, float(rows)) / (2 * rows),
        chance_inclusion_error=_chance_inclusion_error(inclusion, rows),
        probabilities=chances,
        frequencies=counts[0] / rows,
        inclusion_probabilities=inclusion,
        inclusion_frequencies=counts[1] / rows,
    )


def _as_samples(samples: Any, size: int, unmasked: int) -> tuple[Positions, Positions, Positions]:
    """The samples `[m, k]`, and their `distinct` rows with the copies of each."""
    draws = as_array(samples, "samples", "iu")
    if draws.ndim > 2 or not draws.size:
        raise ValueError(f"samples has shape {draws.shape}; give single draws [m] or ordered samples [m, k], not empty")
    if draws.ndim == 2 and (draws[:, unmasked:] == -1).all():
        draws = draws[:, :unmasked]
    rows = np.require(draws.reshape(len(draws), -1), np.int64, ["C", "A"])
    merged, copies = distinct(rows, size)
    if merged.view(np.uint64).max() >= size:  # negative items wrap around
        padding = ", and -1 may pad only a row that holds every unmasked item" if draws.min() == -1 else ""
        require((draws >= 0) & (draws < size), "samples", draws, f"items are numbered from 0 to {size - 1}{padding}")
    return rows, merged, copies


def _checks(picks: Picks, ladder: Ladder, by_position: Positions, lanes: Positions) -> dict[str, float]:
    """`by_position` lists the places in the order of index, and `lanes` groups them by their index's lowest bits."""
    rows, k = picks.copies.sum(), picks.places.shape[1]
    edges = sorted({min(edge, k) for edge in (0, 3, *(2**power for power in range(k.bit_length() + 1)))})  # of bands

    def of_band(ranks: range) -> tuple[Counts, float]:
        """Look for faults that follow the weight, for those that follow the index, and for one wrong item."""
        counts = count(picks, ladder, ranks)
        observed, expected = counts.observed[0], counts.expected[0]
        p_values = by_halves(observed, expected, *(_COARSE if ranks.start else _FINE))
        if len(observed) > _FEW_ITEMS:
            p_values += by_halves(observed[by_position], expected[by_position], *_BY_INDEX)
            by_lane = np.array([np.bincount(lanes, observed), np.bincount(lanes, expected)])
            p_values.append(combined(by_halves(by_lane[0], by_lane[1], *_BY_INDEX)))
            p_values.append(worst_item(observed, expected))
        return counts, combined(p_values)

    bands = [partial(of_band, range(*ends)) for ends in pairwise(edges)][::-1]  # the longest first
    joint = [partial(_dependence, picks, ladder, rank) for rank in sorted({1, 2, k - 1}) if 0 < rank < k]
    if k > 1 and len(lanes) > _FEW_ITEMS:
        joint.append(partial(_dependence, picks, ladder, 1, lanes // 2))
    jobs: list[Callable[[], Any]] = [*bands, *joint]
    threads = threads_for(30 * picks.places.size + 100 * len(lanes) - 1e6)  # small ones hold the GIL
    results = run_all(operator.call, jobs, threads)
    tallies, fits = zip(*results[: len(bands)], strict=True)
    observed, expected, rarest = zip(*tallies, strict=True)
    ends = light_end(sum(observed[1:], observed[0])[0], sum(expected[1:], expected[0])[0])
    checks = {"first pick": fits[-1], "tail": combined([*ends, any_of(min(rarest), rows * k)])}
    if k > 1:
        checks |= {"later ranks": combined(fits[:-1]), "dependence": combined(results[len(bands) :])}
    return checks


def _dependence(picks: Picks, ladder: Ladder, rank: int, cells: Positions | None = None) -> float:
    """Test one rank apart for each way in which the two picks before it fell among groups of items."""
    groups = 16 if rank == 1 else 8
    if cells is None:
        cells = np.arange(len(ladder.levels))
        if len(cells) > groups:  # about equal in mass, once the items that could swamp the rest are cut down
            mass = np.exp(np.minimum(ladder.levels - ladder.levels[rank], 0))
            cells = np.minimum((mass.cumsum() - mass / 2) / mass.sum() * groups, groups - 1).astype(np.int64)
    contexts = cells[picks.places[:, rank - 1]]
    if rank > 1:
        contexts += groups * cells[picks.places[:, rank - 2]]
    counts = count(picks, ladder, range(rank, rank + 1), contexts, cells)
    return combined(by_halves(counts.observed, counts.expected, (8,), _COARSE[1]))


def _notes(draws: Positions, masked: Any, possible: int, checks: dict[str, float]) -> tuple[str, ...]:
    notes = []
    if possible < len(draws):
        if (bad := masked[draws]).any():
            row, rank = np.unravel_index(bad.argmax(), bad.shape)
            notes.append(f"Sample {row} holds item {draws[row, rank]}, which is masked.")
        ordered = np.sort(draws)
        if (bad := ordered[:, 1:] == ordered[:, :-1]).any():
            row, rank = np.unravel_index(bad.argmax(), bad.shape)
            notes.append(f"Sample {row} repeats item {ordered[row, rank]}. Flatten draws made with replacement.")
    elif draws.shape[1] > 1 and min(checks.values()) < 0.01 and (draws[:, 1:] > draws[:, :-1]).all():
        notes.append("Every sample is sorted by index. The audit needs the order in which the items were drawn.")
    return tuple(notes)


def _chance_inclusion_error(inclusion: Floats, rows: int) -> float:
    """Its rough mean, from simulated counts that are independent between items."""
    variances = inclusion * (1 - inclusion)
    inclusion = inclusion[variances >= variances.max() / 64]  # the others seldom stray furthest
    shape = min(max(2**17 // len(inclusion), 1), 200), len(inclusion)
    return float(np.abs(np.random.default_rng(0).binomial(rows, inclusion, shape) / rows - inclusion).max(1).mean())
