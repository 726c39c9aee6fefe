"""Finds stored trials that do the work of a new one, but have another id."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from pydantic import ValidationError

from disco_pipelines.definition import reads
from disco_pipelines.definition.grid import bare_name
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.hashes import digest
from disco_pipelines.records.messages import some
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Identity, Sweep, Trial
from disco_pipelines.search.runner import Runner

_NEW_CURVE = "the validation scores that decide their early stopping have changed."
_NEW_DATA, _NEW_SETTINGS = "their data have changed.", "their settings have changed"


class EarlierTrials:
    """The trials of an experiment's other sweeps, which are read only once one is asked for."""

    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self._noted: set[str] = set()
        self._reasons: Counter[str] = Counter()
        self._said: set[str] = set()
        self._changed_keys: set[str] = set()
        self._by_settings = cache(self._index)

    def variants(self, row: str, runner: Runner) -> Iterator[Identity]:
        """Those that are the same trial, but had to take another id in the store that made them."""
        for trial in self._like(row, runner):
            renamed = trial.identity.model_copy(update={"variant": runner.identity.variant})
            if renamed == runner.identity and reads.holds(trial.reads, runner.run_id):
                yield trial.identity

    def keepable(self, row: str, runner: Runner) -> Iterator[Identity]:
        """The row's trials that differ only in their code or what it read, the latest first."""
        found, new = (trial.identity for trial in self._like(row, runner)), runner.identity
        alike = (each for each in found if (each.data, each.start) == (new.data, new.start))
        return (each for each in alike if replace(runner, identity=each).fits_its_weights())

    def kept_for(self, identity: Identity) -> list[Identity]:
        """Those that an earlier sweep has already kept in its place."""
        ids = self._kept.get(identity.id, ())
        return [trial.identity for trial in map(self._store.trial, ids) if trial]

    def note_new(self, row: str, runner: Runner, varied: Collection[str]) -> None:
        """Notes any finished trial whose work this one repeats.

        With `keep_trials`, that includes one of other settings, unless the row is to vary those.
        """
        new = runner.identity
        if new.id in self._noted:
            return
        self._noted.add(new.id)
        if finished := _finished(self._like(row, runner)):
            nearest = min(finished, key=lambda old: old.data != new.data)
            self._reasons[self._why(nearest, runner)] += 1
        elif runner.resources.keep_trials and (finished := _finished(self._of(row))):
            kind, free = type(runner.settings), {*varied, "seed"}
            changes = [_differing(self._today(old, kind), new.settings) - free for old in finished]
            if all(old.data != new.data for old in finished):
                self._reasons[_NEW_DATA] += 1
            elif keys := min(changes, key=len):
                self._reasons[_NEW_SETTINGS] += 1
                self._changed_keys |= keys

    def announcements(self, more_follow: bool = False) -> list[str]:
        """How many finished trials are done again, for each reason that has not been given yet."""
        at_least = "At least " if more_follow else ""
        keys = {_NEW_SETTINGS: f" in {some(sorted(self._changed_keys))}."}
        lines = [
            f"{at_least}{count} finished trial(s) will be trained again: {why}{keys.get(why, '')}"
            for why, count in self._reasons.items()
            if why not in self._said
        ]
        self._said.update(self._reasons)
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
        causes = [f"torch was {old.torch} and is {new.torch}"] * (old.torch != new.torch)
        causes += [self._code_change(old.code, new.code)] * (old.code != new.code)
        if changed:
            causes.append(reads.describe(changed, before))
        return (
            f"{', and '.join(causes)}. To keep them instead, stop the run, and set "
            "resources.keep_trials to true in params.yaml."
        )

    def _code_change(self, old: str, new: str) -> str:
        before = next((each.code[old] for each in self._sweeps if old in each.code), None)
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
        sweeps = (each for each in self._sweeps if each.kept and not reads.changes(each.reads))
        for old, new in (each for sweep in sweeps for each in sweep.kept.items()):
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

    def _of(self, row: str) -> list[Trial]:
        names = dict.fromkeys([row, bare_name(row)])
        return [trial for name in names for trial in self._rows.get(name, ())]

    def _like(self, row: str, runner: Runner) -> list[Trial]:
        """Only within a row, since two models may have the same settings."""
        new = runner.identity
        return self._by_settings(row, type(runner.settings)).get(_key(new, new.settings), [])

    def _index(self, row: str, kind: type[TrialSettings]) -> dict[str, list[Trial]]:
        found: dict[str, list[Trial]] = {}
        for trial in self._of(row):
            key = _key(trial.identity, self._today(trial.identity, kind))
            found.setdefault(key, []).append(trial)
        return found

    def _today(self, old: Identity, kind: type[TrialSettings]) -> dict[str, Any]:
        """Its settings, with the fields that the class has gained since.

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
    """Rows with the same settings may still differ in whether they start from another trial."""
    return digest(settings, identity.trained_on, identity.start is None)


def _finished(trials: Iterable[Trial]) -> list[Identity]:
    return [trial.identity for trial in trials if trial.status == "finished"]


def _differing(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    old, new = flatten(old), flatten(new)
    return (old.keys() ^ new.keys()) | {key for key in old.keys() & new if old[key] != new[key]}
