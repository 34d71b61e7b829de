"""Tells from one `stat` that a file or folder has not changed, so that it need not be read again."""

import os
import time
from pathlib import Path

_FINE_TICK_NS = 30_000_000
_COARSE_TICK_NS = 2_000_000_000


def stamp_of(*paths: str | Path) -> int | None:
    """Changes with any of the paths. None, which must match nothing, if one changed too lately to be sure.

    A file system's times move in ticks, and a second change in the same tick would leave no trace. They are
    the system's own times, so no other clock can be passed in. Take the stamp before reading.
    """
    now_ns = time.time_ns()
    marks: list[tuple[int, ...]] = []
    for path in paths:
        try:
            found = os.stat(path)  # noqa: PTH116  (making a Path takes longer than the call)
        except (FileNotFoundError, NotADirectoryError):
            marks.append(())
            continue
        if now_ns - found.st_ctime_ns < (_FINE_TICK_NS if found.st_ctime_ns % 10**9 else _COARSE_TICK_NS):
            return None
        marks.append((found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return hash(tuple(marks))
