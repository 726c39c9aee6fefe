import itertools

import numpy as np
import pytest
import torch

from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.definition.trial import fit
from disco_pipelines.experiments.toy.experiment import Steps, ToyTrial
from support.project import set_params


def test_the_points_have_the_mixtures_moments(params, disco_command):
    set_params(params, {"profiles.smoke.toy.data.points.train": 50_000})
    disco_command("stage", "data", "toy")
    train, test = (
        read_split(load_task("toy").data / f"{s}.h5")[1]["point"] for s in ("train", "test")
    )
    assert train.mean(0) == pytest.approx([0, 0.6], abs=0.05)
    assert np.cov(train.T) == pytest.approx(np.array([[8.5, 4.8], [4.8, 5.59]]), abs=0.15)
    assert not np.isin(test, train).all()


@pytest.mark.parametrize("weights", [[10.0, 0.1], [0.1, 10.0]])
def test_the_grid_search_finds_the_lowest_energy_score(weights):
    points = np.random.default_rng(0).normal([1, -1], [0.7, 2], (60, 2)).astype(np.float32)
    means, stds = Steps(first=-1, last=1, count=3), Steps(first=0.5, last=2.5, count=4)
    trial = ToyTrial(seed=3, weights=weights, means=means, stds=stds, samples=2)
    data = {"point": torch.from_numpy(points)}
    model, history = fit(trial, data, device=torch.device("cpu"), after_epoch=lambda *_: None)
    noise = Noise(torch.arange(60), 3, "train").normal(2, 2).numpy()

    def objective(candidate):
        a, b = (candidate[:2] + candidate[2:] * noise).swapaxes(0, 1)
        to_a, to_b, apart = (np.sqrt(d**2 @ weights) for d in (a - points, b - points, a - b))
        return np.mean(to_a + to_b - apart) / 2

    axes = [np.linspace(-1, 1, 3)] * 2 + [np.linspace(0.5, 2.5, 4)] * 2
    best = min(map(np.array, itertools.product(*axes)), key=objective)
    assert [*model.mean.tolist(), *model.std.tolist()] == pytest.approx(best)
    assert history.epochs[0]["loss"] == pytest.approx(objective(best), rel=1e-5)
