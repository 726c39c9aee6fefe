"""A model with nothing to tune, as a trial."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from torch import Tensor, nn

from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.trials import SweepRow


class Baseline(TrialSettings):
    """A model that takes no steps, such as a constant. Define `build`, and `fit` if it needs data.

    Its row is never searched, screened, tested for convergence or refitted, and a claim does not
    count its budget.

    Attributes:
        deterministic: Whether `fit` draws no random numbers, so that one seed is enough. The
            `noise` that `score` is given does not count: it is the same for every seed.
        untuned: Marks it as a baseline in the stored results.
    """

    seed: int = 0
    deterministic: bool = True
    untuned: Literal[True] = True

    def fit(self, model: Any, data: Batch) -> None:
        """Keeps what the model needs of the training data, in buffers that it may add or resize."""

    def start(self, model: Any, weights: dict[str, Tensor]) -> None:
        """Ignores the pre-trained weights, which are those of the experiment's networks."""

    def train(
        self,
        model: Any,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        began = time.monotonic()
        self.fit(model, data)
        history = History([], [{"epoch": 1, "loss": None}], time.monotonic() - began)
        after_epoch(history)
        return history


def make_room(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Gives a newly built model the stored buffers, whose shapes only `fit` knew."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for name, values in state.items():
        if name not in parameters:
            owner, _, buffer = name.rpartition(".")
            model.get_submodule(owner).register_buffer(buffer, values)


def is_baseline(row: SweepRow) -> bool:
    return row.settings.get("untuned") is True
