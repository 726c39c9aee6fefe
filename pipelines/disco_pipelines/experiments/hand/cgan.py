"""The paper's network as the generator of a conditional GAN."""

from torch import Tensor, nn

from disco.generative.cgan import Critic, adversarial_loss
from disco.hands.network import convolutions, initialise
from disco.hands.skeleton import NUM_SCORED, POSE_SCALE
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.hand.model import PaperModel, PaperTrial, crops, pose_in_cube


class CganTrial(PaperTrial):
    penalty: float

    def build(self) -> "CganModel":
        return CganModel(self)

    def start(self, model: "CganModel", weights: dict[str, Tensor]) -> None:
        """Give both players a DISCO model's convolutions, and freeze them."""
        source = PaperModel(self)
        source.load_state_dict(weights)
        for player in (model.network, model.encoder):
            for layer, trained in zip(_convolutions(player), _convolutions(source), strict=True):
                layer.load_state_dict(trained.state_dict())
                layer.requires_grad_(False)


class CganModel(PaperModel):
    """The discriminator is `critic`, over an `encoder` like the generator's convolutions."""

    def __init__(self, trial: CganTrial) -> None:
        super().__init__(trial)
        self.trial = trial
        self.encoder = convolutions(trial.network)
        initialise(self.encoder, trial.network.initial_std)
        features = trial.network.count_features(trial.image_size)
        self.critic = Critic(features, 3 * NUM_SCORED, trial.network.hidden_size)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        return adversarial_loss(
            self.critic,
            self.encoder(crops(batch)),
            self.sample_in_cube(batch, self.trial.samples, noise=noise) / POSE_SCALE,
            pose_in_cube(batch) / POSE_SCALE,
            penalty=self.trial.penalty,
        )


def _convolutions(network: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
