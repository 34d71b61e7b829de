"""Spreads a query's blocks of rows over the cores. NumPy and the native loops run without Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = min(len(os.sched_getaffinity(0)), 4)
"""Beyond four, the threads mostly wait for the lock."""


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """The results in order, with few items in hand at once. Threads start only if there is enough to do."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or _THREADS == 1:
        yield from map(work, chain(first, items))
        return
    with ThreadPoolExecutor(_THREADS, "block") as threads:
        running: deque[Future[R]] = deque()
        for item in chain(first, items):
            running.append(threads.submit(copy_context().run, work, item))
            if len(running) > 2 * _THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
