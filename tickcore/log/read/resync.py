"""Deciding where damage begins and ends.

Reading may resume at a record that does not fit the schema, which is then rejected, not lost as damage.
"""

import re
import sys

from tickcore.log.decode._scan import LOOKAHEAD, Scanner, begins_with_call
from tickcore.log.read.holes import SECTOR_BYTES
from tickcore.log.read.read_window import ReadWindow
from tickcore.log.records import MAX_RECORD_BYTES
from tickcore.q import _wire

FIRST_REACH_BYTES = 4096
_FILL = bytes(16)
_HEAD_BYTES = 6
_CALL_HEAD = re.compile(rb"(?=\0\0[\1-\t]\0\0\0[\xf5\n])")
_TEXT_HEAD = re.compile(rb"[\4\n]\0(?!\0\0)(?=(...)\0)", re.DOTALL)
"""A byte or char vector of under 16 MiB. The two zeros ruled out are those of a count of 4 or 10."""
_CONVINCING_RUN = 16


class Stretch:
    """Bytes that are being searched for a record, and how far the strings that begin in them claim to go."""

    def __init__(self, window: ReadWindow, end: int = sys.maxsize) -> None:
        """No string goes past `end`."""
        self._window = window
        self._end = end
        self._start = self._searched_to = window.start
        self._text_end = 0
        self._is_sound = True

    def text_end(self, before: int) -> int:
        """`before` never goes back."""
        start = max(self._searched_to - _HEAD_BYTES, self._window.start)
        for head in _TEXT_HEAD.finditer(self._window.view(start, before - start)):
            end = start + head.start() + _HEAD_BYTES + int.from_bytes(head[1], "little")
            if self._text_end < end <= self._end:
                self._text_end = end
        self._searched_to = before
        return self._text_end

    def is_sound(self, before: int, scanner: Scanner) -> bool:
        """Whether the bytes so far are the unharmed beginning of one update."""
        self._is_sound &= self._start == self._window.start
        if self._is_sound:
            data = self._window.view(self._start, before - self._start)
            self._is_sound = bool(scanner.table_name(data)) and _wire.value_end(data, 0) == _wire.ENDS_EARLY
        return self._is_sound


class Resync:
    def __init__(self, window: ReadWindow, scanner: Scanner) -> None:
        self._window = window
        self._scanner = scanner
        self._spent_bytes = 0

    def value_end(self, start: int) -> int | None:
        """Where the value at `start` ends, or None if it is cut off, malformed or too large.

        A false length can send this a long way, and a file can be full of them. So how far it looks comes
        out of an allowance that grows with the offset, which keeps the total work linear.
        """
        allowance = 4 * MAX_RECORD_BYTES + 16 * start - self._spent_bytes
        limit = max(min(allowance // 2, MAX_RECORD_BYTES), FIRST_REACH_BYTES)
        reach = FIRST_REACH_BYTES
        while True:
            data = self._window.view(start, reach)
            end = _wire.value_end(data, 0)
            if end != _wire.ENDS_EARLY or len(data) < reach or reach == limit:
                self._spent_bytes += len(data) if reach > FIRST_REACH_BYTES else 0
                return start + end if end >= 0 else None
            reach = min(4 * reach, limit)

    def find_update(self, start: int, before: int) -> int | None:
        """The first offset in this range at which an update call appears to start."""
        found = self._scanner.find_update(
            self._window.view(start, before - start + LOOKAHEAD), before - start
        )
        return start + found if found >= 0 else None

    def resumes_at(self, start: int, skipped: Stretch) -> bool:
        """Whether a whole record is here, followed by what follows real records."""
        end = self.value_end(start)
        return end is not None and self._is_boundary(end) and not self._is_quoted(start, skipped)

    def _is_quoted(self, start: int, skipped: Stretch) -> bool:
        """A string may hold records, and so may the place where the rest of a torn string should be.

        They are taken for text unless they run on past the string's end, or are many, or are two or more
        and end the log. If they fill the string exactly, harm before it is the likelier cause.
        """
        text_end, at, count = skipped.text_end(start), start, 0
        while at < text_end and count < _CONVINCING_RUN:
            if not begins_with_call(self._window.view(at, len(_FILL))) or not (after := self.value_end(at)):
                break
            at, count = after, count + 1
        if not count or at > text_end or count == _CONVINCING_RUN:
            return False
        goes_on = at == text_end and self.find_update(at, at + 1) is not None
        ends_log = count > 1 and not any(self._window.view(at, len(_FILL)))
        return not ((goes_on or ends_log) and (at < text_end or skipped.is_sound(start, self._scanner)))

    def _is_boundary(self, offset: int) -> bool:
        following = self._window.view(offset, len(_FILL))
        return not following or following == _FILL or begins_with_call(following)

    def torn_at(self, start: int, end: int) -> int | None:
        """For a record that decodes: None if it is whole, or else where to look for the next one."""
        at, inside = start + 1, Stretch(self._window, end)
        while at < end and (first := self.find_update(at, end)) is not None:
            at = self._run_end(first, end)
            if at >= end and at > inside.text_end(first) and self._is_boundary(at):
                return first
            if self._head_crosses(first, end):
                return first
            at = max(at, first + 1)
        return end if self._ends_in_fill(start, end) or self._ends_in_call(start, end) else None

    def _run_end(self, at: int, before: int) -> int:
        """Past the whole updates that follow one another from `at`, and start before `before`."""
        while at < before and self.find_update(at, at + 1) is not None and (after := self.value_end(at)):
            at = after
        return at

    def _ends_in_call(self, start: int, end: int) -> bool:
        """Whether a call of any other function begins inside the record, and is whole past its end."""
        if self._is_boundary(end):
            return False
        heads = _CALL_HEAD.finditer(bytes(self._window.view(start + 1, end - start - 1 + _HEAD_BYTES)))
        ends = (self.value_end(start + 1 + head.start()) or 0 for head in heads)
        return any(after > end and self._is_boundary(after) for after in ends)

    def _head_crosses(self, start: int, end: int) -> bool:
        """No string holds a call whose head runs on past the end of the string's record."""
        name = self._scanner.table_name(self._window.view(start, 2 * LOOKAHEAD))
        return name is not None and start + name[1] >= end

    def _ends_in_fill(self, start: int, end: int) -> bool:
        """After a power cut, zeros stand for what was never written, and may complete a record.

        They are told from a small number's high bytes by covering a whole value, or the start of a sector.
        """
        following = self._window.view(end, len(_FILL))
        if not following or any(following) or len(following) < 3:
            return False
        tail = bytes(self._window.view(max(start, end - 8), min(end - start, 8)))
        zero_count = len(tail) - len(tail.rstrip(b"\0"))
        return zero_count == 8 or 0 < end % SECTOR_BYTES <= zero_count
