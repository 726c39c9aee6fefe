"""Prepares a stream of examples on all cores, in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores() -> int:
    """Those that this process may use, within any container's limit."""
    import joblib

    return joblib.cpu_count()


def on_all_cores(
    work: Callable[[list[Item]], Result], items: Iterable[Item], *, size: int
) -> Iterator[Result]:
    """`map_chunks` in threads, for work that releases Python's lock, as torch and Pillow do."""
    import torch  # Here, since the processes that crop hands load this file and need no torch.

    # A chunk for each core is faster than all cores on one chunk.
    cores, threads = count_cores(), torch.get_num_threads()
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from map_chunks(pool, work, items, size=size, ahead=2 * cores)
    finally:
        torch.set_num_threads(threads)


def map_chunks(
    pool: Executor,
    work: Callable[[list[Item]], Result],
    items: Iterable[Item],
    *,
    size: int,
    ahead: int,
) -> Iterator[Result]:
    """Like `pool.map` over chunks of `size` items, but reads only `ahead` chunks in advance."""
    remaining = iter(items)
    pending: deque[Future[Result]] = deque()
    while chunk := list(itertools.islice(remaining, size)):
        pending.append(pool.submit(work, chunk))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
