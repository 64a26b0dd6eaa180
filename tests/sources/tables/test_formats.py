"""Typed table formats, several files, and folders."""

import datetime
import io
import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import fastnorm as fn
from tests.sources.tables.test_csv import write

pa, pq = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
FRAME = pd.DataFrame({"k": list("pqr") * 200, "a": np.arange(600) % 7, "b": np.arange(600) / 8})
FORMATS = {
    "csv": (lambda f, p: f.to_csv(p, index=False), pd.read_csv),
    "parquet": (lambda f, p: f.to_parquet(p, row_group_size=250), pd.read_parquet),
    "arrow": (pd.DataFrame.to_feather, pd.read_feather),
    "jsonl": (
        lambda f, p: f.to_json(p, orient="records", lines=True),
        lambda p: pd.read_json(p, lines=True),
    ),
}


def saved(frame, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    FORMATS[name.rpartition(".")[2]][0](pd.DataFrame(frame), name)
    return name


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("of", FORMATS)
def test_any_format_to_any_other(of, to):
    t = fn.fit.robust(name := saved(FRAME, f"x.{of}"))
    assert_array_equal(t.center, FRAME[["a", "b"]].median())
    t.apply(name, f"y.{to}")
    assert_frame_equal(FORMATS[to][1](f"y.{to}"), t(FRAME))
    assert fn.stats(name, exclude=["a"]).names == ("b",)
    with pytest.raises(ValueError, match="no columns named 'c'"):
        fn.stats(name, exclude=["c"])
    with pytest.raises(ValueError, match="were fitted, and columns= or exclude= cannot"):
        t.apply(fn.source(name, exclude="a"), f"z.{to}")


def test_statistics_merge_by_name():
    a, b = write("u,v\n1,10\n2,30\n", "a.csv"), saved({"v": [50], "u": [6]}, "b.parquet")
    for s in fn.stats([a, b], cov=True), fn.stats(a, cov=True) + fn.stats(b, cov=True):
        assert s.names == ("u", "v")
        assert_allclose(s.cov(1), np.cov([[1, 2, 6], [10, 30, 50]]))


def test_components_of_a_table_and_back():
    t = fn.fit.whiten(name := saved(FRAME, "x.parquet"), method="pca")
    t.apply(name, "z.parquet")
    assert list(pd.read_parquet("z.parquet")) == ["k", "component_1", "component_2"]
    t.apply("z.parquet", "back.csv", inverse=True)
    assert_frame_equal(pd.read_csv("back.csv"), FRAME.astype({"a": float}))


@pytest.mark.parametrize("mark", ["-200", -200, "-2e2", np.int16(-200)])
@pytest.mark.parametrize("of", FORMATS)
def test_gap_marks_match_by_value_and_are_remembered(of, mark):
    frame = pd.DataFrame({"a": [1.0, -200.0, 3.0], "n": [-200, 0, 2]})
    s = fn.stats(fn.source(name := saved(frame, f"x.{of}"), missing=[mark]))
    assert s.update(frame).update(frame.to_numpy()).count().tolist() == [6, 6]
    fn.fit.standard(s).save(file := io.BytesIO())
    t = pickle.loads(pickle.dumps(fn.load(io.BytesIO(file.getvalue()))))
    t.apply(name, "y.parquet")
    assert pq.read_table("y.parquet").to_pydict() == {"a": [-1, None, 1], "n": [None, -1, 1]}
    x = frame.to_numpy().copy()
    for result in t(frame), t(x), t(x), t(x, out=x), x:
        assert_array_equal(result, [[-1, np.nan], [np.nan, -1], [1, 1]])
    assert t.inverse([-200.0, 0.0])[0] == -198


def test_text_marks_are_remembered_and_float32_marks_match():
    t = fn.fit.minmax(fn.source(write("a\n1\n?\n3\n"), missing="?"))
    t.apply("x.csv", "y.parquet")
    assert pq.read_table("y.parquet")["a"].to_pylist() == [0, None, 1]
    saved({"a": np.array([1, -999.9], "f4"), "b": [-999.9, 2]}, "x.parquet")
    assert fn.stats(fn.source("x.parquet", missing=-999.9)).min().tolist() == [1, 2]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 11, 2), pd.Index([9, 4, 7], name="id"), pd.Index([3, 1, 2])]
)
def test_parquet_keeps_index_types_and_metadata(index):
    columns = {
        "n": pd.array([1, None, 3], "Int32"),
        "plain": [1, 2, 4],
        "arrow": pd.array([1, None, 2], "int64[pyarrow]"),
        "kind": pd.Categorical(list("xyx"), ordered=True),
        "when": pd.date_range("2020", periods=3, tz="Europe/Oslo"),
        "id64": [2**62 + 1, 2**62 + 2, 5],
    }
    frame = pd.DataFrame(columns, index)
    table = pa.Table.from_pandas(frame)
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | {"by": "me"}), "x.parquet")
    (t := fn.fit.minmax("x.parquet")).apply("x.parquet", "y.parquet")
    assert t.names == fn.fit.minmax(frame).names == ("n", "plain", "arrow")
    assert_frame_equal(pd.read_parquet("y.parquet"), t(frame), check_index_type=True)
    assert pq.read_schema("y.parquet").metadata[b"by"] == b"me"


def test_joined_columns_get_a_type_that_holds_both():
    t = fn.fit.minmax(pd.DataFrame({"a": [0, 1]}))

    def join(first, second):
        for name, column in ("1.parquet", first), ("2.parquet", second):
            pq.write_table(
                pa.table({"a": column if isinstance(column, np.ndarray) else [1], "o": column}),
                name,
            )
        t.apply("?.parquet", "out.arrow", overwrite=True)
        return pa.ipc.open_file("out.arrow").read_all().to_pydict()

    both = [0.5, 1e300]
    assert join(np.array([0.5], "f4"), np.array([1e300])) == {"a": both, "o": both}
    assert join([None], ["x"])["o"] == [None, "x"]
    assert join(*(pa.array([k]).dictionary_encode() for k in "xy"))["o"] == ["x", "y"]
    day, moment = datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)
    for pair in ([day], [moment]), ([2**60 + 1], [0.5]), ([Decimal("0.1")], [0.5]), ([1], ["x"]):
        with pytest.raises(ValueError, match="column 'o'"):
            join(*pair)
    with pytest.raises(ValueError, match=r"only some have the columns \['k', 'o'\]"):
        t.apply(["1.parquet", write("a,k\n1,x\n")], "out.csv")


def test_csv_to_parquet_keeps_numbers_where_nothing_is_lost():
    early = "1,7,7,7,7,7,7,7,0.1,\n" * 300
    late = f"0,NA,1.50,{2**64 - 1},007,x,+49,0.12345678901234567891,0.30000000000000004,\n"
    write(f"a,n,f,u,zero,word,phone,long,repr,empty\n{early}{late}")
    fn.fit.minmax("x.csv", columns="a").apply("x.csv", "y.parquet")
    last = list(pq.read_table("y.parquet").to_pylist()[-1].values())
    assert last == [0, None, 1.5, 2**64 - 1, *late.split(",")[4:8], 0.1 + 0.2, None]
    assert pq.read_schema("y.parquet").field("n").type == pa.int64()


def test_json_lines_keep_their_text_and_late_keys():
    rows = [
        {"a": 0, "at": "2020-01-01T00:00:00Z", "n": {"d": ["2020-01-01"]}, "id": 2**64 - 1}
    ] * 99
    rows.append({"a": 0.5, "late": 3})
    write("".join(f"{json.dumps(row)}\n" for row in rows), "x.jsonl")
    assert fn.stats("x.jsonl").names == ("a", "late")
    fn.fit.minmax("x.jsonl", columns="a").apply("x.jsonl", "y.jsonl")
    first, *_, last = map(json.loads, Path("y.jsonl").read_text().splitlines())
    assert (first, last["a"], last["late"]) == (rows[0] | {"late": None}, 1, 3)
    with pytest.raises(ValueError, match="line 2 is not one JSON object"):
        fn.stats(write('{"a": 1}\n{"a": \n', "x.jsonl"))
    with pytest.raises(ValueError, match="key 'a' changed from number to string"):
        fn.stats(write('{"a": 1}\n{"a": "x"}\n', "x.jsonl"))


@pytest.fixture
def dataset():
    frame = FRAME.assign(site=np.repeat(["a b/c", "d"], 300), year=[2, 10] * 300)
    frame.to_parquet("table.parquet", partition_cols=["site", "year"], index=False)
    Path("table.parquet/_SUCCESS").touch()
    return frame.sort_values(["site", "year"], kind="stable", ignore_index=True)


@pytest.mark.parametrize("source", ["table.parquet", "table.parquet/**/*.parquet"])
def test_partitions_are_kept(dataset, source):
    t = fn.fit.standard(source)
    assert t.names == ("a", "b")
    assert fn.stats(source, columns=["year", "a"]).mean()[0] == 6
    t.apply(source, "one.parquet")
    assert_frame_equal(pd.read_parquet("one.parquet"), t(dataset))
    t.apply(source, "mirror")
    t.apply(source, "mirror", overwrite=True)
    assert_frame_equal(pd.read_parquet("mirror"), t(pd.read_parquet("table.parquet")))


def test_a_folder_of_results_is_complete_or_absent(dataset):
    t = fn.fit.standard("table.parquet")
    for destination, message in [
        ("table.parquet/new.parquet", "is also the source"),
        (Path(saved(FRAME, "full/mine.csv")).parent, "holds mine.csv, which would be lost"),
    ]:
        with pytest.raises(ValueError, match=message):
            t.apply("table.parquet", destination, overwrite=True)
    os.truncate(max(Path("table.parquet").rglob("*.parquet")), 50)
    with pytest.raises(ValueError, match="truncated"):
        t.apply("table.parquet", "mirror")
    assert sorted(os.listdir()) == ["full", "table.parquet"]
    Path("table.parquet/_delta_log").mkdir()
    with pytest.raises(ValueError, match="a table of Delta"):
        fn.stats("table.parquet")


def test_parts_are_joined_in_natural_order():
    for i in 10, 2, 1:
        saved({"a": [i]}, f"parts/part.{i}.parquet")
    for source in "parts", "parts/*":
        fn.fit.maxabs(source).apply(source, "y.csv", overwrite=True)
        assert pd.read_csv("y.csv")["a"].tolist() == [0.1, 0.2, 1]


@pytest.mark.parametrize("of", ["parquet", "arrow", "jsonl"])
def test_lists(of):
    name = saved({"state": [[0.0, 2.0], None, [4.0, 6.0]] * 99, "t": [0, 1, 2] * 99}, f"x.{of}")
    assert fn.stats(name).names == ("t",)
    t = fn.fit.minmax(name, columns=["state"])
    t.apply(name, "y.parquet")
    assert pq.read_table("y.parquet")["state"].to_pylist() == [[0, 0], None, [1, 1]] * 99
    with pytest.raises(ValueError, match=r"column 'state' holds .*, which CSV cannot"):
        t.apply(name, "y.csv")


@pytest.mark.parametrize("option", [{"delimiter": ";"}, {"skip": 1}, {"dataset": "x"}])
def test_an_option_that_a_format_cannot_honour_is_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}= is for"):
        fn.source(saved(FRAME, "x.parquet"), **option)
