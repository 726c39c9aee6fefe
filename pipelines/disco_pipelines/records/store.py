"""The trial store, which is the only way to resume: what is in it is never trained again.

It also holds each run's status. A run leases each trial that it trains, and loses its leases once
it stops saving its status. So two runs may still train one trial, and no write may undo another's:
weights and scores are named by the weights' hash, and a trial's end has a file of its own.
"""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from disco.files import write_whole
from disco_pipelines.records.documents import Document, digest, hash_file
from disco_pipelines.records.messages import duration
from disco_pipelines.records.storage import Place
from disco_pipelines.records.trials import ID_LENGTH, Scores, Sweep, Trial

SILENT_SECONDS = 15
"""A run that has saved no status for this long is taken to be dead."""


class Best(BaseModel):
    """A row's trial with the lowest criterion on validation so far."""

    trial: str
    criterion: str
    value: float


class ExperimentStatus(BaseModel):
    """An experiment's state in a run, and how many of its trials are in each state.

    Attributes:
        published: Whether its tables are written, as they may be although trials have failed.
        waiting: Includes the most trials that other trials' results may still add.
        reused: How many of `done` and `failed` the store already had.
        failures: Why each failed trial failed, by its name.
    """

    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    published: bool = False
    done: int = 0
    running: int = 0
    waiting: int = 0
    failed: int = 0
    reused: int = 0
    best: dict[str, Best] = {}
    failures: dict[str, str] = {}
    error: str = ""


class Status(Document):
    """The progress of a run over one or more experiments, which it saves every few seconds.

    Attributes:
        overrides: The values of `--set`.
        seconds_left: An estimate, for the experiments of which a trial has been timed.
        all_timed: Whether that is all of them.
    """

    id: str
    profile: str
    host: str
    overrides: dict[str, Any] = {}
    started: float
    updated: float
    ended: bool = False
    experiments: dict[str, ExperimentStatus]
    seconds_left: float = 0.0
    all_timed: bool = False

    @property
    def state(self) -> str:
        states = {experiment.state for experiment in self.experiments.values()}
        if not self.ended and time.time() - self.updated < SILENT_SECONDS:
            return "running"
        if not states <= {"done", "failed"}:
            return "interrupted"
        return "failed" if "failed" in states else "done"

    def count(self, *states: str) -> int:
        """Counts the trials of all experiments that are in these states."""
        experiments = self.experiments.values()
        return sum(getattr(experiment, state) for experiment in experiments for state in states)

    def describe(self) -> str:
        """Returns one line, such as `12 of 80 trials; about 5 min left`."""
        ended, left = self.count("done", "failed"), self.count("running", "waiting")
        text = f"{ended} of {ended + left} trials"
        if failed := self.count("failed"):
            text += f", {failed} failed"
        if self.state == "running" and self.seconds_left >= 1:
            bound = "about" if self.all_timed else "at least"
            text += f"; {bound} {duration(self.seconds_left, 0)} left"
        return text


@dataclass(frozen=True)
class Store:
    """Trials, sweeps and runs, in a folder or on S3.

    Attributes:
        crashed: The trials that raised in this run, or lost their workers too often. They are
            held in memory alone: the cause may lie outside a trial, so the next run tries again.
    """

    root: Place
    crashed: dict[str, Trial] = field(default_factory=dict, compare=False, repr=False)

    def weights(self, trial_id: str, sha256: str | None) -> Place:
        return self._folder(trial_id) / f"weights-{str(sha256)[:16]}.pt"

    def checkpoints(self, trial_id: str) -> Place:
        return self._folder(trial_id) / "checkpoints"

    def trial(self, trial_id: str) -> Trial | None:
        """Returns the record of a trial's end, or else the record with the most epochs."""
        if ended := self._record(trial_id, "finished") or self.imported(trial_id):
            return ended
        begun = filter(None, (self._record(trial_id, name) for name in ("stopped", "running")))
        return max(begun, key=lambda trial: len(trial.epochs), default=None)

    def ended(self, trial_id: str) -> Trial | None:
        """Returns the trial if it has failed, or has finished and its weights are intact."""
        trial = self._record(trial_id, "finished")
        if trial is None or trial.status == "failed":
            return trial
        weights = self.weights(trial_id, trial.weights)
        with suppress(FileNotFoundError):
            stat = weights.stat()
            if _hash_once(weights, stat.st_size, stat.st_mtime_ns) == trial.weights:
                return trial
        return None

    def imported(self, trial_id: str) -> Trial | None:
        """Returns a finished trial that came from other results, with scores but no weights."""
        return self._record(trial_id, "imported")

    def save_imported(self, trial: Trial) -> None:
        trial.write(self._path(trial.id, "imported"))

    def save_progress(self, trial: Trial) -> None:
        trial.write(self._path(trial.id, "running"))

    def save_end(self, trial: Trial, weights: bytes | None) -> Trial:
        """Saves a trial's end, unless another run got there first. Returns the stored record."""
        stopped = trial.status == "stopped" and self._record(trial.id, "stopped")
        if earlier := self.ended(trial.id):
            trial = earlier
        elif stopped and len(stopped.epochs) >= len(trial.epochs):
            trial = stopped
        else:
            if weights is not None:
                trial.weights = hashlib.sha256(weights).hexdigest()
                write_whole(self.weights(trial.id, trial.weights), weights)
            trial.write(self._path(trial.id, trial.status))
        for leftover in (self._path(trial.id, "running"), *self.checkpoints(trial.id).glob("*")):
            leftover.unlink(missing_ok=True)
        return trial

    def scores(self, trial: Trial, key: str) -> Scores | None:
        return Scores.find(self._scores_path(trial, key))

    def save_scores(self, trial: Trial, key: str, scores: Scores) -> None:
        scores.write(self._scores_path(trial, key))

    def save_sweep(self, sweep: Sweep) -> None:
        sweep.write(self.root / "sweeps" / f"{sweep.id}.json")

    def sweep(self, sweep_id: str) -> Sweep | None:
        return Sweep.find(self.root / "sweeps" / f"{sweep_id}.json")

    def sweeps(self) -> list[Sweep]:
        """Returns all stored sweeps, in the order in which they last ran."""
        return [Sweep.read(path) for path in self._oldest_first("sweeps")]

    def save_status(self, status: Status) -> None:
        status.write(self._status_path(status.id))

    def statuses(self, most: int) -> list[Status]:
        """Returns the statuses that were saved last, the latest first."""
        return [Status.read(path) for path in self._oldest_first("runs")[::-1][:most]]

    def logs(self, run_id: str) -> Place:
        """Returns the folder for what a run's workers print."""
        return self.root / "logs" / run_id

    def lease(self, job_id: str, run_id: str) -> bool:
        """Claims a job for a run. Returns False if another live run has claimed it too.

        A run writes its own lease before it looks for others. That needs no lock, so S3 can do it.
        """
        write_whole(own := self.root / "leases" / f"{job_id}.{run_id}", b"")
        now = own.stat().st_mtime_ns  # By the store's clock, as are the times of the statuses.
        leases: list[Place] = list((self.root / "leases").glob(f"{job_id}.*"))
        for other in leases:
            if other != own:
                with suppress(FileNotFoundError):
                    saved = self._status_path(other.name.partition(".")[2]).stat().st_mtime_ns
                    if now - saved < SILENT_SECONDS * 1e9:
                        own.unlink(missing_ok=True)
                        return False
                other.unlink(missing_ok=True)
        return True

    def release(self, job_id: str, run_id: str) -> None:
        (self.root / "leases" / f"{job_id}.{run_id}").unlink(missing_ok=True)

    def _oldest_first(self, folder: str) -> list[Place]:
        paths: list[Place] = list((self.root / folder).glob("*.json"))
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns)

    def _status_path(self, run_id: str) -> Place:
        return self.root / "runs" / f"{run_id}.json"

    def _folder(self, trial_id: str) -> Place:
        return self.root / "trials" / trial_id

    def _path(self, trial_id: str, status: str) -> Place:
        stem = "trial" if status in ("finished", "failed") else status
        return self._folder(trial_id) / f"{stem}.json"

    def _record(self, trial_id: str, status: str) -> Trial | None:
        if status == "finished" and trial_id in self.crashed:
            return self.crashed[trial_id]
        return Trial.find(self._path(trial_id, status))

    def _scores_path(self, trial: Trial, key: str) -> Place:
        # A trial that was trained again, on other hardware, must not inherit its old scores.
        return self._folder(trial.id) / f"validation-{key}-{str(trial.weights)[:8]}.json"


def scores_key(scoring: object, scoring_code: str) -> str:
    """Returns the key under which scores on validation are stored, for one way of scoring."""
    return digest(scoring, scoring_code)[:ID_LENGTH]


@lru_cache(maxsize=1024)
def _hash_once(path: Place, *_size_and_time: int) -> str:
    return hash_file(path)
