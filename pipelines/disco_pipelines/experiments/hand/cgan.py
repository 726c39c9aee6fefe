"""The paper's network as the generator of a conditional GAN."""

from torch import Tensor, nn

from disco.generative.cgan import Critic, adversarial_loss
from disco.hands.network import convolutions, initialise
from disco.hands.skeleton import POSE_SCALE
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.hand.learner import crops
from disco_pipelines.experiments.hand.model import PaperModel, PaperTrial, pose_in_cube


class CganTrial(PaperTrial):
    penalty: float

    def build(self) -> "CganModel":
        return CganModel(self)

    def start(self, model: "CganModel", weights: dict[str, Tensor]) -> None:
        """Give both players a DISCO model's convolutions, and freeze them."""
        source = PaperModel(self)
        source.load_state_dict(weights)
        model.create(int(source.joints))
        for player in (model.network, model.encoder):
            for layer, trained in zip(_convolutions(player), _convolutions(source), strict=True):
                layer.load_state_dict(trained.state_dict())
                layer.requires_grad_(False)


class CganModel(PaperModel):
    """The discriminator is `critic`, over an `encoder` like the generator's convolutions."""

    def _add_layers(self, joints: int) -> None:
        super()._add_layers(joints)
        trial = self.trial
        self.encoder = convolutions(trial.network)
        initialise(self.encoder, trial.network.initial_std)
        features = trial.network.count_features(trial.image_size)
        self.critic = Critic(features, 3 * joints, trial.network.hidden_size)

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
