"""Databases that take arrays as parameters, so that one statement changes a whole batch of rows."""

from collections.abc import Sequence
from pathlib import Path

from tickesp.iqloader.layout import ArchiveLayout, ColumnKind, Field
from tickesp.iqloader.lines import Delimiters
from tickesp.iqloader.targets.base import Row, Target

TYPES = {
    ColumnKind.BOOLEAN: "BOOLEAN",
    ColumnKind.SHORT: "SMALLINT",
    ColumnKind.INT: "INTEGER",
    ColumnKind.LONG: "BIGINT",
    ColumnKind.REAL: "REAL",
    ColumnKind.FLOAT: "DOUBLE PRECISION",
    ColumnKind.NAME: "TEXT",
    ColumnKind.TEXT: "TEXT",
    ColumnKind.GUID: "UUID",
    ColumnKind.DATE: "DATE",
    ColumnKind.MICROS: "TIMESTAMP",
    ColumnKind.NANOS: "TIMESTAMP_NS",
    ColumnKind.DURATION: "INTERVAL",
    ColumnKind.EXTRA_NS: "SMALLINT",
}


class ArrayTarget(Target):
    types = TYPES

    def with_line_feeds(self, path: Path, delimiters: Delimiters) -> Path:
        """COPY knows no other line end."""
        if delimiters.line == "\n":
            return path
        with self.fs.create(path.with_name(f"{path.name}.ready")) as file:
            file.append(delimiters.with_line_feeds(path.read_bytes()))
        return file.path

    def _source(self, fields: Sequence[Field]) -> str:
        arrays = ", ".join(
            f"CAST(unnest(CAST({self.placeholder} AS TEXT[])) AS {self.types[field.kind]}) "
            f"AS {self.quote(field.name)}"
            for field in fields
        )
        return f"(SELECT {arrays}) AS given"

    def _pairs(self, layout: ArchiveLayout, fields: Sequence[Field], prefix: str = "") -> list[str]:
        return [f"{prefix}{self.column(layout, field)} = given.{self.quote(field.name)}" for field in fields]

    def _change(self, statement: str, layout: ArchiveLayout, rows: list[Row]) -> int:
        matches = " AND ".join(self._pairs(layout, layout.keys, "held."))
        return self.count(f"{statement} WHERE {matches}", [*map(list, zip(*rows, strict=True))])

    def update(self, layout: ArchiveLayout, rows: list[Row]) -> int:
        settings = ", ".join(self._pairs(layout, layout.others))
        statement = f"UPDATE {self.table(layout)} AS held SET {settings} FROM {self._source(layout.fields)}"
        return self._change(statement, layout, rows)

    def delete(self, layout: ArchiveLayout, keys: list[Row]) -> int:
        return self._change(
            f"DELETE FROM {self.table(layout)} AS held USING {self._source(layout.keys)}", layout, keys
        )
