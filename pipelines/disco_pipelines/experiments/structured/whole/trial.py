"""A network that has been trained alone, trained further under a distribution over its output."""

from abc import abstractmethod
from typing import Literal

from torch import nn

from disco_pipelines.experiments.structured.speeds import GroupedTrial
from disco_pipelines.experiments.structured.whole.models import (
    Disco,
    Head,
    Independent,
    Output,
    WholeModel,
)


class WholeTrial(GroupedTrial):
    """An experiment supplies the network, and its graphical model.

    Attributes:
        output: What lies over the network: nothing, the graphical model, or a head.
        gain: How many times as fast as the network that learns.
    """

    output: Literal["independent", "graph"] | Head = "independent"
    gain: float = 1

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of labels and of their classes."""

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def graphical(self) -> Output: ...

    def build(self) -> WholeModel:
        if isinstance(self.output, Head):
            output: Output = Disco(self.output, self.shape)
        else:
            output = self.graphical() if self.output == "graph" else Independent()
        return self.with_speeds(WholeModel(self.network(), output))

    def speed(self, name: str) -> float:
        return self.gain if name.startswith("output.") else 1
