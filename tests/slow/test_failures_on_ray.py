"""Trials that raise, score NaN or lose their worker, with Ray Tune and with Ray Train."""

import pytest

from disco_pipelines.cli.scaffold import create_project
from support.project import Lab
from support.ring import with_faults

pytestmark = pytest.mark.slow

FAULTS = """
import os

class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")

def misbehave(seed):
    from torch import distributed
    if distributed.is_initialized() and not distributed.get_rank():
        return
    if seed == 1:
        raise Unpicklable("this", "that")
    if seed == 2 and not os.path.exists(os.environ["MARK"]):
        os.mkdir(os.environ["MARK"])
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.long)])
def test_only_the_trial_whose_worker_was_lost_starts_again(tmp_path, workers):
    lab = Lab(tmp_path / "lab", isolated=True)
    create_project(lab.folder, own="ring")
    nan = "if model.seed == 0: return {'prob_loss': batch['y'][:, 0] * np.nan}"
    code = with_faults(forward="misbehave(self.seed)", score=nan)
    (lab.folder / "ring.py").write_text(FAULTS + code)
    lab.set({"profile": "smoke", "ring.data.points": 64, "resources.workers": workers})
    lab.set({"ring.rows.gamma": [0.5], "ring.candidates.seed": [0, 1, 2]})
    variables = lab.environment() | {"RAY_ADDRESS": "local", "MARK": str(tmp_path / "killed")}
    output = lab.run("disco", "reproduce", env=variables, status=2)
    assert [lab.last_log().count(f"seed={seed} starts\n") for seed in range(3)] == [1, 1, 2]
    assert "Traceback" not in output
    assert "Error: ring: 1 of 3 trials crashed" in output
    assert "seed=1: Unpicklable in ring.py, line 13: this and that" in output
    cell = lab.table("ring")["gamma0.5", "prob_loss"]
    assert cell["note"].startswith("2 of 3 trials failed")
    assert float(cell["mean"]) > 0
