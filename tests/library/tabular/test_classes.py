"""Targets that hold labels."""

import pytest

from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.table import read_table
from support.tables import with_column


def test_none_is_a_class_and_other_words_for_no_value_are_named(read):
    content = with_column(["None", "Mild", "Severe", "NA", ""], rows=50)
    table = read(content, ["a"])
    assert (table.classes, table.dropped) == ({"a": ["Mild", "None", "Severe"]}, 20)
    assert table.notes[0].startswith("in 'a', 10 row(s) say 'NA', which counts as missing")
    assert read(content, ["a"], missing=["None"]).classes == {"a": ["Mild", "Severe"]}


@pytest.mark.parametrize(("declared", "classes"), [([], ["a", "b"]), (["a"], ["A", "a", "b"])])
def test_only_declared_classes_keep_their_case(read, declared, classes):
    assert read(with_column(list("aaAb")), ["a"], categories=declared).classes == {"a": classes}


def test_new_rows_match_a_class_exactly_or_else_in_any_spelling_that_fits_just_one(read, tmp_path):
    columns = read(with_column(["aa", "AA", "Aa", "B", "NA"], rows=30), ["a"]).columns
    known = {"a": ["AA", "NA", "aa", "b"]}
    found = read_table(tmp_path / "table.csv", ["a"], ReadOptions(), {}, columns, known)
    assert found.target[:5, 0].tolist() == [2, 0, -1, 3, 1]
