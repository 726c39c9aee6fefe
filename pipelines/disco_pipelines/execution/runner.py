"""Trains one trial and scores it on validation, whichever executor launches it."""

import math
import platform
import re
import resource
import socket
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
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
from disco.training.workers import all_gather, on_first_worker
from disco_pipelines.definition.trial import (
    Descent,
    Scorer,
    TrialSettings,
    fit,
    load_model,
    training_code,
)
from disco_pipelines.execution.jobs import Kind, SweepError
from disco_pipelines.execution.node_data import fetch_once, node_cache, prepared
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.storage import Place
from disco_pipelines.records.store import Store, scores_key
from disco_pipelines.records.trials import (
    PRETRAINED,
    Identity,
    Machine,
    Reads,
    Revision,
    Scores,
    States,
    Trial,
)
from disco_pipelines.reuse import reads, watch
from disco_pipelines.reuse.identity import Computation, hash_computation
from disco_pipelines.reuse.imports import Root, reach

_VALIDATION_SHARE = 0.2
"""Of the memory for data."""


class _StoppedError(Exception):
    """Ends the training early."""


@dataclass(frozen=True)
class _Checkpoints(Checkpoints):
    before_saving: Callable[[], object] = lambda: None

    def save(self, step: int, state: dict[str, Any]) -> None:
        self.before_saving()
        super().save(step, state)


def count_epochs(settings: TrialSettings) -> int:
    """Returns a trial's epochs, or 1 if it trains in its own way."""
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
        scorings: What `score` is told for each of those ways. The last is used after each epoch.
        scoring_code: The hash of the code that scores, from these `scoring_roots`.
        data: The folder of the prepared data. With None, each node fetches them from the store.
        limits: By epoch, the value of `criterion` above which training stops.
        needs_weights: Whether an imported trial's scores are not enough.
        is_kept: Whether `keep_trials` has put it in place of a newer trial, whatever it has read.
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

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        """Trains and scores what the store lacks. All of a group call it, and the first writes."""
        hashed = [prepared(self.data, name) for name in self.identity.data] if self.data else []
        with watch.ignoring(self.store.root, node_cache(), *hashed):
            code = hash_computation(*self.scoring_roots)
            if self.scoring_roots and code.sha256 != self.scoring_code:
                raise SweepError("Its code changed during the run. Start it again.")
            set_up_torch(self.resources.cpus_per_worker)
            validation = {} if self.kind == "refit" else self._load_validation()
            trial = self._ended() or self._train(device, validation, preempted or Event())
            for scoring in on_first_worker(partial(self._unscored, trial)):
                weights = self.store.weights(self.id, trial.weights)
                model = load_model(self.settings, weights, device)
                means = self.scorer.means(model, validation, scoring)
                scores = Scores(means=means, reads=self._reads(code, training_code(self.settings)))
                on_first_worker(partial(self.store.save_scores, trial, self._key(scoring), scores))

    def _train(self, device: torch.device, validation: Data, preempted: Event) -> Trial:
        """Calls `fit`, which resumes from any checkpoint, and stores the record and weights."""
        code = training_code(self.settings)
        if code.sha256 != self.identity.code:
            raise SweepError("The model's code changed during the search. Start it again.")
        _reset_peak_bytes(device)
        hosts = all_gather(socket.gethostname())
        trial = self.new_record(len(hosts), torch.get_num_threads())
        trial.machine, trial.hosts = describe_machine(device, fit, type(self.settings)), hosts
        begun = on_first_worker(partial(self.store.trial, self.id))
        if begun and begun.status == "running":
            trial.reads, trial.epochs = begun.reads, begun.epochs

        def note_reads(states: States) -> None:
            trial.reads = Reads(states=trial.reads.states | states, run=self.run_id)

        def before_saving() -> None:
            """Stores what has been read, so that the checkpoint is not resumed if that changes."""
            note_reads(reads.states_of(code))
            self.store.save_progress(trial)

        def after_epoch(model: nn.Module, history: History) -> None:
            history.epochs[-1]["seconds"] = round(history.seconds, 3)
            if self.scorings:
                means = self.scorer.means(model, validation, self.scorings[-1])
                history.epochs[-1]["validation"] = means
                if len(self.scorings) == 1:
                    check_criterion(self.criterion, means)
            trial.epochs, trial.seconds = history.epochs, round(time.time() - trial.started, 3)
            note_reads(self._reads(code).states)
            # Another sweep may have ended this trial meanwhile.
            if self._ended() or (self.limits and self._first_over(self._curve(trial))):
                raise _StoppedError
            on_first_worker(partial(self.store.save_progress, trial))

        weights, folder = None, self.store.checkpoints(self.id)
        interval = self.resources.checkpoint_seconds
        data = self._load_training(device)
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
        trial.peak_bytes = max(all_gather(_peak_bytes(device)), key=lambda peaks: peaks["host"])
        return on_first_worker(partial(self.store.save_end, trial, weights))

    def new_record(self, workers: int = 1, threads: int = 1) -> Trial:
        """Returns its record as it starts now, on this machine's CPU."""
        return Trial(
            id=self.id,
            identity=self.identity,
            revision=self.revision,
            machine=describe_machine(torch.device("cpu")),
            hosts=[],
            workers=workers,
            threads=threads,
            started=time.time(),
        )

    def is_trained(self) -> bool:
        return bool(self._usable()) or self.stop() is not None

    def is_done(self) -> bool:
        """Whether it needs neither training nor scoring."""
        if trial := self._usable():
            return not self._unscored(trial)
        return self.stop() is not None

    def means(self, scoring: Settings) -> dict[str, float | None] | None:
        """Returns the validation metrics, once it has finished."""
        trial = self._usable()
        if not trial or trial.status == "failed":
            return None
        if not self.is_kept and not reads.holds(trial.reads, self.run_id):
            raise InputError(f"Another run has trained {self.id} with other files. Run again.")
        if scores := self.scores(trial, scoring):
            return scores.means
        raise InputError(f"Another sweep has just replaced the trial {self.id}. Run again.")

    def scores(self, trial: Trial, scoring: Settings) -> Scores | None:
        """Returns the stored scores, unless something that the scoring read has changed."""
        scores = self.store.scores(trial, self._key(scoring))
        return scores if scores and reads.holds(scores.reads, self.run_id) else None

    def curve(self) -> list[float]:
        """Returns the criterion after each stored epoch."""
        trial = self.store.trial(self.id)
        return self._curve(trial) if trial else []

    def stop(self) -> int | None:
        """Returns the first epoch at which the stored curve is over its limit, if there is one."""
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

    def _usable(self) -> Trial | None:
        """Returns its record if it has ended, or else an imported one that has all the scores."""
        if trial := self.store.ended(self.id):
            return trial
        trial = None if self.needs_weights else self.store.imported(self.id)
        return trial if trial and not self._unscored(trial) else None

    def _ended(self) -> Trial | None:
        return on_first_worker(partial(self.store.ended, self.id))

    def _reads(self, code: Computation, model: Computation | None = None) -> Reads:
        """Gathers what all workers have read for this code, and the files that `model` has read."""
        own = reads.states_of(code) | (reads.files_read(model) if model else {})
        states = {key: state for theirs in all_gather(own) for key, state in theirs.items()}
        return Reads(states=states, run=self.run_id)

    def _file(self, name: str) -> Path:
        if self.data:
            return prepared(self.data, name)
        return fetch_once(self.store, name, self.identity.data[name])

    def _load_validation(self) -> Data:
        memory = _VALIDATION_SHARE * self.resources.data_memory_bytes()
        return load_splits([self._file("validation")], memory)

    def _load_training(self, device: torch.device) -> Data:
        """Loads it whole for a trial that trains in its own way, and so expects tensors."""
        memory = (1 - _VALIDATION_SHARE) * self.resources.data_memory_bytes()
        files = [self._file(split) for split in self.identity.trained_on]
        data = load_splits(files, memory if isinstance(self.settings, Descent) else math.inf)
        return moved_to(data, device) if self.resources.data_on_device else data

    def _key(self, scoring: Settings) -> str:
        return scores_key(scoring, self.scoring_code)

    def _unscored(self, trial: Trial) -> list[Settings]:
        scorings = self.scorings if trial.status == "finished" else ()
        return [scoring for scoring in scorings if not self.scores(trial, scoring)]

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


def describe_machine(device: torch.device, *code: Callable[..., object]) -> Machine:
    """Describes this machine, and the versions of the loaded libraries that `code` imports."""
    found = {name: getattr(sys.modules.get(name), "__version__", "") for name in _libraries(code)}
    return Machine(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        processor=_processor(),
        system=platform.platform(),
        libraries={"python": platform.python_version()}
        | {name: str(version) for name, version in found.items() if version},
    )


def _reset_peak_bytes(device: torch.device) -> None:
    """Resets the peak memory, since one worker process trains many trials."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def _peak_bytes(device: torch.device) -> dict[str, int]:
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    if device.type == "cuda":
        peaks["device"] = torch.cuda.max_memory_allocated(device)
    return peaks


@cache
def _libraries(code: tuple[Callable[..., object], ...]) -> list[str]:
    return sorted(reach(*code).libraries)


@cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()
