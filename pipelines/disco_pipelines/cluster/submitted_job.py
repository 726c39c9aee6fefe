"""`disco job`: the pipeline as a Ray job runs it, in a folder that will not last."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from disco.errors import InputError
from disco_pipelines.cluster.delivery import deliver
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.params import choose_profile, read_outline
from disco_pipelines.records.revision import SUBMITTED, parse_revision
from disco_pipelines.records.storage import Place, locate
from disco_pipelines.search.node_data import node_cache

_NOT_COPIED = (".git", ".venv", ".disco", "data", "results", "mlruns", "mlflow.db", "dvc.lock")


def run_job(
    revision: str, profile: str | None, only: str | None, settings: Sequence[str], store: str
) -> int:
    """Returns the exit status. One experiment's failure stops no other, nor their delivery."""
    submitted = parse_revision(revision)
    profile = choose_profile(read_outline(PARAMS), PARAMS, profile, only)
    root = _lasting(store)
    command = [
        "disco",
        "reproduce",
        f"--profile={profile}",
        *(f"--set={each}" for each in settings),
    ]
    if only:
        command.append(f"--only={only}")
    # Jobs with the same upload are given the same folder, where DVC would lock out all but one.
    with tempfile.TemporaryDirectory(prefix="disco-job-") as scratch:
        folder = Path(scratch, "project")
        shutil.copytree(".", folder, ignore=_ignored)
        # With this cache, a later job on this machine prepares no data again.
        config = f"[core]\nno_scm = true\n[cache]\ndir = '''{node_cache() / 'dvc'}'''\n"
        (folder / ".dvc").mkdir(exist_ok=True)
        (folder / ".dvc" / "config.local").write_text(config, encoding="utf-8")
        variables = {SUBMITTED: revision, "DISCO_STORE": store, "DISCO_CACHE": str(node_cache())}
        # Ray holds a job's driver to one thread, and `prepare` needs all cores.
        env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        status = subprocess.call(command, cwd=folder, env=env | variables)
        if delivery := deliver(folder, profile, submitted, root):
            names = ", ".join(delivery.experiments)
            print(f"The results of {names} are in {root}. To fetch them: disco pull {delivery.id}")
    return status


def _lasting(address: str) -> Place:
    if "://" not in address and not Path(address).is_absolute():
        raise InputError(
            "A job's own folder does not last. Set DISCO_STORE or --store to s3://bucket/prefix, "
            "or to the absolute path of a folder that all nodes mount."
        )
    return locate(address, Path())


def _ignored(folder: str, _: list[str]) -> tuple[str, ...]:
    return {Path(): _NOT_COPIED, Path(".dvc"): ("cache", "tmp")}.get(Path(folder), ())
