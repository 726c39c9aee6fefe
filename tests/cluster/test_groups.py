"""Ray Train on both nodes must take the steps of a single worker."""

import shutil
import sys
from contextlib import chdir

import pytest
import torch

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.results import Results
from disco_pipelines.records.storage import S3Path
from disco_pipelines.stages.data import run as prepare
from support import families
from support.cluster import RAY_ADDRESS
from support.project import NO_LOCATOR, REPOSITORY, Project

pytestmark = pytest.mark.cluster

# Each epoch's last batch has one example, and the validation sets have an odd number of batches.
UNEVEN = {
    "hand.data.frames": {"train": 65, "validation": 131, "test": 2},
    "hand.training.epochs": 10,
    "words.data.words": {"train": 129, "validation": 21, "test": 2},
    "words.training.epochs": 10,
    "segmentation.data.images": {"train": 9, "validation": 3, "test": 2},
    # From an untrained network the CRF's gradient is mere rounding, which Adam would scale up.
    "segmentation.second_stage.optimiser": "sgd",
}
# A words row that starts from nothing also gets the one epoch of the second stage.
STEPS = {"hand": 10 * 5, "words": 11 * 5, "segmentation": 3}


@pytest.fixture(scope="module")
def project(cluster):
    project = Project(cluster.disk / "families")
    project.folder.mkdir()
    shutil.copy(REPOSITORY / "params.yaml", project.folder)
    project.set({f"profiles.smoke.{key}": value for key, value in UNEVEN.items()})
    project.set({"profile": "smoke", "resources.workers": 2, "resources.checkpoint_seconds": 0})
    project.set(NO_LOCATOR)
    with chdir(project.folder):
        for name in ("hand", "words", "segmentation"):
            prepare(load_task(name))
    variables = {"RAY_ADDRESS": RAY_ADDRESS, "DISCO_STORE": "s3://disco/families"}
    project.run(sys.executable, "-P", families.__file__, env=cluster.variables | variables)
    return project


@pytest.mark.parametrize(("experiment", "row"), families.IN_TUNE + families.ALONE)
def test_two_nodes_give_the_losses_and_scores_of_one_worker(cluster, project, experiment, row):
    two, one = families.Watched(S3Path("disco/families")), families.Watched(project.folder / "one")
    with chdir(project.folder):
        job, shared = (families.first_runner(experiment, row, store) for store in (one, two))
    job.run(torch.device("cpu"))
    assert sorted(two.trial(job.id).hosts) == ["head", cluster.node]
    assert len(one.losses(job)) == STEPS[experiment]
    # A word's loss is near 50, where single precision itself moves in steps of 4e-6.
    assert two.losses(job) == pytest.approx(one.losses(job), abs=1e-5, rel=1e-6)
    (scoring,) = job.scorings
    assert shared.means(scoring) == pytest.approx(job.means(scoring), rel=1e-4)


def test_default_resources_fit_two_nodes_of_four_gpus(cluster, project):
    project.set({"resources.workers": 1, "profiles.smoke.segmentation.refit": True})
    env = cluster.variables | {"RAY_ADDRESS": RAY_ADDRESS}
    output = project.run("disco", "stage", "search", "segmentation", env=env)
    assert "A trial has 1 worker(s) of 1 CPU and 1 GPU; 2 fit at once." in output
    assert "Ray offers a GPU that torch cannot use" in output
    project.run("disco", "stage", "evaluate", "segmentation", env=env)
    results = Results(project.results / "segmentation")
    assert sorted(results.trial(results.sweep.row("refit").selected).hosts) == [
        "head",
        cluster.node,
    ]
    assert results.shown("refit").cells()["prob_loss"].n == 2
