"""Cells for probabilities, searches and the audit."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import search
from scipy import special, stats

import gumbelmax as gm
from sweep.cells import RNG, Cell, Contenders, cell, powers

_SLATES = 100  # an estimate from so few is off by 10% at best, so this rival is generously quick


def simulated(logits: np.ndarray, k: int) -> np.ndarray:
    clocks = RNG.standard_exponential((_SLATES, *logits.shape)) * np.exp(-logits)
    return np.bincount(clocks.argpartition(k - 1)[..., :k].ravel(), minlength=logits.shape[-1])


def chances(size: int, function: str, k: int) -> Contenders:
    logits, k = RNG.normal(size=size), min(k, size - 1)
    options = {"rank_weights": 1 / np.arange(1, k + 1)} if function == "exposure" else {"k": k}
    rivals = {f"{_SLATES} slates in NumPy": lambda: simulated(logits, k)} if size <= 10**6 else {}
    return lambda: getattr(gm, function)(logits=logits, **options), rivals


def outcome(size: int, items: int, k: int, ordered: bool) -> Contenders:
    logits = RNG.normal(size=(max(1, size // items), min(size, items)))
    drawn = gm.sample(logits=logits, k=min(k, size - 1))

    def by_hand() -> np.ndarray:
        weights = np.exp(logits - logits.max(1, keepdims=True))
        own = np.take_along_axis(weights, drawn, 1)
        return np.log(own / (weights.sum(1, keepdims=True) - own.cumsum(1) + own)).sum(1)

    def by_quadrature() -> np.ndarray:
        shares, (times, widths) = special.softmax(logits, 1), nodes
        own = np.take_along_axis(shares, drawn, 1)
        rates = own / (1 - own.sum(1, keepdims=True))
        return np.log((-np.expm1(-rates[:, :, None] * times)).prod(1) @ widths)

    if ordered:
        return lambda: gm.ranking_log_prob(logits=logits, ranking=drawn), {"NumPy": by_hand}
    nodes = special.roots_laguerre(32)
    return lambda: gm.subset_log_prob(logits=logits, subset=drawn), {"NumPy quadrature": by_quadrature}


def sequences(size: int, vocabulary: int, lazily: bool) -> Contenders:
    """`size` sequences of 8 tokens from a model that costs nothing. The rival is the same search, in NumPy."""
    table = special.log_softmax(2 * RNG.normal(size=(64, vocabulary)), 1)

    def model(prefixes: np.ndarray) -> np.ndarray:
        return table[prefixes.sum(1) % 64]

    def by_hand() -> np.ndarray:
        prefixes, log_probs, keys = np.empty((1, 0), np.int64), np.zeros(1), RNG.gumbel(size=1)
        for _ in range(8):
            children = log_probs[:, None] + model(prefixes)
            clocks = RNG.standard_exponential(children.shape) * np.exp(-children)
            clocks = (clocks - clocks.min(1, keepdims=True) + np.exp(-keys)[:, None]).ravel()
            best = clocks.argpartition(min(size, len(clocks)) - 1)[:size]
            prefixes = np.column_stack((prefixes[best // vocabulary], best % vocabulary))
            log_probs, keys = children.ravel()[best], -np.log(clocks[best])
        return prefixes

    if lazily:
        return lambda: list(islice(gm.iter_distinct(model, max_new_tokens=8), size)), {}
    return lambda: gm.beam_sample(model, size, max_new_tokens=8), {"NumPy beam": by_hand}


def continuous(size: int, width: float) -> Contenders:
    (log_ratio, bound), accepted = search.bell([1.0, -0.5], width), width**2 * np.exp(-0.625)

    def reject() -> np.ndarray:
        found, batch = [], min(2**16, int(1.2 * size / accepted) + 16)
        while sum(map(len, found)) < size:
            points = RNG.standard_normal((batch, 2))
            found.append(points[-log_ratio(points) < RNG.standard_exponential(batch)])
        return np.concatenate(found)

    proposal, rivals = [stats.norm()] * 2, {"NumPy rejection": reject} if size / accepted < 1e8 else {}
    return lambda: gm.astar_sample(log_ratio, bound, proposal, size), rivals


def chain(size: int, length: int) -> Contenders:
    unaries, pairwise = RNG.normal(size=(length, 4)), RNG.normal(size=(4, 4))
    shape = size // length, length, 4
    rivals = {"NumPy Viterbi": lambda: search.viterbi(unaries - np.log(RNG.standard_exponential(shape)), pairwise)}
    return lambda: gm.perturb_and_map(unaries, gm.ChainSolver(pairwise), size // length), rivals


def image(size: int) -> Contenders:
    side = round(size**0.5)
    unaries = 2 * np.eye(2)[(RNG.random((side, side)) < 0.1).astype(int)]
    rivals = {"PyMaxflow": lambda: search.cut_by_pymaxflow(unaries + RNG.gumbel(size=(4, *unaries.shape)), 1.0)}
    return lambda: gm.perturb_and_map(unaries, gm.CutSolver.grid((side, side), 1.0), 4), rivals


def normaliser(size: int) -> Contenders:
    maxima = RNG.gumbel(size=size)

    def by_hand() -> tuple[float, float]:
        top = maxima.min()
        return top - np.log(np.exp(top - maxima).sum()) + special.digamma(size), special.polygamma(1, size) ** 0.5

    return lambda: gm.log_partition(maxima), {"NumPy": by_hand}


def posterior(size: int, items: int) -> Contenders:
    logits = RNG.normal(size=(size // items, items))
    winners = RNG.integers(items, size=len(logits))
    return lambda: gm.posterior_noise(logits, winners), {"NumPy": lambda: search.posterior_by_hand(logits, winners)}


def jumps(size: int, events: int) -> Contenders:
    chain = RNG.dirichlet(np.ones(events), 2).__getitem__, lambda state, event: event % 2
    rivals = {"NumPy direct method": lambda: search.jumps_by_hand(*chain, size)}
    return lambda: gm.simulate_jumps(*chain, 0, size), rivals


def audited(size: int, items: int) -> Contenders:
    """SciPy's plain chi-square test is far quicker, but it is not calibrated when counts are small."""
    chances = special.softmax(RNG.normal(size=items))
    samples, expected = gm.sample(chances, size, replace=True), size * chances

    def statistic(counts: np.ndarray, axis: int) -> np.ndarray:
        return ((counts - expected) ** 2 / expected).sum(axis)

    def simulate() -> object:
        counts, draw = np.bincount(samples, minlength=items), lambda shape: RNG.multinomial(size, chances, shape[:-1])
        return stats.monte_carlo_test(counts, lambda size: draw(size), statistic, n_resamples=999, batch=100)

    return lambda: gm.audit(samples, chances), {"SciPy monte_carlo_test": simulate}


def cells() -> Iterator[Cell]:
    for function in ("inclusion_probabilities", "placement_probabilities", "exposure"):
        yield from (cell(function, "k=10", size, chances, function, 10) for size in (2, 100, *powers(4, 7)))
        yield from (cell(function, "k=100", size, chances, function, 100) for size in powers(3, 5))
    yield from (
        cell("inclusion_probabilities", "k=n/10", n, chances, "inclusion_probabilities", n // 10) for n in powers(4, 7)
    )
    for function, ordered in (("ranking_log_prob", True), ("subset_log_prob", False)):
        yield from (cell(function, "one row, k=10", n, outcome, n, 10, ordered) for n in (2, 100, 10**4, *powers(6, 7)))
        yield from (cell(function, "rows of 20, k=5", size, outcome, 20, 5, ordered) for size in powers(5, 6))
    for vocabulary in (30, 30_000):
        case = f"vocabulary of {vocabulary:,}"
        yield from (cell("beam_sample", case, size, sequences, vocabulary, False) for size in powers(0, 3))
        yield from (cell("iter_distinct", case, size, sequences, vocabulary, True) for size in powers(1, 2))
    for width in (0.3, 0.004):
        yield from (cell("astar_sample", f"a peak of width {width}", n, continuous, width) for n in (1, *powers(2, 4)))
    for length in (5, 1000):
        yield from (cell("perturb_and_map", f"chains of {length:,}", n, chain, length) for n in (1000, *powers(5, 6)))
    yield from (cell("perturb_and_map", "images", size, image) for size in (9, 1000, *powers(5, 6)))
    yield from (cell("log_partition", "maxima", size, normaliser) for size in (10, 10**4, *powers(6, 7)))
    for items in (4, 1000):
        yield from (cell("posterior_noise", f"rows of {items:,}", n, posterior, items) for n in (items, *powers(5, 7)))
    for events in (2, 1000):
        yield from (cell("simulate_jumps", f"{events:,} events", size, jumps, events) for size in (10, *powers(3, 4)))
    for items in (6, 10_000):
        yield from (cell("audit", f"{items:,} items", size, audited, items) for size in (100, 10**4, *powers(6, 7)))
