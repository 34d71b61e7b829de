"""Whether partitions hold exactly what logs hold. It shares no sorting or writing code with recovery."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hdb.read.database import Database
from hdb.read.sources import PartitionedSource
from logrecovery.verify.fingerprints import Fingerprints, row_hashes
from logrecovery.verify.log_source import LogPassStats, LogsOfDay, logs_by_date
from tickcore.errors import DataError, ExitCode, UsageError
from tickcore.q.qtypes import QType, date_name, from_q_date
from tickcore.q.schema import SYM, Schema, TableSchema
from tickcore.q.values import Table, to_name
from tickcore.text import html_page
from tickcore.text.display import literal, printable
from tickcore.text.schema_file import read_schema
from tickquery.source import TableSource


@dataclass(frozen=True)
class Difference:
    """`row` counts from 0 among the rows of `sym`, in log order."""

    message: str
    sym: str | None = None
    row: int | None = None
    column: str | None = None


_LACKED = Difference("the logs have it, and the database lacks it on that date")
_UNCOUNTED = Difference(f"{_LACKED.message}. With no schema for it, its rows are not counted")


@dataclass(frozen=True)
class TableVerdict:
    date: str
    table: str
    logged_rows: int
    saved_rows: int
    difference: Difference | None

    def outcome(self) -> str:
        return self.difference.message if self.difference else "the same"


@dataclass
class Verification:
    """True if nothing differs. `problems` are the parts of the logs that could not be read, or compared.

    `other_tables` are saved on the logs' dates, and are unknown to the logs and their schema.
    """

    tables: list[TableVerdict] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    other_tables: list[str] = field(default_factory=list)

    @property
    def differences(self) -> list[TableVerdict]:
        return [verdict for verdict in self.tables if verdict.difference]

    def __bool__(self) -> bool:
        return self.exit_code is ExitCode.CLEAN

    @property
    def exit_code(self) -> ExitCode:
        return (
            ExitCode.FAILED if self.differences else ExitCode.SET_ASIDE if self.problems else ExitCode.CLEAN
        )

    def headline(self) -> str:
        if self.differences:
            return "The database differs from the logs"
        return (
            f"The database holds exactly {'what can be read of' if self.problems else 'the rows of'} the logs"
        )

    def __repr__(self) -> str:
        lines = [
            f"  {each.date} {each.table}: {each.logged_rows:,} rows logged, {each.saved_rows:,} saved: "
            f"{each.outcome()}"
            for each in self.tables
        ]
        problems = [f"  problem: {problem}" for problem in self.problems]
        others = [f"  not compared, as the logs do not define it: {table}" for table in self.other_tables]
        return "\n".join(map(printable, [self.headline(), *lines, *problems, *others]))

    def to_json(self) -> dict[str, Any]:
        return {"same": not self.differences, **asdict(self)}

    def _repr_html_(self) -> str:
        rows = [
            (each.date, each.table, each.logged_rows, each.saved_rows, each.outcome()) for each in self.tables
        ]
        grid = html_page.grid(("date", "table", "logged rows", "saved rows", "outcome"), rows)
        others = html_page.listing("Not compared, as the logs do not define them", self.other_tables)
        return html_page.page(self.headline(), "", grid, html_page.listing("Problems", self.problems), others)


def verify(
    root: Path, logs: Sequence[Path], schema_file: Path | None, days: Collection[datetime.date]
) -> Verification:
    schema = read_schema(schema_file) if schema_file else None
    whole = Database(root, single_pass=True)
    whole.require()
    found = Verification()
    for date, members in logs_by_date(logs, days).items():
        if date is None:
            undated = next(log.source.name for log in members if not log.parsed.day)
            raise UsageError(f"{undated} has no date in its name. Give one date (--date), or leave it out.")
        saved = whole.on_date(from_q_date(date))
        day_logs = LogsOfDay(members, schema)
        if not day_logs.given:
            like = saved or {name: each for name, each in whole.items() if each.dates is not None}
            day_logs = LogsOfDay(members, _logged_order(like), adopt=True)
        _DayCheck(date, day_logs, saved).run(found)
    return found


def _logged_order(saved: Mapping[str, TableSource]) -> Schema:
    """A schema for logs that have none. A saved table has `sym` moved first, and kdb+tick logs it second."""
    schema = {}
    for name, source in saved.items():
        columns = source.schema.columns
        if source.schema.column_names[:2] == [SYM, "time"]:
            columns = (columns[1], columns[0], *columns[2:])
        schema[name] = TableSchema(name, columns)
    return schema


class _DayCheck:
    def __init__(self, date: int, logs: LogsOfDay, saved: dict[str, TableSource]) -> None:
        self._date = date
        self._logs = logs
        self._saved = saved

    def run(self, found: Verification) -> None:
        stats = LogPassStats()
        logged: defaultdict[str, Fingerprints] = defaultdict(Fingerprints)
        for name, piece in self._logs.rows(stats):
            logged[name].add(piece, stats.schema[name])
        found.problems += stats.problems
        day = date_name(from_q_date(self._date))
        for name, schema in sorted(stats.schema.items()):
            saved_rows = 0
            try:
                saved_rows = self._saved[name].row_count(self._date) if name in self._saved else 0
                difference = (
                    self._compare(schema, logged[name], len(stats.series.get(name, ())) > 1)
                    if saved_rows or stats.row_counts[name]
                    else None
                )
            except DataError as error:
                difference = Difference(str(error))
            found.tables.append(TableVerdict(day, name, stats.row_counts[name], saved_rows, difference))
        lacked = [name for name in stats.unknown_tables if name not in self._saved]
        found.tables += [TableVerdict(day, name, 0, 0, _UNCOUNTED) for name in lacked]
        found.other_tables += [f"{day} {name}" for name in self._saved if name not in stats.schema]

    def _compare(self, schema: TableSchema, logged: Fingerprints, is_merged: bool) -> Difference | None:
        if (source := self._saved.get(schema.name)) is None:
            return _LACKED
        if difference := _compare_columns(schema, source.schema):
            return difference
        if isinstance(source, PartitionedSource):
            source.check_indexes(self._date)
        saved = Fingerprints()
        for piece in source.scan(self._date, schema.column_names, None):
            saved.add(piece, schema)
        every = logged.by_sym.keys() | saved.by_sym.keys()
        if is_merged:
            unlike = [sym for sym in every if logged.in_any_order.get(sym) != saved.in_any_order.get(sym)]
            names = sorted(to_name(sym or b"") for sym in unlike)
            return (
                Difference(f"the rows of {len(names):,} syms differ, the first being {names[0]}", names[0])
                if names
                else None
            )
        suspects = [sym for sym in every if logged.by_sym.get(sym) != saved.by_sym.get(sym)]
        for sym in sorted(suspects, key=lambda sym: sym or b""):
            syms = None if sym is None else {sym}
            pieces = (piece for _, piece in self._logs.rows(LogPassStats(), [schema.name], syms))
            if first := _first_difference(schema, pieces, source.scan(self._date, schema.column_names, syms)):
                row, column, what = first
                place = f"row {row}" if sym is None else f"sym {to_name(sym)}, row {row}"
                others = f" ({len(suspects):,} syms differ)" if len(suspects) > 1 else ""
                return Difference(
                    f"{place}: {what}{others}", None if sym is None else to_name(sym), row, column
                )
        return None


def _compare_columns(logged: TableSchema, saved: TableSchema) -> Difference | None:
    ours, theirs = logged.qtypes, saved.qtypes
    for name in ours | theirs:
        if name not in ours or name not in theirs:
            return Difference(
                f"column {name} is only in the {'logs' if name in ours else 'database'}", column=name
            )
        if ours[name] not in (theirs[name], QType.LIST):
            return Difference(
                f"column {name} is {ours[name].label} in the schema and {theirs[name].label} in the database",
                column=name,
            )
    return None


def _aligned(left: Iterable[Table], right: Iterable[Table]) -> Iterator[tuple[Table, Table]]:
    """Pieces of equal length from each side. If one side ends first, the last pair has it empty."""
    sides = [filter(len, left), filter(len, right)]
    rest = [Table({}), Table({})]
    while True:
        rest = [piece if len(piece) else next(side, piece) for piece, side in zip(rest, sides, strict=True)]
        count = min(map(len, rest))
        if not count:
            yield rest[0], rest[1]
            return
        yield rest[0].take(slice(count)), rest[1].take(slice(count))
        rest = [piece.take(slice(count, None)) for piece in rest]


def _first_difference(
    schema: TableSchema, logged: Iterable[Table], saved: Iterable[Table]
) -> tuple[int, str | None, str] | None:
    passed = 0
    for left, right in _aligned(logged, saved):
        if len(left) != len(right):
            extra = " ".join(literal(column[0]) for column in (left if len(left) else right).columns.values())
            return passed, None, f"{extra} is only in the {'logs' if len(left) else 'database'}"
        for row in np.flatnonzero(row_hashes(left, schema) != row_hashes(right, schema)).tolist():
            for name in left.columns:
                if (ours := left[name][row]) != (theirs := right[name][row]):
                    return (
                        passed + row,
                        name,
                        f"{name} is {literal(ours)} in the logs and {literal(theirs)} in the database",
                    )
        passed += len(left)
    return None
