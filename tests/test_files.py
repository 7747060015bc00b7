import csv
import datetime
import functools
import gzip
import http.server
import io
import json
import threading
import uuid

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gumbelmax as gm
from gumbelmax.tables import blocks
from gumbelmax.tables.files import parquet, records, results, text

RNG = np.random.default_rng(0)
SIZE = 3000
FRAME = pd.DataFrame(
    {"n": np.arange(SIZE), "w": RNG.exponential(size=SIZE).round(2), "g": RNG.choice(["x", "y,z", "é"], SIZE)}
)


def save(frame, path):
    name = path.name.removesuffix(".gz").removesuffix(".zst")
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        frame.to_parquet(path, index=False, row_group_size=100)
        return path
    if name.endswith(".jsonl"):
        content = frame.to_json(orient="records", lines=True)
    else:
        content = frame.to_csv(index=False, sep="\t" if name.endswith(".tsv") else ",")
    with pa.output_stream(path) as stream:
        stream.write(content.encode())
    return path


def numbers(sample):
    return [int(n) for n in np.asarray(sample["n"])]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(records, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(records, "_BLOCK_RECORDS", 41)
    monkeypatch.setattr(text, "_HEAD_BYTES", 300)
    monkeypatch.setattr(parquet, "_BLOCK_ROWS", 256)


@pytest.fixture
def read(tmp_path):
    """Every row of a file with this content, heaviest first."""

    def rows(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return gm.sample_rows(tmp_path / name, 10**4, temperature=0, **{"weights": "w"} | options).to_pylist()

    return rows


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet", "t.csv.gz", "t.jsonl.zst"])
@pytest.mark.parametrize("second_pass", [False, True])
def test_every_format_agrees_with_the_frame(tmp_path, name, second_pass, small_blocks, monkeypatch):
    monkeypatch.setattr(results, "HELD_BYTES", 100 if second_pass else 10**9)
    path = save(FRAME, tmp_path / name)
    assert numbers(gm.sample_rows(path, 40, weights="w", seed=1)) == gm.sample(FRAME.w, 40, seed=1).tolist()
    for options in ({}, {"logits": "w", "by": "g", "keep_order": True}, {"weights": "w", "by": "g", "id": "n"}):
        sample, expected = (gm.sample_rows(s, 9, seed=1, estimation_weights=True, **options) for s in (path, FRAME))
        assert numbers(sample) == numbers(expected)
        assert sample["g"].to_pylist() == expected.g.tolist()
        np.testing.assert_allclose(sample["estimation_weight"], expected.estimation_weight)
    assert gm.sample_rows(path, 0, columns=["G", "n"]).column_names == ["g", "n"]
    assert gm.sample_rows(path, 1, weights="w", columns="g").column_names == ["g"]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_globs_run_in_sorted_order_and_match_columns_by_name(tmp_path, extension):
    save(FRAME[2000:][["g", "w", "n"]].assign(extra="e"), tmp_path / f"b.{extension}")
    save(FRAME[:2000], tmp_path / f"a.{extension}")
    save(FRAME[:0], tmp_path / f"c.{extension}")
    sample = gm.sample_rows(f"{tmp_path}/*.{extension}", 50, weights="w", seed=1)
    expected = FRAME.iloc[gm.sample(FRAME.w, 50, seed=1)]
    assert numbers(sample) == expected.n.tolist()
    assert sample["g"].to_pylist() == expected.g.tolist()
    assert sample["extra"].to_pylist() == ["e" if n >= 2000 else None for n in expected.n]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("parts", [1, 3, 10])
def test_hive_folders_with_ids_equal_the_frame(tmp_path, extension, parts):
    frame = FRAME[:100].assign(year=FRAME.n % 2 + 2020)
    for (year, group, part), rows in frame.groupby(["year", "g", frame.n % parts]):
        folder = tmp_path / f"year={year}" / f"g={group.replace(',', '%2C')}"
        save(rows[["n", "w"]], folder / f"{part}.{extension}")
    for name in ("_SUCCESS", "README.md", ".hidden.csv", "info.yaml" if extension == "jsonl" else "info.json"):
        (tmp_path / name).write_text("not data")
    for by in (None, ["g", "year"]):
        sample, expected = (gm.sample_rows(s, 4, weights="w", id="n", by=by, seed=1) for s in (tmp_path, frame))
        got = sample.to_pandas().astype({"n": int, "year": int})[["n", "g", "year"]]
        assert sorted(got.values.tolist()) == sorted(expected[["n", "g", "year"]].values.tolist())
    assert gm.sample_rows(tmp_path, 1, by="year", columns="year").num_rows == 2


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_urls(tmp_path, name):
    content, expected = save(FRAME, tmp_path / name).read_bytes(), gm.sample(FRAME.w, 5, seed=1).tolist()
    fsspec.filesystem("memory").pipe(f"/{name}/data/{name}", content)
    for url in (f"memory://{name}/data", f"memory://{name}/*/t.*", (tmp_path / name).as_uri()):
        assert numbers(gm.sample_rows(url, 5, weights="w", seed=1)) == expected


def test_http_on_loopback_and_no_secret_in_messages(tmp_path):
    save(FRAME, tmp_path / "t.csv.gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/t.csv.gz?token=secret"
        try:
            assert numbers(gm.sample_rows(url, 5, weights="w", seed=1)) == gm.sample(FRAME.w, 5, seed=1).tolist()
            with pytest.raises(ValueError, match=r"t\.csv\.gz has no column"):
                gm.sample_rows(url, 5, weights="absent")
            with pytest.raises(OSError, match=r"u\.csv\.gz cannot be read: 404") as refusal:
                gm.sample_rows(url.replace("t.csv", "u.csv"), 5)
            assert "secret" not in str(refusal.value)
        finally:
            server.shutdown()


def test_parquet_keeps_its_types_and_reads_only_row_groups_with_winners(tmp_path, monkeypatch):
    table = pa.table(
        {
            "w": pa.array(FRAME.w, pa.float32()),
            "kind": pa.array(FRAME.g, pa.string()).dictionary_encode(),
            "when": pa.array(FRAME.n).cast(pa.timestamp("ns", "Europe/Paris")),
            "a.b": pa.array([[{"x": n}] for n in range(SIZE)]),
        }
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    reads, iter_batches = [], pq.ParquetFile.iter_batches

    def spy(self, size, groups, columns, **options):
        reads.extend(groups if columns != ["w"] else [])
        return iter_batches(self, size, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", spy)
    winners, sample = gm.sample(table["w"], 3, seed=1), gm.sample_rows(tmp_path / "t.parquet", 3, weights="w", seed=1)
    assert sorted(reads) == sorted({*(winners // 100)})
    assert sample.schema.equals(pq.read_schema(tmp_path / "t.parquet"))
    assert sample.to_pandas().astype(str).equals(table.take(winners).to_pandas().astype(str))


CELLS = st.text(st.sampled_from([*"ab1 ,;\t\"'\n\ré\\"]), max_size=8)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=40), st.sampled_from(",;\t|"), st.integers(8, 200))
def test_any_cells_come_out_as_they_went_in(tmp_path_factory, rows, delimiter, block):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([["a", "w", "b"], *([a, 1, b] for a, b in rows)])
    path = tmp_path_factory.mktemp("cells") / "t.csv"
    path.write_bytes(content.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK_BYTES", block)
        patch.setattr(text, "_HEAD_BYTES", block + 4)
        sample = gm.sample_rows(path, 99, weights="w", keep_order=True, quote='"')
    assert [(row["a"], row["b"]) for row in sample.to_pylist()] == rows


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0.5, 2], "double"),
        ([2, 0.5], "double"),
        ([0.5, 2**53 + 1], "string"),
        ([1, True], "string"),
        (["2020-01-01"], "string"),
    ],
)
def test_a_json_column_has_the_type_that_holds_all_its_winners(tmp_path, values, kind):
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps({"v": value}) + "\n" for value in values))
    assert str(gm.sample_rows(path, 9, keep_order=True)["v"].type) == kind


def test_lookalike_numbers_and_apostrophes_stay_text(read):
    rows = read("name,code,w\n't Hooft,007,3\nJames',1.50,2\n5\" nail,NA,1\n")
    assert [[*row.values()] for row in rows] == [
        ["'t Hooft", "007", "3"],
        ["James'", "1.50", "2"],
        ['5" nail', "NA", "1"],
    ]


@pytest.mark.parametrize(
    "content",
    [
        "name;w\nb;1\na;2.5",
        "name\tw\nb\t1\na\t2.5\n",
        "\ufeffname,w\r\nb,1\r\na,2.5\r\n",
        "name,w\rb,1\ra,2.5\r",
        "\n\nname,w\n\nb,1\n,\n  \na,2.5\n,\n\n",
        "Sales report\nmade on Monday\n\nname,w\nb,1\na,2.5\n",
        "Sales report,\n,\nname,w\nb,1\na,2.5\n",
        "Sales, north, and south\n\nname;w\nb;1\na;2.5\n",
        "Sales, by region\n\nname,w\nb,1\na,2.5\n",
        ",Sales\nname,w\nb,1\na,2.5\n",
        "name,w\n\nb,1\n\na,2.5\n",
        "sep=;\nname;w\nb;1\na;2.5\n",
        "W\n\nname,w\nb,1\na,2.5\n",
        '"name","w"\n"b","1"\n"a","2.5"\n',
    ],
)
@pytest.mark.filterwarnings("ignore:.*took line")
def test_files_as_people_save_them(read, content):
    clean = [{"name": "a", "w": "2.5"}, {"name": "b", "w": "1"}]
    assert read(content) == clean
    assert read(content, weights=None) == clean[::-1]


def test_data_is_not_mistaken_for_a_header(read):
    with pytest.raises(ValueError, match="no column 'b'"):
        read("name,w\na,1\nb,2\nc,3\n", by="b", weights=None)
    assert read("tags\nA|B\nC|D\n", weights=None) == [{"tags": "A|B"}, {"tags": "C|D"}]
    assert read("text\nhello, world\nfoo, bar\n", "t.tsv", weights=None)[0] == {"text": "hello, world"}
    assert read("name,\na,1\nb,2\n", weights=None)[0] == {"name": "a", "": "1"}
    with pytest.raises(ValueError, match=r"line 2 has 2 fields.*--header-line"):
        read("text\nhello, world\nfoo, bar\n", weights=None)
    with pytest.warns(UserWarning, match="took line 3 as the header"):
        assert len(read("Exported:,2024-01-01,,\n,,,\nname,w,x,y\na,1,2,3\n", weights=None)) == 1


def test_doubts_in_tab_separated_files_are_raised(read):
    stray = 't\tw\n"hi\t1\nb\t2\nsay 5"\t3\n'
    with pytest.raises(ValueError, match="line 2: a quoted cell spans 3 lines"):
        read(stray)
    assert (len(read(stray, quote="")), len(read(stray, quote='"'))) == (3, 1)
    with pytest.raises(ValueError, match="could be decimal or separate thousands"):
        read("t\tw\na\t1.234\nb\t999\n")


def test_sparse_json_fields_are_found_however_late(read, small_blocks):
    content = '{"a":1}\n' * 500 + '{"w":2,"z":{"v":true}}\n{"w":1,"z":{"v":1.5}}\n'
    assert read(content, "t.jsonl", skip_missing=True, columns="z") == [{"z": '{"v":true}'}, {"z": '{"v":1.5}'}]
    assert len(read(content, "t.jsonl", weights=None, by="w", columns="z")) == 502
    with pytest.raises(ValueError, match="no column 'v2'"):
        read(content, "t.jsonl", weights=None, by="v2")


def test_parquet_as_spark_and_pandas_write_it(tmp_path):
    far = pa.table({"t": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(far, tmp_path / "far", use_deprecated_int96_timestamps=True, store_schema=False)
    assert gm.sample_rows(tmp_path / "far", 1).equals(far)
    pd.DataFrame({"w": [1, 2, 3]}, index=pd.RangeIndex(100, 103)).to_parquet(tmp_path / "indexed")
    assert gm.sample_rows(tmp_path / "indexed", 3).to_pandas().index.tolist() == [0, 1, 2]
    for part in range(4):
        frame = pd.DataFrame({"c": [f"{part}-{at}" for at in range(100)]})
        save(frame.astype("category" if part < 3 else str), tmp_path / "parts" / f"{part}.parquet")
        assert len(set(gm.sample_rows(tmp_path / "parts", 999)["c"].to_pylist())) == 100 * (part + 1)


def test_uuids_are_the_same_ids_as_their_text(tmp_path):
    frame = FRAME[:99].assign(id=[uuid.UUID(int=n * 10**30) for n in range(99)])
    table = pa.table(FRAME[:99]).append_column("id", pa.array([each.bytes for each in frame["id"]], pa.uuid()))
    pq.write_table(table, tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    sources = frame, tmp_path / "t.csv", tmp_path / "t.parquet"
    assert len({tuple(numbers(gm.sample_rows(source, 4, id="id", seed=1))) for source in sources}) == 1


def test_folders_neither_drop_data_nor_add_bookkeeping(tmp_path):
    for name in ("k=1/a.csv", "k=2/a.csv", "_temporary/a.csv"):
        save(FRAME[:2], tmp_path / name)
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "*", sorted(tmp_path.iterdir()), sorted(tmp_path.glob("k*/*"))):
        assert sorted(gm.sample_rows(source, 9)["k"].to_pylist()) == ["1", "1", "2", "2"]
    save(FRAME[:2], tmp_path / "k=1/b.txt")
    with pytest.raises(ValueError, match=r"b\.txt may or may not be data"):
        gm.sample_rows(tmp_path, 9)


def test_names_match_loosely_and_odd_headers_survive(read, tmp_path):
    assert read("name, W \nb, 1\na, 2 \n") == [{"name": "a", " W ": " 2 "}, {"name": "b", " W ": " 1"}]
    assert read("w\n1\n\n2\n") == [{"w": "2"}, {"w": "1"}]
    assert read("name,w\n") == []
    assert read("name,w\na\0,1\n") == [{"name": "a\0", "w": "1"}]
    assert read("x,y\nname,w\na,1\n", weights=None, header_line=2) == [{"name": "a", "w": "1"}]
    assert read('name\tw\n"Hi" there\t1\n', quote="") == [{"name": '"Hi" there', "w": "1"}]
    read(",a,a,w,\n0,1,2,3,\n")
    assert [column[0].as_py() for column in gm.sample_rows(tmp_path / "t.csv", 1).columns] == ["0", "1", "2", "3", ""]


@pytest.mark.parametrize(
    ("cells", "options", "advice"),
    [
        (["999,5", "1000,25"], {"decimal": ","}, "--decimal ','"),
        (["999", "1,000"], {"thousands": ","}, "--decimal ','.*or --thousands ','"),
        (["999", "1.000"], {"thousands": "."}, r"--decimal '\.'.*or --thousands '\.'"),
        (["2.000.000,1", "2.000.000,5"], {"thousands": "."}, r"--thousands '\.'.* and --decimal ','"),
        (["999", "1\u00a0000"], {"thousands": " "}, "--thousands ' '"),
    ],
)
def test_other_notations_need_their_flag(read, cells, options, advice):
    content = "name;w\n" + "".join(f"x;{cell}\n" for cell in cells)
    with pytest.raises(ValueError, match=rf"t\.csv, line \d: 'w' is .*{advice}"):
        read(content)
    assert [row["w"] for row in read(content, **options)] == cells[::-1]


def test_a_wrong_notation_flag_does_not_misread(read):
    for options in ({"decimal": ","}, {"thousands": "."}):
        with pytest.raises(ValueError, match=r"'1\.5', which is not a number"):
            read("name;w\nx;1.5\n", **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_need_their_flag(read, encoding):
    content = "name,w\nx,9\nRenée,0\nZoë,1\n".encode(encoding)
    with pytest.raises(ValueError, match=r"not UTF-8.*--encoding"):
        read(content)
    assert read(content, encoding=encoding)[1]["name"] == "Zoë"


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("x,-1", "line 1004: 'w' is -1.0; weights must not be negative"),
        ("x,NaN", "line 1004: 'w' is 'NaN'; .*--skip-missing"),
        ("x,", "line 1004: 'w' is empty"),
        ("x,n/a", "line 1004: 'w' is 'n/a'"),
        ("x,12%", "line 1004: 'w' is '12%', which is not a number"),
        ("x,1,extra", "line 1004 has 3 fields, but the header on line 1 has 2"),
        ("Source: survey", "line 1004 has 1 field,"),
        ('"x,1\ny,2', "line 1004: a quote is never closed"),
        ('"x,1\n"y",2', "line 1004: a quoted cell goes on"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(read, last_line, message, small_blocks):
    with pytest.raises(ValueError, match=rf"t\.csv, {message}"):
        read('name,w\n"two\nlines",1\n\n' + "x,1\n" * 999 + last_line)


def test_missing_weights_can_be_skipped(read):
    assert read("name,w\na,\nb,n/a\nc,2\nd,NaN\n", skip_missing=True) == [{"name": "c", "w": "2"}]


def test_json_lines_keep_their_values(read):
    rows = [
        {"w": 3, "when": "2020-01-01", "mixed": 1, "tags": ["a"]},
        {"w": "2.5", "when": "2020-01-02", "mixed": "x", "tags": []},
    ]
    got = read("\n\n".join(map(json.dumps, rows)), "t.jsonl")
    assert got == [rows[0] | {"w": "3", "mixed": "1"}, rows[1]]


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("t.jsonl", '{"w":1}\n{"v":1}\n', ValueError, "line 2: 'w' is empty"),
        ("t.jsonl", '{"w":1}\n{"w":NaN}\n', ValueError, "line 2: 'w' is nan; .*--skip-missing"),
        ("t.jsonl", '{"w":1}\n' * 2000 + '{"w":1\n', ValueError, "line 2001 is not a whole JSON object"),
        ("t.jsonl", '{"w":1}\n' * 2000 + '{"w":1}{"w":2}\n', ValueError, "line 2001 is not a whole"),
        ("t.json", '[{"w":1}]', ValueError, "holds a list"),
        ("t.csv", "", ValueError, "is empty"),
        ("t.csv", "a,b\n1,2\n", ValueError, "no column 'w'; its columns are 'a', 'b'"),
        ("t.csv", "w,w\n1,2\n", ValueError, "2 columns that could be 'w'"),
        ("t.csv.gz", gzip.compress(b"w\n" + b"1\n" * 9999)[:-12], OSError, r"t\.csv\.gz cannot be read"),
        ("t.parquet", "w\n1\n", ValueError, r"t\.parquet cannot be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named(read, name, content, error, message):
    with pytest.raises(error, match=message):
        read(content, name)


def test_bad_paths_and_rows_in_parquet(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file"):
        gm.sample_rows(tmp_path / "*.csv", 1)
    path = save(FRAME.assign(w=FRAME.w.where(FRAME.n != 2500)), tmp_path / "t[1].parquet")
    with pytest.raises(ValueError, match=r"t\[1\]\.parquet, row 2501: 'w' is empty"):
        gm.sample_rows(path, 1, weights="w")
    with pytest.raises(ValueError, match="one format at a time"):
        gm.sample_rows([path, save(FRAME, tmp_path / "t.csv")], 1)


def test_a_file_that_changes_between_passes_is_refused(tmp_path, monkeypatch):
    path, fetch = save(FRAME, tmp_path / "t.parquet"), parquet.ParquetReader.fetch
    monkeypatch.setattr(parquet.ParquetReader, "fetch", lambda *given: save(FRAME[:9], path) and fetch(*given))
    with pytest.raises(ValueError, match="changed while it was being read"):
        gm.sample_rows(path, 1)


def test_an_endless_row_is_refused(read, small_blocks, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 2000)
    with pytest.raises(ValueError, match="line 2: the row is longer"):
        read('name,w\n"x' + "y,1\n" * 9000)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
@pytest.mark.parametrize(
    ("kind", "cell"), [("weights", "1e-400"), ("weights", "-1E-400"), ("weights", f"0.{1:0400}"), ("logits", "-1e400")]
)
def test_a_number_beyond_float64_is_not_taken_for_a_mask(read, name, kind, cell):
    def rows(*cells):
        lines = ["w", *cells] if name == "t.csv" else ["", *(f'{{"w":{cell},"x":1e-400}}' for cell in cells)]
        return read("\n".join(lines), name, **{"weights": None, kind: "w"})

    assert len(rows("1", "0.0000000", "0e-999", "5e-324")) == (2 if kind == "weights" else 4)
    with pytest.raises(ValueError, match=r"line 4: 'w' is .* outside the range of float64"):
        rows("1", "0.0000000", cell)


def test_one_unlike_line_among_the_first_adds_its_column(read):
    content = '{"w":2}\n' * 900 + '{"w":0,"z":1}\n'
    assert read(content, "t.jsonl")[0] == {"w": 2, "z": None}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_small_file_is_shared_among_threads(tmp_path, name, monkeypatch):
    path = save(FRAME, tmp_path / name)
    monkeypatch.setattr(records, "_LEAST_SHARE", 100)
    heats, run_heat = [], blocks.run_heat
    monkeypatch.setattr(blocks, "run_heat", lambda block, *rest: heats.append(block.size) or run_heat(block, *rest))
    assert numbers(gm.sample_rows(path, 2500, weights="w", seed=1)) == gm.sample(FRAME.w, 2500, seed=1).tolist()
    assert len(heats) == 4


def test_signs_of_thousands_count_in_whichever_blocks_they_lie(read, monkeypatch):
    monkeypatch.setattr(records, "_LEAST_SHARE", 100)
    content = "name\tw\na\t1.234\n" + "b\t1\n" * 900
    assert read(content, "t.tsv")
    with pytest.raises(ValueError, match=r"line 2: 'w' is '1\.234', and the point could be decimal"):
        read(content + "c\t567\n", "t.tsv")
