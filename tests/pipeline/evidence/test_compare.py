import json
import shutil

import pytest
from scipy import stats

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.results import Results
from disco_pipelines.stages import data
from support.forgery import ROOT, ROW
from support.jobs import run_here
from support.project import set_params


@pytest.fixture
def after(no_figures, hand, disco_command, tmp_path):
    """Runs an experiment again with some changes, and compares its results with those before."""

    def run(name, changes):
        shutil.copytree(ROOT, "before")
        set_params(tmp_path / "project/params.yaml", changes)
        task = load_task(name)
        if name != "hand":  # No test changes the hands' data, which take seconds to render.
            data.run(task)
        run_here(task)
        command = "compare", "before", ROOT
        return disco_command(*command), json.loads(disco_command(*command, "--json"))

    return run


def test_a_run_does_not_differ_from_itself_or_its_archive(hand, disco_command):
    disco_command("pack")
    for other in (ROOT, "evidence.zip", "."):
        assert disco_command("compare", ROOT, other).endswith("No differences, in hand, tags.\n")
    assert "which share hand, tags" in disco_command("compare", ROOT, ".", "--only", "x", status=2)
    assert "holds no results" in disco_command("compare", ROOT, "data", status=2)


def test_another_gamma_is_named_with_the_rows_that_it_moved(after):
    printed, found = after("hand", {"profiles.smoke.hand.grid.gamma": [0, 0.4]})
    assert "setting grid.gamma: [0.0, 0.5] → [0.0, 0.4]" in printed
    assert f"table hand: only in A: {ROW}; only in B: disco_gamma0.4\n" in printed
    hand = found["different"]["hand"]
    assert (list(hand["settings"]), hand["data"], hand["definitions"]) == (["grid.gamma"], {}, [])
    assert found["same"] == ["tags"]
    moved = {cell["row"] for cell in hand["tables"]["hand_cgan"]["cells"]}
    assert moved == {"cgan_init_fixed"}  # It starts from the best DISCO Net.


def test_a_cell_gets_the_interval_of_its_paired_differences(after):
    printed, found = after("tags", {"profiles.smoke.tags.second_stage.epochs": 3})
    cells = found["different"]["tags"]["tables"]["tags"]["cells"]
    assert {cell["row"] for cell in cells} == {"unary_longer", "piecewise", "joint_pretrained"}
    (cell,) = [c for c in cells if (c["row"], c["metric"]) == ("unary_longer", "prob_loss")]
    a, b = (
        Results(root / "tags").shown(cell["row"]).columns["prob_loss"]
        for root in (ROOT.parents[1] / "before", ROOT)
    )
    low, high = map(float, stats.ttest_rel(b, a).confidence_interval())
    assert cell["b"] - cell["a"] == pytest.approx((b - a).mean(), rel=1e-4)
    assert cell["interval"] == pytest.approx([low, high], abs=0.05 * (high - low))
    assert "data description: " in printed  # Which the fixture had changed.


def test_other_test_examples_are_named_and_not_paired(after):
    printed, found = after("tags", {"profiles.smoke.tags.data.images.test": [131, 150]})
    tags = found["different"]["tags"]
    assert "test" in tags["data"]
    assert "train" not in tags["data"]
    assert {cell["interval"] for cell in tags["tables"]["tags"]["cells"]} == {None}
    assert "unpaired" in printed
