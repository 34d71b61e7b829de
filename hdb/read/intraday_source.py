"""A table of an intraday directory, as queries read it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from hdb.format.manifest import Origin
from hdb.intraday.reader import IntradayDay
from hdb.read.sources import DatedSource
from hdb.read.table_version import StaleError
from tickcore.coerce.schema_changes import conform
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.schema import SYM, ColumnSchema, TableSchema
from tickcore.q.values import Array, Column, Symbols, Table, Vector


class IntradaySource(DatedSource):
    """Committed rows in the order that the HDB will have them: by sym, then as logged."""

    def __init__(self, name: str, days: Mapping[int, IntradayDay], root: Path) -> None:
        self._days = {date: day for date, day in days.items() if name in day.manifest.tables}
        self.root = root
        self.dates = sorted(days)
        self.schema = self._days[max(self._days)].manifest.tables[name].schema

    def schema_on(self, date: int) -> TableSchema | None:
        return self._days[date].manifest.tables[self.schema.name].schema if date in self._days else None

    def row_count(self, date: int | None) -> int:
        self.require_whole(date)
        return self._days[date].manifest.tables[self.schema.name].row_count if date in self._days else 0

    def stamp(self, date: int | None) -> object:
        return date in self._days and self._days[date].manifest.commits

    def known_syms(self, date: int | None) -> list[bytes] | None:
        return self._days[date].names if date in self._days else []

    def holds(self, date: int) -> bool:
        return date in self._days

    def origin(self, date: int) -> Origin | None:
        if date not in self._days:
            return None
        manifest = self._days[date].manifest
        table = manifest.tables[self.schema.name]
        return Origin(
            tuple(commit.log for commit in manifest.commits),
            table.spans,
            is_complete=table.is_complete,
            syms=table.syms,
            lost_count=table.lost_count,
            schema=table.schema,
        )

    def scan(
        self, date: int | None, columns: Sequence[str], syms: Collection[bytes] | None
    ) -> Iterator[Table]:
        if date not in self._days:
            return
        self.require_whole(date)
        day, name = self._days[date], self.schema.name
        if syms is not None and not day.manifest.tables[name].schema.has_syms:
            if b"" not in syms:
                return
            syms = None
        stored = day.manifest.tables[name].schema.columns
        present = [column for column in stored if column.name in columns] or stored[:1]
        try:
            order = day.order(name, day.in_sym_order(syms))
            for batch in day.batches(name, [each.name for each in present], order):
                piece = {
                    each.name: _typed(each, day.read(name, each.name, batch), day.names) for each in present
                }
                _require_intact(day)
                yield conform(Table(piece), self.schema, columns, day.folder)
        except FileNotFoundError as error:
            raise StaleError(
                f"{error.filename} has been cleared since the database was loaded. Reload it."
            ) from None
        except DataError:
            _require_intact(day)
            raise
        _require_intact(day)


def _require_intact(day: IntradayDay) -> None:
    if not day.is_intact():
        raise StaleError(f"{day.folder} has been cleared since the database was loaded. Reload it.") from None


def _typed(column: ColumnSchema, stored: Array | wire.Items, names: list[bytes]) -> Column:
    if isinstance(stored, wire.Items):
        return wire.decode_items(stored)
    if column.qtype is QType.SYMBOL:
        return Symbols(stored, names, Attribute.PARTED if column.name == SYM else Attribute.NONE)
    return Vector(column.qtype, stored)
