"""Builds one date's partition out of sight, and swaps it in whole."""

from __future__ import annotations

import datetime
import errno
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hdb.fill import Filler
from hdb.layout import dated_partitions, partition_folder, private_folder_for
from hdb.manifest import Manifest, Origin, record_of
from hdb.splay import State, examine, plain_name, same_content
from hdb.sym_file import Domains
from hdb.table_writer import TableWriter
from tickcore.errors import RetickError
from tickcore.fs import PRIVATE_FOLDER, File, FileSystem
from tickcore.kxzipped import Compression
from tickcore.qtypes import date_name


@dataclass
class Published:
    folder: Path
    displaced: Path | None = None
    filled: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def hold_lock(fs: FileSystem, root: Path, name: str) -> File:
    """Wait for one of a database's locks. Closing the file releases it."""
    folder = root / PRIVATE_FOLDER / "locks"
    fs.ensure_folder(folder)
    file = fs.open(folder / name)
    try:
        file.lock()
    except BaseException:
        file.close()
        raise
    return file


class Stage:
    """Made by `Store.stage`, which holds the date's lock."""

    def __init__(self, root: Path, day: datetime.date, fs: FileSystem) -> None:
        self._root = root
        self._fs = fs
        self.folder = partition_folder(root, day)
        self._manifest = Manifest(root, self.folder)
        self._private = private_folder_for(root, self.folder)
        self._work = self._private / "staging" / date_name(day)
        self._staged = self._work / "partition"
        self.scratch = self._work / "scratch"
        self._tables: dict[str, TableWriter] = {}
        self._needs_only_tidying = False

    def begin(self) -> None:
        self.clear()
        self._fs.ensure_folder(self._staged)
        self._fs.make_folder(self.scratch)

    def clear(self) -> None:
        """Finish a swap that has happened, or forget one that has not. Then remove the working folder."""
        if swap := self._manifest.landed_swap():
            if not self._needs_only_tidying:
                self._fs.sync_folder(self.folder.resolve().parent)
                with hold_lock(self._fs, self._root, "publish"):
                    self._filler().fill_live(self._root)
            kept = self._private / "displaced" / swap["kept"]
            for name in swap["replaced"]:
                if (self._staged / name).exists():
                    self._fs.ensure_folder(kept)
                    self._fs.rename(self._staged / name, kept / name)
            if kept.exists():
                self._fs.sync_folder(kept)
        if self._manifest.has_swap():
            self._manifest.write(self._fs, self._manifest.records())
        self._fs.remove(self._work)

    def table(self, name: str, row_count: int, compression: Compression | None = None) -> TableWriter:
        self._tables[name] = TableWriter(self._staged / plain_name(name), row_count, compression, self._fs)
        return self._tables[name]

    def is_same(self, name: str) -> bool:
        """Whether the staged table has the same columns and values as the one that it would replace."""
        live = self.folder / name
        return examine(live).state in (State.EMPTY, State.WHOLE) and same_content(
            self._tables[name].folder, live, Domains(self._root)
        )

    def discard(self, name: str) -> None:
        self._fs.remove(self._tables.pop(name).folder)

    def publish(self, origins: Mapping[str, Origin]) -> Published:
        """Make the staged tables live, all at once. `origins` may also cover tables that stay as they are."""
        assert all(table.is_finished for table in self._tables.values())
        self._fs.remove(self.scratch)
        records = {name: each for name, each in self._manifest.records().items() if name not in self._tables}
        for name, origin in origins.items():
            records[name] = record_of(origin, (self._staged if name in self._tables else self.folder) / name)
        done = Published(self.folder)
        # Filling adds tables to any date, so it may not overlap another date's swap.
        with hold_lock(self._fs, self._root, "publish"):
            if self._tables:
                self._swap(records, done)
            elif records:
                self._manifest.write(self._fs, records)
            filled, warnings = self._filler().fill_live(self._root)
        done.filled += filled
        done.warnings += warnings
        self._tidy(done)
        return done

    def _filler(self) -> Filler:
        return Filler(self._fs, itertools.chain.from_iterable(dated_partitions(self._root).values()))

    def _swap(self, records: dict[str, object], done: Published) -> None:
        live = self.folder.resolve()
        present = sorted(live.iterdir()) if live.exists() else []
        for entry in present:
            if entry.name not in self._tables:
                self._link(entry, self._staged / entry.name)
        done.filled = [f"{live.name}/{name}" for name in self._filler().fill_staged(self._staged)]
        self._fs.sync_folder(self._staged)

        replaced = [entry.name for entry in present if entry.name in self._tables]
        places = (
            self._private / "displaced" / f"{self.folder.name}_{number}" for number in itertools.count(1)
        )
        kept = next(place for place in places if not place.exists())
        self._manifest.announce(self._fs, self._staged, records, replaced=replaced, kept=kept.name)
        if live.exists():
            self._exchange(live)
        else:
            self._fs.rename(self._staged, live)
        try:
            self._fs.sync_folder(live.parent)
        except OSError as error:
            raise RetickError(
                f"the new {live} is in place and whole, but could not be synced ({error.strerror}), so a "
                "power cut could undo it. Put that right, and run this again."
            ) from error
        done.displaced = kept if replaced else None

    def _tidy(self, done: Published) -> None:
        """This comes last: until it is done, the manifest shows that the date needs another run."""
        self._needs_only_tidying = True
        try:
            self.clear()
        except OSError as error:
            done.displaced = None
            done.warnings.append(
                f"The partition is saved, but {self._work} could not be tidied ({error.strerror}). It holds "
                "any table that was replaced, which the next recovery of this date will keep aside."
            )

    def _link(self, source: Path, target: Path) -> None:
        if source.is_symlink() or not source.is_dir():
            self._fs.link(source, target)
            return
        self._fs.make_folder(target)
        for entry in source.iterdir():
            self._link(entry, target / entry.name)
        self._fs.sync_folder(target)

    def _exchange(self, live: Path) -> None:
        try:
            self._fs.exchange(self._staged, live)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS):
                raise
            raise RetickError(
                f"{live} is on a file system that cannot swap two folders in one step, as NFS cannot. "
                "Nothing was changed. Move that folder away and run this again, or use a local disk."
            ) from error
