"""The modern recipe: augmented cubes, dense votes, and a spread that is fitted on validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from disco.hands.augmentation import NUM_DRAWS, Augmentation, from_crop_space, to_crop_space
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.voting import (
    TYPICAL_SPREAD,
    CentredSamples,
    VotingArchitecture,
    VotingNet,
    Widening,
    mlp_on_votes,
    pose_loss,
)
from disco.scoring.energy import energy_score
from disco.training.batches import Data
from disco.training.predict import predict
from disco_pipelines.api import Batch, Checkpoints, History, Noise
from disco_pipelines.experiments.hand.model import NYU_JOINTS, HandModel, HandTrial, crops

_CALIBRATION_SAMPLES = 50


class AugmentedTrial(HandTrial):
    """A trial that learns from augmented cubes, with its poses in crop space."""

    augmentation: Augmentation
    samples: int

    def augmented(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Returns augmented crops (B, 1, S, S) and their poses (B, 3 J)."""
        cube = batch["centre"], batch["cube_mm"]
        pose = to_crop_space(batch["pose"][:, None], *cube)[:, 0]
        crop, pose = self.augmentation.apply(
            batch["depth"].float(), pose, *cube, noise.uniform(NUM_DRAWS)
        )
        return crop[:, None], pose


class CropSpaceModel(HandModel):
    """A model whose network predicts in crop space."""

    trial: AugmentedTrial

    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        batch = self.trial.select_cubes(batch)
        samples = self.network.sample(crops(batch), num_samples, noise=noise)
        return from_crop_space(samples, batch["centre"], batch["cube_mm"])


class VotingTrial(AugmentedTrial):
    network: VotingArchitecture

    def build(self, joints: int = NYU_JOINTS) -> "VotingModel":
        return VotingModel(self, joints)

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        def in_one_view(history: History) -> None:
            """Validates each epoch in one view, since all would add half to the training time."""
            turns = model.network.turns
            model.network.turns = torch.eye(3, device=turns.device)[None]
            try:
                after_epoch(history)
            finally:
                model.network.turns = turns

        return super().train(model, data, checkpoints, in_one_view)

    def calibrate(self, model: "VotingModel", validation: Data) -> None:
        for draw, widening in (
            (model.centred_disco, model.network.widening),
            (model.centred_gaussian, model.gaussian_widening),
        ):
            outputs = partial(_in_millimetres, draw)
            widening.fit(
                **predict(model, self.select_cubes(validation), outputs, key="calibration")
            )


class VotingModel(CropSpaceModel):
    """The voting network, with a Gaussian head beside its sampling head, as a baseline.

    Both learn by the energy score how the labels lie around the same pose, which neither changes.
    """

    network: VotingNet

    def __init__(self, trial: VotingTrial, joints: int) -> None:
        super().__init__(trial, joints, VotingNet(trial.network, joints))
        self.gaussian, self.gaussian_widening = mlp_on_votes(trial.network, joints), Widening()

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        crop, pose = self.trial.augmented(batch, noise)
        network, count = self.network, self.trial.samples
        votes = network.encoder(crop)
        refined = network.refine(votes.features().detach())
        loss = votes.loss(pose) + pose_loss(refined[:, : network.outputs], pose)

        features = refined.detach()[:, None]
        sampled = network.head(features, noise.uniform(count, network.noise_size - 1))
        offsets = self._deviations(features) * noise.normal(count, network.outputs)
        gaussian = features[..., : network.outputs] + offsets
        return loss + energy_score(sampled, pose) + energy_score(gaussian, pose)

    def sample_gaussian(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """Draws poses as `sample` does, but from the Gaussian head."""
        batch = self.trial.select_cubes(batch)
        samples = self.gaussian_widening(self.centred_gaussian(batch, num_samples, noise))
        return from_crop_space(samples, batch["centre"], batch["cube_mm"])

    def centred_disco(self, batch: Batch, count: int, noise: Noise) -> CentredSamples:
        features = self.network.encode_views(crops(batch))
        return self.network.centred_samples(features, noise.uniform(count, self.network.noise_size))

    def centred_gaussian(self, batch: Batch, count: int, noise: Noise) -> CentredSamples:
        """Draws each coordinate from a Gaussian, with the variance within and between views."""
        features = self.network.encode_views(crops(batch))
        poses = self.network.poses_of_views(features)
        in_views = self._deviations(features).square().unflatten(-1, (-1, 3))
        within = (in_views @ self.network.turns.mT.square()).flatten(-2)
        centre = poses.mean(1, keepdim=True)
        variance = (within + (poses - centre).square()).mean(1, keepdim=True)
        offsets = variance.sqrt() * noise.normal(count, centre.shape[-1])
        return CentredSamples(centre, offsets, variance.mean(-1, keepdim=True).sqrt())

    def _deviations(self, features: Tensor) -> Tensor:
        return TYPICAL_SPREAD * (0.3 * self.gaussian(features).float()).exp()


class ResidualTrial(AugmentedTrial):
    """The recipe without votes: a residual network, trained by the energy score alone."""

    network: ResidualArchitecture

    def build(self, joints: int = NYU_JOINTS) -> "ResidualModel":
        return ResidualModel(self, joints, residual_network(self.network, self.image_size, joints))


class ResidualModel(CropSpaceModel):
    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        crop, pose = self.trial.augmented(batch, noise)
        return energy_score(self.network.sample(crop, self.trial.samples, noise=noise), pose)


def _in_millimetres(
    draw: Callable[[Batch, int, Noise], CentredSamples], batch: Batch, noise: Noise
) -> Batch:
    """Returns the arguments of `Widening.fit` for a batch, in camera coordinates."""
    centre, offsets, spread = draw(batch, _CALIBRATION_SAMPLES, noise)
    cube = batch["centre"], batch["cube_mm"]
    samples, centre = from_crop_space(centre + offsets, *cube), from_crop_space(centre, *cube)
    return {"offsets": samples - centre, "errors": batch["pose"] - centre[:, 0], "spread": spread}
