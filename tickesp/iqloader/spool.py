"""Intermediate files. A load is one database transaction: some files, then a manifest that makes it whole."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from tickcore.errors import RetickError
from tickcore.system.fs import Bytes, File, FileSystem
from tickcore.system.versioned_json import StoredFormat
from tickesp.iqloader.layout import ArchiveLayout
from tickesp.iqloader.lines import Delimiters

_FORMAT = StoredFormat("archive load", 1)
_OURS = re.compile(r"(?P<number>\d{12})\.(json(\.draft)?|\d+\.(insert|update|delete)(\.ready)?)")


class Verb(StrEnum):
    DELETE = "delete"
    UPDATE = "update"
    INSERT = "insert"


@dataclass(frozen=True)
class ArchivedPosition:
    """How far a table is archived. `version` counts its loads, since a promotion can move `sequence` back."""

    stream: str
    mode: str
    sequence: int
    epoch: str
    version: int


@dataclass
class Part:
    """One table's share of a load, which takes its checkpoint from `before` to `after`."""

    layout: ArchiveLayout
    before: ArchivedPosition | None
    after: ArchivedPosition
    replaces: bool = False
    """The table is emptied first."""
    longest_line_bytes: int = 0
    """No line is longer."""
    row_counts: dict[Verb, int] = field(default_factory=dict)
    sizes_bytes: dict[Verb, int] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Part:
        converted: dict[str, Any] = {
            "layout": ArchiveLayout.from_json(document["layout"]),
            "before": document["before"] and ArchivedPosition(**document["before"]),
            "after": ArchivedPosition(**document["after"]),
        }
        for key in "row_counts", "sizes_bytes":
            converted[key] = {Verb(verb): count for verb, count in document[key].items()}
        return cls(**document | converted)


@dataclass(frozen=True)
class Load:
    manifest: Path
    delimiters: Delimiters
    parts: list[Part] = field(default_factory=list)

    def path(self, part: Part, verb: Verb) -> Path:
        place = next(place for place, other in enumerate(self.parts) if other is part)
        return self.manifest.with_suffix(f".{place}.{verb}")

    def is_intact(self) -> bool:
        return all(
            self.path(part, verb).is_file() and self.path(part, verb).stat().st_size == size
            for part in self.parts
            for verb, size in part.sizes_bytes.items()
        )


class Spool:
    """A folder of loads, held by one loader at a time."""

    def __init__(self, folder: Path, fs: FileSystem) -> None:
        self.folder = folder
        self.fs = fs
        fs.ensure_folder(folder)
        self._lock = fs.open(folder / "lock")
        try:
            self._lock.lock(wait=False)
        except BlockingIOError:
            self._lock.close()
            raise RetickError(f"another loader is using {folder}. Stop it first.") from None
        self._number = 0
        for path in sorted(folder.iterdir()):
            if name := _OURS.fullmatch(path.name):
                self._number = int(name["number"])
                if not (folder / f"{name['number']}.json").exists():
                    fs.remove(path)

    def waiting(self) -> list[Load]:
        """What an earlier run left, oldest first."""
        loads = []
        for path in sorted(filter(lambda path: _OURS.fullmatch(path.name), self.folder.glob("*.json"))):
            content = _FORMAT.read(path)
            with _FORMAT.parsing(path):
                parts = [*map(Part.from_json, content["parts"])]
                loads.append(Load(path, Delimiters(**content["delimiters"]), parts))
        return loads

    def begin(self, delimiters: Delimiters) -> DraftLoad:
        self._number += 1
        return DraftLoad(Load(self.folder / f"{self._number:012}.json", delimiters), self.fs)

    def remove(self, load: Load) -> None:
        """Nothing is synced: a load that comes back is known by its checkpoints."""
        self.fs.remove(load.manifest)
        for path in self.folder.glob(f"{load.manifest.stem}.*"):
            self.fs.remove(path)

    def close(self) -> None:
        self._lock.close()


class DraftLoad:
    """A load that is being written."""

    def __init__(self, load: Load, fs: FileSystem) -> None:
        self.load = load
        self._fs = fs
        self._files: dict[Path, File] = {}

    def append(self, part: Part, verb: Verb, lines: Bytes, row_count: int) -> None:
        path = self.load.path(part, verb)
        if path not in self._files:
            self._files[path] = self._fs.create(path)
        self._files[path].append(lines)
        self._files[path].start_writeback()
        part.row_counts[verb] = part.row_counts.get(verb, 0) + row_count
        part.sizes_bytes[verb] = self._files[path].size_bytes

    def finish(self) -> Load:
        for file in self._files.values():
            file.sync()
        self.close()
        content = {"delimiters": asdict(self.load.delimiters), "parts": [*map(asdict, self.load.parts)]}
        _FORMAT.write(self._fs, self.load.manifest, content)
        return self.load

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()
