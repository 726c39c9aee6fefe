"""Reuses earlier trials that the store does not hold under the id that a run asks for.

They are in the store under another id, since their code or files have changed, or they are in
results that came from elsewhere: from `dvc pull`, a job, or an archive.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from pydantic import ValidationError

from disco.errors import InputError
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.execution.runner import Runner
from disco_pipelines.records.documents import digest, hash_file
from disco_pipelines.records.messages import some
from disco_pipelines.records.migrations import old_row_name
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.store import Store, scores_key
from disco_pipelines.records.trials import ID_LENGTH, Identity, Reads, Scores, Sweep, Trial
from disco_pipelines.reuse import reads

_NEW_CURVE = "the validation scores that decide their early stopping have changed."
_NEW_DATA, _NEW_SETTINGS = "their data have changed.", "their settings have changed"


class EarlierTrials:
    """Finds trials of an experiment's earlier sweeps to reuse, or says why they cannot be.

    It reads the store only once a trial is asked for.
    """

    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self._noted: set[str] = set()
        self._reasons: Counter[str] = Counter()
        self._announced: set[str] = set()
        self._changed_keys: set[str] = set()
        self._by_settings = cache(self._index)

    def variants(self, row: str, runner: Runner) -> Iterator[Identity]:
        """Yields the same trial under another `variant`, as another store may have given it."""
        for trial in self._same_settings(row, runner):
            renamed = trial.identity.model_copy(update={"variant": runner.identity.variant})
            if renamed == runner.identity and reads.holds(trial.reads, runner.run_id):
                yield trial.identity

    def keepable(self, row: str, runner: Runner) -> Iterator[Identity]:
        """Yields the row's trials that differ only in code or in what it read, the latest first."""
        new = runner.identity
        for old in (trial.identity for trial in self._same_settings(row, runner)):
            same_inputs = (old.data, old.start) == (new.data, new.start)
            if same_inputs and replace(runner, identity=old).fits_its_weights():
                yield old

    def kept_for(self, identity: Identity) -> list[Identity]:
        """Returns the trials that an earlier sweep has already kept in place of this one."""
        ids = self._kept.get(identity.id, ())
        return [trial.identity for trial in map(self._store.trial, ids) if trial]

    def note_new(self, row: str, runner: Runner, varied: Collection[str]) -> None:
        """Notes why a new trial repeats a finished one, if it does, for `announcements`.

        With `keep_trials`, that includes one of other settings, unless the row varies those.
        """
        new = runner.identity
        if new.id in self._noted:
            return
        self._noted.add(new.id)
        if finished := _finished(self._same_settings(row, runner)):
            nearest = min(finished, key=lambda old: old.data != new.data)
            self._reasons[self._why(nearest, runner)] += 1
        elif runner.resources.keep_trials and (finished := _finished(self._of_row(row))):
            kind, free = type(runner.settings), {*varied, "seed"}
            changes = [
                _differing(self._current_settings(old, kind), new.settings) - free
                for old in finished
            ]
            if all(old.data != new.data for old in finished):
                self._reasons[_NEW_DATA] += 1
            elif keys := min(changes, key=len):
                self._reasons[_NEW_SETTINGS] += 1
                self._changed_keys |= keys

    def announcements(self, more_follow: bool = False) -> list[str]:
        """Says how many finished trials are trained again, for each reason not yet given."""
        at_least = "At least " if more_follow else ""
        keys = {_NEW_SETTINGS: f" in {some(sorted(self._changed_keys))}."}
        lines = [
            f"{at_least}{count} finished trial(s) will be trained again: {why}{keys.get(why, '')}"
            for why, count in self._reasons.items()
            if why not in self._announced
        ]
        self._announced.update(self._reasons)
        return lines

    def _why(self, old: Identity, runner: Runner) -> str:
        new = runner.identity
        if old.data != new.data:
            return _NEW_DATA
        trial = self._store.trial(old.id)
        kept_with = (sweep.reads for sweep in self._sweeps if new.id in sweep.kept.values())
        before = next(kept_with, None) or (trial.reads.states if trial else {})
        changed = reads.changes(before)
        if (old.code, old.torch) == (new.code, new.torch) and not changed:
            starts = old.start != new.start
            return "the weights that they start from have changed." if starts else _NEW_CURVE
        if runner.resources.keep_trials and old.start == new.start:
            return "their weights no longer fit the model."
        causes = []
        if old.torch != new.torch:
            causes.append(f"torch was {old.torch} and is {new.torch}")
        if old.code != new.code:
            causes.append(self._code_change(old.code, new.code))
        if changed:
            causes.append(reads.describe(changed, before))
        return (
            f"{', and '.join(causes)}. To keep them instead, stop the run, and set "
            "resources.keep_trials to true in params.yaml."
        )

    def _code_change(self, old: str, new: str) -> str:
        before = next((sweep.code[old] for sweep in self._sweeps if old in sweep.code), None)
        if before is None:
            return "an earlier release trained them"
        known = set(before.values())
        changed = [name for name, part in self._sweep.code[new].items() if part not in known]
        where = f" in {some(changed)}" if changed else ""
        return f"the code that trains them has changed{where}"

    @cached_property
    def _sweeps(self) -> list[Sweep]:
        own = self._sweep.experiment, self._sweep.profile
        return [s for s in reversed(self._store.sweeps()) if (s.experiment, s.profile) == own]

    @cached_property
    def _kept(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for sweep in self._sweeps:
            if sweep.kept and not reads.changes(sweep.reads):
                for old, new in sweep.kept.items():
                    found.setdefault(new, []).append(old)
        return found

    @cached_property
    def _rows(self) -> dict[str, list[Trial]]:
        found: dict[str, list[Trial]] = {}
        rows, read = (row for s in self._sweeps for row in s.parts()), cache(self._store.trial)
        for name, trial_id in dict.fromkeys((row.name, t) for row in rows for t in row.trials):
            if (trial := read(trial_id)) and trial.status in ("finished", "stopped"):
                found.setdefault(name, []).append(trial)
        return found

    def _of_row(self, row: str) -> list[Trial]:
        names = dict.fromkeys([row, old_row_name(row)])
        return [trial for name in names for trial in self._rows.get(name, ())]

    def _same_settings(self, row: str, runner: Runner) -> list[Trial]:
        """Returns the row's trials with the same settings. Another row's may be another model."""
        new = runner.identity
        return self._by_settings(row, type(runner.settings)).get(_key(new, new.settings), [])

    def _index(self, row: str, kind: type[TrialSettings]) -> dict[str, list[Trial]]:
        found: dict[str, list[Trial]] = {}
        for trial in self._of_row(row):
            key = _key(trial.identity, self._current_settings(trial.identity, kind))
            found.setdefault(key, []).append(trial)
        return found

    def _current_settings(self, old: Identity, kind: type[TrialSettings]) -> dict[str, Any]:
        """Returns a trial's settings, with the fields that their class has gained since.

        These have the defaults of when it was first kept, or else today's.
        """
        added = {k: v for sweep in self._sweeps for k, v in sweep.added.get(old.id, {}).items()}
        try:
            read = kind.model_validate_json(json.dumps(old.settings))
            now = (read.changed(added) if added else read).model_dump(mode="json")
        except (ValidationError, KeyError):
            return old.settings
        # A validator that rewrites a stored value would misstate how the trial was trained.
        return now if flatten(old.settings).items() <= flatten(now).items() else old.settings


def _key(identity: Identity, settings: dict[str, Any]) -> str:
    """Hashes the settings, the splits trained on, and whether the trial starts from another."""
    return digest(settings, identity.trained_on, identity.start is None)


def _finished(trials: Iterable[Trial]) -> list[Identity]:
    return [trial.identity for trial in trials if trial.status == "finished"]


def _differing(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    old, new = flatten(old), flatten(new)
    return (old.keys() ^ new.keys()) | {key for key in old.keys() & new if old[key] != new[key]}


def import_trials(results: Results, store: Store) -> None:
    """Copies the trials of these results into the store, with their scores and any weights.

    Results have weights only for the selected trials. For the others, the scores are enough.
    A sweep that the store knows is left alone, so that a trial which was deleted is trained again.
    """
    with suppress(InputError):  # Damaged results are about to be replaced.
        sweep = Sweep.find(results.sweep_path)
        if not sweep or not all(map(_is_id, [sweep.id, *sweep.names])) or store.sweep(sweep.id):
            return
        for trial in map(results.trial, sweep.names):
            if trial.id == trial.identity.id and not trial.crashed and not store.ended(trial.id):
                _import(trial, sweep, results, store)
        store.save_sweep(sweep)


def _import(trial: Trial, sweep: Sweep, results: Results, store: Store) -> None:
    weights = results.weights_path(trial.id)
    if trial.status != "finished":
        store.save_end(trial, None)
    elif weights.is_file() and hash_file(weights) == trial.weights:
        store.save_end(trial, weights.read_bytes())
    elif _is_id(str(trial.weights)[:ID_LENGTH]):
        store.save_imported(trial)
    else:
        return
    for row in sweep.parts():
        if sweep.scoring_code and (means := row.validation.get(trial.id)):
            scores = Scores(means=means, reads=Reads(states=sweep.scoring_reads))
            store.save_scores(trial, scores_key(row.scoring, sweep.scoring_code), scores)


def _is_id(text: str) -> bool:
    """Whether an id is safe as a file's name. The results may be a stranger's."""
    return bool(re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", text))
