import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import disco
from disco import DiscoClassifier, DiscoMixed
from disco.errors import InputError

BRIEF = {"max_steps": 25, "hidden_size": 8}


def draw(count, seed):
    """Each label is a fair coin. All agree where x is 1, and the last differs where it is 0."""
    x, coin = np.random.default_rng(seed).integers(2, size=(2, count))
    noise = np.random.default_rng(seed + 1).normal(size=count)
    return np.column_stack([x, noise]), np.column_stack([coin, coin, coin ^ (1 - x)])


@pytest.fixture(scope="module")
def model():
    return DiscoClassifier(random_state=0).fit(*draw(2000, 0))


@pytest.mark.usefixtures("tiny_fits")
@parametrize_with_checks([DiscoClassifier(max_steps=2, hidden_size=8)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_labels_that_differ_only_in_their_dependence_are_sampled_jointly(model):
    rows, truth = [[0, 0], [1, 0]], np.zeros((2, 8))
    truth[0, [0b001, 0b110]] = truth[1, [0b000, 0b111]] = 0.5
    samples = model.sample(rows, 10_000, random_state=0)
    apart = np.random.default_rng(0).random(samples.shape) < model.predict_proba(rows)[:, None]
    joint, independent = (
        abs([np.bincount(row @ [4, 2, 1], minlength=8) / 10_000 for row in own] - truth).sum(1) / 2
        for own in (samples, apart)
    )
    assert joint.max() < 0.05 < 0.7 < independent.min()


def test_the_decision_for_whole_sets_gives_only_sets_that_occur(model):
    x, _ = draw(100, 2)
    found = model.predict(x, loss="subset")
    assert np.array_equal(
        found[:, 1:], np.column_stack([found[:, 0], found[:, 0] ^ (x[:, 0] == 0)])
    )


def test_a_brief_fit_on_many_classes_samples_only_the_pairs_that_occur():
    x, first = draw(600, 0)[0], np.arange(600) % 20
    model = DiscoClassifier(**BRIEF).fit(x, np.column_stack([first, (first + 1) % 20]))
    samples = model.sample(x[:20], 100)
    assert (samples[..., 1] == (samples[..., 0] + 1) % 20).mean() > 0.98


def test_a_brief_fit_keeps_the_link_between_a_label_and_a_number():
    x, y = draw(600, 0)
    price = np.random.default_rng(5).normal(2 + 6 * y[:, 0], 0.3)
    targets = pd.DataFrame({"drink": np.where(y[:, 0], "coffee", "tea"), "price": price})
    samples = DiscoMixed(max_steps=150, random_state=0).fit(x, targets).sample(x[:20], 100)
    assert ((samples[..., 0] == "coffee") == (samples[..., 1] > 5)).mean() > 0.98


def test_the_score_is_the_share_of_rows_that_are_wholly_right():
    x, _ = draw(100, 0)
    labels = pd.DataFrame({"size": np.where(x[:, 0], "l", "s"), "sold": x[:, 0] > 0})
    model = DiscoClassifier(**BRIEF).fit(x, labels)
    labels.loc[:19, "size"] = "m"
    assert model.score(x, labels) == 0.8
    assert model.score(x, labels, sample_weight=np.arange(100) < 40) == 0.5


@pytest.mark.usefixtures("tiny_fits")
def test_labels_keep_their_types_through_a_file(tmp_path):
    x, y = draw(100, 0)
    labels = pd.DataFrame({"size": np.array(["s", "m", "l"])[y.sum(1) % 3], "sold": y[:, 0] > 0})
    model = DiscoClassifier(**BRIEF).fit(x, labels.astype({"size": "category"}).assign(never=0))
    model.save(tmp_path / "m.disco")
    loaded = disco.load_model(tmp_path / "m.disco")
    assert [own.tolist() for own in loaded.classes_] == [["l", "m", "s"], [False, True], [0, 1]]
    assert [own.shape[1] for own in loaded.predict_proba(x)] == [3, 2, 2]
    assert list(map(type, loaded.predict(x)[0])) == [str, bool, int]
    assert np.array_equal(*(own.sample(x, 3, random_state=0) for own in (model, loaded)))


def test_a_frame_of_labels_and_numbers_is_sampled_in_its_own_types():
    x, y = draw(100, 0)
    targets = pd.DataFrame({"side": np.where(y[:, 0], "up", "down"), "size": x[:, 1]})
    samples = DiscoMixed(**BRIEF).fit(x, targets).sample(x, 2)
    assert (set(samples[..., 0].ravel()), type(samples[0, 0, 1])) == ({"up", "down"}, float)


def test_a_missing_label_and_a_repeated_name_are_refused():
    with pytest.raises(InputError, match="two targets have the name 'tag'"):
        DiscoClassifier().fit(np.ones((20, 1)), pd.DataFrame(np.eye(20, 2), columns=["tag"] * 2))
    with pytest.raises(InputError, match="'y' is missing"):
        DiscoClassifier().fit(np.ones((20, 1)), pd.Series(["a", None] * 10, dtype=object))


@pytest.mark.usefixtures("tiny_fits")
def test_several_binary_labels_go_through_scikit_learns_tools_sparse_or_not():
    x = np.random.default_rng(0).normal(size=(60, 3)).clip(0)
    y = np.column_stack([x[:, 0] > 0, x[:, 1] > 0, np.arange(60) == 0]).astype(int)
    model = disco.DiscoClassifier(max_steps=2, hidden_size=8, random_state=0)
    found = cross_val_predict(model, x, y, cv=KFold(2), method="predict_proba")
    model.fit(sparse.csr_array(x[30:]), sparse.csr_array(y[30:]))
    np.testing.assert_array_equal(found[:30], model.predict_proba(sparse.csr_matrix(x[:30])))
    assert get_scorer("roc_auc")(model, x[:30], y[:30]) == roc_auc_score(y[:30], found[:30])
    with pytest.raises(ValueError, match="limit of 2,000 columns"):
        model.fit(sparse.csr_array((60, 10**9)), y)
