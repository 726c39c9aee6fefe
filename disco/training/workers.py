"""What the workers of a torch process group tell each other. Without one, there is one worker."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

T = TypeVar("T")


def in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_and_count() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if in_group() else (0, 1)


def on_first_worker(compute: Callable[[], T]) -> T:
    """Runs `compute` on the first worker only, and returns its result on all of them."""
    if not in_group():
        return compute()
    box: list[Any] = [compute() if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(box)
    return box[0]


def all_gather(value: T) -> list[T]:
    """Returns every worker's value, by rank."""
    if not in_group():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
