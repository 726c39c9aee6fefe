"""The blocks `words` and `ocr` of `params.yaml`, and their rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from disco_pipelines.api import Axis, Row, Settings
from disco_pipelines.experiments.structured.model import Stopping
from disco_pipelines.experiments.structured.settings import LONGER, StructuredSettings
from disco_pipelines.experiments.words.composed import ComposedData
from disco_pipelines.experiments.words.handwritten import OcrData
from disco_pipelines.experiments.words.model import WordTrial
from disco_pipelines.experiments.words.whole import WholeWordTrial

Width = Annotated[int, Field(ge=1, le=2**14)]


class Variants(Settings):
    """Changes to the joint model with the most layers and the highest order. Each is a row."""

    mlp_hidden_size: Width | None
    linear: bool
    hinge_gain: PositiveFloat | None
    algorithm1: Stopping | None
    longer_epochs: int | None = Field(ge=1)


class ChainSettings(StructuredSettings):
    """With `equal_steps`, the rows that are compared train as long as both stages together."""

    data: ComposedData | OcrData
    hidden_sizes: list[Annotated[list[Width], Field(min_length=1)]] = Field(min_length=1)
    orders: Axis[Annotated[int, Field(ge=1, le=4)]]
    regimes: Axis[Literal["piecewise", "joint", "joint_pretrained"]]
    variants: Variants | None
    # Left out where it is the default, so that the settings of stored results still match.
    equal_steps: bool = Field(default=False, exclude_if=lambda given: not given)

    @model_validator(mode="after")
    def _check_depths(self) -> Self:
        if len(set(map(len, self.hidden_sizes))) < len(self.hidden_sizes):
            raise ValueError("hidden_sizes must differ in their numbers of layers, which name rows")
        return self

    def unary(self) -> WordTrial:
        length, height, width = self.data.shape
        return WordTrial(
            training=self.training,
            C=0,
            seed=0,
            length=length,
            pixels=height * width,
            hidden_sizes=self.hidden_sizes[0],
        )


class WordSettings(ChainSettings):
    data: ComposedData


class OcrSettings(ChainSettings):
    data: OcrData


def rows(settings: ChainSettings) -> list[Row]:
    return list(_rows(settings)) if settings.data.source else []


def _rows(settings: ChainSettings) -> Iterator[Row]:
    deepest = max(settings.hidden_sizes, key=len)
    for sizes in sorted(settings.hidden_sizes, key=len):
        unary = settings.unary().changed({"hidden_sizes": sizes})
        first = settings.row("unary", unary, prefix=f"layers{len(sizes)}_")
        yield first
        if settings.equal_steps and sizes is deepest:
            yield settings.row(LONGER, unary, [first.name], prefix=f"layers{len(sizes)}_")
        for order in settings.orders:
            row = partial(settings.row, prefix=f"layers{len(sizes)}_order{order}_")
            joint = unary.model_copy(update={"order": order, "pairs": settings.pairs})
            if settings.equal_steps:
                both = settings.training.epochs + settings.second_stage.epochs
                joint = joint.changed({"training.epochs": both})
            if "piecewise" in settings.regimes:
                yield row("piecewise", joint, [first.name], piecewise=True)
            if "joint" in settings.regimes:
                yield row("joint", joint)
            if "joint_pretrained" in settings.regimes:
                yield row("joint_pretrained", joint, [first.name])
    if settings.whole:
        network = unary.model_dump(include={"C", "seed", "length", "pixels", "hidden_sizes"})
        whole = WholeWordTrial(training=settings.second_stage, order=order, **network)
        yield from settings.whole.rows(whole, settings.grid, first.name)
    if variants := settings.variants:
        if variants.mlp_hidden_size:
            pairs = settings.pairs.changed({"hidden_size": variants.mlp_hidden_size})
            yield row("joint_mlp", joint, pairs=pairs)
        if variants.hinge_gain:
            pairs = settings.pairs.changed({"gain": variants.hinge_gain})
            yield _untested(row("joint_hinge", joint, pairs=pairs, loss="hinge"))
        if variants.algorithm1:
            yield _untested(row("joint_algorithm1", joint, algorithm1=variants.algorithm1))
        if variants.longer_epochs:
            training = replace(settings.training, epochs=variants.longer_epochs)
            yield _untested(row("joint_longer", joint, training=training))
        if variants.linear:
            yield _untested(row("joint", joint, prefix=f"layers0_order{order}_", hidden_sizes=[]))


def _untested(row: Row) -> Row:
    """No verdict turns on whether such a row has converged."""
    return replace(row, control=1)
