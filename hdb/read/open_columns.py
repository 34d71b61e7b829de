"""The columns that stay open between queries."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property

from hdb.format.column_reader import ColumnFile
from hdb.format.headers import Style
from hdb.format.sym_file import Domains
from tickcore.q.qtypes import Attribute
from tickcore.q.values import Array, Column, Symbols

OPEN_COLUMNS = 128
"""How many columns a process keeps open between queries. Each takes one or two descriptors."""

_MAP_FROM_ROWS = 1 << 15


class OpenColumn:
    def __init__(self, file: ColumnFile, domains: Domains, keeps_maps: bool) -> None:
        self.file = file
        self._domains = domains
        self._keeps_maps = keeps_maps
        self._was_scanned = False
        self.is_mapped = False
        """Whether any number of its rows can be read without taking memory."""

    def begin_scan(self, row_count: int) -> None:
        """Map the file if that will pay: a few rows, read once, are quicker to copy, and then pin nothing."""
        pays = self._was_scanned or row_count >= min(_MAP_FROM_ROWS, self.file.row_count)
        self._was_scanned = True
        if self._keeps_maps and pays and not self.is_mapped and self.file.keep_mapped():
            self.is_mapped = self.file.header.style in (Style.PLAIN, Style.ENUMERATED)

    @cached_property
    def runs(self) -> tuple[Symbols, Array] | None:
        """From a `p#` index: each symbol, and the row where its run starts, then the row count."""
        if (index := self.file.index()) is None:
            return None
        return self._domains.symbols(self.file.header.domain, index[0], self.file.path), index[1]

    @cached_property
    def _whole(self) -> Column:
        """Kept because symbols are checked against their domain, which takes a pass over them."""
        return self._read(0, self.file.row_count)

    def read(self, start: int, stop: int) -> Column:
        return (
            self._whole if self.is_mapped and stop - start == self.file.row_count else self._read(start, stop)
        )

    def _read(self, start: int, stop: int) -> Column:
        column = self.file.read(start, stop, self._domains)
        if isinstance(column, Symbols) and self.file.header.attribute is Attribute.PARTED:
            return Symbols(column.codes, column.names, Attribute.PARTED)
        return column


_lock = threading.Lock()
_by_last_use: OrderedDict[tuple[weakref.ref[OpenColumns], str], None] = OrderedDict()


class OpenColumns:
    """One table's share of `OPEN_COLUMNS`. The table owns them, so they and their domains go when it does.

    A column that has been pushed out closes once no query is using it.
    """

    def __init__(self) -> None:
        self._columns: dict[str, OpenColumn] = {}

    def get(self, name: str, open_column: Callable[[str], OpenColumn]) -> OpenColumn:
        column = self._columns.get(name) or open_column(name)
        key = weakref.ref(self), name
        with _lock:
            self._columns[name] = column
            _by_last_use[key] = None
            _by_last_use.move_to_end(key)
            if len(_by_last_use) > OPEN_COLUMNS:
                (owner, oldest), _ = _by_last_use.popitem(last=False)
                if table := owner():
                    del table._columns[oldest]
        return column
