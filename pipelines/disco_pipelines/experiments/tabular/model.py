"""The network of `DiscoRegressor`, as a trial."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from disco.generative.crossfit import TableFit
from disco.generative.tablenet import TableNet
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco_pipelines.api import TrialSettings

Gamma = Annotated[float, Field(ge=0, le=0.5)]
Beta = Annotated[float, Field(gt=0, le=2)]
Decay = Annotated[float, Field(ge=0, le=10)]


class TabularModel(nn.Module):
    """Holds a `TableNet`, which is built only once data or weights tell its sizes."""

    network: TableNet
    place: Tensor

    def __init__(self, how: TableFit) -> None:
        super().__init__()
        self.how = how
        self.register_buffer("place", torch.empty(0), persistent=False)

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        state = {name.removeprefix("network."): each for name, each in state_dict.items()}
        self.network = TableNet.from_state(state).to(self.place.device)


class TabularTrial(TrialSettings):
    gamma: Gamma
    beta: Beta
    C: Decay
    weights: list[float] | None
    hidden_size: int
    max_steps: int | None

    @property
    def how(self) -> TableFit:
        return TableFit(weight_decay=self.C, **self.model_dump(exclude={"C", "seed"}))

    def build(self) -> TabularModel:
        return TabularModel(self.how)

    def train(
        self,
        model: TabularModel,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        model.network = self.how.untrained(data, self.seed).to(model.place.device)
        return self.how.train(
            model.network, data, seed=self.seed, checkpoints=checkpoints, after_epoch=after_epoch
        )

    def first_epoch(self, examples: int) -> tuple[Self, int]:
        return self.changed({"max_steps": 1}), self.how.schedule(examples)[0].epochs
