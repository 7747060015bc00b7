"""Time `sample_rows` and the command beside their rivals: `python benchmarks/tables.py [WORDS...]`.

Writes about 1.5 GB of test data to a temporary folder.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import RESULTS, Call, compare, duration, machine, run_command, store

import gumbelmax as gm

ROWS, TEXT_ROWS, ROW_GROUP = 20_000_000, 5_000_000, 122_880


def make_table(rows: int) -> pa.Table:
    rng, numbers = np.random.default_rng(0), pa.array(np.arange(rows))
    names = pc.binary_join_element_wise("doc-", numbers.cast(pa.string()), "")
    return pa.table({"n": numbers, "name": names, "g": rng.integers(0, 1000, rows), "w": rng.random(rows)})


def file_rivals(path: Path, k: int) -> dict[str, Call]:
    scan = {".csv": pl.scan_csv, ".jsonl": pl.scan_ndjson, ".parquet": pl.scan_parquet}[path.suffix]
    key = (pl.col("index").hash(1) / 2.0**64).log() / pl.col("w")
    query = f"SELECT * FROM '{path}' ORDER BY -ln(random()) / w LIMIT {k}"
    return {
        "DuckDB": lambda: duckdb.sql(query).to_arrow_table(),
        "Polars": lambda: scan(path).with_row_index().top_k(k, by=key).collect(engine="streaming"),
    }


def in_duckdb(table: pa.Table, query: str) -> dict[str, Call]:
    connection = duckdb.connect()
    connection.register("rows", table)
    return {"DuckDB": lambda: connection.sql(query).to_arrow_table()}


def window_query(table: pa.Table, k: int) -> dict[str, Call]:
    clocked = "SELECT * FROM (SELECT *, -ln(random()) / w AS clock FROM rows)"
    return in_duckdb(table, f"{clocked} QUALIFY row_number() OVER (PARTITION BY g ORDER BY clock) <= {k}")


def hash_query(table: pa.Table, id: str, k: int) -> dict[str, Call]:
    return in_duckdb(table, f"SELECT * FROM rows ORDER BY -ln((hash({id}) + 0.5) / 2 ** 64) / w LIMIT {k}")


def workloads(table: pa.Table, folder: Path) -> Iterator[tuple[str, str, Call, dict[str, Call]]]:
    """Name, target, our call, and the rivals."""

    def ours(source: object, k: int, **options: str) -> Call:
        return lambda: gm.sample_rows(source, k, weights="w", **options)

    frame = table.to_pandas()
    yield "pandas, 20e6 rows, k=100", "15x", ours(frame, 100), {"pandas": lambda: frame.sample(100, weights="w")}
    for name, file, k, target in [
        ("Parquet, 20e6 rows in 163 row groups, k=10", "t.parquet", 10, "2x"),
        ("Parquet, winners in every row group, k=1,000", "t.parquet", 1000, "1x"),
        ("CSV, 5e6 rows, k=100", "t.csv", 100, "1x DuckDB"),
        ("JSON Lines, 5e6 rows, k=100", "t.jsonl", 100, ""),
    ]:
        yield name, target, ours(folder / file, k), file_rivals(folder / file, k)
    narrow = table.select(["n", "g", "w"])
    named = narrow.set_column(1, "g", pc.binary_join_element_wise("group-", table["g"].cast(pa.string()), ""))
    many = narrow.set_column(1, "g", pa.array(np.random.default_rng(1).integers(0, 10**6, ROWS)))
    for name, grouped, k, target in [
        ("1,000 integer groups, 20e6 rows, k=10", narrow, 10, "4x"),
        ("1,000 text groups, 20e6 rows, k=10", named, 10, "4x"),
        ("1e6 integer groups, 20e6 rows, k=1", many, 1, ""),
    ]:
        yield name, target, ours(grouped, k, by="g"), window_query(grouped, k)
    yield "ids as text, 20e6 rows, k=100", "1 s", ours(table, 100, id="name"), hash_query(table, "name", 100)


def run_sample(*arguments: object) -> tuple[float, float]:
    return run_command("sample", *arguments, "--weights", "w", "--seed", "0", "-q")


def commands(folder: Path) -> Iterator[tuple[str, float, float]]:
    (folder / "small.csv").write_text("name,w\n" + "x,1\n" * 200)
    run_sample(folder / "small.csv", "-k", 5)
    yield "a small CSV file", *sorted(run_sample(folder / "small.csv", "-k", 5) for _ in range(5))[2]
    for path in (folder / "t.csv", folder / "t.parquet"):
        for gigabytes in (0.5, 5):
            copies = -int(-gigabytes * 1e9 // path.stat().st_size)
            size = copies * path.stat().st_size / 1e9
            yield f"{size:.1f} GB of {path.suffix[1:]}, k=1,000", *run_sample(*[path] * copies, "-k", 1000)
    yield "Parquet, 20e6 rows, k=5e6", *run_sample(folder / "t.parquet", "-k", 5 * 10**6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only workloads with one of these in their name; keep the others")
    words = parser.parse_args().words
    table, path = make_table(ROWS), RESULTS / "tables.json"
    stored = json.loads(path.read_text()) if words and path.exists() else {}
    rows, runs = ({row["work"]: row for row in stored.get(part, ())} for part in ("workloads", "commands"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        pq.write_table(table, folder / "t.parquet", row_group_size=ROW_GROUP)
        pl.from_arrow(table[:TEXT_ROWS]).write_csv(folder / "t.csv")
        pl.from_arrow(table[:TEXT_ROWS]).write_ndjson(folder / "t.jsonl")
        print("| work | gumbelmax | rivals, and our ratio | target |\n|---|---|---|---|")
        for name, target, ours, others in workloads(table, folder):
            if not words or any(word in name for word in words):
                seconds = {who: median(rounds) for who, rounds in compare({"ours": ours}, others).items()}
                ratios = {who: seconds[who] / seconds["ours"] for who in others}
                rows[name] = {"work": name, "seconds": seconds, "ratios": ratios, "target": target}
                shown = "; ".join(f"{who} {duration(seconds[who])}, {ratio:.1f}x" for who, ratio in ratios.items())
                print(f"| {name} | {duration(seconds['ours'])} | {shown} | {target} |", flush=True)
        if not words or "command" in words:
            print("\n| the command, on | time | peak memory |\n|---|---|---|")
            for name, seconds, megabytes in commands(folder):
                runs[name] = {"work": name, "seconds": seconds, "megabytes": megabytes}
                print(f"| {name} | {duration(seconds)} | {megabytes:.0f} MB |", flush=True)
    host = machine(["gumbelmax", "numba", "pyarrow", "pandas", "polars", "duckdb"])
    results = {"machine": host, "workloads": [*rows.values()], "commands": [*runs.values()]}
    print(host, "stored in", store("tables", results))


if __name__ == "__main__":
    main()
