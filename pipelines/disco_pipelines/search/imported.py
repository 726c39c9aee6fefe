"""Puts into the store the trials of results from elsewhere: `dvc pull`, a job, or an archive."""

import re
from contextlib import suppress

from disco.errors import InputError
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store, scores_key
from disco_pipelines.records.trials import ID_LENGTH, Reads, Scores, Sweep, Trial


def import_trials(results: Results, store: Store) -> None:
    """Results hold the weights of the selected trials alone. The others' scores are enough.

    A sweep that the store knows is left alone, so that a trial which was deleted is trained again.
    """
    with suppress(InputError):  # Damaged results are about to be replaced.
        sweep = Sweep.find(results.sweep_path)
        if not sweep or not all(map(_is_id, [sweep.id, *sweep.names])) or store.sweep(sweep.id):
            return
        for trial in map(results.trial, sweep.names):
            if trial.id == trial.identity.id and not trial.broke_off and not store.ended(trial.id):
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
    """Ids become names of files, and these results may be a stranger's."""
    return bool(re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", text))
