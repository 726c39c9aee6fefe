"""The work on one trial, whether Ray Tune or Ray Train launches it."""

import math
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from threading import Event

import torch
from torch import nn

from disco.errors import DivergedError, InputError
from disco.training.checkpoints import Checkpoints, encode_state
from disco.training.loop import Batch, History
from disco.training.workers import from_each, from_first
from disco_pipelines.engine.code import hash_code
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.fit import TrialSettings, fit, load_splits
from disco_pipelines.engine.nodes import fetch_once, prepared
from disco_pipelines.engine.params import Resources
from disco_pipelines.engine.provenance import describe_machine, forget_peaks, peak_bytes
from disco_pipelines.engine.records import ID_LENGTH, PRETRAINED, Identity, Revision, Scores, Trial
from disco_pipelines.engine.schema import Settings, digest
from disco_pipelines.engine.scoring import load_model, validate
from disco_pipelines.engine.storage import Place
from disco_pipelines.engine.store import Store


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
        data: The folder of the prepared data. With None, each node fetches them from the store.
        limits: By epoch, the value of `criterion` on that curve above which training stops.
    """

    experiment: Experiment
    settings: TrialSettings
    identity: Identity
    scorings: list[Settings]
    scoring_code: str
    criterion: str
    data: Path | None
    store: Store
    resources: Resources
    revision: Revision
    limits: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        return self.identity.id

    def is_done(self) -> bool:
        if trial := self.store.ended(self.id):
            return not self._unscored(trial)
        return self.stop() is not None

    def means(self, scoring: Settings) -> dict[str, float | None] | None:
        """The validation metrics, once it has finished."""
        trial = self.store.ended(self.id)
        if not trial or trial.status == "failed":
            return None
        if scores := self.store.scores(trial, self._key(scoring)):
            return scores.means
        raise InputError(f"Another sweep has just replaced the trial {self.id}. Run again.")

    def curve(self) -> list[float]:
        """The criterion after each stored epoch."""
        trial = self.store.trial(self.id)
        return self._curve(trial) if trial else []

    def stop(self) -> int | None:
        """The first epoch over its limit, also if looser limits have let it train further."""
        return self._first_over(self.curve()) if self.limits else None

    def last_checkpoint(self) -> str:
        return next((path.name for path in self._checkpoints().newest_first()), "")

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        """Do what the store lacks. All workers of a group call this, and the first writes."""
        if training_code(type(self.settings)) != self.identity.code:
            raise InputError("The model's code changed during the search. Start it again.")
        torch.set_num_threads(max(1, int(self.resources.cpus_per_worker)))
        torch.backends.cudnn.deterministic = True
        validation = load_splits([self._file("validation")]) if self.scorings else {}
        trial = self._ended() or self._train(device, validation, self._checkpoints(preempted))
        for scoring in from_first(partial(self._unscored, trial)):
            model = load_model(self.settings, self.store.weights(self.id, trial.weights), device)
            scores = Scores(means=validate(self.experiment, model, validation, scoring))
            from_first(partial(self.store.save_scores, trial, self._key(scoring), scores))

    def _ended(self) -> Trial | None:
        return from_first(partial(self.store.ended, self.id))

    def _checkpoints(self, preempted: Event | None = None) -> Checkpoints:
        folder = self.store.checkpoints(self.id)
        return Checkpoints(folder, self.resources.checkpoint_seconds, preempted or Event())

    def _file(self, name: str) -> Path:
        if self.data:
            return prepared(self.data, name)
        return fetch_once(self.store, name, self.identity.data[name])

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

    def _first_weights(self) -> Place | None:
        if start := self.identity.start:
            return self.store.weights(start.trial, start.weights)
        return self._file(PRETRAINED) if PRETRAINED in self.identity.data else None

    def _train(self, device: torch.device, validation: Batch, checkpoints: Checkpoints) -> Trial:
        forget_peaks(device)
        hosts = from_each(socket.gethostname())
        trial = Trial(
            id=self.id,
            identity=self.identity,
            revision=self.revision,
            machine=describe_machine(device, fit, type(self.settings)),
            hosts=hosts,
            workers=len(hosts),
            threads=torch.get_num_threads(),
            started=time.time(),
        )

        def after_epoch(model: nn.Module, history: History) -> None:
            history.epochs[-1]["seconds"] = round(history.seconds, 3)
            for scoring in self.scorings[-1:]:
                means = validate(self.experiment, model, validation, scoring)
                history.epochs[-1]["validation"] = means
            trial.epochs, trial.seconds = history.epochs, round(time.time() - trial.started, 3)
            # Another sweep may have ended this trial meanwhile.
            if self._ended() or (self.limits and self._first_over(self._curve(trial))):
                raise _StoppedError
            from_first(partial(self.store.save_progress, trial))

        weights, data = None, load_splits([self._file(split) for split in self.identity.trained_on])
        if self.resources.data_on_device:
            data = {name: values.to(device) for name, values in data.items()}
        try:
            model, history = fit(
                self.settings,
                data,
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
            weights = encode_state({"model": model.state_dict()})
        trial.seconds = round(time.time() - trial.started, 3)
        trial.peak_bytes = max(from_each(peak_bytes(device)), key=lambda peaks: peaks["host"])
        return from_first(partial(self.store.save_end, trial, weights))
