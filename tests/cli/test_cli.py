"""The command line."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import fastnorm as fn
from fastnorm import cli
from tests import awkward
from tests.backends import has_gpu
from tests.sources.test_files import CSV, write


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_the_command_line(capsys):
    def run(line):
        cli.main(line.split())
        return capsys.readouterr().out

    write("x.csv", CSV)
    assert run("stats x.csv").splitlines()[2].split() == ["b", "2", "25", "15", "10", "40"]
    assert "Left out: id, note" in run("fit minmax x.csv -o t.npz --set to=-1,1 --set clip=true")
    assert "Passed through: id, note" in run("apply t.npz x.csv y.csv")
    found = json.loads(run("stats y.csv --json"))
    assert (found["names"], found["min"], found["count"]) == (["a", "b"], [-1, -1], [3, 2])
    run("apply t.npz y.csv z.csv --inverse")
    assert_allclose(fn.stats("z.csv").mean(), [4, 25])
    assert run(f"spectrum {write('x.npy', awkward.values((50, 4)))} -o s.png").startswith("Rank 4")
    assert Image.open("s.png").format == "PNG"
    with pytest.raises(
        SystemExit, match=r"^fastnorm: t.npz exists; pass --overwrite to replace it$"
    ):
        run("fit standard x.csv -o t.npz")
    with pytest.raises(SystemExit, match="has no option 'q'"):
        run("fit standard x.csv -o u.npz --set q=1")


def test_help_does_not_import_numba(python):
    script = """
        import atexit, sys
        from fastnorm import cli
        atexit.register(lambda: print("numba" in sys.modules))
        cli.main(["--help"])
    """
    assert python(script).endswith("spectrum.png\nFalse")
    assert [*cli._METHODS, "chain", "each"] == fn.fit.__all__


def test_demo(capsys):
    cli.main(["demo"])
    before, after = (line.split() for line in capsys.readouterr().out.split("\n") if "(Pa)" in line)
    assert [float(value) for value in before[2:4]] == pytest.approx([101_325, 9], rel=0.01)
    assert [float(value) for value in after[2:4]] == pytest.approx([0, 1], abs=0.01)


def test_info(capsys):
    cli.main(["info"])
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert rows["numpy"] == np.__version__
    assert rows["GPU"].startswith("none") != has_gpu()


@pytest.mark.parametrize("setting", ["center=no", "center=5.0", "scale=0"])
def test_a_flag_is_true_or_false(setting):
    with pytest.raises(SystemExit, match="must be True or False"):
        cli.main(["fit", "standard", write("x.csv", CSV), "-o", "t.npz", "--set", setting])


def test_quantiles_exclude_and_show(capsys):
    cli.main(["stats", write("x.csv", CSV), "--exclude", "b", "--quantiles", "0.5", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["names"], found["q0.5"]) == (["a"], [3])
    cli.main(["fit", "minmax", "x.csv", "-o", "t.npz", "--missing", "-200"])
    fn.stats("x.csv").save("s.npz")
    for name, row in ("t.npz", ["b", "10", "30"]), ("s.npz", ["b", "2", "25", "15", "10", "40"]):
        cli.main(["show", name])
        assert capsys.readouterr().out.splitlines()[-1].split() == row
    cli.main(["show", "t.npz", "--json"])
    assert json.loads(capsys.readouterr().out)["missing"] == ["-200"]


def test_standard_input_and_output(monkeypatch, capsysbinary):
    def piped(data, line):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        cli.main(line.split())
        return capsysbinary.readouterr().out

    Path("t.npz").write_bytes(piped(b"k,a\nx,0\ny,2\nz,4\n", "fit robust - -o -"))
    assert piped(b"k,a\nw,3\n", "apply t.npz - -") == b"k,a\nw,0.5\n"
    assert piped(b'{"a":3}', "apply t.npz - - --format jsonl") == b'{"a":0.5}\n'
    with pytest.raises(SystemExit, match="cannot read standard input: line 2 has 1 cell"):
        piped(b"k,a\n3\n", "apply t.npz - -")
    assert not capsysbinary.readouterr().out


@pytest.mark.parametrize("command", [["fit", "standard"], ["spectrum"]])
def test_the_output_is_never_the_source(command):
    with pytest.raises(SystemExit, match="is also the source"):
        cli.main([*command, write("v.csv", CSV), "-o", "v.csv", "--overwrite"])
    assert Path("v.csv").read_text() == CSV
