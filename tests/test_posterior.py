import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import FALSE_ALARM, follows, repeated
from scipy import stats

import gumbelmax as gm
from gumbelmax.search import posterior

LOGITS = np.array([0.3, -1.0, -np.inf, 1.2])


def is_gumbel(noise):
    return stats.kstest(np.ravel(noise), "gumbel_r").pvalue > FALSE_ALARM


@pytest.mark.parametrize("temperature", [1.0, 0.4])
def test_averaged_over_the_winner_the_noise_is_the_prior(temperature):
    winners = gm.sample(logits=repeated(LOGITS, 100_000), temperature=temperature, seed=0)
    noise = gm.posterior_noise(LOGITS, winners, temperature=temperature, seed=0)
    assert ((LOGITS / temperature + noise).argmax(1) == winners).all()
    assert all(map(is_gumbel, noise.T))
    assert follows(noise > -np.log(np.log(2)), dict.fromkeys(np.ndindex(2, 2, 2, 2), 1 / 16))


def test_the_noise_is_that_of_the_races_with_this_winner():
    prior = np.random.default_rng(0).gumbel(size=(400_000, 4))
    kept, noise = prior[(LOGITS + prior).argmax(1) == 1], gm.posterior_noise(LOGITS, np.full(50_000, 1), seed=0)
    for mix in (*np.eye(4), [1, -1, 0, 0], [1, 0, 0, 1]):
        assert stats.ks_2samp(kept @ mix, noise @ mix).pvalue > FALSE_ALARM
    assert is_gumbel(noise[:, 2])
    assert not is_gumbel(noise[:, 0])


def test_the_noise_survives_huge_logits_and_a_hopeless_winner():
    winners = np.zeros(20_000, int)
    assert (gm.posterior_noise([1e20, 1e20], winners, seed=0) == gm.posterior_noise([0, 0], winners, seed=0)).all()
    assert is_gumbel(gm.posterior_noise([1e20, 0], winners, seed=0))
    noise = gm.posterior_noise([-5000, 0], winners, seed=0)
    assert is_gumbel(noise[:, 0] - 5000)
    assert (noise[:, 1] < noise[:, 0] - 5000).all()


@pytest.mark.parametrize("size", [3, 100])
def test_a_winner_too_far_behind_for_float64_still_wins(size):
    logits = np.append(np.zeros(size - 1), -1e17)
    assert ((logits + gm.posterior_noise(logits, np.full(1000, size - 1), seed=0)).argmax(1) == size - 1).all()


@pytest.mark.parametrize("size", [1, 2, 5, 16, 17])
def test_short_rows_get_the_noise_of_long_ones(size, monkeypatch):
    rng = np.random.default_rng(0)
    options = {"weights": rng.random((37, size), np.float32), "observed": rng.integers(size, size=(2, 37))}
    options |= {"temperature": 0.7, "seed": np.arange(74).reshape(2, 37)}
    with monkeypatch.context() as patch:
        patch.setattr(posterior, "fill_posterior", None)
        across = gm.posterior_noise(**options)
    monkeypatch.setattr(posterior, "_SHORT", 0)
    assert (gm.posterior_noise(**options) == across).all()


@given(st.lists(st.floats(-1e4, 1e4) | st.just(-np.inf), max_size=70), st.integers(0, 70), st.integers(0, 2**64 - 1))
def test_the_observed_item_wins_and_padding_changes_nothing(others, place, seed):
    winner = min(place, len(others))
    logits = np.insert(others, winner, 0.5)
    noise = gm.posterior_noise(logits, winner, seed=seed)
    assert np.isfinite(noise).all()
    assert (logits + noise).argmax() == winner
    assert (gm.posterior_noise(np.append(logits, [-np.inf] * 70), winner, seed=seed)[:-70] == noise).all()


@pytest.mark.parametrize("size", [3, 100, 100_000])
def test_a_row_does_not_depend_on_its_batch_or_the_threads(size, monkeypatch):
    logits = np.random.default_rng(0).normal(size=(3, size))
    together = gm.posterior_noise(logits, [0, 1, 2], seed=[4, 5, 6], step=2)
    assert not np.isin(gm.posterior_noise(logits[1], 1, seed=5), together).any()
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "1")
    assert (gm.posterior_noise(logits[1], 1, seed=5, step=2) == together[1]).all()


def test_weights_tensors_and_any_layout_give_the_same_noise():
    logits = np.arange(24.0).reshape(2, 3, 4) / 8
    noise = gm.posterior_noise(logits, [0, 3, 1], seed=0)
    np.testing.assert_allclose(
        gm.posterior_noise(weights=np.exp(logits), observed=[0, 3, 1], seed=0), noise, atol=1e-12
    )
    assert (gm.posterior_noise(np.asfortranarray(logits, np.float16), [0, 3, 1], seed=0) == noise).all()
    tensor = gm.posterior_noise(torch.tensor(logits).bfloat16(), torch.tensor([0, 3, 1]), seed=0)
    assert torch.equal(tensor, torch.from_numpy(noise))
    assert gm.posterior_noise(np.zeros((0, 4)), [], seed=0).shape == (0, 4)


@pytest.mark.parametrize(
    ("logits", "observed", "error", "message"),
    [
        (LOGITS, [0, 2], ValueError, r"observed\[1\] is 2; that item is masked"),
        (np.repeat(LOGITS, 20), 45, ValueError, "that item is masked"),
        (np.repeat([0, np.inf], 40), 0, ValueError, r"logits\[40\] is inf"),
        (LOGITS, 4, ValueError, "from 0 to 3"),
        (LOGITS, -1, ValueError, "from 0 to 3"),
        (LOGITS, 1.0, TypeError, "integer index"),
        (LOGITS, None, TypeError, "integer index"),
        ([0, np.nan], 0, ValueError, r"logits\[1\] is nan"),
        (np.zeros((2, 4)), [0, 0, 0], ValueError, "one index for each row"),
        (np.zeros((2, 4)), [[0], [1]], ValueError, "one index for each row"),
    ],
)
def test_bad_input_is_refused(logits, observed, error, message):
    with pytest.raises(error, match=message):
        gm.posterior_noise(logits, observed)
