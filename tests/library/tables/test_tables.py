"""Tables as people save them."""

import os

import numpy as np
import pandas as pd
import pytest

from disco.errors import InputError
from disco.tables import limits
from disco.tables.cells import Hints
from disco.tables.columns import Columns, read_inputs, read_labelled

TABLE = pd.DataFrame(
    {
        "floor area": [1234.5 + 250 * row if row != 3 else np.nan for row in range(24)],
        "town": ["Łódź", "Bern, BE", "", "4 Oaks", "Oslo", "Oslo"] * 4,
        "lift": [True, False] * 12,
        "price": [-1.125 + row for row in range(24)],
    }
)
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def read(tmp_path):
    def read(content, targets=("price",), name="table.csv", **hints):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(tmp_path / name, targets, Hints(prefix="--", **hints))

    return read


def with_column(cells, sep=","):
    """A table with the input `a`, whose cells repeat."""
    return pd.DataFrame({"a": np.resize(cells, 24), "price": range(24)}).to_csv(
        index=False, sep=sep
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        "\ufeff" + GERMAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Flats, sold in 2024\n\n" + GERMAN,
        "price;;;\n;;;\n" + GERMAN,
        "sep=;\n" + GERMAN,
        CLEAN.replace("floor area,town,lift,price", " Floor_Area , TOWN,Lift,  Price "),
        CLEAN.replace("floor area", '"floor\narea"'),
        CLEAN.replace("True", "TRUE").replace("-1.125", "−1.125").replace("\n,", "\nN/A,"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("1484.5", "1.4845E+03"),
        GERMAN.replace("1234,5", "1.234,5").replace("1484,5", "1\u202f484,5"),
        TABLE.to_csv(sep="\t", quoting=1),
        TABLE.to_csv(index=False, sep="|"),
        TABLE.set_axis(np.arange(24) ** 2).to_parquet(),
        TABLE.astype({"floor area": "category", "town": "category"}).to_parquet(),
    ],
    ids=range(18),
)
def test_each_form_reads_as_the_clean_table(read, content):
    found = read(content, name="table.csv" if isinstance(content, str) else "table.parquet")
    area, town, lift = (found.inputs[name].tolist() for name in found.inputs)
    np.testing.assert_array_equal(area, TABLE["floor area"])
    assert (town, lift) == (TABLE["town"].tolist(), TABLE["lift"].tolist())
    assert found.targets.iloc[:, 0].tolist() == TABLE["price"].tolist()


@pytest.mark.parametrize(
    ("content", "message", "hints", "first"),
    [
        (
            with_column(["1,234", "5"]),
            "line 2, column 'a': '1,234'.*--decimal",
            {"decimal": ","},
            1.234,
        ),
        (with_column(["1.234"], ";"), "thousands separator.*--decimal", {"decimal": ","}, 1234),
        (with_column([3, "lost", "gone"]), None, {"missing": ["lost", "gone"]}, 3),
        (with_column([3, 4, "lost"]), "line 4.*'lost'.*--missing", {"missing": ["lost"]}, 3),
        (with_column([0] * 5 + ["a", "b", "c"]), "--categories", {"categories": ["A"]}, "0"),
        (with_column(["$5", "$6"]), r"'\$5' is not a number", {"categories": ["a"]}, "$5"),
        (with_column(["5%", "6 %"]), "'5%' is not a number", {"categories": ["a"]}, "5%"),
        (with_column(["1.2.2024"]), "--ignore", {"categories": ["a"]}, "1.2.2024"),
        (with_column(["-999.0", "1"]), None, {"missing": ["-999"]}, np.nan),
        (with_column(["18-25", "26-35"]), None, {}, "18-25"),
        (with_column(["-99,90", "1"], ";"), None, {"missing": ["-99,9"]}, np.nan),
        ("a,b,price\n" + '1.100,"1,1",2\n' * 24, "--decimal", {"categories": ["b"]}, 1.1),
        *(
            (with_column([cell]), "not a number", {"categories": ["a"]}, cell)
            for cell in ("US$5.5", "kr 5", "Jan 1, 2020", "2020-01")
        ),
        (with_column(["1.234"]), None, {}, 1.234),
    ],
    ids=range(17),
)
def test_what_is_unclear_names_the_option_that_settles_it(read, content, message, hints, first):
    if message:
        with pytest.raises(InputError, match=message):
            read(content)
    np.testing.assert_equal(read(content, **hints).inputs["a"].iloc[0], first)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("a,price\n", "no rows below its header"),
        (CLEAN.replace("price", "prize"), "no column 'price'. Did you mean 'prize'"),
        (GERMAN.replace("price", "y"), "It has 'floor area', 'town', 'lift', 'y'"),
        (CLEAN.replace("lift", "town"), "2 columns are called 'town'"),
        (CLEAN + "Source: the council\n", "line 26 has 1 cell.*header has 4"),
        (CLEAN.replace("1234.5", "1234,5"), "line 2 has 5 cell"),
        (CLEAN.replace("-1.125", '"-1.125'), "line 2 has a quotation mark"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (with_column(["1.5", "2.5", "3,5"]), "'3,5' is not a number with the decimal mark '.'"),
        (with_column(["1", "1e999"]), "line 3.*infinite"),
        (TABLE.assign(price="high").to_csv(), "target 'price' holds text"),
        (TABLE[:19].to_csv(), "19 row.* 20 are needed"),
        (TABLE[["price"]].to_csv(), "no column but the targets"),
        ("price" + ",a" * 2000 + "\n", "limit of 2,000 columns"),
    ],
    ids=range(15),
)
def test_a_faulty_table_is_named_with_its_fault(read, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(content)


def test_a_table_over_a_limit_is_refused_before_it_is_read(tmp_path, read, monkeypatch):
    (path := tmp_path / "big.csv").touch()
    os.truncate(path, limits.MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_labelled(path, ["price"], Hints())
    monkeypatch.setattr(limits, "MAX_CELLS", 95)
    with pytest.raises(InputError, match="limit of 95 cells"):
        read(TABLE.to_parquet(), name="table.parquet")


def test_rows_without_a_target_are_left_out_and_counted(read):
    found = read(TABLE.assign(price=TABLE.price.mask(TABLE.index < 2), same=1).to_csv())
    assert found.targets.index.tolist() == found.inputs.index.tolist() == list(range(4, 26))
    assert found.describe().splitlines() == [
        "Rows: 22, without 2 that lack a target",
        "Targets: 'price'",
        "Numbers: 'floor area', 'lift'",
        "Categories: 'town'",
        "Of no use, being constant or all different: 'same'",
    ]


@pytest.mark.parametrize(
    ("content", "numbers", "remarks"),
    [('a\n1,5\n""\n2\n', [1.5, np.nan, 2], 0), ("a,b\n1,u\n,\n2,v\n,\n", [1, 2], 1)],
)
def test_a_row_of_new_inputs_is_never_dropped_in_silence(tmp_path, content, numbers, remarks):
    (tmp_path / "new.csv").write_text(content)
    columns = Columns(["a"], {}, [])
    inputs = read_inputs(tmp_path / "new.csv", columns, Hints(prefix="--"))
    np.testing.assert_array_equal(inputs["a"], numbers)
    assert len(list(columns.remarks(inputs))) == remarks


def test_copies_of_a_row_stay_together_when_shuffled(read):
    table = read(pd.concat([TABLE] * 3).to_csv(index=False))
    prices = table.targets.to_numpy()[table.shuffled(seed=0)].reshape(24, 3)
    assert (prices == prices[:, :1]).all()
    assert sorted(prices[:, 0]) == TABLE.price.tolist() != prices[:, 0].tolist()


def test_new_rows_get_the_codes_of_the_old_whatever_their_format(read, tmp_path):
    columns = Columns.of(read(with_column([10, 10, 20]), categories=["a"]).inputs)
    pd.DataFrame({"A": [20, 10, 30, np.nan]}).to_parquet(tmp_path / "new.parquet")
    inputs = read_inputs(tmp_path / "new.parquet", columns, Hints(prefix="--"))
    assert columns.encode(inputs)["categories"][:, 0].tolist() == [2, 1, 0, 0]
    (remark,) = columns.remarks(inputs)
    assert remark.startswith("in 2 row(s), 'a' has a label that is unknown")
