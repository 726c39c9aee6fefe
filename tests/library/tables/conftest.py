import pytest

from disco.tables.cells import Hints
from disco.tables.labelled import read_inputs, read_labelled


@pytest.fixture
def read(tmp_path):
    def read(content, targets=("price",), name="table.csv", **hints):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(tmp_path / name, targets, Hints(prefix="--", **hints))

    return read


@pytest.fixture
def read_new(tmp_path):
    """As `disco predict` reads a file, for a model of the table that `read` gave."""

    def read(table, content, **hints):
        (tmp_path / "new.csv").write_text(content)
        return read_inputs(tmp_path / "new.csv", table.columns, Hints(prefix="--", **hints))

    return read
