"""From an experiment's rows to jobs, and from ended jobs to each row's choice."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from disco.datasets.store import hash_split
from disco_pipelines.engine.code import hash_code
from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.job import ID_LENGTH, Job, training_code
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.records import REFIT, Dataset, Identity, Sweep, SweepRow
from disco_pipelines.engine.revision import current_revision
from disco_pipelines.engine.schema import Settings, digest
from disco_pipelines.engine.scoring import validate
from disco_pipelines.engine.store import Store

_SEEN_SPLITS = ("train", "validation")


class Plan:
    """A task's sweep and its jobs, one for each distinct trial."""

    def __init__(self, task: Task, store: Store) -> None:
        self._task, self._store = task, store
        self._rows = task.experiment.rows(task.settings)
        self._training_code = training_code(task.experiment)
        self._scoring_code = hash_code(validate, task.experiment.score)
        self.jobs: dict[str, Job] = {}
        self.sweep = Sweep(
            id="",
            experiment=task.name,
            profile=task.profile,
            settings=task.settings.model_dump(mode="json"),
            dataset=Dataset.read(task.data / "dataset.json"),
            data={split: hash_split(task.data / f"{split}.h5") for split in _SEEN_SPLITS},
            criterion=task.experiment.criterion,
            revision=current_revision(),
            rows=[],
        )
        self.sweep.rows = [self._add_row(row) for row in self._rows]
        self.sweep.id = digest(task.name, task.profile, self.sweep.rows)[:ID_LENGTH]

    def select(self) -> None:
        """As the paper does, take each row's single best trial, over settings and seeds alike."""
        for row, entry in zip(self._rows, self.sweep.rows, strict=True):
            for trial in filter(None, map(self._store.trial, entry.trials)):
                if scores := self._store.scores(trial, self._key(row.validation)):
                    entry.validation[trial.id] = scores.means
            losses = self._losses([entry])
            if losses:
                entry.selected = min(losses, key=losses.__getitem__)
                chosen = self._without_seed(entry.selected)
                entry.seeds = [each for each in losses if self._without_seed(each) == chosen]

    def add_refit(self) -> Job | None:
        """The best selected trial of the rows that allow it, now on both splits."""
        eligible = {row.name for row in self._rows if row.refit}
        entries = [entry for entry in self.sweep.rows if entry.name in eligible]
        losses = self._losses(entries)
        if not losses:
            return None
        best = min(losses, key=losses.__getitem__)
        self.sweep.refit_of = next(entry.name for entry in entries if entry.selected == best)
        identity = self.jobs[best].identity.model_copy(update={"trained_on": list(_SEEN_SPLITS)})
        job = replace(self.jobs[best], identity=identity, scorings={})
        self.sweep.names[job.id] = f"{REFIT} of {self.sweep.names[best]}"
        self.sweep.rows.append(SweepRow(name=REFIT, scoring={}, trials=[job.id]))
        return job

    def wants_refit(self) -> bool:
        return any(row.refit for row in self._rows)

    def finish(self) -> None:
        for entry in self.sweep.rows:
            trial = self._store.trial(entry.trials[0]) if entry.name == REFIT else None
            if trial and trial.status == "finished":
                entry.selected, entry.seeds = trial.id, [trial.id]
        self.sweep.finished = True

    def _add_row(self, row: Row) -> SweepRow:
        trials = []
        for settings in row.candidates:
            identity = Identity(
                settings=settings.model_dump(mode="json"),
                trained_on=["train"],
                data=self.sweep.data,
                code=self._training_code,
                torch=str(torch.__version__),
            )
            task, revision = self._task, self.sweep.revision
            job = Job(
                task.experiment,
                settings,
                identity,
                {},
                task.data,
                self._store,
                task.resources,
                revision,
            )
            self.jobs.setdefault(job.id, job).scorings[self._key(row.validation)] = row.validation
            self.sweep.names[job.id] = (
                f"{row.model or row.name} C={settings.C:g} seed={settings.seed}"
            )
            trials.append(job.id)
        return SweepRow(
            name=row.name, scoring=row.validation.model_dump(mode="json"), trials=trials
        )

    def _key(self, scoring: Settings) -> str:
        return digest(scoring, self._scoring_code)[:ID_LENGTH]

    def _losses(self, entries: Iterable[SweepRow]) -> dict[str, float]:
        return {
            trial: loss
            for entry in entries
            for trial, means in entry.validation.items()
            if (loss := means[self.sweep.criterion]) is not None
        }

    def _without_seed(self, trial_id: str) -> dict[str, object]:
        return self.jobs[trial_id].identity.settings | {"seed": None}
