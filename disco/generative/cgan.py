"""The conditional GAN (Mirza and Osindero, 2014), as one loss for a single optimiser."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

_SLOPE = 0.2


class Critic(nn.Module):
    """The logit that an output is the true one for an input's features.

    Dense layers see both. Beside them, the output is projected onto an embedding of the features
    (Miyato and Koyama, 2018), without which the generator hardly learns to use its input.
    """

    def __init__(self, num_features: int, output_size: int, hidden_size: int) -> None:
        super().__init__()
        self.from_features = nn.Linear(num_features, hidden_size)
        self.from_output = nn.Linear(output_size, hidden_size)
        self.joint = nn.Sequential(
            nn.LeakyReLU(_SLOPE),
            nn.Linear(hidden_size, hidden_size),
            nn.LeakyReLU(_SLOPE),
            nn.Linear(hidden_size, 1),
        )
        self.embedding = nn.Sequential(
            nn.Linear(num_features, hidden_size),
            nn.LeakyReLU(_SLOPE),
            nn.Linear(hidden_size, output_size),
        )

    def forward(self, features: Tensor, outputs: Tensor) -> Tensor:
        """Features (B, F) and outputs (B, K, D) to logits (B, K)."""
        joint = self.joint(self.from_features(features)[:, None] + self.from_output(outputs))
        return joint[..., 0] + (self.embedding(features)[:, None] * outputs).sum(-1)


def adversarial_loss(
    critic: nn.Module, features: Tensor, samples: Tensor, target: Tensor, *, penalty: float
) -> Tensor:
    """The sum of both players' losses, for each example.

    Each player's gradient comes from its own loss alone, so a step of descent is a simultaneous
    step of both. The generator's loss is the non-saturating −log D.

    Args:
        critic: Maps the features and outputs (B, K, D) to logits (B, K).
        features: The discriminator's own, of the inputs: (B, F).
        samples: The generator's, (B, K, D).
        target: The true outputs, (B, D).
        penalty: The weight of the critic's squared gradient at the true outputs (R1).
    """
    target = target[:, None].detach().requires_grad_()
    real, fake = critic(features, target), critic(features, samples.detach())
    held = {name: value.detach() for name, value in critic.named_parameters()}
    fooled = torch.func.functional_call(critic, held, (features.detach(), samples))
    losses = (softplus(-real) + softplus(fake) + softplus(-fooled)).mean(1)
    if penalty:
        (slope,) = torch.autograd.grad(real.sum(), target, create_graph=True)
        losses = losses + penalty * slope.square().sum((1, 2))
    return losses
