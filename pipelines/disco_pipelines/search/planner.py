"""Turns an experiment's rows into trials to run, and selects each row's best on validation."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, Self

import torch

from disco.training.generators import seeded
from disco_pipelines.definition import reads
from disco_pipelines.definition.identity import Computation, hash_computation
from disco_pipelines.definition.rows import Row, record_row
from disco_pipelines.definition.scoring import Scorer
from disco_pipelines.definition.tasks import Task
from disco_pipelines.definition.trial import TrialSettings, classes_in, training_code
from disco_pipelines.records.hashes import digest
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.revision import current_revision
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
from disco_pipelines.search.adaptive import explore
from disco_pipelines.search.earlier import EarlierTrials
from disco_pipelines.search.jobs import Stream
from disco_pipelines.search.node_data import hash_prepared, prepared
from disco_pipelines.search.runner import Runner, check_criterion, count_epochs

_SEEN_SPLITS = ("train", "validation")


class Planner:
    """Holds a sweep's record, and a runner for each distinct trial.

    Trials that depend on others' results are added later, as the queue reads its `streams`.
    """

    @classmethod
    def of(cls, task: Task, store: Store) -> Self:
        """The plan for the experiment's prepared data."""
        seen = [*_SEEN_SPLITS, PRETRAINED] if (task.data / PRETRAINED).exists() else _SEEN_SPLITS
        hashes = {name: hash_prepared(prepared(task.data, name), name) for name in seen}
        return cls(task, store, Dataset.read(task.data / "dataset.json"), hashes)

    def __init__(self, task: Task, store: Store, dataset: Dataset, data: dict[str, str]) -> None:
        self.task, self._store = task, store
        self.rows = task.experiment.planned_rows(task.settings)
        self.run_id = secrets.token_hex(8)
        kinds = {tuple(classes_in(each)): each for row in self.rows for each in row.candidates}
        self._training_code = {kind: training_code(each) for kind, each in kinds.items()}
        scorings = dict.fromkeys(classes_in([row.validation for row in self.rows]))
        self._scoring_roots = [Scorer, *task.roots(task.experiment.score), *scorings]
        self._scoring_code = hash_computation(*self._scoring_roots).sha256
        entries = [record_row(row) for row in self.rows]
        self._entries = {part.name: part for entry in entries for part in entry.parts}
        self._decided: set[str] = set()
        self._ended: set[str] = set()
        self.runners: dict[str, Runner] = {}
        self._parts = [(row.name, part) for row in self.rows for part in row.parts()]
        self._row_of = {part.name: name for name, part in self._parts}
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
        while (old := store.sweep(sweep.id)) and (new := reads.changes(old.all_reads)):
            sweep.id = digest(sweep.id, new)[:ID_LENGTH]
        # Before any trial runs, so that a trial which rows share knows all of their scorings.
        firsts = (row.screened() or row for row in self.rows)
        for row in (row for row in firsts if not row.starts_from and not row.adaptive):
            for settings in row.candidates:
                self._add(row, None, settings)

    def streams(self) -> list[Stream]:
        """An adaptive search has many waves to wait for, so it goes first if it can."""
        rows = sorted(self.rows, key=lambda row: not row.adaptive or bool(row.starts_from))
        return [self._stream(row) for row in rows]

    def conclusion(self) -> Stream:
        """The stream that goes after those: it has any refit, and ends once the sweep has."""
        while len(self._decided) < len(self.rows):
            yield ()
        if refit := self.add_refit():
            yield [refit]
        while len(self._ended) < len(self.rows):
            yield ()
        self.finish()

    def later(self) -> list[tuple[str, int]]:
        """The row and the epochs of each trial that the streams may still add."""
        added = {name: len(entry.trials) for name, entry in self._entries.items()}
        return [
            (row, count_epochs(part.candidates[0]))
            for row, part in self._parts
            if row not in self._ended
            for _ in range(part.size - added.get(part.name, 0))
        ]

    def add_refit(self) -> Runner | None:
        """The best selected trial of the rows that allow it, now on both splits."""
        best = self.sweep.best_of(row.name for row in self.rows if row.refit)
        if not best or not best.selected:
            return None
        self.sweep.refit_of, runner = best.name, self.runners[best.selected]
        changes = {"trained_on": list(_SEEN_SPLITS), **self._current(runner.settings)}
        identity, name = runner.identity.model_copy(update=changes), f"{REFIT} of {runner.name}"
        runner = replace(runner, name=name, identity=identity, scorings=[], limits={})
        runner = self._or_kept(REFIT, self._variant(replace(runner, is_kept=False)))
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
        if entry := self.sweep.row(REFIT):
            trial = self._store.trial(entry.trials[0])
            if trial and trial.status == "finished":
                entry.selected, entry.seeds = trial.id, [trial.id]
        for trial in filter(None, map(self._store.trial, self.sweep.names)):
            if trial.id not in self.sweep.kept:
                self.sweep.reads |= trial.reads.states
            if runner := self.runners.get(trial.id):
                for scores in filter(None, map(partial(runner.scores, trial), runner.scorings)):
                    self.sweep.scoring_reads |= scores.reads.states
        self.sweep.finished = True

    def _stream(self, row: Row) -> Stream:
        while not self._decided.issuperset(row.starts_from):
            yield ()
        start = self._start_from(source := self.sweep.best_of(row.starts_from))
        entry, ready = self._entries[row.name], bool(start) or not row.starts_from
        if ready and (brief := row.screened()):
            yield from self._contest(brief, start)
            if ready := bool(chosen := self._entries[brief.name].selected):
                row = row.in_full(self.runners[str(chosen)].settings.model_dump(mode="json"))
        if ready:
            yield from self._contest(row, start)
            yield from self._with_weights(row)
        self._decided.add(row.name)
        if entry.selected and (control := row.control_of(self.runners[entry.selected].settings)):
            while source and source.name not in self._ended:
                yield ()
            # From the source's own control, so that the pre-training changes its length too.
            start = self._start_from(source and source.control) or start
            entry.control = self._entries[control.name] = record_row(control)
            yield from self._contest(control, start)
            if any(row.name in later.starts_from and later.control for later in self.rows):
                yield from self._with_weights(control)
        self._ended.add(row.name)

    def _start_from(self, source: SweepRow | None) -> Start | None:
        trial = self._store.trial(source.selected) if source and source.selected else None
        return Start(trial=trial.id, weights=str(trial.weights)) if trial else None

    def _contest(self, row: Row, start: Start | None) -> Stream:
        add = partial(self._add, row, start)
        if row.adaptive:
            yield from explore(row, row.adaptive, self._entries[row.name], add)
        else:
            yield [add(settings) for settings in row.candidates]
        self._select(row)

    def _with_weights(self, row: Row) -> Stream:
        """Trains again what was selected by its imported scores alone, and then selects anew."""
        entry = self._entries[row.name]
        while lacking := [each for each in entry.seeds if not self._store.ended(each)]:
            yield [replace(self.runners[each], needs_weights=True) for each in lacking]
            entry.validation, entry.selected, entry.seeds = {}, None, []
            self._select(row)

    def _select(self, row: Row) -> None:
        """Takes the best seed of the setting that has the best mean, of those that failed least.

        A paper's row takes the single best trial, over settings and seeds alike.
        """
        entry = self._entries[row.name]
        for trial_id in entry.trials:
            if means := self.runners[trial_id].means(row.validation):
                check_criterion(row.criterion, means)
                entry.validation[trial_id] = means
        losses = _losses(entry)
        if row.adaptive:
            whole = [c for c in entry.configurations if c.loss is not None and not c.stopped_at]
            best = min(whole, key=lambda configuration: configuration.loss or 0, default=None)
            losses = {trial_id: losses[trial_id] for trial_id in best.trials} if best else {}
        elif entry.averaged and losses:
            settings: dict[str, list[float]] = {}
            for trial_id, loss in losses.items():
                settings.setdefault(self._without_seed(trial_id), []).append(loss)
            winner = min(settings, key=lambda key: (-len(settings[key]), fmean(settings[key])))
            losses = {
                key: loss for key, loss in losses.items() if self._without_seed(key) == winner
            }
        if losses:
            entry.selected = min(losses, key=losses.__getitem__)
            chosen = self._without_seed(entry.selected)
            entry.seeds = [each for each in losses if self._without_seed(each) == chosen]

    def _add(
        self,
        row: Row,
        start: Start | None,
        settings: TrialSettings,
        limits: Mapping[int, float] | None = None,
    ) -> Runner:
        search = row.adaptive
        leads = search and search.stop_from_epoch and settings.seed == search.seed[0]
        identity = Identity(
            curve=digest(row.validation, self._scoring_code) if leads else None,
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
        runner = self._variant(runner)
        if runner.id not in self.runners:
            runner = self._or_kept(row.name, replace(runner, limits=limits or {}))
            runner = replace(runner, limits={})
        runner = self.runners.setdefault(runner.id, runner)
        if row.validation not in runner.scorings:
            runner.scorings.append(row.validation)
        if runner.id not in entry.trials:
            entry.trials.append(runner.id)
        self.sweep.names.setdefault(runner.id, runner.name)
        return replace(runner, limits=limits) if limits else runner

    def _current(self, settings: TrialSettings) -> dict[str, Any]:
        """The parts of an identity that a kept trial has in an earlier form."""
        return {
            "settings": settings.model_dump(mode="json"),
            "code": self._code(settings).sha256,
            "torch": str(torch.__version__),
            "variant": None,
        }

    def _code(self, settings: TrialSettings) -> Computation:
        """As it was when the run began."""
        return self._training_code.get(tuple(classes_in(settings))) or training_code(settings)

    def _variant(self, runner: Runner) -> Runner:
        """What a trial reads is known only once it has run. If that changes, it gets another id."""
        while (old := self._store.trial(runner.id)) and not reads.holds(old.reads, self.run_id):
            variant = digest(runner.id, reads.changes(old.reads.states))[:ID_LENGTH]
            runner = replace(
                runner, identity=runner.identity.model_copy(update={"variant": variant})
            )
        return runner

    def _or_kept(self, row: str, runner: Runner) -> Runner:
        """With `resources.keep_trials`, and from then on, an earlier trial stands in for this."""
        for kept_id, stands_for in self.sweep.kept.items():
            if stands_for == runner.id and kept_id in self.runners:  # Rows may share a trial.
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
        """The present state of what it had read, and of what its model reads as it is built."""
        trial = self._store.trial(kept.id)
        with seeded(0, torch.device("cpu")):
            kept.settings.build()
        had_read = {key: reads.state(key) for key in trial.reads.states} if trial else {}
        return had_read | reads.states_of(self._code(kept.settings))

    def _without_seed(self, trial_id: str) -> str:
        return self.runners[trial_id].settings.model_dump_json(exclude={"seed"})


def _losses(entry: SweepRow) -> dict[str, float]:
    losses = {trial_id: means[entry.criterion] for trial_id, means in entry.validation.items()}
    return {trial_id: loss for trial_id, loss in losses.items() if loss is not None}
