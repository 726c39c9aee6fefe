"""The network of `DiscoRegressor`, as a trial."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import fields
from itertools import zip_longest
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from disco.errors import InputError
from disco.generative.tabular.assembly import Assembly
from disco.generative.tabular.crossfit import TableFit
from disco.generative.tabular.sampler import TableSampler
from disco.generative.tabular.supports import Support
from disco.model_file import part_of
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco_pipelines.api import TrialSettings

Gamma = Annotated[float, Field(ge=0, le=0.5)]
Beta = Annotated[float, Field(gt=0, le=2)]
Decay = Annotated[float, Field(ge=0, le=10)]


class TabularModel(nn.Module):
    """Holds a `TableSampler`, which is built only once data or weights tell its sizes."""

    network: TableSampler
    place: Tensor

    def __init__(self, how: TableFit) -> None:
        super().__init__()
        self.how = how
        self.register_buffer("place", torch.empty(0), persistent=False)

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        self.network = TableSampler.from_state(part_of(state_dict, "network")).to(self.place.device)


class TabularTrial(TrialSettings):
    gamma: Gamma
    beta: Beta
    C: Decay
    weights: list[float] | None
    hidden_size: int
    max_steps: int | None
    kinds: list[str | None] = Field([], exclude_if=operator.not_)

    @property
    def how(self) -> TableFit:
        shared = self.model_dump(include={each.name for each in fields(TableFit)})
        return TableFit(weight_decay=self.C, **shared)

    def build(self) -> TabularModel:
        return TabularModel(self.how)

    def train(
        self,
        model: TabularModel,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        kinds = [Support.parse(each) if each else None for each in self.kinds]
        if "classes" in (data := dict(data)):
            both = list(zip_longest(data.pop("classes")[0].tolist(), kinds))
            if any(count and kind for count, kind in both):
                raise InputError("kinds names a target that holds labels, and is for numbers")
            kinds = [Support(classes=count) if count else kind for count, kind in both]
        assembly = Assembly(self.how, data, self.seed, kinds, model.place.device)
        model.network = assembly.sampler
        return assembly.train(checkpoints, after_epoch)

    def first_epoch(self, examples: int) -> tuple[Self, int]:
        return self.changed({"max_steps": 1}), self.how.schedule(examples)[0].epochs
