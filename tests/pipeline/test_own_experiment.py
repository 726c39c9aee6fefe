"""The guide's experiment, which a user writes beside `params.yaml`."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from disco.errors import InputError
from disco.training.checkpoints import load_state
from disco_pipelines import api
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.project import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages import data
from support.jobs import run_here
from support.project import set_params
from support.ring import ADAPTIVE, CODE, MORE, write


def run():
    data.run(task := load_task("ring"))
    return run_here(task)


def audit(disco_command, *arguments):
    found = json.loads(disco_command("audit", "--json", "--trust", *arguments))
    return found["digest"], found["experiments"]["ring"]


def test_it_is_planned(lab, disco_command):
    assert "ring (smoke): 4 trials" in disco_command("plan")


def test_its_archive_is_audited_from_the_records_and_none_of_its_code_runs(
    no_figures, lab, disco_command, tmp_path
):
    write(f"{CODE}open({str(tmp_path / 'imported')!r}, 'w').close()\n")
    run()
    digest, _ = audit(disco_command)
    disco_command("pack", "--with-data")
    with zipfile.ZipFile("evidence.zip") as archive:
        archive.extractall(unpacked := tmp_path / "unpacked")
    assert (unpacked / "ring.py").exists()
    (tmp_path / "imported").unlink()
    command = [Path(sys.executable).with_name("disco"), "audit", "--expect", digest]
    printed = subprocess.check_output([*command, "--report", "r.html"], cwd=unpacked, text=True)
    assert "ring: intact" in printed
    assert "went by the records alone" in printed
    assert "gamma0.5" in (unpacked / "r.html").read_text()
    assert not (tmp_path / "imported").exists()

    results = Results(unpacked / "results/smoke/ring")
    examples = results.shown("gamma0.5")
    examples.columns["prob_loss"] *= 2
    examples.write(examples.source)
    results.evaluation.files |= results.hash_files([examples.source])
    results.evaluation.write(results.evaluation_path)
    results.summary.evidence |= results.hash_files([results.evaluation_path])
    results.summary.write(results.summary_path)
    assert "the mean of gamma0.5, prob_loss" in disco_command("audit", unpacked, status=1)


def test_a_later_row_table_and_check_only_remark_on_older_results(no_figures, lab, disco_command):
    run()
    digest, _ = audit(disco_command)
    later = """
from dataclasses import replace
from disco_pipelines.definition.experiment import grid_rows
def rows(settings):
    return [*grid_rows(settings), replace(grid_rows(settings)[0], name="newer")]
def tabulate(results):
    return [replace(api.plain_tables(results)[0], name="further")]
REPORTING = api.Reporting(tabulate, recompute=lambda columns: {
    name: 0 * columns[name] for name in columns.keys() & {"prob_loss"}
})
EXPERIMENT = replace(EXPERIMENT, rows=rows, reporting="ring:REPORTING")
"""
    write(CODE + later)
    found_digest, found = audit(disco_command)
    assert (found_digest, found["status"]) == (digest, "intact")
    assert "by the installed code, the row newer is missing" in found["remarks"]
    assert any("its stored prediction gives 0" in remark for remark in found["remarks"])


def test_a_changed_loss_is_announced_and_its_trials_can_be_kept(no_figures, lab, disco_command):
    def planned():
        planner = Planner.of(load_task("ring"), Store(store_root()))
        return set(planner.runners), planner.earlier.announcements()

    run()
    trials = lab.trials()
    write(CODE.replace(", 50, ", ", 60, "))
    assert planned() == (set(trials), [])
    write(CODE.replace("gamma=self.gamma)", "gamma=self.gamma, beta=1.5)"))
    ids, (said,) = planned()
    assert not ids & set(trials)
    assert said.startswith("4 finished trial(s) will be trained again: the code that trains them")
    assert "has changed in ring.Model." in said

    set_params(
        Path("params.yaml"), {"resources.keep_trials": True, "ring.candidates.seed": [0, 1, 2]}
    )
    run()
    assert trials.items() < lab.trials().items()
    assert len(lab.trials()) == 6
    assert audit(disco_command)[1]["remarks"][0].startswith("4 of 6 trials were kept by resources")

    set_params(Path("params.yaml"), {"resources.keep_trials": False})
    assert planned() == (set(lab.trials()), [])
    write(CODE.replace("gamma=self.gamma)", "gamma=self.gamma, beta=0.5)"))
    assert not planned()[0] & set(lab.trials())


def test_a_trial_is_never_kept_for_another_model_with_the_same_settings(no_figures, lab):
    run()
    trials = lab.trials()
    other = """
from dataclasses import replace
from disco_pipelines.definition.experiment import grid_rows
class Other(Trial):
    def build(self):
        return Model(0)
def rows(settings):
    last = grid_rows(settings)[-1]
    candidates = [Other(**dict(trial)) for trial in last.candidates]
    return [*grid_rows(settings), replace(last, name="other", candidates=candidates)]
EXPERIMENT = replace(EXPERIMENT, rows=rows)
"""
    write(CODE + other)
    set_params(Path("params.yaml"), {"resources.keep_trials": True})
    planner = Planner.of(load_task("ring"), Store(store_root()))
    assert not set(planner.sweep.row("other").trials) & set(trials)
    assert planner.earlier.announcements() == []


def test_its_selected_model_loads_with_the_weights_that_were_tested(no_figures, lab):
    run()
    model, results = api.load_selected("ring", "gamma0.5"), Results(lab.results / "ring")
    path = results.weights_path(lab.table("ring")["gamma0.5", "prob_loss"]["trial"])
    assert model.gamma == 0.5
    torch.testing.assert_close(model.state_dict(), load_state(path)["model"])
    with pytest.raises(InputError, match=r"models for gamma0, gamma0\.5, but none for best"):
        api.load_selected("ring", "best")


def test_a_new_field_of_its_trial_does_not_condemn_older_results(no_figures, lab, disco_command):
    run()
    write(CODE.replace("    gamma: float = 0.5\n", "    gamma: float = 0.5\n    width: int = 3\n"))
    assert audit(disco_command)[1]["status"] == "intact"


def test_it_can_search_adaptively_and_make_a_claim(lab, disco_command):
    write(CODE + MORE)
    set_params(Path("params.yaml"), {"ring.adaptive": ADAPTIVE["ring"]["adaptive"]})
    run()
    assert len({row for row, _ in lab.table("ring_adaptive")}) == 6
    assert (lab.results / "figures/ring/adaptive.png").exists()
    (verdict,) = audit(disco_command)[1]["verdicts"]
    assert verdict["finding"].count("gamma0.5 − gamma0: ") == 1

    set_params(Path("params.yaml"), {"ring.adaptive": None})
    run()
    assert sorted(lab.tables()) == ["ring.csv", "ring.md", "ring.tex"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('batch["y"])}', 'batch["y"]).mean()}', "prob_loss must have a value for each"),
        ('{"prob_loss"', '{"energy"', "selected by prob_loss, but the metrics are energy"),
    ],
)
def test_a_mistake_in_its_metric_ends_the_first_trial(no_figures, lab, old, new, message):
    write(CODE.replace(old, new))
    with pytest.raises(InputError, match=message):
        run()
    assert lab.trials() == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("prepare=prepare", "missing 1 required .* 'score'"), ("prepare, score", "positional")],
)
def test_a_mistake_in_the_arguments_of_its_experiment_is_named(lab, arguments, message):
    write(CODE.replace("prepare=prepare, score=score", arguments))
    with pytest.raises(InputError, match=f"experiments.ring: cannot import .*{message}"):
        load_task("ring")


def test_a_model_that_averages_its_losses_is_refused(no_figures, lab):
    write(CODE.replace("gamma=self.gamma)", "gamma=self.gamma).mean()"))
    with pytest.raises(InputError, match="one loss for each example"):
        run()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": {"gama": [0]}}, "ring: rows.gama is not one of the trial's settings"),
        ({"rows": {"gamma": ["high"]}}, "ring: rows.gamma cannot take all of"),
        ({"rows": {"seed": [0]}}, "ring: seed is in both rows and candidates"),
        ({"trial.gama": 1}, "ring.trial.gama: unknown key; did you mean gamma"),
    ],
)
def test_a_mistake_in_its_block_is_named(lab, changes, message):
    set_params(Path("params.yaml"), {f"ring.{key}": value for key, value in changes.items()})
    with pytest.raises(InputError, match=message):
        load_task("ring")


def test_its_table_names_a_copy_that_differs_from_the_pinned_file(no_figures, lab, monkeypatch):
    monkeypatch.setenv("DISCO_DATA", ".")
    Path("survey").mkdir()
    Path("survey/points.txt").write_text("edited")
    pinned = """
from dataclasses import replace
SURVEY = api.Source("survey", {"points.txt": api.Download("", "0" * 64)}, size=1)
EXPERIMENT = replace(EXPERIMENT, sources=lambda data: [SURVEY])
"""
    write(CODE.replace("synthetic", "original") + pinned)
    run()
    assert {cell["data"] for cell in lab.table("ring").values()} == {"substitute"}
    assert b"differ from the published files: survey/points.txt" in lab.tables()["ring.md"]


def test_data_on_disk_give_the_same_table(no_figures, lab):
    run()
    table = lab.tables()
    shutil.rmtree(".disco")
    set_params(Path("params.yaml"), {"resources.data_memory_gb": 0})
    run()
    assert lab.tables() == table
