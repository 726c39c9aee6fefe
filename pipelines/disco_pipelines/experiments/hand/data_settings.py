"""The block `hand.data` of `params.yaml`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from disco.datasets.nyu import FIRST_SUBJECT_FRAMES
from disco.hands.cube import Centre
from disco_pipelines.api import Settings

MAX_FRAMES = 10**7


class FrameCounts(Settings):
    """The frames in each split. None takes all that are left."""

    train: int | None = Field(ge=1, le=MAX_FRAMES)
    validation: int = Field(ge=2, le=MAX_FRAMES)
    test: int | None = Field(ge=2, le=MAX_FRAMES)


class DataSettings(Settings):
    source: Literal["nyu", "nyu_poses", "kinematic"]
    frames: FrameCounts
    block: int = Field(ge=1)
    seed: int = Field(ge=0)
    size: int = Field(ge=1, le=1024)
    centre: Centre
    cube_mm: float = Field(gt=0)
    second_subject_cube_mm: float | None = Field(gt=0)
    published: bool

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        needed = {"nyu": (), "nyu_poses": ("test",), "kinematic": ("train", "test")}[self.source]
        for split in needed:
            if getattr(self.frames, split) is None:
                raise ValueError(f"the source {self.source} needs a number for frames.{split}")
        return self

    def cube_of_test_frame(self, index: int) -> float:
        second = self.second_subject_cube_mm if index >= FIRST_SUBJECT_FRAMES else None
        return second or self.cube_mm
