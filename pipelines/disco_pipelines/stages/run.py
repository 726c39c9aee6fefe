"""The stage `run`: all experiments' trials, test scores and tables, from one queue."""

from collections.abc import Collection

from disco.errors import InputError
from disco_pipelines.cluster.requests import shortage
from disco_pipelines.definition import reads
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.folders import DATA_READS
from disco_pipelines.records.messages import list_failures, some
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.results import Results, files_in
from disco_pipelines.records.store import Store
from disco_pipelines.search.dispatch import Dispatcher
from disco_pipelines.search.events import Event, Events, Note, Planned, Published, Started
from disco_pipelines.search.imported import import_trials
from disco_pipelines.search.in_process import WORTH_RAY_SECONDS, run_in_process
from disco_pipelines.search.jobs import Stream
from disco_pipelines.search.node_data import file_name, hash_prepared, share
from disco_pipelines.search.placement import local_nodes
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue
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
    dispatcher = Dispatcher(queue := Queue(events), store, run_id)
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
        for row in self._planner.rows:
            if row.warning:
                self._events(Note(f"Warning: {row.warning}"))
        queue.add(self._task, [*self._planner.streams(), self._conclusion()])
        waiting = any(job.task is self._task and job.work.kind != "tables" for job in queue.ready())
        # A cluster may yet grow.
        if waiting and not cluster_address() and (reason := shortage(self._task, local_nodes())):
            raise InputError(reason)
        if cluster_address() and not self._sweep.finished:
            share(self._task.data, self._seen_files(), self._store)
        self._record()
        self._events.listeners.append(self._follow)

    def _conclusion(self) -> Stream:
        yield from self._planner.conclusion()
        self._record()
        if not any(row.selected for row in self._sweep.rows):
            self._check_trials("Its earlier results are kept")
        task, files = self._task, self._seen_files()
        for path in files_in(task.data):
            if (name := path.relative_to(task.data).as_posix()) not in files:
                files[name] = hash_prepared(path, name)
        scorings = plan_scorings(task, self._sweep, files, self._code, self._store)
        publication = Publication(task, self._sweep, scorings, self._tables_code, self._store)
        if changed := not publication.is_done():
            if cluster_address() and not all(scoring.is_done() for scoring in scorings):
                share(task.data, files, self._store)
            yield scorings
            yield [publication]
            self._name_odd_examples()
        self._events(Published(task, changed))
        self._check_trials("Its tables count them as failed")

    def _check_trials(self, outcome: str) -> None:
        """A trial that broke off fails the run, so that DVC starts the next one."""
        names, broken = self._sweep.names, self._store.broken_off
        if errors := {name: str(broken[key].error) for key, name in names.items() if key in broken}:
            count = f"{len(errors)} of {len(names)} trials broke off"
            raise InputError(f"{count}. {outcome}.\n{list_failures(errors)}")

    def _name_odd_examples(self) -> None:
        results = Results(self._task.results)
        tested = (results.examples(row.name, t) for row in self._sweep.rows for t in row.seeds)
        if odd := list(dict.fromkeys(name for each in tested for name in each.not_finite())):
            self._events(Note(f"{self._task.name}: a test score is not finite on {some(odd)}."))

    def _seen_files(self) -> dict[str, str]:
        return {file_name(name): sha256 for name, sha256 in self._sweep.data.items()}

    def _follow(self, event: Event) -> None:
        if isinstance(event, Started) and event.job.task is self._task:
            self._record()

    def _record(self) -> None:
        """Saves and announces the sweep, if it has changed."""
        later = self._planner.later()
        if (state := (len(self._sweep.names), len(later), self._sweep.finished)) != self._recorded:
            self._recorded = state
            self._store.save_sweep(self._sweep)
            self._events(Planned(self._task, self._sweep.model_copy(deep=True), later))
            for line in self._planner.earlier.announcements(more_follow=bool(later)):
                self._events(Note(f"{self._task.name}: {line}"))
