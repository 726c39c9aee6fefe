"""The block `pose.data` of `params.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from disco.datasets.coco import Pixels
from disco.keypoints.backbones import Backbone
from disco_pipelines.api import Settings

Count = Annotated[int, Field(ge=2, le=10**6)]
Share = Annotated[float, Field(gt=0, le=0.25)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Counts(Settings):
    train: Count
    validation: Count
    test: Count


class Jitter(Settings):
    """How far every box is scaled and shifted at random, in all splits."""

    scale: float = Field(ge=0, le=1)
    shift: float = Field(ge=0, le=0.5)


class Augmentation(Settings):
    """The views of the training split. The backbone sees each just once, in `prepare`."""

    box_views: float = Field(ge=1, le=1000)
    whole_views: float = Field(ge=0, le=1000)
    fewest_views: int = Field(ge=0, le=10**6)
    turn_degrees: float = Field(ge=0, le=180)
    mirror: bool


class PoseData(Settings):
    path: str | None = Field(min_length=1)
    images: str | None = Field(min_length=1)
    category: Name | None
    labelled_on: Pixels | None = None
    validation: Share
    test: Share
    source: Literal["lspet", "stick_figures"]
    pictures: Counts
    seed: int = Field(ge=0)
    backbone: Backbone
    jitter: Jitter
    augmentation: Augmentation

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if not self.path and (self.images or self.category):
            raise ValueError("images and category need a path, which names the COCO file")
        return self
