"""Containers, dtypes, layouts and bad input."""

import tracemalloc
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import gumbelmax as gm

COUNTS = np.random.default_rng(0).integers(0, 100, 3000)


def unaligned(values):
    return np.frombuffer(b"x" + values.tobytes(), values.dtype, offset=1)


CONTAINERS = {
    "list": lambda x: x.tolist(),
    "tuple": lambda x: tuple(x.tolist()),
    "decimals": lambda x: [Decimal(int(v)) for v in x],
    "pandas": lambda x: pd.Series(x, index=np.arange(len(x))[::-1]),
    "pandas nullable": lambda x: pd.Series(x, dtype="Int64"),
    "polars": pl.Series,
    "strided": lambda x: x.astype(float).repeat(3)[::3],
    "reversed": lambda x: x[::-1].astype(float)[::-1],
    "read-only": lambda x: np.frombuffer(x.astype(float).tobytes()),
    "unaligned": lambda x: unaligned(x.astype(float)),
    "masked array": lambda x: np.ma.masked_array(np.where(x, x, 77), x == 0),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "negative zero": lambda x: np.where(x, x, -0.0),
    **{
        code: lambda x, code=code: x.astype(code)
        for code in ["f2", ">f2", ">f4", ">f8", "g", "i1", "i2", "u2", ">i4", "u8"]
    },
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_sample_of_a_plain_copy(container):
    weights = CONTAINERS[container](COUNTS)
    for options in ({}, {"k": 5}, {"k": 2500}, {"k": 5, "replace": True}):
        drawn = gm.sample(weights, seed=1, **options)
        assert drawn.dtype == np.int64
        np.testing.assert_array_equal(drawn, gm.sample(COUNTS.astype(float), seed=1, **options))


def test_a_list_of_masked_arrays_keeps_its_masks():
    assert gm.sample([np.ma.array([1.0, 1e9], mask=[0, 1])] * 3).tolist() == [0, 0, 0]


def test_booleans_and_negative_integer_logits():
    np.testing.assert_array_equal(gm.sample(COUNTS > 50, 9, seed=1), gm.sample((COUNTS > 50) * 1.0, 9, seed=1))
    np.testing.assert_array_equal(gm.sample(logits=-COUNTS, k=9, seed=1), gm.sample(logits=-1.0 * COUNTS, k=9, seed=1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64])
def test_tensors_give_tensors(dtype):
    tensor = torch.tensor(COUNTS.reshape(100, 30), dtype=dtype, requires_grad=dtype.is_floating_point).T
    assert torch.equal(gm.sample(tensor, 3, seed=1), torch.tensor(gm.sample(COUNTS.reshape(100, 30).T, 3, seed=1)))
    assert gm.sample(tensor[0]).shape == ()


@pytest.mark.parametrize("shape", [(4, 5, 6), (3, 70_000, 2), (300, 7, 90)])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("replace", [False, True])
def test_any_axis_equals_moving_it_last(shape, axis, replace):
    weights = np.random.default_rng(0).random(shape)
    moved = np.moveaxis(weights, axis, -1).copy()
    expected = gm.sample(moved, 2, seed=1, replace=replace)
    np.testing.assert_array_equal(
        gm.sample(weights, 2, axis=axis, seed=1, replace=replace), np.moveaxis(expected, -1, axis)
    )
    np.testing.assert_array_equal(gm.sample(weights, axis=axis, seed=1, replace=replace), expected[..., 0])


def test_long_strided_rows_equal_their_copy():
    weights = np.random.default_rng(0).random((900_000, 2))[:, 1]
    for k in (3, 2000):
        np.testing.assert_array_equal(gm.sample(weights, k, seed=1), gm.sample(weights.copy(), k, seed=1))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, ">f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_input_is_not_copied(dtype, order):
    weights = np.ones((4, 2_000_000), dtype, order)
    gm.sample(weights, 10)
    tracemalloc.start()
    gm.sample(weights, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 4


@pytest.mark.parametrize(("size", "dtype"), [(2**24 + 2, np.float32), (2**32 + 70, np.bool_)])
def test_the_last_of_very_many_items_can_win(size, dtype):
    weights = np.zeros(size, dtype)  # untouched pages take no memory
    weights[-1] = 1
    assert gm.sample(weights) == size - 1


def test_fill_pads_rows_that_run_out():
    weights = [[0, 1, 0], [0, 0, 0]]
    assert gm.sample(weights, 4, fill=-1).tolist() == [[1, -1, -1, -1], [-1] * 4]
    assert gm.sample(weights, fill=9).tolist() == [1, 9]
    assert gm.sample(weights, 2, fill=-1, replace=True).tolist() == [[1, 1], [-1, -1]]
    assert gm.sample([], 2, fill=-1).tolist() == [-1, -1]


def test_empty_requests_give_empty_results():
    assert gm.sample([1, 2], 0).shape == (0,)
    assert gm.sample([], 0).shape == (0,)
    assert gm.sample(np.ones((0, 3)), 2).shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"weights": [0, 1, 0, 1], "k": 3}, ValueError, "k is 3, but weights has only 2 items of positive weight"),
        ({"weights": [1, 1], "k": 10**15}, ValueError, "only 2 items"),
        ({"weights": [1, 2, 3, -0.5]}, ValueError, r"weights\[3\] is -0.5; .* pass logits="),
        ({"weights": [1, -1], "k": 0}, ValueError, r"weights\[1\] is -1"),
        ({"weights": [1, np.inf], "fill": -1}, ValueError, r"weights\[1\] is inf"),
        ({"weights": [1, np.nan], "replace": True}, ValueError, r"weights\[1\] is nan"),
        ({"weights": pl.Series([1, None])}, ValueError, r"weights\[1\] is nan"),
        ({"weights": [1, None]}, TypeError, r"weights\[1\] is None"),
        ({"logits": [[0, 0], [0, np.nan]]}, ValueError, r"logits\[1, 1\] is nan"),
        ({"logits": torch.tensor([0, np.inf], dtype=torch.bfloat16)}, ValueError, r"logits\[1\] is inf"),
        ({"logits": [[0, 0], [-np.inf, -np.inf]]}, ValueError, r"logits\[1, :\] has nothing to draw"),
        ({"weights": [[1, 0], [1, 0]], "axis": 0}, ValueError, r"weights\[:, 1\] has nothing to draw"),
        ({"weights": []}, ValueError, "nothing to draw"),
        ({"weights": 5}, ValueError, "single number"),
        ({"weights": [[1], [1, 2]]}, ValueError, "rectangular"),
        ({"weights": ["1", "2"]}, TypeError, "real numbers"),
        ({"weights": [1j]}, TypeError, "real numbers"),
        ({"weights": {"a": 1}}, TypeError, "not dict"),
        ({"weights": [10**400]}, ValueError, "range of float64"),
        ({"weights": [Decimal("1e-400"), 1]}, ValueError, "range of float64"),
        ({"logits": [Decimal("-1e400"), 1]}, ValueError, "range of float64"),
        ({}, TypeError, "either weights or logits"),
        ({"weights": [1], "logits": [1]}, TypeError, "not both"),
        ({"weights": [1], "k": -1}, ValueError, "k is -1"),
        ({"weights": [1], "k": 1.0}, TypeError, "k is 1.0"),
        ({"weights": [1], "axis": 1}, ValueError, "axis is 1"),
        ({"weights": [1], "temperature": -1}, ValueError, "temperature is -1"),
        ({"weights": [1], "temperature": np.nan}, ValueError, "temperature is nan"),
        ({"weights": [1], "temperature": np.inf}, ValueError, "temperature is inf"),
        ({"weights": [1], "temperature": "1"}, TypeError, "one number"),
        ({"weights": [1], "fill": 0.5}, TypeError, "fill is 0.5"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        gm.sample(**arguments)


@pytest.mark.parametrize("odd", [np.complex128(1 + 2j), np.timedelta64(5, "s"), np.array("3"), None, "2", [2]])
def test_a_list_that_starts_with_a_number_is_checked_like_any_other(odd):
    with pytest.raises((TypeError, ValueError), match="weights"):
        gm.sample([1, odd], 2)
