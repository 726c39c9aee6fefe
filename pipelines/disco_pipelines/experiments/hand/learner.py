"""What all hand trials share: which cube they see, and a network whose size the data decide."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from disco.generative.disconet import DiscoNet
from disco.hands.cube import Centre
from disco.hands.skeleton import NYU_SKELETON
from disco.training.batches import Data
from disco_pipelines.api import Batch, Checkpoints, Descent, History, Noise

Array = TypeVar("Array")

_LOCATED = "located_"


class CubeTrial(Descent):
    """A trial on cubes of `image_size` pixels a side, around the `centre` of its choice."""

    image_size: int
    centre: Centre = "label_free"

    def cubes(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The arrays with its own cube as `depth` and `centre`, if the data have two cubes."""
        own = {name: values for name, values in arrays.items() if not name.startswith(_LOCATED)}
        if self.centre == "label_free":
            own |= {name: arrays[_LOCATED + name] for name in own if _LOCATED + name in arrays}
        return own

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"joints": torch.tensor(len(NYU_SKELETON.names))} | weights

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        model.create(data["pose"].shape[1] // 3)
        return super().train(model, self.cubes(data), checkpoints, after_epoch)


class Learner(nn.Module):
    """A hand trial's model. Its layers are made once data or weights give the number of joints."""

    network: DiscoNet
    joints: Tensor

    def __init__(self, trial: CubeTrial) -> None:
        super().__init__()
        self.trial: Any = trial
        self.register_buffer("joints", torch.tensor(0))

    def create(self, joints: int) -> None:
        if not self.joints:
            self._add_layers(joints)
            self.to(self.joints.fill_(joints).device)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        self.create(int(state_dict["joints"]))
        return super().load_state_dict(state_dict, *args, **options)

    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """Poses (B, num_samples, 3 J) in camera coordinates."""
        return self._sample(self.trial.cubes(batch), num_samples, noise)

    @abstractmethod
    def _add_layers(self, joints: int) -> None: ...

    @abstractmethod
    def _sample(self, batch: Batch, num_samples: int, noise: Noise) -> Tensor: ...


def crops(batch: Batch) -> Tensor:
    return batch["depth"][:, None].float()


def noise_of(batch: Batch, noise: Noise) -> Noise:
    """The noise for scoring. It follows a frame's content, so a saved model draws the same."""
    return Noise(batch["key"], 0) if "key" in batch else noise
