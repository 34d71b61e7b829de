"""PostgreSQL, through psycopg."""

from pathlib import Path
from typing import Any

from tickcore.errors import UsageError, import_extra
from tickcore.system.fs import FileSystem
from tickesp.iqloader.config import TargetConfig
from tickesp.iqloader.layout import Abilities
from tickesp.iqloader.lines import NULL, Delimiters
from tickesp.iqloader.spool import Part
from tickesp.iqloader.targets.arrays import ArrayTarget

_CHUNK_BYTES = 1 << 17


class PostgreSQL(ArrayTarget):
    abilities = Abilities(intervals=True, infinities=True)
    placeholder = "%s"

    def __init__(self, config: TargetConfig, batch_rows: int, fs: FileSystem) -> None:
        super().__init__(config, batch_rows, fs)
        self._psycopg = import_extra("psycopg", "postgres")
        self.failures = self._psycopg.Error

    def connect(self) -> Any:
        try:
            connection = self._psycopg.connect(self.config.location, client_encoding="UTF8")
        except self._psycopg.ProgrammingError:  # Its text may quote the password.
            raise UsageError(
                'PostgreSQL\'s dsn must be like "host=db dbname=ticks user=me", or a URL.'
            ) from None
        # Our times are UTC, and a table of the user's own may have columns with time zones.
        connection.execute("SET TIME ZONE 'UTC'")
        connection.commit()
        return connection

    def type_name(self, column: Any) -> str:
        return str(column.type_display)

    def quote(self, name: str) -> str:
        return super().quote(name).replace("%", "%%")

    def insert(self, part: Part, path: Path, delimiters: Delimiters) -> int:
        statement = (
            f"COPY {self.table(part.layout)} ({self.columns(part.layout)}) FROM STDIN "
            f"(FORMAT csv, DELIMITER E'\\x{ord(delimiters.column):02x}', NULL '{NULL}')"
        )
        with self.connection.cursor() as cursor, self.with_line_feeds(path, delimiters).open("rb") as file:
            with cursor.copy(statement.replace("%%", "%")) as copy:
                while data := file.read(_CHUNK_BYTES):
                    copy.write(data)
            return int(cursor.rowcount)
