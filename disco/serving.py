"""A saved model as MLflow's `python_function` flavour calls it: samples for a batch of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.hands.trained import PoseModel
from disco.keypoints.trained import KeypointModel
from disco.saved import load_model

MAX_SAMPLES_A_REQUEST = 10**6

_PLACES = {
    PoseModel: ("centre_uvd", 3, "three numbers for each frame"),
    KeypointModel: ("box", 4, "four numbers for each photograph"),
}
"""For the models of images, the argument that says where to look."""


@dataclass(frozen=True)
class Served:
    model: Any

    def predict(self, model_input: Any, params: Mapping[str, Any]) -> NDArray:
        """The model's signature gives `params` their defaults. A negative seed means none."""
        count, seed = params["n_samples"], params["seed"] if params["seed"] >= 0 else None
        if len(model_input) * count > MAX_SAMPLES_A_REQUEST:
            raise InputError(f"A request may ask for {MAX_SAMPLES_A_REQUEST:,} samples in all")
        if type(self.model) not in _PLACES:
            return self.model.sample(model_input, count, random_state=seed)
        key, size, needs = _PLACES[type(self.model)]
        places = np.ravel(params[key])
        if len(places) not in (0, size * len(model_input)):
            raise InputError(f"{key} needs {needs}")
        each: list[Any] = list(places.reshape(-1, size)) or [None] * len(model_input)
        generator = np.random.RandomState(seed)
        poses = [
            self.model.sample(image, count, random_state=generator, **{key: place})
            for image, place in zip(model_input, each, strict=True)
        ]
        return np.stack(poses)


def _load_pyfunc(path: str) -> Served:
    return Served(load_model(path))
