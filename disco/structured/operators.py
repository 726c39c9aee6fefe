"""Wraps functions as custom operators, for `torch.compile`, `torch.export` and tracing.

Those tools cannot follow a kernel or a check of values, and would unroll a loop for one length.
An operator runs the eager code, with its checks, on inputs of any size.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.problem import refuse_second_derivatives

P = ParamSpec("P")
T = TypeVar("T")
Function = Callable[[list[Tensor], str, int], list[Tensor]]
"""An operator's signature: its tensors, the name of the result that is wanted, and a count."""


def is_recording() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def as_tensor(given: Any) -> Tensor:
    """As `torch.as_tensor`, whose result tracing would take for a constant."""
    return given if isinstance(given, Tensor) else torch.as_tensor(given)


def never_recorded(function: Callable[P, T]) -> Callable[P, T]:
    """Makes `torch.compile` run a function eagerly, and refuses tracing and export.

    It is for message passing, since an operator cannot take a graph as an argument.
    """

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise InputError("message passing cannot be traced or exported, but a ChainCRF can")
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call


def operator(name: str, function: Function, empty_results: Function) -> Function:
    """Registers `function` as `disco::name`. Its backward pass runs it again, with autograd.

    Args:
        name: Exported programs refer to it, so it must not change.
        function: It must not be random.
        empty_results: Gives tensors with the shapes and types of the results.
    """

    @torch.library.custom_op(f"disco::{name}", mutates_args=())
    def forward(inputs: list[Tensor], what: str, count: int) -> list[Tensor]:
        with torch.no_grad():
            return [result.contiguous() for result in function(inputs, what, count)]

    @torch.library.custom_op(f"disco::{name}_backward", mutates_args=())
    def backward(
        inputs: list[Tensor], what: str, count: int, wanted: list[bool], grad_results: list[Tensor]
    ) -> list[Tensor]:
        # Inside an operator torch turns autograd off, and has no public way to turn it on.
        autograd = torch._C.DispatchKey.AutogradFunctionality
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.enable_grad():
            pairs = zip(inputs, wanted, strict=True)
            inputs = [tensor.detach().requires_grad_(needed) for tensor, needed in pairs]
            return _gradients(function(inputs, what, count), inputs, grad_results)

    @backward.register_fake
    def empty_gradients(
        inputs: list[Tensor], what: str, count: int, wanted: list[bool], grad_results: list[Tensor]
    ) -> list[Tensor]:
        pairs = zip(inputs, wanted, strict=True)
        return [tensor.new_empty(tensor.shape) for tensor, needed in pairs if needed]

    def remember(ctx: Any, inputs: tuple[list[Tensor], str, int], output: list[Tensor]) -> None:
        tensors, *ctx.options = inputs
        ctx.save_for_backward(*tensors)

    def differentiate(context: Any, grad_results: list[Tensor]) -> tuple[Any, ...]:
        refuse_second_derivatives(f"the operator disco::{name}")
        wanted = context.needs_input_grad[0]
        found = iter(backward(list(context.saved_tensors), *context.options, wanted, grad_results))
        return [next(found) if needed else None for needed in wanted], None, None

    forward.register_fake(empty_results)
    forward.register_autograd(differentiate, setup_context=remember)
    return forward


def _gradients(
    results: list[Tensor], inputs: list[Tensor], grad_results: list[Tensor]
) -> list[Tensor]:
    """Returns the gradients of the inputs that require one, each in memory of its own."""
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    used = [at for at, result in enumerate(results) if result.requires_grad]
    if not used:
        return [leaf.new_zeros(leaf.shape) for leaf in leaves]
    found = torch.autograd.grad(
        [results[at] for at in used],
        leaves,
        [grad_results[at] for at in used],
        materialize_grads=True,
    )
    return [gradient.clone(memory_format=torch.contiguous_format) for gradient in found]
