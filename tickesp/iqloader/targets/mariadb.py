"""What MariaDB needs beyond standard ODBC.

Left to its defaults it drops fractions of a second, takes `a`, `A` and `a ` for one key, and may cut a value
to fit or keep a table in an engine that cannot roll back.
"""

import logging
from typing import Any

from tickcore.errors import UsageError
from tickesp.iqloader.layout import ArchiveLayout, ColumnKind

logger = logging.getLogger(__name__)

_EXACT_COLLATIONS = ("utf8mb4_nopad_bin", "utf8mb4_0900_bin", "utf8mb4_bin")
"""The best first. The second is MySQL's, and the last ignores trailing spaces."""

_KEY_BYTES, _CHARACTER_BYTES, _WIDEST_FIXED_BYTES = 3072, 4, 36 * 4
_TEXTS = (ColumnKind.NAME, ColumnKind.TEXT)


class MariaDb:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # Past this length pyodbc sends a string in pieces, which MariaDB's driver joins wrongly.
        connection.maxwrite = 1 << 30
        connection.execute(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', "
            "default_storage_engine = InnoDB"
        )
        known = {row[0] for row in connection.execute("SHOW COLLATION LIKE 'utf8mb4%'").fetchall()}
        self._collation = next(filter(known.__contains__, _EXACT_COLLATIONS))
        self.types = {
            ColumnKind.MICROS: "DATETIME(6)",
            ColumnKind.NAME: self._exact("VARCHAR(255)"),
            ColumnKind.TEXT: self._exact("LONGTEXT"),
        }

    def _exact(self, text_type: str) -> str:
        return f"{text_type} COLLATE {self._collation}"

    def key_types(self, layout: ArchiveLayout) -> dict[ColumnKind, str]:
        """The text columns of a primary key share the bytes that InnoDB allows it."""
        text_count = sum(field.kind in _TEXTS for field in layout.keys)
        fixed_bytes = sum(
            _WIDEST_FIXED_BYTES if field.kind is ColumnKind.GUID else 8
            for field in layout.keys
            if field.kind not in _TEXTS
        )
        width = min(255, (_KEY_BYTES - fixed_bytes) // _CHARACTER_BYTES // max(text_count, 1))
        return dict.fromkeys(_TEXTS, self._exact(f"VARCHAR({width})"))

    def check_table(self, layout: ArchiveLayout, table: str) -> None:
        """`table` is its quoted name."""
        definition = self._connection.execute(f"SHOW CREATE TABLE {table}").fetchall()[0][1]
        for engine, _, _, has_transactions, *_ in self._connection.execute("SHOW ENGINES").fetchall():
            if f"\n) ENGINE={engine} " in definition and has_transactions == "NO":
                raise UsageError(
                    f"the table {layout.destination} is kept by {engine}, which has no transactions, so rows "
                    f"could be archived twice. Run: ALTER TABLE {table} ENGINE=InnoDB"
                )
        keys = {field.name.lower() for field in layout.keys if field.kind in _TEXTS}
        for name, _, collation, *_ in self._connection.execute(f"SHOW FULL COLUMNS FROM {table}").fetchall():
            if name.lower() in keys and collation and not collation.endswith("_bin"):
                logger.warning(
                    "The key %s of %s ignores case, so the loader will stop at two keys that differ only in "
                    "that. Run: ALTER TABLE %s CONVERT TO CHARACTER SET utf8mb4 COLLATE %s",
                    name,
                    layout.destination,
                    table,
                    self._collation,
                )
