"""The trial store, which is the whole resume mechanism: what is in it is never trained again."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from disco_pipelines.engine.records import Scores, Sweep, Trial
from disco_pipelines.engine.schema import hash_file


@dataclass(frozen=True)
class Store:
    root: Path

    def weights(self, trial_id: str) -> Path:
        return self._folder(trial_id) / "weights.pt"

    def checkpoints(self, trial_id: str) -> Path:
        return self._folder(trial_id) / "checkpoints"

    def trial(self, trial_id: str) -> Trial | None:
        path = self._folder(trial_id) / "trial.json"
        return Trial.read(path) if path.exists() else None

    def ended(self, trial_id: str) -> Trial | None:
        """The trial, if it has failed, or has finished and its weights are intact."""
        trial, weights = self.trial(trial_id), self.weights(trial_id)
        if trial is None or trial.status == "failed":
            return trial
        whole = trial.weights and weights.exists() and hash_file(weights) == trial.weights
        return trial if whole else None

    def save_trial(self, trial: Trial) -> None:
        trial.write(self._folder(trial.id) / "trial.json")
        if trial.status != "running":
            shutil.rmtree(self.checkpoints(trial.id), ignore_errors=True)

    def scores(self, trial: Trial, key: str) -> Scores | None:
        path = self._scores_path(trial, key)
        return Scores.read(path) if path.exists() else None

    def save_scores(self, trial: Trial, key: str, scores: Scores) -> None:
        scores.write(self._scores_path(trial, key))

    def save_sweep(self, sweep: Sweep) -> None:
        sweep.write(self.root / "sweeps" / f"{sweep.id}.json")

    def sweeps(self) -> list[Sweep]:
        """In the order in which they last ran."""
        paths = sorted(self.root.glob("sweeps/*.json"), key=lambda path: path.stat().st_mtime_ns)
        return [Sweep.read(path) for path in paths]

    def _folder(self, trial_id: str) -> Path:
        return self.root / "trials" / trial_id

    def _scores_path(self, trial: Trial, key: str) -> Path:
        # A trial that was trained again, on other hardware, must not inherit its old scores.
        return self._folder(trial.id) / f"validation-{key}-{str(trial.weights)[:8]}.json"
