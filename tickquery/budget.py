"""What one query may use, and how it is stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tickcore.errors import LimitError
from tickcore.q.values import Dictionary, Nested, Symbols, Table, Value, Vector
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickquery.memory import CLAIMS

MAX_TEXT_BYTES = 1 << 20
MAX_DEPTH = 100
_WORKING_FACTOR = 4
_ITEM_BYTES = 100
"""What Python spends on one item of a general list."""


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 60.0
    max_result_bytes: int = 1 << 30
    guards_memory: bool = False
    """For a server, which must outlive any query. A notebook may use all that there is."""


class Budget:
    """One query's limits. Its time runs from now, and is checked between operations and blocks of rows."""

    def __init__(self, limits: Limits | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        self.limits = limits or Limits()
        self.clock = clock
        self._deadline_s = clock.monotonic_s() + self.limits.timeout_s
        self._is_cancelled = False
        self._interrupt: Callable[[], object] | None = None

    @property
    def remaining_s(self) -> float:
        return self._deadline_s - self.clock.monotonic_s()

    def cancel(self) -> None:
        """Stop the query at its next check. Any thread may call this."""
        self._is_cancelled = True
        if interrupt := self._interrupt:
            interrupt()

    @contextmanager
    def waiting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Round a wait for another process, which `cancel` ends by calling `interrupt`."""
        self._interrupt = interrupt
        try:
            self.check()
            yield
        finally:
            self._interrupt = None

    def check(self) -> None:
        if self._is_cancelled:
            raise LimitError("stop: the query was cancelled")
        if self.remaining_s <= 0:
            raise LimitError(
                f"stop: the query ran past its limit of {self.limits.timeout_s:g} s. "
                "Narrow it by date and sym, or raise the limit."
            )

    def check_result(self, size_bytes: int) -> None:
        _check_size("the result is", size_bytes, self.limits.max_result_bytes)

    def check_working(self, size_bytes: int) -> None:
        """Called before rows are gathered or made on the way to a result."""
        _check_size("the rows to work on are", size_bytes, _WORKING_FACTOR * self.limits.max_result_bytes)
        if self.limits.guards_memory:
            CLAIMS.claim(self, size_bytes)

    def check_items(self, item_count: int) -> None:
        self.check_working(item_count * _ITEM_BYTES)


BUDGET: ContextVar[Budget] = ContextVar("budget")
"""The budget of the query that this thread is running."""


def _check_size(what: str, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise LimitError(
            f"limit: {what} over {limit_bytes / 2**20:g} MB. "
            "Ask for fewer rows or columns, or raise the limit."
        )


def size_bytes(value: Value) -> int:
    """About what a value takes in memory or on the wire."""
    match value:
        case Vector():
            return value.data.nbytes
        case Symbols():
            return 8 * len(value)
        case Nested():
            return value.offsets.nbytes + size_bytes(value.items)
        case Table():
            return sum(map(size_bytes, value.columns.values()))
        case Dictionary():
            return size_bytes(value.keys) + size_bytes(value.values)
        case list():
            return _ITEM_BYTES * len(value) + sum(map(size_bytes, value))
    return 8
