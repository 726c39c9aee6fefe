"""What a table's model holds, and what is refused when it is opened."""

import json

import numpy as np
import pandas as pd
import pytest

import disco
from disco.errors import InputError
from disco.tabular.model.seen import SeenRows
from disco.training.batches import as_batch

RNG = np.random.default_rng(0)
X = pd.DataFrame({"income": RNG.lognormal(10, 1, 60), "debt": RNG.normal(500, 100, 60)})
Y = np.log(X.income) + RNG.normal(size=60)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "m.disco"
    disco.DiscoRegressor(max_steps=10, hidden_size=8, random_state=0).fit(X, Y).save(path)
    return dict(np.load(path))


def test_no_rows_input_or_target_is_stored_even_in_a_leaf(arrays):
    stored = np.concatenate([part.ravel() for part in arrays.values() if part.dtype.kind == "f"])
    centre, scale = (arrays[f"numeric.base.{name}"] for name in ("centre", "scale"))
    stored = np.append(stored, centre + scale * arrays["numeric.base.values"])

    def leaked(values):
        return {value for value in values if np.isclose(stored, value, rtol=1e-8).any()}

    assert not leaked(X.to_numpy().ravel())
    assert leaked(Y) <= {Y.min(), Y.max(), *np.sort(Y)[29:31]}


def test_the_count_of_seen_rows_knows_no_target_and_allows_for_common_inputs():
    def table(rows, values):
        arrays = {"numbers": RNG.integers(values, size=(rows, 2)), "target": RNG.random((rows, 1))}
        return as_batch(arrays | {"categories": np.zeros((rows, 0))})

    for values in (3, 30, 10**4):
        seen = SeenRows.from_rows(known := table(500, values))
        assert (seen.share(known), seen.share(table(500, values))) == (1, 0)
    assert SeenRows.from_rows(known | {"target": 1 - known["target"]}).bits.equal(seen.bits)
    assert seen.share({name: part[:50] for name, part in known.items()}) == 1


def test_a_set_of_labels_that_few_rows_have_is_not_stored():
    y = np.array([[0, 0, 1]] * 30 + [[1, 0, 0]] * 28 + [[1, 1, 1]] * 2)
    model = disco.DiscoClassifier(max_steps=5, hidden_size=8).fit(X, y)
    assert model.network_.label_sets.codes.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_missing_input_is_filled_in_from_those_that_go_with_it():
    size = RNG.normal(size=400)
    x = pd.DataFrame({"size": size, "like": size + RNG.normal(0, 0.3, 400)})
    x["town"] = np.where(size + RNG.normal(0, 0.3, 400) > 0, "Bath", "Ely")
    y = 10 * size + 20 * (x.town == "Bath")
    model = disco.DiscoRegressor(max_steps=50, hidden_size=8, random_state=0).fit(x, y)
    new = pd.DataFrame({"size": [np.nan, 1, np.nan], "like": [1, 1, np.nan]})
    with pytest.warns(UserWarning, match="unknown"):
        samples = model.sample(new.assign(town=["Bath", None, None]), 500, random_state=0)[..., 0]
    assert np.median(samples[:2], axis=1) == pytest.approx([30, 30], abs=3)
    assert 2 < samples[0].std() < 8
    assert samples[2].std() == pytest.approx(y.std(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("steps", lambda steps: steps * 10**6),
        ("steps", np.negative),
        ("steps", np.ones_like),
        ("steps", lambda steps: steps[:-1]),
        ("steps", lambda steps: steps.astype(np.float64)),
        ("columns", lambda columns: columns + 2),
        ("columns", lambda columns: columns - 3000),
        ("values", lambda values: values * np.nan),
        ("roots", lambda roots: roots + 10**7),
        ("blend", lambda blend: blend[1:]),
        ("ridge.slopes", lambda slopes: slopes * np.nan),
    ],
)
def test_damaged_arrays_are_refused_on_loading(arrays, tmp_path, name, damage):
    key = f"numeric.base.{name}"
    np.savez(tmp_path / "m.npz", **arrays | {key: damage(arrays[key])})
    with pytest.raises(InputError, match="is damaged"):
        disco.load_model(tmp_path / "m.npz")


def test_columns_that_are_not_the_networks_are_refused_on_loading(arrays, tmp_path):
    about = json.loads(arrays["about"].item())
    about["columns"]["inputs"].pop()
    np.savez(tmp_path / "m.npz", **arrays | {"about": np.bytes_(json.dumps(about))})
    with pytest.raises(InputError, match="is damaged"):
        disco.load_model(tmp_path / "m.npz")
