"""The work on one trial, whether Ray Tune or Ray Train launches it."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import distributed, nn

from disco.errors import DivergedError, InputError
from disco.training.checkpoints import Checkpoints, save_state
from disco.training.loop import History
from disco_pipelines.engine.code import hash_code
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.fit import TrialSettings, fit, load_splits
from disco_pipelines.engine.params import Resources
from disco_pipelines.engine.records import PRETRAINED, Identity, Revision, Scores, Trial
from disco_pipelines.engine.schema import Settings, digest, hash_file
from disco_pipelines.engine.scoring import load_model, validate
from disco_pipelines.engine.store import Store

ID_LENGTH = 16


def training_code(kind: type[TrialSettings]) -> str:
    return hash_code(fit, kind)


class _StoppedError(Exception):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A trial to train, and then to score on validation in each of several ways.

    Attributes:
        scorings: The last one draws the curve.
        scoring_code: The hash of the code that scores.
        limits: By epoch, the value of `criterion` on that curve above which training stops.
    """

    experiment: Experiment
    settings: TrialSettings
    identity: Identity
    scorings: list[Settings]
    scoring_code: str
    criterion: str
    data: Path
    store: Store
    resources: Resources
    revision: Revision
    limits: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return digest(self.identity)[:ID_LENGTH]

    def is_done(self) -> bool:
        if trial := self.store.ended(self.id):
            return not self._unscored(trial)
        return self.stop() is not None

    def means(self, scoring: Settings) -> dict[str, float | None] | None:
        """The validation metrics, once it has finished."""
        trial = self.store.trial(self.id)
        scores = trial and self.store.scores(trial, self._key(scoring))
        return scores.means if scores else None

    def curve(self) -> list[float]:
        """The criterion after each stored epoch."""
        trial = self.store.trial(self.id)
        return self._curve(trial) if trial else []

    def stop(self) -> int | None:
        """The first epoch over its limit, also if looser limits have let it train further."""
        return self._first_over(self.curve()) if self.limits else None

    def run(self, device: torch.device) -> None:
        """Do what the store lacks. In a process group every worker calls this, to train."""
        if training_code(type(self.settings)) != self.identity.code:
            raise InputError("The model's code changed during the search. Start it again.")
        torch.set_num_threads(max(1, int(self.resources.cpus_per_worker)))
        torch.backends.cudnn.deterministic = True
        validation = load_splits([self.data / "validation.h5"]) if self.scorings else {}
        trial = self.store.ended(self.id) or self._train(device, dict(validation))
        for scoring in self._unscored(trial):
            model = load_model(self.settings, self.store.weights(self.id), device)
            means = validate(self.experiment, model, validation, scoring)
            self.store.save_scores(trial, self._key(scoring), Scores(means=means))

    def _key(self, scoring: Settings) -> str:
        return digest(scoring, self.scoring_code)[:ID_LENGTH]

    def _unscored(self, trial: Trial) -> list[Settings]:
        scorings = self.scorings if trial.status == "finished" else ()
        return [each for each in scorings if not self.store.scores(trial, self._key(each))]

    def _curve(self, trial: Trial) -> list[float]:
        values = (epoch["validation"].get(self.criterion) for epoch in trial.epochs)
        return [math.inf if value is None else value for value in values]

    def _first_over(self, curve: list[float]) -> int | None:
        epochs = enumerate(curve, start=1)
        return next((at for at, value in epochs if value > self.limits.get(at, math.inf)), None)

    def _first_weights(self) -> Path | None:
        if start := self.identity.start:
            return self.store.weights(start.trial)
        return self.data / PRETRAINED if PRETRAINED in self.identity.data else None

    def _train(self, device: torch.device, validation: dict[str, torch.Tensor]) -> Trial:
        shared = distributed.is_initialized()
        writes = not shared or distributed.get_rank() == 0
        trial = Trial(
            id=self.id,
            identity=self.identity,
            revision=self.revision,
            device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            workers=distributed.get_world_size() if shared else 1,
            threads=torch.get_num_threads(),
            started=time.time(),
        )
        checkpoints = Checkpoints(
            self.store.checkpoints(self.id), self.resources.checkpoint_seconds
        )

        def save() -> None:
            trial.seconds = round(time.time() - trial.started, 3)
            if writes:
                self.store.save_trial(trial)

        def after_epoch(model: nn.Module, history: History) -> None:
            history.epochs[-1]["seconds"] = round(history.seconds, 3)
            for scoring in self.scorings[-1:]:
                means = validate(self.experiment, model, validation, scoring)
                history.epochs[-1]["validation"] = means
            trial.epochs = history.epochs
            if self.limits and self._first_over(self._curve(trial)):
                raise _StoppedError
            save()

        try:
            model, history = fit(
                self.settings,
                load_splits([self.data / f"{split}.h5" for split in self.identity.trained_on]),
                device=device,
                start=self._first_weights(),
                checkpoints=checkpoints,
                after_epoch=after_epoch,
            )
        except _StoppedError:
            trial.status = "stopped"
        except DivergedError as error:
            trial.status, trial.error = "failed", f"diverged: {error}"
        else:
            trial.status, trial.epochs = "finished", history.epochs
            if writes:
                save_state(self.store.weights(self.id), {"model": model.state_dict()})
                trial.weights = hash_file(self.store.weights(self.id))
        save()
        return trial
