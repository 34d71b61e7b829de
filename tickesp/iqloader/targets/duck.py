"""DuckDB, in this process."""

import glob
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tickcore.errors import import_extra
from tickcore.system.clock import SYSTEM_CLOCK
from tickcore.system.fs import FileSystem
from tickesp.iqloader.config import TargetConfig
from tickesp.iqloader.layout import Abilities
from tickesp.iqloader.lines import NULL, Delimiters
from tickesp.iqloader.spool import Part
from tickesp.iqloader.targets.arrays import ArrayTarget

logger = logging.getLogger(__name__)

LOCK_WAIT_S = 60
_RETRY_S = 0.1
_LEAST_LINE_BYTES = 2_000_000


class DuckDB(ArrayTarget):
    """One process at a time can open the file, so the loader lets go of it when it rests."""

    abilities = Abilities(nanoseconds=True, intervals=True, infinities=True)

    def __init__(self, config: TargetConfig, batch_rows: int, fs: FileSystem) -> None:
        super().__init__(config, batch_rows, fs)
        self._duckdb = import_extra("duckdb", "duckdb")
        self.failures = self._duckdb.Error

    def connect(self) -> Any:
        for attempt in range(round(LOCK_WAIT_S / _RETRY_S)):
            try:
                return self._duckdb.connect(self.config.location)
            except self._duckdb.IOException as error:
                if "lock" not in str(error):
                    raise
                if attempt == round(1 / _RETRY_S):
                    logger.warning("Waiting for another process to close %s.", self.config.location)
                SYSTEM_CLOCK.sleep(_RETRY_S)
        return self._duckdb.connect(self.config.location)

    def type_name(self, column: Any) -> str:
        return str(column[1])

    def begin(self) -> None:
        self.connection.begin()

    def rest(self) -> None:
        self.close()

    def count(self, statement: str, parameters: Sequence[object] = ()) -> int:
        return int(self.run(statement, parameters).fetchall()[0][0])

    def insert(self, part: Part, path: Path, delimiters: Delimiters) -> int:
        path = self.with_line_feeds(path, delimiters).absolute()
        line_bytes = max(part.longest_line_bytes, _LEAST_LINE_BYTES)
        types = {f"c{place}": self.types[field.kind] for place, field in enumerate(part.layout.fields)}
        return self.count(
            f"INSERT INTO {self.table(part.layout)} ({self.columns(part.layout)}) "
            f"FROM read_csv(?, columns = ?, delim = ?, max_line_size = {line_bytes}, nullstr = '{NULL}', "
            "allow_quoted_nulls = false, quote = '\"', escape = '\"', new_line = '\\n', header = false, "
            "auto_detect = false, hive_partitioning = false)",
            [glob.escape(str(path)), types, delimiters.column],
        )
