"""`disco score`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from disco.errors import InputError
from disco.files import blame
from disco_pipelines.cli.tables import numbers

_DISTANCES = {"prob_loss": "ProbLoss", "mejee": "MeJEE", "majee": "MaJEE"}


def score(
    predictions: Annotated[
        Path, Argument(help="Text with u v d for each joint a line, or a .npy of poses or samples.")
    ],
    truth: Annotated[Path, Option(help="The labels, in either form.")],
    xyz: Annotated[bool, Option("--xyz", help="The predictions are (x y z).")] = False,
    truth_xyz: Annotated[bool, Option("--truth-xyz", help="The labels are (x y z).")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, at full precision.")] = False,
    flip: Annotated[
        str | None,
        Option(
            metavar="AXES",
            help="The predictions' axes that point the other way, such as y. "
            "With none, they are scored as they are, however they look.",
        ),
    ] = None,
    camera: Annotated[
        str | None, Option(help="As fx,fy,cx,cy, for any number of joints. NYU's 14 need none.")
    ] = None,
) -> None:
    """Score anyone's hand pose predictions, by NYU's protocol."""
    from disco.hands.camera import NYU, as_camera
    from disco.hands.pose_files import check_convention, flipped, read_poses, read_predictions
    from disco.hands.skeleton import SCORED

    if flip and flip != "none" and not set(flip) <= set("xyz"):
        raise InputError(f"--flip takes some of the letters x, y and z, or none; not {flip!r}")
    lens = as_camera(numbers(camera, "--camera")) if camera else NYU
    labels = read_poses(truth, xyz=truth_xyz, camera=lens)
    if not (camera or (xyz and truth_xyz)) and labels.shape[-1] != 3 * len(SCORED):
        raise InputError(
            f"{truth} has {labels.shape[-1] // 3} joints, and NYU has {len(SCORED)}. For another "
            "data set, give its camera as --camera fx,fy,cx,cy"
        )
    if labels.ndim != 2:
        raise InputError(f"{truth} holds samples, but the truth is one pose a frame")
    poses = read_predictions(predictions, truth, labels, xyz=xyz, camera=lens)
    if flip != "none":
        poses = flipped(poses, flip or "")
        with blame(predictions):
            if check_convention(poses, labels, lens) > 100:  # No working method is that far off.
                print(
                    "Warning: the joints are over 100 mm off. Check the camera, the origin, the "
                    "axes, and the order of the joints and the frames.",
                    file=sys.stderr,
                )

    import torch

    from disco.error_bars import TOO_FEW
    from disco.hands.metrics import point_metrics, sample_metrics
    from disco.scoring import error_bar
    from disco_pipelines.records.tables import PAPERS_SEM

    predicted, labelled = torch.from_numpy(poses), torch.from_numpy(labels)
    if poses.ndim == 3 and poses.shape[1] > 1:
        values = sample_metrics(predicted, labelled)
    else:
        values = point_metrics(predicted.reshape(labels.shape), labelled)
    bars = {name: error_bar(x.numpy(), ordered=True) for name, x in values.items() if x.ndim == 1}
    if as_json:
        flat: dict[str, float | None] = {}
        for name, bar in bars.items():
            flat[name] = bar.mean
            if name in _DISTANCES:
                flat |= {f"{name}_sem": bar.sem, f"{name}_{PAPERS_SEM}": bar.independent_sem}
        print(json.dumps(flat))
        return
    print(f"{'Frames':<10}{len(labels):,}")
    for name, bar in bars.items():
        if name not in _DISTANCES:
            print(f"FF 80 mm  {bar.mean:.3f} %")
        elif bar.independent_sem is None:
            print(f"{_DISTANCES[name]:<10}{bar.mean:.3f} mm")
        else:
            error = "?" if bar.sem is None else f"{bar.sem:.3f}"
            papers = f"the paper's formula, over frames: ± {bar.independent_sem:.3f}"
            print(f"{_DISTANCES[name]:<10}{bar.mean:.3f} ± {error} mm  ({papers})")
    if any(bar.too_few for name, bar in bars.items() if name in _DISTANCES):
        print(f"± ?: {TOO_FEW}.")
