"""Learnable potentials that do not depend on the input. Both start at zero."""

import torch
from torch import Tensor, nn

from disco.errors import InputError


class Table(nn.Module):
    """A free score for each combination of labels: calling it gives (1, R, *shape).

    Args:
        shape: The cardinalities of a region's variables.
        num_regions: R. With 1, all regions of the group share the table.
        gain: Multiplies the weights, which under Adam makes them learn that many times as fast.
            A parameter group with a higher learning rate does the same.
    """

    def __init__(self, shape: tuple[int, ...], *, num_regions: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.zeros(1, num_regions, *shape)), gain

    def forward(self) -> Tensor:
        return self.gain * self.weight


class PairMlp(nn.Module):
    """One ReLU layer over two one-hot labels, with the arguments and the result of `Table`.

    With `centred`, each row and column sums to zero. Beside a unary network, which can score single
    labels itself, that learns faster.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        *,
        num_regions: int = 1,
        gain: float = 1.0,
        centred: bool = False,
    ) -> None:
        super().__init__()
        if len(shape) != 2:
            raise InputError(f"a PairMlp is for regions of two variables, not of shape {shape}")
        # The two layers share the gain, and the width's part in it.
        self.scale = (gain / hidden_size**0.5) ** 0.5
        self.first, self.second = (
            nn.Parameter(torch.randn(size, hidden_size) / self.scale) for size in shape
        )
        self.centred = centred
        self.output = nn.Parameter(torch.zeros(num_regions, hidden_size))

    def forward(self) -> Tensor:
        hidden = self.scale * (self.first[:, None] + self.second).relu()
        for axis in (0, 1) if self.centred else ():
            hidden = hidden - hidden.mean(axis, keepdim=True)
        return torch.einsum("klh,rh->rkl", hidden, self.scale * self.output)[None]
