"""Adaptive search with Optuna. It depends only on ended trials, so a rerun replays it."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median
from typing import Any

import optuna

from disco_pipelines.definition.rows import Adaptive, Range, Row
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.execution.runner import Runner
from disco_pipelines.records.trials import Configuration, SweepRow

_FEWEST_FOR_IMPORTANCE = 4


def explore(
    row: Row, adaptive: Adaptive, entry: SweepRow, add: Callable[..., Runner]
) -> Iterator[Sequence[Runner]]:
    """Yields the trials of one batch of configurations at a time, and records them in `entry`.

    With early stopping, each configuration's first seed goes ahead of the others.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        seed=adaptive.sampler_seed, n_startup_trials=adaptive.random_first
    )
    study = optuna.create_study(sampler=sampler)
    (template,) = row.candidates
    distributions = {key: _distribution(adaptive, key, template) for key in adaptive.dimensions}
    curves: list[list[float]] = []
    while left := adaptive.configurations - len(entry.configurations):
        asked = [study.ask(distributions) for _ in range(min(left, adaptive.batch))]
        proposals = [_rounded(trial.params, adaptive) for trial in asked]
        batch = [
            [template.changed({**values, "seed": seed}) for seed in adaptive.seed]
            for values in proposals
        ]
        limits = _limits(curves, adaptive.stop_from_epoch)
        firsts = [add(seeds[0], limits) for seeds in batch]
        if limits:
            yield firsts
        stops = [first.stop() for first in firsts]
        groups = [
            [first] if stop else [first, *map(add, seeds[1:])]
            for first, stop, seeds in zip(firsts, stops, batch, strict=True)
        ]
        yield [runner for runners in groups for runner in runners]

        for trial, values, stop, runners in zip(asked, proposals, stops, groups, strict=True):
            outcome = Configuration(
                values=values, trials=[runner.id for runner in runners], stopped_at=stop
            )
            if stop:
                last = runners[0].curve()[stop - 1]
                outcome.loss = last if math.isfinite(last) else None
            else:
                losses = [
                    (runner.means(row.validation) or {}).get(row.criterion) for runner in runners
                ]
                if None not in losses:
                    outcome.loss = fmean(loss or 0.0 for loss in losses)
                    curves.append(runners[0].curve())
            entry.configurations.append(outcome)
            # A stopped or failed configuration must not pass for a good one.
            study.tell(trial, math.inf if stop or outcome.loss is None else outcome.loss)
    entry.importance = _importance(study)


def _importance(study: optuna.Study) -> dict[str, float]:
    """Returns each setting's importance, by functional ANOVA (Hutter, Hoos and Leyton-Brown)."""
    whole = [trial for trial in study.trials if math.isfinite(trial.value or 0)]
    if len({trial.value for trial in whole}) < _FEWEST_FOR_IMPORTANCE:
        return {}
    complete = optuna.create_study()
    complete.add_trials(whole)
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    shares = optuna.importance.get_param_importances(complete, evaluator=evaluator)
    return {key: round(float(share), 3) for key, share in shares.items()}


def _distribution(adaptive: Adaptive, key: str, template: TrialSettings) -> Any:
    dimension, extremes = adaptive.dimensions[key], adaptive.extremes(key, template)
    if isinstance(dimension, list):
        return optuna.distributions.CategoricalDistribution(extremes)
    low, high = extremes
    if isinstance(low, int):
        return optuna.distributions.IntDistribution(low, high, log=dimension.log)
    return optuna.distributions.FloatDistribution(low, high, log=dimension.log)


def _rounded(values: dict[str, Any], adaptive: Adaptive) -> dict[str, Any]:
    """Rounds to three digits, so that the table shows the very values that were trained."""
    rounded = dict(values)
    for key, span in adaptive.dimensions.items():
        if isinstance(span, Range) and isinstance(values[key], float):
            rounded[key] = min(max(float(f"{values[key]:.3g}"), span.low), span.high)
    return rounded


def _limits(curves: Sequence[Sequence[float]], from_epoch: int | None) -> dict[int, float]:
    """Returns, by epoch, the median of the complete curves, above which a trial is stopped."""
    if from_epoch is None or not curves:
        return {}
    epochs = range(from_epoch, min(map(len, curves)))  # Stopping at the last would save nothing.
    return {epoch: median(curve[epoch - 1] for curve in curves) for epoch in epochs}
