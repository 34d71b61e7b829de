"""When each record happened, for pacing and sorting, and whether those times run backwards."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tickcore.errors import UsageError
from tickcore.q.qtypes import DAY_NS, UNIT_NS, QType, date_name, from_q_date
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import Array, Vector
from tickesp.records import RecordBatch, Records
from tickesp.text.reading import no_such
from tickesp.text.temporal import SPANS

_log = logging.getLogger(__name__)

NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Timeline:
    column_name: str | None = None
    """With None, each stream's `time`, or else its first column of a fine enough type."""
    is_recorded: bool = False
    """Whether records come with the times at which they arrived, which take the place of any column."""

    def column(self, table: TableSchema) -> ColumnSchema | None:
        columns = [column for column in table.columns if column.qtype in UNIT_NS]
        named = [column for column in columns if column.name == (self.column_name or "time")]
        fine = [column for column in columns if column.qtype is not QType.DATE and not self.column_name]
        return next(iter(named + fine), None)

    def times_ns(self, records: Records) -> Array:
        """A null or infinite time is NO_TIME. A time of day counts from its record's date, if it has one."""
        if self.is_recorded:
            assert records.base_ns is not None
            return records.base_ns
        if (column := self.column(records.table)) is None:
            raise self._lacks_column(records.table)
        values = records.rows[column.name]
        assert isinstance(values, Vector)
        limit = min(column.qtype.infinity, QType.TIMESTAMP.infinity // UNIT_NS[column.qtype])
        is_time = (-limit < values.data) & (values.data < limit)
        times = (np.where(is_time, values.data, np.int64(0)) * UNIT_NS[column.qtype]).astype(
            np.int64, copy=False
        )
        if records.base_ns is not None and column.qtype in SPANS:
            times += records.base_ns
        return times if is_time.all() else np.where(is_time, times, NO_TIME)

    def _lacks_column(self, table: TableSchema) -> UsageError:
        if self.column_name is None:
            return UsageError(f"--sort needs a time column, and {table.name} has none.")
        names = [column.name for column in table.columns if column.qtype in UNIT_NS]
        return UsageError(f"-R: in {table.name} {no_such('time column', self.column_name, names)}.")


class TimeWatch:
    """Notes times that run backwards within a stream, and a dropped `date` column that held several dates."""

    def __init__(self, timeline: Timeline, source_name: str, place_word: str) -> None:
        self._timeline = timeline
        self._source_name = source_name
        self._place_word = place_word
        self._last_ns: dict[str, int] = {}
        self._backward_count = 0
        self._first_place = 0
        self._dates_ns: set[int] = set()

    def watch(self, batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
        for batch in batches:
            for part in batch.parts:
                self._see(part)
            yield batch
        if self._backward_count:
            _log.warning(
                "%s: records whose time runs backwards: %s, the first at %s %d. Use --sort to order them.",
                self._source_name,
                f"{self._backward_count:,}",
                self._place_word,
                self._first_place,
            )
        if len(self._dates_ns) > 1:
            first, last = (date_name(from_q_date(pick(self._dates_ns) // DAY_NS)) for pick in (min, max))
            _log.warning(
                "%s: the dropped date column runs from %s to %s, and all those rows are now one day's. "
                "Split the file by date to keep them apart.",
                self._source_name,
                first,
                last,
            )

    def _see(self, records: Records) -> None:
        timeline = self._timeline
        if timeline.is_recorded:
            return
        if records.base_ns is not None:
            self._dates_ns |= {int(records.base_ns.min()), int(records.base_ns.max())}
        # A window's delete carries the time of the row that it removes.
        is_window = records.table.key_count and timeline.column_name is None
        if is_window or timeline.column(records.table) is None:
            return
        times, places = timeline.times_ns(records), records.places
        if times.min() == NO_TIME:
            times, places = times[times != NO_TIME], places[times != NO_TIME]
        times = np.concatenate([[self._last_ns.get(records.stream, NO_TIME)], times])
        backward = places[times[1:] < times[:-1]]
        if len(backward) and not self._backward_count:
            self._first_place = backward[0]
        self._backward_count += len(backward)
        self._last_ns[records.stream] = times[-1]
