"""`audit`: check the arguments, count the draws, and weigh the evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.distribution import Distribution, first_bad_value, readable
from gumbelmax.arguments.indices import as_array, require
from gumbelmax.auditing.counts import Counts, Picks, count, distinct, ladder_of
from gumbelmax.auditing.evidence import any_of, binomial_chance, by_halves, combined, light_end, worst_item
from gumbelmax.auditing.report import Audit
from gumbelmax.draws import Floats
from gumbelmax.kernels.tallies import Ladder, place_draws
from gumbelmax.probabilities.ranks import inclusion_probabilities
from gumbelmax.sampling.ordering import Positions
from gumbelmax.threads import run_all, threads_for

# The depths at which halving reports, and the draws that a stretch must expect. After the first pick, expected counts
# depend on the sample; in thousands of small stretches that would add up to false alarms, so those stop early.
_FINE, _COARSE, _BY_POSITION = ((1, 3, 6, 10, 14, 40), 0.5), ((1, 3, 8), 32.0), ((1, 5), 32.0)
_ALLOWANCES = {"first pick": 5, "tail": 1, "later ranks": 3, "dependence": 1}  # shares of the false alarms
_FEW_ITEMS = 8  # halving alone tells so few apart
_GROUPS = {1: 16, 2: 8}  # for the second and third ranks, the groups of items whose joint counts are tested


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
    values, law = readable(batch.tile(0, 1, 0, batch.size))[0], batch.law
    unmasked = 0 if first_bad_value(values, law.is_logits) else int((values > (-np.inf if law.is_logits else 0)).sum())
    if not unmasked:
        batch.refuse(1)
    draws = _as_samples(samples, batch.size, unmasked)
    rows, k = draws.shape

    order = batch.size - 1 - np.argsort(values[::-1], kind="stable")[::-1]  # heaviest first, then lower index
    ladder = ladder_of(values[order[:unmasked]], law)
    places, seen, included = np.zeros((3, batch.size), np.int64)
    places[order], picks = np.arange(batch.size), np.empty_like(draws)
    possible = place_draws(draws, places, unmasked, seen, included, picks)
    # The last item of a full order had no rival.
    picks, by_position = picks[:possible, : max(1, unmasked - 1)], places[places < unmasked]
    checks = _checks(distinct(picks, unmasked), ladder, by_position) if possible else {}

    chances = inclusion = np.append(ladder.weights / ladder.weights.sum(), np.zeros(batch.size - unmasked))[places]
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
        chance_total_variation=_chance_total_variation(chances, rows),
        chance_inclusion_error=_chance_inclusion_error(inclusion, rows),
        probabilities=chances,
        frequencies=np.bincount(draws[:, 0], minlength=batch.size) / rows,
        inclusion_probabilities=inclusion,
        inclusion_frequencies=included / rows,
    )


def _as_samples(samples: Any, size: int, unmasked: int) -> Positions:
    draws = as_array(samples, "samples", "iu")
    if draws.ndim > 2 or not draws.size:
        raise ValueError(f"samples has shape {draws.shape}; give single draws [m] or ordered samples [m, k], not empty")
    if draws.ndim == 2 and (draws[:, unmasked:] == -1).all():
        draws = draws[:, :unmasked]
    if draws.min() < 0 or draws.max() >= size:
        require((draws >= 0) & (draws < size), "samples", draws, f"items are numbered from 0 to {size - 1}")
    return np.require(draws.reshape(len(draws), -1), np.int64, ["C", "A"])


def _checks(picks: Picks, ladder: Ladder, by_position: Positions) -> dict[str, float]:
    rows, k = picks.copies.sum(), picks.places.shape[1]
    bands = [range(start, min(2 * start, k)) for start in 2 ** np.arange((k - 1).bit_length())]

    def of_band(ranks: range) -> tuple[Counts, float]:
        counts = count(picks, ladder, ranks)
        return counts, _fit(counts.observed[0], counts.expected[0], _COARSE if ranks.start else _FINE, by_position)

    joint = [partial(_dependence, picks, ladder, rank, groups) for rank, groups in _GROUPS.items() if rank < k]
    tasks = [partial(of_band, ranks) for ranks in [*bands[::-1], range(1)]]  # the longest first
    threads = threads_for(30 * picks.places.size + 100 * len(by_position) - 1e6)  # small ones hold the GIL
    jobs: list[Callable[[], Any]] = [*tasks, *joint]
    results = run_all(lambda job: job(), jobs, threads)
    tallies, fits = zip(*results[: len(tasks)], strict=True)
    observed, expected, rarest = zip(*tallies, strict=True)
    checks = {
        "first pick": fits[-1],
        "tail": combined([*light_end(np.sum(observed, 0)[0], np.sum(expected, 0)[0]), any_of(min(rarest), rows * k)]),
    }
    if bands:
        checks |= {"later ranks": combined(fits[:-1]), "dependence": combined(results[len(tasks) :])}
    return checks


def _fit(observed: Floats, expected: Floats, scales: tuple[tuple[int, ...], float], by_position: Positions) -> float:
    """Look for faults that follow the weight, for those that follow the index, and for one wrong item."""
    p_values = by_halves(observed, expected, *scales)
    if len(observed) > _FEW_ITEMS:
        p_values += by_halves(observed[by_position], expected[by_position], *_BY_POSITION)
        p_values.append(worst_item(observed, expected))
    return combined(p_values)


def _dependence(picks: Picks, ladder: Ladder, rank: int, groups: int) -> float:
    """Test one rank apart for each way in which the earlier picks fell among groups of items."""
    cells = np.arange(len(ladder.levels))
    if len(cells) > groups:  # about equal in mass, once the items that could swamp the rest are cut down
        mass = np.exp(np.minimum(ladder.levels - ladder.levels[rank], 0))
        cells = np.minimum((mass.cumsum() - mass / 2) / mass.sum() * groups, groups - 1).astype(np.int64)
    contexts = sum(cells[picks.places[:, earlier]] * groups**earlier for earlier in range(rank))
    counts = count(picks, ladder, range(rank, rank + 1), np.asarray(contexts), cells)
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


def _chance_total_variation(chances: Floats, rows: int) -> float:
    """Its exact mean, from de Moivre's formula for a binomial's mean absolute deviation."""
    above = np.minimum(np.floor(rows * chances) + 1, rows)
    return float((above * (1 - chances) * binomial_chance(above, rows, chances)).sum() / rows)


def _chance_inclusion_error(inclusion: Floats, rows: int) -> float:
    """Its rough mean, from simulated counts that are independent between items."""
    shape = np.clip(2**17 // len(inclusion), 1, 200), len(inclusion)
    return float(np.abs(np.random.default_rng(0).binomial(rows, inclusion, shape) / rows - inclusion).max(1).mean())
