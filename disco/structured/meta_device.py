"""Gives a layer its initial values even if it is built on the meta device.

Loaders give such a layer memory with `torch.empty_like`, and then fill in what their file has. A
layer on top of a pre-trained network is not in that file, and Hugging Face's `from_pretrained`
initialises only the layers that it knows. So `empty_like` itself fills these tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn


class Initialised(nn.Module):
    """A module that remembers its own tensors' initial values, which are given on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._initial: dict[str, Tensor] = {}

    def reset_parameters(self) -> None:
        """Restores the initial values."""
        with torch.no_grad():
            for name, values in self._initial.items():
                getattr(self, name).copy_(values)

    def _new_parameter(self, name: str, values: Tensor) -> None:
        self._initial[name] = values
        placed = _on_default_device(values)
        if placed.is_meta:
            self.register_parameter(name, _DeferredParameter(placed).starting_as(values))
        else:
            self.register_parameter(name, nn.Parameter(placed))

    def _new_buffer(self, name: str, values: Tensor) -> None:
        self._initial[name] = values
        placed = _on_default_device(values)
        if placed.is_meta:
            placed = _Deferred(placed).starting_as(values)
        self.register_buffer(name, placed)


def zeros(*shape: int) -> Tensor:
    """Returns initial values of zero, which take no memory."""
    return torch.zeros((), device="cpu").expand(shape)


def _on_default_device(values: Tensor) -> Tensor:
    return torch.empty(values.shape, dtype=values.dtype).copy_(values)


class _Deferred(Tensor):
    """A tensor on the meta device that knows its initial values."""

    _first: Tensor

    def starting_as(self, values: Tensor) -> Self:
        self._first = values
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = type(self)(self.detach()).starting_as(self._first)
        copy.requires_grad_(self.requires_grad)
        return copy

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = nn.Parameter.__torch_function__(function, types, tuple(args), kwargs or {})
        if function is torch.empty_like:
            result.copy_(args[0]._first)
        return result


class _DeferredParameter(_Deferred, nn.Parameter):
    pass
