"""Finds stored trials that have the same settings as a new one, but another id."""

from collections import Counter
from functools import cache, cached_property

from disco_pipelines.records.hashes import digest
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Identity, Sweep, Trial

_MOST_NAMED = 3
_NEW_CURVE = "the validation scores that decide their early stopping have changed."


class EarlierTrials:
    """The trials of an experiment's other sweeps, which are read only once one is asked for."""

    def __init__(self, sweep: Sweep, store: Store) -> None:
        self._sweep, self._store = sweep, store
        self._noted: set[str] = set()
        self._reasons: Counter[str] = Counter()

    def keepable(self, row: str, identity: Identity) -> list[Identity]:
        """The row's trials that differ only in their code or their torch, the latest first."""
        found = (trial.identity for trial in self._like(row, identity))
        return [
            each for each in found if (each.data, each.start) == (identity.data, identity.start)
        ]

    def kept_for(self, identity: Identity) -> list[Identity]:
        """Those that an earlier sweep has already kept in its place."""
        ids = self._kept.get(identity.id, ())
        return [trial.identity for trial in map(self._store.trial, ids) if trial]

    def note_new(self, row: str, identity: Identity) -> None:
        """Notes any finished trial whose work this one repeats."""
        finished = [trial for trial in self._like(row, identity) if trial.status == "finished"]
        if finished and identity.id not in self._noted:
            self._noted.add(identity.id)
            nearest = min(finished, key=lambda trial: trial.identity.data != identity.data)
            self._reasons[self._why(nearest.identity, identity)] += 1

    def announcements(self) -> list[str]:
        """How many finished trials are done again and why, since this was last called."""
        reasons, self._reasons = self._reasons, Counter()
        return [
            f"{count} finished trial(s) will be trained again: {reason}"
            for reason, count in reasons.items()
        ]

    def _why(self, old: Identity, new: Identity) -> str:
        if old.data != new.data:
            return "their data have changed."
        if (old.code, old.torch) == (new.code, new.torch):
            starts = old.start != new.start
            return "the weights that they start from have changed." if starts else _NEW_CURVE
        causes = [f"torch was {old.torch} and is {new.torch}"] * (old.torch != new.torch)
        causes += [self._code_change(old.code, new.code)] * (old.code != new.code)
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
        named = ", ".join(changed[:_MOST_NAMED]) + " and more" * (len(changed) > _MOST_NAMED)
        return "the code that trains them has changed" + (f" in {named}" if named else "")

    @cached_property
    def _sweeps(self) -> list[Sweep]:
        own = self._sweep.experiment, self._sweep.profile
        return [s for s in reversed(self._store.sweeps()) if (s.experiment, s.profile) == own]

    @cached_property
    def _kept(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for old, new in (each for sweep in self._sweeps for each in sweep.kept.items()):
            found.setdefault(new, []).append(old)
        return found

    def _like(self, row: str, identity: Identity) -> list[Trial]:
        """Only within a row, since two models may have the same settings."""
        return self._by_settings.get((row, _settings(identity)), [])

    @cached_property
    def _by_settings(self) -> dict[tuple[str, str], list[Trial]]:
        found: dict[tuple[str, str], list[Trial]] = {}
        rows, read = (
            (row for sweep in self._sweeps for row in sweep.parts()),
            cache(self._store.trial),
        )
        for name, trial_id in dict.fromkeys(
            (row.name, each) for row in rows for each in row.trials
        ):
            if (trial := read(trial_id)) and trial.status in ("finished", "stopped"):
                found.setdefault((name, _settings(trial.identity)), []).append(trial)
        return found


def _settings(identity: Identity) -> str:
    """Rows with the same settings may still differ in whether they start from another trial."""
    return digest(identity.settings, identity.trained_on, identity.start is None)
