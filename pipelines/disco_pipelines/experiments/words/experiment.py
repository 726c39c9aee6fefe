"""The blocks `words` and `ocr` of `params.yaml`: their rows, their model and its scores."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn import functional

from disco.error_bars import WEIGHT
from disco.structured.graph import RegionGraph
from disco.structured.heads import ChainHead
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.api import Axis, Dataset, Examples, Row, Settings
from disco_pipelines.experiments.structured.model import (
    Sampling,
    Stopping,
    StructuredModel,
    StructuredTrial,
    score_labels,
)
from disco_pipelines.experiments.structured.settings import (
    LONGER,
    PIECEWISE,
    UNARY,
    StructuredSettings,
)
from disco_pipelines.experiments.words.data import NUM_LETTERS, OcrData, WordData

GALLERY = "gallery"
_SHOWN = 12

Width = Annotated[int, Field(ge=1, le=2**14)]
Regime = Literal["piecewise", "joint", "joint_pretrained"]
RegimeOfAnOrder = Annotated[
    str, Field(pattern=r"^(order[1-4]_)?(piecewise|joint|joint_pretrained)$")
]


class Variants(Settings):
    """Changes to the joint model with the most layers and the highest order. Each is a row."""

    mlp_hidden_size: Width | None
    linear: bool
    hinge_gain: PositiveFloat | None
    algorithm1: Stopping | None
    longer_epochs: int | None = Field(ge=1)


class ChainSettings(StructuredSettings):
    """The keys that `words` and `ocr` share.

    Attributes:
        equal_steps: Whether the joint rows that start from random weights train as long as both
            stages together, so that all rows that are compared have the same steps.
        regime_gains: Learning-rate multipliers that replace `pairs.gain` in a regime, such as
            `piecewise`, or in a regime of one order, such as `order1_piecewise`.
    """

    data: WordData | OcrData
    hidden_sizes: list[Annotated[list[Width], Field(min_length=1)]] = Field(min_length=1)
    orders: Axis[Annotated[int, Field(ge=1, le=4)]]
    regimes: Axis[Regime]
    variants: Variants | None
    # Left out where they are the default, so that the settings of stored results still match.
    equal_steps: bool = Field(default=False, exclude_if=lambda given: not given)
    regime_gains: dict[RegimeOfAnOrder, PositiveFloat] | None = Field(
        default=None, exclude_if=lambda given: not given
    )

    @model_validator(mode="after")
    def _check_depths(self) -> Self:
        if len(set(map(len, self.hidden_sizes))) < len(self.hidden_sizes):
            raise ValueError("hidden_sizes must differ in their numbers of layers, which name rows")
        return self

    def unary(self) -> "WordTrial":
        length, height, width = self.data.shape
        return WordTrial(
            training=self.training,
            C=0,
            seed=0,
            length=length,
            pixels=height * width,
            hidden_sizes=self.hidden_sizes[0],
        )

    def with_pairs(self, hidden_sizes: list[int], order: int, regime: str) -> "WordTrial":
        """Returns the trial of a network under a chain's pairs."""
        own = self.regime_gains or {}
        multiplier = own.get(f"order{order}_{regime}", own.get(regime, self.pairs.gain))
        changes = {
            "hidden_sizes": hidden_sizes,
            "order": order,
            "pairs": self.pairs.model_dump() | {"gain": multiplier},
            "piecewise": regime == PIECEWISE,
        }
        if self.equal_steps:
            changes["training.epochs"] = self.training.epochs + self.second_stage.epochs
        return self.unary().changed(changes)


class WordSettings(ChainSettings):
    data: WordData


class OcrSettings(ChainSettings):
    data: OcrData


def rows(settings: ChainSettings) -> list[Row]:
    if not settings.data.source:
        return []
    *shallower, deepest = sorted(settings.hidden_sizes, key=len)
    order = max(settings.orders)
    whole = settings.unary().changed({"hidden_sizes": deepest, "order": order})
    return [
        *(row for sizes in shallower for row in _network_rows(settings, sizes, longer=False)),
        *_network_rows(settings, deepest, longer=settings.equal_steps),
        *settings.whole_rows(whole, f"layers{len(deepest)}_{UNARY}"),
        *_variant_rows(settings, deepest, order),
    ]


def _network_rows(settings: ChainSettings, sizes: list[int], *, longer: bool) -> Iterator[Row]:
    """Yields one network's rows: alone, and then under each order of chain in each regime."""
    layers, unary = f"layers{len(sizes)}_", settings.unary().changed({"hidden_sizes": sizes})
    start = [layers + UNARY]
    yield settings.row(UNARY, unary, prefix=layers)
    if longer:
        yield settings.row(LONGER, unary, start, layers)
    for order, regime in itertools.product(settings.orders, get_args(Regime)):
        if regime in settings.regimes:
            trial, prefix = settings.with_pairs(sizes, order, regime), f"{layers}order{order}_"
            yield settings.row(regime, trial, [] if regime == "joint" else start, prefix)


def _variant_rows(settings: ChainSettings, sizes: list[int], order: int) -> Iterator[Row]:
    if not (variants := settings.variants):
        return
    joint, prefix = settings.with_pairs(sizes, order, "joint"), f"layers{len(sizes)}_order{order}_"
    if variants.mlp_hidden_size:
        mlp = joint.changed({"pairs.hidden_size": variants.mlp_hidden_size})
        yield settings.row("joint_mlp", mlp, prefix=prefix)

    others = []
    if variants.hinge_gain:
        hinge = joint.changed({"loss": "hinge", "pairs.gain": variants.hinge_gain})
        others.append(settings.row("joint_hinge", hinge, prefix=prefix))
    if variants.algorithm1:
        converging = joint.changed({"algorithm1": variants.algorithm1.model_dump()})
        others.append(settings.row("joint_algorithm1", converging, prefix=prefix))
    if variants.longer_epochs:
        longer = joint.changed({"training.epochs": variants.longer_epochs})
        others.append(settings.row("joint_longer", longer, prefix=prefix))
    if variants.linear:
        others.append(
            settings.row("joint", joint, prefix=f"layers0_order{order}_", hidden_sizes=[])
        )
    # No claim depends on whether these have converged, so that is not tested.
    yield from (replace(row, control=1) for row in others)


class WordTrial(StructuredTrial):
    """A trial of word recognition. With no hidden layer, the model is log-linear."""

    shares_pair_scores: ClassVar[bool] = True

    length: int
    pixels: int
    hidden_sizes: list[int]
    order: int = 0

    def network(self) -> "LetterNetwork":
        return LetterNetwork(self.pixels, self.hidden_sizes)

    def graph(self) -> RegionGraph:
        return RegionGraph.chain(self.length, NUM_LETTERS, order=self.order)

    def whole_graph_head(self) -> ChainHead:
        return ChainHead(NUM_LETTERS, order=self.order)


class LetterNetwork(nn.Module):
    """One MLP, which scores the letter at each position from its standardised pixels."""

    def __init__(self, pixels: int, hidden_sizes: list[int]) -> None:
        super().__init__()
        sizes = [pixels, *hidden_sizes]
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise(sizes):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.layers.append(nn.Linear(sizes[-1], NUM_LETTERS))

    def forward(self, batch: Batch, _: Noise) -> Tensor:
        images, mask = batch["images"].flatten(2), batch.get("mask")
        if mask is None or not mask.is_cpu:  # To skip the padding, a GPU's host would have to wait.
            return self._scores(images)
        scores = self._scores(images[mask])
        return scores.new_zeros(*mask.shape, NUM_LETTERS).index_put((mask,), scores)

    def _scores(self, images: Tensor) -> Tensor:
        return self.layers(functional.layer_norm(images.float(), images.shape[-1:]))


def score(
    model: StructuredModel, batch: Batch, noise: Noise, scoring: Stopping | Sampling
) -> Batch:
    """Adds the shares of words and of letters that are right to the common values."""
    values = score_labels(model, batch, noise, scoring)
    if "predicted" not in values:
        return values
    lengths = (values["truth"] >= 0).sum(1)
    wrong = (values["predicted"] != values["truth"]).sum(1)
    return values | {
        "word_accuracy": 100.0 * (wrong == 0),
        "char_accuracy": 100 - 100 * wrong / lengths,
        f"{WEIGHT}char_accuracy": lengths,
    }


def extras(_: object, data: Path, models: Mapping[str, StructuredModel]) -> dict[str, Examples]:
    """Returns evenly spaced test words, for the figure of predictions."""
    if not models:
        return {}
    ids, arrays = read_split(data / "test.h5")
    shown = slice(None, None, math.ceil(len(ids) / _SHOWN))
    kind = Dataset.read(data / "dataset.json").kind
    return {GALLERY: Examples(ids[shown], {"images": arrays["images"][shown]}, kind)}
