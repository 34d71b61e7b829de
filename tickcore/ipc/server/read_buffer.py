"""The bytes that a connection has read and not yet handled."""

from collections.abc import Callable

READ_BYTES = 1 << 20
_CARRY_BYTES = 1 << 16


class ReadBuffer:
    """Every connection of a server reads into one buffer, so an idle one costs nothing.

    Messages are handled where they land. The unfinished one at the end is kept, and put back in front of the
    next read. Only a message too long for that is gathered in memory of its own, which grows as it arrives.
    """

    def __init__(self, shared: memoryview, handle: Callable[[memoryview], int]) -> None:
        """`handle` takes all the unhandled bytes and says how many it used."""
        self._shared = shared
        self._handle = handle
        self._kept = bytearray()
        self._at = 0
        self._carried = 0

    def __len__(self) -> int:
        return len(self._kept) - self._at

    def space(self) -> memoryview:
        """Where the next read goes. `arrived` must follow before any other connection reads."""
        self._carried = len(self) if len(self) <= _CARRY_BYTES else 0
        if not self._carried:
            return self._shared
        self._shared[: self._carried] = self._kept[self._at :]
        return self._shared[self._carried :]

    def arrived(self, count: int) -> None:
        data = self._shared[: self._carried + count]
        if self._carried == len(self):
            self._kept, self._at = bytearray(data[self._handle(data) :]), 0
            return
        self._compact()
        self._kept += data
        self.retry()

    def retry(self) -> None:
        """Offer the kept bytes again."""
        if len(self):
            self._at += self._handle(memoryview(self._kept)[self._at :])
            if self._at > len(self):
                self._compact()

    def clear(self) -> None:
        self._kept, self._at = bytearray(), 0

    def _compact(self) -> None:
        # A new array, because a handler's traceback may still hold a view of the old one.
        if self._at:
            self._kept, self._at = self._kept[self._at :], 0
