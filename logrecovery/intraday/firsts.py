"""The order in which each column's symbols first appeared, which decides their order in the HDB's `sym`.

A million names are too many for the manifest, which is read at every step. So a commit adds those that are
new to a column to `<date>/retick$/firsts`, as 32-bit positions in that date's `sym`, and its record says
where they lie. The commit's sync covers the file. What lies past the last commit's part is written over.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hdb.intraday.appender import changed_error
from hdb.intraday.reader import IntradayDay
from logrecovery.intraday.interval_record import IntervalCommit
from logrecovery.sort.column_stats import ColumnStats
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array
from tickcore.system.fs import PRIVATE_FOLDER, FileSystem

_POSITION = np.dtype("<i4")


def _path(folder: Path) -> Path:
    return folder / PRIVATE_FOLDER / "firsts"


def _read(folder: Path, interval: IntervalCommit, table: str, column: str) -> Array:
    start, count = interval.firsts.get(table, {}).get(column, (0, 0))
    if not count:
        return np.zeros(0, _POSITION)
    positions = np.fromfile(_path(folder), _POSITION, count, offset=start * _POSITION.itemsize)
    if len(positions) < count:
        raise changed_error(_path(folder))
    return positions


def add_firsts(
    fs: FileSystem, folder: Path, intervals: Sequence[IntervalCommit], seen: dict[str, dict[str, Array]]
) -> dict[str, dict[str, tuple[int, int]]]:
    """Store those of the positions `seen`, by table and column, that are new. Gives their start and count."""
    end = sum(count for each in intervals for parts in each.firsts.values() for _, count in parts.values())
    added: dict[str, dict[str, tuple[int, int]]] = {}
    with fs.open(_path(folder)) as file:
        if file.size_bytes < end * _POSITION.itemsize:
            raise changed_error(file.path)
        for table, columns in seen.items():
            for column, positions in columns.items():
                known = [_read(folder, interval, table, column) for interval in intervals]
                new = positions[~np.isin(positions, np.concatenate([positions[:0], *known]), kind="table")]
                if len(new):
                    file.write_at(end * _POSITION.itemsize, new.astype(_POSITION))
                    added.setdefault(table, {})[column] = end, len(new)
                    end += len(new)
    return added


def column_stats_of(
    stored: IntradayDay, intervals: Sequence[IntervalCommit], table: TableSchema
) -> ColumnStats:
    """The whole day's. A column that an interval lacked is null in its rows."""
    column_stats = ColumnStats()
    for interval in filter(lambda interval: table.name in interval.column_stats, intervals):
        for column in table.columns:
            if column.name not in interval.schema[table.name].qtypes:
                column_stats.note_nulls(column)
        column_stats.absorb(interval.column_stats[table.name])
        for name in interval.firsts.get(table.name, ()):
            positions = _read(stored.folder, interval, table.name, name)
            if not 0 <= positions.min() <= positions.max() < len(stored.names):
                raise changed_error(_path(stored.folder))
            column_stats.note_symbols(name, [stored.names[position] for position in positions.data])
    return column_stats
