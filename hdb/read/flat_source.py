"""A table, keyed or not, that q saved whole as one file in a database's root."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hdb.format.headers import FLAT
from hdb.format.mapped_file import StoredFile
from hdb.read.sources import StoredSource
from hdb.read.table_version import file_stamp
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q.schema import TableSchema
from tickcore.q.values import Dictionary, Table
from tickquery.source import select_syms


class FlatSource(StoredSource):
    def __init__(self, path: Path) -> None:
        self._stamp = file_stamp(path)
        with StoredFile(path) as file:
            data = file.read(len(FLAT), file.size_bytes)
        try:
            value = wire.decode(data)
        except DataError as error:
            raise DataError(f"{path} cannot be read: {error}. Save it from q as a splayed table.") from None
        match value:
            case Table():
                self._table, key_count = value, 0
            case Dictionary(Table(keys), Table(others)):
                self._table, key_count = Table(keys | others), len(keys)
            case _:
                raise DataError(f"{path} is a dictionary, not a table")
        self.schema = TableSchema(path.name, TableSchema.of(path.name, self._table).columns, key_count)

    def row_count(self, date: int | None) -> int:
        return len(self._table)

    def scan(
        self, date: int | None, columns: Sequence[str], syms: Collection[bytes] | None
    ) -> Iterable[Table]:
        return select_syms([self._table], columns, syms)

    def stamp(self, date: int | None) -> object:
        return self._stamp
