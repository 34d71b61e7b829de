"""Keeps two cores busy on work that must happen in order."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

T = TypeVar("T")


def overlap(items: Iterator[T], use: Callable[[T], object]) -> None:
    """Use each item, in order and one at a time, while the next is being made.

    Two threads each make an item and use it, so it stays in one core's cache and at most two exist.
    Neither can overtake the other, because it leaves the making only once it holds the using.
    """
    making, using, stopped = threading.Lock(), threading.Lock(), threading.Event()

    def carry_one() -> None:
        with ExitStack() as turn:
            with making:
                if stopped.is_set() or (item := next(items, None)) is None:
                    stopped.set()
                    return
                turn.enter_context(using)
            use(item)

    def carry() -> None:
        try:
            while not stopped.is_set():
                carry_one()
        finally:
            stopped.set()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(carry)
        carry()
        other.result()
