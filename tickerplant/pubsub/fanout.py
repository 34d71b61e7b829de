"""Sends what has been logged to the subscribers, encoded once for all who want the same."""

import asyncio
import datetime
from dataclasses import dataclass, field
from typing import Any

from tickcore.errors import RetickError
from tickcore.ipc.frames import MessageKind, frame
from tickcore.ipc.server.connection import Connection
from tickcore.protocol.events import DayEnd, Roll, Sequences
from tickcore.protocol.stream import HEARTBEAT_S, boundary_message, event_message, rows_message
from tickcore.q.values import date, symbol
from tickerplant.core import TickerplantCore
from tickerplant.ingest._chunks import Chunk, View
from tickerplant.pubsub import torq
from tickerplant.pubsub.subscriber import SubscriberKind, SubscriberLink, Wanted

_MAX_BATCH_BYTES = 4 << 20
_CHECKPOINT_GAP_S = 0.05


class RowsEncoder:
    """Makes the messages that our own subscribers get, live or from the logs."""

    def __init__(self, core: TickerplantCore, wanted: Wanted) -> None:
        self._view = View(wanted)
        self._positions = {table: position for position, table in enumerate(core.schema) if table in wanted}

    def encode(self, chunk: Chunk, starts: Sequences, day: datetime.date) -> bytes:
        ranges: list[int] = []
        for table, row_count in chunk.row_counts.items():
            if table in self._positions:
                ranges += self._positions[table], starts[table], starts[table] + row_count
        return rows_message(day, ranges, *self._view.records(chunk)) if ranges else b""


@dataclass
class _Group:
    encoder: RowsEncoder | View | torq.QueryView
    subscribers: list[SubscriberLink] = field(default_factory=list)


class Fanout:
    def __init__(self, core: TickerplantCore) -> None:
        self.subscribers: dict[Connection, SubscriberLink] = {}
        """Every subscriber, live or catching up."""
        self.awaits_sync = False
        self._core = core
        self._live: set[SubscriberLink] = set()
        self._groups: dict[object, _Group] = {}
        self._day = core.log_set.day
        self._sequences, self._synced = core.sequences(), core.sequences()
        self._row_total = self._synced_total = sum(self._synced.values())
        self._batch: list[Chunk] = []
        self._batch_bytes = 0
        self._checkpoint_s = 0.0
        self._torq = torq.Announcer(core)

    def add(self, subscriber: SubscriberLink) -> None:
        self.subscribers[subscriber.connection] = subscriber
        subscriber.connection.on_close(lambda: self._remove(subscriber))

    def _remove(self, subscriber: SubscriberLink) -> None:
        del self.subscribers[subscriber.connection]
        self._live.discard(subscriber)
        self._regroup()

    def attach(self, subscriber: SubscriberLink) -> None:
        """From here on it gets what it now wants of all that is logged."""
        self.flush()
        if subscriber.connection in self.subscribers:
            self._live.add(subscriber)
            self._regroup()

    def _regroup(self) -> None:
        groups: dict[object, _Group] = {}
        for subscriber in self._live:
            is_ours = subscriber.dialect is SubscriberKind.RETICK
            key = is_ours, frozenset(subscriber.wanted.items()), frozenset(subscriber.queries.items())
            if key not in groups:
                groups[key] = _Group(
                    self._groups[key].encoder if key in self._groups else self._encoder(subscriber)
                )
            groups[key].subscribers.append(subscriber)
        self._groups = groups
        self.awaits_sync = any(subscriber.is_synced_only for subscriber in self._live)

    def _encoder(self, subscriber: SubscriberLink) -> RowsEncoder | View | torq.QueryView:
        if subscriber.dialect is SubscriberKind.RETICK:
            return RowsEncoder(self._core, dict(subscriber.wanted))
        view = View(dict(subscriber.wanted))
        return torq.QueryView(view, dict(subscriber.queries)) if subscriber.queries else view

    def publish(self, chunk: Chunk) -> None:
        if not self._core.parameters.pub_freq:
            self._send(chunk)
            return
        if not self._batch:
            asyncio.get_running_loop().call_later(self._core.parameters.pub_freq / 1000, self.flush)
        self._batch.append(chunk)
        self._batch_bytes += len(chunk.records)
        if self._batch_bytes > _MAX_BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Send the batch that pubFreq is holding."""
        if self._batch:
            records = b"".join(chunk.records for chunk in self._batch)
            self._batch, self._batch_bytes = [], 0
            for chunk in self._core.encoder.from_records(records):
                self._send(chunk)
            self.release()

    def _send(self, chunk: Chunk) -> None:
        starts = self._sequences
        self._sequences = ends = starts.copy()
        for table, row_count in chunk.row_counts.items():
            ends[table] += row_count
            self._row_total += row_count
        for group in self._groups.values():
            message = self._encode(group, chunk, starts)
            for subscriber in group.subscribers if message else ():
                if subscriber.is_lossy and subscriber.is_backed_up:
                    subscriber.skip({table: ends[table] for table in subscriber.wanted})
                else:
                    subscriber.push(message, self._row_total)

    def _encode(self, group: _Group, chunk: Chunk, starts: Sequences) -> bytes:
        """The rows are logged by now, so a subscriber's fault must not reach their publisher."""
        try:
            if isinstance(group.encoder, RowsEncoder):
                return group.encoder.encode(chunk, starts, self._day)
            return group.encoder.messages(chunk)
        except RetickError as error:
            for subscriber in group.subscribers:
                subscriber.connection.abort(f"its filter failed: {error}")
            return b""

    def announce(self, boundary: Roll | DayEnd) -> None:
        messages = {
            SubscriberKind.RETICK: boundary_message(boundary),
            SubscriberKind.TORQ: self._torq.message(boundary),
        }
        if isinstance(boundary, DayEnd):
            messages[SubscriberKind.KDB] = frame(MessageKind.ASYNC, [symbol(".u.end"), date(boundary.day)])
            self._day = boundary.next_day
        for subscriber in self._live:
            if subscriber.dialect in messages:
                subscriber.push(messages[subscriber.dialect], self._row_total)

    def note_synced(self, sequences: Sequences) -> None:
        self._synced, self._synced_total = sequences, sum(sequences.values())
        self.release()
        now_s = asyncio.get_running_loop().time()
        if now_s - self._checkpoint_s > _CHECKPOINT_GAP_S:
            self._checkpoint_s = now_s
            self._tell_ours("checkpoint")

    def release(self) -> None:
        for subscriber in self._live:
            subscriber.release(self._synced_total)

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._tell_ours("idle")

    def _tell_ours(self, event: str) -> None:
        """News that is true whenever it arrives, so it need not wait behind held rows."""
        message = event_message(event, synced=self._synced)
        for subscriber in self.subscribers.values():
            if subscriber.dialect is SubscriberKind.RETICK and not subscriber.is_backed_up:
                self._tell(subscriber, message)

    def say_goodbye(self) -> None:
        for subscriber in self.subscribers.values():
            if subscriber.dialect is SubscriberKind.RETICK:
                self._tell(subscriber, event_message("exit", synced=self._synced))

    def _tell(self, subscriber: SubscriberLink, message: bytes) -> None:
        subscriber.report_skipped(self._row_total)
        subscriber.release(self._synced_total)
        subscriber.connection.write(message)

    def status(self) -> list[dict[str, Any]]:
        return [
            {
                "peer": connection.peer,
                "dialect": subscriber.dialect.value,
                "tables": list(subscriber.wanted),
                "queued_bytes": subscriber.queued_bytes,
                "is_live": subscriber in self._live and not subscriber.is_joining,
                "is_slow": subscriber.is_slow,
            }
            for connection, subscriber in self.subscribers.items()
        ]
