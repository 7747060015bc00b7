import gc
import itertools
import pickle
import pickletools
import weakref

import numpy as np
import pandas as pd
import pytest
import reference
import torch
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import gumbelmax as gm
from gumbelmax.streams.labels import Labels, to_arrow

WEIGHTS = np.random.default_rng(0).exponential(size=3000).round(1)


def fed(k, places, *, ids=False, **options):
    reservoir = gm.Reservoir(k, **options)
    reservoir.update(places, WEIGHTS[places], ids=places if ids else None)
    return reservoir


@given(
    cuts=st.lists(st.integers(0, 3000), max_size=12),
    k=st.sampled_from([0, 1, 2, 10, 500]),
    temperature=st.sampled_from([1, 0, 0.2]),
    pickled=st.booleans(),
)
def test_any_chunks_give_the_race_on_the_whole_array(cuts, k, temperature, pickled):
    reservoir = gm.Reservoir(k, seed=5, step=2, temperature=temperature)
    for start, stop in itertools.pairwise([0, *sorted(cuts), 3000]):
        reservoir.update(range(start, stop), WEIGHTS[start:stop])
        reservoir = pickle.loads(pickle.dumps(reservoir)) if pickled else reservoir
    got, expected = reservoir.result(), gm.race(WEIGHTS, k, seed=5, step=2, temperature=temperature)
    assert got.items == expected.items.tolist()
    np.testing.assert_array_equal([*got.keys, got.threshold], [*expected.keys, expected.threshold])
    np.testing.assert_allclose(got.log_probs, expected.log_probs)
    if k > 1 and temperature:
        np.testing.assert_array_equal(got.estimation_weights, expected.estimation_weights)


@pytest.mark.parametrize("k", [3, 5000])
def test_long_chunks_of_other_layouts_and_dtypes(k):
    logits = np.sort(np.random.default_rng(0).normal(size=3_000_000))[::-1].astype(np.float32)[::-1]
    reservoir = gm.Reservoir(k, seed=1)
    for start, stop in itertools.pairwise([0, 7, 100_003, 2_500_001, len(logits)]):
        reservoir.update(np.arange(start, stop), logits=logits[start:stop])
    assert reservoir.result().items == gm.sample(logits=logits, k=k, seed=1).tolist()


def test_a_huge_logit_does_not_blur_a_stream():
    def second(seed):
        reservoir = gm.Reservoir(2, seed=seed)
        for item, logit in enumerate([1e20, 3, 0]):
            reservoir.update([item], logits=[logit])
        return reservoir.result().items[1]

    assert reference.has_chance([second(seed) == 1 for seed in range(1000)], 1 / (1 + np.exp(-3)))


def test_short_streams_give_what_there_is():
    reservoir = gm.Reservoir(5)
    assert reservoir.result().items == []
    reservoir.update(["masked"], [0])
    assert reservoir.result().items == []
    reservoir.update(iter(["a", "b"]))
    draws = reservoir.result()
    assert (sorted(draws.items), draws.threshold, draws.estimation_weights.tolist()) == (["a", "b"], -np.inf, [1, 1])


def test_items_are_any_objects_and_outlive_their_chunk():
    reservoir, rows, tensor = gm.Reservoir(7, temperature=0), np.ones((2, 3)), torch.ones(1, 2)
    reservoir.update([(1, 2), {"a": 1}, None], [9, 8, 7])
    reservoir.update(pd.Series(["x", "y"], index=[1, 0]), [6, 0])
    reservoir.update(rows, [5, 0])
    reservoir.update(tensor, [4])
    reservoir.update(pd.DataFrame({"a": [3]}), [3])
    rows[:], tensor[:] = 0, 0
    items = reservoir.result().items
    assert items[:4] == [(1, 2), {"a": 1}, None, "x"]
    assert [item.tolist() for item in items[4:]] == [[1, 1, 1], [1, 1], [3]]


def test_losers_are_let_go():
    class Item:
        pass

    reservoir, alive = gm.Reservoir(10, seed=0), weakref.WeakSet()
    for size in range(1, 200):
        items = [Item() for _ in range(size)]
        alive.update(items)
        reservoir.update(items, np.full(size, 2.0**size))
    del items
    gc.collect()
    assert 10 <= len(alive) <= 22


@pytest.mark.parametrize("temperature", [1, 0])
def test_shards_merge_in_any_order(temperature):
    parts, results = np.array_split(np.arange(3000), 3), set()
    for order in itertools.permutations(range(3)):
        total = gm.Reservoir(200, seed=1)
        for shard in order:
            total.merge(fed(200, parts[shard], seed=1, shard=shard, temperature=temperature))
        results.add(tuple(total.result().items))
    keys = np.log(WEIGHTS + 1e-300) + temperature * gm.gumbel_noise((3, 1000), seed=1).ravel()
    assert results == {tuple(np.argsort(-keys, kind="stable")[:200])}


@pytest.mark.parametrize("ids", [False, True])
def test_merged_samples_follow_the_law(ids):
    def merged(seed):
        left, right = (gm.Reservoir(2, seed=seed, shard=shard) for shard in range(2))
        left.update([0, 1], [5, 1], ids=["a", "b"] if ids else None)
        right.update([2, 3], [2, 3], ids=["c", "d"] if ids else None)
        return left.merge(right).result().items

    assert reference.follows([merged(seed) for seed in range(3000)], reference.ordered_law([5, 1, 2, 3], 2))


def test_overlapping_noise_is_refused_also_through_earlier_merges():
    first, second, third = (fed(3, np.arange(9), seed=1, shard=shard) for shard in (0, 1, 1))
    before = first.merge(second).result().items
    for other in (third, first, pickle.loads(pickle.dumps(first))):
        with pytest.raises(ValueError, match=r"seed=1, step=0, shard=. *,"):
            first.merge(other)
    assert first.result().items == before
    assert first.merge(fed(3, np.arange(9), seed=1, shard=1, step=1)).count == 27


def test_updates_after_a_merge_do_not_reuse_its_noise():
    total = gm.Reservoir(9, seed=1).merge(fed(9, np.arange(100), seed=1))
    total.update(range(100, 3000), WEIGHTS[100:])
    assert total.result().items == gm.sample(WEIGHTS, 9, seed=1).tolist()


def test_ids_make_order_sharding_and_type_irrelevant():
    expected = fed(20, np.arange(3000), seed=1, ids=True).result()
    total = gm.Reservoir(20, seed=1)
    types = [list, lambda x: x.astype(float), lambda x: [str(i) for i in x], pd.Categorical, torch.tensor]
    for places, convert in zip(np.array_split(np.random.default_rng(1).permutation(3000), 5), types, strict=True):
        part = gm.Reservoir(20, seed=1)
        part.update(places, WEIGHTS[places], ids=convert(places))
        total.merge(pickle.loads(pickle.dumps(part)))
    assert (total.result().items, total.result().threshold) == (expected.items, expected.threshold)


@given(st.lists(st.text(max_size=100), min_size=2))
def test_ids_are_hashed_by_xxh64(texts):
    hashes = Labels((to_arrow(texts, "ids")[1:],)).hashes().view(np.uint64)
    assert hashes.tolist() == [xxhash.xxh64_intdigest(text.encode()) for text in texts[1:]]


def test_an_ids_noise_is_the_documented_function():
    reservoir, digest = gm.Reservoir(1, seed=7, step=2), xxhash.xxh64_intdigest(b"12345678901234567890123")
    reservoir.update([0], ids=[12345678901234567890123])
    w0, w1, _, _ = reference.philox((digest % 2**32, 3 << 24, digest >> 32, 2), 7)
    assert reservoir.result().keys[0] == pytest.approx(-np.log(-np.log1p(-((w0 << 20 | w1 >> 12) + 0.5) / 2**52)))


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        ({"weights": [1, -1], "ids": [8, 9]}, ValueError, r"weights\[1\] is -1"),
        ({"weights": [1], "ids": [8]}, ValueError, "each of the 2 items"),
        ({"ids": [8, None]}, ValueError, r"ids\[1\] is missing"),
        ({"ids": [8, np.nan]}, ValueError, r"ids\[1\] is missing"),
        ({"ids": [8]}, ValueError, "ids has 1 entries"),
        ({"ids": [8, 8]}, ValueError, "id '8' occurs more than once"),
        ({"weights": [1, 1e-30], "ids": [8, 1]}, ValueError, "id '1' occurs more than once"),
        ({}, ValueError, "some items have ids"),
        ({"ids": [8, 9], "temperature": 2}, ValueError, "temperature is 2"),
        ({"ids": [[8], [9]]}, TypeError, "cannot serve as an id"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, error, message):
    reservoir = fed(5, np.arange(2), seed=1, ids=True)
    before = pickle.dumps(reservoir)
    with pytest.raises(error, match=message):
        reservoir.update(["x", "y"], **chunk)
    assert pickle.dumps(reservoir) == before


def test_unlike_reservoirs_do_not_merge():
    with pytest.raises(ValueError, match="same k"):
        gm.Reservoir(1).merge(gm.Reservoir(2))
    with pytest.raises(ValueError, match="temperature"):
        fed(2, np.arange(5)).merge(fed(2, np.arange(5), temperature=2))
    with pytest.raises(ValueError, match="more than once"):
        fed(2, np.arange(5), ids=True, seed=1).merge(fed(2, np.arange(5), ids=True, seed=1))


def test_the_pickled_state_is_plain():
    opcodes = pickletools.genops(pickle.dumps(fed(3, np.arange(9), ids=True), protocol=2, fix_imports=False))
    assert {argument for code, argument, _ in opcodes if code.name == "GLOBAL"} == {
        "gumbelmax.reservoir Reservoir",
        "_codecs encode",
    }


def restored(state):
    """What unpickling does."""
    reservoir = pickle.loads(b"ccopyreg\n__newobj__\n(cgumbelmax.reservoir\nReservoir\ntR.")
    reservoir.__setstate__(state)
    return reservoir


def test_format_1_opens_and_goes_on():
    reservoir = restored(
        {
            "version": 1,
            "k": 2,
            "seed": 1,
            "step": 0,
            "shard": 0,
            "temperature": 1.0,
            "counts": [[1, 0, 0, 50]],
            "is_logits": True,
            "total": [4.018183201256536, 1.0],
            "items": [15, 27, 36],
            "keys": [
                [2.474918432105985, 5.066976610806141, 2.4150551692714766],
                [0.0, 3.3306690738754696e-16, -2.220446049250313e-16],
                [-0.2231435513142097, 0.6418538861723947, 1.0647107369924282],
            ],
            "shards": [0, 0, 0],
            "places": [15, 27, 36],
            "ids": None,
        }
    )
    reservoir.update(range(50, 3000), WEIGHTS[50:] / 100)
    assert reservoir.result().items == gm.sample(np.append(WEIGHTS[:50], WEIGHTS[50:] / 100), 2, seed=1).tolist()
    with pytest.raises(ValueError, match="format 2; upgrade"):
        restored({"version": 2})


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64"])
def test_small_chunks_that_wait_are_copied_counted_merged_and_saved(form, dtype):
    weights, buffer = np.random.default_rng(0).integers(0, 99, 40_000).astype(dtype), np.empty(50, dtype)
    reservoir, other = gm.Reservoir(7, seed=1), gm.Reservoir(7, seed=1)
    for start in range(0, len(weights), 50):
        buffer[:], items = weights[start : start + 50], form(np.arange(start, start + 50))
        for each in (reservoir, other):
            each.update(items, buffer)
        items[:] = [-1] * 50
    with pytest.raises(ValueError, match=r"weights\[1\] is -1"):
        reservoir.update(form(np.arange(2)), np.array([1, -1], dtype))
    assert reservoir.count == len(weights)
    expected = gm.race(weights, 7, seed=1)
    for result in (pickle.loads(pickle.dumps(reservoir)).result(), gm.Reservoir(7).merge(other).result()):
        assert result.items == expected.items.tolist()
        np.testing.assert_allclose(result.log_probs, expected.log_probs)


def test_items_fed_one_at_a_time_are_let_go():
    class Item:
        pass

    reservoir, alive, most = gm.Reservoir(5, seed=1), weakref.WeakSet(), 0
    for _ in range(3000):
        alive.add(item := Item())
        reservoir.update([item])
        most = max(most, len(alive))
    assert most <= 25


@given(
    st.lists(
        st.tuples(st.integers(1, 3000), st.sampled_from(["list", "range", "float", "text", "series"])), max_size=30
    ),
    st.sampled_from([1, 3, 200]),
    st.sampled_from([1, 0]),
)
def test_chunks_of_changing_containers_keep_their_own_items(chunks, k, temperature):
    forms = {
        "list": list,
        "range": lambda items: items,
        "float": lambda items: np.array(items, float),
        "text": lambda items: np.array(items).astype(str),
        "series": pd.Series,
    }
    weights = np.random.default_rng(0).random(30_000 + sum(size for size, _ in chunks))
    reservoir = gm.Reservoir(k, seed=1, temperature=temperature)
    for size, form in [(30_000, "range"), *chunks]:
        items = range(reservoir.count, reservoir.count + size)
        reservoir.update(forms[form](items), weights[items.start : items.stop])
    assert [*map(int, reservoir.result().items)] == gm.sample(weights, k, seed=1, temperature=temperature).tolist()


def test_a_refused_first_chunk_settles_nothing():
    reservoir = gm.Reservoir(2)
    with pytest.raises(ValueError, match="must not be negative"):
        reservoir.update(["a"], [-1])
    reservoir.update(["b"], [1], ids=[1], temperature=2)
    with pytest.raises(ValueError, match="temperature is 1"):
        reservoir.update(["c"], [1], temperature=1)
    assert reservoir.result().items == ["b"]
