"""What an experiment supplies. The engine supplies the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from disco.training.loop import Batch
    from disco.training.noise import Noise
    from disco_pipelines.engine.fit import TrialSettings
    from disco_pipelines.engine.records import Dataset
    from disco_pipelines.engine.schema import Settings
    from disco_pipelines.engine.sources import Source
    from disco_pipelines.engine.space import Adaptive
    from disco_pipelines.evidence.examples import Examples


@dataclass(frozen=True)
class Row:
    """A row of a table: the best of its candidates on validation. Rows may share trials.

    Attributes:
        validation: What `Experiment.score` is given on the validation split.
        test: The same for the test split.
        criterion: The metric whose lowest mean on validation selects its trial.
        starts_from: Earlier rows. Its trials start from the best trial that these select.
        adaptive: A search that varies the row's one candidate.
        warning: What is printed before its search.
        refit: Whether the row competes for being trained again, on training and validation data.
        model: What its trials are called, if they are not the row's alone.
    """

    name: str
    candidates: Sequence[TrialSettings]
    validation: Settings
    test: Settings
    criterion: str = "prob_loss"
    starts_from: Sequence[str] = ()
    adaptive: Adaptive | None = None
    warning: str = ""
    refit: bool = False
    model: str | None = None

    @property
    def size(self) -> int:
        """The most trials that it can have."""
        if self.adaptive:
            return self.adaptive.configurations * len(self.adaptive.seed)
        return len(self.candidates)


def _no_models(*_: object) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Experiment:
    """The parts of an experiment, in the order of their use.

    A stage runs again when the module of a part that it uses changes, or one that this imports.
    So keep `prepare`, the trials and `reporting` in separate modules.

    Attributes:
        settings: The type of the experiment's block in `params.yaml`. It has a `data` key.
        sources: The raw files that the `data` settings call for.
        prepare: Given those settings, the sources' folders and a folder of its own, it writes
            `train.h5`, `validation.h5` and `test.h5`, and any `pretrained.pt`.
        rehearse: Given those settings, a few stand-in examples and the size of each split, from
            which `disco plan` estimates time and space. It needs no source.
        rows: The rows that the settings call for.
        score: Given a model, a batch, noise and a row's scoring, values for each example.
            Those that are scalars are the metrics; `weight_<metric>` weighs one's mean.
        examine: Results beyond the rows', from the settings, the data folder, and the selected
            model of each row that has one.
        reporting: The import path, as `module:name`, of its `Reporting`: tables, figures and
            claims. Other stages thus load no plotting.
        scored_at_once: The size of the batches that `score` is given.
        export: From what `examine` is given, for some rows a model that `disco.load_model` opens.
            These are saved with the results, and become MLflow models.
    """

    settings: type[Settings]
    sources: Callable[[Any], Sequence[Source]]
    prepare: Callable[[Any, Mapping[str, Path], Path], Dataset]
    rehearse: Callable[[Any], tuple[Batch, Mapping[str, int]]]
    rows: Callable[[Any], Sequence[Row]]
    score: Callable[[Any, Batch, Noise, Any], Batch]
    examine: Callable[[Any, Path, Mapping[str, Any]], Mapping[str, Examples]]
    reporting: str
    scored_at_once: int = 64
    export: Callable[[Any, Path, Mapping[str, Any]], Mapping[str, Any]] = _no_models
