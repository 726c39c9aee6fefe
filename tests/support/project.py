"""A copy of the project, to run commands in as a user does."""

import csv
import os
import re
import shutil
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import yaml
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.constants import HF_HUB_CACHE
from ruamel.yaml import YAML

from disco_pipelines.records.params import parse_yaml
from disco_pipelines.records.store import Store

REPOSITORY = Path(__file__).parents[2]
FILES = [
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml"),
    *("Makefile", "README.md", "constraints.txt", "pyproject.toml", "LICENSE"),
    *("disco", "pipelines"),
]
TABLE_2_ONLY = {f"hand.{part}": None for part in ("task", "cgan", "adaptive", "modern")}
NO_LOCATOR = {"profiles.smoke.hand.data.locator_steps": 0}
"""Its training takes seconds, and gives other crops on another CPU."""
REFIT_BY_TWO = {"resources.experiments": {"words": {"refit_workers": 2}}}
IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "test", "EMAIL": "test@example.invalid"}.items()
}
BEING_WRITTEN = shutil.ignore_patterns("*.pyc.*", "*.tmp.*")
"""Python's and Numba's scratch files, which another process may rename during a copy."""
_WRITTEN = {}
"""What `set_params` wrote, by its text. Parsing it takes twenty times as long as writing."""


def require(program):
    return shutil.which(program) or _lacks(f"the program {program}")


def with_dinov2():
    """The variables with which a command finds those weights, and makes no connection."""
    if not try_to_load_from_cache("facebook/dinov2-small", "model.safetensors"):
        _lacks("`hf download facebook/dinov2-small model.safetensors`")
    return {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}


def _lacks(what):
    (pytest.fail if os.environ.get("DISCO_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}")


def loopback_only():
    """A prefix for a command that reaches nothing, and whose processes all end with it."""
    unshare = [require("unshare"), "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    as_root = ["--map-root-user"] if os.geteuid() else []
    script = f'{require("ip")} link set lo up && "$@"; exit $?'
    return [*unshare, *as_root, "sh", "-c", script, "sh"]


def set_params(path, changes, *, keep_layout=False):
    """`changes` maps dotted keys to their new values. Keeping the layout takes much longer."""
    text, layout = path.read_text("utf-8"), YAML()
    params = layout.load(text) if keep_layout else deepcopy(_WRITTEN.get(text))
    params = params or parse_yaml(text, path)
    for dotted, value in changes.items():
        *parents, key = dotted.split(".")
        block = params
        for parent in parents:
            block = block.setdefault(parent, {})
        block[key] = value
    if keep_layout:
        layout.dump(params, path)
    else:
        text = yaml.dump(params, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
        path.write_text(text, "utf-8")
        _WRITTEN[text] = deepcopy(params)


def stages_run(output):
    return re.findall(r"^Running stage '(.*)':", output, re.MULTILINE)


@dataclass
class Project:
    folder: Path
    isolated: bool = False
    profile: str = "smoke"

    def create(self, changes=None):
        for name in FILES:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            copy = (
                partial(shutil.copytree, symlinks=True, ignore=BEING_WRITTEN)
                if (REPOSITORY / name).is_dir()
                else shutil.copy
            )
            copy(REPOSITORY / name, self.folder / name)
        self.set(changes or {})
        for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            self.run("git", *command)
        return self

    def copy_to(self, folder):
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(".venv"))
        return type(self)(folder, self.isolated, self.profile)

    def set(self, changes):
        set_params(self.folder / "params.yaml", changes)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def environment(self):
        """This interpreter's tools, with the copy's code."""
        return {
            **os.environ,
            **IDENTITY,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, [self.folder, self.folder / "pipelines"])),
        }

    def start(self, *command, env=None):
        return subprocess.Popen(
            [*(loopback_only() if self.isolated else []), *map(str, command)],
            cwd=self.folder,
            env=env or self.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, *command, status=0, env=None):
        with self.start(*command, env=env) as process:
            try:
                output = process.communicate(timeout=1500)[0]
            finally:
                process.kill()
        assert process.returncode == status, output
        return output

    def reproduce(self, only, *options, **more):
        return self.run("disco", "reproduce", f"--only={only}", *options, **more)

    def kill_when(self, condition, only="hand", env=None, command=()):
        """Stops a run as a power cut would: every process at once, with no warning."""
        with self.start(*command or ("disco", "reproduce", f"--only={only}"), env=env) as process:
            try:
                while not condition():
                    assert process.poll() is None, process.stdout.read()
                    time.sleep(0.02)
            finally:
                process.kill()
            process.communicate()

    @property
    def results(self):
        return self.folder / "results" / self.profile

    def table(self, name):
        """The CSV's records, by row and metric."""
        with (self.results / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
            return {(record["row"], record["metric"]): record for record in csv.DictReader(file)}

    def tables(self):
        return {path.name: path.read_bytes() for path in (self.results / "tables").iterdir()}

    def status(self):
        """That of the last run."""
        return Store(self.folder / ".disco").statuses(1)[0]

    def last_log(self):
        return max(self.folder.glob(".disco/logs/*.log")).read_text()

    def trials(self):
        """Each stored record. It holds the time at which its training began."""
        paths = self.folder.glob(".disco/trials/*/trial.json")
        return {path.parent.name: path.read_text() for path in paths}


class Lab(Project):
    """A project that has no copy of the code."""

    def environment(self):
        return Project(REPOSITORY).environment()
