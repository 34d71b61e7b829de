"""A tickerplant that takes its rows from another: chained from kdb+, or as the hot spare of one of ours."""

import asyncio
import base64
import datetime
import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from tickcore.client import kdb_tick_stream
from tickcore.client.subscriber import Subscriber
from tickcore.coerce.schema_changes import conform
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
    by_date,
    by_iso_date,
)
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema, TableSchema, is_plain_name
from tickcore.system.fs import FileSystem
from tickerplant.appending import Append
from tickerplant.commit_loop import CommitLoop
from tickerplant.core import TickerplantCore, open_state_file, snapshot_path
from tickerplant.ingest._chunks import TableLayout
from tickerplant.ingest.validation import Encoder
from tickerplant.logs.log_set import DAILY, INTERVAL
from tickerplant.logs.rejects import RejectLog
from tickerplant.logs.state_file import Epoch
from tickerplant.parameters import TickerplantParameters
from tickerplant.pubsub.sessions import Sessions

logger = logging.getLogger(__name__)

SEED, LINEAGE = ".retick.seed", ".retick.lineage"
_RETRY_S = 0.25


def seed_of(commit_loop: CommitLoop) -> dict[str, Any]:
    """What a new spare needs to begin at the start of today."""
    core, mark = commit_loop.core, commit_loop.mark()
    paths = {table: snapshot_path(core.state_file, table) for table in core.windows}
    snapshots = {
        table: base64.b64encode(path.read_bytes()).decode() for table, path in paths.items() if path.exists()
    }
    return {"day": mark.day.isoformat(), "starts": mark.days[mark.day], "snapshots": snapshots}


def lineage_of(core: TickerplantCore, sessions: Sessions) -> dict[str, Any]:
    """What a spare needs besides rows, so that the primary's subscribers can resume on it."""
    return {
        "epochs": core.state_file.epochs,
        "sessions": sessions.committed,
        "unsaved": by_iso_date(core.state_file.unsaved),
        "day": core.log_set.day.isoformat(),
    }


def seed_state_file(parameters: TickerplantParameters, fs: FileSystem) -> None:
    """On a first start, wait for the other tickerplant, which says what day it is."""
    if not (address := parameters.primary or parameters.tickerplant):
        return
    with closing(open_state_file(parameters, fs)) as state_file:
        if state_file.days:
            return
        with _wait_for(address, parameters) as client:
            if parameters.primary:
                seed = client.call_json(SEED)
                for table, snapshot in seed["snapshots"].items():
                    if is_plain_name(table):
                        fs.replace_file(snapshot_path(state_file, table), base64.b64decode(snapshot))
                state_file.days[datetime.date.fromisoformat(seed["day"])] = seed["starts"]
            else:
                state_file.days[kdb_tick_stream.current_day(client)] = {}
        state_file.save()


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

    def __init__(self, commit_loop: CommitLoop, subscriber: Subscriber) -> None:
        self.link_fault: str | None = "not yet connected"
        self._commit_loop, self._core, self._subscriber = commit_loop, commit_loop.core, subscriber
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
                changes = {table: rows for table, rows in parts.values() if table in self._core.windows}
                self._commit_loop.check_clock(self._core.clock.now_ns())
                for chunk in self._core.encoder.from_interleaved(parts, order):
                    self._commit_loop.submit(Append(self._commit_loop, chunk, changes), len(chunk.records))
            case Roll(_, interval):
                self._commit_loop.submit_boundary(partial(self._core.roll, interval))
            case DayEnd(_, _, next_day):
                self._commit_loop.submit_boundary(partial(self._core.day_end, next_day))


class Chain(Follower):
    """Its place in the upstream log is its own count of the day's rows."""

    def __init__(self, commit_loop: CommitLoop, rejects: RejectLog, warn: Callable[[str], None]) -> None:
        core, mark = commit_loop.core, commit_loop.mark()
        parameters, first = core.parameters, mark.days[mark.day]
        assert parameters.tickerplant
        counts = {table: mark.sequences[table] - first.get(table, 0) for table in core.schema}
        epoch = kdb_tick_stream.AFTER_GAP if mark.day.isoformat() in core.state_file.gaps else None
        request = Request(start="today", resume=Position(counts, epoch, mark.day), batching="interleaved")
        connect = partial(Client, login=parameters.login)
        folder = parameters.upstream_log_directory
        subscriber = Subscriber(
            [parameters.tickerplant], request, connect, core.schema, folder, as_kdb_tick=True
        )
        super().__init__(commit_loop, subscriber)
        self._rejects, self._warn = rejects, warn

    async def _take(self, event: Event) -> None:
        match event:
            case Gap(day, reason):
                logger.error(
                    "Rows of %s are missing from these logs: %s To have the whole day, recover it from the "
                    "upstream log, or set upstreamLogDirectory and start with an empty logDirectory.",
                    date_name(day),
                    reason,
                )
                self._core.state_file.gaps.setdefault(day.isoformat(), reason)
                await self._commit_loop.on_disk(self._core.state_file.save)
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

    def __init__(self, commit_loop: CommitLoop, sessions: Sessions) -> None:
        core, mark = commit_loop.core, commit_loop.mark()
        assert core.parameters.primary
        position = Position(dict(mark.sequences), core.state_file.epoch or None, mark.day, mark.interval)
        request = Request(
            start=mark.day, resume=position, synced_only=True, batching="interleaved", as_logged=True
        )
        connect = partial(Client, login=core.parameters.login)
        super().__init__(commit_loop, Subscriber([core.parameters.primary], request, connect))
        self._sessions = sessions
        self._lanes = core.lanes

    async def _take(self, event: Event) -> None:
        match event:
            case Connected(address, primary, position, outline) if outline:
                if (
                    primary.schema != self._core.schema
                    or primary.interval_tables != self._core.interval_tables
                ):
                    raise UsageError(
                        f"the primary at {address} has another schema or intradayTables. Copy its own."
                    )
                await self._commit_loop.settled()
                if any(
                    position.sequences.get(x, 0) != end for x, end in self._core.log_set.sequences.items()
                ):
                    raise RetickError(
                        f"the logs in {self._core.parameters.log_directory} hold rows that the primary at "
                        f"{address} lacks, as after a promotion. Move that folder aside to keep them, and "
                        "start this spare afresh."
                    )
                if outline.lineage != self._core.state_file.lineage:
                    await self._commit_loop.between_rows(partial(self._core.adopt_lineage, outline.lineage))
                    await self._commit_loop.on_disk(self._core.state_file.save)
                await self._copy_lineage()
                if self._core.state_file.epoch != primary.epoch:
                    await self._save_epochs(
                        [*self._core.state_file.epochs, Epoch(primary.epoch, position.sequences)]
                    )
            case Idle():
                await self._copy_lineage()
            case Batch():
                await self._take_as_logged(event, event.schema or self._core.logged_schema[event.table])
            case Interleaved():
                await self._use(self._core.lanes)
                await super()._take(event)
            case _:
                await super()._take(event)

    async def _use(self, lanes: list[Schema]) -> None:
        if lanes != self._lanes:
            self._lanes = lanes
            await self._commit_loop.between_rows(partial(self._core.log_set.adopt_schema, lanes))

    async def _take_as_logged(self, batch: Batch, schema: TableSchema) -> None:
        """Rows from before a change of schema are logged as they were, and published as the table now is."""
        core, name = self._core, batch.table
        lane = INTERVAL if name in core.interval_tables else DAILY
        await self._use([x | {name: schema} if at == lane else x for at, x in enumerate(self._lanes)])
        encoder = Encoder({name: schema}, [TableLayout(schema, lane, False)], core.parameters.include_columns)
        now, place = core.logged_schema.get(name), f"the primary's log of {date_name(batch.day)}"
        rows = [conform(batch.rows, now, now.column_names, place)] if now else []

        def log() -> None:
            for chunk in encoder.from_tables(name, [batch.rows]):
                core.append(chunk)
            for part in rows:
                if name in core.windows:
                    core.windows[name].replay(part)
                self._commit_loop.publish(core.encoder.from_tables(name, [part]))

        self._commit_loop.submit(log, len(batch.rows) * len(schema.columns) * 8)

    async def _copy_lineage(self) -> None:
        try:
            lineage = await asyncio.to_thread(self._subscriber.call_json, LINEAGE)
        except PeerError:
            return
        await self._save_epochs([Epoch(*epoch) for epoch in lineage["epochs"]])
        if not self._is_stopped:
            await self._sessions.replace(lineage["sessions"])
        state_file, theirs, open_day = (
            self._core.state_file,
            by_date(lineage["unsaved"]),
            datetime.date.fromisoformat(lineage["day"]),
        )
        unsaved = {
            day: theirs.get(day, own)
            for day, own in state_file.unsaved.items()
            if day in theirs or day >= open_day
        }
        if unsaved != state_file.unsaved and not self._is_stopped:
            state_file.unsaved = unsaved
            await self._commit_loop.on_disk(state_file.save)

    async def _save_epochs(self, epochs: list[Epoch]) -> None:
        if epochs != self._core.state_file.epochs and not self._is_stopped:
            self._core.state_file.epochs = epochs
            await self._commit_loop.on_disk(self._core.state_file.save)
