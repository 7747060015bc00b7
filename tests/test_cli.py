import datetime
import gzip
import io
import json
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import gumbelmax as gm
from gumbelmax.cli import main
from gumbelmax.tables.files import records, results, text, writing

COMMAND = [str(Path(sys.executable).with_name("gumbelmax")), "sample"]
SMALL = 'name,code,w\n"Smith, ""J""",007,3\n"two\nlines",1.50,2\n,NA,1\n'
SIZE = 200_000
WEIGHTS = np.random.default_rng(0).integers(1, 100, SIZE)
LARGE = pd.DataFrame({"n": np.arange(SIZE), "w": WEIGHTS})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(SMALL)


def run(line, *more, status=0, command="sample"):
    result = CliRunner().invoke(main, [command, *line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_text_comes_out_in_the_inputs_format_with_a_summary():
    result = run("t.csv -k 5 --weights w --temperature 0 --seed 1")
    assert result.stdout == SMALL
    assert result.stderr == "drew 3 of 3 rows read; total weight 6; the heaviest row has 50% (t.csv, line 2)\n"
    Path("s.csv").write_text("Title\nname;w\na,b;2,5\nc;\n")
    result = run("s.csv -k 2 --weights w --decimal , --skip-missing --estimation-weights --seed 1")
    assert result.stdout == "name;w;estimation_weight\na,b;2,5;1\n"
    assert "took line 2 as the header" in result.stderr
    assert "skipped 1 with no weight" in result.stderr


def test_an_unseeded_run_prints_a_seed_that_repeats_it():
    LARGE[:1000].to_csv("t.csv", index=False)
    first = run("t.csv -k 9 --logits w -q")
    assert run(f"t.csv -k 9 --logits w --seed {first.stderr.removeprefix('seed: ')}").stdout == first.stdout
    assert run("t.csv -k 9 --logits w").stdout != first.stdout


def test_options_reach_the_library():
    frame = LARGE[:500].assign(g=LARGE.n % 3, h=LARGE.n % 2)
    frame.to_csv("t.csv", index=False)
    output = run("t.csv -k 4 --weights w --by g --by h --id n --seed 3 --step 2 --keep-order --columns n").stdout
    expected = gm.sample_rows(frame, 4, weights="w", by=["g", "h"], id="n", seed=3, step=2, keep_order=True)
    assert output.split() == ["n", *map(str, expected.n)]


@pytest.mark.parametrize("name", ["o.tsv", "o.jsonl", "o.parquet", "o.csv.gz", "o.jsonl.zst"])
def test_the_extension_converts_and_loses_nothing(name):
    assert run(f"t.csv -k 5 --keep-order -o {name}").stdout == ""
    run(f"{name} -k 5 --keep-order -o back.csv")
    assert Path("back.csv").read_text() == SMALL


def test_json_lines_stay_as_they_were_written():
    lines = '{"w": 2, "x": 1.50, "big": 12345678901234567890123, "s": "\\u00e9"}\n{"w": 1, "l": [1.0, {"a": null}]}\n'
    Path("t.jsonl").write_text(lines)
    assert run("t.jsonl -k 5 --keep-order").stdout == lines
    output = run("t.jsonl -k 5 --keep-order --columns x --columns l --estimation-weights").stdout
    assert output == '{"x":1.50,"estimation_weight":1.0}\n{"l":[1.0,{"a":null}],"estimation_weight":1.0}\n'
    run("t.jsonl -k 5 --keep-order -o o.csv")
    assert Path("o.csv").read_text() == 'w,x,big,s,l\n2,1.50,12345678901234567890123,é,\n1,,,,"[1.0,{""a"":null}]"\n'


def test_parquets_types_become_text():
    row = {"d": [datetime.date(2020, 1, 2)], "m": [Decimal("1.50")], "l": [[1.5]], "b": [b"\xff"], "f": [np.nan]}
    pq.write_table(pa.table(row), "t.parquet")
    assert run("t.parquet -k 1").stdout == "d,m,l,b,f\n2020-01-02,1.50,[1.5],/w==,nan\n"
    run("t.parquet -k 1 -o o.jsonl")
    assert Path("o.jsonl").read_text() == '{"d":"2020-01-02","m":"1.50","l":[1.5],"b":"/w==","f":"nan"}\n'


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("keep_order", [False, True])
def test_a_sample_too_large_for_memory_is_streamed(source, keep_order, monkeypatch):
    monkeypatch.setattr(results, "HELD_BYTES", 50_000)
    monkeypatch.setattr(records, "_BLOCK_BYTES", 50_000)
    monkeypatch.setattr(text, "_HEAD_BYTES", 1000)
    LARGE.to_csv("t.csv", index=False) if source == "csv" else LARGE.to_parquet("t.parquet", row_group_size=5000)
    run(f"t.{source} -k 50000 --weights w --seed 1 --estimation-weights -o o.parquet" + " --keep-order" * keep_order)
    draws, output = gm.race(WEIGHTS, 50_000, seed=1), pq.ParquetFile("o.parquet")
    order = np.argsort(draws.items) if keep_order else slice(None)
    assert output.num_row_groups > 5
    np.testing.assert_array_equal(output.read()["n"].cast("int64"), draws.items[order])
    np.testing.assert_allclose(output.read()["estimation_weight"], draws.estimation_weights[order])


@pytest.mark.parametrize(("kind", "k"), [("csv", 7), ("csv", 150_000), ("jsonl", 7), ("parquet", 7)])
def test_a_pipe_is_read_whole_and_pandas_is_not_loaded(kind, k):
    content = {
        "csv": lambda: LARGE.to_csv(index=False).encode(),
        "jsonl": lambda: LARGE.to_json(orient="records", lines=True).encode(),
        "parquet": LARGE.to_parquet,
    }[kind]()
    arguments = ["/dev/stdin" if kind == "jsonl" else "-", "-k", str(k), "--weights", "w", "--seed", "1"]
    listing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*COMMAND, *arguments], input=content, capture_output=True, check=True, env=listing)
    output = io.BytesIO(done.stdout)
    drawn = pd.read_json(output, lines=True) if kind == "jsonl" else pd.read_csv(output)
    assert drawn.n.tolist() == gm.sample(WEIGHTS, k, seed=1).tolist()
    assert b"of 200,000 rows read" in done.stderr
    assert (b" pyarrow.lib" in done.stderr, b" pandas.core" in done.stderr) == (True, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t.csv -k 1 --weights code -o o.csv", "t.csv, line 5: 'code' is 'NA'"),
        ("absent.csv -k 1 -o o.csv", "absent.csv: no such file"),
        ("t.csv -k -1 -o o.csv", "k is -1"),
        ("t.csv -k 1 -o t.csv", "also an input"),
        ("t.csv -k 1 -o o.xlsx", "cannot write .xlsx"),
        ("t.csv -k 1 -o absent/o.csv", "absent/o.csv: No such file"),
        ("t.csv -k 1 --encoding klingon", "encoding is 'klingon'"),
    ],
)
def test_an_error_is_one_message_and_leaves_files_alone(line, message):
    Path("o.csv").write_text("earlier")
    result = run(line, status=1)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"t.csv": SMALL, "o.csv": "earlier"}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("k", [3, 250])
def test_inclusion_adds_each_rows_chance(name, k):
    frame = LARGE[:900].assign(g=np.log2(WEIGHTS[:900] * 7 % 99 + 1).astype(int), w=WEIGHTS[:900] % 9)
    (
        frame.to_csv("t.csv", index=False),
        frame.to_json("t.jsonl", orient="records", lines=True),
        frame.to_parquet("t.parquet"),
    )
    run(f"{name} -k {k} --weights w -o o.parquet", command="inclusion")
    output = pd.read_parquet("o.parquet")
    assert output.n.astype(int).tolist() == list(range(900))
    np.testing.assert_allclose(output.inclusion_probability, gm.inclusion_probabilities(frame.w, k))
    run(f"{name} -k {k} --logits w --by g --temperature 2 -o o.jsonl", command="inclusion")
    expected = frame.w.groupby(frame.g).transform(lambda w: gm.inclusion_probabilities(logits=w / 2, k=min(k, len(w))))
    np.testing.assert_allclose(pd.read_json("o.jsonl", lines=True).inclusion_probability, expected, rtol=1e-6)


def test_inclusion_names_a_bad_row():
    assert "line 5: 'code' is 'NA'" in run("t.csv -k 1 --weights code", command="inclusion", status=1).stderr
    assert run("t.csv -k 9 --weights code --skip-missing --columns w", command="inclusion").stdout.split() == [
        "w,inclusion_probability",
        "3,1",
        "2,1",
        "1,0",
    ]


def test_an_output_keeps_its_permissions():
    Path("o.csv.gz").touch(0o600)
    run("t.csv -k 5 --keep-order -o o.csv.gz")
    assert gzip.decompress(Path("o.csv.gz").read_bytes()).decode() == SMALL
    assert Path("o.csv.gz").stat().st_mode & 0o777 == 0o600


def test_termination_leaves_no_partial_output():
    with subprocess.Popen([*COMMAND, "-", "-k", "1", "-o", "o.csv"], stdin=subprocess.PIPE) as process:
        while len(os.listdir()) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    assert os.listdir() == ["t.csv"]


def test_a_closed_pipe_ends_quietly():
    LARGE.to_csv("t.csv", index=False)
    arguments = [*COMMAND, "t.csv", "-k", "99000", "--seed", "1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"n,w\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_gets_a_progress_bar():
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run([*COMMAND, "t.csv", "-k", "1", "-o", "o.csv"], stderr=terminal, check=True)
    assert b"reading" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def test_times_lose_nothing_at_any_depth():
    late = 253_402_300_800  # the year 10000
    columns = {
        "l": pa.array([None, [late, None]], pa.list_(pa.timestamp("s"))).cast(pa.list_(pa.timestamp("ms"))),
        "s": pa.array([None, {"t": 1}], pa.struct({"t": pa.time64("ns")})),
        "m": pa.array([None, [("k", 1)]], pa.map_(pa.string(), pa.timestamp("ns"))),
        "d": pa.array([None, -1_500_000_001], pa.duration("ns")),
    }
    pq.write_table(pa.table(columns), "t.parquet")
    run("t.parquet -k 2 --keep-order -o o.jsonl")
    assert Path("o.jsonl").read_text().splitlines() == [
        '{"l":null,"s":null,"m":null,"d":null}',
        '{"l":["10000-01-01 00:00:00.000",null],"s":{"t":"00:00:00.000000001"},'
        '"m":[["k","1970-01-01 00:00:00.000000001"]],"d":"-1.500000001s"}',
    ]


def test_maps_are_written_in_several_batches(monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_AT_ONCE", 4)
    maps = [None if n % 5 == 2 else [["k", {"a": n, "b": None}]] for n in range(10)]
    kind = pa.map_(pa.string(), pa.struct({"a": pa.int64(), "b": pa.null()}))
    pq.write_table(pa.table({"m": pa.array([pairs and dict(pairs) for pairs in maps], kind)}), "t.parquet")
    run("t.parquet -k 10 --keep-order -o o.jsonl")
    assert [json.loads(line)["m"] for line in Path("o.jsonl").read_text().splitlines()] == maps


def test_a_repeated_id_in_nanoseconds_is_named_without_pandas():
    pq.write_table(pa.table({"t": pa.array([1, 1], pa.timestamp("ns"))}), "t.parquet")
    done = subprocess.run([*COMMAND, "t.parquet", "-k", "1", "--id", "t"], capture_output=True, text=True, check=False)
    assert "the id '1970-01-01 00:00:00.000000001' occurs more than once" in done.stderr
