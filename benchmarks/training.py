"""Training steps of the paper's network, beside the same network written plainly."""

from dataclasses import replace

import torch
from harness import Pair
from torch import Tensor, nn

import disco
from disco.hands.network import Architecture, hand_network
from disco.training.batches import Batch
from disco.training.loop import train
from disco.training.model import Model
from disco.training.noise import Noise, derive_seed
from disco.training.recipe import Recipe

SAMPLES, NOISE, DECAY = 2, Architecture.noise_size, 0.001


class Ours(Model):
    capturable = True

    def __init__(self) -> None:
        super().__init__()
        self.network = hand_network(Architecture(initial_std=None))

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        samples = self.network(batch["depth"][:, None].float(), noise.uniform(SAMPLES, NOISE))
        return disco.energy_score(samples, batch["pose"])


class Plain(nn.Module):
    """At its fastest: channels last, and pooling before the ReLU."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 8, 5), nn.MaxPool2d(3, ceil_mode=True), nn.ReLU()),
            *(nn.Conv2d(8, 8, 5), nn.MaxPool2d(3, ceil_mode=True), nn.ReLU()),
            *(nn.Conv2d(8, 8, 5), nn.ReLU(), nn.Flatten()),
        )
        self.head = nn.Sequential(
            *(nn.Linear(648 + NOISE, 1024), nn.ReLU()),
            *(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 42)),
        )

    def forward(self, depth: Tensor, pose: Tensor, noise: Tensor) -> Tensor:
        features = self.encoder(depth[:, None].float())[:, None].expand(-1, SAMPLES, -1)
        samples = self.head(torch.cat([features, noise], dim=-1))
        error = (samples - pose[:, None]).norm(dim=-1).mean()
        return error - 0.5 * (samples[:, 0] - samples[:, 1]).norm(dim=-1).mean()


def steps(
    scale: int, device: str = "cpu", count: int = 4, resident: bool = True, **changes: object
) -> Pair:
    """One epoch of `count` batches, from the same weights, frames and noise."""
    torch.manual_seed(0)
    recipe = replace(Recipe(epochs=1, batch_size=256 * scale), **changes)
    size = count * recipe.batch_size
    data = {"depth": torch.rand(size, 128, 128).half(), "pose": torch.randn(size, 42) / 5}
    ours, plain = Ours().to(device), Plain().to(device, memory_format=torch.channels_last)
    first = [each.detach().clone() for each in ours.parameters()]
    near = {name: values.to(device) if resident else values for name, values in data.items()}
    order = torch.randperm(
        size, generator=torch.Generator().manual_seed(derive_seed(0, "order", 0))
    )
    batches = order.split(recipe.batch_size)
    noises = [
        Noise(rows.to(device), 0, "train", at).uniform(SAMPLES, NOISE)
        for at, rows in enumerate(batches)
    ]

    @torch.no_grad()
    def reset(model: nn.Module) -> nn.Module:
        for parameter, value in zip(model.parameters(), first, strict=True):
            parameter.copy_(value)
        return model

    def fast() -> list[float]:
        return train(reset(ours), near, recipe, seed=0, weight_decay=DECAY).losses

    def slow() -> list[float]:
        optimiser = torch.optim.SGD(reset(plain).parameters(), 0.01, 0.9, weight_decay=DECAY)
        losses = []
        for rows, noise in zip(batches, noises, strict=True):
            loss = plain(data["depth"][rows].to(device), data["pose"][rows].to(device), noise)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    def check(found: list[float], wanted: list[float]) -> None:
        tolerance = 1e-4 if (device, recipe.precision) == ("cpu", "float32") else 2e-2
        torch.testing.assert_close(found[:4], wanted[:4], rtol=tolerance, atol=0)

    return Pair(
        "plain PyTorch", 1 if device == "cpu" else 5, fast, slow, check, repeats=3, items=size
    )
