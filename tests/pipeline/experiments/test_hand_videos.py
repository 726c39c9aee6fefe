"""The hand experiment on labelled videos: a user's own, and CVAR."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import disco
from disco.datasets import cvar
from disco.datasets.hand_videos import group_videos, read_labels
from disco.errors import InputError
from disco.hands import read_depth, uvd_to_xyz
from disco.training.split_files import read_split
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.experiments.hand.data import SPLITS, cut_videos, sources
from disco_pipelines.sources import hash_source
from support.figures import skip_figures
from support.hand_videos import CAMERA, JOINTS, write_videos
from support.project import set_params

FEW = {
    "grid": {"gamma": 0.5, "C": 0.001, "seed": 0, "sigma": 1},
    "data.locator_steps": 4,
    "cgan": None,
    "adaptive": None,
    "modern.equal_time": None,
}
OWN = {
    "data.path": "my frames/labels.txt",
    "data.camera": CAMERA._asdict(),
    "data.stretches.gap": 2,
}
LABELS = Path(OWN["data.path"])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    lines = write_videos(folder, {"day $1$": 25, "b/day 2": 15})
    (folder / "labels.txt").write_text("\n".join(lines))
    return folder, lines


@pytest.fixture
def lines(written, params):
    shutil.copytree(written[0], LABELS.parent)
    set_params(params, {f"profiles.smoke.hand.{key}": v for key, v in (FEW | OWN).items()})
    return list(written[1])


def changed(line, change):
    """A line of labels, with a function applied to its joints."""
    name, _, numbers = line.partition(".png ")
    joints = change(np.array(numbers.split(), float).reshape(-1, 3))
    return " ".join([f"{name}.png", *map(str, joints.flat)])


def check_that_saved_models_are_calibrated(results):
    model = disco.load_model(results.model_path("disco_gamma0.5"))
    ids, validation = read_split(load_task("hand").data / "validation.h5")
    samples = [model.sample(read_depth(LABELS.parent / name), 200, random_state=1) for name in ids]
    low, high = np.quantile(samples, [0.1, 0.9], axis=1)
    truth = validation["pose"].reshape(low.shape)
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.8, abs=0.1)


def test_own_frames_get_tables_an_audit_and_models_that_predict_what_was_scored(
    lines, run, disco_command, monkeypatch
):
    results, _ = run("hand", {})
    assert "is intact" in disco_command("audit", "--rescore")
    ids = results.examples("split_test").ids
    assert ids == [
        *(f"b/day 2/{n}.png" for n in (12, 13, 14)),
        *(f"day $1$/{n}.png" for n in range(20, 25)),
    ]
    for row in ("disco_gamma0.5", "disco_modern"):
        scored = results.shown(row).columns["pose_mejee"].reshape(len(ids), len(JOINTS), 3)
        model = disco.load_model(results.model_path(row))
        found = [model.predict(read_depth(LABELS.parent / name)) for name in ids]
        np.testing.assert_allclose(found, scored, atol=0.01)
    check_that_saved_models_are_calibrated(results)
    disco_command("predict", results.model_path(row), LABELS.parent / ids[-1])
    written = uvd_to_xyz(np.loadtxt("24-pose.txt").reshape(-1, 3), camera=CAMERA)
    np.testing.assert_allclose(written, scored[-1], atol=0.02)
    assert Image.open("24-pose-picture.png").format == "PNG"

    Path("truth.txt").write_text(lines[24])
    command = ["score", "24-pose.txt", "--truth", "truth.txt", "--json"]
    assert "--camera" in disco_command(*command, status=2)
    scores = json.loads(disco_command(*command, "--camera", ",".join(map(str, CAMERA))))
    assert scores["mejee"] == pytest.approx(results.shown(row).columns["mejee"][-1], abs=0.02)
    command = ["predict", results.model_path(row), LABELS.parent / ids[0], "--out", LABELS]
    assert "would be overwritten" in disco_command(*command, status=2)
    Image.fromarray(np.full((480, 640), 700, np.uint16)).save("other.png")
    assert "--camera" in disco_command(*command[:2], "other.png", status=2)
    disco_command(*command[:2], "other.png", "--camera", "588,587,320,240")

    disco_command("pack", "--with-data", "--out", "all.zip")
    packed = zipfile.ZipFile("all.zip").namelist()
    assert any("correlations" in name for name in packed)
    assert not [n for n in packed if any(w in n for w in ("gallery_", "samples_", "noise_draws"))]

    # Other test labels, and nothing else, so no trial is trained and no prediction moves.
    before = {row.name: results.shown(row.name).columns for row in results.sweep.rows}
    moved = [changed(s, lambda j: j[::-1] + 30) if s.startswith(tuple(ids)) else s for s in lines]
    LABELS.write_text("\n".join(moved))
    skip_figures(monkeypatch)
    results, trained = run("hand", {})
    assert trained == []
    assert "test labels that miss the hand" in (results.root / "tables/hand.md").read_text()
    for row, columns in before.items():
        now = results.shown(row).columns
        assert abs(now["truth"] - columns["truth"]).mean() > 30
        np.testing.assert_array_equal(now["pose_mejee"], columns["pose_mejee"])


def test_videos_are_cut_in_their_order_of_time_with_gaps(lines):
    LABELS.write_text("\n".join(sorted(lines, reverse=True)))
    data, videos = load_task("hand").settings.data, group_videos(read_labels(LABELS))

    def numbers(data, video):
        splits = cut_videos(data, videos).values()
        return [[int(f.path.stem) for f in frames if f.video == video] for frames in splits]

    assert numbers(data, "day $1$") == [[*range(13)], [15, 16, 17], [*range(20, 25)]]
    assert numbers(data.changed({"stretches.gap": 5}), "b/day 2") == [[*range(15)], [], []]
    held_out = data.changed({"test_videos": ["day 2"]})
    assert numbers(held_out, "b/day 2") == [[], [], [*range(15)]]
    assert numbers(held_out, "day $1$") == [[*range(20)], [22, 23, 24], []]


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\ufeff40\r\n" + "".join(f"./{line} \r\n" for line in lines),
        lambda lines: "\n".join(line.replace("/", "\\") for line in lines),
        lambda lines: (
            "file;u;v;z\n"
            + "\n".join(
                f'"{name}.png";' + numbers.replace(" ", ";").replace(".", ",")
                for name, _, numbers in (line.partition(".png ") for line in lines)
            )
        ),
        lambda lines: "\n".join(["# my.png frames", *lines[:3], "", "37", *lines[3:]]),
    ],
    ids=["cvar", "windows", "spreadsheet", "joined"],
)
def test_labels_as_people_save_them(lines, save):
    wanted = read_labels(LABELS)
    LABELS.write_bytes(save(lines).encode())
    for found, frame in zip(read_labels(LABELS), wanted, strict=True):
        assert (found.name, found.path) == (frame.name, frame.path)
        np.testing.assert_array_equal(found.joints, frame.joints)


def resave(change):
    """Changes a frame of the test split, which training would never open."""
    path = LABELS.parent / "day $1$/23.png"
    return lambda _: change(Image.open(path)).save(path)


def relabel(change):
    return lambda lines: LABELS.write_text("\n".join(change(lines)))


def doubled(line):
    return changed(line, lambda joints: joints * [2, 2, 1])


def setting(key, value):
    return lambda _: set_params(Path("params.yaml"), {f"profiles.smoke.hand.data.{key}": value})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _: (LABELS.parent / "day $1$/23.png").unlink(), "line 24: the frame"),
        (resave(lambda image: image.convert("L")), "23.png is an 8-bit image"),
        (resave(lambda image: image.convert("L").convert("RGB")), "of 8 bits a channel"),
        (resave(lambda image: image.crop((0, 20, 160, 100))), "23.png is 160 × 80, but"),
        (relabel(lambda s: [s[0].rpartition(" ")[0], *s[1:]]), "line 1: 20 numbers instead of 21"),
        (relabel(lambda s: [*s, s[3]]), "line 41: day $1$/3.png already has a label"),
        (relabel(lambda s: [line.partition(".png ")[2] for line in s]), "start with a .png"),
        (
            relabel(lambda s: [changed(line, lambda j: j * [2, 2, 1]) for line in s]),
            "miss the hand",
        ),
        (relabel(lambda s: [changed(line, lambda j: j * [1, 1, 0.1]) for line in s]), "miss the"),
        (
            relabel(lambda s: [changed(line, lambda j: j / [1, 1, 1e3]) for line in s]),
            "millimetres",
        ),
        (relabel(lambda s: [*s[:15], *map(doubled, s[15:18]), *s[18:]]), "miss the hand"),
        (resave(lambda image: image.point(lambda v: 0 * v)), "23.png shows nothing"),
        (setting("camera.fx", 3.6), "must be in pixels"),
        (setting("camera.cx", 320), "another resolution"),
        (setting("camera", None), "path needs its camera"),
        (setting("joints", ["a", "b"]), "has 2 names"),
        (setting("stretches.gap", 10), "the longest has 25 frame(s)"),
        (setting("test_videos", ["day 3"]), "no video day 3"),
    ],
    ids=range(18),
)
def test_a_mistake_gets_one_message_before_anything_is_trained(
    lines, disco_command, damage, message
):
    damage(lines)
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        (printed,) = disco_command("stage", "data", "hand", status=2).splitlines()
    assert message in printed
    assert not steps


def test_predictions_that_name_their_frames_are_matched_by_name(lines, disco_command):
    command = ["score", "mine.txt", "--truth", LABELS, "--json", "--camera", "147,147,80,50"]
    Path("mine.txt").write_text("\n".join(f"./{line}" for line in sorted(lines)))
    assert json.loads(disco_command(*command))["mejee"] == 0
    Path("mine.txt").write_text("\n".join(lines).replace("/7.png", "/77.png"))
    assert "no line for day $1$/7.png" in disco_command(*command, status=2)


def test_the_sources_hash_follows_the_frames_wherever_they_lie(lines):
    LABELS.parent.rename("elsewhere")
    LABELS.parent.mkdir()
    LABELS.write_text("\n".join(f"../elsewhere/{line}" for line in lines))
    (source,) = sources(load_task("hand").settings.data)
    before = hash_source(source)
    shutil.copy("elsewhere/day $1$/1.png", "elsewhere/day $1$/unlabelled.png")
    assert hash_source(source) == before
    shutil.copy("elsewhere/day $1$/1.png", "elsewhere/day $1$/2.png")
    assert hash_source(source) != before


def test_cvar_is_verified_also_in_its_archive(disco_data, tmp_path):
    with zipfile.ZipFile(tmp_path / cvar.ARCHIVE, "w") as zipped:
        for path in (disco_data / "cvar").rglob("*"):
            zipped.write(path, Path(cvar.ARCHIVE[:-4], path.relative_to(disco_data / "cvar")))
    with cvar.open_cvar(tmp_path) as files:
        assert (len(files.frames), len(files.visible), files.is_published) == (2166, 213, True)
    with zipfile.ZipFile(tmp_path / cvar.ARCHIVE, "a") as zipped:
        zipped.writestr(f"{cvar.ARCHIVE[:-4]}/CVAR/P3/999999_depth.png", b"")
    with pytest.raises(InputError, match="pinned files"), cvar.open_cvar(tmp_path):
        pass


def test_a_part_of_cvar_gets_error_bars_over_videos_and_a_table_of_hidden_joints(
    disco_data, run, disco_command
):
    for video in sorted((disco_data / "cvar/CVAR").glob("P*"))[:4]:
        (copy := Path("raw/cvar/CVAR", video.name)).mkdir(parents=True)
        marked = (video / "subset_files.txt").read_text().split()[:16]
        labels = (video / "joint.txt").read_text().splitlines()
        (copy / "joint.txt").write_text("\n".join(s for s in labels if s.startswith(tuple(marked))))
        for name in ("vis.txt", *(Path(name).name for name in marked)):
            shutil.copyfile(video / name, copy / name)
    changes = {"data.source": "cvar", "data.stretches.gap": 1, "task": None}
    results, _ = run("hand", FEW | changes)
    assert results.sweep.dataset.description.startswith("An altered copy of CVAR")
    assert "is intact" in disco_command("audit", "--rescore")
    hidden, visible = (results.examples(f"disco_modern_{kind}") for kind in ("hidden", "visible"))
    ids = {split: read_split(load_task("hand").data / f"{split}.h5")[0] for split in SPLITS}
    assert set() < set(hidden.ids) <= {*ids["validation"], *ids["test"]}

    model, name = disco.load_model(results.model_path("disco_modern")), hidden.ids[-1]
    lists = (Path("raw/cvar", name).parent / "vis.txt").read_text().splitlines()
    seen = [int(n) for line in lists if name in line for n in line.split()[1:]]
    samples = model.sample(read_depth(Path("raw/cvar", name)), 10, random_state=0)
    spreads = np.linalg.norm(samples[:, None] - samples, axis=-1).sum((0, 1)) / 90
    unseen = sorted(set(range(21)) - {0, 17, *seen})
    assert visible.columns["spread"][-1] == pytest.approx(spreads[seen].mean(), rel=1e-3)
    assert hidden.columns["spread"][-1] == pytest.approx(spreads[unseen].mean(), rel=1e-3)
    verdicts = {each.claim: each for each in results.summary.findings.verdicts}
    assert verdicts["occlusion"].verdict != "not run"
    assert verdicts["disco_gamma0.5.mejee"].finding.endswith("These are substitute data.")
