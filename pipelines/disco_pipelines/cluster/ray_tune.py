"""Runs jobs as Ray Tune trials, reusing worker processes."""

import logging
import os
import pickle
import uuid
from pathlib import Path
from typing import Any, Protocol

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from disco.errors import InputError
from disco_pipelines.cluster.preempt import catch_sigterm, preempted
from disco_pipelines.execution.executor import Dispatcher
from disco_pipelines.execution.jobs import Job

_MOST_WAITING = 10_000


class Feed(Protocol):
    """Where Tune's jobs come from; see `executor._Feed`."""

    dispatcher: Dispatcher

    def take(self) -> Job | None: ...

    def should_stop(self) -> bool: ...


class TrialWorker(tune.Trainable):
    """Runs one job at a time. It is a class, since a function could not catch signals.

    Tune keeps a process only for a trial that is already waiting. So the job takes the first step,
    and the trial ends with the second, by when the next job has been handed out.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["assignment"].workers.demand])

    def step(self) -> dict[str, Any]:
        if self.iteration:
            return {"done": True}
        assignment = self.config["assignment"]
        catch_sigterm()
        assignment.run(assignment.workers.device(), preempted())
        return {"done": False}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Searcher(Searcher):
    """Gives Tune the feed's jobs. It has no state to save: the trial store has it all."""

    def __init__(self, feed: Feed, first: Job) -> None:
        super().__init__()
        self.jobs: dict[str, Job] = {}
        self.stopped = False
        self._feed, self._first = feed, [first]

    def suggest(self, trial_id: str) -> Any:
        if job := self._first.pop() if self._first else self._feed.take():
            self.jobs[trial_id] = job
            return {"assignment": self._feed.dispatcher.assignment(job)}
        self.stopped = self._feed.should_stop()
        return Searcher.FINISHED if self.stopped else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _StopAbandoned(FIFOScheduler):
    """Stops the trials whose jobs were given up, for which Tune would wait for ever."""

    def __init__(self, dispatcher: Dispatcher, jobs: dict[str, Job]) -> None:
        super().__init__()
        self._queue, self._jobs = dispatcher.queue, jobs

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        for trial in list(tune_controller.get_live_trials()):
            job = self._jobs.get(trial.trial_id)
            if job and self._queue.running.get(job.work.id) is not job:
                del self._jobs[trial.trial_id]
                tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _ReportEnds(TrialProgressCallback):
    """Tells the dispatcher when a job ends. It replaces Tune's callback, which always prints."""

    def __init__(self, dispatcher: Dispatcher, jobs: dict[str, Job]) -> None:
        super().__init__()
        self._dispatcher, self._jobs = dispatcher, jobs
        self._ended: list[Trial] = []

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, *_: Any, **__: Any
    ) -> None:
        self._ended.append(trial)

    on_trial_error = on_trial_complete = on_trial_result

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        """Reports the ends only here, since Tune wraps an error that the methods above raise."""
        while self._ended:
            trial = self._ended.pop(0)
            if job := self._jobs.pop(trial.trial_id, None):
                self._dispatcher.end(job, _error_of(trial) if trial.status == Trial.ERROR else None)

    def __getstate__(self) -> dict[str, Any]:
        return {}


def _error_of(trial: Trial) -> Exception:
    """Reads a trial's error from its file, since Tune hands it to no callback."""
    if file := trial.pickled_error_file:
        return pickle.loads(Path(file).read_bytes())
    return RuntimeError(Path(str(trial.error_file)).read_text(encoding="utf-8"))


def run_tuner(feed: Feed, first: Job, scratch: Path) -> None:
    """Runs `first` and the feed's further jobs, until the feed says to stop.

    It always starts a fresh Tuner, since a restored one repeats finished trials and ignores edits.
    """
    # With a searcher, Tune would otherwise start its workers one after the other.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(_MOST_WAITING)
    logging.getLogger("ray.tune.tune").setLevel(logging.CRITICAL)  # It lists retried faults.
    searcher = _Searcher(feed, first)
    tune.Tuner(
        TrialWorker,
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_StopAbandoned(feed.dispatcher, searcher.jobs),
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name=f"jobs-{uuid.uuid4().hex[:8]}",
            storage_path=str(scratch),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_ReportEnds(feed.dispatcher, searcher.jobs)],
            verbose=0,
        ),
    ).fit()
    if (
        not searcher.stopped
    ):  # On SIGUSR1, as a scheduler may send, Tune returns as if it were done.
        raise InputError("The run was interrupted. Run it again, and it will go on.")
