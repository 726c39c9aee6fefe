"""The trial store, which is the whole resume mechanism: what is in it is never trained again.

It has no locks. Two sweeps may train one trial at once, so no write may undo another's: weights and
scores are named by the weights' hash, and a trial's end has a file of its own.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from disco.files import write_whole
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.storage import Place
from disco_pipelines.records.trials import Scores, Sweep, Trial

_RECORDS = {"finished": "trial", "failed": "trial", "stopped": "stopped", "running": "running"}


@dataclass(frozen=True)
class Store:
    root: Place

    def weights(self, trial_id: str, sha256: str | None) -> Place:
        return self._folder(trial_id) / f"weights-{str(sha256)[:16]}.pt"

    def checkpoints(self, trial_id: str) -> Place:
        return self._folder(trial_id) / "checkpoints"

    def trial(self, trial_id: str) -> Trial | None:
        """The record of its end, or else the one that has come furthest."""
        if ended := self._record(trial_id, "finished"):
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

    def sweeps(self) -> list[Sweep]:
        """All stored sweeps, in the order in which they last ran."""
        paths: list[Place] = list((self.root / "sweeps").glob("*.json"))
        return [Sweep.read(path) for path in sorted(paths, key=lambda p: p.stat().st_mtime_ns)]

    def _folder(self, trial_id: str) -> Place:
        return self.root / "trials" / trial_id

    def _path(self, trial_id: str, status: str) -> Place:
        return self._folder(trial_id) / f"{_RECORDS[status]}.json"

    def _record(self, trial_id: str, status: str) -> Trial | None:
        return Trial.find(self._path(trial_id, status))

    def _scores_path(self, trial: Trial, key: str) -> Place:
        # A trial that was trained again, on other hardware, must not inherit its old scores.
        return self._folder(trial.id) / f"validation-{key}-{str(trial.weights)[:8]}.json"


@lru_cache(maxsize=1024)
def _hash_once(path: Place, *_stamp: int) -> str:
    return hash_file(path)
