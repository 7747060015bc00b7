import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import follows, repeated

import gumbelmax as gm
from gumbelmax.arguments.seeds import as_streams
from gumbelmax.kernels.alias import table as alias
from gumbelmax.kernels.values import Law


def exact_chances(table):
    """What the table's integers give each item."""
    columns = len(table._entries)
    units = [0] * columns
    for column, (threshold, other) in enumerate(table._entries.tolist()):
        units[column] += threshold
        units[other] += 2**63 - threshold
    chances = np.zeros(len(table))
    chances[table._items[0] if table._items.size else slice(None)] = [Fraction(u, columns << 63) for u in units]
    return chances


@given(
    st.integers(1, 3000), st.sampled_from([0, 1e-15, 0.1, 1, 10, 300]), st.sampled_from([0, 0.9]), st.integers(0, 99)
)
def test_the_table_holds_each_chance(size, spread, masked, seed):
    rng = np.random.default_rng(seed)
    logits = np.where(rng.random(size) < masked, -np.inf, rng.normal(size=size) * spread)
    logits[rng.integers(size)] = 0
    expected = np.exp(logits - logits.max())
    chances = exact_chances(gm.AliasTable(logits=logits))
    np.testing.assert_allclose(chances, expected / expected.sum(), rtol=1e-11, atol=1e-18)
    assert not chances[logits == -np.inf].any()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30).filter(any))
def test_shares_of_exactly_one_column_are_kept(weights):
    np.testing.assert_allclose(exact_chances(gm.AliasTable(weights)), np.divide(weights, sum(weights)), rtol=1e-13)


def test_rounding_does_not_pile_up_on_one_item():
    chances = exact_chances(gm.AliasTable(np.append(1.0, np.full(200_000, 0.1))))
    assert abs(chances[0] - 1 / 20_001) < 1e-15


def test_successive_draws_are_independent_and_follow_the_law():
    chances = {0: 0.5, 2: 0.3, 3: 0.2}
    law = {(a, b): p * q for a, p in chances.items() for b, q in chances.items()}
    assert follows(gm.AliasTable([5, 0, 3, 2]).sample((100_000, 2), seed=0), law)
    assert follows(gm.sample(repeated([5, 0, 3, 2], 200_000), replace=True, seed=0).reshape(-1, 2), law)


@pytest.mark.parametrize("k", [None, 0, 1, 33, 300_000])
def test_replace_equals_the_table_at_every_k(k):
    weights = np.random.default_rng(0).random((3, 500)).round(1)
    drawn = gm.sample(weights, k, replace=True, seed=[7, 8, 9], step=2)
    for row, seed in enumerate([7, 8, 9]):
        expected = gm.AliasTable(weights[row]).sample(k, seed=seed, step=2)
        np.testing.assert_array_equal(drawn[row], expected)
        np.testing.assert_array_equal(gm.sample(weights[row], k, replace=True, seed=seed, step=2), expected)


WEIGHTS = {
    "flat": lambda rng, size: np.ones(size),
    "nearly flat": lambda rng, size: 1 + rng.integers(-2, 3, size) * 2.0**-52,
    "counts": lambda rng, size: rng.integers(0, 5, size) * 1.0,  # their running sums often tie
    "tenths": lambda rng, size: rng.integers(1, 4, size) * 0.1,
    "spread": lambda rng, size: np.exp(rng.normal(size=size) * rng.choice([0.1, 3, 100])),
    "sorted": lambda rng, size: np.sort(rng.exponential(size=size))[:: rng.choice([-1, 1])],
    "masked": lambda rng, size: rng.random(size) * (rng.random(size) < 0.3),
}


@pytest.mark.parametrize("kind", WEIGHTS)
@given(size=st.one_of(st.integers(1, 20), st.integers(1, 700)), seed=st.integers(0, 999), tau=st.sampled_from([1, 0.5]))
def test_few_draws_equal_those_from_the_table(kind, size, seed, tau):
    weights = WEIGHTS[kind](np.random.default_rng(seed), size)
    weights[seed % size] = weights[seed % size] or 1
    table, k, steps = gm.AliasTable(weights, temperature=tau), 1 + seed % 2, np.arange(40)
    drawn = gm.sample(repeated(weights, 40), k, replace=True, temperature=tau, seed=[seed] * 40, step=steps)
    np.testing.assert_array_equal(drawn, [table.sample(k, seed=seed, step=step) for step in steps])


@pytest.mark.parametrize(("kind", "k", "is_built"), [("spread", 60, False), ("flat", 60, False), ("spread", 999, True)])
def test_few_draws_build_no_table(kind, k, is_built):
    weights, drawn = WEIGHTS[kind](np.random.default_rng(0), 5000), np.empty((1, k), np.int64)
    entries, items = alias.table_space(5000)
    entries[:] = -7
    alias.build_and_draw(
        weights[None], Law(False, 1.0), as_streams(3, 0, ()), alias.are_few(k, 5000), entries, items, drawn
    )
    assert (entries[1000, 0] != -7) == is_built
    np.testing.assert_array_equal(drawn[0], gm.AliasTable(weights).sample(k, seed=3))


def test_more_draws_and_masked_padding_extend_a_sample():
    weights = np.random.default_rng(0).random(1000)
    longer = gm.AliasTable(np.pad(weights, (0, 77))).sample(200_000, seed=1)
    np.testing.assert_array_equal(gm.AliasTable(weights).sample((10, 7), seed=1).ravel(), longer[:70])


def test_a_table_outlives_its_input_and_pickles():
    weights = torch.tensor([0.0, 1.0, 0.0])
    table = pickle.loads(pickle.dumps(gm.AliasTable(weights)))
    weights[:] = 1
    assert torch.equal(table.sample(5), torch.ones(5, dtype=torch.int64))


def test_temperature_zero_always_gives_the_largest():
    assert gm.AliasTable([1, 3, 2], temperature=0).sample(3).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([], "nothing to draw"),
        ([0, 0], "nothing to draw"),
        ([1, -1], r"weights\[1\] is -1"),
        ([[1]], "one distribution"),
    ],
)
def test_bad_tables_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        gm.AliasTable(weights)
