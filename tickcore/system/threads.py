"""Iterators whose work is done on other threads, in order and in bounded memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = min(len(os.sched_getaffinity(0)), 4)
"""NumPy and the native loops run without Python's lock. Beyond four, the threads mostly wait for it."""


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


def read_ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, or the same exception after them. A source that waits never blocks an exit."""
    ready: queue.Queue[tuple[T] | Exception | None] = queue.Queue(count)
    is_abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if is_abandoned.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (message := ready.get()) is not None:
            if isinstance(message, Exception):
                raise message
            yield message[0]
    finally:
        is_abandoned.set()
        with suppress(queue.Empty):
            ready.get_nowait()
