"""The profile `real`, shortened, and with hands that are rendered from NYU's poses."""

import json

import pytest
from PIL import Image

from disco.training.split_files import read_split
from support.project import TABLE_2_ONLY, Project, with_dinov2

pytestmark = pytest.mark.slow

TABLE_4 = {
    "nyu_prior": ["20.7 ± 0.150", "44.8 ± 0.289", "91.190"],
    "nyu_prior_refined": ["19.7 ± 0.157", "44.7 ± 0.327", "88.148"],
    "nyu_feedback": ["16.0 ± 0.096", "36.1 ± 0.208", "97.334"],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, disco_data):
    shortened = {
        **TABLE_2_ONLY,
        "profile": "real",
        "profiles.real.hand.data.source": "nyu_poses",
        "profiles.real.hand.data.locator_steps": 200,
        "profiles.real.hand.data.frames": {"train": 200, "validation": 20, "test": 40},
        "profiles.real.hand.data.block": 4,
        "profiles.real.hand.training.epochs": 1,
        "profiles.real.hand.grid": {"gamma": 0.5, "C": 0.001, "seed": 0},
    }
    project = Project(tmp_path_factory.mktemp("real"), profile="real", isolated=True).create(
        shortened
    )
    environment = project.environment() | {"DISCO_DATA": str(disco_data)}
    project.reproduce("hand", env=environment)
    return project


def test_lspets_photographs_are_prepared_with_dinov2(new, disco_data):
    counts = {"train": 16, "validation": 2, "test": 2}
    new.set(
        {"profile": "real", "pose.data.pictures": counts, "pose.data.augmentation.fewest_views": 0}
    )
    environment = new.environment() | with_dinov2() | {"DISCO_DATA": str(disco_data)}
    new.run("disco", "stage", "data", "pose", env=environment)
    ids, arrays = read_split(new.folder / "data/real/pose/test.h5")
    assert ids == ["im09999", "im10000"]
    assert arrays["features"].shape == (2, 10, 10, 384)
    assert 0.25 < abs(arrays["target"]).max() < 0.5
    assert (
        len(read_split(new.folder / "data/real/pose/train.h5")[0]) == 16 + 16
    )  # Boxes, and whole.


def test_the_published_rows_are_computed_and_equal_the_papers(project):
    table = project.table("hand_reference")
    for row, printed in TABLE_4.items():
        errors = [
            f"{float(cell['mean']):.1f} ± {float(cell['paper_sem_over_frames']):.3f}"
            for cell in (table[row, "mejee"], table[row, "majee"])
        ]
        assert [*errors, f"{float(table[row, 'ff80']['mean']):.3f}"] == printed
        assert [table[row, "mejee"][key] for key in ("origin", "n")] == ["computed", "8252"]
    assert table["nyu_init", "mejee"]["origin"] == "quoted"


def test_the_audit_finds_the_three_published_rows_reproduced_and_nothing_else(project):
    verdicts = json.loads(project.run("disco", "audit", "--json"))["experiments"]["hand"][
        "verdicts"
    ]
    assert {each["claim"] for each in verdicts if each["verdict"] == "reproduced"} == {
        f"nyu_{row}.{metric}"
        for row in ("prior", "prior_refined", "feedback")
        for metric in ("mejee", "majee", "ff80")
    }
    cell = project.table("hand_reference")["nyu_prior", "mejee"]
    assert float(cell["sem"]) > 6 * float(cell["paper_sem_over_frames"])


def test_subjects_are_told_by_the_frames_number_and_absent_rows_leave_empty_tables(project):
    ids = read_split(project.folder / "data/real/hand/test.h5")[0]
    first = sum(int(name.split("/")[1]) <= 2440 for name in ids)
    table = project.table("hand_subjects")
    counts = [int(table[f"disco_gamma0.5_subject{n}", "mejee"]["n"]) for n in (1, 2)]
    assert counts == [first, len(ids) - first]
    assert project.table("hand_cgan") == project.table("hand_search") == {}


def test_the_real_frame_is_held_out_reported_and_drawn(project):
    ids = {
        split: set(read_split(project.folder / f"data/real/hand/{split}.h5")[0])
        for split in ("train", "validation", "test")
    }
    assert "rendered/1" in ids["test"]
    assert len(set.union(*ids.values())) == 260
    table = project.table("hand_reference")
    frame, refit = table["real_frame", "mejee"], table["refit", "mejee"]
    assert (frame["n"], frame["data"], frame["trial"]) == ("1", "substitute", refit["trial"])
    assert refit["data"] == "synthetic"
    assert 0 < float(frame["mean"]) < 150
    colours = Image.open(project.results / "figures/hand/real_frame.png").convert("RGB")
    counts = {colour: count for count, colour in colours.getcolors(2**24)}
    # The label and the prediction. The key alone has under 100 pixels of each.
    assert min(counts[31, 119, 180], counts[214, 39, 40]) > 500
