"""Groups and time order, found without being told."""

import numpy as np
import pandas as pd
import pytest

from disco import DiscoRegressor
from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.table import read_frames
from disco.tabular.dependence import with_dependence

RNG, COUNT = np.random.default_rng(0), 360
A, B, NOISE = RNG.normal(size=(3, COUNT))
WHO = np.arange(COUNT) // 6
OWN, HEIGHT = RNG.normal(size=(2, 60))[:, WHO]
WORDS = np.array(["".join(letters) for letters in RNG.choice(list("klmnopqrstuvw"), (60, 7))])
DAYS = pd.date_range("2022-01-01", periods=COUNT)
WALK = RNG.normal(0, 0.2, COUNT).cumsum()
WALKS = RNG.normal(0, 0.6, (COUNT // 20, 20)).cumsum(0)
SHOPS = {"day": DAYS[np.arange(COUNT) // 20], "shop_id": np.arange(COUNT) % 20}


def found(columns, effect, labels=False, **options):
    order = np.random.default_rng(1).permutation(COUNT)
    y = pd.DataFrame({"y": 3 * A + np.sin(2 * B) + 0.3 * NOISE + effect})
    x, y = pd.DataFrame({"a": A, "b": B, **columns}), (y > 0).astype("category") if labels else y
    rows = read_frames(x.iloc[order], y.iloc[order], ReadOptions(**options), {})
    return with_dependence(rows, ReadOptions(**options))


@pytest.mark.parametrize(
    ("columns", "effect", "roles"),
    [
        ({"PatientID": WHO}, OWN, ["group"]),
        ({"mouse": np.where(WHO % 20, WHO, np.nan)}, OWN, ["group"]),
        ({"ref": [f"K{who:03}" for who in WHO]}, OWN, ["group"]),
        ({"owner": WORDS[WHO], "height": HEIGHT}, OWN, ["group"]),
        (
            {"uuid": [f"f{who}" for who in np.arange(COUNT) // 2]},
            A[::2].repeat(2)[::-1],
            ["group"],
        ),
        ({"id": WHO, "visit": DAYS}, OWN, ["group"]),
        ({"q": WHO, "height": HEIGHT}, OWN, ["group"]),
        ({"sold": DAYS}, WALK, ["time"]),
        ({"created_at": 1.7e9 + 1000 * np.arange(COUNT)}, WALK, ["time"]),
        ({"engine": 100 * (WHO % 20)}, 3 * np.sin(WHO % 20 / 4), []),
        ({"grade": [f"{'ABCD'[who % 4]}{who % 5}" for who in WHO]}, WHO % 4, []),
        ({"year": 1950 + WHO}, WHO / 10, []),
        ({"week": np.arange(COUNT) // 4}, WALK, ["time"]),
        (SHOPS, (WALKS - WALKS.mean(1, keepdims=True)).ravel(), ["time"]),
        ({"id": WHO, "visit": DAYS}, OWN + 3 * WALK, ["group", "time"]),
        ({"id": WHO, "visit": DAYS}, 0, []),
        ({"sold": DAYS}, 2.0 * (DAYS.day_of_week > 4), []),
        ({"town": WORDS[WHO]}, OWN, []),
        ({"shop_id": WHO % 6}, WHO % 6, []),
        ({"date of birth": DAYS}, WALK, []),
        (SHOPS, OWN[::6][SHOPS["shop_id"]], []),
    ],
)
def test_a_column_governs_the_splits_if_errors_go_together_along_it(columns, effect, roles):
    rows = found(columns, effect)
    assert list(rows.roles) == roles
    assert sum("of their errors" in note for note in rows.notes) == len(roles)
    if "group" in roles:
        assert next(iter(columns)) not in rows.columns.inputs


def test_labels_show_their_groups_too():
    assert list(found({"id": WHO}, 4 * OWN, labels=True).roles) == ["group"]


@pytest.mark.parametrize("options", [{"keep": ["id"]}, {"independent": True}])
def test_the_user_overrules_it(options):
    rows = found({"id": WHO}, OWN, **options)
    assert (rows.roles, rows.columns.inputs) == ({}, ["a", "b", "id"])


@pytest.mark.parametrize(("name", "column", "effect"), [("id", WHO, OWN), ("day", DAYS, WALK)])
def test_an_estimator_says_what_it_found_and_takes_the_same_columns_later(name, column, effect):
    x, y = pd.DataFrame({"a": A, name: column}), A + effect + 0.3 * NOISE
    model = DiscoRegressor(max_steps=10, hidden_size=8, random_state=0)
    with pytest.warns(UserWarning, match=f"'{name}' share .* of their errors"):
        model.fit(x, y)
    assert (model.feature_names_in_.tolist(), model.in_time_) == (list(x), name == "day")
    reversed_column = x.assign(**{name: column[::-1]})
    assert np.array_equal(model.predict(x), model.predict(reversed_column)) == (name == "id")


def test_windows_of_a_series_are_in_time_but_a_sorted_table_or_a_grid_is_not():
    def roles(x, y):
        rows = read_frames(
            pd.DataFrame(x).add_prefix("x"), pd.DataFrame({"y": y}), ReadOptions(), {}
        )
        return list(with_dependence(rows, ReadOptions()).roles)

    windows = np.lib.stride_tricks.sliding_window_view(WALK, 16)
    assert roles(windows[:, :8], windows[:, -1]) == ["time"]
    changes = windows - windows[:, 7:8]
    assert roles(changes[:, :8], changes[:, -1]) == ["time"]
    sizes = np.column_stack([A + B / 20, A + NOISE / 20])
    assert roles(sizes[A.argsort()], np.sort(A) ** 3) == []
    rare = RNG.exponential(size=(COUNT, 4)) * (RNG.random((COUNT, 4)) < 0.02)
    assert roles(rare.tolist(), WALK) == []
    grid = np.indices((6, 10, 6)).reshape(3, -1).T
    assert roles(grid, OWN + 0.1 * NOISE) == []


def test_a_number_that_the_rows_follow_is_a_time_if_its_name_says_so():
    for name, roles in (("fiscal_year", ["time"]), ("size", [])):
        x, y = pd.DataFrame({"a": A, name: 2000 + WHO // 3}), pd.DataFrame({"y": A + WALK})
        assert (
            list(with_dependence(read_frames(x, y, ReadOptions(), {}), ReadOptions()).roles)
            == roles
        )
