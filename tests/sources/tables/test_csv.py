"""Delimited text, as people really save it."""

import bz2
import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnorm as fn

pl, pa = map(pytest.importorskip, ["polars", "pyarrow"])


def write(text, name="x.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def rows_of(name, **options):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **options))


def applied(text, **options):
    source = fn.source(write(text), **options)
    fn.fit.minmax(source).apply(source, "y.csv", overwrite=True)
    return Path("y.csv").read_bytes().decode()


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("a;b\n1,5;2\n2,5;4\n", "'1,5' in data row 1.*decimal=','", {"decimal": ","}),
        ("Sales,\na,b\n1.5,2\n2.5,4\n", "'a' in data row 1.*skip=1", {"skip": 1}),
        ("Sales\n\na\tb\n1.5\t2\n2.5\t4\n", "pass skip=1", {"skip": 1}),
        ('# 5" nails\n# of 2024, all\na,b\n1.5,2\n2.5,4\n', "pass skip=2", {"skip": 2}),
        ("sep=;\na;b\n1.5;2\n2.5;4\n", "pass skip=1", {"skip": 1}),
        ("a,b\n1.5,2\n?,3\n2.5,4\n", r"'\?' in data row 2", {"missing": ["?"]}),
        ("1.5,2\n2.5,4\n", "pass header=True or header=False", {"header": False}),
        ("a,b,é\n1.5,2,x\n2.5,4,y\n".encode("latin-1"), "line 1.*'cp1252'", {"encoding": "cp1252"}),
        ("a,b,c\n1.5,2,x\n2.5,4,é\n".encode("latin-1"), "line 3.*latin-1", {"encoding": "latin-1"}),
        ("a,b\n1.5,2\n2.5,4\n".encode("utf-16"), "encoding='utf-16'", {"encoding": "utf-16"}),
        ('a,b,c\n1.5,2,"Al" Y\n2.5,4,z\n', "line 2 has a cell that goes on.*None", {"quote": None}),
        ('a,b,c\n1.5,2,x\n2.5,4,"z\n', "line 3 has a quote that is not closed", {"quote": None}),
        ("a,b,c\n1.5,2,'x,y'\n2.5,4,z\n", "line 2 has 4 cells", {"quote": "'"}),
        ("a b\n1.5 2\n2.5 4\n", "which is ' ' for aligned", {"delimiter": " "}),
        ("k|j,a,b\np|q,1.5,2\nr|s,2.5,4\n", "more than one way", {"delimiter": ","}),
        ("\ufeffa,b\r\n 1.5 ,2\r\n+2.5,4\r\n\r\n", None, {}),
        ("a,b,\n1.5,2,\n2.5,4,\n", None, {}),
        ("\n\na, b\r1.5, 2\r\n  \n,\n2.5, 4", None, {}),
        ('"a";"b, in kg"\n"1.5";"2"\n"";NA\n"2.5";"4"\n', None, {}),
        ("a|b, in kg\n1.5|2\n2.5|4\n", None, {}),
        ('a,b,c\n1.5,2,5" nail\n2.5,4,"x\n,y"\n', None, {}),
    ],
)
def test_read_or_refused_with_the_option_that_works(text, message, options):
    write(text, "x[1].csv")
    if message:
        with pytest.raises(ValueError, match=message):
            fn.stats("x[1].csv")
    assert_array_equal(fn.stats(fn.source("x[1].csv", **options)).mean(), [2, 3])


def test_aligned_columns():
    text = '  a   name\t b \n 1.5  "ford  pinto"\t2\n\n 2.5  x    4  \r\n'
    for name in "x.txt", "x.dat", "x.data":
        assert_array_equal(fn.stats(write(text, name)).mean(), [2, 3])
    assert applied(text, delimiter=" ") == "a,name,b\n0.0,ford  pinto,0.0\n1.0,x,1.0\n"


def test_apostrophes_are_text():
    titles = ["'Tis", *["plain"] * 1000, "Truckin'", "last"]
    pd.DataFrame({"title": titles, "n": range(1003)}).to_csv("x.csv", index=False)
    assert fn.stats("x.csv").count() == 1003


def test_a_first_quoted_cell_far_down():
    text = "k,a\n" + "x,0.0\n" * 30_000 + '"Smith, J",1.0\n"5"" nail",1.0\n'
    assert applied(text) == text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("row", ["1,2,3", "1"])
def test_a_ragged_row_is_refused_with_its_line(ending, row):
    lines = ["a,b", f'1,"two{ending}{row}{ending}lines"', *["1,x"] * 2000, row, "1,x"]
    with pytest.raises(
        ValueError, match=r"x.csv: line 2005 has \d cells? where the first row has 2"
    ):
        fn.stats(write(ending.join(lines)))


def test_wide_files_and_long_cells():
    x = np.random.default_rng(0).random((40, 1000))
    pd.DataFrame(x).add_prefix("c").to_csv("x.csv", index=False)
    assert_allclose(fn.stats("x.csv").mean(), x.mean(0))
    long = "word,\n" * 40_000
    text = f'a,k\n0.0,"{long}"\n1.0,"{long}"\n'
    assert applied(text) == text


def test_a_row_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("fastnorm.sources.formats.tables.text.LONGEST_RECORD", 2**20)
    with pytest.raises(ValueError, match="line 3 starts a row of over 1 MiB"):
        fn.stats(write('a,k\n1,x\n2,"y\n' + "3,z\n" * 2**20))


@pytest.mark.parametrize("text", ["", "\n \n", "\ufeff"])
def test_an_empty_file(text):
    with pytest.raises(ValueError, match=r"x.csv: it is empty$"):
        fn.stats(write(text))


def test_a_header_alone_gives_a_header():
    fn.fit.minmax(pd.DataFrame({"a": [0, 1]})).apply(write("k,a\n"), "y.csv")
    assert Path("y.csv").read_text() == "k,a\n"


@pytest.mark.parametrize(
    "text",
    [
        ",a\n1,0.0\n2,1.0\n",
        "Unnamed: 0,a\n0,0.0\n1,1.0\n",
        'x,X, y ,k\n0.0,1.0,0.0,""\n1.0,0.0,1.0,\n,,,NA\n',
        "ticket,a\nB/7 4410,0.0\n20815,1.0\n31177,1.0\n",
        "postcode,id,a\n00123,1234567890123456789,0.0\n98101,12345678901234567891,1.0\n",
        "k,k,a\n\ufeff=1+1,é,0.0\n-,@x,1.0\n",
        "empty,a\n,0.0\n,1.0\n",
        'a\n0.0\n""\n1.0\n',
    ],
)
def test_what_is_not_scaled_comes_out_as_it_went_in(text):
    assert applied(text) == text


def test_what_is_left_out_does_not_depend_on_where_it_shows():
    usual = "98101,7,12,,,1.0\n" * 3000
    odd = "00123,1234567890123456789,A1,late,,0.0\n98101,7,B2,later,,0.0\n"
    for body in usual + odd + usual, odd + usual:
        text = f"postcode,id,code,note,empty,a\n{body}"
        assert fn.stats(write(text)).names == ("empty", "a")
        assert fn.fit.robust("x.csv").names == fn.fit.whiten("x.csv").names == ("a",)
        assert applied(text) == text
    assert fn.stats("x.csv", columns=["postcode"]).min() == 123


@pytest.mark.parametrize("cell", ["oops", "12kg", "1O5", "<5", "1,000", "$3"])
def test_a_stray_cell_is_refused(cell):
    for before in 30, 30_000:
        write("a,b\n" + "1,2\n" * before + f'0.5,"{cell}"\n')
        with pytest.raises(ValueError, match=f"x.csv: column 'b' has .* in data row {before + 1},"):
            fn.stats("x.csv")
    assert fn.stats("x.csv", exclude="b").min() == 0.5


def test_large_floats_are_no_identifiers_and_close_integers_are_refused():
    assert fn.stats(write("mass\n5.97e24\n1e30\n")).max() == 1e30
    write("t\n" + "".join(f"{1_800_000_000 * 10**9 + i}\n" for i in range(50)))
    with pytest.raises(ValueError, match="too close together"):
        fn.fit.standard("x.csv", columns="t")


def test_a_row_of_totals():
    with pytest.raises(ValueError, match="'Total', is the total"):
        fn.stats(write("k,a\n" + "p,1\n" * 2000 + "Total,2000\n,\n"))
    assert fn.stats(write("k,a\np,1\nq,2\nTotal SA,9\n")).max() == 9


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("zst", None)])
def test_compression(suffix, codec):
    text = b"k,a\n" + b"x,0.0\ny,1.0\n" * 2000
    packed = codec.compress(text) if codec else pa.compress(text, "zstd", asbytes=True)
    t = fn.fit.minmax(name := write(packed, f"x.csv.{suffix}"))
    t.apply(name, f"y.tsv.{suffix}")
    assert pa.input_stream(f"y.tsv.{suffix}").read() == text.replace(b",", b"\t")
    with pytest.raises(ValueError, match=f"cannot read {name}"):
        fn.stats(write(packed[:-9], name))


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_written_exactly(monkeypatch, threads, dtype):
    monkeypatch.setattr("fastnorm.core.prefetch.threads", lambda: threads)
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(900, 3)) * 10.0 ** rng.integers(-30, 30, (900, 3))).astype(dtype)
    x[5, 0], x[600, 1] = np.nan, -np.inf
    pd.DataFrame(x, columns=list("abc")).to_parquet("x.parquet")
    fn.fit.standard(np.ones((1, 3)), center=False).apply("x.parquet", "y.csv")
    assert rows_of("y.csv")[6][0] == ""
    found = pd.read_csv("y.csv").to_numpy(dtype)
    assert_array_equal(found, x)


AWKWARD = st.text(st.sampled_from("ab 1é'\",;|\t\n\r\\#="), max_size=8).map("k{}".format)
WRITERS = {
    "pandas": lambda frame: frame.to_csv("x.csv", index=False, lineterminator="\r\n"),
    "polars": lambda frame: pl.from_pandas(frame).write_csv("x.csv", separator=";"),
    "quoted": lambda frame: write_with_csv(frame, quoting=csv.QUOTE_ALL, delimiter="\t"),
}


def write_with_csv(frame, **options):
    with open("x.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([frame.columns, *frame.to_numpy(object)])


@pytest.mark.parametrize("writer", WRITERS)
@given(
    rows=st.lists(
        st.tuples(AWKWARD, st.floats(-1e9, 1e9), st.integers(-99, 99), AWKWARD), min_size=1
    ),
    repeats=st.sampled_from([1, 60]),
    heading=st.sampled_from(["note", 'a "b"', "two\nlines", "x,y;z\tw", "X"]),
)
def test_a_file_gives_what_its_frame_gives(writer, rows, repeats, heading):
    frame = pd.DataFrame(rows * repeats, columns=["k", "x", "n", heading]).round(6)
    WRITERS[writer](frame)
    t = fn.fit.standard("x.csv")
    assert t.names == ("x", "n")
    assert_allclose(t.center, frame[["x", "n"]].mean(), atol=1e-6)
    for name in "y.csv", "y.parquet":
        t.apply("x.csv", name, overwrite=True)
    header, *cells = rows_of("y.csv")
    found = pd.DataFrame(cells, columns=header).astype({"x": float, "n": float})
    for each in found, pd.read_parquet("y.parquet"):
        pd.testing.assert_frame_equal(each, t(frame), check_exact=True)
