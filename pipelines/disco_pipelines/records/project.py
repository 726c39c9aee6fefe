"""The project in the current folder: where it keeps data, trials and results, and its commit."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from disco.errors import InputError
from disco.files import read_text
from disco_pipelines.records.params import parse_yaml, selected_profile
from disco_pipelines.records.storage import Place, locate
from disco_pipelines.records.trials import Revision

PARAMS = Path("params.yaml")
DATA_READS = ".reads.json"
"""The file among the prepared data that lists what `prepare` read besides its sources."""
SUBMITTED = "DISCO_SUBMITTED_REVISION"
"""The variable by which `disco job` passes on the commit, since a job's folder has no Git."""


def home() -> Path:
    """Returns the project's folder, also while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state_folder() -> Path:
    """Returns the folder `.disco`, which DVC never deletes."""
    return home() / ".disco"


def cache_folder() -> Path:
    """Returns the folder for downloads, and for the known hashes of raw files."""
    return home() / Path(os.environ.get("DISCO_CACHE") or state_folder()).expanduser()


def store_root(address: str | None = None) -> Place:
    """Returns where the trial store lies: at `address`, at `DISCO_STORE`, or in `.disco`."""
    return locate(address or os.environ.get("DISCO_STORE") or str(state_folder()), home())


def results_folder(profile: str) -> Path:
    return Path("results", profile)


@dataclass(frozen=True)
class Folders:
    """Where an experiment's files lie under a profile."""

    name: str
    profile: str

    @property
    def data(self) -> Path:
        return Path("data", self.profile, self.name).resolve()

    @property
    def results(self) -> Path:
        return results_folder(self.profile) / self.name


def allow_linked_outputs() -> None:
    """Lets DVC keep outputs in a folder that is a link to another disk.

    DVC refuses an output unless the real path of the `.gitignore` beside it is in the repository.
    So each such folder gets a `.gitignore` that is a link back into the project.
    """
    folders, data = [Path(".disco"), Path("results")], Path("data")
    if any(path.is_symlink() for path in (data, *data.glob("*"))):
        folders.append(data / selected_profile(PARAMS))
    for folder in folders:
        if not Path(".dvc").is_dir() or folder.resolve().is_relative_to(Path.cwd()):
            continue
        link, target = folder.resolve() / ".gitignore", Path(".dvc", "tmp", "gitignore")
        for path in (link, target):
            path.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
        if link.is_symlink():  # The project may have moved.
            link.unlink()
        if not link.exists():
            link.symlink_to(target.resolve())


def parse_revision(text: str) -> Revision:
    if match := re.fullmatch(r"([0-9a-f]{40}|[0-9a-f]{64})(-dirty)?", text):
        return Revision(commit=match[1], dirty=bool(match[2]))
    if text != str(Revision()):
        raise InputError(f"The revision must be what `disco revision` prints, not {text!r}")
    return Revision()


def current_revision() -> Revision:
    """Asks Git for the commit. Changes to the profile, `dvc.lock` and outputs are not dirty."""
    if submitted := os.environ.get(SUBMITTED):
        return parse_revision(submitted)
    commit = _git("rev-parse", "HEAD")
    if commit is None:
        return Revision()
    ignored = (PARAMS, "dvc.lock", "data", "results")
    changes = _git("status", "--porcelain", "--", ".", *(f":!{path}" for path in ignored))
    return Revision(commit=commit.strip(), dirty=bool(changes) or _params_changed())


def _params_changed() -> bool:
    try:
        committed = parse_yaml(_git("show", f"HEAD:./{PARAMS}") or "", PARAMS)
    except InputError:
        return True
    return committed | {"profile": ""} != parse_yaml(read_text(PARAMS), PARAMS) | {"profile": ""}


def _git(*arguments: str) -> str | None:
    try:
        return subprocess.check_output(
            ["git", *arguments], stderr=subprocess.DEVNULL, encoding="utf-8", errors="replace"
        )
    except (OSError, subprocess.CalledProcessError):
        return None
