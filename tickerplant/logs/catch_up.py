"""Reading a tickerplant's own logs back, as the events that a subscriber would have had live."""

import datetime
import logging
from collections.abc import Iterator
from pathlib import Path

from tickcore.coerce.schema_changes import conform
from tickcore.errors import DataError
from tickcore.log.findings import FindingKind
from tickcore.log.read.reader import LogReader
from tickcore.log.sidecar import read_sidecar
from tickcore.protocol.events import Batch, Batching, DayEnd, Interleaved, Lost, Roll, Sequences, in_batches
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema
from tickerplant.logs.log_set import LogPosition, LogSeries

logger = logging.getLogger(__name__)

BLOCK_ROWS = 65_536
_HARMLESS = (FindingKind.PADDED, FindingKind.OPEN)


class CatchUp:
    """A reader's place: each table's next row, and the last roll and day end that it has been told of.

    Rows are given as `schema` has them. With `as_logged`, those that it would change keep their own.
    """

    def __init__(
        self,
        series: LogSeries,
        schema: Schema,
        sequences: Sequences,
        day: datetime.date,
        interval: int,
        batching: Batching = "by_table",
        as_logged: bool = False,
        skips_gaps: bool = False,
    ) -> None:
        self.sequences, self.day, self.interval = dict(sequences), day, interval
        self._series, self._schema, self._batching = series, schema, batching
        self._as_logged, self._skips_gaps = as_logged, skips_gaps
        self._finished: set[Path] = set()

    def advance(self, log_end: LogPosition) -> Iterator[Batch | Interleaved | Lost | Roll | DayEnd]:
        """Everything up to `log_end`. A missing row raises DataError, before any row that follows it."""
        days = list(log_end.days)
        if self.day < days[0]:
            yield from self._end_day(self.day, days[0], log_end)
        for day, next_day in zip(days, [*days[1:], None], strict=True):
            ends = log_end.days[next_day] if next_day else log_end.sequences
            if day >= self.day or self._behind(ends):
                yield from self._read_day(day, ends, log_end)
            if next_day:
                yield from self._end_day(day, next_day, log_end)

    def _end_day(
        self, day: datetime.date, next_day: datetime.date, log_end: LogPosition
    ) -> Iterator[Lost | DayEnd]:
        yield from self._require(log_end.days[next_day])
        if day >= self.day:
            self.day, self.interval = next_day, 0
            yield DayEnd(day, log_end.days[next_day], next_day)

    def _read_day(
        self, day: datetime.date, ends: Sequences, log_end: LogPosition
    ) -> Iterator[Batch | Interleaved | Lost | Roll]:
        for number in self._series.interval_numbers(day):
            path = self._series.interval(day, number)
            is_news = (day, number) > (self.day, self.interval)
            if (day, number) > (log_end.day, log_end.interval) or not (is_news or self._behind(ends)):
                continue
            if is_news and (sidecar := read_sidecar(path)):
                yield from self._require(sidecar.starts)
                self.day, self.interval = day, number
                yield Roll(day, number, sidecar.starts)
            yield from self._try_log(path, day, ends, log_end)
        yield from self._try_log(self._series.daily(day), day, ends, log_end)
        yield from self._require(ends)

    def _try_log(
        self, path: Path, day: datetime.date, ends: Sequences, log_end: LogPosition
    ) -> Iterator[Batch | Interleaved | Lost]:
        try:
            yield from self._read_log(path, day, ends, log_end)
        except DataError as error:
            if not self._skips_gaps:
                raise
            logger.error("%s", error)

    def _read_log(
        self, path: Path, day: datetime.date, ends: Sequences, log_end: LogPosition
    ) -> Iterator[Batch | Interleaved | Lost]:
        if path in self._finished or not self._behind(ends) or not path.exists():
            return
        sidecar = read_sidecar(path)
        if sidecar and self._behind(
            sidecar.ends if sidecar.sealed else dict.fromkeys(sidecar.schema, 1 << 63)
        ):
            logged = {name: table for name, table in sidecar.schema.items() if name in self.sequences}
            # Added columns come as nulls. A table keeps its own schema if ours would take something away.
            for name in logged.keys() & self._schema.keys():
                if logged[name].qtypes.items() <= self._schema[name].qtypes.items():
                    logged[name] = self._schema[name]
            reader = LogReader(self._schema | logged, tables=list(self.sequences), block_rows=BLOCK_ROWS)
            ordered = self._batching != "by_table"
            for block in reader.blocks(
                path, dict(self.sequences), log_end.open_sizes.get(path), ordered=ordered
            ):
                _require_sound(reader)
                batches = {}
                for position, table in enumerate(block.schema):
                    if table in block.columns:
                        numbers = block.ranges[table]
                        yield from self._require({table: numbers.start})
                        rows, own = block.table(table), block.schema[table]
                        if not self._as_logged:
                            own = self._schema[table]
                            rows = conform(rows, own, own.column_names, f"the log of {date_name(day)}")
                        schema = None if own == self._schema.get(table) else own
                        batches[position] = Batch(table, rows, numbers.start, numbers.stop, day, None, schema)
                batching = "by_table" if any(batch.schema for batch in batches.values()) else self._batching
                yield from in_batches(Interleaved(batches, block.order()), batching, self.sequences)
            _require_sound(reader)
        if path not in log_end.open_sizes:
            self._finished.add(path)

    def _behind(self, ends: Sequences) -> list[str]:
        return [table for table, number in self.sequences.items() if number < ends.get(table, 0)]

    def _require(self, ends: Sequences) -> Iterator[Lost]:
        for table in self._behind(ends):
            if self._skips_gaps:
                start, self.sequences[table] = self.sequences[table], ends[table]
                yield Lost(table, start, ends[table])
                continue
            raise DataError(
                f"the logs that held rows {self.sequences[table]} to {ends[table] - 1} of {table} are gone "
                f"from {self._series.folder}. Put them back, or start from a later row."
            )


def _require_sound(reader: LogReader) -> None:
    for finding in reader.findings:
        if finding.kind not in _HARMLESS:
            raise DataError(f"cannot read the log back: {finding}")
