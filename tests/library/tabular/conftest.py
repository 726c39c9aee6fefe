import pytest

from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.table import read_inputs, read_table


@pytest.fixture
def read(tmp_path):
    def read(content, targets=("price",), name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, targets, ReadOptions(prefix="--", **options))

    return read


@pytest.fixture
def read_new(tmp_path):
    """As `disco predict` reads a file, for a model of the table that `read` gave."""

    def read(table, content, **options):
        (tmp_path / "new.csv").write_text(content)
        return read_inputs(
            tmp_path / "new.csv", table.columns, ReadOptions(prefix="--", **options)
        )[0]

    return read
