"""The part of a log that is in memory."""

import sys

import numpy as np

from tickcore.log.read.sources import Expanded

READ_BYTES = 1 << 19
"""Small enough to be still in the processor's cache when it is decoded."""

_SLACK_BYTES = 4096


class ReadWindow:
    """Offsets are the log's. Nothing before `start` is asked for again, nor anything past `limit` given."""

    def __init__(self, stream: Expanded) -> None:
        self.start = 0
        self.limit = sys.maxsize
        self._stream = stream
        self._buffer = memoryview(b"")
        self._base = self._filled = 0
        self._exhausted = False

    def jump(self, offset: int) -> None:
        if offset > self._filled:
            self._stream.seek(offset)
            self._base = self._filled = offset
        self.start = offset

    def view(self, start: int, size: int) -> memoryview:
        """Up to `size` bytes: fewer only at the end. They last until the next call."""
        end = min(start + size, self.limit)
        while end > self._filled and not self._exhausted:
            self._read(end)
        return self._buffer[start - self._base : max(start, min(end, self._filled)) - self._base]

    def ends_at(self, offset: int) -> bool:
        return not self.view(offset, 1)

    def _read(self, end: int) -> None:
        if self._filled - self._base == len(self._buffer):
            self._make_room(end)
        count = self._stream.read_into(self._buffer[self._filled - self._base :])
        self._filled += count
        self._exhausted = not count

    def _make_room(self, end: int) -> None:
        held = self._buffer[self.start - self._base : self._filled - self._base]
        # Growing by what is held, never by what is asked, keeps a false length from taking memory.
        wanted = min(end - self.start, 4 * len(held))
        size = max(wanted + wanted // 8 * (wanted > READ_BYTES), READ_BYTES) + _SLACK_BYTES
        if not size <= len(self._buffer) <= 8 * size:
            self._buffer = np.empty(size, np.uint8).data
        self._buffer[: len(held)] = held
        self._base = self.start
