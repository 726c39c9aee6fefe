"""A saved model as MLflow's `python_function` flavour calls it: samples for a batch of inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.hands.trained import PoseModel
from disco.saved import load_model

MAX_SAMPLES_A_REQUEST = 10**6


@dataclass(frozen=True)
class Served:
    model: Any

    def predict(self, model_input: Any, params: Mapping[str, Any]) -> NDArray:
        """The model's signature gives `params` their defaults. A negative seed means none."""
        count, seed = params["n_samples"], params["seed"] if params["seed"] >= 0 else None
        if len(model_input) * count > MAX_SAMPLES_A_REQUEST:
            raise InputError(f"A request may ask for {MAX_SAMPLES_A_REQUEST:,} samples in all")
        if not isinstance(self.model, PoseModel):
            return self.model.sample(model_input, count, random_state=seed)
        centres = np.ravel(params["centre_uvd"])
        if len(centres) not in (0, 3 * len(model_input)):
            raise InputError("centre_uvd needs three numbers for each frame")
        each: list[Any] = list(centres.reshape(-1, 3)) or [None] * len(model_input)
        generator = np.random.RandomState(seed)
        poses = [
            self.model.sample(depth, count, centre_uvd=centre, random_state=generator)
            for depth, centre in zip(model_input, each, strict=True)
        ]
        return np.stack(poses)


def _load_pyfunc(path: str) -> Served:
    return Served(load_model(path))
