"""What is committed in one date of an intraday directory: `<date>/retick$/manifest.json`.

Rows lie in `<date>/<partition>/<table>/`, where the partition is the position of their sym in that date's
`sym` file, modulo `partition_count`. Files may hold more rows than the manifest says, and those are not yet
data.
"""

from __future__ import annotations

import datetime
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hdb.format.manifest import SourceLog, spans_of_version_1
from hdb.format.partitions import date_of, folder_names
from tickcore.log.sequences import Spans, spans_from_json
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array
from tickcore.system.fs import PRIVATE_FOLDER, FileSystem
from tickcore.system.versioned_json import StoredFormat

_FORMAT = StoredFormat("intraday manifest", 2)
_NEVER_WRAPS = (1 << 31) - 1
"""The partition count of version 1, which gave each sym its own."""

MAX_PARTITIONS = 512


@dataclass(frozen=True)
class Commit:
    log: SourceLog
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class IntradayTable:
    """Arrays are indexed by partition. `companion_bytes` has the sizes of the `#` and `##` files, by name."""

    schema: TableSchema
    counts: Array
    companion_bytes: dict[str, Array] = field(default_factory=dict)
    spans: Spans = ()
    is_complete: bool = True
    syms: tuple[str, ...] = ()
    lost_count: int = 0

    @property
    def row_count(self) -> int:
        return int(self.counts.sum())

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": self.schema.to_json(),
            "counts": _spaced(self.counts),
            "companion_bytes": {name: _spaced(sizes) for name, sizes in self.companion_bytes.items()},
            "spans": self.spans,
            "is_complete": self.is_complete,
            "syms": self.syms,
            "lost_count": self.lost_count,
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> IntradayTable:
        return cls(
            TableSchema.from_json(document["schema"]),
            _unspaced(document["counts"]),
            {name: _unspaced(sizes) for name, sizes in document["companion_bytes"].items()},
            spans_from_json(document.get("spans", ())) or spans_of_version_1(document.get("sequence")),
            document["is_complete"],
            tuple(document["syms"]),
            document.get("lost_count", 0),
        )


def _spaced(numbers: Array) -> str:
    return " ".join(map(str, numbers.tolist()))


def _unspaced(text: str) -> Array:
    return np.array(text.split(), np.int64)


@dataclass(frozen=True)
class IntradayManifest:
    """`name_count` is how many names the date's `sym` held at the last commit."""

    tables: dict[str, IntradayTable] = field(default_factory=dict)
    commits: tuple[Commit, ...] = ()
    name_count: int = 0
    partition_count: int = MAX_PARTITIONS

    @property
    def is_shared(self) -> bool:
        """Whether a partition may hold more than one sym."""
        return self.name_count > self.partition_count

    def extends(self, earlier: IntradayManifest) -> bool:
        """Whether the rows of `earlier` are still where it says."""
        counts = {min(each.partition_count, earlier.name_count) for each in (self, earlier)}
        return len(counts) == 1 and self.commits[: len(earlier.commits)] == earlier.commits

    def partitions(self) -> set[int]:
        """Those with rows, and 0: q would take a first partition such as 1024 for a year."""
        used = (np.flatnonzero(table.counts).tolist() for table in self.tables.values())
        return {0}.union(*used) if self.tables else set()

    def write(self, fs: FileSystem, folder: Path) -> None:
        tables = {name: table.to_json() for name, table in self.tables.items()}
        commits = [{"log": asdict(commit.log), "notes": commit.notes} for commit in self.commits]
        counts = {"name_count": self.name_count, "partition_count": self.partition_count}
        _FORMAT.write(fs, manifest_path(folder), {"tables": tables, "commits": commits, **counts})


def manifest_path(folder: Path) -> Path:
    return folder / PRIVATE_FOLDER / "manifest.json"


def is_intraday_day(folder: Path) -> bool:
    """True from the moment the folder is made, before anything is committed. No HDB partition holds ours."""
    return (folder / PRIVATE_FOLDER).is_dir() and date_of(folder.name) is not None


def read_intraday_manifest(folder: Path) -> IntradayManifest:
    try:
        document = _FORMAT.read(manifest_path(folder))
    except FileNotFoundError:
        return IntradayManifest()
    with _FORMAT.parsing(manifest_path(folder)):
        return IntradayManifest(
            {name: IntradayTable.from_json(table) for name, table in document["tables"].items()},
            tuple(Commit(SourceLog(**commit["log"]), commit["notes"]) for commit in document["commits"]),
            document["name_count"],
            document.get("partition_count", _NEVER_WRAPS),
        )


def intraday_dates(directory: Path) -> list[datetime.date]:
    names = folder_names(directory) if directory.exists() else []
    return [day for name in names if (day := date_of(name)) and is_intraday_day(directory / name)]
