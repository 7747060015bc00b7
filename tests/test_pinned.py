"""The samples that seeds give. Later releases must keep them, or give the upgrade step in the changelog."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats

import gumbelmax as gm

WEIGHTS = np.arange(1.0, 1001.0)
TABLE = pa.table({"n": np.arange(1000), "g": ["x", "y"] * 500, "w": WEIGHTS})


def reservoir(shard=0, ids=None):
    stream = gm.Reservoir(3, seed=1, shard=shard)
    stream.update(range(1000), WEIGHTS, ids=ids)
    return stream.result().items


def slope(points):
    return 3 * points[:, 0]


PINNED = {
    "sample": (lambda: gm.sample(WEIGHTS, 5, seed=0), [366, 395, 441, 648, 296]),
    "the last seed, at a step": (lambda: gm.sample(WEIGHTS, 5, seed=2**64 - 1, step=3), [936, 491, 914, 873, 96]),
    "rows": (lambda: gm.sample(logits=np.zeros((3, 1000)), seed=1), [972, 798, 325]),
    "a seed for each row": (lambda: gm.sample(logits=np.zeros((3, 1000)), seed=[1, 2, 3]), [972, 955, 132]),
    "a NumPy generator": (lambda: gm.sample(WEIGHTS, 3, seed=np.random.default_rng(1)), [709, 923, 157]),
    "a torch generator": (lambda: gm.sample(WEIGHTS, 3, seed=torch.Generator().manual_seed(1)), [481, 339, 733]),
    "with replacement": (lambda: gm.sample(WEIGHTS, 5, seed=0, replace=True), [634, 718, 538, 712, 190]),
    "noise": (
        lambda: hashlib.sha256(gm.gumbel_noise((4, 1000), seed=1).astype("<f8").tobytes()).hexdigest()[:16],
        "0164752ca1b41c4c",
    ),
    "truncated noise": (lambda: gm.truncated_gumbel([0.0, 1.0], 1.5, seed=1).round(9), [-0.036706549, 1.354569671]),
    "tokens": (
        lambda: gm.sample_tokens(np.log(WEIGHTS).reshape(4, -1), top_k=99, top_p=0.5, min_p=0.1, seed=1, step=2),
        [213, 218, 214, 246],
    ),
    "a shard": (lambda: reservoir(shard=2), [867, 325, 899]),
    "ids": (lambda: reservoir(ids=range(1000)), [21, 415, 774]),
    "groups and ids": (
        lambda: gm.sample_rows(TABLE, 2, weights="w", by="g", id="n", seed=1)["n"],
        [160, 656, 897, 467],
    ),
    "sequences": (
        lambda: gm.beam_sample(lambda seen: np.zeros((len(seen), 100)), 2, max_new_tokens=3, seed=0).items,
        [[98, 5, 81], [46, 17, 46]],
    ),
    "A*": (
        lambda: gm.astar_sample(slope, lambda low, high: slope(high), [stats.uniform()], 3, seed=1).samples.round(9),
        [[0.938119718], [0.999409343], [0.946621818]],
    ),
    "perturb-and-MAP": (
        lambda: gm.perturb_and_map(np.zeros((3, 9)), gm.ChainSolver(np.eye(9)), 2, seed=1).states,
        [[4, 6, 6], [0, 0, 5]],
    ),
    "posterior noise": (lambda: gm.posterior_noise([0.0, 1.0], 0, seed=1).round(9), [0.558251127, -1.1789356]),
    "a relaxed draw": (
        lambda: gm.torch.gumbel_softmax(torch.zeros(3).double(), seed=1, step=0).numpy().round(9),
        [0.223761102, 0.219690577, 0.556548321],
    ),
    "an epoch": (lambda: list(gm.torch.WeightedSampler(WEIGHTS, 5, seed=0)), [634, 718, 538, 712, 190]),
    "jumps": (
        lambda: gm.simulate_jumps(lambda state: [1, 2, 3], lambda state, event: event, 0, 1, seed=1).events,
        [2, 1, 0, 1, 2, 2, 0, 2, 2],
    ),
}


@pytest.mark.parametrize(("call", "expected"), PINNED.values(), ids=PINNED)
def test_seeds_keep_their_samples(call, expected):
    assert np.asarray(call()).tolist() == expected
