"""The guide's baseline, and its metric that only the test computes."""

import sys
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML

from disco_pipelines import api
from disco_pipelines.definition.tasks import load_task
from support.guides import blocks
from support.project import Project, set_params

CODE = "\n".join([*blocks("experiments", "python"), *blocks("experiments", "py")])
SETTINGS = YAML(typ="safe").load(blocks("experiments", "yaml")[0])["ring"]
EVERY_SEARCH = {
    "search": {"space": {"C": [0, 0.1]}, "configurations": 2, "screening": 0.5},
    "search.convergence": "double",
    "refit": True,
}
CONSTANT = """
class Constant(nn.Module):
    def sample(self, x, count, noise):
        return x.new_full((len(x), count, 1), 9)

class Far(api.Baseline):
    def build(self):
        return nn.ModuleDict({"net": Constant()})

class Shuffled(Chance):
    def fit(self, model, data):
        picks = np.random.default_rng(self.seed).integers(64, size=32)
        model.net.register_buffer("y", data["y"][picks] + 3)

def more_rows(settings):
    random = api.Row.of("random", Shuffled(deterministic=False), settings.candidates, refit=True)
    return [*rows(settings), api.Row("far", [Far()]), random]

EXPERIMENT = replace(EXPERIMENT, rows=more_rows)
"""


@pytest.fixture
def ring(params, tmp_path, monkeypatch):
    """Adds the guide's experiment to the project, with two more baselines."""
    Path("ring.py").write_text(CODE + CONSTANT)
    monkeypatch.syspath_prepend(tmp_path)
    set_params(params, {"experiments.ring": "ring:EXPERIMENT", "ring": SETTINGS})
    set_params(params, {"ring.trial.training.epochs": 2, "ring.data.points": 64})
    sys.modules.pop("ring", None)
    yield
    sys.modules.pop("ring", None)


def judge(results, first, second):
    return api.Gap("prob_loss", [(first, second)]).apply(results, [])


def test_no_search_touches_a_baseline(ring, params):
    changes = EVERY_SEARCH | {"candidates": {"seed": [3, 4], "training.batch_size": [8, 16]}}
    set_params(params, {f"ring.{key}": value for key, value in changes.items()})
    task = load_task("ring")
    rows = {row.name: row for row in task.experiment.planned_rows(task.settings)}
    assert (len(rows["gamma0"].parts()), rows["gamma0"].refit) == (3, True)
    for name, seeds in {"chance": [0], "far": [0], "random": [3, 4]}.items():
        (row,) = rows[name].parts()
        assert ([trial.seed for trial in row.candidates], row.adaptive) == (seeds, None)
        assert not row.refit


def test_a_baseline_is_a_row_that_claims_can_be_judged_against(ring, run, disco_command):
    results, _ = run("ring", {})
    table = Project(Path.cwd()).table("ring")
    assert float(table["far", "prob_loss"]["mean"]) == pytest.approx(9, abs=0.3)
    targets = api.read_split(load_task("ring").data / "train.h5")[1]["y"]
    assert torch.equal(api.load_selected("ring", "chance").net.y, torch.from_numpy(targets))
    assert "NOT" not in disco_command("audit", "--rescore", "--trust")

    for pair in (("gamma0.5", "far"), ("gamma0.5", "random"), ("chance", "far")):
        found = judge(results, *pair)
        assert (found.holds, found.unequal) == (True, []), found.text
    assert judge(results, "far", "gamma0.5").holds is False
    # The trained model still gets a fair hearing, and a random baseline needs its seeds.
    assert "gamma0 was not tested for convergence" in judge(results, "gamma0", "chance").text
    del results.sweep.row("random").seeds[1]
    assert "one seed cannot show" in judge(results, "gamma0.5", "random").text


def test_the_test_may_have_more_metrics_than_validation(ring, run, disco_command):
    results, _ = run("ring", {"rows.gamma": 0.5, "refit": True})
    row = results.sweep.row("gamma0.5")
    assert {tuple(means) for means in row.validation.values()} == {("prob_loss",)}
    assert results.trial(row.selected).epochs[0]["validation"].keys() == {"prob_loss"}
    assert Project(Path.cwd()).table("ring").keys() >= {
        (name, metric)
        for name in ("gamma0.5", "chance", "refit")
        for metric in ("prob_loss", "nearest")
    }
    assert api.Gap("nearest", [("gamma0.5", "far")]).apply(results, []).holds
    assert "ring: intact" in disco_command("audit")
