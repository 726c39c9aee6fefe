"""A saved keypoint model, which goes from a raw photograph to keypoints."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from disco.errors import InputError
from disco.generative.trained import TrainedModel, sample_one
from disco.images import read_upright, to_upright_rgb
from disco.keypoints.backbones import Backbone
from disco.keypoints.network import Architecture, KeypointNet
from disco.keypoints.views import View
from disco.model_file import State
from disco.skeleton import Skeleton
from disco.training.noise import Seed

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class KeypointModel(TrainedModel):
    """Samples keypoints for a photograph. The pipeline saves these; `disco.load_model` opens one.

    Attributes:
        features: The frozen network that `backbone` describes.
        knows_whole_images: Whether it was trained on these as well as on boxes.
        trained_on: A description of its data.
    """

    kind = "keypoints"

    features: nn.Module
    network: KeypointNet
    backbone: Backbone
    architecture: Architecture
    skeleton: Skeleton
    knows_whole_images: bool
    trained_on: str

    @torch.no_grad()
    def sample(
        self,
        photo: "str | PathLike[str] | Image | NDArray[np.uint8]",
        n_samples: int,
        *,
        box: Sequence[float] | None = None,
        random_state: Seed = None,
    ) -> NDArray[np.float32]:
        """Draws keypoints (n_samples, J, 2), as x and y in the upright photograph's pixels.

        Args:
            photo: A file, a Pillow image, or bytes with shape (H, W) or (H, W, 3).
            n_samples: How many whole poses to draw.
            box: Left, top, width and height of the one instance to look at. By default it looks
                at the whole photograph.
            random_state: Fixes the samples.
        """
        if box is None and not self.knows_whole_images:
            raise InputError(
                "this model has learnt from boxes alone. Give it --box, or in Python box=; or "
                "train one with pose.data.augmentation.whole_views above 0"
            )
        image = _open_photo(photo)
        view = view_of(image, box)
        pixels = torch.from_numpy(view.crop(image, self.backbone.image_size))
        features = self.features(pixels[None])[0].half()  # As they were stored for training.
        points = sample_one(self.network, features, n_samples, random_state).view(n_samples, -1, 2)
        return view.to_pixels(points.numpy()).astype(np.float32)

    def _contents(self) -> tuple[Mapping[str, Any], State]:
        about = {
            "backbone": asdict(self.backbone),
            "architecture": asdict(self.architecture),
            "skeleton": asdict(self.skeleton),
            "knows_whole_images": self.knows_whole_images,
            "trained_on": self.trained_on,
        }
        modules = nn.ModuleDict({"features": self.features, "network": self.network})
        return about, modules.state_dict()

    @classmethod
    def restore(cls, about: Mapping[str, Any], state: State) -> Self:
        backbone, skeleton = Backbone(**about["backbone"]), Skeleton(**about["skeleton"])
        architecture = Architecture(**about["architecture"])
        with torch.device("meta"):
            network = KeypointNet("disco", len(skeleton.names), backbone, architecture)
            features = backbone.build()
        modules = nn.ModuleDict({"features": features, "network": network})
        modules.load_state_dict(state, assign=True)
        whole, trained_on = about["knows_whole_images"], about["trained_on"]
        return cls(features, network, backbone, architecture, skeleton, whole, trained_on)


def view_of(image: "Image", box: Sequence[float] | None) -> View:
    """Checks a box, and returns its view. Without a box, that is the whole image."""
    if box is None:
        return View.of_whole(*image.size)
    if len(box) != 4 or not np.isfinite(box).all() or min(box[2:]) <= 0:
        raise InputError("box must be 4 numbers: left, top, and a width and height above 0")
    view, (width, height) = View.of_box(*box), image.size
    if not (0 <= view.x <= width and 0 <= view.y <= height) or max(box[2:]) < 2:
        raise InputError(
            f"box must be left, top, width and height in pixels, with its centre within the "
            f"photograph's {width} × {height}"
        )
    return view


def _open_photo(photo: Any) -> "Image":
    from PIL import Image

    if isinstance(photo, str | PathLike):
        return read_upright(Path(photo))
    if not isinstance(photo, Image.Image):
        pixels = np.asarray(photo)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
            raise InputError(
                f"photo must be uint8 with shape (H, W, 3), not {pixels.dtype} with {pixels.shape}"
            )
        photo = Image.fromarray(pixels)
    return to_upright_rgb(photo, "photo")
