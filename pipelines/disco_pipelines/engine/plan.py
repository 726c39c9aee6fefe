"""From an experiment's rows to jobs, and from ended jobs to each row's choice."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch

from disco_pipelines.engine.adaptive import explore
from disco_pipelines.engine.code import hash_code
from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.fit import TrialSettings
from disco_pipelines.engine.job import Job, training_code
from disco_pipelines.engine.nodes import hash_prepared, prepared
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.queue import Stream
from disco_pipelines.engine.quiet import cluster_address
from disco_pipelines.engine.records import (
    ID_LENGTH,
    PRETRAINED,
    REFIT,
    Dataset,
    Identity,
    Start,
    Sweep,
    SweepRow,
)
from disco_pipelines.engine.revision import current_revision
from disco_pipelines.engine.schema import describe, digest, flatten
from disco_pipelines.engine.scoring import validate
from disco_pipelines.engine.store import Store

_SEEN_SPLITS = ("train", "validation")


class Plan:
    """A task's sweep and its jobs, one for each distinct trial. Its streams add the later ones."""

    def __init__(self, task: Task, store: Store) -> None:
        self._task, self._store = task, store
        self.rows = task.experiment.rows(task.settings)
        kinds = {type(row.candidates[0]) for row in self.rows}
        self._training_code = {kind: training_code(kind) for kind in kinds}
        self._scoring_code = hash_code(validate, task.experiment.score)
        self._entries = {row.name: _entry(row) for row in self.rows}
        self._decided: set[str] = set()
        self.jobs: dict[str, Job] = {}
        seen = [*_SEEN_SPLITS, *[PRETRAINED] * (task.data / PRETRAINED).exists()]
        self.sweep = sweep = Sweep(
            id="",
            experiment=task.name,
            definition=task.definition,
            profile=task.profile,
            settings=task.settings.model_dump(mode="json"),
            dataset=Dataset.read(task.data / "dataset.json"),
            data={name: hash_prepared(prepared(task.data, name), name) for name in seen},
            revision=current_revision(),
            rows=list(self._entries.values()),
        )
        code = [*sorted(self._training_code.values()), self._scoring_code, str(torch.__version__)]
        sweep.id = digest(task.name, task.profile, sweep.settings, sweep.data, code)[:ID_LENGTH]
        # Before any job runs, so that a trial which rows share knows all of their scorings.
        for row in (row for row in self.rows if not row.starts_from and not row.adaptive):
            for settings in row.candidates:
                self._add(row, None, settings)

    def streams(self) -> list[Stream]:
        """An adaptive search has many waves to wait for, so it goes first if it can."""
        rows = sorted(self.rows, key=lambda row: not row.adaptive or bool(row.starts_from))
        return [self._stream(row) for row in rows]

    def count_unknown(self) -> int:
        """The most trials that the streams may still add."""
        rows = (row for row in self.rows if row.name not in self._decided)
        return sum(row.size - len(self._entries[row.name].trials) for row in rows)

    def add_refit(self) -> Job | None:
        """The best selected trial of the rows that allow it, now on both splits."""
        best = self._best_of(row.name for row in self.rows if row.refit)
        if not best or not best.selected:
            return None
        self.sweep.refit_of, job = best.name, self.jobs[best.selected]
        identity = job.identity.model_copy(update={"trained_on": list(_SEEN_SPLITS)})
        job = replace(job, identity=identity, scorings=[])
        self.sweep.names[job.id] = f"{REFIT} of {self.sweep.names[best.selected]}"
        self.sweep.rows.append(
            SweepRow(
                name=REFIT,
                scoring={},
                criterion=best.criterion,
                varied=best.varied,
                trials=[job.id],
            )
        )
        return job

    def finish(self) -> None:
        if entry := self.sweep.row(REFIT):
            trial = self._store.trial(entry.trials[0])
            if trial and trial.status == "finished":
                entry.selected, entry.seeds = trial.id, [trial.id]
        self.sweep.finished = True

    def _stream(self, row: Row) -> Stream:
        while not self._decided.issuperset(row.starts_from):
            yield ()
        start, source = None, self._best_of(row.starts_from)
        if source and source.selected and (trial := self._store.trial(source.selected)):
            start = Start(trial=trial.id, weights=str(trial.weights))
        if start or not row.starts_from:
            add = partial(self._add, row, start)
            if row.adaptive:
                yield from explore(row, row.adaptive, self._entries[row.name], add)
            else:
                yield [add(settings) for settings in row.candidates]
            self._select(row)
        self._decided.add(row.name)

    def _select(self, row: Row) -> None:
        """As the paper does, take the single best trial, over settings and seeds alike.

        An adaptive search takes the best seed of the configuration with the best mean.
        """
        entry = self._entries[row.name]
        for trial_id in entry.trials:
            if means := self.jobs[trial_id].means(row.validation):
                entry.validation[trial_id] = means
        losses = _losses(entry)
        if row.adaptive:
            whole = [c for c in entry.configurations if c.loss is not None and not c.stopped_at]
            best = min(whole, key=lambda configuration: configuration.loss or 0, default=None)
            losses = {trial_id: losses[trial_id] for trial_id in best.trials} if best else {}
        if losses:
            entry.selected = min(losses, key=losses.__getitem__)
            chosen = self._without_seed(entry.selected)
            entry.seeds = [each for each in losses if self._without_seed(each) == chosen]

    def _best_of(self, names: Iterable[str]) -> SweepRow | None:
        entries = [entry for name in names if (entry := self._entries[name]).selected]
        return min(entries, key=lambda entry: _losses(entry)[str(entry.selected)], default=None)

    def _add(self, row: Row, start: Start | None, settings: TrialSettings) -> Job:
        search = row.adaptive
        leads = search and search.stop_from_epoch and settings.seed == search.seed[0]
        identity = Identity(
            curve=digest(row.validation, self._scoring_code) if leads else None,
            settings=settings.model_dump(mode="json"),
            start=start,
            trained_on=["train"],
            data=self.sweep.data,
            code=self._training_code[type(settings)],
            torch=str(torch.__version__),
        )
        job = Job(
            experiment=self._task.experiment,
            settings=settings,
            identity=identity,
            scorings=[],
            scoring_code=self._scoring_code,
            criterion=row.criterion,
            data=None if cluster_address() else self._task.data,
            store=self._store,
            resources=self._task.resources,
            revision=self.sweep.revision,
        )
        job, entry = self.jobs.setdefault(job.id, job), self._entries[row.name]
        if row.validation not in job.scorings:
            job.scorings.append(row.validation)
        if job.id not in entry.trials:
            entry.trials.append(job.id)
        words = [row.model or row.name, *describe(identity.settings, [*entry.varied, "seed"])]
        self.sweep.names.setdefault(job.id, " ".join(words))
        return job

    def _without_seed(self, trial_id: str) -> dict[str, object]:
        return self.jobs[trial_id].identity.settings | {"seed": None}


def _entry(row: Row) -> SweepRow:
    first, *others = (flatten(settings.model_dump()) for settings in row.candidates)
    varied = [key for key in first if key != "seed" and any(o[key] != first[key] for o in others)]
    return SweepRow(
        name=row.name,
        scoring=row.validation.model_dump(mode="json"),
        criterion=row.criterion,
        varied=list(row.adaptive.dimensions) if row.adaptive else varied,
    )


def _losses(entry: SweepRow) -> dict[str, float]:
    losses = {trial_id: means[entry.criterion] for trial_id, means in entry.validation.items()}
    return {trial_id: loss for trial_id, loss in losses.items() if loss is not None}
