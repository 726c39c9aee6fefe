"""A keypoint network, as a trial."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from disco.keypoints.backbones import Backbone
from disco.keypoints.network import Architecture, KeypointNet, Kind
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch, Data
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco_pipelines.api import Descent, Noise


class PoseTrial(Descent):
    """A network learns from boxes and whole images alike.

    Attributes:
        whole: Whether the parts that see no image learn from whole images, or else from boxes.
            They are BASE's spread and all of `marginal`, and cannot tell the two apart.
    """

    kind: Kind
    backbone: Backbone
    network: Architecture
    gamma: float
    beta: float = Field(gt=0, lt=2)
    C: float = Field(ge=0, le=10)
    samples: int
    dropout: float
    heat_map_weight: float
    whole: bool = False

    def build(self) -> "PoseLearner":
        return PoseLearner(self)

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        model.create(data["target"].shape[1])
        return super().train(model, data, checkpoints, after_epoch)


class PoseLearner(nn.Module):
    """The data decide how many keypoints it has, so its network comes with data or weights."""

    network: KeypointNet
    points: Tensor

    def __init__(self, trial: PoseTrial) -> None:
        super().__init__()
        self.trial = trial
        self.register_buffer("points", torch.tensor(0))

    def create(self, points: int) -> None:
        if not self.points:
            network = KeypointNet(self.trial.kind, points, self.trial.backbone, self.trial.network)
            self.network = network.to(self.points.fill_(points).device)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        self.create(int(state_dict["points"]))
        return super().load_state_dict(state_dict, *args, **options)

    def sample(self, features: Tensor, num_samples: int, *, noise: Noise) -> Tensor:
        """Poses (B, K, J, 2), in the coordinates of the view."""
        return self.network.sample(features, num_samples, noise=noise).unflatten(-1, (-1, 2))

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        trial, network = self.trial, self.network
        features = batch["features"]
        kept = noise.uniform(1, 1, features.shape[-1]) > 2 * trial.dropout - 1
        encoded = network.encoder(features * (kept / (1 - trial.dropout)).to(features))
        centres, scatter = network.head.parts(
            encoded, noise.uniform(trial.samples, network.noise_size)
        )
        in_own_views = batch["observed"] & (batch["whole"] == trial.whole)[:, None]
        observed = in_own_views if trial.kind == "marginal" else batch["observed"]
        target = batch["target"].where(observed[..., None], 0)

        def score(samples: Tensor, among: Tensor, gamma: float) -> Tensor:
            mask = among.repeat_interleave(2, dim=1)
            return energy_score(samples, target.flatten(1), beta=trial.beta, gamma=gamma, mask=mask)

        if trial.kind == "base":
            loss = score(centres, observed, 0)
            loss = loss + score(centres.detach() + scatter, in_own_views, 0.5)
        else:
            loss = score(centres + scatter, observed, trial.gamma)
        return loss + trial.heat_map_weight * network.heat_map_loss(encoded, target, observed)
