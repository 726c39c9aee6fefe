"""The trial, the model and the scores of a network under one of `disco.structured`'s heads."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

import torch
from pydantic import Field, PositiveFloat, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor, nn

from disco.scoring.energy import dissimilarity
from disco.scoring.labels import kernel_score
from disco.structured.graph import RegionGraph
from disco.structured.heads import DiscoHead, Head, IndependentHead, PairwiseHead
from disco.structured.learning import hamming_prob_loss
from disco.structured.passing import Schedule
from disco.structured.problem import check_labels
from disco.training.batches import Batch, Data, take_batch
from disco.training.model import MEMORY
from disco.training.noise import Noise
from disco_pipelines.api import Checkpoints, Descent, History, Settings

M = TypeVar("M", bound=nn.Module)

_UNSCALED = "unscaled_weights"
"""A key of the state dict. The first release lacks it, and divided weights by their multiplier."""


class MultiRateTrial(Descent):
    """A trial in which some parameters have a higher learning rate than the network.

    Scores that start at zero have much further to go than a network's weights. In `params.yaml`,
    a learning-rate multiplier is called a gain.
    """

    @abstractmethod
    def rate_multiplier(self, name: str) -> float:
        """Returns a parameter's learning-rate multiplier, given its dotted name."""

    def with_rate_multipliers(self, model: M) -> M:
        """Declares the multipliers to the training loop, and returns the model."""
        marked: Any = model
        marked.speeds = {
            parameter: self.rate_multiplier(name) for name, parameter in model.named_parameters()
        }
        marked.register_buffer(_UNSCALED, torch.tensor(True))
        return model

    def start(self, model: nn.Module, weights: dict[str, Tensor]) -> None:
        """Loads the weights of the network, or of a part of it, and leaves the others alone."""
        model.load_state_dict(model.state_dict() | weights)

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if _UNSCALED in weights:
            return weights
        scaled = {name: self.rate_multiplier(name) * weight for name, weight in weights.items()}
        return scaled | {_UNSCALED: torch.tensor(True)}


class Stopping(Settings):
    """When message passing stops. A row that is scored with this is scored by its beliefs."""

    max_sweeps: int = Field(ge=1, le=100_000)
    tolerance: float = Field(ge=0)


class Pairs(Settings):
    """The arguments of a `PairwiseHead`, and `gain`, its learning-rate multiplier."""

    counting: Literal["convex", "bethe"] | PositiveFloat
    gain: PositiveFloat
    hidden_size: int | None = Field(ge=1)
    # Left out where it is the default, so that stored trials' settings still match.
    schedule: Schedule = Field(default="sequential", exclude_if=lambda given: given == "sequential")


class DiscoSizes(Settings):
    """The arguments of a `DiscoHead`."""

    hidden_size: int = Field(ge=1, le=2**14)
    noise_size: int = Field(ge=0, le=2**14)
    components: int = Field(ge=2, le=256)


class StructuredTrial(MultiRateTrial):
    """A network under a head. A subclass supplies the network and the graphical models.

    By default the head passes messages, as `pairs`, `piecewise`, `loss` and `algorithm1` describe.
    A row that compares whole outputs sets `output` and `gain` instead.

    Attributes:
        pairs: With None there are no pairs, so the network is trained alone.
        piecewise: Whether the network is frozen.
        algorithm1: When to stop the inference before each step. With None, learning is blended:
            each step takes one sweep from the example's last messages.
        output: Another head: independent labels, `whole_graph_head`, or a DISCO head.
        gain: That head's learning-rate multiplier.
    """

    shares_pair_scores: ClassVar[bool]

    pairs: Pairs | None = None
    piecewise: bool = False
    loss: Literal["log", "hinge"] = "log"
    algorithm1: Stopping | None = None
    output: Literal["independent", "graph"] | DiscoSizes | None = None
    gain: float = 1

    @abstractmethod
    def network(self) -> nn.Module:
        """Returns a module whose `forward(batch, noise)` gives the scores (B, n, L)."""

    @abstractmethod
    def graph(self) -> RegionGraph:
        """Returns the variables, with the pairs that pass messages."""

    @abstractmethod
    def whole_graph_head(self) -> Head:
        """Returns the graphical model that is compared with DISCO, whose samples must be right."""

    def build(self) -> "StructuredModel":
        # The order of these calls decides which random numbers a seed gives to which weights.
        if self.output is None:
            network, head = self.network(), self._pairwise_head()
        else:
            head, network = self._whole_head(), self.network()
        network.requires_grad_(not self.piecewise)
        return self.with_rate_multipliers(StructuredModel(network, head, self.algorithm1))

    def rate_multiplier(self, name: str) -> float:
        if not name.startswith("head."):
            return 1
        if not self.pairs:
            return self.gain
        # An MLP's score is a product of two layers, so each gets the root of the multiplier.
        return self.pairs.gain**0.5 if self.pairs.hidden_size else self.pairs.gain

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        """Checks all labels first, since a head on a GPU does not."""
        labelled = {name: data[name] for name in data.keys() & {"labels", "mask"}}
        whole = take_batch(labelled, torch.arange(len(data["labels"])), torch.device("cpu"))
        mask = whole.get("mask", torch.ones_like(whole["labels"], dtype=torch.bool))
        check_labels(whole["labels"], 1, self.graph().cardinalities, mask)
        return super().train(model, data, checkpoints, after_epoch)

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Renames the head's weights, which the first two releases kept under other names."""
        renamed = {}
        for name, weight in weights.items():
            is_old = name.startswith(("pairs.", "output."))
            renamed[f"head.{name.removeprefix('output.')}" if is_old else name] = weight
        return super().upgrade(renamed)

    def _pairwise_head(self) -> Head:
        options = self.pairs.model_dump(exclude={"gain"}) if self.pairs else {"counting": "convex"}
        hinge = self.loss == "hinge"
        return PairwiseHead(self.graph(), shared=self.shares_pair_scores, hinge=hinge, **options)

    def _whole_head(self) -> Head:
        if isinstance(self.output, DiscoSizes):
            sizes = self.graph().cardinalities
            return DiscoHead(len(sizes), sizes[0], **self.output.model_dump())
        return self.whole_graph_head() if self.output == "graph" else IndependentHead()

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves out the other heads' settings, so that they are neither recorded nor searched."""
        of_passing = ("pairs", "piecewise", "loss", "algorithm1")
        unused = of_passing if self.output else ("output", "gain")
        return {name: value for name, value in dump(self).items() if name not in unused}


class StructuredModel(nn.Module):
    """A network `unary` under a `head`. For blending, the training loop keeps its messages."""

    def __init__(self, unary: nn.Module, head: Head, algorithm1: Stopping | None) -> None:
        super().__init__()
        self.unary, self.head, self.algorithm1 = unary, head, algorithm1
        self.blends, self.memory_size = False, 0
        if isinstance(head, PairwiseHead) and not algorithm1:
            self.blends, self.memory_size = True, head.graph.message_size

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        options = self.algorithm1.model_dump() if self.algorithm1 else {}
        if self.blends:
            options["messages"] = batch[MEMORY]
        scores = self.unary(batch, noise)
        return self.head.loss(scores, batch["labels"], batch.get("mask"), noise, **options)


class Sampling(Settings):
    """A row that is scored with this is scored by its samples."""

    samples: int


class StoppingForTest(Stopping):
    """Adds the metrics of the mode, which would only slow validation down."""


class SamplingForTest(Sampling):
    """Adds the metrics of the mode and ProbLoss, which would only slow validation down."""


def score_labels(
    model: StructuredModel, batch: Batch, noise: Noise, scoring: Stopping | Sampling
) -> dict[str, Tensor]:
    """Returns the values for each example that `words`, `ocr` and `tags` have in common.

    `map` is the head's mode. `predicted` has each variable's likeliest label where there are
    beliefs, and is otherwise the mode too. Padding is −1.
    """
    head, scores, mask = model.head, model.unary(batch, noise), batch.get("mask")
    truth = batch["labels"].long() if mask is None else batch["labels"].long().where(mask, -1)
    is_test = isinstance(scoring, StoppingForTest | SamplingForTest)
    if isinstance(scoring, Stopping):
        assert isinstance(head, PairwiseHead)
        options = scoring.model_dump()
        losses, found = head.solve(scores, truth, mask, **options)
        values = {"prob_loss": hamming_prob_loss(found.beliefs["unary"], truth, mask=mask)}
        if not head.hinge:
            values["objective"] = losses
        values |= {"converged": 100.0 * found.converged, "predicted": found.labels.short()}
    else:
        options = {}
        samples = head.sample(scores, scoring.samples, mask, noise)
        values = {"kernel_score": kernel_score(samples, truth)}
        if not is_test:
            return values
        values["prob_loss"] = dissimilarity(samples, truth, _count_differences)
    values["truth"] = truth.short()
    if is_test:
        mode = head.mode(scores, mask, noise, **options).short()
        values |= {"map_accuracy": 100.0 * (mode == truth).all(1), "map": mode}
        values.setdefault("predicted", mode)
    return values


def _count_differences(first: Tensor, second: Tensor) -> Tensor:
    return (first != second).sum(-1, dtype=torch.float32)
