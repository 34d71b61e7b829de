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

from tickcore.drift import conform
from tickcore.errors import PeerError, RetickError, UsageError
from tickcore.fs import FileSystem
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.qtypes import date_name
from tickcore.schema import Schema, TableSchema, is_plain_name
from tickcore.subscriber import stock
from tickcore.subscriber.client import Subscriber
from tickcore.subscriber.events import (
    Batch,
    Connected,
    DayEnd,
    Disconnected,
    Event,
    Gap,
    Idle,
    Interleaved,
    Position,
    Request,
    Roll,
    Unfit,
    by_date,
    by_iso_date,
)
from tickerplant._chunks import Layout
from tickerplant.appending import Append
from tickerplant.ledger import Epoch
from tickerplant.logbook import DAILY, INTERVAL
from tickerplant.parameters import TickerplantParameters
from tickerplant.pipeline import Pipeline
from tickerplant.plant import Plant, open_ledger, snapshot_path
from tickerplant.rejects import Rejects
from tickerplant.sessions import Sessions
from tickerplant.validation import Encoder

logger = logging.getLogger(__name__)

SEED, LINEAGE = ".retick.seed", ".retick.lineage"
_RETRY_S = 0.25


def seed_of(pipeline: Pipeline) -> dict[str, Any]:
    """What a new spare needs to begin at the start of today."""
    plant, mark = pipeline.plant, pipeline.mark()
    paths = {table: snapshot_path(plant.ledger, table) for table in plant.windows}
    snapshots = {
        table: base64.b64encode(path.read_bytes()).decode() for table, path in paths.items() if path.exists()
    }
    return {"day": mark.day.isoformat(), "starts": mark.days[mark.day], "snapshots": snapshots}


def lineage_of(plant: Plant, sessions: Sessions) -> dict[str, Any]:
    """What a spare needs besides rows, so that the primary's subscribers can resume on it."""
    return {
        "epochs": plant.ledger.epochs,
        "sessions": sessions.committed,
        "unsaved": by_iso_date(plant.ledger.unsaved),
        "day": plant.logbook.day.isoformat(),
    }


def seed_ledger(parameters: TickerplantParameters, fs: FileSystem) -> None:
    """On a first start, wait for the other tickerplant, which says what day it is."""
    if not (address := parameters.primary or parameters.tickerplant):
        return
    with closing(open_ledger(parameters, fs)) as ledger:
        if ledger.days:
            return
        with _wait_for(address, parameters) as client:
            if parameters.primary:
                seed = client.call_json(SEED)
                for table, snapshot in seed["snapshots"].items():
                    if is_plain_name(table):
                        fs.replace_file(snapshot_path(ledger, table), base64.b64decode(snapshot))
                ledger.days[datetime.date.fromisoformat(seed["day"])] = seed["starts"]
            else:
                ledger.days[stock.current_day(client)] = {}
        ledger.save()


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

    def __init__(self, pipeline: Pipeline, subscriber: Subscriber) -> None:
        self.link_fault: str | None = "not yet connected"
        self._pipeline, self._plant, self._subscriber = pipeline, pipeline.plant, subscriber
        self._is_stopped = False

    async def run(self) -> None:
        events = iter(self._subscriber)
        try:
            while (event := await asyncio.to_thread(next, events, None)) and not self._is_stopped:
                self._note_link(event)
                await self._take(event)
                if self._pipeline.room:
                    await asyncio.shield(self._pipeline.room)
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
                changes = {table: rows for table, rows in parts.values() if table in self._plant.windows}
                self._pipeline.check_clock(self._plant.clock.now_ns())
                for chunk in self._plant.encoder.from_interleaved(parts, order):
                    self._pipeline.submit(Append(self._pipeline, chunk, changes), len(chunk.records))
            case Roll(_, interval):
                self._pipeline.submit_boundary(partial(self._plant.roll, interval))
            case DayEnd(_, _, next_day):
                self._pipeline.submit_boundary(partial(self._plant.day_end, next_day))


class Chain(Follower):
    """Its place in the upstream log is its own count of the day's rows."""

    def __init__(self, pipeline: Pipeline, rejects: Rejects, warn: Callable[[str], None]) -> None:
        plant, mark = pipeline.plant, pipeline.mark()
        parameters, first = plant.parameters, mark.days[mark.day]
        assert parameters.tickerplant
        counts = {table: mark.sequences[table] - first.get(table, 0) for table in plant.schema}
        epoch = stock.AFTER_GAP if mark.day.isoformat() in plant.ledger.gaps else None
        request = Request(start="today", resume=Position(counts, epoch, mark.day), batching="interleaved")
        connect = partial(Client, login=parameters.login)
        folder = parameters.upstream_log_directory
        subscriber = Subscriber(
            [parameters.tickerplant], request, connect, plant.schema, folder, as_stock=True
        )
        super().__init__(pipeline, subscriber)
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
                self._plant.ledger.gaps.setdefault(day.isoformat(), reason)
                await self._pipeline.on_disk(self._plant.ledger.save)
            case Unfit(record, reason):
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

    def __init__(self, pipeline: Pipeline, sessions: Sessions) -> None:
        plant, mark = pipeline.plant, pipeline.mark()
        assert plant.parameters.primary
        position = Position(dict(mark.sequences), plant.ledger.epoch or None, mark.day, mark.interval)
        request = Request(
            start=mark.day, resume=position, synced_only=True, batching="interleaved", as_logged=True
        )
        connect = partial(Client, login=plant.parameters.login)
        super().__init__(pipeline, Subscriber([plant.parameters.primary], request, connect))
        self._sessions = sessions
        self._lanes = plant.lanes

    async def _take(self, event: Event) -> None:
        match event:
            case Connected(address, primary, position, outline) if outline:
                if (
                    primary.schema != self._plant.schema
                    or primary.interval_tables != self._plant.interval_tables
                ):
                    raise UsageError(
                        f"the primary at {address} has another schema or intradayTables. Copy its own."
                    )
                await self._pipeline.settled()
                if any(
                    position.sequences.get(x, 0) != end for x, end in self._plant.logbook.sequences.items()
                ):
                    raise RetickError(
                        f"the logs in {self._plant.parameters.log_directory} hold rows that the primary at "
                        f"{address} lacks, as after a promotion. Move that folder aside to keep them, and "
                        "start this spare afresh."
                    )
                if outline.lineage != self._plant.ledger.lineage:
                    await self._pipeline.between_rows(partial(self._plant.adopt_lineage, outline.lineage))
                    await self._pipeline.on_disk(self._plant.ledger.save)
                await self._copy_lineage()
                if self._plant.ledger.epoch != primary.epoch:
                    await self._save_epochs(
                        [*self._plant.ledger.epochs, Epoch(primary.epoch, position.sequences)]
                    )
            case Idle():
                await self._copy_lineage()
            case Batch():
                await self._take_as_logged(event, event.schema or self._plant.logged_schema[event.table])
            case Interleaved():
                await self._use(self._plant.lanes)
                await super()._take(event)
            case _:
                await super()._take(event)

    async def _use(self, lanes: list[Schema]) -> None:
        if lanes != self._lanes:
            self._lanes = lanes
            await self._pipeline.between_rows(partial(self._plant.logbook.adopt_schema, lanes))

    async def _take_as_logged(self, batch: Batch, schema: TableSchema) -> None:
        """Rows from before a change of schema are logged as they were, and published as the table now is."""
        plant, name = self._plant, batch.table
        lane = INTERVAL if name in plant.interval_tables else DAILY
        await self._use([x | {name: schema} if at == lane else x for at, x in enumerate(self._lanes)])
        encoder = Encoder({name: schema}, [Layout(schema, lane, False)], plant.parameters.include_columns)
        now, place = plant.logged_schema.get(name), f"the primary's log of {date_name(batch.day)}"
        rows = [conform(batch.rows, now, now.column_names, place)] if now else []

        def log() -> None:
            for chunk in encoder.from_tables(name, [batch.rows]):
                plant.append(chunk)
            for part in rows:
                if name in plant.windows:
                    plant.windows[name].replay(part)
                self._pipeline.publish(plant.encoder.from_tables(name, [part]))

        self._pipeline.submit(log, len(batch.rows) * len(schema.columns) * 8)

    async def _copy_lineage(self) -> None:
        try:
            lineage = await asyncio.to_thread(self._subscriber.call_json, LINEAGE)
        except PeerError:
            return
        await self._save_epochs([Epoch(*epoch) for epoch in lineage["epochs"]])
        if not self._is_stopped:
            await self._sessions.replace(lineage["sessions"])
        ledger, theirs, open_day = (
            self._plant.ledger,
            by_date(lineage["unsaved"]),
            datetime.date.fromisoformat(lineage["day"]),
        )
        unsaved = {
            day: theirs.get(day, own)
            for day, own in ledger.unsaved.items()
            if day in theirs or day >= open_day
        }
        if unsaved != ledger.unsaved and not self._is_stopped:
            ledger.unsaved = unsaved
            await self._pipeline.on_disk(ledger.save)

    async def _save_epochs(self, epochs: list[Epoch]) -> None:
        if epochs != self._plant.ledger.epochs and not self._is_stopped:
            self._plant.ledger.epochs = epochs
            await self._pipeline.on_disk(self._plant.ledger.save)
