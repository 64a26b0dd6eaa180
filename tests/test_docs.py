"""The examples in the manual and in docstrings run."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "fastnorm").rglob("*.py"))


def containing(text, paths):
    return [pytest.param(path, id=path.name) for path in paths if text in path.read_text("utf-8")]


@pytest.mark.parametrize("page", containing("```python", PAGES))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))), {})


@pytest.mark.parametrize("source", containing(">>>", SOURCES))
def test_docstrings(source):
    module = importlib.import_module(
        ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    )
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_draws_its_picture(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name, str(tmp_path / "picture.png")])
    runpy.run_path(script)
    assert (tmp_path / "picture.png").stat().st_size > 10_000
