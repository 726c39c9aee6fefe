"""The work on one trial, whether Ray Tune or Ray Train launches it."""

import time
from dataclasses import dataclass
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
from disco_pipelines.engine.records import Identity, Revision, Scores, Trial
from disco_pipelines.engine.schema import Settings, digest, hash_file
from disco_pipelines.engine.scoring import load_model, validate
from disco_pipelines.engine.store import Store

ID_LENGTH = 16


def training_code(experiment: Experiment) -> str:
    return hash_code(fit, experiment.build)


@dataclass(frozen=True)
class Job:
    """A trial to train, and then to score on validation in each of several ways.

    Attributes:
        scorings: By the key under which the store keeps the scores. The last one draws the curve.
    """

    experiment: Experiment
    settings: TrialSettings
    identity: Identity
    scorings: dict[str, Settings]
    data: Path
    store: Store
    resources: Resources
    revision: Revision

    @cached_property
    def id(self) -> str:
        return digest(self.identity)[:ID_LENGTH]

    def is_done(self) -> bool:
        trial = self.store.ended(self.id)
        return trial is not None and not self._unscored(trial)

    def run(self, device: torch.device) -> None:
        """Do what the store lacks. In a process group every worker calls this, to train."""
        if training_code(self.experiment) != self.identity.code:
            raise InputError("The model's code changed during the search. Start it again.")
        torch.set_num_threads(max(1, int(self.resources.cpus_per_worker)))
        validation = load_splits([self.data / "validation.h5"]) if self.scorings else {}
        trial = self.store.ended(self.id) or self._train(device, dict(validation))
        for key in self._unscored(trial):
            model = load_model(self.experiment, self.settings, self.store.weights(self.id), device)
            means = validate(self.experiment, model, validation, self.scorings[key])
            self.store.save_scores(trial, key, Scores(means=means))

    def _unscored(self, trial: Trial) -> list[str]:
        keys = self.scorings if trial.status == "finished" else ()
        return [key for key in keys if not self.store.scores(trial, key)]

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
            for scoring in list(self.scorings.values())[-1:]:
                means = validate(self.experiment, model, validation, scoring)
                history.epochs[-1]["validation"] = means
            trial.epochs = history.epochs
            save()

        try:
            model, history = fit(
                self.experiment.build,
                self.settings,
                load_splits([self.data / f"{split}.h5" for split in self.identity.trained_on]),
                device=device,
                checkpoints=checkpoints,
                after_epoch=after_epoch,
            )
        except DivergedError as error:
            trial.status, trial.error = "failed", f"diverged: {error}"
        else:
            trial.status, trial.epochs = "finished", history.epochs
            if writes:
                save_state(self.store.weights(self.id), {"model": model.state_dict()})
                trial.weights = hash_file(self.store.weights(self.id))
        save()
        return trial
