"""Turns an experiment's rows into trials to run, and selects each row's best on validation."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, Self

import torch

from disco.training.noise import seeded
from disco_pipelines.definition.rows import Row, record_row
from disco_pipelines.definition.tasks import Task
from disco_pipelines.definition.trial import Scorer, TrialSettings, classes_in, training_code
from disco_pipelines.execution.jobs import Stream
from disco_pipelines.execution.node_data import hash_prepared, prepared, pretrained_in
from disco_pipelines.execution.runner import Runner, check_criterion, count_epochs
from disco_pipelines.records.documents import digest
from disco_pipelines.records.project import current_revision
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.settings import describe, flatten
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import (
    ID_LENGTH,
    PRETRAINED,
    REFIT,
    Dataset,
    Identity,
    Start,
    States,
    Sweep,
    SweepRow,
)
from disco_pipelines.reuse import reads
from disco_pipelines.reuse.identity import Computation, hash_computation
from disco_pipelines.search.adaptive import explore
from disco_pipelines.search.earlier import EarlierTrials

_SEEN_SPLITS = ("train", "validation")


class Planner:
    """Holds a sweep's record, and a `Runner` for each distinct trial.

    The queue asks its `streams` for the trials, so that a trial may depend on others' results.
    """

    @classmethod
    def of(cls, task: Task, store: Store) -> Self:
        """Returns the planner for the experiment's prepared data."""
        seen = [*_SEEN_SPLITS, PRETRAINED] if pretrained_in(task.data) else _SEEN_SPLITS
        hashes = {name: hash_prepared(prepared(task.data, name), name) for name in seen}
        return cls(task, store, Dataset.read(task.data / "dataset.json"), hashes)

    def __init__(self, task: Task, store: Store, dataset: Dataset, data: dict[str, str]) -> None:
        self.task, self._store = task, store
        self.rows = task.experiment.planned_rows(task.settings)
        self.run_id = secrets.token_hex(8)
        self.runners: dict[str, Runner] = {}
        # A row has up to three parts: its screening, its main trials, and a test of convergence.
        self._parts = [(row.name, part) for row in self.rows for part in row.parts()]
        self._row_of = {part.name: name for name, part in self._parts}
        entries = [record_row(row) for row in self.rows]
        self._entries = {part.name: part for entry in entries for part in entry.parts}
        self._selected: set[str] = set()  # The rows that have selected a trial, or cannot.
        self._ended: set[str] = set()  # Those whose test of convergence is over too.

        kinds = {tuple(classes_in(trial)): trial for row in self.rows for trial in row.candidates}
        self._training_code = {kind: training_code(trial) for kind, trial in kinds.items()}
        scorings = dict.fromkeys(classes_in([row.validation for row in self.rows]))
        self._scoring_roots = [Scorer, *task.roots(task.experiment.score), *scorings]
        self._scoring_code = hash_computation(*self._scoring_roots).sha256
        self.sweep = sweep = Sweep(
            id="",
            experiment=task.name,
            definition=task.definition,
            profile=task.profile,
            settings=task.settings.model_dump(mode="json"),
            dataset=dataset,
            data=data,
            scoring_code=self._scoring_code,
            overrides=task.overrides,
            written=task.written,
            revision=current_revision(),
            rows=entries,
            code=dict(sorted({c.sha256: c.parts for c in self._training_code.values()}.items())),
        )
        self.earlier = EarlierTrials(sweep, store)
        code = [*sweep.code, self._scoring_code, str(torch.__version__), task.resources.keep_trials]
        sweep.id = digest(task.name, task.profile, sweep.settings, sweep.data, code)[:ID_LENGTH]
        # If the stored sweep has read something that has changed, this is another sweep.
        while (old := store.sweep(sweep.id)) and (new := reads.changes(old.all_reads)):
            sweep.id = digest(sweep.id, new)[:ID_LENGTH]
        # Before any trial runs, so that a trial which rows share knows all of their scorings.
        for row in self.rows:
            if not row.starts_from and not row.adaptive:
                first_part = row.screened() or row
                for settings in first_part.candidates:
                    self._add(first_part, None, settings)

    def streams(self) -> list[Stream]:
        """Returns each row's stream. Adaptive ones go first, since they take many rounds."""
        rows = sorted(self.rows, key=lambda row: not row.adaptive or bool(row.starts_from))
        return [self._stream(row) for row in rows]

    def conclusion(self) -> Stream:
        """Waits for the rows' streams, yields any refit, and completes the sweep's record."""
        while len(self._selected) < len(self.rows):
            yield ()
        if refit := self.add_refit():
            yield [refit]
        while len(self._ended) < len(self.rows):
            yield ()
        self.finish()

    def later(self) -> list[tuple[str, int]]:
        """Returns the row and the epochs of each trial that the streams may still add."""
        added = {name: len(entry.trials) for name, entry in self._entries.items()}
        return [
            (row, count_epochs(part.candidates[0]))
            for row, part in self._parts
            if row not in self._ended
            for _ in range(part.size - added.get(part.name, 0))
        ]

    def add_refit(self) -> Runner | None:
        """Adds a trial that repeats the best of the rows with `refit`, on both splits."""
        best = self.sweep.best_of(row.name for row in self.rows if row.refit)
        if not best or not best.selected:
            return None
        self.sweep.refit_of, winner = best.name, self.runners[best.selected]
        changes = {"trained_on": list(_SEEN_SPLITS), **self._current(winner.settings)}
        identity, name = winner.identity.model_copy(update=changes), f"{REFIT} of {winner.name}"
        runner = replace(winner, name=name, identity=identity, scorings=[], is_kept=False)
        runner = self._or_earlier(REFIT, self._renamed_if_stale(runner))
        self.sweep.names[runner.id] = name
        self.sweep.rows.append(
            SweepRow(
                name=REFIT,
                kind=REFIT,
                scoring={},
                criterion=best.criterion,
                varied=best.varied,
                trials=[runner.id],
            )
        )
        return replace(runner, needs_weights=True)

    def finish(self) -> None:
        """Records the refit's outcome, and all that the trials and their scorings have read."""
        if entry := self.sweep.row(REFIT):
            trial = self._store.trial(entry.trials[0])
            if trial and trial.status == "finished":
                entry.selected, entry.seeds = trial.id, [trial.id]
        for trial in filter(None, map(self._store.trial, self.sweep.names)):
            if trial.id not in self.sweep.kept:
                self.sweep.reads |= trial.reads.states
            if runner := self.runners.get(trial.id):
                for scoring in runner.scorings:
                    if scores := runner.scores(trial, scoring):
                        self.sweep.scoring_reads |= scores.reads.states
        self.sweep.finished = True

    def _stream(self, row: Row) -> Stream:
        """Yields all of a row's trials, once the rows that it starts from have selected theirs."""
        while not self._selected.issuperset(row.starts_from):
            yield ()
        source = self.sweep.best_of(row.starts_from)
        start = self._start_from(source)
        if start or not row.starts_from:
            yield from self._search(row, start)
        self._selected.add(row.name)

        entry = self._entries[row.name]
        if entry.selected and (control := row.control_of(self.runners[entry.selected].settings)):
            while source and source.name not in self._ended:
                yield ()
            # From the source's own test of convergence, so that the pre-training is scaled too.
            start = self._start_from(source and source.control) or start
            entry.control = self._entries[control.name] = record_row(control)
            yield from self._train_and_select(control, start)
            if any(row.name in later.starts_from and later.control for later in self.rows):
                yield from self._ensure_weights(control)
        self._ended.add(row.name)

    def _search(self, row: Row, start: Start | None) -> Stream:
        """Yields a row's screening, if it has one, and then its main trials."""
        if screening := row.screened():
            yield from self._train_and_select(screening, start)
            chosen = self._entries[screening.name].selected
            if not chosen:
                return
            row = row.in_full(self.runners[chosen].settings.model_dump(mode="json"))
        yield from self._train_and_select(row, start)
        yield from self._ensure_weights(row)

    def _start_from(self, source: SweepRow | None) -> Start | None:
        trial = self._store.trial(source.selected) if source and source.selected else None
        return Start(trial=trial.id, weights=str(trial.weights)) if trial else None

    def _train_and_select(self, row: Row, start: Start | None) -> Stream:
        add = partial(self._add, row, start)
        if row.adaptive:
            yield from explore(row, row.adaptive, self._entries[row.name], add)
        else:
            yield [add(settings) for settings in row.candidates]
        self._select(row)

    def _ensure_weights(self, row: Row) -> Stream:
        """Trains the selected trials of which only the scores were imported, and selects anew."""
        entry = self._entries[row.name]
        while lacking := [key for key in entry.seeds if not self._store.ended(key)]:
            yield [replace(self.runners[key], needs_weights=True) for key in lacking]
            entry.validation, entry.selected, entry.seeds = {}, None, []
            self._select(row)

    def _select(self, row: Row) -> None:
        """Selects the setting with the best mean, of those that failed least, and its best seed.

        A row with `best_seed` takes the single best trial, over settings and seeds alike.
        """
        entry, losses = self._entries[row.name], {}
        for trial_id in entry.trials:
            if means := self.runners[trial_id].means(row.validation):
                check_criterion(row.criterion, means)
                entry.validation[trial_id] = means
                if (loss := means[row.criterion]) is not None:
                    losses[trial_id] = loss
        by_setting: dict[str, list[str]] = {}
        for trial_id in losses:
            setting = self.runners[trial_id].settings.model_dump_json(exclude={"seed"})
            by_setting.setdefault(setting, []).append(trial_id)
        if row.adaptive:
            whole = [c for c in entry.configurations if c.loss is not None and not c.stopped_at]
            if not whole:
                return
            entry.seeds = list(min(whole, key=lambda configuration: configuration.loss or 0).trials)
        elif not losses:
            return
        elif entry.averaged:
            entry.seeds = min(
                by_setting.values(), key=lambda ids: (-len(ids), fmean(losses[key] for key in ids))
            )
        else:
            best = min(losses, key=losses.__getitem__)
            entry.seeds = next(ids for ids in by_setting.values() if best in ids)
        entry.selected = min(entry.seeds, key=losses.__getitem__)

    def _add(
        self,
        row: Row,
        start: Start | None,
        settings: TrialSettings,
        limits: Mapping[int, float] | None = None,
    ) -> Runner:
        """Adds a trial to a row, and returns its runner, which other rows may share."""
        search = row.adaptive
        may_stop = search and search.stop_from_epoch and settings.seed == search.seed[0]
        identity = Identity(
            curve=digest(row.validation, self._scoring_code) if may_stop else None,
            start=start,
            trained_on=["train"],
            data=self.sweep.data,
            **self._current(settings),
        )
        entry = self._entries[row.name]
        words = [row.model or row.name, *describe(identity.settings, [*entry.varied, "seed"])]
        runner = Runner(
            name=" ".join(words),
            row=self._row_of.get(row.name, row.name),
            scorer=self.task.experiment.scorer,
            settings=settings,
            identity=identity,
            scorings=[],
            scoring_code=self._scoring_code,
            scoring_roots=self._scoring_roots,
            criterion=row.criterion,
            data=None if cluster_address() else self.task.data,
            store=self._store,
            resources=self.task.resources,
            revision=self.sweep.revision,
            run_id=self.run_id,
        )
        runner = self._renamed_if_stale(runner)
        if runner.id not in self.runners:
            # A stopped trial counts as trained under this row's limits, which other rows lack.
            runner = self._or_earlier(row.name, replace(runner, limits=limits or {}))
            runner = replace(runner, limits={})
        runner = self.runners.setdefault(runner.id, runner)
        if row.validation not in runner.scorings:
            runner.scorings.append(row.validation)
        if runner.id not in entry.trials:
            entry.trials.append(runner.id)
        self.sweep.names.setdefault(runner.id, runner.name)
        return replace(runner, limits=limits) if limits else runner

    def _current(self, settings: TrialSettings) -> dict[str, Any]:
        """Returns today's values of those parts of an identity in which a kept trial may differ."""
        return {
            "settings": settings.model_dump(mode="json"),
            "code": self._code(settings).sha256,
            "torch": str(torch.__version__),
            "variant": None,
        }

    def _code(self, settings: TrialSettings) -> Computation:
        """Returns the trial's code as it was when the run began."""
        return self._training_code.get(tuple(classes_in(settings))) or training_code(settings)

    def _renamed_if_stale(self, runner: Runner) -> Runner:
        """Gives the trial another id if the stored one has read something that has changed."""
        while (old := self._store.trial(runner.id)) and not reads.holds(old.reads, self.run_id):
            variant = digest(runner.id, reads.changes(old.reads.states))[:ID_LENGTH]
            identity = runner.identity.model_copy(update={"variant": variant})
            runner = replace(runner, identity=identity)
        return runner

    def _or_earlier(self, row: str, runner: Runner) -> Runner:
        """Returns a stored trial that can take this one's place, or else this one.

        That is the same trial under another id, or one that `resources.keep_trials` keeps or kept.
        """
        for kept_id, replaced_id in self.sweep.kept.items():
            if replaced_id == runner.id and kept_id in self.runners:  # Rows may share a trial.
                return self.runners[kept_id]
        if runner.is_trained():
            return runner
        for identity in self.earlier.variants(row, runner):
            if (same := replace(runner, identity=identity)).is_trained():
                return same
        keepable = self.earlier.keepable(row, runner) if runner.resources.keep_trials else ()
        for identity in chain(self.earlier.kept_for(runner.identity), keepable):
            if (kept := replace(runner, identity=identity, is_kept=True)).is_trained():
                self.sweep.kept[kept.id] = runner.id
                self.sweep.reads |= self._reads_today(kept)
                now, then = flatten(runner.identity.settings), flatten(identity.settings)
                if added := {key: value for key, value in now.items() if key not in then}:
                    self.sweep.added[kept.id] = added
                return kept
        self.earlier.note_new(row, runner, self._entries[runner.row].varied)
        return runner

    def _reads_today(self, kept: Runner) -> States:
        """Returns the present state of what it had read, and of what building its model reads."""
        trial = self._store.trial(kept.id)
        with seeded(0, torch.device("cpu")):
            kept.settings.build()
        had_read = {key: reads.state(key) for key in trial.reads.states} if trial else {}
        return had_read | reads.states_of(self._code(kept.settings))
