"""Our own subscribers: base data, catch-up from the logs at the subscriber's pace, then the live stream."""

import asyncio
import datetime
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from tickcore.columns import rows_of_syms
from tickcore.errors import DataError, PeerError, describe_os_error
from tickcore.ipc.calls import Calls
from tickcore.ipc.connection import Connection
from tickcore.ipc.replies import error_text
from tickcore.ipc.users import Right
from tickcore.subscriber.events import Batch, Interleaved, Lost, Outline, PlantInfo, Request, by_date
from tickcore.subscriber.protocol import (
    OUTLINE,
    SAVED,
    SUBSCRIPTION,
    base_message,
    boundary_message,
    event_message,
    logged_message,
)
from tickcore.values import Table, from_name
from tickerplant.fanout import RowsEncoder
from tickerplant.history import BLOCK_ROWS, Cursor
from tickerplant.logbook import Mark
from tickerplant.outlet import Dialect, Outlet
from tickerplant.pipeline import Pipeline
from tickerplant.sessions import Sessions
from tickerplant.starting import Beginning, begin, days_with_logs

logger = logging.getLogger(__name__)

_NEAR_ROWS = 4 * BLOCK_ROWS
"""This close to the end of the logs, live rows are held for a subscriber while it reads the rest."""

_BASE_BLOCK_ROWS = 8192
"""Few, because making a block holds the interpreter's lock, which feeds need."""

_States: TypeAlias = dict[str, Iterator[Table]]


class Deliveries:
    def __init__(self, pipeline: Pipeline, sessions: Sessions) -> None:
        self._pipeline, self._plant, self._sessions = pipeline, pipeline.plant, sessions
        self._tasks: set[asyncio.Task[None]] = set()
        self._holders: dict[str, Connection] = {}

    def mount(self, calls: Calls) -> None:
        calls.add_json(".retick.describe", Right.NONE, lambda _: self._describe(self._pipeline.mark()))
        calls.add_json(".retick.subscribe", Right.SUBSCRIBE, self._subscribe)
        calls.add_json(OUTLINE, Right.SUBSCRIBE, self._outline_since)
        calls.add_json(SAVED, Right.SUBSCRIBE, self._note_saved)
        calls.add_json(".retick.commit", Right.SUBSCRIBE, self._commit)

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _describe(self, mark: Mark) -> dict[str, Any]:
        plant, parameters = self._plant, self._plant.parameters
        return PlantInfo(
            parameters.name,
            plant.role,
            plant.schema,
            mark.day,
            parameters.workspace,
            parameters.project,
            plant.ledger.epoch,
            mark.interval,
            {table: mark.sequences[table] for table in plant.schema},
            self._pipeline.synced_sequences,
            plant.interval_tables,
            days_with_logs(plant, mark),
        ).to_json()

    def _outline(self, mark: Mark, since: datetime.date) -> dict[str, Any]:
        plant, ledger = self._plant, self._plant.ledger
        days = {day: starts for day, starts in mark.days.items() if day >= min(since, mark.day)}
        unsaved = {day: tables for day, tables in ledger.unsaved.items() if day in days}
        return Outline(plant.role, ledger.epoch, ledger.lineage, days, mark.sequences, unsaved).to_json()

    def _outline_since(self, _: Connection, since: Any) -> dict[str, Any]:
        return self._outline(self._pipeline.mark(), datetime.date.fromisoformat(since))

    async def _note_saved(self, _: Connection, saved: Any) -> None:
        """An RDB has dropped these days' tables, so one that starts need not replay them."""
        ledger, tables = self._plant.ledger, by_date(saved)
        left = {day: [x for x in own if x not in tables.get(day, ())] for day, own in ledger.unsaved.items()}
        if left != ledger.unsaved:
            ledger.unsaved = {day: own for day, own in left.items() if own}
            await self._pipeline.on_disk(ledger.save)

    def _subscribe(self, connection: Connection, document: Any) -> dict[str, Any]:
        content = SUBSCRIPTION.check(document, "the request")
        request = Request.from_json(content["request"])
        if connection in self._pipeline.fanout.outlets:
            raise DataError("this connection already has a subscription. Open another.")
        committed = {}
        if request.session is not None:
            self._sessions.check_name(request.session)
            committed = self._sessions.committed.get(request.session, {})
        mark = self._pipeline.mark()
        beginning = begin(self._plant, mark, request, committed, content["wiped"])
        is_synced_only = request.synced_only or request.session is not None
        outlet = Outlet(connection, Dialect.RETICK, self._plant.parameters, request.lossy, is_synced_only)
        outlet.wanted = dict.fromkeys(
            beginning.position.sequences, frozenset(map(from_name, request.syms)) or None
        )
        self._pipeline.fanout.add(outlet)
        if request.session is not None:
            self._take_over(request.session, connection)
        states = {
            table: window.base_blocks(_BASE_BLOCK_ROWS)
            for table, window in self._plant.windows.items()
            if table in beginning.base_tables
        }
        task = asyncio.create_task(self._deliver(outlet, request, beginning, states))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return {
            "plant": self._describe(mark),
            "position": beginning.position.to_json(),
            "rewinds": beginning.rewinds,
            "base_tables": beginning.base_tables,
            "outline": self._outline(mark, datetime.date.min) if request.as_logged else None,
        }

    def _take_over(self, session: str, connection: Connection) -> None:
        """The newest connection wins: the older may be a dead link that has not yet been noticed."""
        self._holders = {name: holder for name, holder in self._holders.items() if not holder.is_closed}
        if older := self._holders.get(session):
            _end(older, f"the session {session} was taken over by {connection.peer}.")
        self._holders[session] = connection

    async def _commit(self, connection: Connection, document: Any) -> None:
        session = next((name for name, holder in self._holders.items() if holder is connection), None)
        if session is None:
            raise DataError("this connection has no session to commit to.")
        synced = self._pipeline.synced_sequences
        if not isinstance(document, dict):
            raise DataError("a commit must map tables to sequence numbers.")
        for table, number in document.items():
            if table not in synced or type(number) is not int or not 0 <= number <= synced[table]:
                raise DataError(f"cannot commit {table} at {number}: no such row has been delivered.")
        await self._sessions.commit(session, document)

    async def _deliver(self, outlet: Outlet, request: Request, beginning: Beginning, states: _States) -> None:
        try:
            if outlet.is_synced_only:
                await self._pipeline.synced()
            if request.session is not None:
                await self._open_session(request.session, beginning, states)
            await _send_all(outlet, _base_messages(outlet, beginning, states))
            await self._join(outlet, beginning, request)
        except PeerError:
            pass
        except Exception as error:
            reason = describe_os_error(error) if isinstance(error, OSError) else error_text(error)
            logger.error("Cannot serve the subscriber %s: %s", outlet.connection.peer, reason)
            _end(outlet.connection, reason)

    async def _open_session(self, session: str, beginning: Beginning, states: _States) -> None:
        """A session keeps its place before its first commit too. Base data is owed until it is committed."""
        committed = self._sessions.committed.get(session, {})
        starts = beginning.position.sequences
        fresh = {
            table: number
            for table, number in starts.items()
            if table not in committed and table not in states
        }
        await self._sessions.commit(session, fresh)

    async def _join(self, outlet: Outlet, beginning: Beginning, request: Request) -> None:
        plant, position = self._plant, beginning.position
        assert position.day
        cursor = Cursor(
            plant.logbook.series,
            plant.logged_schema,
            position.sequences,
            position.day,
            position.interval,
            "by_table" if request.batching == "by_table" else "interleaved",
            request.as_logged,
            request.skips_gaps,
        )
        caught_up = [event_message("caught_up")]
        while not outlet.is_joining:
            mark = self._pipeline.mark()
            if (
                sum(mark.sequences[table] - number for table, number in cursor.sequences.items())
                <= _NEAR_ROWS
            ):
                outlet.is_joining = True
                self._pipeline.fanout.attach(outlet)
            if outlet.is_synced_only:
                await self._pipeline.synced()
            await _send_all(outlet, self._logged_messages(outlet, cursor, mark))
            if caught_up:
                outlet.connection.write(caught_up.pop())
        outlet.is_joining = False
        self._pipeline.fanout.release()

    def _logged_messages(self, outlet: Outlet, cursor: Cursor, mark: Mark) -> Iterator[bytes]:
        encoder, rows_encoder = self._plant.new_encoder(), RowsEncoder(self._plant, outlet.wanted)
        for event in cursor.advance(mark):
            if isinstance(event, Batch) and event.schema:
                if (kept := rows_of_syms(event.rows, outlet.wanted[event.table])) is not None:
                    event = replace(event, rows=event.rows.take(kept), sequences=event.start + kept)
                yield logged_message(event)
            elif isinstance(event, Batch):
                for chunk in encoder.from_tables(event.table, [event.rows]):
                    yield rows_encoder.encode(chunk, {event.table: event.start}, event.day)
            elif isinstance(event, Interleaved):
                parts = {key: (batch.table, batch.rows) for key, batch in event.batches.items()}
                starts = {batch.table: batch.start for batch in event.batches.values()}
                for chunk in encoder.from_interleaved(parts, event.order):
                    yield rows_encoder.encode(chunk, starts, next(iter(event.batches.values())).day)
            elif isinstance(event, Lost):
                yield event_message("lost", ends={event.table: event.end})
            else:
                yield boundary_message(event)


async def _send_all(outlet: Outlet, messages: Iterator[bytes]) -> None:
    while message := await asyncio.to_thread(next, messages, b""):
        outlet.connection.write(message)
        await outlet.connection.drain()


def _base_messages(outlet: Outlet, beginning: Beginning, states: _States) -> Iterator[bytes]:
    for table in beginning.base_tables:
        yield event_message("base_start", table=table)
        for rows in states.pop(table, ()):
            if (kept := rows_of_syms(rows, outlet.wanted[table])) is None:
                yield base_message(table, rows)
            elif len(kept):
                yield base_message(table, rows.take(kept))
        yield event_message("base_end", table=table, sequence=beginning.position.sequences[table])


def _end(connection: Connection, reason: str) -> None:
    connection.write(event_message("error", reason=reason))
    connection.close()
