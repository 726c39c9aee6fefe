"""Rows as they are: weights, groups and time order."""

import numpy as np
import pandas as pd
import pytest
import torch

from disco import DiscoRegressor
from disco.errors import InputError
from disco.tabular.model.training import with_folds

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
GROUPS = np.arange(400) // 10


def brief(**parameters):
    return DiscoRegressor(**{"max_steps": 25, "hidden_size": 8, "random_state": 0} | parameters)


def folds(**roles):
    """Each row's, in the order in which they were given."""
    data = {"numbers": X, "categories": X[:, :0], "target": np.arange(400.0)[:, None], **roles}
    found = with_folds({name: torch.tensor(values) for name, values in data.items()}, 0)
    return found["fold"][found["target"][:, 0].argsort()].numpy()


def test_a_group_has_one_fold_and_time_gives_stretches():
    times = RNG.permutation(400) // 4
    assert (pd.Series(folds(group=GROUPS)).groupby(GROUPS).nunique() == 1).all()
    assert folds(time=times).tolist() == (times // 20).tolist()
    assert folds(group=GROUPS, time=-np.arange(400.0)).tolist() == (4 - GROUPS // 8).tolist()


def test_weights_shift_the_distribution():
    y = 10 * (RNG.random(400) < 0.5) + RNG.normal(size=400)
    weights = np.where(y > 5, 4, 1)
    samples = brief(max_steps=100).fit(X, y, weights).sample(X, 20, random_state=0)
    assert samples.mean() == pytest.approx(np.average(y, weights=weights), abs=1)


def test_with_groups_the_intervals_hold_for_new_groups():
    def draw(count):
        x = RNG.normal(size=(count, 3)).repeat(10, 0) + RNG.normal(size=(10 * count, 3)) / 100
        return x, x[:, 0] + RNG.normal(size=count).repeat(10) + RNG.normal(size=10 * count) / 20

    (x, y), (new_x, new_y) = draw(80), draw(200)
    unaware = brief(max_steps=50, independent=True).fit(x, y)
    told = brief(max_steps=50).fit(x, y, groups=[f"patient {row // 10}" for row in range(800)])
    with pytest.warns(UserWarning, match="rows that are close in the table share"):
        untold = brief(max_steps=50).fit(x, y)
    ends = (model.predict_interval(new_x) for model in (unaware, told, untold))
    flattered, *honest = (np.mean((low <= new_y) & (new_y <= high)) for low, high in ends)
    assert flattered < 0.6 < 0.8 < min(honest)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"sample_weight": np.full(400, -1)}, "row 0 has a weight that is no number from 0 up"),
        ({"sample_weight": np.zeros(400)}, "all the weights are zero"),
        ({"groups": GROUPS[1:]}, "400 rows need one group each"),
        ({"groups": [None, *GROUPS[1:]]}, "row 0 has no group"),
        ({"groups": GROUPS % 4}, "4 group.*5 are needed"),
        ({"time": ["2024-13-01"] * 400}, "neither a number nor a date"),
        ({"time": ["soon"] * 400}, "neither a number nor a date"),
    ],
)
def test_bad_roles_are_named(roles, message):
    with pytest.raises(InputError, match=message):
        brief().fit(X, X[:, 0], **roles)
