"""Columns as people keep them: dates, amounts, labels, identifiers and codes."""

import io

import numpy as np
import pandas as pd
import pytest

import disco
from disco.errors import InputError
from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.columns import Columns
from support.tables import with_column

MOMENTS = pd.date_range("2021-01-09 07:05", periods=24, freq="431h")
DAYS = MOMENTS.normalize()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y"),
        *("%d/%m/%y", "%d-%b-%y", "%-d %B %Y", "%b %-d, %Y", "%A, %B %-dth, %Y"),
        *("%Y%m%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+01:00"),
        *("%m/%d/%Y %-I:%M %p", "%d.%m.%Y, %H.%M.%S", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_each_spelling_of_a_date_is_that_date(read, form):
    found = read(with_column(MOMENTS.strftime(form), name="Sale date")).inputs["Sale date"]
    assert found.tolist() == (MOMENTS if "%M" in form else DAYS).tolist()


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b %Y"])
def test_months_have_the_cycle_of_the_year_alone(read, form):
    months = pd.date_range("2020-01", periods=24, freq="MS")
    found = read(with_column(months.strftime(form)))
    assert (found.inputs["a"].tolist(), found.columns.cycles) == (months.tolist(), {"a": ["year"]})


@pytest.mark.parametrize("form", ["%H:%M", "%H.%M.%S", "%-I:%M %p"])
def test_a_time_of_day_lies_on_a_circle(read, form):
    found = read(with_column(MOMENTS.strftime(form)))
    seconds, cos, sin = found.columns.encode(found.inputs)["numbers"].T
    np.testing.assert_array_equal(seconds, 3600 * MOMENTS.hour + 300)
    np.testing.assert_allclose(cos + 1j * sin, np.exp(2j * np.pi * seconds / 86400))


def test_new_rows_follow_the_order_and_the_decimal_mark_that_training_showed(read, read_new):
    table = read(
        "a;b;price\n"
        + "".join(f"{n}/02/2024;1.{n}00,5;{n}\n" for n in [*range(1, 10)] * 3)
        + "28/02/2024;1,5;1\n"
    )
    new = read_new(table, "a;b\n03/04/2024;2.000\n")
    assert new.iloc[0].tolist() == [pd.Timestamp(2024, 4, 3), 2000]
    assert read_new(table, "a,b\n2024-04-03,2.000\n").iloc[0].tolist() == [
        pd.Timestamp(2024, 4, 3),
        2,
    ]


@pytest.mark.parametrize(
    ("cells", "unit", "values"),
    [
        (["$1,200.50", "-$3", "($4.25)", "$ -", "6"], "$", [1200.5, -3, -4.25, 0, 6]),
        (["$1,200", "$300"], "$", [1200, 300]),
        (["1.200,50 €", "−3 €"], "€", [1200.5, -3]),
        (["CHF 1'200.50", "CHF -3"], "chf", [1200.5, -3]),
        (["5%", "6.5 %", "0"], "%", [5, 6.5, 0]),
        (["12 kg", "13.5KG"], "kg", [12, 13.5]),
        (["1 year", "2 years"], "year", [1, 2]),
        (["54 m²", "7m²"], "m²", [54, 7]),
    ],
)
def test_amounts_in_one_unit_are_numbers(read, read_new, cells, unit, values):
    table = read(with_column(cells))
    assert (table.columns.units, table.inputs["a"].tolist()[: len(cells)]) == ({"a": unit}, values)
    assert read_new(table, "a,b\n7,x\n")["a"].tolist() == [7]
    with pytest.raises(InputError, match="line 2, column 'a': '7 lb' is not a number in"):
        read_new(table, "a,b\n7 lb,x\n")


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "7", "10+"],
        ["1. Single", "2. Married"],
        ["< 0 DM", "1 - 200 DM"],
        ["1.2.10", "1.3.0"],
        ["12A", "12A", "12B"],
    ],
)
def test_labels_may_start_with_a_digit(read, cells):
    assert read(with_column(cells)).inputs["a"].tolist()[: len(cells)] == cells


def test_labels_match_whatever_their_case_but_not_in_an_earlier_model(read, read_new):
    table = read(with_column(["New York", "NEW  YORK", "new york", "Ely"]))
    assert table.columns.labels == {"a": ["new york", "ely"]}
    assert "differ only in case or spaces are one" in table.notes[0]
    new = read_new(table, "a,b\nELY,1\nNew york,1\n")
    assert table.columns.encode(new)["categories"][:, 0].tolist() == [2, 1]
    earlier = Columns(["a"], {"a": ["ELY", "New York"]}, [])
    new, _ = earlier.read(new, ReadOptions())
    assert earlier.encode(new)["categories"][:, 0].tolist() == [1, 0]


def test_a_word_among_numbers_is_never_passed_over_in_silence(read, read_new):
    table = read(with_column([*range(39), "lost"], rows=40))
    assert table.notes == ["line 41, column 'a': 'lost' is not a number. It counts as missing"]
    np.testing.assert_array_equal(read_new(table, "a,b\nlost,1\n2,1\n")["a"], [np.nan, 2])
    (note,) = read(with_column([4, 6, 8, 4, 6, "rotary"])).notes
    assert note.endswith("'rotary' is not a number, so the whole column is read as labels")
    with pytest.raises(InputError, match="line 26, column 'price': 'ask' is not a number"):
        read(with_column([1]) + "1,ask\n")


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("Unnamed: 0", range(24), "a count of the rows"),
        ("Order", range(1, 25), "a count of the rows"),
        ("CustomerID", 7 * np.arange(24), "an identifier"),
        ("PID", 526301100 + 7 * np.arange(24), "an identifier"),
        ("name", [f"Flat {n}b" for n in range(24)], "an identifier or free text"),
        ("Comments", [f"Needs a new {part}." for part in "abcdef"], "free text"),
        ("cycle_number", range(24), None),
        ("X", range(1, 25), "a count of the rows"),
        ("order_id", [*range(500, 523), "C536"], "an identifier"),
        ("paid", 70 * np.arange(24), None),
        ("shop_id", [1, 2, 3], None),
    ],
)
def test_what_identifies_a_row_is_left_out_unless_it_is_kept(read, read_new, name, cells, why):
    content = pd.DataFrame({name: np.resize(cells, 24), "a": [1, 2] * 12, "price": 1}).to_csv(
        index=False
    )
    table = read(content)
    assert (name in table.inputs) == (not why)
    if why:
        assert table.notes[0].startswith(f"{name!r} is left out: it is {why}")
        assert list(read_new(table, "a,b\n1,2\n")) == ["a"]
        assert name in read(content, keep=[name]).inputs


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([-999, *range(10**5, 10**6, 10**5)], [-999]),
        ([-9999, -999.9, *range(-30, 40, 9)], [-9999, -999.9]),
        ([-99, 0, 1], [-99]),
        ([9999, *range(7)], [9999]),
        ([999, 998, 1, 2, 3, 4], [999, 998]),
        ([5, 9, 12, 19, 25, 99], []),
        ([-999, *range(-3000, 3000, 700)], []),
        ([0, *range(1000, 1009)], []),
        ([99_999, *range(0, 42_000, 6000)], []),  # Capped
        ([999, 0], []),
        ([-100, *range(5, 600, 99)], []),  # A lost stake
        (range(-1, 7), []),
        (range(92, 100), []),
    ],
)
def test_a_code_far_from_the_other_values_is_missing_unless_it_is_kept(read, cells, codes):
    given = np.resize(np.array(cells, float), 36)
    table = read(content := with_column(cells, rows=36))
    np.testing.assert_array_equal(table.inputs["a"], np.where(np.isin(given, codes), np.nan, given))
    assert sum("counts as missing" in note for note in table.notes) == len(codes)
    np.testing.assert_array_equal(read(content, keep=["a"]).inputs["a"], given)
    assert read(content, ["a"]).dropped == np.isin(given, codes).sum()


def test_a_lost_stake_stays_in_a_target_unless_other_columns_show_it_to_be_a_code(read):
    returns = with_column([-1, 0.2, 0.4, 0.7, 0.9], rows=40)
    table = read(returns, ["a"])
    assert (table.dropped, len(table.notes)) == (0, 1)
    assert read(returns).inputs["a"].isna().sum() == 8
    shared = pd.read_csv(io.StringIO(returns)).assign(b=lambda t: t.a, c=lambda t: t.a)
    assert read(shared.to_csv(index=False), ["a"]).dropped == 8


def test_a_code_is_missing_in_new_rows_although_training_had_none(read):
    table = read(with_column(range(20, 120, 9)))
    cells = pd.DataFrame({"a": ["-9999", "99", "-5", "9999.0"]})
    new, notes = table.columns.read(cells, ReadOptions())
    np.testing.assert_array_equal(new["a"], [np.nan, 99, -5, np.nan])
    assert [note.split()[0] for note in notes] == ["-9999", "9999"]
    single, _ = table.columns.read(pd.DataFrame({"a": np.float32([-999.9])}), ReadOptions())
    assert single["a"].isna().all()


def test_in_python_a_code_among_the_targets_is_neither_learnt_nor_scored():
    x = np.linspace(1, 2, 100)[:, None]
    y = np.where(np.arange(100) % 5, 10 * x[:, 0], -999)
    with pytest.warns(UserWarning, match=r"-999 lies far|20 row"):
        model = disco.DiscoRegressor(max_steps=25, hidden_size=8, random_state=0).fit(x, y)
    assert model.sample(x, 20).min() > 5
    assert disco.scoring.energy_scorer(model, x, y) > -1
    assert len(model.calibrate(x, y).calibration_) == 80
    assert model.set_params(keep=["y"]).fit(x, y).sample(x, 20).min() < -100


def test_a_data_frame_is_read_as_its_file_and_a_saved_model_knows_the_weekend(tmp_path):
    days = pd.Series(pd.date_range("2021-01-01", periods=400))
    frame = pd.DataFrame({"id": range(400), "day": days.dt.strftime("%d/%m/%Y"), "ad": "$5"})
    visits = np.where(days.dt.day_of_week > 4, 180, 100) + np.random.default_rng(0).normal(
        0, 3, 400
    )
    with pytest.warns(UserWarning, match="'id' is left out"):
        model = disco.DiscoRegressor(max_steps=50, random_state=0).fit(frame, visits)
    assert model.feature_names_in_.tolist() == list(frame)
    model.save(tmp_path / "m.disco")
    model = disco.load_model(tmp_path / "m.disco")
    found = model.predict(pd.DataFrame({"day": ["12/02/2022", "08/02/2022"], "ad": 5}))
    np.testing.assert_allclose(found, [180, 100], atol=6)
    typed = pd.to_datetime(["2022-02-12", "2022-02-08"]).tz_localize("Asia/Tokyo")
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"day": typed, "ad": "$5"})), found)


@pytest.mark.parametrize(
    ("name", "target", "said"),
    [
        (
            "air-quality",
            "T",
            ["Rows: 8,991,", "-200 lies far", "2004-03-10 to 2005-04-04", "day: 'Time'"],
        ),
        ("ames", "SalePrice", ["Rows: 2,930\n", "'Order' is left out", "'PID' is left out"]),
        ("cars93", "Price", ["'rownames' is left out", "'Model' is left out", "'rotary'"]),
        ("credit", "amount", ["Categories: 'checking_balance'"]),
        ("penguins", "Body Mass (g)", ["Dates: 'Date Egg'", "'Individual ID' is left out"]),
        ("taxis", "tip", ["Dates: 'pickup'", "the cycle of the week, the cycle of the day"]),
        ("wage", "wage", ["'rownames' is left out", "Categories: 'maritl'"]),
    ],
)
def test_public_tables_are_read_as_their_owners_saved_them(
    disco_data, read, read_new, name, target, said
):
    content = (disco_data / f"as-saved/{name}.csv").read_text()
    table = read(content, [target])
    assert [text for text in said if text not in table.describe()] == []
    again = read_new(table, content).loc[table.inputs.index]
    np.testing.assert_equal(table.columns.encode(again), table.columns.encode(table.inputs))


def test_a_short_year_is_never_taken_for_the_day_in_silence(read, read_new):
    ends = with_column(pd.date_range("2010-01", periods=24, freq="6ME").strftime("%d/%m/%y"))
    with pytest.raises(InputError, match="dmy or ymd, use --dates"):
        read(ends)
    new = read_new(read(ends, dates="dmy"), "a,b\n15/01/24,1\n15/02/25,1\n")
    assert new["a"].dt.year.tolist() == [2024, 2025]
    assert read(with_column(["02.01.2015"]), dates="mdy").inputs["a"].iloc[0].month == 2


def test_amounts_that_could_be_misread_are_refused(read, read_new):
    with pytest.raises(InputError, match="thousands separator"):
        read(with_column(["€180", "€30.510"]))
    shares = read(with_column(["25%", "0.5%"]))
    for cell in ("0.25", ".25", "5e-2", "-0,5"):
        with pytest.raises(InputError, match="may be a fraction"):
            read_new(shares, f"a;b\n{cell};1\n")
    with pytest.raises(InputError, match="may be a fraction"):
        shares.columns.read(pd.DataFrame({"a": [0.05]}), ReadOptions())
    assert read_new(shares, "a,b\n0.5%,1\n")["a"].tolist() == [0.5]


@pytest.mark.parametrize(
    "form", ["${}.50/hr", "{} per week", "1{}/80", "~{}", "{}Jan2023", "Q1 19{}"]
)
def test_amounts_in_another_spelling_are_refused_rather_than_lost(read, form):
    content = with_column([form.format(n) for n in range(10, 34)], rows=30)
    with pytest.raises(InputError, match=r"line 2, column 'a'.* is not a number"):
        read(content)
    assert "a" in read(content, categories=["a"]).inputs


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a", "P-00{}"),
        ("a", "#{}"),
        ("Phone", "555-01{}"),
        ("a", "{}-99"),
        ("address", "{} Elm St"),
    ],
)
def test_identifiers_and_recurring_bands_are_not_taken_for_such_amounts(read, name, form):
    assert (
        name
        in read(with_column([form.format(n) for n in range(10, 34)], rows=72, name=name)).inputs
    )


def test_short_years_on_both_sides_of_1969_are_refused(read):
    with pytest.raises(InputError, match="'15-Mar-60' does not show its century"):
        read(with_column([f"15-Mar-{year}" for year in range(60, 84)]))
    years = (
        read(with_column([f"15-Mar-{year % 100:02}" for year in range(90, 114)]))
        .inputs["a"]
        .dt.year
    )
    assert years.tolist() == list(range(1990, 2014))


def test_declared_labels_keep_their_case(read):
    assert read(with_column(["AA", "Aa"]), categories=["a"]).columns.labels == {"a": ["AA", "Aa"]}
