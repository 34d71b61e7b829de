"""Telling rows from holes: sectors that a power cut kept from being written, which read as zeros.

A hole inside a record may leave it decoding, with wrong values, and real values can be zeros too. So rows
that look like a hole count as synced only once their sidecar entry is. Past the sidecar, then, whatever
looks like one was never acknowledged, and may be cut off with all that follows it.
"""

import mmap
import os

from tickcore.log.decode._scan import begins_with_call
from tickcore.q import _wire
from tickcore.system.fs import File

SECTOR_BYTES = 512
_MOST_READ_BACK_BYTES = 1 << 20


def _first_blank(data: memoryview, offset_bytes: int) -> int:
    """Where the first sector of nothing but zeros begins, or the end. `data` starts at that offset."""
    starts = range(-offset_bytes % SECTOR_BYTES, len(data), SECTOR_BYTES)
    return next((at for at in starts if not data[at] and not any(data[at : at + SECTOR_BYTES])), len(data))


def may_pass_for_hole(log: File, start: int, end: int) -> bool:
    """A long stretch is taken to, as syncing its entry is quicker than reading it."""
    if end - start > _MOST_READ_BACK_BYTES:
        return True
    return _first_blank(memoryview(os.pread(log.descriptor, end - start, start)), start) < end - start


def end_of_whole_records(log: File, start: int, has_lost_power: bool) -> int:
    """How far the records from `start` on can be trusted."""
    mapped = mmap.mmap(log.descriptor, 0, access=mmap.ACCESS_READ)
    with mapped, memoryview(mapped) as whole, whole[start:] as data:
        at, limit = 0, _first_blank(data, start) if has_lost_power else len(data)
        while at < limit and begins_with_call(data[at:]) and 0 <= (end := _wire.value_end(data, at)) <= limit:
            at = end
    return start + at
