"""The guide's experiment, as a project in the current folder."""

import importlib
import sys
from pathlib import Path

from ruamel.yaml import YAML

from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.stages import data
from support.guides import blocks
from support.project import set_params

CODE, MORE = blocks("experiments", "python")
SETTINGS, ADAPTIVE = map(YAML(typ="safe").load, blocks("experiments", "yaml")[:2])


def create():
    YAML().dump({"profile": "smoke", **SETTINGS, "profiles": {"smoke": None}}, Path("params.yaml"))
    change({"ring.trial.training.epochs": 2, "ring.data.points": 64})
    write(CODE)


def change(changes):
    set_params(Path("params.yaml"), changes)


def write(code, module="ring"):
    Path(f"{module}.py").write_text(code)
    sys.modules.pop(module, None)
    importlib.invalidate_caches()


def prepared(**options):
    tasks = list(load_tasks(**options).values())
    for task in tasks:
        data.run(task)
    return tasks


def with_faults(build="pass", forward="pass", score="pass"):
    """The code with a further first line in these functions. The model knows its trial's seed."""
    code = CODE.replace(
        "        return Model(self.gamma)\n",
        f"        {build}\n        model = Model(self.gamma)\n"
        "        model.seed = self.seed\n        return model\n",
    )
    for start, line in {"        samples = self": forward, "    samples = model": score}.items():
        code = code.replace(start, f"{start.partition('samples')[0]}{line}\n{start}")
    return code
