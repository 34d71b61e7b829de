"""Keeping the bytes and records that a reader cannot use."""

from pathlib import Path, PurePath

from tickcore.log.records import HEADER
from tickcore.system.fs import DISK, Bytes, File, FileSystem


class Quarantine:
    """Keeps nothing: for those who only look at a log."""

    def keep_rejected(self, log: str, records: Bytes) -> None:
        pass

    def keep_damaged(self, log: str, data: Bytes) -> None:
        pass


class QuarantineFolder(Quarantine):
    """`<log>.rejects` is a log. `<log>.damaged` holds the ranges that the findings give, end to end."""

    def __init__(self, folder: Path, fs: FileSystem = DISK, name: str | None = None) -> None:
        """`name` stands in for the log's."""
        self.paths: list[Path] = []
        self._folder = folder
        self._fs = fs
        self._name = name
        self._log = ""
        self._open: dict[str, File] = {}

    def keep_rejected(self, log: str, records: Bytes) -> None:
        self._file(log, "rejects", HEADER).append(records)

    def keep_damaged(self, log: str, data: Bytes) -> None:
        self._file(log, "damaged", b"").append(data)

    def _file(self, log: str, suffix: str, header: bytes) -> File:
        if log != self._log:
            self.close()
            self._log = log
        if suffix not in self._open:
            path = self._folder / f"{self._name or PurePath(log).name}.{suffix}"
            if path in self.paths:
                path = path.with_suffix(f".{len(self.paths)}.{suffix}")
            self._fs.ensure_folder(self._folder)
            self._open[suffix] = self._fs.create(path)
            self._open[suffix].append(header)
            self.paths.append(path)
        return self._open[suffix]

    def close(self) -> None:
        """Make what was kept durable."""
        while self._open:
            with self._open.popitem()[1] as file:
                file.sync()
            self._fs.sync_folder(self._folder)
