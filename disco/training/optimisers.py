"""torch's SGD and Adam, without the import of its compiler.

torch's own classes import `torch._dynamo`, which takes about as long as importing torch. These take
the same steps through its functional forms, and keep the same state, so checkpoints suit both.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

Group = dict[str, Any]


class _Functional(torch.optim.Optimizer, ABC):
    """Replaces the methods that training calls and that would import the compiler."""

    def add_param_group(self, param_group: Group) -> None:
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            used = [parameter for parameter in group["params"] if parameter.grad is not None]
            self._update(group, used, [parameter.grad for parameter in used])

    @abstractmethod
    def _update(self, group: Group, parameters: list[Tensor], gradients: list[Tensor]) -> None: ...


class SGD(_Functional):
    """SGD with momentum. Each group gives its `params`, `lr` and `weight_decay`."""

    def __init__(self, groups: list[Group], momentum: float) -> None:
        super().__init__(groups, {"momentum": momentum})

    def _update(self, group: Group, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        velocities = [self.state[parameter].get("momentum_buffer") for parameter in parameters]
        sgd(
            parameters,
            gradients,
            velocities,
            has_sparse_grad=any(gradient.is_sparse for gradient in gradients),
            lr=group["lr"],
            momentum=group["momentum"],
            weight_decay=group["weight_decay"],
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        for parameter, velocity in zip(parameters, velocities, strict=True):
            self.state[parameter]["momentum_buffer"] = velocity


class Adam(_Functional):
    """Fused Adam, or AdamW if `decoupled`. Each group also gives its `eps`."""

    def __init__(self, groups: list[Group], momentum: float, *, decoupled: bool) -> None:
        super().__init__(groups, {"betas": (momentum, 0.999), "fused": True})
        self._decoupled = decoupled

    def _update(self, group: Group, parameters: list[Tensor], gradients: list[Tensor]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        adam(
            parameters,
            gradients,
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=group["fused"],
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            decoupled_weight_decay=self._decoupled,
            amsgrad=False,
            maximize=False,
        )
