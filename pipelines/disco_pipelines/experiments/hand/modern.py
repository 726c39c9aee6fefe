"""The modern recipe: the same objective, with a residual network and augmented cubes."""

from torch import Tensor, nn

from disco.hands.augmentation import NUM_DRAWS, Augmentation
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.views import from_view, to_view
from disco.scoring.coefficients import energy_score
from disco.training.loop import Batch
from disco.training.noise import Noise
from disco_pipelines.engine.fit import Descent


class ModernTrial(Descent):
    network: ResidualArchitecture
    image_size: int
    augmentation: Augmentation
    samples: int

    def build(self) -> "ModernModel":
        return ModernModel(self)


class ModernModel(nn.Module):
    """It learns poses in the crop's view, and predicts them in camera coordinates."""

    def __init__(self, trial: ModernTrial) -> None:
        super().__init__()
        self.trial = trial
        self.network = residual_network(trial.network, trial.image_size)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        cube = batch["centre"], batch["cube_mm"]
        pose = to_view(batch["pose"][:, None], *cube)[:, 0]
        crop, pose = self.trial.augmentation.apply(
            batch["depth"].float(), pose, *cube, noise.uniform(NUM_DRAWS)
        )
        return energy_score(self._views(crop, noise, self.trial.samples), pose)

    def sample(self, batch: Batch, noise: Noise, count: int) -> Tensor:
        views = self._views(batch["depth"].float(), noise, count)
        return from_view(views, batch["centre"], batch["cube_mm"])

    def _views(self, crop: Tensor, noise: Noise, count: int) -> Tensor:
        return self.network(crop[:, None], noise.uniform(count, self.network.noise_size))
