"""The sample follows the Plackett-Luce law, also on inputs that break other samplers."""

import numpy as np
import pytest
import torch
from reference import FALSE_ALARM, follows, has_chance, ordered_law, repeated
from scipy import stats

import gumbelmax as gm

WEIGHTS = np.array([5, 0, 3, 1, 0.5, 2])
ROWS = 200_000


@pytest.mark.parametrize("k", [1, 2, 5])
def test_ordered_samples_follow_the_law(k):
    assert follows(gm.sample(repeated(WEIGHTS, ROWS), k, seed=0), ordered_law(WEIGHTS, k))


def test_the_same_test_rejects_a_slightly_biased_sampler():
    assert not follows(gm.sample(repeated(WEIGHTS**1.03, ROWS), 2, seed=0), ordered_law(WEIGHTS, 2))


def test_the_law_holds_within_and_across_blocks():
    weights = np.zeros(3000)
    weights[[0, 1, 63, 64, 2999]] = 1, 2, 3, 4, 5
    assert follows(gm.sample(repeated(weights, ROWS), 3, seed=0), ordered_law(weights, 3))


@pytest.mark.parametrize("varied", ["seed", "step"])
def test_consecutive_seeds_and_steps_are_independent(varied):
    address = {"seed": np.zeros(ROWS, int), varied: np.arange(ROWS)}
    pairs = gm.sample(repeated([1.0, 3.0], ROWS), **address).reshape(-1, 2)
    assert follows(pairs, {(0, 0): 1 / 16, (0, 1): 3 / 16, (1, 0): 3 / 16, (1, 1): 9 / 16})


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("temperature", [0.5, 4])
def test_temperature_raises_weights_to_a_power(temperature, replace):
    drawn = gm.sample(repeated(WEIGHTS, ROWS), temperature=temperature, replace=replace, seed=0)
    assert follows(drawn, ordered_law(WEIGHTS ** (1 / temperature), 1))


def test_temperature_zero_takes_the_largest_and_the_lower_index_first():
    assert gm.sample(logits=[1, 3, 3, -np.inf, 2], k=4, temperature=0).tolist() == [1, 2, 4, 0]
    assert gm.sample([1e300, np.nextafter(1e300, np.inf)], temperature=0) == 1
    assert gm.sample([1, 3, 3], 2, temperature=0, replace=True).tolist() == [1, 1]


def test_the_winner_is_independent_of_the_maximum():
    draws = gm.race(repeated([8, 1, 1], ROWS), seed=0)
    for winner in range(3):
        maxima = draws.keys[draws.items == winner]
        assert stats.kstest(maxima, stats.gumbel_r(np.log(10)).cdf).pvalue > FALSE_ALARM


def test_equal_bfloat16_logits_are_uniform():
    assert has_chance(gm.sample(logits=torch.zeros(20_000, 1000, dtype=torch.bfloat16), seed=0).numpy() < 500, 0.5)


def test_small_float32_weights_are_not_lost_beside_a_large_one():
    weights = np.ones(2**20 + 1, np.float32)
    weights[0] = 2**24
    assert has_chance(gm.sample(weights, ROWS, replace=True, seed=0) > 0, 1 / 17)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize(("dtype", "least"), [(np.float16, 6e-8), (np.float32, 1e-45), (np.float64, 5e-324)])
@pytest.mark.parametrize("size", [3, 1000])
def test_subnormal_weights_count(dtype, least, size, flush, replace):
    weights = np.zeros(size, dtype)
    weights[1:3] = dtype(least), dtype(least) * 3
    torch.set_flush_denormal(flush)
    try:
        drawn = gm.sample(repeated(weights, 4000), replace=replace, seed=0)
    finally:
        torch.set_flush_denormal(False)
    assert follows(drawn, {(1,): 0.25, (2,): 0.75})


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    ("name", "value"),
    [("weights", np.float32(3e38)), ("weights", 1e308), ("logits", np.float32(1e9)), ("logits", -1.7e308)],
)
def test_huge_equal_values_are_even(name, value, replace):
    assert has_chance(gm.sample(**{name: repeated([value, value], ROWS)}, replace=replace, seed=0), 0.5)


def test_a_huge_logit_does_not_blur_the_others():
    drawn = gm.sample(logits=repeated([1e20, 3, 0], ROWS), k=2, seed=0)
    assert (drawn[:, 0] == 0).all()
    assert has_chance(drawn[:, 1] == 1, 1 / (1 + np.exp(-3)))


def test_logits_far_below_underflow_keep_their_order():
    assert gm.sample(logits=[0, -800, -1600], k=3).tolist() == [0, 1, 2]


def test_a_long_light_tail_gets_its_share():
    logits = np.full(2**17 + 1, -20, np.float32)
    logits[0] = 0
    tail = 2**17 * np.exp(-20) / (1 + 2**17 * np.exp(-20))
    assert has_chance(gm.sample(logits=repeated(logits, ROWS), seed=0) > 0, tail)
    assert has_chance(gm.sample(logits=logits, k=10**7, replace=True, seed=0) > 0, tail)
