"""The paper's network with its objective."""

from torch import Tensor, nn

from disco.hands.network import Architecture, hand_network
from disco.hands.skeleton import NUM_SCORED
from disco.scoring.coefficients import energy_score
from disco.training.loop import Batch
from disco.training.noise import Noise
from disco_pipelines.engine.fit import TrialSettings


class HandTrial(TrialSettings):
    """BASE is the trial with no noise, γ = 0 and one sample."""

    network: Architecture
    image_size: int
    gamma: float
    beta: float
    samples: int


class HandModel(nn.Module):
    """It learns in the cube's coordinates, which run from −1 to 1, and predicts in millimetres."""

    def __init__(self, trial: HandTrial) -> None:
        super().__init__()
        self.trial = trial
        self.network = hand_network(trial.network, trial.image_size)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        centre, half = _cube(batch)
        samples = self._sample_in_cube(batch, noise, self.trial.samples)
        target = (batch["pose"] - centre) / half
        return energy_score(samples, target, beta=self.trial.beta, gamma=self.trial.gamma)

    def sample(self, batch: Batch, noise: Noise, count: int) -> Tensor:
        """Poses (B, count, 42) in camera coordinates. BASE's are all the same."""
        centre, half = _cube(batch)
        samples = self._sample_in_cube(batch, noise, count if self.network.noise_size else 1)
        return (centre[:, None] + half[:, None] * samples).expand(-1, count, -1)

    def _sample_in_cube(self, batch: Batch, noise: Noise, count: int) -> Tensor:
        depth = batch["depth"][:, None].float()
        return self.network(depth, noise.uniform(count, self.network.noise_size))


def _cube(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each cube's centre, once for every joint, and half its side."""
    return batch["centre"].repeat(1, NUM_SCORED), batch["cube_mm"][:, None] / 2
