import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from disco.hands import crop_cube, read_depth, uvd_to_xyz, xyz_to_uvd
from disco.hands.camera import NYU
from disco.hands.skeleton import PALM, SCORED_JOINTS
from disco.training.batches import load_splits
from disco.training.split_files import hash_split, read_split
from disco_pipelines.api import Noise, load_selected
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.experiments.hand import downloads
from disco_pipelines.experiments.hand.data import read_locator
from disco_pipelines.records.trials import Dataset
from disco_pipelines.sources import hash_source
from support.figures import skip_figures
from support.nyu_files import write_nyu, zip_folder
from support.project import set_params

SPLITS = ("train", "validation", "test")
ARCHIVE = "nyu_hand_dataset_v2.zip"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nyu")
    return folder, write_nyu(folder, train=9, test=3)


@pytest.fixture
def nyu(written, params, tmp_path, monkeypatch):
    """A copy of the files, from which the selected profile reads."""
    data = {
        "source": "nyu",
        "frames": {"validation": 3},
        "size": 32,
        "block": 1,
        "locator_steps": 1,
        "published": False,
    }
    set_params(params, {"profiles.smoke.hand.data": data})
    monkeypatch.setenv("DISCO_DATA", str(tmp_path / "raw"))
    return shutil.copytree(written[0], tmp_path / "raw" / "nyu")


def zip_in_place(nyu):
    zip_folder(nyu, nyu.parent / ARCHIVE)
    shutil.rmtree(nyu / "dataset")
    return (nyu.parent / ARCHIVE).rename(nyu / ARCHIVE)


@pytest.mark.parametrize("centre", ["labelled_palm", "label_free"])
def test_each_frame_is_cropped_once_beside_its_label(nyu, written, params, disco_command, centre):
    set_params(params, {"hand.data.centre": centre})
    disco_command("stage", "data", "hand")
    folder, seen = load_task("hand").data, []
    locator = read_locator(folder)
    for split, count in zip(SPLITS, (6, 3, 3), strict=True):
        ids, arrays = read_split(folder / f"{split}.h5")
        assert len(ids) == count
        seen += ids
        for row, (part, number) in enumerate(name.split("/") for name in ids):
            assert (part == "test") == (split == "test")
            joints = written[1][part][int(number) - 1]
            depth = read_depth(nyu / f"dataset/{part}/depth_1_{number:0>7}.png")
            cubes = {"": locator.locate(depth, NYU)}
            if centre == "labelled_palm":
                cubes = {"": xyz_to_uvd(joints[PALM]), "located_": cubes[""]}
            for prefix, uvd in cubes.items():
                crop, xyz = arrays[f"{prefix}depth"][row], arrays[f"{prefix}centre"][row]
                np.testing.assert_allclose(crop, crop_cube(depth, uvd, size=32), atol=5e-4)
                np.testing.assert_allclose(xyz, uvd_to_xyz(uvd), atol=1e-3)
            np.testing.assert_allclose(arrays["pose"][row], joints[SCORED_JOINTS].flat, atol=1e-3)
    assert len(set(seen)) == 12
    dataset = Dataset.read(folder / "dataset.json")
    assert (dataset.kind, dataset.conditions) == ("substitute", {"centre": centre})


def test_the_labelled_palm_helps_the_papers_rows_alone_and_marks_them(
    run, params, disco_command, monkeypatch
):
    few = {"grid": {"gamma": 0.5, "C": 0.001, "seed": 0, "sigma": 1}, "adaptive": None}
    few |= {"data.frames": {"train": 16, "validation": 4, "test": 4}, "cgan.penalty": 1}
    with monkeypatch.context() as patch:
        skip_figures(patch)
        results, _ = run("hand", few | {"data.centre": "labelled_palm"})
    papers = {"base_sigma1", "disco_gamma0.5", "cgan", "cgan_init_fixed", "refit"}
    marks = {
        line.name: block.conditions["centre"]
        for table in results.summary.findings.tables
        for block, line in table.computed()
        if results.sweep.row(line.name)
    }
    assert {row for row, mark in marks.items() if mark == "labelled_palm"} == papers
    assert len(marks) == len(results.sweep.rows) > len(papers)

    test = load_splits([load_task("hand").data / "test.h5"])
    moved = {**test, "centre": test["centre"] + 50, "depth": -test["depth"]}
    for row in marks:
        model = load_selected("hand", row)
        one, other = (model.sample(b, 2, noise=Noise(torch.arange(4))) for b in (test, moved))
        assert one.equal(other) == (row not in papers), row
    Image.fromarray(np.full((480, 640), 700, np.uint16)).save("frame.png")
    command = ["predict", results.model_path("disco_gamma0.5"), "frame.png"]
    assert "--centre" in disco_command(*command, status=2)
    disco_command(*command, "--centre", "320,240,700")
    disco_command("predict", results.model_path("disco_modern"), "frame.png")


def test_only_the_profile_paper_takes_a_labels_help_or_frames_at_random(params):
    for profile in ("smoke", "quick", "real", "paper"):
        data = load_task("hand", profile).settings.data
        as_the_paper = profile == "paper"
        assert (data.centre == "labelled_palm", data.block == 1) == (as_the_paper, as_the_paper)


def test_the_zip_and_both_unpacked_layouts_give_the_same_splits(nyu, disco_command):
    def prepared():
        disco_command("stage", "data", "hand")
        return [hash_split(load_task("hand").data / f"{split}.h5") for split in SPLITS]

    expected = prepared()
    zip_folder(nyu, nyu.parent / ARCHIVE)
    for part in ("train", "test"):
        (nyu / "dataset" / part).rename(nyu / part)
    assert prepared() == expected
    shutil.rmtree(nyu)
    nyu.mkdir()
    (nyu.parent / ARCHIVE).rename(nyu / ARCHIVE)
    assert prepared() == expected


def test_the_sources_hash_follows_the_files_that_are_read(nyu):
    before = hash_source(downloads.NYU)
    (nyu / "dataset/train/rgb_1_0000001.png").write_bytes(b"another")
    assert hash_source(downloads.NYU) == before
    (nyu / "dataset/train/depth_1_0000001.png").write_bytes(b"another")
    assert hash_source(downloads.NYU) != before


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", ["test/depth_1_0000002.png", "train/joint_data.mat"])
@pytest.mark.parametrize("fault", ["missing", "corrupt"])
def test_a_bad_file_is_named(nyu, disco_command, zipped, name, fault):
    path = nyu / "dataset" / name
    path.write_bytes(path.read_bytes()[:300])
    if fault == "missing":
        path.unlink()
    if zipped:
        zip_in_place(nyu)
    (message,) = disco_command("stage", "data", "hand", status=2).splitlines()
    assert name in message
    assert f"is {fault}" in message
    left = {path.name for path in load_task("hand").data.glob("*")}
    assert not left & {"dataset.json", "test.h5"}


def test_a_truncated_zip_says_what_to_do(nyu, disco_command):
    archive = zip_in_place(nyu)
    archive.write_bytes(archive.read_bytes()[:-100])
    assert f"{ARCHIVE} is truncated" in disco_command("stage", "data", "hand", status=2)


def test_an_empty_folder_stops_the_plan_and_the_fetch_but_no_other_experiment(nyu, disco_command):
    shutil.rmtree(nyu / "dataset")
    disco_command("stage", "fingerprint")
    for command in (["stage", "data", "hand"], ["plan", "--only", "hand"]):
        assert f"{ARCHIVE} is missing" in disco_command(*command, status=2)


@pytest.mark.parametrize("split", SPLITS)
def test_more_frames_than_there_are(nyu, params, disco_command, split):
    set_params(params, {f"profiles.smoke.hand.data.frames.{split}": 50})
    assert f"data.frames.{split}" in disco_command("stage", "data", "hand", status=2)


def test_the_pinned_checksums_are_those_of_the_real_files(disco_data, params, monkeypatch):
    pinned = [downloads.JOINTS, downloads.PUBLISHED, downloads.SAMPLE]
    expected = list(map(hash_source, pinned))
    monkeypatch.setenv("DISCO_DATA", str(disco_data))
    assert all((disco_data / source.name).is_dir() for source in pinned)
    assert list(map(hash_source, pinned)) == expected
