"""Cells for tables, files, policy evaluation and the commands."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from tables import ROW_GROUP, file_rivals, hash_query, make_table, window_query
from timing import Call

import gumbelmax as gm
from sweep.cells import RNG, Cell, Contenders, cell, powers

Count = Callable[[int], int]

KS: dict[str, Count] = {"k=10": lambda n: 10, "k=n/100": lambda n: n // 100, "k=n": lambda n: n}
GROUPS: dict[str, tuple[Count, int]] = {"5 groups, k=10": (lambda n: 5, 10), "n/20 groups, k=1": (lambda n: n // 20, 1)}
_CANDIDATES, _SHOWN = 50, 5

_temporary = cache(tempfile.TemporaryDirectory)


@cache
def file_of(size: int, suffix: str) -> Path:
    path, table = Path(_temporary().name, f"{size}.{suffix}"), make_table(size)
    if suffix == "parquet":
        pq.write_table(table, path, row_group_size=ROW_GROUP)
    else:
        (pl.DataFrame.write_csv if suffix == "csv" else pl.DataFrame.write_ndjson)(pl.DataFrame(table), path)
    return path


def by_hand(frame: Any, k: int, take: Callable[[np.ndarray], object]) -> object:
    clocks = RNG.standard_exponential(len(frame)) / frame["w"].to_numpy()
    if k == len(frame):
        return take(clocks.argsort())
    first = clocks.argpartition(k)[:k]
    return take(first[clocks[first].argsort()])


def in_memory(size: int, library: str, k_of: Count, narrow: bool = False) -> Contenders:
    table, k = pa.table({"w": RNG.random(size)}) if narrow else make_table(size), k_of(size)
    frame = {"pandas": pa.Table.to_pandas, "Polars": pl.DataFrame, "Arrow": pa.table}[library](table)
    rivals = {"NumPy": partial(by_hand, frame, k, frame.__getitem__ if library == "Polars" else frame.take)}
    if library == "pandas" and 100 * k <= size:  # it refuses larger samples
        rivals["pandas"] = partial(frame.sample, k, weights="w")
    return lambda: gm.sample_rows(frame, k, weights="w"), rivals


def grouped(size: int, count_of: Count, k: int, as_text: bool) -> Contenders:
    groups = pa.array(RNG.integers(0, count_of(size), size))
    table = pa.table({"g": groups.cast(pa.string()) if as_text else groups, "w": RNG.random(size)})
    frame = pl.DataFrame(table)

    def polars() -> object:
        clocks = pl.Series(RNG.standard_exponential(size)) / frame["w"]
        best = pl.col("w").get(pl.col("clock").arg_min()) if k == 1 else pl.col("w").bottom_k_by("clock", k)
        return frame.with_columns(clock=clocks).group_by("g").agg(best)

    return lambda: gm.sample_rows(table, k, weights="w", by="g"), window_query(table, k) | {"Polars": polars}


def with_ids(size: int, id: str) -> Contenders:
    table = make_table(size)
    frame, key = pl.DataFrame(table), (pl.col(id).hash(1) / 2.0**64).log() / pl.col("w")
    rivals = hash_query(table, id, 10) | {"Polars": lambda: frame.top_k(10, by=key)}
    return lambda: gm.sample_rows(table, 10, weights="w", id=id), rivals


def from_file(size: int, suffix: str, k_of: Count) -> Contenders:
    path, k = file_of(size, suffix), k_of(size)
    return lambda: gm.sample_rows(path, k, weights="w"), file_rivals(path, k)


def make_log(requests: int) -> dict[str, np.ndarray]:
    logging = RNG.standard_normal((requests, _CANDIDATES), np.float32)
    target = logging + 0.3 * RNG.standard_normal(logging.shape, np.float32)
    slates = gm.sample(logits=logging, k=_SHOWN)
    rewards = (RNG.random(slates.shape) < 0.1).astype(float)
    return {"slates": slates, "rewards": rewards, "logging_logits": logging, "target_logits": target}


def evaluated(size: int, by_user: bool) -> Contenders:
    log = make_log(size) | ({"users": np.arange(size) // 3} if by_user else {})
    return lambda: gm.evaluate_policy(**log), {}


def python(*arguments: object) -> Call:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def command(size: int, name: str, suffix: str, k_of: Count) -> Contenders:
    path, k = file_of(size, suffix), k_of(size)
    query = f"COPY (SELECT * FROM '{path}' ORDER BY -ln(random()) / w LIMIT {k}) TO '/dev/stdout' (FORMAT csv)"
    rivals = {"DuckDB": python("-c", f"import duckdb; duckdb.sql({query!r})")} if name == "sample" else {}
    seed = ["--seed", 0] * (name == "sample")
    return python("-m", "gumbelmax", name, path, "-k", k, "--weights", "w", "-q", *seed), rivals


def evaluate_command(size: int, suffix: str) -> Contenders:
    path, log = Path(_temporary().name, f"log-{size}.{suffix}"), pl.DataFrame(make_log(size))
    (log.write_parquet if suffix == "parquet" else log.write_ndjson)(path)
    return python("-m", "gumbelmax", "evaluate", path), {}


def cells() -> Iterator[Cell]:
    duckdb.sql("SET enable_progress_bar = false")
    for case, k_of in KS.items():
        low, high = (3 if case == "k=n/100" else 1), (7 if case == "k=10" else 6)
        for library in ("pandas", "Polars", "Arrow"):
            sizes = powers(low, high)
            yield from (cell("sample_rows, frames", f"{library}, {case}", n, in_memory, library, k_of) for n in sizes)
        for suffix in ("parquet", "csv", "jsonl"):
            sizes = powers(low, high - (suffix == "jsonl" and case == "k=n"))
            yield from (cell("sample_rows, files", f"{suffix}, {case}", n, from_file, suffix, k_of) for n in sizes)
    for n in powers(6, 8):
        yield cell("sample_rows, frames", "Arrow, one column, k=10", n, in_memory, "Arrow", KS["k=10"], True)
    for case, (count_of, k) in GROUPS.items():
        for kind in ("integers", "text"):
            arguments = grouped, count_of, k, kind == "text"
            yield from (cell("sample_rows, groups", f"{kind}, {case}", n, *arguments) for n in powers(2, 7))
    for kind, id in (("integers", "n"), ("text", "name")):
        yield from (cell("sample_rows, ids", f"{kind}, k=10", n, with_ids, id) for n in powers(2, 7))
    for case in ("requests", "users"):
        yield from (cell("evaluate_policy", f"by {case}", n, evaluated, case == "users") for n in powers(1, 5))
    for name, suffix, case, sizes in [
        ("sample", "csv", "k=10", (100, 10**6, 10**7)),
        ("sample", "parquet", "k=10", (10**7,)),
        ("sample", "parquet", "k=n", powers(5, 6)),
        ("inclusion", "csv", "k=10", powers(5, 6)),
    ]:
        yield from (cell(f"gumbelmax {name}", f"{suffix}, {case}", n, command, name, suffix, KS[case]) for n in sizes)
    yield from (cell("gumbelmax evaluate", "parquet", n, evaluate_command, "parquet") for n in powers(4, 5))
