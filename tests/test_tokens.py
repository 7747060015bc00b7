import ml_dtypes
import numpy as np
import pytest
import reference
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from test_paths import SHAPES, make

import gumbelmax as gm


def masked(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """The documented rule, by sorting."""
    logits = logits.astype(np.float64)
    if not temperature:
        return logits
    falling = np.sort(logits)[::-1]
    likelier = np.searchsorted(-falling, -logits)
    keep = likelier < (top_k or np.inf)
    with np.errstate(over="ignore"):
        masses = (np.exp((falling[: keep.sum()] - falling[0]) / temperature) * 2.0**40).astype(np.int64)
        above = np.append(0, masses.cumsum())[np.minimum(likelier, len(masses))]
        keep &= (above < top_p * masses.sum()) | (likelier == 0) | (top_p == 1)
        keep &= logits - falling[0] >= temperature * np.log(min_p) if min_p else True
    return np.where(keep, logits, -np.inf)


ROW_SETTINGS = st.fixed_dictionaries(
    {
        "temperature": st.sampled_from([1.0, 1.0, 0.0, 0.3, 5.0, 1e-4]),
        "top_k": st.sampled_from([0, 0, 1, 2, 50, 700, 10**6]),
        "top_p": st.sampled_from([1.0, 0.0, 0.01, 0.5, 0.9, 0.999]),
        "min_p": st.sampled_from([0.0, 0.0, 1e-4, 0.1, 1.0]),
    }
)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float64])
@given(
    kind=st.sampled_from(list(SHAPES)),
    size=st.sampled_from([1, 4, 63, 64, 1000, 5003, 140_000]),
    settings=st.lists(ROW_SETTINGS, min_size=1, max_size=4),
    seed=st.integers(0, 999),
)
def test_a_token_is_the_sample_of_the_masked_logits(dtype, kind, size, settings, seed):
    logits = make(kind, (len(settings), size), dtype, True, seed)
    logits[:, 0] = np.maximum(logits[:, 0], -3)
    seeds, steps = seed + np.arange(len(logits)), np.arange(len(logits)) * 7
    per_row = {name: [row[name] for row in settings] for name in settings[0]}
    together = gm.sample_tokens(logits, **per_row, seed=seeds, step=steps)
    for row, own, token, *address in zip(logits, settings, together, seeds, steps, strict=True):
        address = dict(zip(("seed", "step"), address, strict=True))
        assert token == gm.sample(logits=masked(row, **own), temperature=own["temperature"], **address)
        assert token == gm.sample_tokens(row, **own, **address)


@pytest.mark.parametrize("size", [6, 700])
@pytest.mark.parametrize("top_p", [0.2, 0.5, 0.75])
def test_top_p_is_right_for_tokens_at_its_edge(size, top_p):
    row = np.random.default_rng(0).normal(size=size).round(2)
    drawn = gm.sample_tokens(reference.repeated(row, 50_000), top_p=top_p, seed=1, step=0)
    np.testing.assert_array_equal(drawn, gm.sample(logits=reference.repeated(masked(row, top_p=top_p), 50_000), seed=1))


def test_the_filters_are_those_of_transformers():
    logits = torch.randn(300, 2000, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(1.3),
            transformers.TopKLogitsWarper(90),
            transformers.TopPLogitsWarper(0.85),
            transformers.MinPLogitsWarper(0.04),
        ]
    )
    drawn = gm.sample_tokens(logits.T.contiguous().T, temperature=1.3, top_k=90, top_p=0.85, min_p=0.04, seed=1, step=0)
    assert torch.equal(drawn, gm.sample(logits=warpers(None, logits), seed=1))


def test_tokens_that_tie_at_a_cut_all_stay():
    law = {(0,): 1 / 3, (1,): 1 / 3, (2,): 1 / 3}
    for cut in ({"top_k": 2}, {"top_p": 0.4}):
        assert reference.follows(gm.sample_tokens(reference.repeated([2.0, 2, 2, 0], 9000), **cut, seed=0, step=0), law)
    # A token with exactly top_p above it goes.
    assert set(gm.sample_tokens(reference.repeated(np.log([2, 1, 1]), 99), top_p=0.5 - 1e-9)) == {0}


def test_min_p_is_right_beside_a_huge_logit():
    assert not gm.sample_tokens(reference.repeated([1e16, 1e16 - 2], 500), min_p=0.2).any()


def test_a_cold_half_precision_row_gives_its_largest():
    assert gm.sample_tokens(torch.tensor([20, 19], dtype=torch.float16), temperature=1e-4, top_p=0.9) == 0


def test_a_generator_or_no_seed_needs_no_step():
    logits, rng = np.zeros((2, 3, 10_000)), np.random.default_rng(0)
    for seed in (None, rng):
        first, second = gm.sample_tokens(logits, seed=seed), gm.sample_tokens(logits, seed=seed)
        assert first.shape == (2, 3)
        assert (first != second).any()
    assert gm.sample_tokens(np.zeros((0, 5)), top_k=2).shape == (0,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seed": 1}, ValueError, "needs step="),
        ({"seed": [1, 2]}, ValueError, "needs step="),
        ({"top_k": -1}, ValueError, "top_k is -1"),
        ({"top_k": 2.5}, TypeError, "must be an integer"),
        ({"top_p": [0.5, 1.5]}, ValueError, r"top_p\[1\] is 1.5"),
        ({"min_p": np.nan}, ValueError, "min_p is nan"),
        ({"temperature": [1, 1, 1]}, ValueError, "temperature has shape"),
        ({"logits": [[0, 0], [0, np.nan]], "top_k": 1}, ValueError, r"logits\[1, 1\] is nan"),
        ({"logits": np.full((1, 999), np.nan), "top_k": 700}, ValueError, r"logits\[0, 0\] is nan"),
        ({"logits": [[0, 0], [-np.inf] * 2], "top_p": 0.5, "min_p": 0.1}, ValueError, r"logits\[1, :\] has nothing"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        gm.sample_tokens(**{"logits": np.zeros((2, 3))} | options)
