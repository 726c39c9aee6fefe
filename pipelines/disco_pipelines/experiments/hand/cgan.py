"""The paper's network as the generator of a conditional GAN."""

from torch import Tensor, nn

from disco.generative.cgan import Critic, adversarial_loss
from disco.hands.network import convolutions, initialise
from disco.hands.skeleton import POSE_SCALE
from disco.training.batches import Batch
from disco.training.noise import Noise, derive_seed, seed_generators
from disco_pipelines.experiments.hand.model import (
    NYU_JOINTS,
    PaperModel,
    PaperTrial,
    crops,
    pose_in_cube,
)


class CganTrial(PaperTrial):
    penalty: float

    def build(self, joints: int = NYU_JOINTS) -> "CganModel":
        return CganModel(self, joints)

    def start(self, model: "CganModel", weights: dict[str, Tensor]) -> None:
        """Gives the generator and the discriminator a DISCO model's convolutions, frozen."""
        # The documented results drew the other layers from this seed, after the source's.
        seed_generators(derive_seed(self.seed, "weights"))
        source = PaperModel(self, int(weights["joints"]))
        model.load_state_dict(self.build_for_weights(weights).state_dict())

        source.load_state_dict(weights)
        for player in (model.network, model.encoder):
            for layer, trained in zip(_convolutions(player), _convolutions(source), strict=True):
                layer.load_state_dict(trained.state_dict())
                layer.requires_grad_(False)


class CganModel(PaperModel):
    """The discriminator is `critic`, over an `encoder` like the generator's convolutions."""

    trial: CganTrial

    def __init__(self, trial: CganTrial, joints: int) -> None:
        super().__init__(trial, joints)
        self.encoder = convolutions(trial.network)
        initialise(self.encoder, trial.network.initial_std)
        features = trial.network.count_features(trial.image_size)
        self.critic = Critic(features, 3 * joints, trial.network.hidden_size)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        return adversarial_loss(
            self.critic,
            self.encoder(crops(batch)),
            self.network.sample(crops(batch), self.trial.samples, noise=noise) / POSE_SCALE,
            pose_in_cube(batch) / POSE_SCALE,
            penalty=self.trial.penalty,
        )


def _convolutions(network: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
