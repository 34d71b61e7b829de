"""What a database process holds, as it tells gateways and log recovery.

A gateway reads every tier's holdings, picks a cut, and sends each tier its parts with the query. Recovery
passes what a reloaded tier now holds to the RDBs, which may then drop those rows.
"""

from __future__ import annotations

import datetime
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from tickcore.errors import DataError, QError
from tickcore.ipc.frames import from_json_text, to_json_text
from tickcore.log.sequences import UNNAMED, Span
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema, TableSchema, schema_from_json, schema_to_json
from tickcore.q.values import Value
from tickcore.system.versioned_json import StoredFormat

HOLDINGS, QUERY, RELOAD, TRIM = ".retick.holdings", ".retick.query", ".retick.reload", ".retick.trim"
PREPARE, SWITCH, ACCEPTED = ".retick.prepare", ".retick.switch", ".retick.accepted"
RDB, INTRADAY_HDB, HDB = "rdb", "ihdb", "hdb"

LABELS = {RDB: "RDB", INTRADAY_HDB: "intraday HDB", HDB: "HDB"}
STALE = "stale cut"
"""Begins the error of a tier that no longer holds what a cut names. Fetch its holdings and cut again."""

_FORMAT = StoredFormat("holdings", 2)

Accepted: TypeAlias = Mapping[tuple[str, datetime.date], int]
"""By table and date, how many logged rows someone has agreed to do without."""


@dataclass(frozen=True)
class RowRange:
    """Rows `[start, end)` of one table, date and history. Both are None where the log had no numbers."""

    table: str
    date: datetime.date
    start: int | None
    end: int | None
    final: bool
    """The day has ended, and these are its last rows."""
    exact: bool = True
    """False if a hook or damage kept logged rows out, or if an RDB cannot tell that it has them all."""
    syms: tuple[str, ...] = ()
    """The filter, if only these syms were kept."""
    day_start: int | None = None
    """From an RDB, the date's first number. Rows from there to `start` must come from elsewhere.

    A whole day has one only once the RDB has dropped it.
    """

    row_count: int | None = None
    """For a whole day that may be in two tiers: the rows saved, or those that an RDB has seen."""
    history: str = UNNAMED
    lost_count: int = 0
    """Rows that were logged and could not be read back. A saved copy counts them in its first part."""

    @property
    def span(self) -> Span:
        return Span(self.history, self.start or 0, self.end or 0)

    def __str__(self) -> str:
        rows = "" if self.start is None else f"rows {self.start:,} to {self.end:,} of "
        return f"{rows}{self.table} on {date_name(self.date)}"

    def has_all(self, syms: Iterable[str] | None) -> bool:
        """Whether every logged row of these syms is here. None is all syms."""
        return self.exact and (not self.syms or (syms is not None and set(syms) <= set(self.syms)))

    def is_short_of(self, seen_count: int) -> bool:
        """Whether a saved day lacks rows that an RDB saw, as when its log was recovered while still open."""
        return not self.syms and self.row_count is not None and self.row_count < seen_count

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "date": self.date.isoformat(), "syms": list(self.syms)}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> RowRange:
        read: dict[str, Any] = {
            "date": datetime.date.fromisoformat(document["date"]),
            "syms": tuple(document["syms"]),
        }
        holding = cls(**document | read)
        match holding.start, holding.end:
            case None, None:
                return holding
            case int(start), int(end) if start <= end:
                return holding
        raise ValueError("start and end must be whole numbers in order, or both null")


@dataclass(frozen=True)
class Coverage:
    """`version` changes whenever anything else does. `schemas` leave out the virtual `date` column."""

    tier: str
    version: str
    schemas: Schema
    parts: tuple[RowRange, ...]
    day_schemas: Mapping[tuple[str, datetime.date], TableSchema] = field(default_factory=dict)
    """For the dates that are known to have other columns than the table has now."""
    accepted: Accepted = field(default_factory=dict)
    folder: str = ""
    cut_off: str = ""
    """Why an RDB cannot tell what its tickerplant has logged."""

    @cached_property
    def by_table(self) -> dict[str, dict[datetime.date, list[RowRange]]]:
        tables: dict[str, dict[datetime.date, list[RowRange]]] = {}
        for part in self.parts:
            tables.setdefault(part.table, {}).setdefault(part.date, []).append(part)
        return tables

    def of(self, table: str, date: datetime.date) -> list[RowRange]:
        return self.by_table.get(table, {}).get(date, [])

    @cached_property
    def dates(self) -> frozenset[datetime.date]:
        return frozenset(part.date for part in self.parts)

    def to_json(self) -> dict[str, Any]:
        dates: dict[TableSchema, list[str]] = {}
        for (_, date), schema in self.day_schemas.items():
            dates.setdefault(schema, []).append(date.isoformat())
        return _FORMAT.stamp(
            {
                "tier": self.tier,
                "state": self.version,
                "schemas": schema_to_json(self.schemas),
                "parts": [part.to_json() for part in self.parts],
                "day_schemas": [(schema.to_json(), days) for schema, days in dates.items()],
                "accepted": accepted_to_json(self.accepted),
                "folder": self.folder,
                "cut_off": self.cut_off,
            }
        )

    @classmethod
    def from_json(cls, document: object) -> Coverage:
        content = _FORMAT.check(document, "a database's answer")
        if "day_schemas" not in content:
            raise DataError("a database runs an older Retick. Upgrade all of a system's processes together.")
        schemas = [(TableSchema.from_json(schema), days) for schema, days in content["day_schemas"]]
        return cls(
            content["tier"],
            content["state"],
            schema_from_json(content["schemas"]),
            tuple(map(RowRange.from_json, content["parts"])),
            {(each.name, datetime.date.fromisoformat(day)): each for each, days in schemas for day in days},
            accepted_from_json(content["accepted"]),
            content["folder"],
            content["cut_off"],
        )


def accepted_to_json(accepted: Accepted) -> list[tuple[str, str, int]]:
    return [(table, date.isoformat(), count) for (table, date), count in sorted(accepted.items())]


def accepted_from_json(documents: Iterable[tuple[str, str, int]]) -> Accepted:
    return {(table, datetime.date.fromisoformat(date)): int(count) for table, date, count in documents}


def incomplete(table: str, date: datetime.date, reason: str, folder: object, row_count: int) -> str:
    """The error for a date that lacks rows. `folder` is the database in which the loss can be accepted."""
    return (
        f"{table} is incomplete for {date_name(date)}: {reason}. Leave that date out, or have log recovery "
        "save it from whole logs and reload the databases. If the rows are gone for good, run "
        f"`retick hdb accept-loss {shlex.quote(str(folder))} {table} {date_name(date)} --rows {row_count}`"
    )


def cut_text(parts: Iterable[RowRange]) -> Value:
    return to_json_text([part.to_json() for part in parts])


def read_cut(text: Value) -> list[RowRange]:
    try:
        return [RowRange.from_json(document) for document in from_json_text(text)]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"a cut must be a JSON list of holdings ({error!r})") from error


def stale(part: RowRange) -> QError:
    return QError(f"{STALE}: this process does not now hold {part}")
