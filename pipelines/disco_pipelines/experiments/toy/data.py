"""The block `toy.data` of `params.yaml`: points from a mixture of Gaussians in the plane."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from disco.training.batches import Batch
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset, Settings

T = TypeVar("T")
Pair = Annotated[list[T], Field(min_length=2, max_length=2)]
Count = Annotated[int, Field(ge=2, le=10**6)]


class Component(Settings):
    weight: PositiveFloat
    mean: Pair[float]
    std: Pair[PositiveFloat]


class PointCounts(Settings):
    train: Count
    validation: Count
    test: Count


class MixtureSettings(Settings):
    components: list[Component] = Field(min_length=1)
    points: PointCounts
    seed: int = Field(ge=0)


def prepare(data: MixtureSettings, _: Mapping[str, Path], out: Path) -> Dataset:
    counts = data.points.model_dump()
    for number, (split, count) in enumerate(counts.items()):
        ids = [f"{split}/{index + 1}" for index in range(count)]
        write_split(out / f"{split}.h5", ids, [{"point": _draw(data, number, count)}])
    sizes = " / ".join(f"{count:,}" for count in counts.values())
    return Dataset(
        kind="synthetic",
        description=f"A mixture of {len(data.components)} Gaussians; {sizes} points for training / "
        f"validation / test",
    )


def stand_in(data: MixtureSettings) -> tuple[Batch, dict[str, int]]:
    return {"point": torch.from_numpy(_draw(data, 0, 64))}, data.points.model_dump()


def _draw(data: MixtureSettings, split: int, count: int) -> NDArray[np.float32]:
    rng = np.random.default_rng((data.seed, split))
    weights = np.array([component.weight for component in data.components])
    chosen = rng.choice(len(weights), count, p=weights / weights.sum())
    means = np.array([component.mean for component in data.components])
    stds = np.array([component.std for component in data.components])
    return np.asarray(rng.normal(means[chosen], stds[chosen]), dtype=np.float32)
