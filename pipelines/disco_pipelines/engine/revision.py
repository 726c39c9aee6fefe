"""Which commit a run is made from."""

import subprocess

from disco.errors import InputError
from disco.files import read_text
from disco_pipelines.engine.params import parse_yaml
from disco_pipelines.engine.project import PARAMS
from disco_pipelines.engine.records import Revision


def current_revision() -> Revision:
    """What running the pipeline changes is not dirt: the profile, `dvc.lock` and the outputs."""
    commit = _git("rev-parse", "HEAD")
    if commit is None:
        return Revision()
    spared = (PARAMS, "dvc.lock", "data", "results")
    changes = _git("status", "--porcelain", "--", ".", *(f":!{path}" for path in spared))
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
