"""Keypoints in the pipeline, and the models that it saves."""

import csv
import gc
import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import disco
from disco.errors import InputError, PreemptedError
from disco.keypoints.copies import split_groups
from disco.keypoints.network import KeypointNet
from disco.keypoints.views import Instance, Picture
from disco.training.batches import load_splits
from disco.training.checkpoints import Checkpoints
from disco.training.noise import Noise
from disco.training.split_files import hash_split, read_split
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.definition.trial import fit
from disco_pipelines.experiments.pose.data import held_out_examples, training_examples
from disco_pipelines.stages.data import hash_inputs
from disco_pipelines.stages.data import run as prepare
from disco_pipelines.tracking.models import package, pyfunc
from support.keypoint_files import coco, dots, find_dots, save, scene, write_lspet
from support.project import set_params

OWN = {"data.path": "annotations.json", "data.images": "photos"}
SPLITS = ("train", "validation", "test")
POINTS = np.array([[12.0, 20], [66, 15], [30, 50]])


def settings(params, changes):
    set_params(params, {f"profiles.smoke.pose.{key}": each for key, each in changes.items()})
    return load_task("pose")


def test_mirrored_and_whole_views_keep_their_labels_on_the_dots(params):
    changes = {"augmentation.box_views": 4, "augmentation.whole_views": 2, "backbone.grid": 20}
    changes |= {"jitter": {"scale": 0.03, "shift": 0.02}}  # No dot may leave the view.
    data = settings(params, {f"data.{key}": each for key, each in changes.items()}).settings.data
    pictures = [Picture(lambda: dots(POINTS), [Instance("a", POINTS, np.ones(3, bool))])]
    swaps = []
    for example in training_examples(pictures, data, [1, 0, 2]):
        red, green, blue = found = find_dots(example["features"]) / 160 - 0.5
        swaps.append(np.linalg.det([green - red, blue - red]) < 0)
        np.testing.assert_allclose(
            example["target"], found[[1, 0, 2]] if swaps[-1] else found, atol=0.01
        )
    assert (len(swaps), sum(swaps)) == (6, 3)
    (example,) = held_out_examples(pictures, data)
    scale, *shift = example["whole_to_box"]
    found = scale * (find_dots(example["whole_features"]) / 160 - 0.5) + shift
    np.testing.assert_allclose(found, example["target"], atol=0.01)


@pytest.mark.parametrize("source", ["coco", "lspet"])
def test_the_coordinates_of_hidden_joints_change_nothing(params, tmp_path, monkeypatch, source):
    monkeypatch.setenv("DISCO_DATA", str(tmp_path))
    counts = {"train": 4, "validation": 2, "test": 2}
    task = settings(
        params, OWN if source == "coco" else {"data.source": source, "data.pictures": counts}
    )
    hashes = set()
    for junk in (0.0, 1e9, np.nan):
        save(coco(tmp_path, 8, junk=junk), tmp_path)
        write_lspet(tmp_path / "lspet", 8, junk=junk)
        prepare(task)
        hashes.add(tuple(hash_split(path) for path in sorted(task.data.glob("*.h5"))))
    assert len(hashes) == 1
    if source == "lspet":
        assert read_split(task.data / "validation.h5")[0] == ["im00005", "im00006"]


def test_nor_do_they_in_training_and_scoring_and_a_trial_resumes_exactly(params, tmp_path):
    prepare(task := load_task("pose"))
    train, test = (load_splits([task.data / f"{name}.h5"]) for name in ("train", "test"))
    assert not train["observed"].all()
    assert not test["observed"].all()

    def spoilt(batch):
        return batch | {"target": batch["target"].where(batch["observed"][..., None], torch.nan)}

    def outcome(row, change, checkpoints=None, after_epoch=lambda *_: None):
        options = {"device": torch.device("cpu"), "checkpoints": checkpoints}
        model, _ = fit(row.candidates[0], change(train), after_epoch=after_epoch, **options)
        return task.experiment.score(model.eval(), change(test), Noise(torch.arange(20)), row.test)

    for row in task.experiment.rows(task.settings):
        first = Checkpoints(tmp_path / row.name)
        with pytest.raises(PreemptedError):
            outcome(row, spoilt, first, lambda *_, first=first: first.preempted.set())
        resumed = outcome(row, spoilt, Checkpoints(first.folder))
        torch.testing.assert_close(resumed, outcome(row, dict), rtol=0, atol=0)


def test_no_label_reaches_the_inputs_of_the_headlines_models(params, tmp_path):
    content, inputs = coco(tmp_path, 12), []
    for _ in range(2):
        save(content, tmp_path)
        prepare(task := settings(params, OWN))
        ids, test = read_split(task.data / "test.h5")
        inputs.append((ids, test["whole_features"], test["features"]))
        for annotation in content["annotations"]:
            annotation["keypoints"][0] += 9
            annotation["bbox"] = [5, 5, 30, 30]
    (ids, whole, boxes), (same_ids, same_whole, other_boxes) = inputs
    assert (ids, whole.tolist()) == (same_ids, same_whole.tolist())
    assert not np.array_equal(boxes, other_boxes)


def test_only_calibrated_models_are_saved(no_figures, run):
    results, _ = run("pose", {})
    assert results.sweep.row("disco_gamma0_whole").selected
    saved = {path.stem for path in results.models_folder.iterdir()}
    assert saved == {"disco_gamma0.5", "disco_gamma0.5_whole"}


def test_an_images_instances_and_near_copies_stay_in_one_split(params, tmp_path):
    content = coco(tmp_path, 60)
    content["annotations"] *= 2
    for number in range(20):
        scene(number, (80, 60)).save(path := tmp_path / f"photos/{number}.png")
        shutil.copy(path, path.with_stem(str(number + 20)))
        ImageOps.mirror(Image.open(path).convert("L")).save(path.with_stem(str(number + 40)))
    save(content, tmp_path)
    prepare(task := settings(params, OWN))
    ids = [read_split(task.data / f"{name}.h5")[0] for name in SPLITS]
    images = [{int(name.partition(".")[0]) % 20 for name in each} for each in ids]
    assert list(map(len, images)) == [16, 2, 2]
    assert len(set.union(*images)) == 20
    assert sorted(np.bincount(read_split(task.data / "test.h5")[1]["block"])) == [2, 2, 4, 4]


@pytest.mark.parametrize(
    ("lengths", "validation", "test"),
    [
        ([1] * 20, range(16, 18), range(18, 20)),
        ([5, 5, 5, 5, 80], range(10), range(10, 20)),
        ([50, 20, 30], range(70, 100), range(50, 70)),
        ([60, 40], range(50, 60), range(60, 100)),
        ([100], range(75, 85), range(90, 100)),
    ],
)
def test_whole_clips_are_held_out_while_there_are_enough(lengths, validation, test):
    clips = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    splits = split_groups([clip[:, None].tolist() for clip in clips], 0.1, 0.1)
    assert (splits["validation"], splits["test"]) == (list(validation), list(test))
    for clip in clips:
        trained, held_out = (np.intersect1d(clip, part) for part in (splits["train"], validation))
        assert (held_out[:, None] - trained > 3).all()


def test_lspet_trains_on_no_copy_of_a_held_out_picture(params, tmp_path, monkeypatch):
    monkeypatch.setenv("DISCO_DATA", str(tmp_path))
    write_lspet(tmp_path / "lspet", 10)
    for number, seed in enumerate([0, 1, 2, 3, 4, 4, 1, 5, 6, 3], 1):
        scene(seed, (70, 50)).save(tmp_path / f"lspet/images/im{number:05d}.jpg")
    counts = {"train": 6, "validation": 2, "test": 2}
    prepare(task := settings(params, {"data.source": "lspet", "data.pictures": counts}))
    ids = [read_split(task.data / f"{name}.h5")[0] for name in SPLITS]
    assert [{int(name[2:7]) for name in among} for among in ids] == [{1, 3, 5, 6}, {7, 8}, {9, 10}]


def test_versions_of_two_photographs_are_too_few_to_split(params, tmp_path):
    content = coco(tmp_path, 8)
    for image in content["images"]:
        name = f"cat{image['id'] % 2}_png.rf.{image['id']}f.png"
        (tmp_path / "photos" / image["file_name"]).rename(tmp_path / "photos" / name)
        image["file_name"] = name
    save(content, tmp_path)
    with pytest.raises(InputError, match="8 images are 2 separate photograph"):
        prepare(settings(params, OWN))


@pytest.mark.parametrize(("third", "mirrored"), [((38, 45), True), ((24, 45), False)])
def test_views_are_mirrored_only_if_the_third_point_is_central(params, tmp_path, third, mirrored):
    content = coco(tmp_path, 12)
    content["categories"][0]["keypoints"] = ["left", "right", "third"]
    for number, annotation in enumerate(content["annotations"]):
        annotation["keypoints"] = [16, 15, 2, 60, 15, 2, *third, 2]
        image = scene(number, (80, 60))
        image.paste("red", (0, 0, 38, 60))
        image.save(tmp_path / f"photos/{number}.png")
    save(content, tmp_path)
    prepare(task := settings(params, OWN))
    views = read_split(task.data / "train.h5")[1]["features"].astype(float)
    half = views.shape[2] // 2
    contrast = (views[:, :, :half] - views[:, :, half:]).mean((1, 2))
    assert ((contrast @ contrast[0]) < 0).any() == mirrored


def test_a_changed_image_is_seen_and_a_broken_one_is_named(params, tmp_path, disco_command):
    save(coco(tmp_path, 8), tmp_path)
    task, path, fingerprints = settings(params, OWN), tmp_path / "photos/5.png", set()
    for content in (path.read_bytes(), path.read_bytes()[:-60]):
        path.write_bytes(content)
        fingerprints.add(hash_inputs(task))
    assert len(fingerprints) == 2
    message = disco_command("stage", "data", "pose", status=2)
    assert message.count("\n") == 1
    assert "5.png is not a whole image" in message
    assert not (task.data / "dataset.json").exists()


def test_the_plan_counts_a_users_views(params, tmp_path, disco_command):
    save(coco(tmp_path, 10), tmp_path)
    settings(params, OWN | {"data.augmentation.fewest_views": 90})
    printed = disco_command("plan", "--only", "pose")
    assert "90 / 2 / 2 examples" in printed
    assert "7 trials" in printed


def test_a_users_file_gets_a_table_an_audit_and_a_model(run, tmp_path, disco_command, monkeypatch):
    save(coco(tmp_path, 120), tmp_path)
    longer = {"training.epochs": 20, "network.width": 24, "dropout": 0, "grid.gamma": 0.5}
    results, _ = run("pose", OWN | longer | {"data.augmentation.turn_degrees": 0})
    table = pd.read_csv(results.root / "tables/pose.csv").set_index(["row", "metric"])
    scores = table["mean"].unstack()
    assert set(table["data"]) == {"own"}
    for row, view in itertools.product(("base", "gaussian", "disco_gamma0.5"), ("", "_whole")):
        assert scores.joint_error[row + view] < 0.7 * scores.joint_error["marginal" + view]
    own = results.summary.findings.table("pose")
    assert all(line.name.endswith("_whole") for line in own.blocks[0].lines)
    assert own.featured == ["disco_gamma0.5_whole", "gaussian_whole"]
    assert "gives part of the answer away" in (results.root / "tables/pose.md").read_text()
    assert json.loads(disco_command("audit", "--json"))["experiments"]["pose"]["status"] == "intact"
    assert "It leaves out 3 file(s)" in disco_command("pack", "--with-data")

    path = shutil.move(results.model_path("disco_gamma0.5_whole"), tmp_path / "dots.disco")
    for folder in ("data", "results", "photos"):  # A saved model needs nothing else.
        shutil.rmtree(folder)
    check_that_it_holds_only_weights(path)
    check_predictions(disco.load_model(path), disco_command)
    check_refusals(disco_command)
    check_that_figures_are_freed(disco_command)
    monkeypatch.syspath_prepend("nowhere")  # Restores what MLflow puts there for a model's code.
    package(path, Path("served"))
    pixels, box = np.asarray(dots(POINTS))[None], [12.0, 15.0, 54.0, 35.0]
    served = pyfunc.load_model("served").predict(pixels, params={"box": box})
    np.testing.assert_allclose(served.mean(1), POINTS[None], atol=6)


def check_that_it_holds_only_weights(path):
    model = disco.load_model(path)
    untrained = KeypointNet("disco", 3, model.backbone, model.architecture)
    with np.load(path) as arrays:
        stored = sum(arrays[name].size for name in arrays if name != "about")
        about = arrays["about"].tobytes()
    assert stored == sum(values.numel() for values in untrained.state_dict().values())
    assert len(about) < 4000
    assert b"png" not in about.replace(b"\0", b"")


def check_predictions(model, disco_command):
    """In the pixels of a photograph that is larger, sideways, or only in part of interest."""
    Path("new/in").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    large = dots(POINTS).resize((800, 600))
    large.transpose(Image.Transpose.ROTATE_90).save("new/=large.jpg", exif=exif)
    dots(POINTS).save("new/in/small.png")
    for _ in range(2):  # The first run's pictures are not taken for photographs.
        disco_command("predict", "dots.disco", "new", "--out", "new/found.csv")
    found = pd.read_csv("new/found.csv")
    assert found.photo.tolist() == ["'=large.jpg"] * 3 + ["in/small.png"] * 3
    assert found.keypoint.tolist() == ["red", "'=green", "$blue$"] * 2
    np.testing.assert_allclose(found[["x", "y"]][:3], 10 * POINTS, atol=60)
    np.testing.assert_allclose(found[["x", "y"]][3:], POINTS, atol=6)
    assert ((found["x_q0.05"] < found.x) & (found.y < found["y_q0.95"]) & (found.x_sd > 0)).all()
    assert Image.open("new/found-pictures/in/small.png.png").format == "PNG"

    wide = Image.new("RGB", (400, 200), "white")
    wide.paste(dots(POINTS), (300, 100))
    wide.save("wide.png")
    disco_command("predict", "dots.disco", "wide.png", "--box", "312,115,54,35", "--samples", 40)
    with Path("wide-keypoints.csv").open() as file:
        written = [(each["x"], each["y"]) for each in csv.DictReader(file)]
    samples = model.sample(wide, 40, box=(312, 115, 54, 35), random_state=0)
    np.testing.assert_allclose(np.array(written, float), samples.reshape(-1, 2), atol=0.01)
    np.testing.assert_allclose(samples.mean(0) - (300, 100), POINTS, atol=6)
    assert Path("wide-keypoints-picture.png").exists()
    with pytest.raises(InputError, match="photo must be uint8"):
        model.sample(np.zeros((60, 80, 3)), 1)
    with pytest.raises(InputError, match="learnt from boxes alone"):
        replace(model, knows_whole_images=False).sample(wide, 1)


def check_refusals(disco_command):
    before = Path("new/found.csv").read_bytes()
    Path("new/broken.jpg").write_text("Not found")
    Path("truth.csv").write_text("photo,keypoint,x,y\nwide.png,red,312,120\n")
    shutil.copy("annotations.json", "coco.csv")
    for arguments, message in {
        "new --out new/found.csv": "broken.jpg is not a whole image",
        "wide.png --box 1,2,3": "box must be 4 numbers",
        "wide.png --box 500,0,40,40": "within the photograph's 400 × 200",
        "wide.png --out wide.png": "would be overwritten",
        "wide.png --out annotations.json": "would be overwritten",
        "wide.png --out coco.csv": "would be overwritten",
        "wide.png --out truth.csv": "would be overwritten",
        "wide.png --out a.json": "must be a .csv file",
        "wide.png --centre 1,2,3": "--centre does not go with a keypoint model",
    }.items():
        assert message in disco_command("predict", "dots.disco", *arguments.split(), status=2)
    assert Path("new/found.csv").read_bytes() == before


def check_that_figures_are_freed(disco_command):
    def figures():
        return sum(type(found) is Figure for found in gc.get_objects())

    Path("many").mkdir()
    for number in range(6):
        dots(POINTS).save(f"many/{number}.png")
    gc.collect()
    before = figures()
    disco_command("predict", "dots.disco", "many")
    assert figures() - before <= 1
