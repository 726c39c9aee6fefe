"""A saved model as MLflow's `python_function` flavour calls it: samples for a batch of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.generative.trained import TrainedModel
from disco.loading import load_model
from disco.migrations import upgrade_hand_description

MAX_SAMPLES_A_REQUEST = 10**6

PLACES = {
    "hand": ("centre_uvd", 3, "three numbers for each frame"),
    "keypoints": ("box", 4, "four numbers for each photograph"),
}
"""For each kind of model of images, the argument that says where to look, and its size."""

ArrayType = tuple[str, tuple[int, ...]]
"""A dtype and a shape, with −1 for an axis of any length."""


def signature(about: Mapping[str, Any]) -> tuple[ArrayType | list[str], ArrayType]:
    """What a saved model takes, as an array or as named columns, and the array that it returns."""
    if about["kind"] == "hand":
        joints = len(upgrade_hand_description(about)["skeleton"]["names"])
        return ("float32", (-1, -1, -1)), ("float32", (-1, -1, joints, 3))
    if about["kind"] == "keypoints":
        return ("uint8", (-1, -1, -1, 3)), ("float32", (-1, -1, len(about["skeleton"]["names"]), 2))
    dtype = "object" if about.get("classes") else "float64"
    return about["columns"]["inputs"], (dtype, (-1, -1, len(about["targets"])))


@dataclass(frozen=True)
class Served:
    model: TrainedModel

    def predict(self, model_input: Any, params: Mapping[str, Any]) -> NDArray:
        """Draws samples. MLflow fills `params` from the signature; a negative seed means none."""
        count, seed = params["n_samples"], params["seed"] if params["seed"] >= 0 else None
        if len(model_input) * count > MAX_SAMPLES_A_REQUEST:
            raise InputError(f"A request may ask for {MAX_SAMPLES_A_REQUEST:,} samples in all")
        if self.model.kind not in PLACES:
            return self.model.sample(model_input, count, random_state=seed)
        key, size, needs = PLACES[self.model.kind]
        places = np.ravel(params[key])
        if len(places) not in (0, size * len(model_input)):
            raise InputError(f"{key} needs {needs}")
        per_image: list[Any] = list(places.reshape(-1, size)) or [None] * len(model_input)
        generator = np.random.RandomState(seed)
        poses = [
            self.model.sample(image, count, random_state=generator, **{key: place})
            for image, place in zip(model_input, per_image, strict=True)
        ]
        return np.stack(poses)


def _load_pyfunc(path: str) -> Served:
    return Served(load_model(path))
