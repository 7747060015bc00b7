"""Every fast path returns what the plain definition returns."""

import ml_dtypes
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import gumbelmax as gm
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import as_streams
from gumbelmax.kernels import short_rows
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW
from gumbelmax.sampling import selection

PATHS = [selection.across_rows, selection.by_screening, selection.by_sorting]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]

SHAPES = {
    "flat": lambda rng, shape: np.zeros(shape),
    "normal": lambda rng, shape: rng.normal(size=shape) * 3,
    "offset": lambda rng, shape: rng.normal(size=shape) + rng.choice([-1e9, 1e4, 1e20]),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape),
    "rising": lambda rng, shape: np.sort(rng.normal(size=shape) * 50),
    "tied": lambda rng, shape: rng.integers(-2, 2, shape) * 1.0,
    "masked": lambda rng, shape: np.where(rng.random(shape) < 0.97, -np.inf, rng.normal(size=shape)),
    "least": lambda rng, shape: np.where(rng.random(shape) < 0.9, np.finfo(float).min, rng.normal(size=shape)),
    "wild": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-5, 300, shape),
    "subnormal": lambda rng, shape: rng.normal(size=shape) + rng.choice([-14, -98, -735]),
}


def make(kind, shape, dtype, is_logits, seed=0):
    logits = SHAPES[kind](np.random.default_rng(seed), shape)
    most = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(all="ignore"):
        values = np.where(logits > -np.inf, logits.clip(-most, most), logits) if is_logits else np.exp(logits)
        return np.minimum(values, most).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("path", PATHS)
@given(
    kind=st.sampled_from(list(SHAPES)),
    rows=st.sampled_from([1, 2, 3, 17, 40]),
    size=st.one_of(st.integers(1, 140), st.sampled_from([1023, 1024, 1025, 2049, 5000])),
    k=st.one_of(st.integers(1, 20), st.integers(1, 5000)),
    is_logits=st.booleans(),
    temperature=st.sampled_from([1.0, 1.0, 0.0, 0.03, 7.0, 1e-30, 1e290]),
    threads=st.integers(1, 4),
    seed=st.integers(0, 2**64 - 1),
    per_row=st.booleans(),
)
def test_each_path_equals_the_definition(
    path, dtype, kind, rows, size, k, is_logits, temperature, threads, seed, per_row
):
    size = min(size, short_rows.MAX_SIZE) if path is selection.across_rows else size
    values = make(kind, (rows, size), dtype, is_logits, seed)
    k = min(k, size, short_rows.MAX_K if path is selection.across_rows else size)
    seeds, steps = (np.arange(rows, dtype=np.uint64) ^ np.uint64(seed), np.arange(rows)) if per_row else (seed, 5)
    winners, status = path(
        Distribution.of(values, is_logits, temperature), k, as_streams(seeds, steps, (rows,)), threads
    )
    expected = reference.first_k(values, is_logits, k, temperature=temperature, seed=seeds, step=steps)
    np.testing.assert_array_equal(winners, expected)
    assert status == (TOO_FEW if (expected < 0).any() else 0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("path", PATHS)
@given(size=st.integers(1, 3000), place=st.integers(0, 10**6), bad=st.sampled_from([np.nan, -np.nan, np.inf, -1e-7]))
def test_each_path_finds_one_bad_value_anywhere(path, dtype, size, place, bad):
    values = np.ones((3, min(size, short_rows.MAX_SIZE) if path is selection.across_rows else size), dtype)
    values.flat[place % values.size] = bad
    for is_logits in (False, True):
        _, status = path(Distribution.of(values, is_logits), 1, as_streams(0, 0, (3,)), 2)
        assert bool(status & BAD_VALUE) == (not is_logits or bad != -1e-7)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("is_logits", [False, True])
def test_long_rows_equal_the_definition_at_every_k(kind, is_logits, paths_taken):
    values = make(kind, 700_001, np.float64, is_logits)
    expected = reference.first_k(values, is_logits, len(values), seed=1)
    for k in (1, 100, 500, 4000, 200_000, len(values)):
        drawn = gm.sample(**{"logits" if is_logits else "weights": values[None]}, k=k, seed=[1], fill=-1)
        np.testing.assert_array_equal(drawn[0], expected[:k])
    assert paths_taken["by_screening"] == 6  # two are the pilots for k=500 and k=4000
    assert paths_taken["by_sorting"] == 2


def test_a_misled_pilot_costs_only_a_second_pass(paths_taken, monkeypatch):
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "2")
    k = 4000
    logits = np.zeros(700_000)
    logits[:: selection._LEAST_STRIDE][:1000] = 50
    np.testing.assert_array_equal(gm.sample(logits=logits, k=k, seed=1), reference.first_k(logits, True, k, seed=1))
    assert paths_taken["in_pieces"] == 2


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(("rows", "k"), [(1, 30), (1, 3000), (3, 300), (20, 7)])
def test_rows_that_are_copied_in_pieces_equal_the_definition(kind, rows, k, paths_taken):
    logits = np.asfortranarray(make(kind, (rows, 900_000 // rows), np.float32, True))[:, ::-1]
    np.testing.assert_array_equal(gm.sample(logits=logits, k=k, seed=1), reference.first_k(logits, True, k, seed=1))
    assert paths_taken["in_pieces"]


def test_many_short_rows_run_across_rows(paths_taken):
    logits = make("normal", (2_000_001, 8), np.float32, True)
    np.testing.assert_array_equal(gm.sample(logits=logits, seed=1), reference.first_k(logits, True, 1, seed=1)[:, 0])
    assert paths_taken == {"across_rows": 1}


@pytest.mark.parametrize("threads", ["1", "3", "7"])
@pytest.mark.parametrize(
    ("shape", "k"), [((4_000_000,), 10), ((5, 900_000), 10), ((300, 2000), 5), ((400_000,), 400_000)]
)
def test_threads_do_not_change_the_sample(monkeypatch, threads, shape, k):
    weights = np.random.default_rng(0).random(shape, np.float32)
    expected = [gm.sample(weights, k, seed=1, replace=replace) for replace in (False, True)]
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", threads)
    for replace in (False, True):
        np.testing.assert_array_equal(gm.sample(weights, k, seed=1, replace=replace), expected[replace])


@given(
    kind=st.sampled_from(list(SHAPES)),
    shape=st.sampled_from([(1,), (7,), (130,), (3000,), (2, 65), (2, 2, 20)]),
    k=st.sampled_from([1, 2, 7, 30]),
    is_logits=st.booleans(),
    form=st.sampled_from([np.asarray, np.asfortranarray, np.ndarray.tolist, lambda values: values.astype(">f8")]),
    seed=st.integers(0, 2**64 - 1),
)
def test_small_calls_take_a_short_route_to_the_same_sample(paths_taken, kind, shape, k, is_logits, form, seed):
    values, k = make(kind, shape, np.float64, is_logits, seed), min(k, shape[-1])
    expected = reference.first_k(values, is_logits, k, seed=seed, step=3)
    if (expected >= 0).all():
        law = {"logits" if is_logits else "weights": form(values)}
        np.testing.assert_array_equal(gm.sample(**law, k=k, seed=seed, step=3), expected)
    assert not paths_taken


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (16, 300), (131, 77), (40_001, 17)])
def test_columns_are_turned_into_the_same_rows(dtype, shape):
    weights = make("normal", shape, dtype, False)
    batch = Distribution(weights, None, axis=0)
    np.testing.assert_array_equal(batch.tile(1, batch.rows, 0, batch.size).view(dtype), weights.T[1:])
    np.testing.assert_array_equal(gm.sample(weights, 2, axis=0, seed=1).T, gm.sample(weights.T.copy(), 2, seed=1))
