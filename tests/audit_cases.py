"""Regimes and faulty samplers for the audit's tests and its benchmark, in plain NumPy."""

import numpy as np

SIX = np.array([1.2, 0.3, -0.4, 0.9, -1.5, 0])
VOCABULARY = 3 * np.random.default_rng(0).normal(size=128_256)

# Logits, samples, k.
REGIMES = {
    "six items": (SIX, 5000, 1),
    "six items, k=3": (SIX, 2000, 3),
    "five samples": (SIX, 5, 3),
    "50 items, k=4": (VOCABULARY[:50] / 3, 2000, 4),
    "far more items than draws": (VOCABULARY[:5000], 300, 1),
    "the same, k=5": (VOCABULARY[:1000], 100, 5),
    "one dominant item": (np.array([9.0, 0, 0, 0]), 2000, 2),
    "300 tied items": (np.zeros(300), 1000, 1),
    "masked items": (np.where(np.arange(40) % 3, -np.inf, VOCABULARY[:40]), 500, 4),
    "k=n": (VOCABULARY[:100], 50, 100),
    "a single shuffle": (VOCABULARY[:200] / 3, 1, 200),
}


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def largest(keys, k):
    return np.argsort(-keys, kind="stable")[:, :k]


def right(rng, logits, m, k=1):
    if k == 1:
        return rng.choice(len(logits), m, p=softmax(logits))
    return largest(logits + rng.gumbel(size=(m, len(logits))), k)


def wrong_sign(rng, logits, m, k=1):
    return largest(logits - rng.gumbel(size=(m, len(logits))), k)


def wrong_rank(rng, logits, m, k=2):
    """Right up to the last pick, which is uniform over what is left."""
    keys = rng.random((m, len(logits)))
    np.put_along_axis(keys, right(rng, logits, m, k)[:, : k - 1], np.arange(k, 1, -1), 1)
    return largest(keys, k)


def low_precision(rng, logits, m, k=1):
    """Noise from uniforms of 8 bits, the precision of bfloat16."""
    return largest(logits - np.log(-np.log((rng.integers(256, size=(m, len(logits))) + 0.5) / 256)), k)


def rounded_logits(rng, logits, m, k=1):
    """Logits cut to bfloat16."""
    bits = (logits.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000
    return right(rng, bits.view(np.float32).astype(float), m, k)


def lost_tail(rng, logits, m, k=1):
    """The lightest 0.03% of the mass is never drawn."""
    order = np.argsort(logits)
    cut = logits.copy()
    cut[order[softmax(logits)[order].cumsum() < 3e-4]] = -np.inf
    return right(rng, cut, m, k)


def too_hot(rng, logits, m, k=1):
    return right(rng, logits / 1.02, m, k)


def neighbours(rng, logits, m, k=2):
    """With equal weights every rank looks right, but the second pick lies close after the first."""
    first = right(rng, logits, m)
    return np.stack([first, (first + rng.integers(1, len(logits) // 4, m)) % len(logits)], 1)


def follows_on(rng, logits, m, k=4):
    """With equal weights, right but for the last pick, which is the first free index after the pick before it."""
    samples = right(rng, logits, m, k)
    after = (samples[:, -2:-1] + np.arange(1, k)) % len(logits)
    free = (after[:, :, None] != samples[:, None, :-1]).all(2)
    samples[:, -1] = after[np.arange(m), free.argmax(1)]
    return samples


def one_for_each_lane(rng, logits, m, k=2):
    """An approximate top-k: the best of each of 16 interleaved lanes, and then the best of those."""
    keys = (logits + rng.gumbel(size=(m, len(logits)))).reshape(m, -1, 16)
    return largest(np.where(keys == keys.max(1, keepdims=True), keys, -np.inf).reshape(m, -1), k)


def even_items(rng, logits, m, k=1):
    return 2 * right(rng, logits[::2], m, k)


def swapped_ranks(rng, logits, m, k=4):
    return right(rng, logits, m, k)[:, [*range(k - 2), k - 1, k - 2]]


# The sampler, logits, samples, k.
FAULTS = {
    "noise of the wrong sign": (wrong_sign, SIX, 2000, 1),
    "a right first pick, a uniform second": (wrong_rank, SIX, 500, 2),
    "nine right picks, a uniform tenth": (wrong_rank, VOCABULARY[:100], 200, 10),
    "a second pick near the first": (neighbours, np.zeros(1000), 1000, 2),
    "a fourth pick just after the third": (follows_on, np.zeros(100), 2000, 4),
    "the third and fourth picks swapped": (swapped_ranks, VOCABULARY[:20] / 3, 20_000, 4),
    "one pick for each of 16 lanes": (one_for_each_lane, VOCABULARY[:256] / 3, 20_000, 2),
    "only even indices": (even_items, np.zeros(100_000), 100, 1),
    "8-bit noise": (low_precision, VOCABULARY[:1000], 2000, 1),
    "8-bit noise, tied items": (low_precision, np.zeros(1000), 200, 1),
    "logits near 20 in bfloat16": (rounded_logits, VOCABULARY + 10, 100_000, 1),
    "0.03% of tail mass lost": (lost_tail, VOCABULARY, 100_000, 1),
    "a temperature 2% too high": (too_hot, VOCABULARY, 100_000, 1),
}
