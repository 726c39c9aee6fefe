"""The trial store, which is the whole resume mechanism: what is in it is never trained again.

A run leases each trial that it trains. A stalled run loses its leases, so two may still train one
trial, and no write may undo another's: weights and scores are named by the weights' hash, and a
trial's end has a file of its own.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from disco.files import write_whole
from disco_pipelines.records.hashes import digest, hash_file
from disco_pipelines.records.status import SILENT_SECONDS, Status
from disco_pipelines.records.storage import Place
from disco_pipelines.records.trials import ID_LENGTH, Scores, Sweep, Trial

_RECORDS = {"finished": "trial", "failed": "trial"}


@dataclass(frozen=True)
class Store:
    """Trials, sweeps and runs, in a folder or on S3.

    Attributes:
        broken_off: The trials that raised in this run, or lost their workers too often. They are
            held in memory alone: the cause may lie outside a trial, so the next run tries again.
    """

    root: Place
    broken_off: dict[str, Trial] = field(default_factory=dict, compare=False, repr=False)

    def weights(self, trial_id: str, sha256: str | None) -> Place:
        return self._folder(trial_id) / f"weights-{str(sha256)[:16]}.pt"

    def checkpoints(self, trial_id: str) -> Place:
        return self._folder(trial_id) / "checkpoints"

    def trial(self, trial_id: str) -> Trial | None:
        """The record of its end, or else the one that has come furthest."""
        if ended := self._record(trial_id, "finished") or self.imported(trial_id):
            return ended
        begun = filter(None, (self._record(trial_id, each) for each in ("stopped", "running")))
        return max(begun, key=lambda trial: len(trial.epochs), default=None)

    def ended(self, trial_id: str) -> Trial | None:
        """The trial, if it has failed, or has finished and its weights are intact."""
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
        """A finished trial from elsewhere, which came with its scores but without its weights."""
        return self._record(trial_id, "imported")

    def save_imported(self, trial: Trial) -> None:
        trial.write(self._path(trial.id, "imported"))

    def save_progress(self, trial: Trial) -> None:
        trial.write(self._path(trial.id, "running"))

    def save_end(self, trial: Trial, weights: bytes | None) -> Trial:
        """Returns the record that holds, which is another sweep's if that one got there first."""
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
        """All stored sweeps, in the order in which they last ran."""
        paths: list[Place] = list((self.root / "sweeps").glob("*.json"))
        return [Sweep.read(path) for path in sorted(paths, key=lambda p: p.stat().st_mtime_ns)]

    def save_status(self, status: Status) -> None:
        status.write(self._status_path(status.id))

    def statuses(self, most: int) -> list[Status]:
        """Those of the runs that were last heard of, the latest first."""
        paths: list[Place] = list((self.root / "runs").glob("*.json"))
        paths.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        return [Status.read(path) for path in paths[:most]]

    def logs(self, run_id: str) -> Place:
        """The folder for what a run's workers print."""
        return self.root / "logs" / run_id

    def lease(self, job_id: str, run_id: str) -> bool:
        """Returns whether the run now holds the job, which it does unless a live run does too.

        Each writes first and looks second. That needs no lock, and so works on S3.
        """
        write_whole(own := self.root / "leases" / f"{job_id}.{run_id}", b"")
        now = own.stat().st_mtime_ns  # By the store's clock, as is a run's last sign of life.
        leases: list[Place] = list((self.root / "leases").glob(f"{job_id}.*"))
        for other in leases:
            if other != own:
                heard = _modified(self._status_path(other.name.partition(".")[2]))
                if heard and now - heard < SILENT_SECONDS * 1e9:
                    own.unlink()
                    return False
                other.unlink(missing_ok=True)
        return True

    def release(self, job_id: str, run_id: str) -> None:
        (self.root / "leases" / f"{job_id}.{run_id}").unlink(missing_ok=True)

    def _status_path(self, run_id: str) -> Place:
        return self.root / "runs" / f"{run_id}.json"

    def _folder(self, trial_id: str) -> Place:
        return self.root / "trials" / trial_id

    def _path(self, trial_id: str, status: str) -> Place:
        return self._folder(trial_id) / f"{_RECORDS.get(status, status)}.json"

    def _record(self, trial_id: str, status: str) -> Trial | None:
        if status == "finished" and trial_id in self.broken_off:
            return self.broken_off[trial_id]
        return Trial.find(self._path(trial_id, status))

    def _scores_path(self, trial: Trial, key: str) -> Place:
        # A trial that was trained again, on other hardware, must not inherit its old scores.
        return self._folder(trial.id) / f"validation-{key}-{str(trial.weights)[:8]}.json"


def scores_key(scoring: object, scoring_code: str) -> str:
    """What tells one way of scoring a trial on validation from another."""
    return digest(scoring, scoring_code)[:ID_LENGTH]


def _modified(path: Place) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


@lru_cache(maxsize=1024)
def _hash_once(path: Place, *_stamp: int) -> str:
    return hash_file(path)
