"""Whether a sweep ran all that its settings call for, and chose by validation alone.

It repeats the search's rules on purpose, and shares no code with them.
"""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe, flatten
from disco_pipelines.records.trials import REFIT, SweepRow, Trial


def check_plan(results: Results, planned: Sequence[SweepRow]) -> Iterator[str]:
    """Only the names and plans of `planned` are read. They may be the sweep's own rows."""
    sweep = results.sweep
    parts = (part for row in planned for part in (row.screening, row) if part)
    plans = {part.name: part.plan for part in parts if part.plan}
    entries = {part.name: part for part in sweep.parts()}
    if not sweep.finished:
        yield "the search did not finish"
    for name, plan in plans.items():
        if not (entry := entries.get(name)):
            yield f"the row {name} is missing"
            continue
        sources = [each for each in sweep.rows if each.name in plan.starts_from]
        if sources and not any(each.selected for each in sources):
            continue
        candidates = plan.candidates
        if brief := entry.screening:
            if not brief.selected:
                continue
            chosen = _settings(results, brief.selected)
            candidates = [each | {key: chosen[key] for key in brief.varied} for each in candidates]
        if plan.configurations:
            if len(entry.configurations) != plan.configurations:
                yield f"{name} has {len(entry.configurations)} of its configurations"
            candidates = [
                {**each.values, "seed": seed}
                for each in entry.configurations
                for seed in plan.seeds[: 1 if each.stopped_at else None]
            ]
        found = filter(None, (Trial.find(results.trial_path(each)) for each in entry.trials))
        trained = {_key(flatten(sweep.settings_of(trial))) for trial in found}
        for values in (v for v in candidates if _key(flatten(plan.settings) | v) not in trained):
            yield f"{name} lacks its planned trial with {', '.join(describe(values, values))}"
    if best := _best(results, [name for name, plan in plans.items() if plan.refit]):
        refit = sweep.row(REFIT)
        if not refit or _settings(results, refit.trials[0]) != _settings(results, best):
            yield f"the refit is not that of {best}, which is the best on validation"


def check_selection(results: Results) -> Iterator[str]:
    for row in (row for row in results.sweep.parts() if row.name != REFIT):
        stopped = {each.trials[0] for each in row.configurations if each.stopped_at}
        for trial in map(results.trial, row.trials):
            if trial.status == "finished" and trial.id not in stopped | row.validation.keys():
                yield f"{row.name}: the trial {trial.id} was left out of the selection"
        losses = _losses(row)
        if row.configurations:
            whole = [c.trials for c in row.configurations if not c.stopped_at]
            whole = [trials for trials in whole if losses.keys() >= set(trials)]
            trials = min(whole, key=lambda each: fmean(map(losses.__getitem__, each)), default=[])
            losses = {trial_id: losses[trial_id] for trial_id in trials}
        elif row.averaged and losses:
            trials = min(
                _by_setting(results, losses),
                key=lambda each: (-len(each), fmean(map(losses.__getitem__, each))),
            )
            losses = {trial_id: losses[trial_id] for trial_id in trials}
        best = min(losses, key=losses.__getitem__, default=None)
        if losses.get(str(row.selected)) != losses.get(str(best)) or bool(best) != bool(
            row.selected
        ):
            yield f"{row.name}: {row.selected} is selected, but {best} is the best on validation"
        elif row.selected:
            chosen = _settings(results, row.selected) | {"seed": None}
            for trial_id in losses:
                is_seed = _settings(results, trial_id) | {"seed": None} == chosen
                if is_seed != (trial_id in row.seeds):
                    yield f"{row.name}: {trial_id} is wrongly {'not ' * is_seed}among its seeds"


def _by_setting(results: Results, trials: Iterable[str]) -> Iterable[list[str]]:
    found: dict[object, list[str]] = {}
    for trial_id in trials:
        found.setdefault(_key(_settings(results, trial_id) | {"seed": None}), []).append(trial_id)
    return found.values()


def _losses(row: SweepRow) -> dict[str, float]:
    losses = {trial_id: means[row.criterion] for trial_id, means in row.validation.items()}
    return {trial_id: loss for trial_id, loss in losses.items() if loss is not None}


def _best(results: Results, names: Sequence[str]) -> str | None:
    rows = [row for row in results.sweep.rows if row.name in names and row.selected]
    best = min(rows, key=lambda row: _losses(row)[str(row.selected)], default=None)
    return best.selected if best else None


def _settings(results: Results, trial_id: str) -> dict[str, Any]:
    return flatten(results.sweep.settings_of(results.trial(trial_id)))


def _key(settings: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    """Equal for equal settings, whether a number is written as 1 or as 1.0."""
    return frozenset((k, repr(v) if isinstance(v, list) else v) for k, v in settings.items())
