import re

import pytest

from support.jobs import drain
from support.project import set_params


def test_it_counts_the_trials_that_a_run_then_trains(plan, params, disco_command):
    made = plan({"profiles.smoke.hand.adaptive.stop_from_epoch": None})
    printed = disco_command("plan", "--only", "hand")
    trained = drain(made)
    assert f"  {len(trained) + 1} trials, " in printed  # With the refit.
    assert re.search(r"disco_gamma0.5 +4 × .*C=0.0001,0.01", printed)
    assert re.search(r"Training and testing take about \d+ s on this machine", printed)


def test_the_paper_profile_is_planned_without_its_data_and_nothing_changes(
    params, disco_command, tmp_path
):
    # Small batches, few samples and a narrow network keep the measuring short.
    set_params(params, {"hand.training.batch_size": 2, "hand.modern": None, "hand.cgan": None})
    small = {"samples.validation": 2, "samples.test": 2, "network.hidden_size": 8}
    set_params(params, {f"hand.{key}": value for key, value in small.items()})
    before = params.read_bytes()
    printed = disco_command("plan", "--profile", "paper", "--only", "hand")
    assert "62,757 / 10,000 / 8,252 examples" in printed
    assert re.search(r"disco_gamma0.5 +9 × +[\d.]+ (h|days|min) ", printed)
    assert "nyu: 92.0 GB to download" in printed
    assert "2 × 5.3 GB of prepared data" in printed
    assert (list(tmp_path.iterdir()), params.read_bytes()) == ([params], before)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "words",
            ["10,000 / 2,000 / 2,000 examples", "233 trials", "chars74k: 134 MB to download"],
        ),
        ("ocr", ["117 trials", "ocr-letters: 2 MB to download"]),
        (
            "tags",
            ["10,000 / 5,000 / 10,000 examples", "41 trials", "mirflickr: 3.1 GB to download"],
        ),
    ],
)
def test_the_structured_experiments_are_planned(params, disco_command, name, expected):
    set_params(params, {f"{name}.{key}.batch_size": 2 for key in ("training", "second_stage")})
    set_params(params, {"tags.data.backbone": "small", f"{name}.inference.max_sweeps": 2})
    set_params(params, {"tags.whole": None, "tags.data.size": 16})
    printed = disco_command("plan", "--profile", "paper", "--only", name)
    assert [text for text in expected if text not in printed] == []


@pytest.mark.parametrize("slow_seconds", [0, 100])
def test_segmentation_is_planned_with_vocs_sizes(params, disco_command, monkeypatch, slow_seconds):
    monkeypatch.setattr("disco_pipelines.search.estimate._SLOW_SECONDS", slow_seconds)
    small = {"data.backbone": "small", "data.height": 32, "data.width": 32}
    set_params(params, {f"segmentation.{key}": value for key, value in small.items()})
    printed = disco_command("plan", "--profile", "paper", "--only", "segmentation")
    expected = ["1,314 / 150 / 1,449 examples", "41 trials", "voc: 2.0 GB to download"]
    assert [text for text in expected if text not in printed] == []


def test_an_experiment_without_a_stand_in_is_timed_on_its_prepared_data(lab, disco_command):
    advice = "4 trials. To time them, prepare the data: `dvc repro data@ring`"
    assert advice in disco_command("plan")
    disco_command("stage", "data", "ring")
    files = set(lab.folder.rglob("*"))
    printed = disco_command("plan", "--set", "ring.candidates.seed=[0, 1, 2]")
    assert "64 / 64 / 64 examples" in printed
    assert re.search(r"6 trials, .* are prepared(?s:.*)Training and testing take about", printed)
    assert set(lab.folder.rglob("*")) == files
    assert advice in disco_command("plan", "--set", "ring.data.points=8")
