"""Ours must pass for torch's, whose checkpoints earlier releases wrote."""

import subprocess
import sys
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from disco.training.recipe import Recipe

TORCHS = {
    "sgd": lambda momentum: partial(torch.optim.SGD, momentum=momentum),
    "adam": lambda momentum: partial(torch.optim.Adam, betas=(momentum, 0.999), fused=True),
    "adamw": lambda momentum: partial(torch.optim.AdamW, betas=(momentum, 0.999), fused=True),
}


def take_steps(layers, optimiser, steps):
    """The second layer joins late and then skips steps, and the third is never used."""
    for step in steps:
        optimiser.zero_grad()
        sum(layer(torch.ones(3)).square().sum() for layer in layers[: 1 + step % 2]).backward()
        optimiser.step()


@pytest.mark.parametrize("name", TORCHS)
@pytest.mark.parametrize("momentum", [0.0, 0.8])
@pytest.mark.parametrize("handover", [0, 3])
def test_it_takes_torchs_steps_also_from_torchs_checkpoint(name, momentum, handover):
    wanted = nn.ModuleList(nn.Linear(3, 2) for _ in range(3))
    torchs = TORCHS[name](momentum)(wanted.parameters(), lr=0.01, weight_decay=0.1)
    take_steps(wanted, torchs, range(handover))
    found = deepcopy(wanted)
    ours = Recipe(optimiser=name, momentum=momentum).build_optimiser(found.parameters(), 0.1)
    if handover:
        ours.load_state_dict(deepcopy(torchs.state_dict()))
    take_steps(wanted, torchs, range(handover, 6))
    take_steps(found, ours, range(handover, 6))
    torch.testing.assert_close(found.state_dict(), wanted.state_dict(), rtol=0, atol=0)


def test_sgd_takes_sparse_gradients():
    found = deepcopy(wanted := nn.Embedding(3, 2, sparse=True))
    ours = Recipe(learning_rate=0.1, momentum=0.5).build_optimiser(found.parameters(), 0)
    for table, optimiser in ((found, ours), (wanted, TORCHS["sgd"](0.5)(wanted.parameters(), 0.1))):
        for row in (1, 2, 1):
            optimiser.zero_grad()
            table(torch.tensor([row])).square().sum().backward()
            optimiser.step()
    assert torch.equal(found.weight, wanted.weight)


def test_training_imports_nothing_heavy():
    code = """
import sys, torch, disco
from disco.training.loop import train
from disco.training.recipe import Recipe

class Model(torch.nn.Linear):
    def forward(self, batch, noise):
        return disco.energy_score(super().forward(noise.uniform(4, 3)), batch["y"])

for name in ("sgd", "adam", "adamw"):
    train(Model(3, 2), {"y": torch.ones(8, 2)}, Recipe(2, 4, name), seed=0)
print({"torch._dynamo", "sympy", "scipy", "sklearn", "pandas", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
