"""Tables as people save them."""

import bz2
import gzip
import io
import lzma
import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import disco
from disco.errors import InputError
from disco.tabular.data import checks, files
from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.columns import Columns
from disco.tabular.data.table import read_inputs, read_table
from support.tables import with_column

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
    ("content", "message", "options", "first"),
    [
        (
            with_column(["1,234", "5"]),
            "line 2, column 'a': '1,234'.*--decimal",
            {"decimal": ","},
            1.234,
        ),
        (with_column(["1.234"], ";"), "thousands separator.*--decimal", {"decimal": ","}, 1234),
        (
            with_column([*range(22), "lost", "gone"]),
            "line 24.*--missing",
            {"missing": ["lost", "gone"]},
            0,
        ),
        (
            with_column([*range(23), "<5"]),
            "line 25.*'<5'.*--categories",
            {"categories": ["A"]},
            "0",
        ),
        (
            with_column(["1/2/2024", "3/4/2024"]),
            "which is the day.*dmy or mdy, use --dates",
            {"dates": "mdy"},
            pd.Timestamp(2024, 1, 2),
        ),
        (with_column(["-999.0", "1"]), None, {"missing": ["-999"]}, np.nan),
        (with_column(["18-25", "26-35"]), None, {}, "18-25"),
        (with_column(["-99,90", "1"], ";"), None, {"missing": ["-99,9"]}, np.nan),
        ("a,b,price\n" + '1.100,"1,1",2\n' * 24, "--decimal", {"categories": ["b"]}, 1.1),
        (with_column(["1.234"]), None, {}, 1.234),
    ],
    ids=range(10),
)
def test_what_is_unclear_names_the_option_that_settles_it(read, content, message, options, first):
    if message:
        with pytest.raises(InputError, match=message):
            read(content)
    np.testing.assert_equal(read(content, **options).inputs["a"].iloc[0], first)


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
        (CLEAN.encode("utf-16"), "not UTF-8.*--encoding"),
        (
            CLEAN.replace("Oslo,True", '"Oslo,True', 1).replace("Oslo,False", 'Oslo",False', 1),
            "line 6 opens a quotation mark that only line 7 closes",
        ),
        (TABLE.to_parquet(), "it is a Parquet file"),
        (CLEAN + TABLE.assign(more=1).to_csv(index=False), "lines 1 and 26 are both headers"),
        (TABLE.to_json(), "it is JSON"),
        (b"%PDF-1.7", "it is a PDF document"),
        (with_column(["1 kg", *(f"{n} g" for n in range(23))]), "'1 kg' is not a number in g"),
        (
            TABLE.assign(lift=[*range(23), "1O"], town=[*range(23), "2O"]).to_csv(),
            "2 columns cannot be read:\n.*'town'.*\n.*'lift'",
        ),
        (with_column(["1.5", "2.5", "3,5"]), "'3,5' is not a number with the decimal mark '.'"),
        (with_column(["1", "1e999"]), "line 3.*infinite"),
        (TABLE.assign(price="2024-01-31").to_csv(), "target 'price' holds dates"),
        (TABLE.assign(price=[f"item {'x' * at}" for at in TABLE.index]).to_csv(), "an identifier"),
        (TABLE[:19].to_csv(), "19 row.* 20 are needed"),
        (TABLE[["price"]].to_csv(), "no column but the targets"),
        ("price" + ",a" * 2000 + "\n", "limit of 2,000 columns"),
    ],
    ids=range(23),
)
def test_a_faulty_table_is_named_with_its_fault(read, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(content)


def test_a_table_over_a_limit_is_refused_before_it_is_read(tmp_path, read, monkeypatch):
    (path := tmp_path / "big.csv").touch()
    os.truncate(path, files.MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_table(path, ["price"], ReadOptions())
    monkeypatch.setattr(checks, "MAX_CELLS", 95)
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
        "Note: column 1 has no name, and is left out.",
    ]


@pytest.mark.parametrize(
    ("content", "numbers", "remarks"),
    [('a\n1,5\n""\n2\n', [1.5, np.nan, 2], 0), ("a,b\n1,u\n,\n2,v\n,\n", [1, 2], 1)],
)
def test_a_row_of_new_inputs_is_never_dropped_in_silence(tmp_path, content, numbers, remarks):
    (tmp_path / "new.csv").write_text(content)
    columns = Columns(["a"], {}, [])
    inputs, notes = read_inputs(tmp_path / "new.csv", columns, ReadOptions(prefix="--"))
    np.testing.assert_array_equal(inputs["a"], numbers)
    assert len(notes) == remarks


def test_copies_of_a_row_stay_together_when_shuffled(read):
    table = read(pd.concat([TABLE] * 3).to_csv(index=False))
    prices = table.targets.to_numpy()[table.split(0, [])[0]].reshape(24, 3)
    assert (prices == prices[:, :1]).all()
    assert sorted(prices[:, 0]) == TABLE.price.tolist() != prices[:, 0].tolist()


def test_new_rows_get_the_codes_of_the_old_whatever_their_format(read, tmp_path):
    columns = read(with_column([10, 10, 20]), categories=["a"]).columns
    pd.DataFrame({"A": [20, 10, 30, np.nan]}).to_parquet(tmp_path / "new.parquet")
    inputs, (remark,) = read_inputs(tmp_path / "new.parquet", columns, ReadOptions(prefix="--"))
    assert columns.encode(inputs)["categories"][:, 0].tolist() == [2, 1, 0, 0]
    assert remark.startswith("in 2 row(s), 'a' has a label that is unknown")


def workbook(**sheets):
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv.gz", gzip.compress(CLEAN.encode()), {}),
        ("t.csv.bz2", bz2.compress(GERMAN.encode()), {}),
        ("t.CSV.XZ", lzma.compress(CLEAN.encode("utf-8-sig")), {}),
        ("t.zip", zipped("t.csv", "__MACOSX/._t.csv"), {}),
        ("t.csv", CLEAN.encode("cp1250"), {"encoding": "windows-1250"}),
        ("t.xls", CLEAN, {}),
        ("t.txt", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("t.xlsx", workbook(About=pd.DataFrame({"a": [1]}), Flats=TABLE), {}),
        ("t.xlsx", workbook(Old=TABLE[::-1], New=TABLE), {"sheet": "New"}),
    ],
    ids=range(9),
)
def test_each_kind_of_file_reads_as_the_clean_table(read, name, content, options):
    found, clean = read(content, name=name, **options), read(CLEAN)
    assert found.describe() == clean.describe()
    np.testing.assert_equal(found.columns.encode(found.inputs), clean.columns.encode(clean.inputs))
    np.testing.assert_array_equal(found.targets, clean.targets)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.xlsx", workbook(A=TABLE, B=TABLE), {}, "'A', 'B' fit alike: pick one with --sheet"),
        ("t.xlsx", workbook(A=TABLE), {"sheet": "B"}, "no sheet 'B', only 'A'"),
        ("t.csv", workbook(A=TABLE), {}, "it is a workbook"),
        ("t.xls", "<html><table>", {}, "it is a web page"),
        ("t.csv", CLEAN, {"sheet": "A"}, "no workbook"),
        ("t.csv", CLEAN, {"encoding": "hex"}, "'hex' is no encoding"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-9], {}, "it is damaged"),
        ("t.zip", zipped("a.csv", "b.csv"), {}, "one CSV file alone, but holds 'a.csv', 'b.csv'"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_so_is_called_what_it_is(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, name=name, **options)


@pytest.mark.parametrize("label", ["Total", "Grand total:", "Average", ""])
def test_a_row_of_totals_is_left_out_with_its_line(read, label):
    found = read(f"{CLEAN}90000,{label},,{TABLE.price.sum()}\n")
    assert len(found.targets) == 24
    assert "Note: line 26 is left out" in found.describe()


def test_a_sum_is_found_above_a_mean_and_a_footnote_and_at_the_top(read):
    total = f",All,,{TABLE.price.sum()}\n"
    for content in (
        f"{CLEAN}{total},,,10\nSource: ERP 2024,,,\n",
        CLEAN.replace("\n", f"\n{total}", 1),
    ):
        assert read(content).targets.price.tolist() == TABLE.price.tolist()


def test_cells_of_several_lines_get_a_note(read):
    (note,) = read(CLEAN.replace("Bern, BE", "Bern,\nBE, CH")).notes
    assert note.startswith("4 row(s), the first on line 3, have a cell of several lines")


SALES = pd.DataFrame({"region": np.repeat(list("NESW"), 8), "staff": [3, 5, 8, 2] * 8})
SALES["price"] = np.random.default_rng(0).uniform(10, 90, 32).round(2)


@pytest.mark.parametrize(
    ("label", "how", "grand"),
    [
        ("{} Total", "sum", False),
        ("Total", "sum", True),
        ("", "sum", False),
        ("Subtotal", "max", False),
        ("All", "mean", False),
    ],
)
@pytest.mark.usefixtures("tiny_fits")
def test_subtotals_are_left_out_wherever_they_stand(read, label, how, grand):
    parts = []
    for region, rows in SALES.groupby("region", sort=False):
        total = {"region": label.format(region), "staff": 36, "price": rows.price.agg(how)}
        parts += [rows, pd.DataFrame([total])]
    if grand:
        parts.append(pd.DataFrame([{"region": "Total", "staff": 144, "price": SALES.price.sum()}]))
    ordered = pd.concat(parts)
    for table in (
        ordered,
        ordered.sample(frac=1, random_state=0) if "otal" in label else ordered[::-1],
    ):
        found = read(table.to_csv(index=False))
        assert sorted(found.targets.price) == sorted(SALES.price)
        assert "are subtotals, and are left out" in found.describe()
        model = disco.DiscoRegressor(max_steps=1, hidden_size=2)
        with pytest.warns(UserWarning, match="are subtotals"):
            model.fit(table[["region", "staff"]], table.price)
    assert len(read(table.to_csv(index=False), keep=["region"]).targets) == len(table)


def test_rows_with_a_gap_are_no_subtotals_because_their_counts_happen_to_add_up(read):
    table = SALES.assign(price=[3, 1, 1, 1] * 8).sort_values("price")
    table.loc[table.price == 3, "staff"] = None
    assert len(read(table.to_csv(index=False)).targets) == 32


@pytest.mark.parametrize("label", ["Total", "Subtotal gastrectomy", "All"])
def test_a_brand_or_an_operation_is_an_ordinary_label(read, label):
    found = read(SALES.replace({"N": label}).to_csv(index=False))
    assert (len(found.targets), found.notes) == (32, [])


@pytest.mark.parametrize(("name", "pack"), [("t.csv.gz", gzip), ("t.csv.xz", lzma)])
def test_a_file_that_unpacks_past_the_limit_is_refused_unparsed(read, monkeypatch, name, pack):
    monkeypatch.setattr(files, "MAX_CSV_BYTES", 10**5)
    with pytest.raises(InputError, match="over the limit"):  # And not for its second line.
        read(pack.compress(b"a,price\n1\n" + b"1,2\n" * 10**5), name=name)


def test_a_far_off_cell_matters_only_on_the_tables_own_sheet(read):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Notes=TABLE[["lift"]], Flats=TABLE)))
    book["Notes"]["XFD1048576"] = "x"
    book.save(content := io.BytesIO())
    assert read(content.getvalue(), name="t.xlsx").targets.equals(
        read(CLEAN).targets.set_axis(range(4, 28))
    )
    book["Flats"]["XFD1048576"] = "x"
    book.save(content := io.BytesIO())
    with pytest.raises(InputError, match=r"the sheet '\w+' is damaged, or has a far-off cell"):
        read(content.getvalue(), name="t.xlsx")


def test_a_second_programs_delimiters_make_neither_a_column_nor_a_row(read):
    found = read(GERMAN.replace("\n", ";,,\n") + ";;;;,,\n")
    assert found.describe() == read(GERMAN).describe()


def test_too_many_labels_are_refused_before_any_training(read, monkeypatch):
    monkeypatch.setattr(checks, "MAX_CODES", 4)
    with pytest.raises(InputError, match="limit of 4 labels in all of its columns"):
        read(CLEAN)
