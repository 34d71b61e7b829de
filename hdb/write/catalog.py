"""A database's partitions and their tables, listed again only where a folder has changed."""

import datetime
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hdb.format.partitions import dated_partitions, folder_names, segments
from tickcore.system.stamps import stamp_of


class Catalog:
    """Every answer is up to date, whoever has written to the database meanwhile."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._partitions: tuple[int | None, dict[datetime.date, list[Path]]] = None, {}
        self._tables: dict[Path, tuple[int | None, list[str]]] = {}

    def partitions(self) -> Mapping[datetime.date, Sequence[Path]]:
        stamp, (known, partitions) = stamp_of(self._root, *segments(self._root)), self._partitions
        if stamp is None or stamp != known:
            partitions = dated_partitions(self._root)
            self._partitions = stamp, partitions
        return partitions

    def folders(self) -> list[Path]:
        """In date order."""
        return [folder for folders in self.partitions().values() for folder in folders]

    def tables(self) -> dict[Path, list[str]]:
        """By partition folder, in date order."""
        listed = {}
        for folder in self.folders():
            stamp, (known, names) = stamp_of(folder), self._tables.get(folder, (None, []))
            with suppress(FileNotFoundError):  # A link to a partition whose disk has gone.
                listed[folder] = stamp, folder_names(folder) if stamp is None or stamp != known else names
        self._tables = listed
        return {folder: names for folder, (_, names) in listed.items()}
