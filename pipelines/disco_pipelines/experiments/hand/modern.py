"""The modern recipe: augmented cubes, dense votes, and a spread that is fitted on validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from disco.hands.augmentation import NUM_DRAWS, Augmentation, from_view, to_view
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.voting import VotingArchitecture, VotingNet, mlp_on_votes, pose_loss
from disco.hands.widening import TYPICAL_SPREAD, Parts, Widening
from disco.scoring.coefficients import energy_score
from disco.training.batches import Data
from disco.training.predict import predict
from disco_pipelines.api import Batch, Checkpoints, History, Noise
from disco_pipelines.experiments.hand.learner import CubeTrial, Learner, crops

_CALIBRATION_SAMPLES = 50


class AugmentedTrial(CubeTrial):
    """A trial that learns from randomly changed cubes, in the crop's view."""

    augmentation: Augmentation
    samples: int

    def augmented(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """Crops (B, 1, S, S) and their poses (B, 3 J)."""
        cube = batch["centre"], batch["cube_mm"]
        pose = to_view(batch["pose"][:, None], *cube)[:, 0]
        crop, pose = self.augmentation.apply(
            batch["depth"].float(), pose, *cube, noise.uniform(NUM_DRAWS)
        )
        return crop[:, None], pose


class ViewModel(Learner):
    """A network that predicts in the crop's view."""

    def _sample(self, batch: Batch, num_samples: int, noise: Noise) -> Tensor:
        views = self.network.sample(crops(batch), num_samples, noise=noise)
        return from_view(views, batch["centre"], batch["cube_mm"])


class VotingTrial(AugmentedTrial):
    network: VotingArchitecture

    def build(self) -> "VotingModel":
        return VotingModel(self)

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        def in_one_view(history: History) -> None:
            """All views would cost the learning curve half as much time as the training."""
            turns = model.network.turns
            model.network.turns = torch.eye(3, device=turns.device)[None]
            try:
                after_epoch(history)
            finally:
                model.network.turns = turns

        return super().train(model, data, checkpoints, in_one_view)

    def calibrate(self, model: "VotingModel", validation: Data) -> None:
        for parts, widening in (
            (model.disco_parts, model.network.widening),
            (model.gaussian_parts, model.gaussian_widening),
        ):
            outputs = partial(_in_millimetres, parts)
            widening.fit(**predict(model, self.cubes(validation), outputs, key="calibration"))


class VotingModel(ViewModel):
    """The voting network, and beside its sampling head a Gaussian one, as that head's rival.

    Both learn by the energy score how the labels lie around the same pose, which neither changes.
    """

    network: VotingNet

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        crop, pose = self.trial.augmented(batch, noise)
        network, count = self.network, self.trial.samples
        votes = network.encoder(crop)
        refined = network.refine(votes.features().detach())
        loss = votes.loss(pose) + pose_loss(refined[:, : network.outputs], pose)

        features = refined.detach()[:, None]
        sampled = network.head(features, noise.uniform(count, network.noise_size - 1))
        scatter = self._deviations(features) * noise.normal(count, network.outputs)
        gaussian = features[..., : network.outputs] + scatter
        return loss + energy_score(sampled, pose) + energy_score(gaussian, pose)

    def sample_gaussian(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """As `sample`, from the Gaussian head."""
        batch = self.trial.cubes(batch)
        views = self.gaussian_widening(self.gaussian_parts(batch, num_samples, noise))
        return from_view(views, batch["centre"], batch["cube_mm"])

    def disco_parts(self, batch: Batch, count: int, noise: Noise) -> Parts:
        features = self.network.encode_views(crops(batch))
        return self.network.parts(features, noise.uniform(count, self.network.noise_size))

    def gaussian_parts(self, batch: Batch, count: int, noise: Noise) -> Parts:
        """One Gaussian for each coordinate, with the variance within and between the views."""
        features = self.network.encode_views(crops(batch))
        poses = self.network.poses_of_views(features)
        in_views = self._deviations(features).square().unflatten(-1, (-1, 3))
        within = (in_views @ self.network.turns.mT.square()).flatten(-2)
        middle = poses.mean(1, keepdim=True)
        variance = (within + (poses - middle).square()).mean(1, keepdim=True)
        offsets = variance.sqrt() * noise.normal(count, middle.shape[-1])
        return Parts(middle, offsets, variance.mean(-1, keepdim=True).sqrt())

    def _add_layers(self, joints: int) -> None:
        self.network = VotingNet(self.trial.network, joints)
        self.gaussian, self.gaussian_widening = mlp_on_votes(self.trial.network, joints), Widening()

    def _deviations(self, features: Tensor) -> Tensor:
        return TYPICAL_SPREAD * (0.3 * self.gaussian(features).float()).exp()


class ResidualTrial(AugmentedTrial):
    """The recipe without votes: a residual network, trained by the energy score alone."""

    network: ResidualArchitecture

    def build(self) -> "ResidualModel":
        return ResidualModel(self)


class ResidualModel(ViewModel):
    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        crop, pose = self.trial.augmented(batch, noise)
        return energy_score(self.network.sample(crop, self.trial.samples, noise=noise), pose)

    def _add_layers(self, joints: int) -> None:
        self.network = residual_network(self.trial.network, self.trial.image_size, joints)


def _in_millimetres(
    parts: Callable[[Batch, int, Noise], Parts], batch: Batch, noise: Noise
) -> Batch:
    """The arguments of `Widening.fit`."""
    middle, offsets, spread = parts(batch, _CALIBRATION_SAMPLES, noise)
    samples, middle = (
        from_view(views, batch["centre"], batch["cube_mm"]) for views in (middle + offsets, middle)
    )
    return {"offsets": samples - middle, "errors": batch["pose"] - middle[:, 0], "spread": spread}
