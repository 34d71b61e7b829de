"""A recording: a plain tickerplant log, and beside it the times at which its records arrived.

The times are in `retick$/<log>.arrivals`, as lines of JSON. The first gives the format and version. Each
other is `[table, its count of rows once the record is added, nanoseconds since the recording began]`.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from tickcore.errors import DataError, UsageError
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.values import Array, Table
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, PRIVATE_FOLDER, FileSystem
from tickcore.system.versioned_json import StoredFormat

_FORMAT = StoredFormat("recording arrivals", 1)


def arrivals_path(log: Path) -> Path:
    return log.parent / PRIVATE_FOLDER / f"{log.name}.arrivals"


class Recorder:
    def __init__(self, path: Path, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK) -> None:
        if path.exists():
            raise UsageError(f"{path} already exists. Record to a new file.")
        self._log = PlainLogWriter(path, fs)
        fs.ensure_folder(arrivals_path(path).parent)
        fs.replace_file(arrivals_path(path), json.dumps(_FORMAT.stamp({})).encode() + b"\n")
        self._arrivals = fs.open(arrivals_path(path))
        self._clock = clock
        self._started_s = clock.monotonic_s()
        self._row_counts: Counter[str] = Counter()

    def write(self, table: str, rows: Table) -> None:
        self._row_counts[table] += len(rows)
        arrival_ns = round((self._clock.monotonic_s() - self._started_s) * 1e9)
        self._arrivals.append(json.dumps([table, self._row_counts[table], arrival_ns]).encode() + b"\n")
        self._log.write(table, rows)

    def sync(self) -> None:
        self._log.sync()
        self._arrivals.sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._arrivals:
            self._arrivals.sync()


class Arrivals:
    """Read alongside the log, so each table's rows must be asked for in order."""

    def __init__(self, log: Path) -> None:
        self._path = arrivals_path(log)
        if not self._path.exists():
            raise UsageError(
                f"{log} has no arrival times: {self._path} is missing. Copy that too, or leave out -R, "
                "or play it as binary: to pace it by a column."
            )
        self._entries = self._read()
        self._ahead: dict[str, deque[tuple[int, int]]] = defaultdict(deque)
        self._latest_ns = 0

    def _read(self) -> Iterator[tuple[str, int, int]]:
        with self._path.open("rb") as file:
            try:
                _FORMAT.check(json.loads(file.readline()), self._path)
                for line in file:
                    if line.endswith(b"\n"):
                        table, end, arrival_ns = json.loads(line)
                        yield str(table), int(end), int(arrival_ns)
            except (ValueError, TypeError):
                raise DataError(f"{self._path} is damaged. Leave out -R to play without it.") from None

    def times_ns(self, table: str, start: int, end: int) -> Array:
        """Rows that outlived their entry in a crash take the last time known."""
        ahead = self._ahead[table]
        while not (ahead and ahead[-1][0] >= end) and (entry := next(self._entries, None)):
            self._ahead[entry[0]].append(entry[1:])
            self._latest_ns = entry[2]
        times = np.full(end - start, self._latest_ns, np.int64)
        row = start
        while ahead and row < end:
            stop, arrival_ns = ahead[0]
            times[row - start : max(stop - start, 0)] = arrival_ns
            row = max(row, stop)
            if stop <= end:
                ahead.popleft()
        return times
