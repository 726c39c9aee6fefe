"""The contract between a model and the loop."""

import pytest
import torch
from torch import nn

from disco.errors import InputError
from disco.training.loop import train
from disco.training.model import Model
from disco.training.predict import predict
from disco.training.recipe import Recipe
from disco_pipelines.definition.trial import Baseline, Descent, fit

DATA = {"y": torch.arange(6.0)}
RECIPE = Recipe(epochs=3, batch_size=4)


@pytest.mark.parametrize("base", [Model, nn.Module])
def test_memory_comes_back_with_its_example(base):
    class Summing(base):
        memory_size = 1

        def forward(self, batch, noise):
            totals.update(zip(batch["y"].tolist(), batch["memory"][:, 0].tolist(), strict=True))
            batch["memory"].add_(batch["y"][:, None])
            return (self.weight - batch["y"]).square()

    model, totals = Summing(), {}
    model.weight = nn.Parameter(torch.tensor(-1.0))
    train(model, DATA, RECIPE, seed=0)
    assert totals == {y: 2 * y for y in range(6)}


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("speeds", {"weight": 2}, "are its parameters, not 'weight'"),
        ("speeds", {torch.ones(1): 0}, "must be positive"),
        ("memory_size", -1, "must not be negative"),
    ],
)
def test_a_broken_contract_is_named(attribute, value, message):
    setattr(model := nn.Linear(1, 1), attribute, value)
    with pytest.raises(InputError, match=message):
        train(model, DATA, RECIPE, seed=0)


def test_the_loop_refuses_a_frozen_model():
    with pytest.raises(InputError, match="nothing to train"):
        train(nn.Linear(1, 1).requires_grad_(False), DATA, RECIPE, seed=0)


class Untrained(Baseline):
    holds: str

    def build(self):
        model = nn.Module()
        if self.holds == "a buffer":
            model.register_buffer("mean", torch.ones(1))
        if self.holds == "frozen weights":
            model.layer = nn.Linear(1, 1).requires_grad_(False)
        return model


@pytest.mark.parametrize("holds", ["nothing", "a buffer", "frozen weights"])
def test_a_baseline_takes_no_steps_and_is_validated_once(device, holds):
    places = []

    def validate(model, history):
        def outputs(batch, noise):
            places.append(batch["y"].device.type)
            return batch

        history.epochs[-1]["validation"] = predict(model, DATA, outputs, key="")["y"].mean().item()

    trial = Untrained(holds=holds)
    _, history = fit(trial, DATA, device=device, after_epoch=validate)
    assert history.losses == []
    assert history.epochs == [{"epoch": 1, "loss": None, "validation": 2.5}]
    assert places == ["cpu" if holds == "nothing" else device.type]


def test_a_descent_with_nothing_to_train_is_pointed_to_the_baseline():
    class Frozen(Descent):
        def build(self):
            return nn.Linear(1, 1).requires_grad_(False)

    trial = Frozen(seed=0, training=RECIPE, C=0)
    with pytest.raises(InputError, match=r"Frozen has no parameter to train.*api\.Baseline"):
        fit(trial, DATA, device=torch.device("cpu"), after_epoch=print)
