"""Guaranteed-delivery sessions: for each name, the sequence number committed for each table."""

import asyncio
from pathlib import Path

from tickcore.errors import LimitError, RetickError
from tickcore.protocol.events import Sequences
from tickcore.system.fs import FileSystem
from tickcore.system.versioned_json import StoredFormat

MAX_SESSIONS = 1000
MAX_NAME_CHARACTERS = 200
_FORMAT = StoredFormat("delivery sessions", 1)


class Sessions:
    def __init__(self, path: Path, fs: FileSystem) -> None:
        self._fs, self._path = fs, path
        with _FORMAT.parsing(self._path):
            self.committed: dict[str, Sequences] = (
                dict(_FORMAT.read(self._path)["sessions"]) if self._path.exists() else {}
            )
        self._lock = asyncio.Lock()

    def check_name(self, name: str) -> None:
        if not 0 < len(name) <= MAX_NAME_CHARACTERS:
            raise LimitError(f"a session's name must have 1 to {MAX_NAME_CHARACTERS} characters.")
        if name not in self.committed and len(self.committed) >= MAX_SESSIONS:
            raise LimitError(
                f"there are already {MAX_SESSIONS} sessions. Reuse a name, or remove unused ones from "
                f"{self._path} while the tickerplant is stopped."
            )

    async def commit(self, name: str, sequences: Sequences) -> None:
        async with self._lock:
            await self._save(self.committed | {name: self.committed.get(name, {}) | sequences})

    async def replace(self, committed: dict[str, Sequences]) -> None:
        async with self._lock:
            await self._save(committed)

    async def _save(self, committed: dict[str, Sequences]) -> None:
        if committed != self.committed:
            try:
                await asyncio.to_thread(_FORMAT.write, self._fs, self._path, {"sessions": committed})
            except OSError as error:
                raise RetickError(f"cannot save {self._path}: {error.strerror}.") from error
            self.committed = committed
