"""Follows the tickerplant from the checkpoints on, through restarts, promotions and schema changes."""

import logging
import threading
from collections.abc import Callable, Collection

from tickcore.client.subscriber import Subscriber
from tickcore.errors import DataError, PeerError, UsageError
from tickcore.protocol import events
from tickcore.q.schema import Schema, TableSchema, as_declared
from tickcore.system.clock import Clock
from tickesp.iqloader.archiver import Archiver
from tickesp.iqloader.collector import STATE, Collector
from tickesp.iqloader.layout import ArchiveLayout
from tickesp.iqloader.options import Options
from tickesp.iqloader.targets.base import CHECKPOINTS
from tickesp.server import EspServer

logger = logging.getLogger(__name__)


def check_streams(streams: Collection[str], schema: Schema) -> None:
    if unknown := [stream for stream in streams if stream not in schema]:
        raise UsageError(
            f"the tickerplant has no stream {unknown[0]}. It has {', '.join(schema)}. Take it out of the "
            "loader's file or, to archive the rest of its rows, put it back in the schema."
        )


class StreamFollower:
    """`owed` are the windows whose state is still to be fetched."""

    def __init__(
        self,
        server: EspServer,
        collector: Collector,
        archiver: Archiver,
        layout_of: Callable[[TableSchema], ArchiveLayout],
        owed: set[str],
        options: Options,
        stop: threading.Event,
        clock: Clock,
    ) -> None:
        self.problems: list[str] = []
        self._server, self._collector, self._archiver = server, collector, archiver
        self._layout_of, self._owed, self._options = layout_of, owed, options
        self._stop, self._clock = stop, clock
        self._heard_at_s = clock.monotonic_s()
        self._is_in_base = self._is_done = False
        self._schema: Schema = {}
        self._layouts: dict[str, ArchiveLayout] = {}
        """Of the streams as they are defined now."""

    def run(self) -> None:
        while not (self._is_done or self._stop.is_set()):
            try:
                self._subscribe(self._next_streams())
            finally:
                self._collector.discard()

    def _resumed(self, streams: Collection[str]) -> dict[str, int]:
        checkpoints = self._collector.checkpoints
        return {stream: checkpoints[stream].sequence for stream in streams if stream not in self._owed}

    def _next_streams(self) -> list[str]:
        """A subscription resumes from one epoch. Streams left in different ones are checked in turn."""
        streams = list(self._collector.modes)
        epochs = {stream: self._collector.checkpoints[stream].epoch for stream in self._resumed(streams)}
        if len(set(epochs.values())) <= 1:
            return streams
        stale = next(epoch for epoch in epochs.values() if epoch != self._collector.epoch)
        return [stream for stream, epoch in epochs.items() if epoch == stale]

    def _subscribe(self, streams: list[str]) -> None:
        """Until the link drops, or the subscription must be made anew."""
        asked = self._resumed(streams)
        epoch = next((self._collector.checkpoints[stream].epoch for stream in asked), None)
        resume, project = events.Position(asked, epoch), self._server.project
        request = events.Request(
            tuple(streams), resume=resume, base_data=True, synced_only=True, project=project, as_logged=True
        )
        is_connected = self._is_in_base = False
        with Subscriber(self._server.addresses, request, self._server.connect) as subscriber:
            for event in subscriber:
                self._archiver.check()
                if isinstance(event, events.Connected):
                    is_connected = True
                    if not self._settle(event, asked) or len(streams) < len(self._collector.modes):
                        return
                elif isinstance(event, events.Disconnected) and is_connected:
                    logger.warning("Lost the tickerplant: %s Trying again.", event.reason)
                    break
                self._take(event)
                if self._is_done or self._stop.is_set():
                    break
        if not self._is_in_base:
            self._collector.flush()

    def _settle(self, connected: events.Connected, asked: dict[str, int]) -> bool:
        """Move the checkpoints to the tickerplant's epoch. False if it has lost archived rows."""
        collector, position = self._collector, connected.position
        collector.epoch = position.epoch or ""
        self._schema = connected.tp.schema
        check_streams(position.sequences, self._schema)
        self._layouts = {stream: self._layout_of(self._schema[stream]) for stream in position.sequences}
        collector.layouts |= self._layouts
        lost = {stream: end - position.sequences[stream] for stream, end in asked.items()}
        for stream, count in lost.items():
            if count and collector.modes[stream] == STATE:
                logger.warning(
                    "The tickerplant has lost %d changes to %s. Taking its state afresh.", count, stream
                )
                self._owed.add(stream)
                continue
            if count:
                self.problems.append(
                    f"The tickerplant has lost the last {count:,} archived rows of {stream}. They stay in "
                    "the database, and will be there twice if a feed sends them again."
                )
                logger.warning("%s", self.problems[-1])
            if count or collector.checkpoints[stream].epoch != collector.epoch:
                collector.advance(stream, position.sequences[stream])
        collector.flush()
        return not any(lost.values())

    def _logged_layout(self, logged: TableSchema) -> ArchiveLayout:
        """For rows from before their table lost or retyped a column."""
        table = as_declared(logged, self._schema[logged.name])
        layout, keys = self._layout_of(table), self._layouts[table.name].keys
        if {field.source for field in layout.keys} != {field.source for field in keys}:
            raise DataError(
                f"the window {table.name} had other keys when some of its changes were logged. To archive it "
                f"afresh, drop the table {layout.destination} and delete its row in "
                f"{CHECKPOINTS.destination}."
            )
        return layout

    def _take(self, event: events.Event) -> None:
        collector = self._collector
        match event:
            case events.Batch(stream, rows, _, end, schema=logged):
                collector.use_layout(stream, self._logged_layout(logged) if logged else self._layouts[stream])
                collector.add(stream, rows, end)
            case events.BaseStart(stream):
                self._is_in_base = True
                collector.advance(stream, 0).replaces = collector.modes[stream] == STATE
            case events.BaseRows(stream, rows):
                collector.add_base(stream, rows)
            case events.BaseEnd(stream, sequence):
                collector.advance(stream, sequence)
                collector.flush()
                self._owed.discard(stream)
                self._is_in_base = False
            case events.CaughtUp():
                collector.flush()
                self._is_done = not self._options.follows
        if isinstance(event, events.Disconnected):
            self._check_patience(event.reason)
        elif not isinstance(event, events.Idle):
            self._heard_at_s = self._clock.monotonic_s()
        elif self._owed:
            self._check_patience("Its base data has stalled.")
        if (
            self._options.follows
            and not self._is_in_base
            and self._archiver.has_rested(self._options.interval_s)
        ):
            collector.flush()

    def _check_patience(self, reason: str) -> None:
        """Once it has the existing data, a loader that follows waits for ever."""
        is_waiting_for_base = self._owed or not self._options.follows
        if is_waiting_for_base and self._clock.monotonic_s() - self._heard_at_s > self._options.wait_s:
            raise PeerError(
                f"the tickerplant has sent nothing for {self._options.wait_s:g} s. {reason} "
                "Run again, or raise -W."
            )
