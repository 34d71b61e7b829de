"""Stepping through one log's bytes: decoding records, and setting aside what cannot be used."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tickcore.errors import DataError
from tickcore.log.decode._scan import LOOKAHEAD, Stop, count_values
from tickcore.log.decode.blocks import Piece
from tickcore.log.decode.decoder import Decoder
from tickcore.log.findings import Finding, FindingKind, FindingList
from tickcore.log.read.quarantine import Quarantine
from tickcore.log.read.read_window import READ_BYTES, ReadWindow
from tickcore.log.read.resync import FIRST_REACH_BYTES, Resync, Stretch
from tickcore.log.records import HEADER

_MAX_STEP_BYTES = 16 << 20
_EMPTY_LIST = bytes(6)


class Scan:
    """`window.start` is how far it has come."""

    def __init__(
        self, name: str, window: ReadWindow, decoder: Decoder, quarantine: Quarantine, keeps_bytes: bool
    ) -> None:
        self.name = name
        self.findings = FindingList()
        self.pieces: list[Piece] = []
        self._window = window
        self._decoder = decoder
        self._scanner = decoder.scanner
        self._resync = Resync(window, decoder.scanner)
        self._quarantine = quarantine
        self._keeps_bytes = keeps_bytes
        self._step_bytes = READ_BYTES

    def report(self, kind: FindingKind, start: int, end: int, message: str, record_count: int = 0) -> None:
        self.findings.add(Finding(kind, self.name, start, end, message, None, record_count))

    def read_header(self) -> None:
        head = bytes(self._window.view(0, len(HEADER)))
        if len(head) == len(HEADER) and head.startswith(HEADER[:3]):
            self._window.start = len(HEADER)
        elif any(head) and not HEADER[:4].startswith(head[:4]) and self._resync.find_update(8, 9) is None:
            raise DataError(
                f"{self.name} is not a tickerplant log: it starts with {head.hex(' ')}, not ff 01 00."
            )
        elif head:
            self.lose(len(head))
            kind = FindingKind.TORN_TAIL if self._window.ends_at(len(head)) else FindingKind.DAMAGE
            self.report(kind, 0, len(head), "the header is cut off or damaged")

    def lose(self, end: int) -> None:
        """Set aside the bytes up to `end`."""
        data = self._window.view(self._window.start, end - self._window.start)
        self._quarantine.keep_damaged(self.name, data)
        self._window.start = end

    def steps(self, trusted: bool) -> Iterator[None]:
        """Go to the window's limit, pausing often. `trusted` bytes are known to hold whole records."""
        while self._scanner.records_left > 0 and (
            data := self._window.view(self._window.start, self._step_bytes)
        ):
            final = len(data) < self._step_bytes
            used, stop = self._decode(data, final, trusted)
            size = self._scanner.record_end - used
            self._step_bytes = min(
                max(self._step_bytes, min(2 * self._step_bytes, READ_BYTES)), _MAX_STEP_BYTES
            )
            if stop is Stop.NEW_TABLE:
                self._decoder.meet_table(data[used:])
                self._step_bytes = max(self._step_bytes, size + 2 * LOOKAHEAD)
            elif stop is Stop.DOUBTFUL:
                self._settle(self._window.start + size)
            elif stop is Stop.BROKEN or (stop is Stop.NEEDS_MORE and final):
                self._skip_damage(None)
            elif stop is Stop.NEEDS_MORE and not used:
                self._widen(len(data))
            yield

    def _decode(self, data: memoryview, final: bool, trusted: bool) -> tuple[int, Stop]:
        start = self._window.start
        used, stop = self._scanner.scan(data, final, trusted)
        rejected = []
        for note in self._decoder.take_notes():
            first, last = start + int(note.spans[0, 0]), start + int(note.spans[-1, 1])
            self.findings.add(
                Finding(note.kind, self.name, first, last, note.message, note.table, note.record_count)
            )
            if note.kind is not FindingKind.PADDED:
                rejected.append(note.spans)
        if rejected or self._keeps_bytes:
            edges = np.sort(np.concatenate([[0, used], *rejected], axis=None)).tolist()
            pieces = [data[first:last] for first, last in pairwise(edges)]
            if rejected:
                self._quarantine.keep_rejected(self.name, b"".join(pieces[1::2]))
            if self._keeps_bytes:
                self.pieces += (
                    Piece(start + edges[place], bytes(piece), place % 2 == 1)
                    for place, piece in enumerate(pieces)
                    if piece
                )
        self._window.start += used
        return used, stop

    def _widen(self, tried_bytes: int) -> None:
        """The next record is larger than a step, or only claims to be."""
        start = self._window.start
        end = self._resync.value_end(start)
        if end is None or end - start + LOOKAHEAD <= tried_bytes:
            self._skip_damage(None)
        else:
            self._step_bytes = max(end - start + 2 * LOOKAHEAD, min(8 * (end - start), _MAX_STEP_BYTES))

    def _settle(self, end: int) -> None:
        start = self._window.start
        if (search_from := self._resync.torn_at(start, end)) is not None:
            self._skip_damage(search_from)
            return
        record = self._window.view(start, end - start)
        while self._decode(record, True, True)[1] is Stop.NEW_TABLE:
            self._decoder.meet_table(record)

    def _skip_damage(self, search_from: int | None) -> None:
        """`search_from` is given for a record that is known to be torn."""
        start = self._window.start
        end = self._find_resumption(search_from or start + 1)
        self._step_bytes = FIRST_REACH_BYTES
        if search_from is None and self._window.start == start and self._reject_values(start, end):
            return
        self.lose(end)
        if self._window.ends_at(end):
            self.report(
                FindingKind.TORN_TAIL, start, end, "the log ends in the middle of a record, or in stray bytes"
            )
        else:
            self.report(FindingKind.DAMAGE, start, end, "these bytes are damaged; whole records follow them")

    def _find_resumption(self, at: int) -> int:
        """Where records resume, or the end. A long stretch is set aside on the way, to bound memory."""
        skipped = Stretch(self._window)
        while size := len(self._window.view(at, READ_BYTES // 8)):
            found = self._resync.find_update(at, at + size)
            if found is not None and self._resync.resumes_at(found, skipped):
                return found
            at = at + size if found is None else found + 1
            if at - self._window.start > _MAX_STEP_BYTES:
                self.lose(at)
        return at

    def _reject_values(self, start: int, end: int) -> bool:
        """Whole values that are not calls are no damage. Zeros, which read as empty lists, are."""
        data = self._window.view(start, end - start)
        if data[: len(_EMPTY_LIST)] == _EMPTY_LIST or not (count := count_values(data)):
            return False
        self._quarantine.keep_rejected(self.name, data)
        self.report(FindingKind.REJECTED, start, end, "not a call of an update function", count)
        self.pieces += [Piece(start, bytes(data), True)] * self._keeps_bytes
        self._scanner.records_left -= count
        self._window.start = end
        return True
