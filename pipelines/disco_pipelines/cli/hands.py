"""`disco predict` for a hand model: a depth frame."""

from functools import partial
from pathlib import Path

import numpy as np

from disco import file_kinds
from disco.errors import InputError
from disco.files import atomic, blame
from disco.hands import plots, read_depth, uvd_to_xyz
from disco.hands.camera import as_camera, with_camera
from disco.hands.pose_files import read_lines, read_poses, write_poses
from disco.hands.trained import PoseModel
from disco_pipelines.cli.fit import numbers
from disco_pipelines.cli.outputs import beside, check_output, say


def predict_hand(
    model: PoseModel,
    source: Path,
    out: Path,
    count: int | None,
    centre: str | None,
    intrinsics: str | None,
    seed: int,
) -> None:
    """Writes the frame's pose, or `count` samples, and a picture."""
    check_output(
        out, "a file of poses", source, test=partial(_has_poses, len(model.skeleton.names))
    )
    picture = beside(out, "-picture.png")
    check_output(picture, "a picture", source)
    given = as_camera(numbers(intrinsics, "--camera")) if intrinsics else None
    frame = read_depth(source)
    with blame(source):
        depth, camera = with_camera(frame, given, model.camera, model.frame_size)
        uvd = np.array(numbers(centre, "--centre")) if centre else model.locate(depth, camera)
    samples = model.sample(
        depth, count or model.decision_samples, centre_uvd=uvd, random_state=seed, camera=camera
    )
    shown = samples[: model.decision_samples]
    pose = model.decide(shown).ravel()
    write_poses(out, samples.reshape(1, count, -1) if count else pose[None], camera)
    sampled = plots.Sampled(
        model.crop(depth, uvd, camera),
        uvd_to_xyz(uvd, camera=camera),
        model.cube_mm,
        None,
        shown.reshape(len(shown), -1),
        camera,
        model.skeleton.edges,
    )
    figure = plots.plot_prediction(sampled, pose)
    figure.suptitle(f"Trained on {model.trained_on}", fontsize="small", wrap=True, parse_math=False)
    with atomic(picture) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
    say(f"The model was trained on {model.trained_on}.\nWrote {out} as (u v d), and {picture}", out)


def _has_poses(joints: int, path: Path, kind: str) -> bool:
    """A file that names its frames holds labels."""
    try:
        if kind == file_kinds.TEXT and any(line.image for line in read_lines(path)):
            return False
        readable = kind in (file_kinds.TEXT, file_kinds.ARRAY)
        return readable and read_poses(path, xyz=True, joints=joints).size > 0
    except InputError:
        return False
