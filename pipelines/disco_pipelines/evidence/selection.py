"""Whether a sweep ran all that its settings call for, and chose by validation alone.

It repeats the engine's rules on purpose, and shares no code with them.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.records import REFIT, SweepRow, Trial
from disco_pipelines.engine.schema import describe, digest
from disco_pipelines.evidence.results import Results


def check_plan(results: Results, rows: Sequence[Row]) -> Iterator[str]:
    sweep = results.sweep
    if not sweep.finished:
        yield "the search did not finish"
    for row in rows:
        if not (entry := sweep.row(row.name)):
            yield f"the row {row.name} is missing"
            continue
        sources = [each for each in sweep.rows if each.name in row.starts_from]
        if sources and not any(each.selected for each in sources):
            continue
        planned = list(row.candidates)
        if adaptive := row.adaptive:
            if len(entry.configurations) != adaptive.configurations:
                yield f"{row.name} has {len(entry.configurations)} of its configurations"
            planned = [
                row.candidates[0].changed({**each.values, "seed": seed})
                for each in entry.configurations
                for seed in adaptive.seed[: 1 if each.stopped_at else None]
            ]
        found = filter(None, (Trial.find(results.trial_path(each)) for each in entry.trials))
        trained = {digest(trial.identity.settings) for trial in found}
        for settings in (each for each in planned if digest(each) not in trained):
            words = describe(settings.model_dump(mode="json"), [*entry.varied, "seed"])
            yield f"{row.name} lacks its planned trial with {', '.join(words)}"
    if any(row.refit and _best(results, [row.name]) for row in rows):
        best, refit = _best(results, [row.name for row in rows if row.refit]), sweep.row(REFIT)
        if not refit or _settings(results, refit.trials[0]) != _settings(results, str(best)):
            yield f"the refit is not that of {best}, which is the best on validation"


def check_selection(results: Results) -> Iterator[str]:
    for row in (row for row in results.sweep.rows if row.name != REFIT):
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


def _losses(row: SweepRow) -> dict[str, float]:
    losses = {trial_id: means[row.criterion] for trial_id, means in row.validation.items()}
    return {trial_id: loss for trial_id, loss in losses.items() if loss is not None}


def _best(results: Results, names: Sequence[str]) -> str | None:
    rows = [row for row in results.sweep.rows if row.name in names and row.selected]
    best = min(rows, key=lambda row: _losses(row)[str(row.selected)], default=None)
    return best.selected if best else None


def _settings(results: Results, trial_id: str) -> dict[str, Any]:
    return results.trial(trial_id).identity.settings
