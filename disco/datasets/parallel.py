"""Prepares a stream of examples on all cores, in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
