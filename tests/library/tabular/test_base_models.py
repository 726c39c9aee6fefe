"""The trees and the ridge regression, against plain versions; and what the base models see."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as PlainRidge

from disco.tabular.model.base_models import BaseModels, Ridge
from disco.tabular.model.network import TableNet
from disco.tabular.model.training import with_folds
from disco.tabular.model.trees import Growth, Trees
from disco.training.batches import as_batch

RNG = np.random.default_rng(0)
NUMBERS, CODES = RNG.normal(size=(300, 3)), RNG.integers(4, size=(300, 1), dtype=np.int16)
X = np.ascontiguousarray(np.hstack([NUMBERS, CODES]).T, np.float32)
WEIGHTS = RNG.uniform(0.5, 2, 300)


def table(target):
    arrays = {"numbers": NUMBERS, "categories": CODES, "target": target[:, None], "weight": WEIGHTS}
    return with_folds(as_batch(arrays), 0)


@pytest.mark.parametrize("depth", [1, 4, 40])
def test_a_leaf_predicts_its_rows_shrunk_weighted_mean(depth):
    y, weights = RNG.normal(size=300), WEIGHTS * (RNG.random(300) < 0.8)
    (found,) = Trees.grow(X, 3, y, weights, Growth(depth, prior=0.1, cuts=4), seed=0).predict(X)
    leaves = np.unique(found, return_inverse=True)[1]
    wanted = np.bincount(leaves, weights * y) / (np.bincount(leaves, weights) + 0.1)
    np.testing.assert_allclose(found, wanted[leaves], atol=1e-5)
    assert min(2**depth / 2, 50) <= leaves.max() < 2**depth
    assert np.bincount(leaves, weights > 0).min() >= 2


def test_a_tree_singles_out_a_label():
    y, x = 1.0 * (CODES[:, 0] == 2), X[2:].copy()
    tree = Trees.grow(x, 1, y, WEIGHTS, Growth(1, prior=1e-9, cuts=30), seed=0)
    np.testing.assert_allclose(tree.predict(x)[0], y, atol=1e-5)


def test_ridge_is_scikit_learns_on_the_other_folds():
    data = table(NUMBERS @ [1, -2, 0] + CODES[:, 0] + RNG.normal(size=300))
    found, others = Ridge.fit(data)(data, 2), data["fold"] != 2
    scores = (data["numbers"].numpy() - NUMBERS.mean(0)) / NUMBERS.std(0)
    x = np.hstack([scores, np.eye(4)[data["categories"][:, 0]]])
    known = x[others], data["target"][others, 0].numpy(), data["weight"][others].numpy()
    options = [PlainRidge(alpha).fit(*known).predict(x) for alpha in np.logspace(-2, 5, 15)]
    assert abs(options - found.numpy().T).max(1).min() < 1e-5


def test_a_rows_base_models_have_not_seen_its_target():
    data = table(2 * NUMBERS[:, 0] + RNG.normal(size=300))
    net = TableNet.for_data(data, 4, torch.Generator().manual_seed(0)).requires_grad_(False)
    base, values = BaseModels.fit(data, net, 0, None, robust=True, in_time=False)
    noise = data["target"][:, 0] - 2 * data["numbers"][:, 0]
    unseen, seen = (np.corrcoef(found[:, 4, 0], noise)[0, 1] for found in (values, base(data)))
    assert abs(unseen) < 0.2 < 0.6 < seen
