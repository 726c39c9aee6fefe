"""Which commit a run is made from."""

import os
import re
import subprocess

from disco.errors import InputError
from disco.files import read_text
from disco_pipelines.records.folders import PARAMS
from disco_pipelines.records.params import parse_yaml
from disco_pipelines.records.trials import Revision

SUBMITTED = "DISCO_SUBMITTED_REVISION"
"""How `disco job` tells its stages, whose copy of the project has no Git."""


def parse_revision(text: str) -> Revision:
    if match := re.fullmatch(r"([0-9a-f]{40}|[0-9a-f]{64})(-dirty)?", text):
        return Revision(commit=match[1], dirty=bool(match[2]))
    if text != str(Revision()):
        raise InputError(f"The revision must be what `disco revision` prints, not {text!r}")
    return Revision()


def current_revision() -> Revision:
    """Asks Git. Changes to the profile, `dvc.lock` and the outputs do not count as dirty."""
    if submitted := os.environ.get(SUBMITTED):
        return parse_revision(submitted)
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
