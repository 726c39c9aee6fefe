"""`disco predict` for a hand model: a depth frame."""

from functools import partial
from pathlib import Path

import numpy as np

from disco.files import atomic, blame, is_stream
from disco.hands import plots, read_depth, uvd_to_xyz
from disco.hands.camera import as_camera, check_frame
from disco.hands.pose_files import write_poses
from disco.hands.trained import PoseModel
from disco_pipelines.cli.outputs import beside, check_output, picture_notes, say
from disco_pipelines.cli.tables import numbers
from disco_pipelines.records.documents import hash_file

_POSES = "SHA-256 of the poses"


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
    picture = beside(out, "-picture.png")
    check_output(out, "an earlier prediction", source, test=partial(_is_predicted, picture))
    check_output(picture, "a plot", source)
    given = as_camera(numbers(intrinsics, "--camera")) if intrinsics else None
    frame = read_depth(source)
    with blame(source):
        depth, camera = check_frame(frame, given, model.camera, model.frame_size)
        uvd = np.array(numbers(centre, "--centre")) if centre else model.locate(depth, camera)
    samples = model.sample(
        depth, count or model.decision_samples, centre_uvd=uvd, random_state=seed, camera=camera
    )
    shown = samples[: model.decision_samples]
    pose = model.predict(depth, centre_uvd=uvd, random_state=seed, camera=camera).ravel()
    write_poses(out, samples.reshape(1, count, -1) if count else pose[None], camera)
    sampled = plots.SampledFrame(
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
    notes = {} if is_stream(out) else {_POSES: hash_file(out)}
    with atomic(picture) as scratch:
        figure.savefig(scratch, format="png", dpi=130, metadata=notes)
    say(f"The model was trained on {model.trained_on}.\nWrote {out} as (u v d), and {picture}", out)


def _is_predicted(picture: Path, out: Path, _: str) -> bool:
    """Returns whether `out` is an earlier prediction, whose hash is in the picture beside it.

    Its content cannot tell, since labels look just like predictions.
    """
    return picture.is_file() and picture_notes(picture).get(_POSES) == hash_file(out)
