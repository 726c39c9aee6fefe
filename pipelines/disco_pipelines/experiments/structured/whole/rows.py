"""The key `whole` of an experiment, its rows, and their metrics."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from disco.scoring.coefficients import dissimilarity
from disco.scoring.kernels import kernel_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Axes, Row, Settings
from disco_pipelines.experiments.structured.whole.models import Head, WholeModel
from disco_pipelines.experiments.structured.whole.trial import WholeTrial

INDEPENDENT, GRAPH, CONTROL, DISCO = (
    f"whole_{name}" for name in ("independent", "graph", "control", "disco")
)

SampleCount = Annotated[int, Field(ge=2, le=1000)]


class SampleCounts(Settings):
    validation: SampleCount
    test: SampleCount


class Gains(Settings):
    pairs: PositiveFloat
    head: PositiveFloat


class Whole(Settings):
    head: Head
    gains: Gains
    samples: SampleCounts

    @field_validator("head")
    @classmethod
    def _has_noise(cls, head: Head) -> Head:
        if not head.noise_size:
            raise ValueError("noise_size must be at least 1: the control is the head without noise")
        return head

    def rows(self, trial: WholeTrial, grid: Axes, starts_from: str) -> Iterator[Row]:
        """They share the network, its start, the steps and the grid."""
        control = self.head.changed({"noise_size": 0, "components": 2})
        outputs = {
            INDEPENDENT: ("independent", 1),
            GRAPH: ("graph", self.gains.pairs),
            CONTROL: (control, self.gains.head),
            DISCO: (self.head, self.gains.head),
        }
        for name, (output, gain) in outputs.items():
            yield Row.of(
                name,
                trial.model_copy(update={"output": output, "gain": gain}),
                grid,
                Sampling(samples=self.samples.validation),
                Deciding(samples=self.samples.test),
                criterion="kernel_score",
                starts_from=[starts_from],
                kind=name,
                control=1,
            )


class Sampling(Settings):
    samples: int


class Deciding(Sampling):
    """It adds the likeliest output, which validation has no use for."""


def whole_values(model: WholeModel, batch: Batch, noise: Noise, sampling: Sampling) -> Batch:
    scores, mask = model.scores(batch, noise)
    truth = batch["labels"].where(mask, -1)
    samples = model.output.sample(scores, mask, sampling.samples, noise).where(mask[:, None], -1)
    values = {"kernel_score": kernel_score(samples, truth)}
    if not isinstance(sampling, Deciding):
        return values
    best = model.output.mode(scores, mask, noise).where(mask, -1).short()
    return values | {
        "prob_loss": dissimilarity(samples, truth, _hamming),
        "map_accuracy": 100.0 * (best == truth).all(1),
        "map": best,
        "predicted": best,
        "truth": truth.short(),
    }


def _hamming(a: Tensor, b: Tensor) -> Tensor:
    return (a != b).sum(-1, dtype=torch.float32)
