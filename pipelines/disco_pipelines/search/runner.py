"""Trains one trial and scores it on validation, whichever executor launches it."""

import math
import socket
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any

import torch
from torch import nn

from disco.devices import set_up_torch
from disco.errors import DivergedError, InputError
from disco.training.batches import Data, load_splits, moved_to
from disco.training.checkpoints import Checkpoints, encode_state
from disco.training.loop import History
from disco.training.workers import from_each, from_first
from disco_pipelines.definition import reads, watch
from disco_pipelines.definition.identity import Computation, hash_computation
from disco_pipelines.definition.imports import Root
from disco_pipelines.definition.scoring import Scorer, load_model
from disco_pipelines.definition.trial import Descent, TrialSettings, fit, training_code
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.storage import Place
from disco_pipelines.records.store import Store, scores_key
from disco_pipelines.records.trials import (
    PRETRAINED,
    Identity,
    Reads,
    Revision,
    Scores,
    States,
    Trial,
)
from disco_pipelines.search.failures import SweepError
from disco_pipelines.search.jobs import Kind
from disco_pipelines.search.machine import describe_machine, forget_peaks, peak_bytes
from disco_pipelines.search.node_data import fetch_once, node_cache, prepared

_FOR_VALIDATION = 0.2
"""Its share of the memory for data."""


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class _Checkpoints(Checkpoints):
    before_saving: Callable[[], object] = lambda: None

    def save(self, step: int, state: dict[str, Any]) -> None:
        self.before_saving()
        super().save(step, state)


def count_epochs(settings: TrialSettings) -> int:
    """A trial that trains in its own way counts as one."""
    return settings.training.epochs if isinstance(settings, Descent) else 1


def check_criterion(criterion: str, metrics: Collection[str]) -> None:
    if criterion not in metrics:
        raise SweepError(
            f"Trials are selected by {criterion}, but the metrics are {', '.join(metrics)}. "
            "Set the experiment's `criterion` to one of these."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Runner:
    """A trial to train, and then to score on validation in each of several ways.

    Attributes:
        row: The first row that has it.
        scorings: The last one draws the curve.
        scoring_code: The hash of the code that scores, from these `scoring_roots`.
        data: The folder of the prepared data. With None, each node fetches them from the store.
        limits: By epoch, the value of `criterion` on that curve above which training stops.
        needs_weights: Whether an imported trial's scores are not enough.
        run_id: The run that it is part of.
        is_kept: Whether it stands in for another trial, whatever it has read.
    """

    name: str
    row: str
    scorer: Scorer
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
    needs_weights: bool = False
    scoring_roots: Sequence[Root] = ()
    run_id: str = ""
    is_kept: bool = False

    @cached_property
    def id(self) -> str:
        return self.identity.id

    @property
    def kind(self) -> Kind:
        return "refit" if "validation" in self.identity.trained_on else "trial"

    @property
    def epochs(self) -> int:
        return count_epochs(self.settings)

    def is_trained(self) -> bool:
        return bool(self._usable()) or self.stop() is not None

    def is_done(self) -> bool:
        """Whether it needs neither training nor scoring."""
        if trial := self._usable():
            return not self._unscored(trial)
        return self.stop() is not None

    def means(self, scoring: Settings) -> dict[str, float | None] | None:
        """The validation metrics, once it has finished."""
        trial = self._usable()
        if not trial or trial.status == "failed":
            return None
        if not self.is_kept and not reads.holds(trial.reads, self.run_id):
            raise InputError(f"Another run has trained {self.id} with other files. Run again.")
        if scores := self.scores(trial, scoring):
            return scores.means
        raise InputError(f"Another sweep has just replaced the trial {self.id}. Run again.")

    def scores(self, trial: Trial, scoring: Settings) -> Scores | None:
        """The stored ones, unless something that they were read from has changed."""
        scores = self.store.scores(trial, self._key(scoring))
        return scores if scores and reads.holds(scores.reads, self.run_id) else None

    def curve(self) -> list[float]:
        """The criterion after each stored epoch."""
        trial = self.store.trial(self.id)
        return self._curve(trial) if trial else []

    def stop(self) -> int | None:
        """The first epoch at which the stored curve is over its limit, if there is one."""
        return self._first_over(self.curve()) if self.limits else None

    def fits_its_weights(self) -> bool:
        """Whether today's model can load the stored weights, if there are any."""
        try:
            if (trial := self.store.ended(self.id)) and trial.weights:
                weights = self.store.weights(self.id, trial.weights)
                load_model(self.settings, weights, torch.device("cpu"))
        except RuntimeError:
            return False
        return True

    def last_checkpoint(self) -> str:
        saved = Checkpoints(self.store.checkpoints(self.id)).newest_first()
        return saved[0].name if saved else ""

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        """Do what the store lacks. All workers of a group call this, and the first writes."""
        hashed = [prepared(self.data, name) for name in self.identity.data] if self.data else []
        with watch.ignoring(self.store.root, node_cache(), *hashed):
            self._run(device, preempted or Event())

    def _run(self, device: torch.device, preempted: Event) -> None:
        code = hash_computation(*self.scoring_roots)
        if self.scoring_roots and code.sha256 != self.scoring_code:
            raise SweepError("Its code changed during the run. Start it again.")
        set_up_torch(self.resources.cpus_per_worker)
        validation = {} if self.kind == "refit" else self._load(["validation"], _FOR_VALIDATION)
        trial = self._ended() or self._train(device, validation, preempted)
        for scoring in from_first(partial(self._unscored, trial)):
            model = load_model(self.settings, self.store.weights(self.id, trial.weights), device)
            means = self.scorer.means(model, validation, scoring)
            scores = Scores(means=means, reads=self._reads(code, training_code(self.settings)))
            from_first(partial(self.store.save_scores, trial, self._key(scoring), scores))

    def _usable(self) -> Trial | None:
        """The record of its end, be it an imported one that has all the scores."""
        if trial := self.store.ended(self.id):
            return trial
        trial = None if self.needs_weights else self.store.imported(self.id)
        return trial if trial and not self._unscored(trial) else None

    def _ended(self) -> Trial | None:
        return from_first(partial(self.store.ended, self.id))

    def _reads(self, code: Computation, model: Computation | None = None) -> Reads:
        """What all workers have read for this code, and the files that its model has."""
        own = reads.states_of(code) | (reads.files_read(model) if model else {})
        states = {key: state for theirs in from_each(own) for key, state in theirs.items()}
        return Reads(states=states, run=self.run_id)

    def _file(self, name: str) -> Path:
        if self.data:
            return prepared(self.data, name)
        return fetch_once(self.store, name, self.identity.data[name])

    def _load(self, splits: list[str], share: float) -> Data:
        memory = share * self.resources.data_memory_bytes() if share < math.inf else share
        return load_splits([self._file(split) for split in splits], memory)

    def _key(self, scoring: Settings) -> str:
        return scores_key(scoring, self.scoring_code)

    def _unscored(self, trial: Trial) -> list[Settings]:
        scorings = self.scorings if trial.status == "finished" else ()
        return [each for each in scorings if not self.scores(trial, each)]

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

    def _train(self, device: torch.device, validation: Data, preempted: Event) -> Trial:
        if (code := training_code(self.settings)).sha256 != self.identity.code:
            raise SweepError("The model's code changed during the search. Start it again.")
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
        begun = from_first(partial(self.store.trial, self.id))
        if begun and begun.status == "running":
            trial.reads, trial.epochs = begun.reads, begun.epochs

        def note_reads(states: States) -> None:
            trial.reads = Reads(states=trial.reads.states | states, run=self.run_id)

        def before_saving() -> None:
            """A checkpoint must not outlive what it has read, so the record goes first."""
            note_reads(reads.states_of(code))
            self.store.save_progress(trial)

        def after_epoch(model: nn.Module, history: History) -> None:
            history.epochs[-1]["seconds"] = round(history.seconds, 3)
            for scoring in self.scorings[-1:]:
                means = self.scorer.means(model, validation, scoring)
                history.epochs[-1]["validation"] = means
                if len(self.scorings) == 1:
                    check_criterion(self.criterion, means)
            trial.epochs, trial.seconds = history.epochs, round(time.time() - trial.started, 3)
            note_reads(self._reads(code).states)
            # Another sweep may have ended this trial meanwhile.
            if self._ended() or (self.limits and self._first_over(self._curve(trial))):
                raise _StoppedError
            from_first(partial(self.store.save_progress, trial))

        weights, folder = None, self.store.checkpoints(self.id)
        interval = self.resources.checkpoint_seconds
        share = 1 - _FOR_VALIDATION if self.settings.reads_from_disk else math.inf
        data = self._load(self.identity.trained_on, share)
        if self.resources.data_on_device:
            data = moved_to(data, device)
        try:
            model, history = fit(
                self.settings,
                data,
                device=device,
                start=self._first_weights(),
                checkpoints=_Checkpoints(folder, interval, preempted, before_saving),
                after_epoch=after_epoch,
            )
        except _StoppedError:
            trial.status = "stopped"
        except DivergedError as error:
            trial.status, trial.error = "failed", f"diverged: {error}"
        else:
            trial.status, trial.epochs = "finished", history.epochs
            trial.steps = len(history.losses)
            if validation:
                self.settings.calibrate(model, validation)
            weights = encode_state({"model": model.state_dict()})
        trial.seconds = round(time.time() - trial.started, 3)
        note_reads(self._reads(code).states)
        trial.peak_bytes = max(from_each(peak_bytes(device)), key=lambda peaks: peaks["host"])
        return from_first(partial(self.store.save_end, trial, weights))
