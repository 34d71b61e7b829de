"""`retick.connect`: publishing to a tickerplant, subscribing to it, and querying any process, from Python."""

from __future__ import annotations

import datetime
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self, cast

import pyarrow as pa

from retick.api.convert import to_python
from tickcore.arrow.from_python import table_from_python
from tickcore.arrow.incoming import from_arrow
from tickcore.arrow.outgoing import to_arrow
from tickcore.client.publisher import Publisher
from tickcore.client.subscriber import Subscriber
from tickcore.errors import DataError, PeerError, UsageError
from tickcore.ipc.address import Address, parse_address
from tickcore.ipc.auth.login import Login
from tickcore.ipc.client import Client
from tickcore.protocol import events
from tickcore.protocol.events import NAMED_STARTS, Position, Request, Sequences, Start
from tickcore.protocol.messages import END_DAY, ROLL, STATUS
from tickcore.q.schema import Schema
from tickcore.q.values import Table, string
from tickcore.text.literals import parse_date

logger = logging.getLogger(__name__)


def connect(
    address: str | int,
    *,
    user: str = "",
    password: str = "",
    key_file: str | Path | None = None,
    tls: bool = False,
    ca_file: str | Path | None = None,
) -> RemoteProcess:
    """Connect to `[host]:port[:user:password]`."""
    login = Login(
        user, password, Path(key_file) if key_file else None, tls, Path(ca_file) if ca_file else None
    )
    return RemoteProcess(parse_address(str(address)), login)


class RemoteProcess:
    """A call that finds the link broken raises PeerError, and the next call connects again."""

    def __init__(self, address: Address, login: Login) -> None:
        self._address, self._connect = address, partial(Client, login=login)
        self._link = self._connect(address)

    @property
    def _client(self) -> Client:
        if self._link.is_closed:
            self._link = self._connect(self._address)
            vars(self).pop("schema", None)
        return self._link

    @cached_property
    def schema(self) -> Schema:
        """The tickerplant's tables."""
        return Publisher(self._client).describe().schema

    def publish(self, table: str, data: Any, wait: bool = True) -> None:
        """Publish a pandas or Polars DataFrame, Arrow data, a dict of columns, a list of rows, or one row.

        Leave the first column out to have the time stamped, unless a pandas index of times supplies it. With
        `wait`, this returns once the rows are on stable storage. Without it, call `flush` to learn what
        became of them.
        """
        publisher = Publisher(self._client)
        if table not in self.schema:
            raise UsageError(f"{self._address} has no table {table}. It has {', '.join(self.schema)}.")
        try:
            rows = table_from_python(data, self.schema[table])
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise DataError(f"cannot make columns of {table} from this data: {error}") from error
        if rows.num_rows:
            publisher.publish(table, from_arrow(rows, self.schema[table]), wait)

    def flush(self) -> None:
        """Wait until all that was published is on stable storage. A refusal raises DataError."""
        if refused_count := Publisher(self._link).flush():
            raise DataError(
                f"{self._address} refused {refused_count} updates, and kept them in its reject log."
            )

    def subscribe(
        self,
        tables: str | Iterable[str] = (),
        syms: str | Iterable[str] = (),
        start: str | datetime.date | int | Mapping[str, int] | Position = "now",
        *,
        synced: bool = True,
        ordered: bool = True,
        timeout_s: float | None = None,
    ) -> Subscription:
        """Follow tables (default: all) for some syms (default: all), on a new connection.

        `start` is "now", "today", "oldest", a date, a sequence number or one for each table, or an earlier
        subscription's `position`. Without `synced`, rows come sooner, and a power cut may take some back.
        Without `ordered`, rows that arrive together come as one batch a table, not as they were published.
        """
        names = _names(tables)
        resume: Position | None = None
        if isinstance(start, Integral):
            start = dict.fromkeys(names or self.schema, int(start))
        if isinstance(start, Mapping):
            if unknown := start.keys() - set(names or self.schema):
                raise UsageError(f"start names {min(unknown)}, which is not a table of this subscription.")
            start = Position({table: int(number) for table, number in start.items()})
        if isinstance(start, Position):
            resume, start = start, "now"
        request = Request(
            names,
            _names(syms),
            _start(start),
            resume,
            synced_only=bool(synced),
            batching="interleaved" if ordered else "by_table",
        )
        return Subscription(Subscriber([self._address], request, self._connect), timeout_s)

    def query(self, text: str) -> Any:
        """Run q-sql on an RDB, an HDB or a gateway. A table comes as Arrow, with its keys as columns."""
        return to_python(self._client.request(string(text)))

    def status(self) -> dict[str, Any]:
        return self._client.call_json(STATUS)

    def roll(self) -> None:
        self._client.call_json(ROLL)

    def end_day(self, force: bool = False) -> None:
        self._client.call_json(END_DAY, bool(force))

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Subscription:
    """Yields Arrow record batches, and reconnects with no gap or repeat.

    A batch's schema has the metadata `table`, `start` and `end`, the last two being sequence numbers
    counted before the sym filter. After `timeout_s` with no rows, `next` raises TimeoutError, and may be
    called again.
    """

    def __init__(self, subscriber: Subscriber, timeout_s: float | None) -> None:
        self._subscriber, self._events, self._timeout_s = subscriber, iter(subscriber), timeout_s
        self._runs: Iterator[pa.RecordBatch] = iter(())
        self._held_back: Sequences = {}
        """Where each table stands, while the subscriber is ahead by the rows left in `_runs`."""
        if isinstance(first := next(self._events), events.Disconnected):
            self.close()
            raise PeerError(first.reason)

    @property
    def position(self) -> Position:
        """Just past the last batch. Pass it as `start` to carry on from there."""
        ahead = self._subscriber.position
        return replace(ahead, sequences=ahead.sequences | self._held_back)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        if (batch := next(self._runs, None)) is not None:
            return batch
        started_s = time.monotonic()
        for event in self._events:
            match event:
                case events.Batch(table, rows, start, end) if len(rows):
                    return _labelled(_record_batch(rows), table, start, end)
                case events.Interleaved():
                    self._runs = self._split(event)
                    if (batch := next(self._runs, None)) is not None:
                        return batch
                case events.Rewind(sequences):
                    raise DataError(
                        f"the tickerplant lost rows that it had sent, from {sequences} on. Drop them. "
                        "This subscription goes on from there."
                    )
                case events.Gap(_, reason):
                    raise DataError(f"rows were missed: {reason} This subscription goes on with live rows.")
                case events.Rejected(_, reason) | events.Disconnected(_, reason):
                    logger.warning("%s", reason)
            if self._timeout_s is not None and time.monotonic() - started_s > self._timeout_s:
                raise TimeoutError(f"no rows came in {self._timeout_s:g} s")
        raise StopIteration

    def _split(self, arrived: events.Interleaved) -> Iterator[pa.RecordBatch]:
        """Each table is converted once and then sliced, which is far cheaper than converting each run."""
        self._held_back = {batch.table: batch.start for batch in arrived.batches.values()}
        converted = {
            key: _record_batch(batch.rows) for key, batch in arrived.batches.items() if len(batch.rows)
        }
        for key, rows, start, end in arrived.runs():
            if key in converted:
                table = arrived.batches[key].table
                self._held_back[table] = end
                yield _labelled(converted[key].slice(rows.start, rows.stop - rows.start), table, start, end)
        self._held_back = {}

    def close(self) -> None:
        self._runs = iter(())
        self._subscriber.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _record_batch(rows: Table) -> pa.RecordBatch:
    return to_arrow(rows).combine_chunks().to_batches()[0]


def _labelled(batch: pa.RecordBatch, table: str, start: int, end: int) -> pa.RecordBatch:
    return batch.replace_schema_metadata({"table": table, "start": str(start), "end": str(end)})


def _names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(filter(None, [names] if isinstance(names, str) else names or ()))


def _start(start: object) -> Start:
    if isinstance(start, datetime.datetime) or not isinstance(start, str | datetime.date):
        raise UsageError("a subscription starts at a day or a sequence number, never at a time.")
    return cast(Start, parse_date(start) if isinstance(start, str) and start not in NAMED_STARTS else start)
