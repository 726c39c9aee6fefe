"""Adaptive search. It depends on ended trials alone, so after a kill the store replays it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import optuna

from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.fit import TrialSettings
from disco_pipelines.engine.job import Job
from disco_pipelines.engine.records import Configuration, SweepRow
from disco_pipelines.engine.space import Adaptive, Range


def explore(
    row: Row, adaptive: Adaptive, entry: SweepRow, add: Callable[[TrialSettings], Job]
) -> Iterator[Sequence[Job]]:
    """Yield waves of jobs, and record in `entry` how each configuration did."""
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
        proposals = [_rounded(each.params, adaptive) for each in asked]
        batch = [
            [template.changed({**values, "seed": seed}) for seed in adaptive.seed]
            for values in proposals
        ]
        limits = _limits(curves, adaptive.stop_from_epoch)
        leaders = [replace(add(seeds[0]), limits=limits) for seeds in batch]
        if limits:
            yield leaders
        stops = [leader.stop() if limits else None for leader in leaders]
        groups = [
            [leader, *(() if stop else map(add, seeds[1:]))]
            for leader, stop, seeds in zip(leaders, stops, batch, strict=True)
        ]
        yield [job for jobs in groups for job in jobs]

        for trial, values, stop, jobs in zip(asked, proposals, stops, groups, strict=True):
            outcome = Configuration(values=values, trials=[job.id for job in jobs], stopped_at=stop)
            if stop:
                outcome.loss = _finite(jobs[0].curve()[stop - 1])
            else:
                losses = [(job.means(row.validation) or {}).get(row.criterion) for job in jobs]
                if None not in losses:
                    outcome.loss = fmean(loss or 0.0 for loss in losses)
                    curves.append(jobs[0].curve())
            entry.configurations.append(outcome)
            # A stopped or failed configuration must not pass for a good one.
            study.tell(trial, math.inf if stop or outcome.loss is None else outcome.loss)


def _distribution(adaptive: Adaptive, key: str, template: TrialSettings) -> Any:
    dimension, extremes = adaptive.dimensions[key], adaptive.extremes(key, template)
    if isinstance(dimension, list):
        return optuna.distributions.CategoricalDistribution(extremes)
    low, high = extremes
    if isinstance(low, int):
        return optuna.distributions.IntDistribution(low, high, log=dimension.log)
    return optuna.distributions.FloatDistribution(low, high, log=dimension.log)


def _rounded(values: dict[str, Any], adaptive: Adaptive) -> dict[str, Any]:
    """So that the table shows the very values that were trained."""
    rounded = dict(values)
    for key, span in adaptive.dimensions.items():
        if isinstance(span, Range) and isinstance(values[key], float):
            rounded[key] = min(max(float(f"{values[key]:.3g}"), span.low), span.high)
    return rounded


def _limits(curves: Sequence[Sequence[float]], from_epoch: int | None) -> dict[int, float]:
    if from_epoch is None or not curves:
        return {}
    epochs = range(from_epoch, min(map(len, curves)))  # Stopping at the last would save nothing.
    return {epoch: median(curve[epoch - 1] for curve in curves) for epoch in epochs}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
