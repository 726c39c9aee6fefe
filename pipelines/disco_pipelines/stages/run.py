"""The stage `run`: all experiments' trials, test scores and tables, from one queue.

Each experiment's `Planner` feeds the queue with trials, and the executor has a `Runner` train each.
"""

from collections.abc import Collection

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.execution.events import Event, Events, Note, Planned, Published, Started
from disco_pipelines.execution.executor import WORTH_RAY_SECONDS, Dispatcher, run_in_process
from disco_pipelines.execution.jobs import Stream
from disco_pipelines.execution.node_data import file_name, hash_prepared, share
from disco_pipelines.execution.placement import local_nodes, shortage
from disco_pipelines.execution.queue import Queue
from disco_pipelines.records.messages import list_failures, some
from disco_pipelines.records.project import DATA_READS
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.results import Results, files_in
from disco_pipelines.records.store import Store
from disco_pipelines.reuse import reads
from disco_pipelines.search.earlier import import_trials
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages.data import check_prepared
from disco_pipelines.stages.evaluate import ScoringCode, plan_scorings
from disco_pipelines.stages.publish import Publication, tables_code


def run(
    tasks: Collection[Task],
    store: Store,
    run_id: str,
    events: Events,
    worth_ray: float = WORTH_RAY_SECONDS,
) -> dict[str, str]:
    """Does what the store and the results lack. Returns why each failed experiment failed."""
    queue = Queue(events)
    dispatcher = Dispatcher(queue, store, run_id)
    for task in tasks:
        with queue.containing(task):
            _Experiment(task, store, events).join(queue)
    try:
        run_in_process(dispatcher, worth_ray)
        if not queue.finished:
            from disco_pipelines.cluster.executor import run_on_ray

            run_on_ray(dispatcher)
    finally:
        dispatcher.release_all()
    return queue.failures


class _Experiment:
    """One experiment's way through the queue: its trials, its test scores, and its tables."""

    def __init__(self, task: Task, store: Store, events: Events) -> None:
        check_prepared(task)
        self._task, self._store, self._events = task, store, events
        import_trials(Results(task.results), store)
        self._planner = Planner.of(task, store)
        # Now, since the files may be edited during the run.
        self._code = ScoringCode.of(task, self._planner.run_id)
        self._tables_code = tables_code(task) | reads.recorded(task.data / DATA_READS)
        self._sweep = self._planner.sweep
        self._recorded: tuple[int, int, bool] | None = None

    def join(self, queue: Queue) -> None:
        """Adds its jobs to the queue, and raises if this machine cannot run them."""
        for row in self._planner.rows:
            if row.warning:
                self._events(Note(f"Warning: {row.warning}"))
        queue.add(self._task, [*self._planner.streams(), self._conclusion()])
        waiting = any(job.task is self._task and job.work.kind != "tables" for job in queue.ready())
        # A cluster may yet grow.
        if waiting and not cluster_address() and (reason := shortage(self._task, local_nodes())):
            raise InputError(reason)
        if cluster_address() and not self._sweep.finished:
            share(self._task.data, self._training_files(), self._store)
        self._record()
        self._events.listeners.append(self._follow)

    def _conclusion(self) -> Stream:
        """Waits for the trials, and then yields the test scorings and the tables."""
        yield from self._planner.conclusion()
        self._record()
        if not any(row.selected for row in self._sweep.rows):
            self._check_trials("Its earlier results are kept")
        task, files = self._task, self._training_files()
        for path in files_in(task.data):
            if (name := path.relative_to(task.data).as_posix()) not in files:
                files[name] = hash_prepared(path, name)
        scorings = plan_scorings(task, self._sweep, files, self._code, self._store)
        publication = Publication(task, self._sweep, scorings, self._tables_code, self._store)
        changed = not publication.is_done()
        if changed:
            if cluster_address() and not all(scoring.is_done() for scoring in scorings):
                share(task.data, files, self._store)
            yield scorings
            yield [publication]
            self._note_not_finite()
        self._events(Published(task, changed))
        self._check_trials("Its tables count them as failed")

    def _check_trials(self, outcome: str) -> None:
        """Raises if a trial crashed, so that DVC does not take the stage for done."""
        names, broken = self._sweep.names, self._store.crashed
        if errors := {name: str(broken[key].error) for key, name in names.items() if key in broken}:
            count = f"{len(errors)} of {len(names)} trials crashed"
            raise InputError(f"{count}. {outcome}.\n{list_failures(errors)}")

    def _note_not_finite(self) -> None:
        results = Results(self._task.results)
        tested = (results.examples(row.name, t) for row in self._sweep.rows for t in row.seeds)
        if ids := list(dict.fromkeys(key for examples in tested for key in examples.not_finite())):
            self._events(Note(f"{self._task.name}: a test score is not finite on {some(ids)}."))

    def _training_files(self) -> dict[str, str]:
        return {file_name(name): sha256 for name, sha256 in self._sweep.data.items()}

    def _follow(self, event: Event) -> None:
        if isinstance(event, Started) and event.job.task is self._task:
            self._record()

    def _record(self) -> None:
        """Saves and announces the sweep, if it has changed."""
        later = self._planner.later()
        state = len(self._sweep.names), len(later), self._sweep.finished
        if state != self._recorded:
            self._recorded = state
            self._store.save_sweep(self._sweep)
            self._events(Planned(self._task, self._sweep.model_copy(deep=True), later))
            for line in self._planner.earlier.announcements(more_follow=bool(later)):
                self._events(Note(f"{self._task.name}: {line}"))
