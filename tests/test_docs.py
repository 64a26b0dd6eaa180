"""The examples in the manual and in docstrings run."""

import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "fastnorm").rglob("*.py"))


def containing(text, paths):
    return [
        pytest.param(path, id=path.relative_to(ROOT).as_posix())
        for path in paths
        if text in path.read_text("utf-8")
    ]


@pytest.mark.parametrize("page", containing("```python", PAGES))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")))
    for optional in re.findall(r"(?m)^(?:import|from) (torch\w*|\w*onnx\w*)", code):
        pytest.importorskip(optional)
    exec(code, {})


@pytest.mark.parametrize("source", containing(">>>", SOURCES))
def test_docstrings(source):
    module = importlib.import_module(
        ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    )
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example(script, tmp_path):
    """Each checks its own result, or draws a picture."""
    source, picture = script.read_text("utf-8"), tmp_path / "picture.png"
    if "import torch" in source:
        pytest.importorskip("torch")
    done = subprocess.run([sys.executable, script, picture], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert picture.stat().st_size > 10_000 if "savefig" in source else "assert " in source


def test_the_api_reference_is_current():
    made = runpy.run_path(ROOT / "docs/make_api.py")
    assert made["PAGE"].read_text("utf-8") == made["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
