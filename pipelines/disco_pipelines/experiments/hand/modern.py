"""The modern recipe: the same objective, with a residual network and augmented cubes."""

from torch import Tensor, nn

from disco.hands.augmentation import NUM_DRAWS, Augmentation
from disco.hands.residual import ResidualArchitecture, residual_network
from disco.hands.views import from_view, to_view
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Descent


class ModernTrial(Descent):
    network: ResidualArchitecture
    image_size: int
    augmentation: Augmentation
    samples: int

    def build(self) -> "ModernModel":
        return ModernModel(self)


class ModernModel(nn.Module):
    """The residual network. It learns in the crop's view, and predicts in camera coordinates."""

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
        return energy_score(
            self.network.sample(crop[:, None], self.trial.samples, noise=noise), pose
        )

    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        views = self.network.sample(batch["depth"][:, None].float(), num_samples, noise=noise)
        return from_view(views, batch["centre"], batch["cube_mm"])
