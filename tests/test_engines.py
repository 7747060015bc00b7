"""Real local clusters, on loopback."""

import os
import shutil
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
from distributed import Client, LocalCluster

import gumbelmax as gm

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"n": np.arange(100), "w": RNG.exponential(size=100), "g": RNG.choice(["a", "b", None], 100)})
SPREAD = pd.DataFrame({"g": np.tile(np.arange(20_000), 3), "member": np.arange(3).repeat(20_000)})
SPREAD["w"] = np.array([8.0, 1, 1])[SPREAD.member]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        assert not os.environ.get("CI"), "CI must run the Spark tests, which need Java"
        pytest.skip("the Spark tests need Java 17 or later")
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    session = (
        SparkSession.builder.master("local[2,2]")  # two threads; a task may fail once
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture(params=["spark", "dask"])
def on_cluster(request):
    """Sample a pandas frame in some partitions, and bring the result back."""
    engine = request.getfixturevalue("spark" if request.param == "spark" else "client")

    def sample(frame, partitions, k, **options):
        if request.param == "dask":
            result = gm.sample_rows(dd.from_pandas(frame, partitions, sort=False), k, **options)
            assert isinstance(result, dd.DataFrame)
            return result.compute()
        spread = engine.createDataFrame(frame).repartition(partitions)
        result = gm.sample_rows(spread, k, **options)
        assert type(result) is type(spread)
        return result.toPandas()

    return sample


@pytest.mark.parametrize("partitions", [1, 3, 10])
def test_with_ids_any_partitioning_gives_the_single_machine_sample(on_cluster, partitions):
    options = {"weights": "w", "id": "n", "seed": 1, "estimation_weights": True}
    got, expected = on_cluster(FRAME, partitions, 4, **options), gm.sample_rows(FRAME, 4, **options)
    assert got.n.tolist() == expected.n.tolist()
    np.testing.assert_allclose(got.estimation_weight, expected.estimation_weight)


def test_groups_and_columns(on_cluster):
    options = {"weights": "w", "id": "n", "by": "g", "columns": ["n"], "seed": 1}
    got = on_cluster(FRAME, 40, 3, **options)
    assert (list(got.columns), sorted(got.n)) == (["n"], sorted(gm.sample_rows(FRAME, 3, **options).n))


def test_without_ids_the_law_holds_across_partitions(on_cluster):
    sample = on_cluster(SPREAD, 3, 2, weights="w", by="g", seed=0)
    assert reference.follows(sample.member.to_numpy().reshape(-1, 2), reference.ordered_law([8, 1, 1], 2))


def test_faults_on_workers_reach_the_caller(on_cluster):
    with pytest.raises(ValueError, match=r"partition \d, row \d+: 'w' is -1"):
        on_cluster(FRAME.assign(w=np.where(FRAME.n == 50, -1, FRAME.w)), 3, 4, weights="w")
    with pytest.raises(ValueError, match="occurs more than once"):
        on_cluster(pd.concat([FRAME, FRAME], ignore_index=True), 3, 4, id="n")


def fails_once(marker):
    def check():
        try:
            os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return
        raise OSError("a worker was lost")

    return check


def test_spark_gives_the_same_sample_after_a_retry(spark, tmp_path):
    check, frame = fails_once(str(tmp_path / "failed")), spark.createDataFrame(FRAME).repartition(3)
    flaky = frame.mapInArrow(lambda batches: (check() or batch for batch in batches), frame.schema)
    sample = gm.sample_rows(flaky, 4, weights="w", id="n", seed=1)
    assert (tmp_path / "failed").exists()
    assert [row.n for row in sample.collect()] == gm.sample_rows(FRAME, 4, weights="w", id="n", seed=1).n.tolist()


def test_dask_gives_the_same_sample_after_a_retry(client, tmp_path):
    check = fails_once(str(tmp_path / "failed"))
    flaky = dd.from_pandas(FRAME, 3).map_partitions(lambda part: check() or part, meta=FRAME[:0])
    sample = client.compute(gm.sample_rows(flaky, 4, weights="w", id="n", seed=1), retries=1).result()
    assert (tmp_path / "failed").exists()
    assert sample.index.tolist() == gm.sample_rows(FRAME, 4, weights="w", id="n", seed=1).index.tolist()


def test_spark_keeps_types_odd_names_and_empty_frames(spark):
    frame = spark.sql(
        "select id + 1 as `a.b`, cast(id as decimal(5, 2)) m, timestamp'2020-01-01 01:02:03' t, map('k', id) `x``y`,"
        " array(named_struct('f', id)) l from range(3)"
    )
    sample = gm.sample_rows(frame, 3, weights="a.b", temperature=0)
    assert sample.dtypes == frame.dtypes
    assert sample.collect() == frame.collect()[::-1]
    empty = gm.sample_rows(frame.limit(0), 3, estimation_weights=True)
    assert (empty.count(), empty.columns) == (0, [*frame.columns, "estimation_weight"])


def test_spark_keeps_ml_vectors(spark):
    from pyspark.ml.linalg import Vectors

    frame = spark.createDataFrame([(2, Vectors.dense(1, 2)), (1, Vectors.sparse(2, {0: 5}))], ["w", "features"])
    assert gm.sample_rows(frame, 2, weights="w", temperature=0).collect() == frame.collect()


def test_dask_keeps_types_and_an_unseeded_sample_stays_put(client):
    frame = dd.from_pandas(FRAME.set_index(FRAME.n * 2), 4).astype({"g": "category"})
    sample = gm.sample_rows(frame[frame.n > 30], 20, weights="w")
    first = sample.compute()
    assert first.g.dtype == "category"
    assert (first.index == first.n * 2).all()
    pd.testing.assert_frame_equal(first, sample.compute())
