"""What the audit recomputes. Neither paper has this experiment, so it judges no claim."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from disco_pipelines.api import Reporting
from disco_pipelines.experiments.pose.extras import GALLERY
from disco_pipelines.experiments.pose.figures import draw
from disco_pipelines.experiments.pose.tables import tabulate


def recompute(columns: Mapping[str, NDArray]) -> dict[str, NDArray]:
    if "interval" not in columns:
        return {}
    truth, observed = columns["truth"], columns["observed"]
    errors = np.linalg.norm(columns["mean"] - truth, axis=-1)
    low, high = columns["interval"].swapaxes(0, 1)
    of_joints = {
        "joint_error": errors,
        "pck": 100 * (errors <= 0.1),
        "coverage80": 100 * np.mean((low <= truth) & (truth <= high), axis=-1),
    }
    means = {name: np.mean(values, axis=1, where=observed) for name, values in of_joints.items()}
    return means | {f"weight_{name}": observed.sum(1) for name in of_joints}


REPORTING = Reporting(tabulate, draw, recompute, restricted=(GALLERY, "samples"))
