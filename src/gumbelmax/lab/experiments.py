"""The numbers behind each panel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp, softmax

import gumbelmax as gm
from gumbelmax.draws import Floats
from gumbelmax.lab.settings import Settings
from gumbelmax.sampling.ordering import Positions

SIMPLEX_LAW = np.array([0.5, 0.3, 0.2])
_BINS, _AROUND_LOG_TOTAL = 36, (-2.5, 6.5)
_RACES_AT_ONCE = 2**14  # so that their keys stay in the cache


class Maxima(NamedTuple):
    log_total: float
    centres: Floats
    densities: Floats  # [items, bins]: the maximum's, among the races that each item won
    wins: Positions
    grid: Floats
    exact_density: Floats


class Frequencies(NamedTuple):
    first_picks: "gm.Audit"
    exact_inclusion: Floats
    inclusion: Floats


class Repeats(NamedTuple):
    with_replacement: Floats  # each item's chance of appearing in k independent draws
    truncated: Floats  # its chance in one draw among the k likeliest
    cut_mass: float
    effective_choices: float


def _rows(settings: Settings) -> Floats:
    return np.broadcast_to(settings.logits, (settings.trials, len(settings.logits)))


def _noise(settings: Settings, step: int = 0) -> Floats:
    return gm.gumbel_noise(_rows(settings).shape, seed=settings.seed, step=step)


def _largest(keys: Floats, settings: Settings) -> Positions:
    return np.argsort(keys)[:, : -1 - settings.k : -1]


def gumbel_top_k(settings: Settings) -> Positions:
    return gm.sample(logits=_rows(settings), k=settings.k, seed=settings.seed)


def _careless_later_picks(settings: Settings) -> Positions:
    """The right first pick, and then the others with equal chances. It takes a second even at k=1."""
    keys = np.where(np.isfinite(settings.logits), _noise(settings, step=1), -np.inf)
    keys[np.arange(settings.trials), gumbel_top_k(settings._replace(k=1))[:, 0]] = 1e3
    return _largest(keys, settings._replace(k=min(max(settings.k, 2), settings.unmasked)))


def _rounded_keys(settings: Settings) -> Positions:
    """Keys in whole eighths, with ties going to the lower index."""
    keys, size = _noise(settings), len(settings.logits)
    keys += settings.logits
    np.rint(np.multiply(keys, 8, out=keys), out=keys)
    keys -= np.arange(size) / size
    return _largest(keys, settings)


FAULTS: dict[str, Callable[[Settings], Positions]] = {
    "wrong sign": lambda settings: _largest(_rows(settings) - _noise(settings), settings),
    "wrong second pick": _careless_later_picks,
    "low precision": _rounded_keys,
}


def frequencies(settings: Settings) -> Frequencies:
    samples = gumbel_top_k(settings)
    return Frequencies(
        gm.audit(samples[:, 0], logits=settings.logits),
        gm.inclusion_probabilities(logits=settings.logits, k=settings.k),
        np.bincount(samples.ravel(), minlength=len(settings.logits)) / settings.trials,
    )


def maxima(settings: Settings) -> Maxima:
    """Races of their own, with a row of noise for each item."""
    logits, log_total = np.array(settings.logits)[:, None], float(logsumexp(settings.logits))
    edges, width = np.linspace(*_AROUND_LOG_TOTAL, _BINS + 1, retstep=True)
    counts = np.zeros((len(logits), _BINS + 2), np.int64)  # one more bin at each end
    for done in range(0, settings.trials, _RACES_AT_ONCE):
        shape = len(logits), min(_RACES_AT_ONCE, settings.trials - done)
        keys = gm.gumbel_noise(shape, seed=settings.seed, step=2 + done) + logits
        largest = keys.max(0)
        bins = ((largest - log_total - edges[0]) / width + 1).clip(0, _BINS + 1).astype(np.int64)
        counts += [np.bincount(bins.compress(own == largest), minlength=_BINS + 2) for own in keys]
    wins, grid = counts.sum(1), np.linspace(*_AROUND_LOG_TOTAL, 120)
    densities = counts[:, 1:-1] / (width * np.maximum(wins, 1)[:, None])
    centres = log_total + edges[:-1] + width / 2
    return Maxima(log_total, centres, densities, wins, log_total + grid, np.exp(-grid - np.exp(-grid)))


def first_race(settings: Settings) -> "gm.Draws":
    return gm.race(logits=settings.logits, k=settings.unmasked, seed=settings.seed)


def repeats(chances: Floats, k: int) -> Repeats:
    kept = chances >= np.sort(chances)[-k]  # ties stay together, as in `sample_tokens`
    truncated = chances * kept / chances[kept].sum()
    return Repeats(1 - (1 - chances) ** k, truncated, float(chances[~kept].sum()), float(np.exp(entr(chances).sum())))


def relaxed_draws(temperature: float, seed: int, count: int = 400) -> Floats:
    """Gumbel-softmax draws `[count, 3]`."""
    return softmax((np.log(SIMPLEX_LAW) + gm.gumbel_noise((count, 3), seed=seed)) / temperature, axis=1)
