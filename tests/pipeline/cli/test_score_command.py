import json
import re

import numpy as np
import pytest

from disco.hands import pose_files, uvd_to_xyz

TRUTH = np.random.default_rng(0).uniform([100, 100, 700], [500, 400, 900], (3, 14, 3)).round(3)
TRUTH[..., :2] = 320.0, 240.0  # On the optical axis, an error in depth is the whole error.
PREDICTED = TRUTH.copy()
PREDICTED[:, 0, 2] += [14, 28, 84]
EXPECTED = {
    "mejee": 3,
    "mejee_sem": (7 / 3) ** 0.5,
    "mejee_paper_sem_over_frames": (7 / 3) ** 0.5,
    "majee": 42,
    "majee_paper_sem_over_frames": 14 * (7 / 3) ** 0.5,
    "majee_sem": 14 * (7 / 3) ** 0.5,
    "ff80": 200 / 3,
}


def as_text(poses, separator=" "):
    return "".join(separator.join(f"{x:.3f}" for x in pose.flat) + "\n" for pose in poses)


@pytest.fixture
def score(tmp_path, disco_command):
    def run(content, *options, status=0):
        (tmp_path / "truth.txt").write_text(as_text(TRUTH))
        if isinstance(content, str):
            (path := tmp_path / "mine.txt").write_bytes(content.encode())
        else:
            np.save(path := tmp_path / "mine.npy", content)
        arguments = ["score", path, "--truth", tmp_path / "truth.txt", *options]
        return disco_command(*arguments, status=status)

    return run


@pytest.mark.parametrize(
    "content",
    [
        as_text(PREDICTED),
        as_text(PREDICTED, ","),
        as_text(PREDICTED, ", "),
        as_text(PREDICTED, "\t").replace("\n", "\t\r\n\r\n"),
        "\ufeff" + as_text(PREDICTED, ";").replace(".", ","),
        "# my method\n" + ",".join(f"joint{n}" for n in range(42)) + "\n" + as_text(PREDICTED, ","),
        ",".join(map(str, range(42))) + "\n" + as_text(PREDICTED, ","),
        PREDICTED,
        PREDICTED.reshape(3, 1, 42),
    ],
    ids=range(9),
)
def test_each_form_of_a_file_gives_the_same_scores(score, content):
    assert json.loads(score(content, "--json")) == pytest.approx(EXPECTED)


def test_the_printed_form(score):
    assert score(as_text(uvd_to_xyz(PREDICTED)), "--xyz").splitlines() == [
        "Frames    3",
        "MeJEE     3.000 ± 1.528 mm  (the paper's formula, over frames: ± 1.528)",
        "MaJEE     42.000 ± 21.385 mm  (the paper's formula, over frames: ± 21.385)",
        "FF 80 mm  66.667 %",
    ]


def test_samples_get_a_prob_loss(score):
    found = json.loads(score(np.stack([PREDICTED, PREDICTED, TRUTH], axis=1), "--json"))
    assert found["prob_loss"] == pytest.approx(42 * (2 / 3 - 0.5 * 2 / 3))
    assert found["mejee"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (as_text(PREDICTED[:2]), "mine.txt has 2 frames, but"),
        ("#DIV/0! " + as_text(PREDICTED), "line 1: '#DIV/0!' is not a number"),
        (as_text(PREDICTED)[:-20], "line 3: 40 numbers instead of 42"),
        (as_text(PREDICTED).replace("320.000", "nan", 1), "line 1: 'nan' is not a number"),
        (as_text(PREDICTED / 1000), "depth in millimetres"),
        (as_text(PREDICTED - [400, 0, 0]), "--xyz"),
        ("", "no line of numbers"),
        (PREDICTED[:, :13], "has shape (3, 13, 3)"),
        (PREDICTED * np.inf, "frame 1 has a value that is not finite"),
        (np.array([{}]), "cannot be read as an array"),
    ],
    ids=[
        "short",
        "sheet",
        "cut",
        "nan",
        "metres",
        "xyz",
        "empty",
        "13 joints",
        "infinite",
        "pickle",
    ],
)
def test_a_mistake_is_one_line(score, content, problem):
    (message,) = score(content, status=2).splitlines()
    assert problem in message


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda uvd: uvd_to_xyz(uvd) * (1, -1, 1), ["--xyz"], "y points the other way.*--flip y"),
        (lambda uvd: uvd_to_xyz(uvd) * (1, -1, -1), ["--xyz"], "--flip yz"),
        (lambda uvd: uvd, ["--xyz"], "they are \\(u, v, d\\). Leave out --xyz"),
        (lambda uvd: uvd[..., [1, 0, 2]], [], "\\(v, u, d\\)"),
        (lambda uvd: uvd / (2, 2, 1), [], "320 × 240"),
        (lambda uvd: uvd[:, ::-1], [], "in the order \\[13, 12, 11"),
    ],
    ids=range(6),
)
def test_another_convention_is_refused_with_its_cause(
    tmp_path, disco_command, change, options, cause
):
    truth = np.random.default_rng(1).uniform([200, 60, 700], [400, 220, 900], (20, 14, 3))
    np.save(tmp_path / "truth.npy", truth)
    np.save(tmp_path / "mine.npy", change(truth))
    command = [
        "score",
        tmp_path / "mine.npy",
        "--truth",
        tmp_path / "truth.npy",
        "--json",
        *options,
    ]
    message = disco_command(*command, status=2)
    assert re.search(cause, message)
    assert json.loads(disco_command(*command, "--flip", "none"))["mejee"] > 50
    for axes in re.findall("--flip ([xyz]+)", message):
        assert json.loads(disco_command(*command, "--flip", axes))["mejee"] == pytest.approx(0)


def test_text_past_the_limit_is_refused(score, monkeypatch):
    monkeypatch.setattr(pose_files, "MAX_TEXT_BYTES", 10)
    assert "save it as a .npy array" in score(as_text(PREDICTED), status=2)


def test_a_published_method_scores_as_in_the_paper(disco_data, disco_command):
    folder = disco_data / "nyu-published"
    labels = folder / "nyu_test_groundtruth_label.txt"
    printed = disco_command("score", folder / "ICCV15_NYU_Feedback.txt", "--truth", labels)
    mean, worst, share = printed.splitlines()[1:]
    assert float(re.fullmatch(r"MeJEE +15.973 ± (\S+) mm .*frames: ± 0.096\)", mean)[1]) > 0.5
    assert re.fullmatch(r"MaJEE +36.098 ± .*frames: ± 0.208\)", worst)
    assert share == "FF 80 mm  97.334 %"


def test_frames_that_only_drift_are_too_few(tmp_path, disco_command):
    truth = TRUTH[:1].repeat(100, 0)
    np.save(tmp_path / "truth.npy", truth)
    np.save(tmp_path / "mine.npy", truth + np.linspace(0, 9, 100)[:, None, None] * [0, 0, 1])
    printed = disco_command("score", tmp_path / "mine.npy", "--truth", tmp_path / "truth.npy")
    assert "4.500 ± ? mm" in printed
    assert printed.endswith("too few independent blocks for an error bar.\n")
