"""Prepares a stream of examples on all cores, in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_all_cores(
    work: Callable[[list[Item]], Result], items: Iterable[Item], *, size: int
) -> Iterator[Result]:
    """Maps `work` over chunks of `size` items, in order, and reads only a few chunks ahead.

    It uses threads, and so suits work that releases Python's lock, as torch and Pillow do.
    """
    import joblib  # Here, so that the library imports with torch alone.

    cores, threads, remaining = joblib.cpu_count(), torch.get_num_threads(), iter(items)
    pending: deque[Future[Result]] = deque()
    try:
        # A chunk for each core is faster than all cores on one chunk.
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            while chunk := list(itertools.islice(remaining, size)):
                pending.append(pool.submit(work, chunk))
                if len(pending) > 2 * cores:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(threads)
