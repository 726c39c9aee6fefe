"""A DISCO Net whose outputs are labels."""

import torch
from torch import Tensor, nn

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.scoring.label_decisions import draw_labels


class DiscreteDiscoNet(DiscoNet):
    """A network whose outputs are vectors of T labels, sampled from p(y | x).

    Given the noise z, the labels are independent, and head([encoder(x), z]) gives their scores.
    They share z, and so depend on each other. Train it by minimising the `mixture_kernel_score` of
    its `components`, for which no label is sampled.

    Args:
        encoder: Maps a batch of inputs to features, which are flattened to (B, F).
        head: Maps (N, F + noise_size) to the scores of C classes, (N, T, C) or (N, T · C). With
            (N, T), they are the log-odds of labels that are 0 or 1.
        noise_size: The length of z. Zero gives independent labels.
        num_labels: T.

    Attributes:
        noise_size: That of z, and one more for each label, which picks its class.

    Examples:
        >>> net = DiscreteDiscoNet(nn.Linear(3, 8), nn.Linear(8 + 4, 2), noise_size=4, num_labels=2)
        >>> net.sample(torch.zeros(5, 3), 10).shape, net.components(torch.zeros(5, 3), 4).shape
        (torch.Size([5, 10, 2]), torch.Size([5, 4, 2, 2]))
    """

    def __init__(
        self, encoder: nn.Module, head: nn.Module, *, noise_size: int, num_labels: int
    ) -> None:
        super().__init__(encoder, head, noise_size=noise_size)
        if num_labels < 1:
            raise InputError(f"num_labels must be at least 1, not {num_labels}")
        self.num_labels = num_labels
        self.noise_size += num_labels

    def components(self, x: object, num_samples: int, **source: object) -> Tensor:
        """The classes' probabilities (B, K, T, C) for K draws of the noise, with gradients.

        The arguments are those of `sample`. Their mean over K estimates each label's marginal.
        """
        features = self._encode(x)
        return self._chances(features, self._noise(features, num_samples, **source))  # type: ignore[arg-type]

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        return draw_labels(self._chances(features, noise), noise[..., -self.num_labels :])

    def _chances(self, features: Tensor, noise: Tensor) -> Tensor:
        scores = super()._head(features, noise[..., : -self.num_labels]).flatten(2)
        if scores.shape[-1] % self.num_labels:
            raise InputError(
                f"the head gives {scores.shape[-1]} scores, which {self.num_labels} labels "
                "cannot share equally"
            )
        scores = scores.unflatten(2, (self.num_labels, -1))
        if scores.shape[-1] == 1:
            return torch.cat([-scores, scores], dim=-1).sigmoid()
        return scores.softmax(-1)
