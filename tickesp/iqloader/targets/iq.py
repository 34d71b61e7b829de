"""SAP IQ: LOAD TABLE over ODBC."""

from pathlib import Path
from typing import Any

from tickesp.iqloader.iq_options import clauses
from tickesp.iqloader.layout import ArchiveLayout, ColumnKind
from tickesp.iqloader.lines import NULL, Delimiters
from tickesp.iqloader.spool import Part
from tickesp.iqloader.targets.odbc import Odbc

_TYPES = {
    ColumnKind.BOOLEAN: "TINYINT",
    ColumnKind.SHORT: "SMALLINT",
    ColumnKind.EXTRA_NS: "SMALLINT",
    ColumnKind.INT: "INTEGER",
    ColumnKind.LONG: "BIGINT",
    ColumnKind.DURATION_NS: "BIGINT",
    ColumnKind.REAL: "DOUBLE",
    ColumnKind.FLOAT: "DOUBLE",
    ColumnKind.NAME: "VARCHAR(255)",
    ColumnKind.TEXT: "VARCHAR(32767)",
    ColumnKind.GUID: "CHAR(36)",
    ColumnKind.DATE: "DATE",
    ColumnKind.MICROS: "TIMESTAMP",
}


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


class SybaseIQ(Odbc):
    def type_names(self, connection: Any) -> dict[ColumnKind, str]:
        return _TYPES

    def insert(self, part: Part, path: Path, delimiters: Delimiters) -> None:
        """LOAD TABLE cannot escape a delimiter, so the rows that needed quotes are inserted instead."""
        if b'"' in (data := path.read_bytes()):
            lines = delimiters.lines(data.decode())
            self.insert_lines(part.layout, "".join(line for line in lines if '"' in line), delimiters)
            data = "".join(line for line in lines if '"' not in line).encode()
            path = path.with_name(f"{path.name}.ready")
            with self.fs.create(path) as file:
                file.append(data)
        if data:
            self.run(self._load_statement(part.layout, path, delimiters))

    def _load_statement(self, layout: ArchiveLayout, path: Path, delimiters: Delimiters) -> str:
        ends = [delimiters.column] * (len(layout.fields) - 1) + [delimiters.line]
        columns = ", ".join(
            f"{self.column(layout, field)} '\\x{ord(end):02x}' NULL('{NULL}')"
            for field, end in zip(layout.fields, ends, strict=True)
        )
        source = "FROM" if self.config.server_reads_files else "USING CLIENT FILE"
        options = clauses(self.config.options)
        return f"LOAD TABLE {self.table(layout)} ({columns}) {source} {_text(str(path.absolute()))} {options}"
