"""Whether a project has changed since it made its results. Nothing here imports its code."""

from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from disco_pipelines.definition import reads
from disco_pipelines.definition.sources import hash_again
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.evidence.case import UNFIT, Case
from disco_pipelines.evidence.findings import recorded_settings
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.params import as_written, choose_profile, once_dropped, read_outline
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import flatten


def stale_inputs(results: Results, project: Path) -> list[str]:
    """Says which of the code, files, libraries and raw data behind the results have changed."""
    then, sources = results.reads, results.sweep.dataset.sources
    with chdir(project):
        changed = [key for key in reads.changes(then) if not key.startswith("unknown ")]
        changed += [f"data {n}" for n, sha in sources.items() if hash_again(n) not in (None, sha)]
        if not changed:
            return []
        changed.sort(key=lambda key: key.startswith(("library ", "module disco")))  # Ours last.
        return [f"the results are older than their inputs: {reads.describe(changed, then)}"]


def stale_settings(case: Case, params: Path) -> tuple[list[str], list[str]]:
    """How `params.yaml` differs from the results' own settings, as problems and as remarks."""
    sweep = case.results.sweep
    if read_outline(params).experiments.get(sweep.experiment) != sweep.definition:
        return [f"{PARAMS} no longer has this experiment, {sweep.definition}"], []
    then = flatten(sweep.settings)
    if case.experiment:
        task = load_task(sweep.experiment, sweep.profile, params, sweep.overrides)
        now = flatten(task.settings.model_dump())
        with suppress(*UNFIT):
            then = flatten(recorded_settings(case.results, case.experiment).model_dump())
    elif sweep.written is not None:
        outline = read_outline(params)
        profile = choose_profile(outline, params, sweep.profile, None)
        now = flatten(as_written(outline, profile, sweep.experiment, sweep.overrides))
        # A key that now spells out the value that it had anyway has not changed.
        same = {key: now[key] for key in now.keys() & then if _alike(now[key], then[key])}
        written = flatten(sweep.written)
        then = {k: v if v == now.get(k) else then.get(k, v) for k, v in written.items()} | same
    else:
        return [], []
    keys = sorted(key for key in now | then if now.get(key) != then.get(key))
    dropped = set() if case.results.summary.findings else once_dropped(params, sweep.experiment)
    excused = [key for key in keys if key in dropped and then.get(key) is None]
    changes = [f"{k} was {then.get(k)} and is {now.get(k)}" for k in keys if k not in excused]
    stale = f"the results are older than their settings in params.yaml: {'; '.join(changes[:3])}"
    remarks = [
        f"the profile sets {key} to {now[key]}, which the release that made these results ignored"
        for key in excused
    ]
    return ([stale] if changes else []), remarks


def _alike(written: Any, read: Any) -> bool:
    """A grid reads one value as a list, and sorts its values."""
    with suppress(TypeError):
        return read in (written, sorted(set(written if isinstance(written, list) else [written])))
    return read == written
