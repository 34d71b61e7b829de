"""One subscription to a kdb+ tickerplant, over any number of connections: `.u.sub`, then its log.

kdb+tick has no sequence numbers, so ours count each table's rows from the start of the day. Every sym is
subscribed to and filtered here, which keeps that count equal to the count in the log.
"""

import datetime
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tickcore.client.kdb_tick_log import KdbTickLog, order_of_kept, replay
from tickcore.client.retick_stream import MAX_NAMES
from tickcore.coerce.updates import TableCoercer
from tickcore.errors import DataError, PeerError, UsageError, describe_os_error
from tickcore.ipc.client import Client
from tickcore.protocol import events
from tickcore.protocol.events import Batching, Event, Position, Request, Sequences, TickerplantInfo
from tickcore.protocol.stream import HEARTBEAT_S
from tickcore.q import wire
from tickcore.q.columns import rows_of_syms
from tickcore.q.qtypes import QType, date_name, from_q_date
from tickcore.q.schema import Schema, TableSchema
from tickcore.q.values import Array, Atom, Table, Value, from_name, string, text_of, to_name

logger = logging.getLogger(__name__)

AFTER_GAP = "after a gap"
"""The epoch of a position whose counts no longer match the day's log."""

_SUBSCRIBE = string("(.u.sub[`;`];`.u `i`L)")
_UPDATE = re.compile(rb"\0\0\x03\0\0\0\xf5(?:\.u\.)?upd\0\xf5([^\0]*)\0")
_DAY = datetime.timedelta(days=1)
_LISTED_DAYS = 7


def current_day(client: Client) -> datetime.date:
    match client.request(string(".u.d")):
        case Atom(QType.DATE, days):
            return from_q_date(days)
    raise DataError(f"{client.address} is not a tickerplant: its .u.d is not a date.")


class KdbTickStream:
    def __init__(self, request: Request, schema: Schema | None, log_folder: Path | None) -> None:
        self._request, self._given_schema, self._log_folder = request, schema, log_folder
        resume = request.resume or Position()
        self._counts: Sequences = dict(resume.sequences)
        self._day, self._has_gap = resume.day, resume.epoch == AFTER_GAP
        self._is_resuming = bool(resume.day or resume.sequences)
        self._syms = frozenset(map(from_name, request.syms))
        self._runs: list[tuple[int, int]] = []
        """For each update in the coercer, its table's position and its row count."""

    @property
    def position(self) -> Position:
        return Position(dict(self._counts), AFTER_GAP if self._has_gap else None, self._day)

    def follow(self, client: Client) -> Iterator[Event]:
        """Events until the link fails, which raises PeerError."""
        today = current_day(client)
        schemas, log = self._read_reply(client.request(_SUBSCRIBE), today)
        if current_day(client) != today:
            raise PeerError(f"the day ended at {client.address} while subscribing.")
        self._schema = self._choose_tables(schemas, client)
        self._logged_schema = {
            name: _in_order_of(schemas.get(name, table), table, client)
            for name, table in self._schema.items()
        }
        self._counts = {table: self._counts.get(table, 0) for table in self._schema}
        start = self._request.start
        self._day = self._day or (start if isinstance(start, datetime.date) else today)
        if self._day > today:
            raise DataError(
                f"{client.address} is on {date_name(today)}, and cannot supply {date_name(self._day)}."
            )
        address = str(client.address)
        earlier = [today - back * _DAY for back in range(_LISTED_DAYS, 0, -1)]
        days: dict[datetime.date, Sequences] = {
            day: {} for day in earlier if log and log.of_day(day).has_rows()
        }
        yield events.Connected(
            address, TickerplantInfo(address, "kdb+tick", self._schema, today, days=days), self.position
        )
        yield from self._catch_up(log, today)
        yield events.CaughtUp()
        self._coercer, self._runs = TableCoercer(self._schema), []
        self._positions = {table: position for position, table in enumerate(self._schema)}
        while True:
            try:
                frames = client.receive_frames(HEARTBEAT_S)
            except TimeoutError:
                yield events.Idle()
                continue
            for frame in frames:
                yield from self._live(frame.body)
            yield from self._gathered()

    def _read_reply(self, reply: Value, today: datetime.date) -> tuple[Schema, KdbTickLog | None]:
        match reply:
            case [list(pairs), position]:
                schemas = {name: TableSchema.of(name, table) for name, table in map(_read_pair, pairs)}
            case _:
                raise DataError("the tickerplant's answer to .u.sub is not as kdb+tick gives it.")
        match position:
            case [Atom(QType.LONG | QType.INT, count), Atom(QType.SYMBOL) as name] if count >= 0:
                path = Path((text_of(name) or "").removeprefix(":"))
                return schemas, KdbTickLog(
                    self._log_folder / path.name if self._log_folder else path, today, count
                )
        return schemas, None

    def _choose_tables(self, theirs: Schema, client: Client) -> Schema:
        schema = self._given_schema or theirs
        if unknown := [table for table in self._request.tables if table not in schema]:
            raise UsageError(f"{client.address} has no table {unknown[0]}. It has {', '.join(schema)}.")
        if others := [table for table in theirs if table not in schema]:
            logger.warning("Not taking %s from %s: not in schemaFile.", ", ".join(others), client.address)
        self._unwanted = (schema | theirs).keys() - set(self._request.tables or schema)
        return {name: table for name, table in schema.items() if name not in self._unwanted}

    def _catch_up(self, log: KdbTickLog | None, today: datetime.date) -> Iterator[Event]:
        assert self._day
        while self._day < today:
            yield from self._replay(log and log.of_day(self._day), self._request.batching)
            next_day = self._day + _DAY
            while next_day < today and not (log and log.of_day(next_day).has_rows()):
                next_day += _DAY
            yield self._end_day(next_day)
        if self._is_resuming or (log and self._request.start != "now"):
            yield from self._replay(log, self._request.batching)
        else:
            for _ in self._replay(log, "by_table"):
                pass
        self._is_resuming = True

    def _replay(self, log: KdbTickLog | None, batching: Batching) -> Iterator[Event]:
        assert self._day
        try:
            if log is None:
                raise DataError("the tickerplant keeps no log.")
            if self._has_gap:
                raise DataError("an earlier gap left no way to tell which rows of the log were received.")
            received, ordered = dict(self._counts), batching != "by_table"
            for item in replay(log, self._logged_schema, self._unwanted, received, ordered):
                yield from [item] if isinstance(item, events.Rejected) else self._batches(*item, batching)
        except (DataError, OSError) as error:
            self._has_gap = True
            reason = f"cannot read {describe_os_error(error)}." if isinstance(error, OSError) else str(error)
            yield events.Gap(self._day, reason)

    def _live(self, body: bytes) -> Iterator[Event]:
        """Updates are gathered without being decoded, so that a burst of them is decoded at once."""
        if update := _UPDATE.match(body):
            try:
                if (table := to_name(update[1])) not in self._unwanted:
                    row_count = self._coercer.add(table, body, update.end())
                    self._runs.append((self._positions[table], row_count))
            except DataError as error:
                yield events.Rejected(body, str(error))
            return
        match wire.decode(body):
            case [function, Atom(QType.DATE, days)] if text_of(function) == ".u.end":
                yield from self._gathered()
                if self._day and from_q_date(days) >= self._day:
                    yield self._end_day(from_q_date(days) + _DAY)
            case _:
                yield events.Rejected(body, "the tickerplant sent something other than upd or .u.end")

    def _gathered(self) -> Iterator[Event]:
        runs, self._runs = np.array(self._runs, np.intp).reshape(-1, 2), []
        tables = {
            name: self._coercer.take_table(name) for name in filter(self._coercer.has_rows, self._schema)
        }
        yield from self._batches(tables, runs[:, 0].repeat(runs[:, 1]), self._request.batching)
        if len(self._coercer.names) > MAX_NAMES:
            self._coercer = TableCoercer(self._schema)

    def _batches(self, tables: dict[str, Table], order: Array, batching: Batching) -> Iterator[Event]:
        """`order` goes by positions in the schema."""
        assert self._day
        batches = {}
        for position, (name, table) in enumerate(self._schema.items()):
            if name not in tables:
                continue
            rows, start = tables[name].select(table.as_logged().column_names), self._counts[name]
            batch = events.Batch(name, rows, start, start + len(rows), self._day)
            if (kept := rows_of_syms(rows, self._syms)) is not None:
                batch = replace(batch, rows=rows.take(kept), sequences=start + kept)
                order = order_of_kept(order, position, kept)
            batches[position] = batch
        return events.in_batches(events.Interleaved(batches, order), batching, self._counts)

    def _end_day(self, next_day: datetime.date) -> events.DayEnd:
        assert self._day
        ended = events.DayEnd(self._day, self._counts, next_day)
        self._day, self._counts, self._has_gap = next_day, dict.fromkeys(self._counts, 0), False
        return ended


def _in_order_of(theirs: TableSchema, ours: TableSchema, client: Client) -> TableSchema:
    """Our table with its columns in the order of the tickerplant's log, which does not name them.

    Types must agree: one value that did not convert would refuse a whole live batch but only one record of
    the log, and the counts would part.
    """
    unmatched = {column.name: column for column in ours.columns}
    matched = []
    for column in theirs.columns:
        own = unmatched.pop(column.name, None)
        if own is None or (own.qtype is not column.qtype and QType.LIST not in (own.qtype, column.qtype)):
            raise UsageError(
                f"{ours.name}.{column.name} is {column.qtype.label} at {client.address}, but "
                f"{own.qtype.label if own else 'missing'} in schemaFile. Make them agree and start again: "
                "the rows are then read from its log."
            )
        matched.append(own)
    return replace(ours, columns=(*matched, *unmatched.values()))


def _read_pair(pair: Value) -> tuple[str, Table]:
    match pair:
        case [name, Table() as table] if text := text_of(name):
            return text, table
    raise DataError("the tickerplant's answer to .u.sub is not a list of names and tables.")
