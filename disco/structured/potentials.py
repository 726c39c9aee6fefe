"""Learnable potentials that do not depend on the input. Both start at zero."""

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.initial import Initialised, zeros


class Table(Initialised):
    """A free score for each combination of labels: calling it gives (1, R, *shape).

    Args:
        shape: The cardinalities of a region's variables.
        num_regions: R. With 1, all regions of the group share the table.
        gain: Multiplies the weights, which under Adam makes them learn that many times as fast.
            A parameter group with a higher learning rate does the same.
    """

    weight: Tensor

    def __init__(self, shape: tuple[int, ...], *, num_regions: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = gain
        self._new_parameter("weight", zeros(1, num_regions, *shape))

    def forward(self) -> Tensor:
        return self.gain * self.weight


class PairMlp(Initialised):
    """One ReLU layer over two one-hot labels, with the arguments and the result of `Table`.

    With `centred`, each row and column sums to zero. Beside a unary network, which can score single
    labels itself, that learns faster.
    """

    first: Tensor
    second: Tensor
    output: Tensor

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
        for name, size in zip(("first", "second"), shape, strict=True):
            self._new_parameter(name, torch.randn(size, hidden_size, device="cpu") / self.scale)
        self.centred = centred
        self._new_parameter("output", zeros(num_regions, hidden_size))

    def forward(self) -> Tensor:
        hidden = self.scale * (self.first[:, None] + self.second).relu()
        for axis in (0, 1) if self.centred else ():
            hidden = hidden - hidden.mean(axis, keepdim=True)
        return torch.einsum("klh,rh->rkl", hidden, self.scale * self.output)[None]
