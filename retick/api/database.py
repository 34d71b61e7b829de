"""`retick.open`: a kdb+ database or an intraday directory, as tables to read and query."""

from __future__ import annotations

from pathlib import Path

from hdb.read.database import Database
from logrecovery.verify.compare import Verification, verify
from retick.api import pages
from retick.api.arguments import Day, PathLike, Paths, day_of, path_of, paths_of
from retick.api.dataset import Dataset


class DatabaseView(Dataset):
    """It keeps up with recoveries: a call that finds partitions added or replaced opens the folder again."""

    def __init__(self, path: Path, number_lost_symbols: bool) -> None:
        super().__init__(str(path))
        self.path = path.absolute()
        self._number_lost_symbols = number_lost_symbols
        self.reload()

    def reload(self) -> None:
        """Open the folder again. Needed only after another program has changed a table in place."""
        self._snapshot = Database(self.path, number_lost_symbols=self._number_lost_symbols)

    def _sources(self) -> Database:
        if not self._snapshot.is_current():
            self.reload()
        return self._snapshot

    def verify(self, logs: Paths, schema: PathLike | None = None, date: Day | None = None) -> Verification:
        """Whether each of the logs' dates holds exactly their rows. The result is true if so."""
        days = [day_of(date)] if date else []
        return verify(self.path, paths_of(logs), path_of(schema) if schema else None, days)

    def _repr_html_(self) -> str:
        database = self._sources()
        kind = "Intraday directory" if database.is_intraday else "Database"
        return pages.overview_page(f"{kind} {self._label}", database, self.dates)


def open_database(path: PathLike, *, number_lost_symbols: bool = False) -> DatabaseView:
    """A kdb+ database, one of its partitions or tables, or an intraday directory.

    With `number_lost_symbols`, symbols that a damaged `sym` file lacks read as `sym[215]` and so on.
    """
    database = DatabaseView(path_of(path), number_lost_symbols)
    database._sources().require()
    return database
