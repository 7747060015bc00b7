import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

import gumbelmax as gm
from gumbelmax.streams import labels
from gumbelmax.tables import frames

RNG = np.random.default_rng(0)
SIZE = 2000
FRAME = pd.DataFrame(
    {
        "n": np.arange(SIZE),
        "w": RNG.exponential(size=SIZE).round(1),
        "g": RNG.integers(-3, 20, SIZE),
        "h": RNG.choice(["a", "b", None], SIZE),
    }
)
KINDS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_batches(pa.table(frame).to_batches(301), pa.table(frame).schema),
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame),
    "stream": lambda frame: pa.table(frame).to_reader(301),
    "dataset": lambda frame: pyarrow.dataset.dataset(pa.table(frame)),
}


def column(sample, name="n"):
    return np.asarray((sample.collect() if isinstance(sample, pl.LazyFrame) else sample)[name]).tolist()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_ROWS", 333)
    monkeypatch.setattr(frames, "_BLOCK_ROWS_WITH_IDS", 333)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [2, 50, 1500])
def test_every_frame_agrees_with_the_race(kind, k, small_blocks):
    source = KINDS[kind](FRAME)
    sample = gm.sample_rows(source, k, weights="w", seed=1, step=2, temperature=2, estimation_weights=True)
    draws = gm.race(FRAME.w, k, seed=1, step=2, temperature=2)
    assert type(sample) is (pa.Table if kind in ("stream", "dataset") else type(source))
    assert column(sample) == draws.items.tolist()
    np.testing.assert_allclose(column(sample, "estimation_weight"), draws.estimation_weights)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [1, 2, 50, 1500])
def test_one_block_and_many_give_the_draws_of_sample(kind, k, small_blocks):
    for frame in (FRAME, FRAME[:300]):
        expected = gm.sample(frame.w, min(k, (frame.w > 0).sum()), seed=1).tolist()
        assert column(gm.sample_rows(KINDS[kind](frame), k, weights="w", seed=1)) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_options_work_on_every_frame(kind):
    def drawn(k, frame=FRAME, **options):
        return gm.sample_rows(KINDS[kind](frame), k, seed=1, **options)

    assert column(drawn(9)) == gm.sample(np.ones(SIZE), 9, seed=1).tolist()
    assert column(drawn(9, logits=" G", keep_order=True)) == sorted(gm.sample(logits=FRAME.g, k=9, seed=1))
    assert column(drawn(0, weights="w", by="h")) == column(drawn(3, FRAME[:0], weights="w", by="g", id="n")) == []
    assert len(column(drawn(10**9, weights="w"))) == (FRAME.w > 0).sum()
    narrow = drawn(3, weights="w", by="h", columns=["g", "n"])
    assert pl.DataFrame(narrow.collect() if isinstance(narrow, pl.LazyFrame) else narrow).columns == ["g", "n"]
    assert column(narrow) == column(gm.sample_rows(FRAME, 3, weights="w", by="h", seed=1))


@given(
    by=st.sampled_from([["g"], ["h"], ["h", "g"], ["n"], ["w"], ["n", "g", "h"]]),
    k=st.sampled_from([1, 2, 3, 40]),
    estimated=st.booleans(),
    kind=st.sampled_from(["pandas", "polars", "stream"]),
    temperature=st.sampled_from([1, 0]),
    block=st.sampled_from([97, 1000, 5000]),
)
def test_groups_equal_the_plain_definition(by, k, estimated, kind, temperature, block):
    estimated = estimated and temperature > 0 and k > 1
    with np.errstate(divide="ignore"):
        keyed = FRAME.assign(key=np.log(FRAME.w) + temperature * gm.gumbel_noise(SIZE, seed=3))
    keyed["group"] = keyed.groupby(by, dropna=False, sort=False).ngroup()
    keyed = keyed[keyed.w > 0].sort_values(["group", "key", "n"], ascending=[True, False, True])
    rank = keyed.groupby("group").cumcount()
    thresholds = keyed.group.map(keyed[rank == k].set_index("group").key).fillna(-np.inf)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_BLOCK_ROWS", block)
        options = {"temperature": temperature, "estimation_weights": estimated}
        sample = gm.sample_rows(KINDS[kind](FRAME), k, weights="w", by=by, seed=3, **options)
    assert column(sample) == keyed.n[rank < k].tolist()
    if estimated:
        expected = -1 / np.expm1(-keyed.w * np.exp(-thresholds))
        np.testing.assert_allclose(column(sample, "estimation_weight"), expected[rank < k])


@pytest.mark.parametrize("id", [None, "member"])
def test_each_group_follows_the_law_with_noise_of_its_own(id):
    groups = 100_000
    frame = pa.table(
        {"g": np.arange(groups).repeat(3), "member": np.tile([0, 1, 2], groups), "w": np.tile([8, 1, 1], groups)}
    )
    sample = gm.sample_rows(frame, 2, weights="w", by="g", id=id, seed=0)
    assert reference.follows(sample["member"].to_numpy().reshape(-1, 2), reference.ordered_law([8, 1, 1], 2))


def test_consecutive_groups_do_not_favour_their_first_rows():
    sample = gm.sample_rows(pd.DataFrame({"g": np.arange(1000).repeat(10)}), 1, by="g", seed=0)
    assert reference.has_chance(sample.index % 10 == 0, 0.1)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("count", [3000, 40_000])
def test_text_groups_that_differ_in_any_byte_stay_apart(kind, count):
    alike = [
        "a" * at + mark + "a" * (length - at) for length in range(35) for at in range(length + 1) for mark in "b\0"
    ]
    names = np.array([None, "", *alike, *map(str, range(count))], object)
    numbers = np.random.default_rng(0).integers(0, len(names), 120_000)
    table = pa.table({"n": np.arange(len(numbers)), "number": numbers, "name": pa.array(names[numbers], kind)})[5:]
    assert gm.sample_rows(table, 2, by="name", seed=1).equals(gm.sample_rows(table, 2, by="number", seed=1))


def test_a_million_groups():
    groups = np.random.default_rng(0).permutation(2_000_000) // 2 * 1000
    sample = gm.sample_rows(pa.table({"g": groups}), 1, by="g", seed=0)
    assert (sample["g"].to_numpy() == pd.unique(groups)).all()


def test_a_small_group_is_whole_and_has_weight_one():
    sample = gm.sample_rows(pd.DataFrame({"g": list("xxxy")}), 2, by="g", estimation_weights=True)
    assert sample.g.tolist() == ["x", "x", "y"]
    assert sample.estimation_weight.iloc[2] == 1 < sample.estimation_weight.iloc[0]


def test_estimation_weights_give_unbiased_totals_in_groups():
    groups, amounts = 30_000, [5.0, 1, 30, 2, 2, 9, 4]
    frame = pd.DataFrame({"g": np.arange(groups).repeat(7), "w": np.tile([1, 2, 9, 4, 1, 3, 3], groups)})
    sample = gm.sample_rows(
        frame.assign(x=np.tile(amounts, groups)), 4, weights="w", by="g", estimation_weights=True, seed=0
    )
    assert reference.has_mean((sample.x * sample.estimation_weight).groupby(sample.g).sum(), sum(amounts))


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float64", "str", "category", "Int64", object])
@pytest.mark.parametrize("by", [None, "h"])
def test_ids_of_any_type_ignore_the_order_of_rows(dtype, by, small_blocks):
    expected = gm.sample_rows(FRAME, 7, weights="w", id="n", by=by, seed=1)
    shuffled = FRAME.sample(frac=1, random_state=0).astype({"n": dtype})
    sample = gm.sample_rows(shuffled, 7, weights="w", id="n", by=by, seed=1)
    assert sample.sort_values("h", kind="stable").index.equals(expected.sort_values("h", kind="stable").index)


def test_ids_agree_with_a_reservoir_and_across_types():
    reservoir = gm.Reservoir(7, seed=1)
    reservoir.update(FRAME.n, FRAME.w, ids=FRAME.n)
    assert column(gm.sample_rows(FRAME, 7, weights="w", id="n", seed=1)) == reservoir.result().items

    def order(ids):
        return column(gm.sample_rows(pa.table({"n": range(len(ids)), "id": ids}), 20, id="id", seed=1))

    assert order([Decimal(i * 10).quantize(Decimal("0.01")) for i in range(20)]) == order(range(0, 200, 10))
    moments = pa.array([datetime.datetime(2020, 1, 1, second=s) for s in range(20)])
    assert order(moments.cast(pa.timestamp("s"))) == order(moments.cast(pa.timestamp("ns", "Asia/Tokyo")))


def test_types_and_index_stay_intact():
    frame = pd.DataFrame(
        {
            0: pd.Categorical(["x", "y", "z"]),
            "w": pd.array([1, 5, 3], "Int64"),
            "t": pd.date_range("2020", periods=3, tz="UTC"),
            "o": [{}, 1, "s"],
        },
        index=pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)], names=["p", "q"]),
    )
    pd.testing.assert_frame_equal(gm.sample_rows(frame, 2, weights="w", temperature=0), frame.iloc[[1, 2]])
    assert gm.sample_rows(frame, 2, by=0, columns=0, estimation_weights=True).index.equals(frame.index)
    polars = pl.DataFrame({"^e$": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), "w": [1, 2], "l": [[1], []]})
    assert gm.sample_rows(polars, 2, weights="w", temperature=0).equals(polars.reverse())
    assert gm.sample_rows(polars.lazy(), 1, by="^e$").collect().equals(polars)
    views = pa.table({"s": pa.array(["a", "b"], pa.string_view()), "w": [Decimal("0.1"), Decimal("0.2")]})
    assert gm.sample_rows(views, 1, weights="w", by="s", id="s").equals(views)


def test_bins_form_groups_and_nested_views_can_be_taken():
    binned = FRAME.assign(bin=pd.qcut(FRAME.n, 4))
    assert gm.sample_rows(binned, 2, by="bin", id="n").bin.value_counts().tolist() == [2] * 4
    nested = pa.table(pl.DataFrame({"l": [["a"], ["b"]], "s": [{"x": "y"}] * 2}))
    assert gm.sample_rows(nested, 2, keep_order=True).equals(nested)


def test_missing_weights_can_be_skipped_without_moving_the_others():
    frame = FRAME.assign(w=FRAME.w.where(FRAME.g > 5))
    expected = gm.sample(frame.w.fillna(0), 9, seed=1).tolist()
    for kind in ("pandas", "polars"):
        assert column(gm.sample_rows(KINDS[kind](frame), 9, weights="w", seed=1, skip_missing=True)) == expected


def test_a_winners_id_is_sought_in_the_whole_frame(small_blocks):
    frame = FRAME.assign(n=np.where(FRAME.n == 1999, 0, FRAME.n), w=np.where(FRAME.n == 1999, 1e30, FRAME.n))
    with pytest.raises(ValueError, match="the id 0 occurs more than once"):
        gm.sample_rows(frame, 1, weights="w", id="n")


@pytest.mark.parametrize(
    ("cells", "options", "error", "message"),
    [
        ([1, -1], {"weights": "c"}, ValueError, "row 1: 'c' is -1; weights must not be negative"),
        ([1, -1], {"weights": "c", "by": "c", "skip_missing": True}, ValueError, "must not be negative"),
        ([1, np.nan], {"weights": "c"}, ValueError, "row 1: 'c' is nan; .*skip_missing=True"),
        ([1, np.inf], {"logits": "c"}, ValueError, "row 1: 'c' is inf"),
        (["1", "x"], {"weights": "c"}, ValueError, "row 1: 'c' is 'x', which is not a number"),
        ([Decimal(1), Decimal("1e-400")], {"weights": "c"}, ValueError, "row 1: .* outside the range of float64"),
        (pd.date_range("2020", periods=2), {"weights": "c"}, ValueError, "must hold numbers"),
        (["a", None], {"id": "c"}, ValueError, "row 1: 'c' is missing"),
        ([[1], [2]], {"by": "c"}, TypeError, "cannot form groups"),
        ([1, 2], {"weights": "d"}, ValueError, "no column 'd'; its columns are 'c'"),
        ([1, 2], {"columns": ["d"]}, ValueError, "no column 'd'"),
        ([1, 2], {"weights": [1, 2]}, TypeError, "name of a column"),
        ([1, 2], {"weights": "c", "logits": "c"}, TypeError, "not both"),
        ([1, 2], {"estimation_weights": True}, ValueError, "infinite variance"),
        ([1, 2], {"delimiter": ";"}, TypeError, "only to files"),
    ],
)
def test_bad_input_names_its_cause(cells, options, error, message):
    with pytest.raises(error, match=message):
        gm.sample_rows(pd.DataFrame({"c": cells}), 1, **options)


def test_other_sources_and_clashing_names_are_refused():
    with pytest.raises(TypeError, match="source is a ndarray"):
        gm.sample_rows(np.ones((2, 2)), 1)
    with pytest.raises(ValueError, match="already has a column 'estimation_weight'"):
        gm.sample_rows(FRAME.assign(estimation_weight=1), 2, estimation_weights=True)


def test_text_too_long_for_one_narrow_array_is_widened(monkeypatch):
    table = pa.table({"g": pa.chunked_array([["a", "b"], ["b", "c"]]), "w": [1, 0, 1, 1]})
    monkeypatch.setattr(labels, "_MOST_NARROW_BYTES", 3)
    assert labels.contiguous(table["g"]).type == pa.large_string()
    assert gm.sample_rows(table, 1, weights="w", by="g") == table.take([0, 2, 3])


@pytest.mark.parametrize(("groups", "blocks"), [(5, 12), (10**6, 2)])
def test_many_groups_take_longer_blocks(monkeypatch, groups, blocks):
    table = pa.table({"g": np.arange(1200) % groups})
    expected, heats, read = gm.sample_rows(table, 1, by="g", seed=1), [], frames.run_heats
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "2")
    monkeypatch.setattr(frames, "_BLOCK_ROWS", 100)
    monkeypatch.setattr(frames, "run_heats", lambda *given: (heats.append(heat) for heat in read(*given)))
    assert gm.sample_rows(table, 1, by="g", seed=1) == expected
    assert len(heats) == blocks
