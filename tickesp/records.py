"""Records on their way from a source, each with its place there, so that it can be set aside by name."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tickcore.q.columns import concat_tables
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array, Rows, Table


@dataclass(frozen=True)
class BadRecord:
    """A record that cannot be used. `text` is as the source spelled it."""

    order: int
    place: int
    cause: str
    text: bytes
    stream: str = ""


@dataclass(frozen=True)
class Records:
    """Records of one stream. Every array has an item for each row."""

    table: TableSchema
    rows: Table
    ops: Array
    order: Array
    """Ascending numbers that give the order of play among the records of every stream."""
    places: Array
    """Line numbers in a text file, and otherwise row numbers."""
    kept: dict[str, Array] = field(default_factory=dict)
    """For some columns, the rows in which the old value shines through."""
    texts: pa.LargeBinaryArray | None = None
    """How a text file spelled each record."""
    base_ns: Array | None = None
    """What the source knows of each record's time besides its columns: its date, or when it arrived."""

    @property
    def stream(self) -> str:
        return self.table.name

    def __len__(self) -> int:
        return len(self.ops)

    def take(self, rows: Rows) -> Records:
        texts = self.texts
        if texts is not None:
            texts = texts[rows] if isinstance(rows, slice) else texts.take(rows)
        return Records(
            self.table,
            self.rows.take(rows),
            self.ops[rows],
            self.order[rows],
            self.places[rows],
            {name: mask[rows] for name, mask in self.kept.items()},
            texts,
            None if self.base_ns is None else self.base_ns[rows],
        )


def _join(parts: Sequence[Records]) -> Records:
    """One stream's records from one source, put in order."""
    first = parts[0]
    if len(parts) == 1:
        return first

    def joined(pick: Callable[[Records], Array | None], dtype: type) -> Array:
        picked = [(pick(part), len(part)) for part in parts]
        return np.concatenate([np.zeros(count, dtype) if array is None else array for array, count in picked])

    records = Records(
        first.table,
        concat_tables([part.rows for part in parts]),
        np.concatenate([part.ops for part in parts]),
        np.concatenate([part.order for part in parts]),
        np.concatenate([part.places for part in parts]),
        {
            name: joined(lambda part, name=name: part.kept.get(name), np.bool_)  # type: ignore[misc]
            for name in {name for part in parts for name in part.kept}
        },
        None if first.texts is None else pa.concat_arrays([part.texts for part in parts]),
        None if all(part.base_ns is None for part in parts) else joined(lambda part: part.base_ns, np.int64),
    )
    return _in_order(records)


def _in_order(records: Records) -> Records:
    is_ordered = (np.diff(records.order) > 0).all()
    return records if is_ordered else records.take(np.argsort(records.order))


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of a source: one part for each stream, and the bad records among them, in order."""

    parts: Sequence[Records]
    bad_records: Sequence[BadRecord] = ()

    @classmethod
    def of(cls, parts: Iterable[Records], bad_records: Iterable[BadRecord] = ()) -> RecordBatch:
        by_stream: dict[str, list[Records]] = {}
        for part in filter(len, parts):
            by_stream.setdefault(part.stream, []).append(part)
        return cls(list(map(_join, by_stream.values())), sorted(bad_records, key=lambda bad: bad.order))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @cached_property
    def sorter(self) -> Array:
        """The positions that put the parts' rows, laid end to end, into the order of play."""
        return np.argsort(np.concatenate([part.order for part in self.parts]), kind="stable")

    @cached_property
    def order(self) -> Array:
        return self.gather(lambda part: part.order)

    def gather(self, pick: Callable[[Records], Array]) -> Array:
        """An array from each part, merged into the order of play."""
        if len(self.parts) <= 1:
            return pick(self.parts[0]) if self.parts else np.zeros(0, np.int64)
        return np.asarray(np.concatenate([pick(part) for part in self.parts])[self.sorter])

    def reordered(self, order: Array) -> RecordBatch:
        """The same records, where `order` replaces `self.order`."""
        parts = [replace(part, order=order[np.searchsorted(self.order, part.order)]) for part in self.parts]
        return RecordBatch(list(map(_in_order, parts)))

    def between(self, first: int, stop: int) -> RecordBatch:
        """The good and bad records whose order is from `first` up to `stop`."""
        spans = [(part, slice(*part.order.searchsorted([first, stop]))) for part in self.parts]
        start, end = (
            bisect_left(self.bad_records, bound, key=lambda bad: bad.order) for bound in (first, stop)
        )
        return RecordBatch(
            [part.take(span) for part, span in spans if span.stop > span.start], self.bad_records[start:end]
        )

    def cut(self, start: int, stop: int) -> RecordBatch:
        """Some of the records, by their positions in this batch."""
        return self.between(self.order[start], self.order[stop - 1] + 1)

    def interleaving(self) -> Array:
        """For each record in the order of play, the number of its part."""
        numbers = np.repeat(np.arange(len(self.parts), dtype=np.int32), list(map(len, self.parts)))
        return np.asarray(numbers[self.sorter])
