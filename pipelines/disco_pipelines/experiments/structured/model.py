"""A network's scores for each variable, learnt pair scores, and their loss."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from disco.structured.graph import RegionGraph
from disco.structured.inference import Inference
from disco.structured.learning import structured_loss
from disco.structured.passing import Schedule
from disco.structured.potentials import PairMlp, Table
from disco.structured.problem import check_labels
from disco.training.batches import Batch, Data, take_batch
from disco.training.loop import MEMORY
from disco.training.noise import Noise
from disco_pipelines.api import Checkpoints, History, Settings
from disco_pipelines.experiments.structured.speeds import GroupedTrial


class Stopping(Settings):
    max_sweeps: int = Field(ge=1, le=100_000)
    tolerance: float = Field(ge=0)


class Pairs(Settings):
    """The pairwise terms.

    Attributes:
        counting: A number is that of every pair, with 1 for the variables.
        hidden_size: Of the MLP, or None for a table.
        schedule: Of the messages' updates; see `infer`.
    """

    counting: Literal["convex", "bethe"] | PositiveFloat
    gain: PositiveFloat
    hidden_size: int | None = Field(ge=1)
    # Left out where it is the default, so that stored trials' settings still match.
    schedule: Schedule = Field(default="sequential", exclude_if=lambda given: given == "sequential")


class StructuredTrial(GroupedTrial):
    """A trial of a graphical model. Without `pairs`, its variables are independent.

    Attributes:
        piecewise: Whether the unary network is frozen.
        algorithm1: Its inference before each step. With None, learning is blended: one sweep a
            step, from the example's last messages.
    """

    pairs: Pairs | None = None
    piecewise: bool = False
    loss: Literal["log", "hinge"] = "log"
    algorithm1: Stopping | None = None

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        labelled = {name: data[name] for name in data.keys() & {"labels", "mask"}}
        whole = take_batch(labelled, torch.arange(len(data["labels"])), torch.device("cpu"))
        mask = whole.get("mask", torch.ones_like(whole["labels"], dtype=torch.bool))
        check_labels(whole["labels"], 1, model.graph.cardinalities, mask, partial=False)
        return super().train(model, data, checkpoints, after_epoch)

    def speed(self, name: str) -> float:
        if not self.pairs or not name.startswith("pairs."):
            return 1
        # An MLP's score is the product of two layers, which share the gain.
        return self.pairs.gain**0.5 if self.pairs.hidden_size else self.pairs.gain


class StructuredModel(nn.Module):
    """`unary(batch, noise)` gives the scores (B, n, K) of the graph's first group."""

    neighbours: Tensor

    def __init__(
        self, trial: StructuredTrial, graph: RegionGraph, unary: nn.Module, *, shared_tables: bool
    ) -> None:
        super().__init__()
        self.trial, self.graph = trial, graph
        self.unary, self.pairs = unary.requires_grad_(not trial.piecewise), nn.ModuleDict()
        self.memory_size = 0 if trial.algorithm1 else graph.message_size
        neighbours = torch.zeros(2 * [len(graph.cardinalities)])
        for name, regions in list(graph.groups.items())[1:]:
            assert trial.pairs
            shape, hidden = graph.shapes[name], trial.pairs.hidden_size
            count = 1 if shared_tables else len(regions)
            self.pairs[name] = (
                PairMlp(shape, hidden, num_regions=count, centred=True)
                if hidden
                else Table(shape, num_regions=count)
            )
            neighbours[regions[:, 0], regions[:, 1]] = 1
        self.register_buffer("neighbours", neighbours + neighbours.T, persistent=False)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        # The labels have been checked. Potentials that are not finite show in the loss.
        options = {"margin": float(self.trial.loss == "hinge"), "validate": False}
        if stopping := self.trial.algorithm1:
            return self.solve(batch, noise, **options, **stopping.model_dump())[0]
        losses, found = self.solve(batch, noise, **options, max_sweeps=1, messages=batch[MEMORY])
        batch[MEMORY].copy_(found.messages)
        return losses

    def solve(self, batch: Batch, noise: Noise, **options: Any) -> tuple[Tensor, Inference]:
        pairs, epsilon = self.trial.pairs, float(self.trial.loss == "log")
        if pairs:
            counting = {"unary": 1.0} | dict.fromkeys(self.pairs, self._pair_count)
            options["counting"] = "bethe" if pairs.counting == "bethe" else counting
            options["schedule"] = pairs.schedule
        else:
            options["counting"] = "convex"
        potentials, mask = self.potentials(batch, noise), batch.get("mask")
        return structured_loss(
            self.graph, potentials, batch["labels"], epsilon=epsilon, mask=mask, **options
        )

    def potentials(self, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        unary = self.unary(batch, noise)
        if self.trial.loss == "log" and self._pair_count:
            # Such numbers count a variable's entropy once more for each pair. Scaled alike, the
            # unary scores keep their meaning, and tables of zeros leave the unary model as it is.
            present = batch.get("mask", torch.ones_like(batch["labels"]))
            unary = unary * (1 + self._pair_count * present.float() @ self.neighbours)[..., None]
        return {"unary": unary} | {name: table() for name, table in self.pairs.items()}

    @property
    def _pair_count(self) -> float:
        """Every pair's counting number, or 0 if there is no such thing."""
        counting = self.trial.pairs.counting if self.trial.pairs else 0
        return {"convex": 1.0, "bethe": 0.0}[counting] if isinstance(counting, str) else counting
