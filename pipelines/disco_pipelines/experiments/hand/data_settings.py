"""The block `hand.data` of `params.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from disco.datasets import cvar
from disco.datasets.nyu import FIRST_SUBJECT_FRAMES
from disco.hands.camera import Camera
from disco.hands.cube import Centre
from disco.hands.skeleton import NYU_SKELETON
from disco_pipelines.api import Settings

MAX_FRAMES = 10**7

Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class FrameCounts(Settings):
    """The frames in each split. None takes all that are left."""

    train: int | None = Field(ge=1, le=MAX_FRAMES)
    validation: int = Field(ge=2, le=MAX_FRAMES)
    test: int | None = Field(ge=2, le=MAX_FRAMES)


class Stretches(Settings):
    """How each video is cut: the shares of two splits, and the frames left out before each."""

    validation: float = Field(default=0.12, gt=0, le=0.4)
    test: float = Field(default=0.2, gt=0, le=0.4)
    gap: int = Field(default=10, ge=0)


class CameraSettings(Settings):
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float

    def camera(self) -> Camera:
        return Camera(self.fx, self.fy, self.cx, self.cy)


class DataSettings(Settings):
    path: str | None = Field(default=None, min_length=1)
    camera: CameraSettings | None = None
    joints: list[Name] | None = Field(default=None, min_length=1)
    source: Literal["nyu", "nyu_poses", "kinematic", "cvar"]
    stretches: Stretches = Stretches()
    test_videos: list[Name] = []
    frames: FrameCounts
    block: int = Field(ge=1)
    seed: int = Field(ge=0)
    size: int = Field(ge=1, le=1024)
    centre: Centre = "label_free"
    locator_steps: int = Field(default=2000, ge=0, le=10**6)
    cube_mm: float = Field(gt=0)
    second_subject_cube_mm: float | None = Field(gt=0)
    published: bool

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.path and not self.camera:
            raise ValueError(
                "path needs its camera, as in {fx: 224.5, fy: 230.5, cx: 160, cy: 120}"
            )
        if not self.path and (self.camera or self.joints):
            raise ValueError("camera and joints need a path, which names the file of labels")
        needed = {"nyu_poses": ("test",), "kinematic": ("train", "test")}.get(self.origin, ())
        for split in needed:
            if getattr(self.frames, split) is None:
                raise ValueError(f"the source {self.source} needs a number for frames.{split}")
        return self

    @property
    def origin(self) -> str:
        """The source, unless the user's `own` frames take its place."""
        return "own" if self.path else self.source

    @property
    def has_videos(self) -> bool:
        """Whether it is a set of labelled videos, rather than NYU or a stand-in for that."""
        return self.origin in ("own", "cvar")

    @property
    def papers_centre(self) -> Centre:
        """Where the cubes of the paper's rows lie. Only NYU's skeleton has the paper's palm."""
        return "label_free" if self.has_videos else self.centre

    @property
    def scores_published(self) -> bool:
        """A user's own frames need no download."""
        return self.published and not self.path

    @property
    def joint_names(self) -> list[str] | None:
        if self.path:
            return self.joints
        return list((cvar.SKELETON if self.source == "cvar" else NYU_SKELETON).names)

    def cube_of_test_frame(self, index: int) -> float:
        second = self.second_subject_cube_mm if index >= FIRST_SUBJECT_FRAMES else None
        return second or self.cube_mm
