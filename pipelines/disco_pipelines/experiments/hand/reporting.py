"""What the hand experiment gives to its tables, its audit and the report."""

import io

import numpy as np

from disco.hands.camera import NYU, Camera, xyz_to_uvd
from disco_pipelines.api import Columns, Examples, Reporting
from disco_pipelines.experiments.hand import lines
from disco_pipelines.experiments.hand.claims import CLAIMS
from disco_pipelines.experiments.hand.figures import draw
from disco_pipelines.experiments.hand.grid import DISCO, MODERN
from disco_pipelines.experiments.hand.tables import tabulate

_FROM_JOINT_ERRORS = {
    "mejee": lambda errors: errors.mean(1),
    "majee": lambda errors: errors.max(1),
    "ff80": lambda errors: 100.0 * (errors.max(1) <= 80),
}


def recompute(columns: Columns) -> Columns:
    found = {}
    for metric in _FROM_JOINT_ERRORS.keys() & columns.keys():
        offsets = columns.get(f"pose_{metric}", columns.get("pose", np.nan)) - columns["truth"]
        errors = np.linalg.norm(offsets.reshape(len(offsets), -1, 3), axis=-1)
        found[metric] = _FROM_JOINT_ERRORS[metric](errors)
        if metric == "ff80":  # At the very limit, rounding decides.
            found[metric] = np.where(abs(errors.max(1) - 80) < 1e-4, columns[metric], found[metric])
    return dict(sorted(found.items()))


def export(examples: Examples) -> dict[str, str]:
    """Text as `disco score` reads it. MEU picks a pose for each metric, so each has its file."""
    texts, cameras = {}, examples.columns.get("camera")
    camera = NYU if cameras is None else Camera(*cameras[0])
    for name, poses in examples.columns.items():
        if name == "truth" or name.startswith("pose"):
            uvd = xyz_to_uvd(poses.astype(float).reshape(len(poses), -1, 3), camera=camera)
            np.savetxt(text := io.StringIO(), uvd.reshape(poses.shape), "%.6f")
            texts[f".{name}.txt"] = text.getvalue()
    return texts


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    export,
    published=(
        *(lines.TABLE_2, lines.TABLE_3),
        *(lines.TABLE_4_OTHERS, lines.TABLE_4_DISCO),
    ),
    claims=CLAIMS,
    departures=(
        "Inferred, since the paper does not say: 100 samples in testing, σ as a variance, and the "
        "labelled palm as the cube's centre. Only rows that are marked labelled_palm use that.",
        "Our own choices: 20 samples on validation, and all settings of the cGANs.",
        "With cgan.equal_steps, the fixed cGAN takes its convolutions from a DISCO Net of half the "
        "epochs, and then trains for the other half. The paper's takes the best DISCO Net's.",
        "The paper calls BASE converged once its validation loss changes by under 3%. A falling "
        "learning rate would meet that by itself, so we ask what twice the steps gain.",
        "Beyond the paper: the locator, the modern recipe and its Gaussian rival, the task loss, "
        "calibration and the adaptive search.",
    ),
    restricted=(
        "noise_draws",
        *(f"{stem}_{row}" for stem in ("gallery", "samples") for row in (DISCO, MODERN)),
    ),
)
