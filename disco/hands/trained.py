"""A saved hand model, which goes from a raw depth frame to poses."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.generative.trained import TrainedModel, sample_one
from disco.hands.augmentation import from_crop_space
from disco.hands.camera import NYU, NYU_FRAME, Camera, FrameSize, check_frame, uvd_to_xyz
from disco.hands.depth import Centre, crop_cube, find_centre, frame_key
from disco.hands.locator import Locator
from disco.hands.metrics import best_poses, meu_poses
from disco.hands.network import Architecture, hand_network
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.skeleton import NYU_SKELETON
from disco.hands.voting import VotingArchitecture, VotingNet
from disco.migrations import upgrade_hand_description
from disco.model_file import State, part_of
from disco.skeleton import Skeleton
from disco.training.noise import Seed

AnyArchitecture = Architecture | ResidualArchitecture | VotingArchitecture

_NETWORKS = {"paper": Architecture, "residual": ResidualArchitecture, "voting": VotingArchitecture}
_STORED_AS_IS = ("image_size", "cube_mm", "centre", "trained_on", "test_samples", "widening")
_DEFAULT_SAMPLES = 100


def build_network(architecture: AnyArchitecture, image_size: int, joints: int) -> DiscoNet:
    if isinstance(architecture, VotingArchitecture):
        return VotingNet(architecture, joints)
    if isinstance(architecture, ResidualArchitecture):
        return residual_network(architecture, image_size, joints)
    return hand_network(architecture, image_size, joints)


@dataclass(frozen=True)
class PoseModel(TrainedModel):
    """Samples hand poses for a depth image. The pipeline saves these; `disco.load_model` opens one.

    Attributes:
        centre: Where its training cubes were centred: `label_free` or `labelled_palm`.
        trained_on: A description of its data.
        skeleton: The `names` of its joints, and the `edges` between them.
        camera: That of its training frames, which have about `frame_size`.
        locator: What finds the hand. Without one, a `label_free` model takes the nearest object.
        test_samples: How many samples a frame had on the test split. If it is given,
            `random_state=0` draws those very samples, apart from the widening.
        widening: The factor by which `sample` scales the poses' offsets from their mean. It is
            fitted on validation, so that their intervals hold on new frames.
    """

    kind = "hand"

    network: DiscoNet
    architecture: AnyArchitecture
    image_size: int
    cube_mm: float
    centre: Centre
    trained_on: str
    skeleton: Skeleton = NYU_SKELETON
    camera: Camera = NYU
    frame_size: FrameSize = NYU_FRAME
    locator: Locator | None = None
    test_samples: int | None = None
    widening: float = 1.0

    @property
    def decision_samples(self) -> int:
        """The number of samples from which `predict` chooses its pose."""
        return self.test_samples or _DEFAULT_SAMPLES

    def locate(self, depth: ArrayLike, camera: Camera | None = None) -> NDArray[np.float64]:
        """Finds the hand in a frame, and returns the centre (u, v, d) of its cube."""
        if self.centre == "labelled_palm":
            raise InputError(
                "this model learnt on cubes around the labelled palm, and cannot find the hand "
                "itself. Give the palm as --centre u,v,d, or in Python as centre_uvd; or train one "
                "with hand.data.centre: label_free"
            )
        depth, camera = check_frame(depth, camera, self.camera, self.frame_size)
        if self.locator:
            return self.locator.locate(depth, camera)
        return find_centre(depth, camera=camera)

    def crop(
        self, depth: ArrayLike, centre_uvd: ArrayLike, camera: Camera | None = None
    ) -> NDArray[np.float32]:
        """Cuts out the cube that the network sees."""
        depth, camera = check_frame(depth, camera, self.camera, self.frame_size)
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
        """Draws poses (n_samples, J, 3) in camera coordinates, for a frame (H, W) in millimetres.

        Without `centre_uvd`, the model finds the hand. Without `camera`, the frame must be of the
        camera that it was trained on.
        """
        poses = self._draw(depth, n_samples, centre_uvd, random_state, camera)
        if self.widening == 1:
            return poses
        # Not the mean of those samples, which would make them depend on each other.
        mean = self._draw(depth, self.decision_samples, centre_uvd, 0, camera).mean(0)
        return mean + np.float32(self.widening) * (poses - mean)

    def _draw(
        self,
        depth: ArrayLike,
        n_samples: int,
        centre_uvd: ArrayLike | None,
        random_state: Seed,
        camera: Camera | None,
    ) -> NDArray[np.float32]:
        depth, camera = check_frame(depth, camera, self.camera, self.frame_size)
        centre_uvd = self.locate(depth, camera) if centre_uvd is None else centre_uvd
        crop, example = torch.from_numpy(self.crop(depth, centre_uvd, camera))[None], 0
        if self.test_samples:  # Round and seed as the prepared splits do, to repeat the scores.
            crop, example = crop.half().float(), frame_key(depth)
        poses = sample_one(self.network, crop, n_samples, random_state, example)[None]
        centre = torch.from_numpy(uvd_to_xyz(centre_uvd, camera=camera)).float()[None]
        if isinstance(self.architecture, Architecture):
            poses = centre.repeat(1, len(self.skeleton.names)) + self.cube_mm / 2 * poses
        else:
            poses = from_crop_space(poses, centre, torch.tensor([self.cube_mm]))
        return poses.view(n_samples, -1, 3).numpy()

    def predict(
        self,
        depth: ArrayLike,
        *,
        centre_uvd: ArrayLike | None = None,
        random_state: Seed = 0,
        camera: Camera | None = None,
    ) -> NDArray[np.float32]:
        """Returns one pose (J, 3): the one whose mean joint error the experiment's table gives."""
        samples = self._draw(depth, self.decision_samples, centre_uvd, random_state, camera)
        decide = best_poses if isinstance(self.architecture, VotingArchitecture) else meu_poses
        return decide(torch.from_numpy(samples).flatten(1)[None])["mejee"].view(-1, 3).numpy()

    def _contents(self) -> tuple[Mapping[str, Any], State]:
        about = {
            "network": next(n for n, kind in _NETWORKS.items() if type(self.architecture) is kind),
            "architecture": asdict(self.architecture),
            "skeleton": asdict(self.skeleton),
            "camera": self.camera,
            "frame_size": self.frame_size,
            **{key: getattr(self, key) for key in _STORED_AS_IS},
        }
        locator = self.locator.state_dict(prefix="locator.") if self.locator else {}
        return about, {**self.network.state_dict(), **locator}

    @classmethod
    def restore(cls, about: Mapping[str, Any], state: State) -> Self:
        about = upgrade_hand_description(about)
        architecture = _NETWORKS[about["network"]](**about["architecture"])
        skeleton, locator_state = Skeleton(**about["skeleton"]), part_of(state, "locator")
        with torch.device("meta"):
            network = build_network(architecture, about["image_size"], len(skeleton.names))
            locator = Locator() if locator_state else None
        own = {name: values for name, values in state.items() if not name.startswith("locator.")}
        network.load_state_dict(own, assign=True)
        if locator:
            locator.load_state_dict(locator_state, assign=True)
        return cls(
            network,
            architecture,
            skeleton=skeleton,
            camera=Camera(*about["camera"]),
            frame_size=tuple(about["frame_size"]),
            locator=locator,
            **{key: about[key] for key in _STORED_AS_IS},
        )
