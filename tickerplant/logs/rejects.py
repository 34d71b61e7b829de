"""Keeps the updates that were refused when there was nobody to tell, in logs that can be replayed."""

import datetime
import itertools
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from tickcore.log.write.writer import PlainLogWriter
from tickcore.system.fs import PRIVATE_FOLDER, FileSystem
from tickerplant.logs.find_rejects import SEEN, count_records, describe_counts, unseen_reject_logs
from tickerplant.logs.log_set import LogSeries

logger = logging.getLogger(__name__)

MAX_BYTES_PER_DAY = 1 << 30


class RejectLog:
    """`sync` may run on another thread. A reject log is never reopened, as it may end in a torn record."""

    def __init__(
        self,
        series: LogSeries,
        fs: FileSystem,
        open_day: Callable[[], datetime.date],
        ask_for_sync: Callable[[], None],
    ) -> None:
        self.count = self.unsynced_count = 0
        self.unsaved_count = 0
        """Those that could not be written or synced."""
        self._series, self._fs = series, fs
        self._open_day, self._ask_for_sync = open_day, ask_for_sync
        self._writer: PlainLogWriter | None = None
        self._size_bytes = 0
        self._lock = threading.RLock()
        self._unseen = {
            path: count_records(path) for path in unseen_reject_logs(series.folder, series.log_name)
        }
        self._seen_unsaved_count = 0

    def keep(self, record: bytes) -> str:
        """Says what became of it."""
        stem = self._series.folder / PRIVATE_FOLDER / self._series.daily(self._open_day()).name
        with self._lock:
            try:
                writer = self._open(stem)
                if self._size_bytes + len(record) <= MAX_BYTES_PER_DAY:
                    writer.append(record)
                    self._size_bytes += len(record)
                    self.unsynced_count += 1
                    self._unseen[writer.path] = self._unseen.get(writer.path, 0) + 1
                    self.count += 1
                    self._ask_for_sync()
                    return f"It is kept in {writer.path}."
                cause = f"{writer.path} is full"
            except OSError as error:
                cause = f"{error.filename} cannot be written: {error.strerror}"
            return self.count_unkept(cause)

    def count_unkept(self, cause: str) -> str:
        self.count, self.unsaved_count = self.count + 1, self.unsaved_count + 1
        return f"It is NOT kept, as {cause}."

    def describe(self) -> list[str]:
        """The refusals that nobody has cleared, by a command or by removing their log."""
        kept = describe_counts({path: count for path, count in self._unseen.items() if path.exists()})
        unsaved_count = self.unsaved_count - self._seen_unsaved_count
        unkept = unsaved_count and f"{unsaved_count:,} async updates were refused, and could not be kept"
        return [fact for fact in (kept, unkept) if fact]

    def clear(self) -> list[Path]:
        """Marks each reject log as seen, by its name, and gives the new names."""
        seen = []
        with self._lock:
            self.close()
            for path in filter(Path.exists, list(self._unseen)):
                names = (f"{path.stem}{'.again' * number}{SEEN}" for number in itertools.count())
                seen.append(next(each for each in map(path.with_name, names) if not each.exists()))
                self._fs.rename(path, seen[-1])
            self._unseen, self._seen_unsaved_count = {}, self.unsaved_count
        return seen

    def _open(self, stem: Path) -> PlainLogWriter:
        if (
            self._writer is None
            or not self._writer.path.name.startswith(stem.name)
            or not self._writer.path.exists()
        ):
            self.close()
            self._size_bytes = 0
            path = Path(f"{stem}.rejects")
            for number in itertools.count(2):
                # One with nothing in it is used again, so that a full disk does not breed them.
                if not path.exists() or not path.stat().st_size:
                    break
                self._size_bytes += path.stat().st_size
                path = Path(f"{stem}.{number}.rejects")
            self._writer = PlainLogWriter(path, self._fs)
            self._unseen.pop(path, None)
        return self._writer

    def sync(self) -> None:
        """A failure is counted and logged, and does not hold up the feeds whose updates fit."""
        with self._lock:
            if self._writer and not self._settle(self._writer.sync):
                self.close()

    def close(self) -> None:
        with self._lock:
            writer, self._writer = self._writer, None
            if writer:
                self._settle(writer.close)

    def _settle(self, make_durable: Callable[[], None]) -> bool:
        count, self.unsynced_count = self.unsynced_count, 0
        try:
            make_durable()
        except OSError as error:
            if count:
                self.unsaved_count += count
                logger.error("%d refused updates may NOT be kept: %s", count, error)
            return False
        return True
