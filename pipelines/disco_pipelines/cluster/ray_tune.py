"""Runs pending trials as Ray Tune trials, reusing worker processes."""

import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher

from disco.errors import InputError
from disco_pipelines.cluster.capacity import Capacity
from disco_pipelines.cluster.faults import Faults, catch_sigterm, preempted
from disco_pipelines.cluster.ray_train import run_in_group
from disco_pipelines.records.resources import Resources
from disco_pipelines.search.placement import Workers
from disco_pipelines.search.queue import Queue

_ON_THE_HEAD = {"node:__internal_head__": 0.001}
_MOST_WAITING = 1000


class TrialWorker(tune.Trainable):
    """Runs one trial at a time. It is a class, since a function could not catch signals."""

    def step(self) -> dict[str, Any]:
        runner, workers = self.config["runner"], self.config["workers"]
        if workers.count > 1:
            run_in_group(runner, workers, self.config["scratch"])
        else:
            catch_sigterm()
            workers.run(runner, workers.device(), preempted())
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Feed(Searcher):
    """Gives Tune the queue's trials. It has no state to save: the trial store has it all."""

    def __init__(self, queue: Queue, capacity: Capacity, **shared: object) -> None:
        super().__init__()
        self._queue, self._capacity, self._shared = queue, capacity, shared

    def suggest(self, trial_id: str) -> Any:
        # As many wait as run, so that no worker idles, and an autoscaler sees the demand.
        room = len(self._queue.running) < max(1, 2 * self._capacity.count_trials())
        if room and (runner := self._queue.take()):
            return {"runner": runner, **self._shared}
        return Searcher.FINISHED if self._queue.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Ends(TrialProgressCallback):
    """Tells the queue when a trial ends. It replaces Tune's own callback, which always prints."""

    def __init__(self, queue: Queue, faults: Faults, on_end: Callable[[Any], None]) -> None:
        super().__init__()
        self._queue, self._faults, self._on_end = queue, faults, on_end
        self._ended: list[Trial] = []

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        self._ended.append(trial)

    on_trial_error = on_trial_complete

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        """Tune would bury an error from the two above in one of its own."""
        while self._ended:
            trial = self._ended.pop(0)
            runner = trial.config["runner"]
            self._queue.end(runner.id)  # It hands out again whatever is not done.
            if trial.status == Trial.ERROR:
                self._faults.excuse(runner, _error_of(trial))
            else:
                self._on_end(runner)

    def on_trial_result(self, *_: Any, **__: Any) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


def _error_of(trial: Trial) -> Exception:
    """Tune hands it to no callback, but has just written it down."""
    if file := trial.pickled_error_file:
        return pickle.loads(Path(file).read_bytes())
    return RuntimeError(Path(str(trial.error_file)).read_text(encoding="utf-8"))


def run_queue(
    queue: Queue,
    workers: Workers,
    resources: Resources,
    scratch: Path,
    faults: Faults,
    on_end: Callable[[Any], None],
) -> None:
    """Runs the queue to its end.

    It always starts a fresh Tuner, since a restored one repeats finished trials and ignores edits.
    """
    # With a searcher, Tune would otherwise start its workers one after the other.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(_MOST_WAITING)
    logging.getLogger("ray.tune.tune").setLevel(logging.CRITICAL)  # It lists mended faults.
    # What only starts a group of workers takes none of their share, and stays where nodes last.
    needs = workers.demand if workers.count == 1 else _ON_THE_HEAD
    tune.Tuner(
        tune.with_resources(TrialWorker, needs),
        tune_config=tune.TuneConfig(
            search_alg=_Feed(queue, Capacity(workers, resources), workers=workers, scratch=scratch),
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=str(scratch),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_Ends(queue, faults, on_end)],
            verbose=0,
        ),
    ).fit()
    if not queue.finished:  # On SIGUSR1, as a scheduler may send, Tune returns as if it were done.
        raise InputError("The run was interrupted. Run it again, and it will go on.")
