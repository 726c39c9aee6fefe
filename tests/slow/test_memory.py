"""A data set that is larger than the memory that its run may have."""

import sys

import pytest
from ruamel.yaml import YAML

from support.project import REPOSITORY, Project

pytestmark = pytest.mark.slow

CAP = 1500 * 2**20  # The libraries alone reserve 1.2 GB.
ROW_VALUES = 2**18

EXPERIMENT = f"""
import h5py, numpy as np, torch
from disco_pipelines import api

def prepare(data, sources, out):
    for split, count in data.items():
        ids = [f"{{split}}/{{n}}" for n in range(count)]
        y = np.random.default_rng(len(split)).uniform(-1, 1, count).astype("float32")
        api.write_split(out / f"{{split}}.h5", ids, [{{"y": y}}])
        with h5py.File(out / f"{{split}}.h5", "r+") as file:  # Mostly holes, to spare the disk.
            file.create_dataset("x", (count, {ROW_VALUES}), "float32")[:, -1] = y
    return api.Dataset(kind="synthetic", description="Wide rows")

class Model(torch.nn.Linear):
    def forward(self, batch, noise):
        return (super().forward(batch["x"][:, -1:])[:, 0] - batch["y"]).square()

class Trial(api.Descent):
    def build(self):
        return Model(1, 1)

def score(model, batch, noise, scoring):
    return {{"prob_loss": model(batch, noise)}}

EXPERIMENT = api.Experiment(api.Grid[Trial], prepare=prepare, score=score, scored_at_once=8)
"""
CAPPED = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.stages import data
from support.jobs import run_here
for stage in (data.run, run_here):
    stage(load_task("wide"))
print(int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024)
"""


def test_a_data_set_of_four_times_the_cap_trains_under_it(tmp_path):
    project, training = Project(tmp_path), {"epochs": 1, "batch_size": 16, "learning_rate": 0.05}
    data = {"train": 4 * CAP // (4 * ROW_VALUES), "validation": 20, "test": 20}
    wide = {"data": data, "trial": {"C": 0, "seed": 0, "training": training}}
    params = {"profile": "smoke", "experiments": {"wide": "wide:EXPERIMENT"}, "wide": wide}
    YAML().dump(params | {"profiles": {"smoke": None}}, tmp_path / "params.yaml")
    (tmp_path / "wide.py").write_text(EXPERIMENT)
    (tmp_path / "support").symlink_to(REPOSITORY / "tests/support")
    peak = project.run(sys.executable, "-c", CAPPED).split()[-1]
    assert int(peak) < CAP <= (tmp_path / "data/smoke/wide/train.h5").stat().st_size / 4
    assert float(project.table("wide")["model", "prob_loss"]["mean"]) < 1e-6
