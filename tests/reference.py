"""The plain definition of the race in NumPy, and the statistics that test a law."""

import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
from scipy import stats

import gumbelmax as gm

# Seeds are fixed, so a test passes or fails for good. With under 200 such tests, a right sampler has at most a
# 0.2% chance of failing any.
FALSE_ALARM = 1e-5


def philox(counter, key):
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    k0, k1 = key % 2**32, key >> 32
    for _ in range(10):
        p0, p1 = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ np.uint64(k0), p1 % 2**32, (p0 >> 32) ^ c3 ^ np.uint64(k1), p0 % 2**32
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def noise(positions, seed, row=0, step=0):
    positions = np.asarray(positions, np.uint64)

    def words(tag, index):
        return philox((index % 2**32, index >> 32 | np.uint64(tag << 24), row, step), seed)

    w0, w1, w2, _ = words(1, positions // 64)
    first = -np.log1p(-((w0 << 20 | w1 >> 12) + 0.5) / 2**52) / 64
    wait = -np.log1p(-(np.choose((positions % 4).astype(int), words(0, positions // 4)) + 0.5) / 2**32)
    return -np.log(first + np.where(positions % 64 == w2 % 64, 0, wait))


def first_k(values, is_logits, k, *, temperature=1.0, **address):
    """Sort by the exact sum, then by index; masked items give -1."""
    logits = np.asarray(values).astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        logits = logits if is_logits else np.log(logits)
        scaled = temperature * gm.gumbel_noise(logits.shape, **address)
        rounded = logits + scaled
        error = (logits - (rounded - (rounded - logits))) + (scaled - (rounded - logits))
    order = np.lexsort((-np.nan_to_num(error), -rounded))[..., :k]
    return np.where(np.take_along_axis(logits, order, -1) > -np.inf, order, -1)


def ordered_law(weights, k):
    """The chance of each ordered sample without replacement."""
    weights = np.asarray(weights, float)
    law = {}
    for order in itertools.permutations(np.flatnonzero(weights).tolist(), k):
        drawn = weights[list(order)]
        law[order] = np.prod(drawn / (weights.sum() - drawn.cumsum() + drawn))
    return law


def follows(samples, law):
    """Whether rows of `samples` pass a chi-square test of `law`, with no impossible outcome."""
    counts = Counter(map(tuple, np.asarray(samples).reshape(len(samples), -1).tolist()))
    expected = np.array(list(law.values())) * len(samples)
    return counts.keys() <= law.keys() and stats.chisquare([counts[o] for o in law], expected).pvalue > FALSE_ALARM


def has_chance(hits, chance):
    return stats.binomtest(int(np.sum(hits)), np.size(hits), chance).pvalue > FALSE_ALARM


def has_mean(estimates, truth):
    return stats.ttest_1samp(estimates, truth).pvalue > FALSE_ALARM


def repeated(row, rows):
    row = np.asarray(row)
    return np.broadcast_to(row, (rows, len(row)))


def run_python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
