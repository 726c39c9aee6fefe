"""A trained hand network, with all that it takes to go from a depth frame to poses."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from disco.generative.disconet import DiscoNet
from disco.generative.trained import TrainedModel, sample_one
from disco.hands.camera import NYU, Camera, uvd_to_xyz
from disco.hands.cube import Centre, crop_cube, find_centre
from disco.hands.network import Architecture, hand_network
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.skeleton import NUM_SCORED
from disco.hands.views import from_view
from disco.model_file import State
from disco.training.noise import Seed


@dataclass(frozen=True)
class PoseModel(TrainedModel):
    """Samples hand poses for a depth image. The pipeline saves these; `disco.load_model` opens one.

    Attributes:
        centre: Where its training cubes were centred.
        trained_on: A description of its data.
    """

    kind = "hand"

    network: DiscoNet
    architecture: Architecture | ResidualArchitecture
    image_size: int
    cube_mm: float
    centre: Centre
    trained_on: str

    def crop(
        self, depth: ArrayLike, centre_uvd: ArrayLike, camera: Camera | None = None
    ) -> NDArray[np.float32]:
        """Cuts out the cube that the network sees."""
        return crop_cube(
            depth, centre_uvd, cube_mm=self.cube_mm, size=self.image_size, camera=camera
        )

    def sample(
        self,
        depth: ArrayLike,
        n_samples: int,
        *,
        centre_uvd: ArrayLike | None = None,
        random_state: Seed = None,
        camera: Camera | None = None,
    ) -> NDArray[np.float32]:
        """Poses (n_samples, 14, 3) in camera coordinates, for a frame (H, W) in millimetres.

        Without `centre_uvd`, the cube is centred on the nearest object. Without `camera`, the
        frame must be NYU's.
        """
        centre_uvd = find_centre(depth, camera=camera) if centre_uvd is None else centre_uvd
        crop = torch.from_numpy(self.crop(depth, centre_uvd, camera))[None]
        centre = torch.from_numpy(uvd_to_xyz(centre_uvd, camera=camera or NYU)).float()[None]
        poses = sample_one(self.network, crop, n_samples, random_state)[None]
        if isinstance(self.architecture, ResidualArchitecture):
            poses = from_view(poses, centre, torch.tensor([self.cube_mm]))
        else:
            poses = centre.repeat(1, NUM_SCORED) + self.cube_mm / 2 * poses
        return poses.view(n_samples, NUM_SCORED, 3).numpy()

    def _contents(self) -> tuple[Mapping[str, Any], State]:
        about = {
            "network": "paper" if isinstance(self.architecture, Architecture) else "residual",
            "architecture": asdict(self.architecture),
            **{key: getattr(self, key) for key in _PLAIN},
        }
        return about, self.network.state_dict()

    @classmethod
    def restore(cls, about: Mapping[str, Any], state: State) -> Self:
        kind, build = _NETWORKS[about["network"]]
        architecture = kind(**about["architecture"])
        with torch.device("meta"):
            network = build(architecture, about["image_size"])
        network.load_state_dict(state, assign=True)
        return cls(network, architecture, *(about[key] for key in _PLAIN))


_PLAIN = ("image_size", "cube_mm", "centre", "trained_on")
_NETWORKS: dict[str, Any] = {
    "paper": (Architecture, hand_network),
    "residual": (ResidualArchitecture, residual_network),
}
