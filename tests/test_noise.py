import mpmath
import numpy as np
import pytest
import reference
import torch
from numba import njit
from scipy import stats

import gumbelmax as gm
from gumbelmax.kernels import clocks, keys, philox
from gumbelmax.kernels.toolkit import elementary
from gumbelmax.kernels.toolkit.tracing import traced
from gumbelmax.kernels.values import Law


def compiled(function):
    """Call a function on lanes with one tuple of scalars."""
    inner = traced(lambda arguments: function(*arguments))
    return njit(lambda arguments: inner(arguments))


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((2**32 - 1,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0_A4093822,
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_random123_known_answers(counter, key, expected):
    ours = compiled(philox.philox)((tuple(map(np.uint64, counter)), np.uint64(key)))
    assert tuple(word % 2**32 for word in ours) == expected
    assert tuple(map(int, reference.philox(counter, key))) == expected


def test_noise_is_the_documented_function_of_seed_step_row_and_item():
    noise = gm.gumbel_noise((3, 5001), seed=2**63 + 5, step=2**32 - 1)
    for row in range(3):
        expected = reference.noise(np.arange(5001), 2**63 + 5, row, 2**32 - 1)
        np.testing.assert_allclose(noise[row], expected, rtol=0, atol=1e-14)


def test_positions_past_32_bits_reach_the_counter():
    positions = np.array([2**31, 2**34 + 3, 2**38 + 65, 2**53 - 1])
    streams = philox.Streams(np.array([9], np.uint64), 0, 1, np.zeros(1, np.uint64))
    out = np.empty((3, 4))
    keys.keys_at(np.zeros(4), Law(True, 1.0), streams, np.zeros(4, np.int64), positions, out)
    np.testing.assert_allclose(out[0], reference.noise(positions, 9), rtol=0, atol=1e-14)


def test_extreme_words_give_finite_noise_and_never_unmask():
    @compiled
    def noise_and_key(word, position, logit, law):
        noise = clocks.noise_from(clocks.bell_from_words((word,) * 4), position, word)
        return noise, keys.key_of(logit, noise, law).rounded

    for word in (0, 2**32 - 1, 2**64 - 1):
        for position in (0, 1, 63):
            noise, masked = noise_and_key((np.uint64(word), position, -np.inf, Law(True, 1.0)))
            assert -3.2 < noise < 41
            assert masked == -np.inf


def units_off(function, exact, points):
    call = compiled(function)
    with mpmath.workdps(40):
        return max(abs(call((x,)) - exact(x)) / np.spacing(abs(float(exact(x)))) for x in points)


def test_log_is_within_one_unit_in_the_last_place():
    rng = np.random.default_rng(0)
    near_one = 1 - 2.0 ** -rng.uniform(1, 53, 1000)
    points = [*np.exp(rng.uniform(-708, 709, 1000)), *rng.uniform(0.5, 2, 3000), *near_one, np.finfo(float).max]
    assert units_off(elementary.log, mpmath.log, points) < 1


def test_exp_is_within_two_units_in_the_last_place():
    rng = np.random.default_rng(0)
    assert units_off(elementary.exp, mpmath.exp, [*rng.uniform(-707, 0, 2000), *rng.uniform(-1, 0, 2000), 0.0]) < 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_rough_log_keeps_its_stated_bounds(dtype):
    limits, rough = np.finfo(dtype), compiled(elementary.rough_log)
    powers = np.array([limits.minexp, -40, -1, 0, 7, limits.maxexp - 1], dtype)
    points = np.outer(2**powers, np.linspace(1, 2, 2000, endpoint=False, dtype=dtype)).ravel()
    error = np.array([rough((x,)) for x in points]) - np.log(points.astype(float))
    assert -elementary.ROUGH_LOG_UNDER < error.min() < error.max() < elementary.ROUGH_LOG_OVER


def test_close_clocks_and_logs_keep_their_stated_errors():
    rng = np.random.default_rng(0)
    close_exponential, close_log = compiled(clocks.close_exponential), compiled(elementary.close_log)
    words = np.concatenate(
        [np.arange(50), 2**32 - 1 - np.arange(50), 2 ** rng.uniform(0, 32, 3000), rng.uniform(0, 2**32, 9000)]
    )
    words = words.astype(np.uint64)
    np.testing.assert_allclose([close_exponential((w,)) for w in words], -np.log1p(-(words + 0.5) / 2**32), rtol=2e-6)
    points = np.exp([*rng.uniform(-708, 709, 3000), *rng.uniform(-1, 1, 3000)])
    np.testing.assert_allclose([close_log((x,)) for x in points], np.log(points), rtol=1e-6, atol=1e-7)


def test_clocks_are_independent_exponentials_at_every_place_in_a_block():
    uniform = np.exp(-np.exp(-gm.gumbel_noise((40_000, 128), seed=3)))
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > reference.FALSE_ALARM
    assert min(stats.kstest(column, "uniform").pvalue for column in uniform.T) > reference.FALSE_ALARM / 128
    for lag in (1, 4, 63):
        table = np.histogram2d(uniform[:, 0], uniform[:, lag], bins=8, range=[(0, 1)] * 2)[0]
        assert stats.chisquare(table.ravel()).pvalue > reference.FALSE_ALARM


def test_shapes_extend_one_another():
    whole = gm.gumbel_noise((6, 300), seed=1)
    assert (gm.gumbel_noise((2, 3, 7), seed=1) == whole[:, :7].reshape(2, 3, 7)).all()
    assert gm.gumbel_noise((), seed=1) == whole[0, 0]
    assert gm.gumbel_noise((0, 4)).shape == (0, 4)
    assert (gm.gumbel_noise(1_000_003, seed=1)[:300] == whole[0]).all()


@pytest.mark.parametrize("size", [1, 6, 64])
def test_many_short_rows_have_the_same_noise(size):
    for seed in (1, np.arange(50_001)):
        assert (gm.gumbel_noise((50_001, size), seed=seed) == gm.gumbel_noise((50_001, 65), seed=seed)[:, :size]).all()


def test_like_gives_a_float64_tensor():
    noise = gm.gumbel_noise(torch.Size([2, 3]), seed=1, like=torch.zeros(1, dtype=torch.float16))
    assert torch.equal(noise, torch.from_numpy(gm.gumbel_noise((2, 3), seed=1)))
