import pytest


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr("fastnorm.sources.formats.tables.text.BLOCK_BYTES", 2**11)
    monkeypatch.setattr("fastnorm.sources.formats.tables.parquet.PART_BYTES", 2**10)
    monkeypatch.setattr("fastnorm.sources.formats.tables.parquet._PAGE_ROWS", 200)
    monkeypatch.chdir(tmp_path)
