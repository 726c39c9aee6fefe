"""Other probabilistic regressors. Each is fitted to a table, and returns a function that samples.

Where a peer can stop early or has one setting that matters, a tenth of the rows decides.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import disco

Sampler = Callable[[pd.DataFrame, int], NDArray]
Method = Callable[[pd.DataFrame, NDArray, int], Sampler]


def treeffuser(x: pd.DataFrame, y: NDArray, seed: int) -> Sampler:
    """With its defaults. It takes categories and missing values as they are."""
    from treeffuser import Treeffuser

    model = Treeffuser(seed=seed, n_jobs=torch.get_num_threads())
    model.fit(x, y.astype(np.float32))
    return lambda new, count: (
        model.sample(new, count, seed=seed).reshape(count, len(new), -1).swapaxes(0, 1)
    )


def on_arrays(method: Callable[[NDArray, NDArray, int], Sampler]) -> Method:
    """Gives a method standardised numbers and targets, and one-hot categories."""

    def fit(x: pd.DataFrame, y: NDArray, seed: int) -> Sampler:
        labels = OneHotEncoder(
            handle_unknown="infrequent_if_exist", max_categories=32, sparse_output=False
        )
        inputs = make_column_transformer(
            (labels, make_column_selector(dtype_include="category")),
            remainder=make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
        ).fit(x)
        mean, deviation = y.mean(0), y.std(0)
        torch.manual_seed(seed)
        np.random.seed(seed)
        sample = method(inputs.transform(x), (y - mean) / deviation, seed)
        return lambda new, count: mean + deviation * sample(inputs.transform(new), count)

    return fit


@on_arrays
def quantile_forest(x: NDArray, y: NDArray, seed: int) -> Sampler:
    """Draws whole training rows by the forest's weights, so that targets are sampled jointly."""
    from quantile_forest import RandomForestQuantileRegressor

    def fit(x: NDArray, y: NDArray, leaf: int) -> Sampler:
        forest = RandomForestQuantileRegressor(
            200, min_samples_leaf=leaf, max_features=0.5, random_state=seed
        ).fit(x, y.squeeze())

        def sample(new: NDArray, count: int) -> NDArray:
            near = (np.transpose(part) for part in forest.proximity_counts(new))
            return y[[np.random.choice(rows, count, p=times / times.sum()) for rows, times in near]]

        return sample

    known_x, held_x, known_y, held_y = train_test_split(x, y, test_size=0.1, random_state=seed)
    losses = {
        leaf: disco.energy_score(fit(known_x, known_y, leaf)(held_x, 50), held_y).mean()
        for leaf in (1, 3, 10)
    }
    return fit(x, y, min(losses, key=losses.__getitem__))


@on_arrays
def ngboost(x: NDArray, y: NDArray, seed: int) -> Sampler:
    """A normal distribution, with a full covariance for several targets."""
    from ngboost import NGBRegressor
    from ngboost.distns import MultivariateNormal, Normal

    kind = MultivariateNormal(y.shape[1]) if y.shape[1] > 1 else Normal
    model = NGBRegressor(
        kind, n_estimators=1000, learning_rate=0.04, minibatch_frac=0.5, random_state=seed
    )
    # With its default of one row in a leaf, an outlier can blow up the scale.
    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=10, random_state=seed)
    model.set_params(Base=tree, verbose=False, early_stopping_rounds=50)
    model.fit(x, y.squeeze())

    def sample(new: NDArray, count: int) -> NDArray:
        drawn = model.pred_dist(new, max_iter=model.best_val_loss_itr + 1).sample(count)
        return np.reshape(drawn, (count, len(new), -1)).swapaxes(0, 1)

    return sample


@on_arrays
def zuko(x: NDArray, y: NDArray, seed: int) -> Sampler:
    """A neural spline flow, kept at its best epoch."""
    from zuko.flows import NSF

    known_x, held_x, known_y, held_y = _hold_out(x, y, seed)
    flow = NSF(y.shape[1], x.shape[1], transforms=3, hidden_features=(128, 128))
    optimiser, losses = torch.optim.AdamW(flow.parameters(), 1e-3), []
    while not losses or (len(losses) < 400 and len(losses) - np.argmin(losses) <= 20):
        for rows in torch.randperm(len(known_x)).split(128):
            optimiser.zero_grad()
            flow(known_x[rows]).log_prob(known_y[rows]).mean().neg().backward()
            optimiser.step()
        losses.append(-flow(held_x).log_prob(held_y).mean().item())
        if losses[-1] == min(losses):
            best = deepcopy(flow)
    return lambda new, count: best(torch.tensor(new).float()).sample([count]).swapaxes(0, 1).numpy()


@on_arrays
def engression(x: NDArray, y: NDArray, seed: int) -> Sampler:
    """With a higher rate than its default, which learns too little, and kept at its best."""
    from engression.engression import Engressor

    known_x, held_x, known_y, held_y = _hold_out(x, y, seed)
    model = Engressor(x.shape[1], y.shape[1], num_layer=3, lr=1e-2, verbose=False)
    losses: list[float] = []
    while not losses or (len(losses) < 40 and len(losses) - np.argmin(losses) <= 8):
        model.train(known_x, known_y, num_epochs=25, verbose=False)
        losses.append(disco.energy_score(model.sample(held_x, 20).mT, held_y).mean().item())
        if losses[-1] == min(losses):
            best = deepcopy(model)
    return lambda new, count: best.sample(torch.tensor(new).float(), count).mT.numpy()


def _hold_out(x: NDArray, y: NDArray, seed: int) -> list[torch.Tensor]:
    parts = train_test_split(x, y, test_size=0.1, random_state=seed)
    return [torch.tensor(part).float() for part in parts]


PEERS: dict[str, Method] = {
    "Treeffuser": treeffuser,
    "quantile-forest": quantile_forest,
    "NGBoost": ngboost,
    "zuko": zuko,
    "engression": engression,
}
