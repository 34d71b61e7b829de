"""What a subscriber asks for, and what it is told.

A table's sequence number is the count of its rows ever logged. Ranges are half-open.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from tickcore.errors import UsageError
from tickcore.log.sequences import Lineage, Span, spans_by_day
from tickcore.log.sequences import Sequences as Sequences
from tickcore.q.schema import Schema, TableSchema, schema_from_json, schema_to_json
from tickcore.q.values import Array, Table

T = TypeVar("T")
Start: TypeAlias = Literal["now", "today", "oldest"] | datetime.date
Role: TypeAlias = Literal["primary", "spare", "chained", "stock"]
NAMED_STARTS = ("now", "today", "oldest")

Batching: TypeAlias = Literal["by_table", "interleaved"]
"""How rows of several tables that arrive together are handed over. Each table's own order is always kept.

by_table     a `Batch` for each table: the cheapest, for those who do not care about order across tables
interleaved  one `Interleaved`, which tells the order of publishing at little more than the cost of by_table
"""


@dataclass(frozen=True)
class Position:
    """A place in the stream. Without `epoch`, there is no telling whether a power cut has undone it."""

    sequences: Sequences = field(default_factory=dict)
    epoch: str | None = None
    day: datetime.date | None = None
    interval: int = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"day": self.day and self.day.isoformat()}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Position:
        day = document["day"] and datetime.date.fromisoformat(document["day"])
        sequences = {table: int(number) for table, number in document["sequences"].items()}
        return cls(sequences, document["epoch"], day, int(document["interval"]))


@dataclass(frozen=True)
class Request:
    """No tables or syms means all. Tables that neither `resume` nor the session names begin at `start`."""

    tables: tuple[str, ...] = ()
    syms: tuple[str, ...] = ()
    start: Start = "now"
    resume: Position | None = None
    base_data: bool = False
    lossy: bool = False
    synced_only: bool = False
    session: str | None = None
    project: str | None = None
    batching: Batching = "by_table"
    as_logged: bool = False
    """Older rows come with the columns and types that they had, and so do tables that have been removed."""
    skips_gaps: bool = False
    """Rows that cannot be read back from the logs are `Lost`, where they would be an error."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"start": str(self.start), "resume": self.resume and self.resume.to_json()}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Request:
        start = document["start"]
        converted: dict[str, Any] = {
            "tables": tuple(map(str, document["tables"])),
            "syms": tuple(map(str, document["syms"])),
            "start": start if start in NAMED_STARTS else datetime.date.fromisoformat(start),
            "resume": document["resume"] and Position.from_json(document["resume"]),
        }
        return cls(**document | converted)


@dataclass(frozen=True)
class Outline:
    """Which rows a tickerplant has logged. `days` has the first numbers of its latest days, oldest first."""

    role: Role
    epoch: str
    lineage: Lineage
    days: dict[datetime.date, Sequences]
    ends: Sequences
    unsaved: dict[datetime.date, list[str]] = field(default_factory=dict)
    """By ended day, the tables whose rows no RDB has yet reported as saved."""

    @property
    def day(self) -> datetime.date:
        return next(reversed(self.days))

    def spans(self, table: str) -> Iterator[tuple[datetime.date, Span]]:
        return spans_by_day(self.lineage, self.days, self.ends, table)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "lineage": self.lineage.forks,
            "days": by_iso_date(self.days),
            "unsaved": by_iso_date(self.unsaved),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Outline:
        converted: dict[str, Any] = {
            "lineage": Lineage.from_json(document["lineage"]),
            "days": by_date(document["days"]),
            "unsaved": by_date(document["unsaved"]),
        }
        return cls(**document | converted)


def by_iso_date(dated: dict[datetime.date, T]) -> dict[str, T]:
    return {day.isoformat(): value for day, value in dated.items()}


def by_date(dated: dict[str, T]) -> dict[datetime.date, T]:
    return {datetime.date.fromisoformat(day): value for day, value in dated.items()}


@dataclass(frozen=True)
class TickerplantInfo:
    """A tickerplant's account of itself. `days` has the first sequence numbers of each day with logs."""

    name: str
    role: Role
    schema: Schema
    day: datetime.date
    workspace: str = ""
    project: str = ""
    epoch: str = ""
    interval: int = 0
    sequences: Sequences = field(default_factory=dict)
    synced: Sequences = field(default_factory=dict)
    interval_tables: tuple[str, ...] = ()
    days: dict[datetime.date, Sequences] = field(default_factory=dict)

    def check_project(self, project: str | None) -> None:
        if project not in (None, f"{self.workspace}/{self.project}"):
            raise UsageError(
                f"the tickerplant {self.name} runs {self.workspace}/{self.project}, not {project}. "
                "Name that, or change its workspace and project parameters."
            )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "schema": schema_to_json(self.schema),
            "day": self.day.isoformat(),
            "days": by_iso_date(self.days),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> TickerplantInfo:
        converted: dict[str, Any] = {
            "schema": schema_from_json(document["schema"]),
            "day": datetime.date.fromisoformat(document["day"]),
            "interval_tables": tuple(document["interval_tables"]),
            "days": by_date(document["days"]),
        }
        return cls(**document | converted)


@dataclass(frozen=True)
class Connected:
    """Comes first on each connection. The schema may have gained columns since the last."""

    address: str
    tp: TickerplantInfo
    position: Position
    outline: Outline | None = None
    """Given by our own tickerplant, if the request was `as_logged`."""


@dataclass(frozen=True)
class Disconnected:
    """A link dropped, or an attempt to make one failed."""

    address: str
    reason: str


@dataclass(frozen=True)
class Batch:
    """Rows of one log. The range is counted before filtering; `sequences` numbers the rows left by it."""

    table: str
    rows: Table
    start: int
    end: int
    day: datetime.date
    sequences: Array | None = None
    schema: TableSchema | None = None
    """That of the rows, if the table now has another."""


@dataclass(frozen=True)
class Interleaved:
    """A batch for each of some tables. For each row as published, `order` has the key of its batch."""

    batches: dict[int, Batch]
    order: Array

    def runs(self) -> Iterator[tuple[int, slice, int, int]]:
        """For each run of one table's rows: its batch's key, its rows in that batch, its start and its end.

        The runs of a batch share out its whole range. One that a filter emptied is a run with no rows.
        """
        firsts = np.flatnonzero(np.diff(self.order, prepend=-1))
        counts = np.diff(firsts, append=len(self.order))
        reached = {key: (0, batch.start) for key, batch in self.batches.items()}
        sizes = {key: len(batch.rows) for key, batch in self.batches.items()}
        for key, count in zip(self.order[firsts].tolist(), counts.tolist(), strict=True):
            batch, (first, start) = self.batches[key], reached[key]
            stop = first + count
            if stop == sizes[key]:
                end = batch.end
            else:
                end = start + count if batch.sequences is None else int(batch.sequences[stop])
            reached[key] = stop, end
            yield key, slice(first, stop), start, end
        for key, batch in self.batches.items():
            if not sizes[key]:
                yield key, slice(0, 0), batch.start, batch.end


def hand_over(rows: Interleaved, batching: Batching, reached: Sequences) -> Iterator[Batch | Interleaved]:
    """The rows in the form asked for. `reached` is moved past each event before that is given."""
    if batching == "interleaved":
        reached.update({batch.table: batch.end for batch in rows.batches.values()})
        if rows.batches:
            yield rows
        return
    for batch in rows.batches.values():
        reached[batch.table] = batch.end
        yield batch


@dataclass(frozen=True)
class Roll:
    """An interval log begins, at these numbers of the tables that go to it."""

    day: datetime.date
    interval: int
    sequences: Sequences


@dataclass(frozen=True)
class DayEnd:
    day: datetime.date
    sequences: Sequences
    next_day: datetime.date


@dataclass(frozen=True)
class Rewind:
    """A power cut or a promotion took these tables' rows from these numbers on. Delivery resumes there."""

    sequences: Sequences


@dataclass(frozen=True)
class BaseStart:
    table: str


@dataclass(frozen=True)
class BaseRows:
    """Part of a window's state, as inserts."""

    table: str
    rows: Table


@dataclass(frozen=True)
class BaseEnd:
    table: str
    sequence: int


@dataclass(frozen=True)
class Wipeout:
    """Forget the table: fresh base data follows."""

    table: str


@dataclass(frozen=True)
class Checkpoint:
    """All that was delivered below these numbers is on stable storage."""

    sequences: Sequences


@dataclass(frozen=True)
class Lost:
    """Rows that a lossy subscriber was too slow for, or that the logs no longer hold."""

    table: str
    start: int
    end: int


@dataclass(frozen=True)
class CaughtUp:
    """Everything logged before this connection was made has been delivered."""


@dataclass(frozen=True)
class Idle:
    """The link is alive. Comes about once a second."""


@dataclass(frozen=True)
class StreamExit:
    """The tickerplant is shutting down cleanly."""


@dataclass(frozen=True)
class Gap:
    """Rows of a kdb+ tickerplant were missed, and its log could not supply them."""

    day: datetime.date
    reason: str


@dataclass(frozen=True)
class Rejected:
    """An update from a kdb+ tickerplant that does not fit the schema."""

    record: bytes
    reason: str


Event: TypeAlias = (
    Connected
    | Disconnected
    | Batch
    | Interleaved
    | Roll
    | DayEnd
    | Rewind
    | BaseStart
    | BaseRows
    | BaseEnd
    | Wipeout
    | Checkpoint
    | Lost
    | CaughtUp
    | Idle
    | StreamExit
    | Gap
    | Rejected
)
