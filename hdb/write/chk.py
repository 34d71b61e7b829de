"""Gives partitions an empty copy of the tables they lack, as `.Q.chk` does. q cannot query them otherwise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from hdb.format.partitions import folder_names, writable_private_folder
from hdb.format.permissions import Permissions
from hdb.format.splay import SplayedTable
from hdb.format.table_writer import write_files
from tickcore.errors import DataError
from tickcore.system.fs import FileSystem


class Filler:
    """Knows which tables some partitions hold, and copies each from the latest one that has it whole."""

    def __init__(self, fs: FileSystem, tables: Mapping[Path, Sequence[str]]) -> None:
        """`tables` are by partition, in date order. Whoever adds to them must be kept out meanwhile."""
        self._fs = fs
        self._tables = tables
        self._holders: dict[str, list[Path]] = {}
        for folder, names in self._tables.items():
            for name in names:
                self._holders.setdefault(name, []).append(folder)
        self._copies: dict[str, dict[str, bytes] | None] = {}
        self._models: dict[str, Path] = {}

    def _empty_copy(self, name: str) -> dict[str, bytes] | None:
        if name not in self._copies:
            self._copies[name] = None
            for folder in reversed(self._holders[name]):
                try:
                    with SplayedTable(folder / name) as table:
                        self._copies[name] = table.empty_copy()
                    self._models[name] = folder / name
                    break
                except (FileNotFoundError, DataError):
                    continue
        return self._copies[name]

    def _lacking(self, present: Sequence[str]) -> dict[str, dict[str, bytes]]:
        names = sorted(self._holders.keys() - set(present))
        return {name: files for name in names if (files := self._empty_copy(name))}

    def fill_staged(self, staged: Path, permissions: Permissions) -> list[str]:
        """Complete a partition that nobody can see yet. Its own folder is left for the caller to sync."""
        lacking = self._lacking(folder_names(staged))
        for name, files in lacking.items():
            write_files(self._fs, staged / name, files)
            for file_name in files:
                with self._fs.open(staged / name / file_name) as file:
                    file.sync()
            permissions.give_table(staged / name, self._models[name], replaces=False)
            self._fs.sync_folder(staged / name)
        return list(lacking)

    def fill_live(self, root: Path) -> tuple[list[str], list[str]]:
        """Complete every partition, each table in one step. Gives what was filled, and what could not be."""
        by_home: dict[Path, list[Path]] = {}
        for folder, present in self._tables.items():
            if len(present) < len(self._holders) and self._lacking(present):
                by_home.setdefault(writable_private_folder(root, folder) / "filling", []).append(folder)
        for folder in {folder.parent: folder for folder in self._tables}.values():
            # A run that left this behind may not have synced what it filled.
            if (home := writable_private_folder(root, folder) / "filling").exists():
                by_home.setdefault(home, [])
        filled: list[str] = []
        warnings = []
        permissions = Permissions(self._fs, sync=False)
        for home, folders in by_home.items():
            try:
                self._fill_from(home, folders, permissions, filled)
            except OSError as error:
                warnings.append(
                    f"Not every partition was given the tables it lacks ({error.filename}: "
                    f"{error.strerror}). Put that right, then run this again or run .Q.chk."
                )
        return filled, warnings + permissions.warnings

    def _fill_from(
        self, home: Path, folders: Sequence[Path], permissions: Permissions, filled: list[str]
    ) -> None:
        """There may be thousands of small files, so they are synced all at once."""
        fs = self._fs
        fs.make_folders(home)
        for leftover in sorted(home.iterdir()):
            fs.remove(leftover)
        moves: list[tuple[Path, Path]] = []
        for folder in folders:
            for name, files in self._lacking(self._tables[folder]).items():
                moves.append((home / str(len(moves)), folder / name))
                write_files(fs, moves[-1][0], files)
                permissions.give_table(moves[-1][0], self._models[name], replaces=False)
        fs.sync_everything(home)
        for draft, table in moves:
            fs.rename(draft, table)
            filled.append(f"{table.parent.name}/{table.name}")
        fs.sync_everything(home)
        fs.remove(home)
