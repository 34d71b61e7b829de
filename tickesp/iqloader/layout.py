"""Which database columns hold a stream's columns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema


class ColumnKind(StrEnum):
    """What a database column holds. Each target has a type name for each."""

    BOOLEAN = "boolean"
    SHORT = "short"
    INT = "int"
    LONG = "long"
    REAL = "real"
    FLOAT = "float"
    NAME = "name"
    TEXT = "text"
    GUID = "guid"
    DATE = "date"
    MICROS = "timestamp"
    NANOS = "timestamp in nanoseconds"
    DURATION = "duration"
    DURATION_NS = "duration in nanoseconds"
    EXTRA_NS = "nanoseconds past the microsecond"


_KINDS = {
    QType.LIST: ColumnKind.TEXT,
    QType.BOOLEAN: ColumnKind.BOOLEAN,
    QType.GUID: ColumnKind.GUID,
    QType.BYTE: ColumnKind.SHORT,
    QType.SHORT: ColumnKind.SHORT,
    QType.INT: ColumnKind.INT,
    QType.LONG: ColumnKind.LONG,
    QType.REAL: ColumnKind.REAL,
    QType.FLOAT: ColumnKind.FLOAT,
    QType.CHAR: ColumnKind.NAME,
    QType.SYMBOL: ColumnKind.NAME,
    QType.TIMESTAMP: ColumnKind.MICROS,
    QType.MONTH: ColumnKind.DATE,
    QType.DATE: ColumnKind.DATE,
    QType.DATETIME: ColumnKind.MICROS,
}


@dataclass(frozen=True)
class Abilities:
    """What a database can hold beyond standard SQL's least."""

    nanoseconds: bool = False
    intervals: bool = False
    infinities: bool = False


@dataclass(frozen=True)
class Field:
    name: str
    kind: ColumnKind
    source: str = ""
    """The stream's column."""
    is_key: bool = False


@dataclass(frozen=True)
class Destination:
    table: str
    owner: str | None = None

    def __str__(self) -> str:
        return f"{self.owner}.{self.table}" if self.owner else self.table


@dataclass(frozen=True)
class ArchiveLayout:
    destination: Destination
    fields: tuple[Field, ...]

    @property
    def keys(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.is_key)

    @property
    def others(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if not field.is_key)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> ArchiveLayout:
        fields = tuple(Field(**field | {"kind": ColumnKind(field["kind"])}) for field in document["fields"])
        return cls(Destination(**document["destination"]), fields)


def fields_of(table: TableSchema, abilities: Abilities, keyed: bool, keeps_ns: bool) -> tuple[Field, ...]:
    """Where a type stops at microseconds, the last three digits get a column of their own, at the end."""
    fields, extras = [], []
    for place, column in enumerate(table.columns):
        is_key = keyed and place < table.key_count
        kind = _KINDS.get(
            column.qtype, ColumnKind.DURATION if abilities.intervals else ColumnKind.DURATION_NS
        )
        if column.qtype is QType.TIMESTAMP and abilities.nanoseconds:
            kind = ColumnKind.NANOS
        fields.append(Field(column.name, kind, column.name, is_key))
        is_cut = column.qtype in (QType.TIMESTAMP, QType.TIMESPAN) and kind in (
            ColumnKind.MICROS,
            ColumnKind.DURATION,
        )
        if is_cut and (keeps_ns or is_key):
            name = f"{column.name}_ns"
            while name.lower() in map(str.lower, table.column_names):
                name += "_"
            extras.append(Field(name, ColumnKind.EXTRA_NS, column.name, is_key))
    return (*fields, *extras)
