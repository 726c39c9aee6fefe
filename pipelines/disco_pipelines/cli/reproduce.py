"""`disco reproduce`: DVC's stages, of which a failed experiment stops no other's."""

import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from disco.errors import InputError
from disco_pipelines.cli import project
from disco_pipelines.cli.options import Only, Set
from disco_pipelines.cli.stages import INTERRUPTED, ONLY, OVERRIDES

_MOST_PREPARED_AT_ONCE = 4
"""Much of a stage is imports, downloads and other work for one core."""


class _StageError(Exception):
    """A stage's command has failed, and has said why."""


def reproduce(
    profile: Annotated[str | None, typer.Option(help="Select this one first.")] = None,
    only: Only = None,
    settings: Set = None,
) -> None:
    """Run the pipeline, with its progress, and print each experiment's table once it is ready."""
    import joblib

    from disco_pipelines.records.folders import PARAMS, results_folder
    from disco_pipelines.records.params import choose_profile, parse_overrides, read_outline

    outline, overrides = read_outline(PARAMS), parse_overrides(settings or ())
    chosen = choose_profile(outline, PARAMS, profile, only)
    if chosen != outline.profile:
        project.profile(chosen)
    os.environ.update({ONLY: only or "", OVERRIDES: json.dumps(overrides)})
    # The stages call `disco`, also where its environment has not been activated.
    os.environ["PATH"] = f"{Path(sys.argv[0]).absolute().parent}{os.pathsep}{os.environ['PATH']}"
    names = [only] if only else list(outline.experiments)
    # In the main thread DVC would ignore Ctrl-C, which would then pass for a failed stage.
    with ThreadPoolExecutor(min(joblib.cpu_count(), _MOST_PREPARED_AT_ONCE)) as threads:
        try:
            threads.submit(_repro, "fingerprint").result()
            if not any(list(threads.map(_prepare, names))):
                raise _StageError
            ran = threads.submit(_repro, "run").result()
        except _StageError:
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            os.environ[INTERRUPTED] = "1"
            raise
    if not ran:
        from disco_pipelines.evidence.overview import describe_run

        print("Nothing has changed.", *describe_run(results_folder(chosen), names), sep="\n\n")


def _prepare(name: str) -> bool:
    """Returns whether the data are there. If not, the stage `run` names the failure again."""
    try:
        _repro(f"data@{name}")
    except _StageError:
        return False
    return True


def _repro(stage: str) -> bool:
    """Runs one stage if it is due, and returns whether it was."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.stage.exceptions import StageCmdFailedError

    for name in ("dvc", "dulwich"):
        logging.getLogger(name).setLevel(logging.ERROR)
    sys.stdout.flush()
    try:
        # DVC holds its lock while it hashes, but not while a stage's command runs.
        with Repo(_wait_for_lock=True) as repo:
            return bool(repo.reproduce(stage, single_item=True))
    except DvcException as error:
        if isinstance(error.__cause__, StageCmdFailedError):
            raise _StageError from None
        raise InputError(f"DVC: {error}. {error.__cause__ or ''}") from error
