"""A tickerplant that takes its rows from another: chained from kdb+, or as the hot spare of one of ours."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from tickcore.client import kdb_tick_stream
from tickcore.client.subscriber import Subscriber
from tickcore.coerce.schema_changes import conform, unfit_columns
from tickcore.errors import PeerError, RetickError, UsageError
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.protocol.events import (
    Batch,
    Connected,
    DayEnd,
    Disconnected,
    Event,
    Gap,
    Idle,
    Interleaved,
    Position,
    Rejected,
    Request,
    Roll,
)
from tickcore.protocol.messages import LINEAGE, SEED, PrimaryState, Seed
from tickcore.q.qtypes import date_name
from tickcore.q.schema import TableSchema
from tickcore.q.values import Table
from tickerplant.commit_loop import CommitLoop, Reopening
from tickerplant.core import TickerplantCore, Update
from tickerplant.end_of_day import EndOfDay
from tickerplant.ingest._chunks import TableLayout
from tickerplant.ingest.validation import Encoder
from tickerplant.keyed.window import WindowChanges
from tickerplant.logs.log_set import LogSchemas
from tickerplant.logs.state_file import Epoch
from tickerplant.parameters import TickerplantParameters
from tickerplant.pubsub.sessions import Sessions

logger = logging.getLogger(__name__)

_RETRY_S = 0.25


def seed_of(core: TickerplantCore) -> Seed:
    log_end = core.position()
    return Seed(log_end.day, log_end.days[log_end.day], core.read_snapshots())


def lineage_of(core: TickerplantCore, sessions: Sessions) -> PrimaryState:
    state = core.state
    return PrimaryState(
        [*state.epochs], sessions.committed, dict(state.unsaved), core.open_day(), state.forced_day
    )


def fetch_seed(address: Address, parameters: TickerplantParameters) -> Seed:
    """Wait for the other tickerplant, which says what day it is."""
    with _wait_for(address, parameters) as client:
        if not parameters.primary:
            return Seed(kdb_tick_stream.current_day(client))
        return client.call_json(SEED)


def _wait_for(address: Address, parameters: TickerplantParameters) -> Client:
    reported = ""
    while True:
        try:
            return Client(address, parameters.login)
        except PeerError as error:
            if str(error) != reported:
                logger.warning("Waiting to start, as %s", reported := str(error))
        time.sleep(_RETRY_S)


class Follower:
    """Reads the other tickerplant on a thread, and logs what it sends, one event at a time."""

    def __init__(
        self, core: TickerplantCore, commit_loop: CommitLoop, end_of_day: EndOfDay, subscriber: Subscriber
    ) -> None:
        self.link_fault: str | None = "not yet connected"
        self._core, self._commit_loop, self._end_of_day = core, commit_loop, end_of_day
        self._subscriber, self._encoder = subscriber, core.new_encoder()
        self._is_stopped = False

    async def run(self) -> None:
        events = iter(self._subscriber)
        try:
            while (event := await asyncio.to_thread(next, events, None)) and not self._is_stopped:
                self._note_link(event)
                await self._take(event)
                if self._commit_loop.room:
                    await asyncio.shield(self._commit_loop.room)
        finally:
            self.stop()

    def stop(self) -> None:
        self._is_stopped = True
        self._subscriber.close()

    def _note_link(self, event: Event) -> None:
        if isinstance(event, Connected):
            self.link_fault = None
            logger.info("Following %s", event.address)
        elif isinstance(event, Disconnected):
            if event.reason != self.link_fault:
                logger.warning("Not following %s: %s", event.address, event.reason)
            self.link_fault = event.reason

    async def _take(self, event: Event) -> None:
        match event:
            case Interleaved(batches, order):
                parts = {key: (batch.table, batch.rows) for key, batch in batches.items()}
                chunks = self._encoder.from_interleaved(parts, order)
                self._end_of_day.check_clock(self._core.clock.now_ns())
                self._submit(Update.of(chunks, self._window_changes(parts.values())))
            case Roll() | DayEnd():
                self._end_of_day.follow(event)

    def _window_changes(self, parts: Iterable[tuple[str, Table]]) -> dict[str, WindowChanges]:
        """The other tickerplant has resolved the opcodes."""
        schema = self._core.schema
        return {
            table: WindowChanges.of_logged(schema[table], rows)
            for table, rows in parts
            if schema[table].key_count
        }

    def _submit(self, update: Update) -> None:
        """Rows that were in hand when following stopped are dropped, as a promotion may have come first."""
        if not self._is_stopped:
            size_bytes = sum(len(chunk.records) for chunk in update.to_log)
            self._commit_loop.submit(partial(self._commit_loop.log_and_publish, update), size_bytes)


class Chain(Follower):
    """Its place in the upstream log is its own count of the day's rows."""

    def __init__(
        self,
        core: TickerplantCore,
        commit_loop: CommitLoop,
        end_of_day: EndOfDay,
        warn: Callable[[str], None],
    ) -> None:
        parameters, log_end = core.parameters, core.position()
        assert parameters.tickerplant
        day, first = log_end.day, log_end.days[log_end.day]
        counts = {table: log_end.sequences[table] - first.get(table, 0) for table in core.schema}
        epoch = kdb_tick_stream.AFTER_GAP if day.isoformat() in core.state.gaps else None
        request = Request(start="today", resume=Position(counts, epoch, day), batching="interleaved")
        connect = partial(Client, login=parameters.login)
        folder = parameters.upstream_log_directory
        subscriber = Subscriber(
            [parameters.tickerplant], request, connect, core.schema, folder, as_kdb_tick=True
        )
        super().__init__(core, commit_loop, end_of_day, subscriber)
        self._rejects, self._warn = commit_loop.rejects, warn

    async def _take(self, event: Event) -> None:
        match event:
            case Gap(day, reason):
                logger.error(
                    "Rows of %s are missing from these logs: %s To have the whole day, recover it from the "
                    "upstream log, or set upstreamLogDirectory and start with an empty logDirectory.",
                    date_name(day),
                    reason,
                )
                await self._commit_loop.on_disk(partial(self._core.note_gap, day, reason))
            case Rejected(record, reason):
                kept = (
                    self._rejects.keep(record)
                    if record
                    else self._rejects.count_unkept("it is in the upstream log")
                )
                self._warn(f"refused an update: {reason.rstrip('.')}. {kept}")
            case _:
                await super()._take(event)


class Spare(Follower):
    """It takes only rows that the primary has synced, so it never has to take any back."""

    def __init__(
        self, core: TickerplantCore, commit_loop: CommitLoop, end_of_day: EndOfDay, sessions: Sessions
    ) -> None:
        parameters, log_end = core.parameters, core.position()
        assert parameters.primary
        position = Position(log_end.sequences, core.state.epoch or None, log_end.day, log_end.interval)
        request = Request(
            start=log_end.day, resume=position, synced_only=True, batching="interleaved", as_logged=True
        )
        connect = partial(Client, login=parameters.login)
        super().__init__(core, commit_loop, end_of_day, Subscriber([parameters.primary], request, connect))
        self._sessions = sessions
        self._log_schemas = core.log_schemas

    async def _take(self, event: Event) -> None:
        core = self._core
        match event:
            case Connected(address, primary, position, outline) if outline:
                if primary.schema != core.schema or primary.interval_tables != core.interval_tables:
                    raise UsageError(
                        f"the primary at {address} has another schema or intradayTables. Copy its own."
                    )
                await self._commit_loop.settled()
                if any(position.sequences.get(x, 0) != end for x, end in core.position().sequences.items()):
                    raise RetickError(
                        f"the logs in {core.parameters.log_directory} hold rows that the primary at "
                        f"{address} lacks, as after a promotion. Move that folder aside to keep them, and "
                        "start this spare afresh."
                    )
                if outline.lineage != core.state.lineage:
                    await self._commit_loop.reopen(Reopening(partial(core.copy_lineage, outline.lineage)))
                await self._copy_primary_state()
                if core.state.epoch != primary.epoch:
                    epochs = [*core.state.epochs, Epoch(primary.epoch, position.sequences)]
                    await self._commit_loop.on_disk(partial(core.copy_epochs, epochs))
            case Idle() | DayEnd():
                await super()._take(event)
                await self._copy_primary_state()
            case Batch():
                await self._take_as_logged(event, event.schema or core.logged_schema[event.table])
            case Interleaved():
                await self._log_under(core.log_schemas)
                await super()._take(event)
            case _:
                await super()._take(event)

    async def _log_under(self, schemas: LogSchemas) -> None:
        if schemas != self._log_schemas:
            self._log_schemas = schemas
            await self._commit_loop.reopen(Reopening(partial(self._core.copy_log_schemas, schemas)))

    async def _take_as_logged(self, batch: Batch, schema: TableSchema) -> None:
        """Rows from before a change of schema are logged as they were, and published as the table now is."""
        core, name = self._core, batch.table
        kind = core.log_kind(name)
        await self._log_under({**self._log_schemas, kind: self._log_schemas[kind] | {name: schema}})
        encoder = Encoder({name: schema}, [TableLayout(schema, kind, False)], core.parameters.include_columns)
        to_log = encoder.from_tables(name, [batch.rows])
        if declared := core.logged_schema.get(name):
            if unfit := unfit_columns(batch.rows, schema, declared):
                raise RetickError(
                    f"column {unfit[0].name} of {name} has values on {date_name(batch.day)} that its present "
                    f"type cannot hold. Move {core.parameters.log_directory} aside, and start this spare "
                    "afresh."
                )
            rows = conform(batch.rows, declared, declared.column_names, batch.day)
            to_publish = self._encoder.from_tables(name, [rows])
            self._submit(Update(to_log, to_publish, self._window_changes([(name, rows)])))
        else:
            self._submit(Update(to_log, [], {}))

    async def _copy_primary_state(self) -> None:
        try:
            primary = await asyncio.to_thread(lambda: self._subscriber.call_json(LINEAGE))
        except PeerError:
            return
        epochs = [Epoch(*epoch) for epoch in primary.epochs]
        await self._commit_loop.on_disk(partial(self._core.copy_epochs, epochs))
        if not self._is_stopped:
            await self._sessions.replace(primary.sessions)
        await self._commit_loop.on_disk(
            partial(self._core.copy_days, primary.unsaved, primary.day, primary.forced_day)
        )
