"""Publishes buffers of records, reads the replies, and fails over to a spare with what has had none."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self, cast

from tickcore.client.publisher import Publisher
from tickcore.errors import PeerError
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.q.qtypes import QType
from tickcore.q.values import (
    Array,
    Atom,
    Dictionary,
    Symbols,
    Table,
    Value,
    Vector,
    boolean,
    long,
    symbol,
    symbols,
    to_name,
)
from tickcore.system.clock import Clock
from tickesp.records import RecordBatch, Records
from tickesp.server import EspServer

_log = logging.getLogger(__name__)

# A tickerplant stops reading from a publisher that leaves 1 MiB of replies unread. These keep below that.
_MAX_UNANSWERED_ROWS = 1 << 17
_MAX_UNANSWERED_MESSAGES = 1024
_MAX_MESSAGE_BYTES = 4 << 20
_RETRY_S = 0.2


@dataclass(frozen=True)
class Blocks:
    row_count: int = 0
    """With 0, a whole buffer travels as one envelope, which gives the same rows as many small ones."""
    are_transactions: bool = False

    def messages(self, buffer: RecordBatch) -> list[RecordBatch]:
        if self.are_transactions or not self.row_count:
            return [buffer]
        starts = range(0, len(buffer), self.row_count)
        return [buffer.cut(start, min(start + self.row_count, len(buffer))) for start in starts]


@dataclass(frozen=True)
class Reply:
    records: Records
    refused: dict[str, Array]
    """Each cause, with its rows."""
    dropped_count: int

    @classmethod
    def read(cls, records: Records, answer: Dictionary) -> Self:
        refused, dropped = cast(tuple[Dictionary, Atom], answer.values)
        causes = zip(cast(Symbols, refused.keys), cast(list[Vector], refused.values), strict=True)
        return cls(records, {to_name(cause.value): rows.data for cause, rows in causes}, dropped.value)


class Sender:
    """`on_reply` is called for each message, with a reply for each stream in it."""

    def __init__(
        self,
        server: EspServer,
        blocks: Blocks,
        on_reply: Callable[[list[Reply]], None],
        failover_s: float,
        clock: Clock,
    ) -> None:
        self.resent_count = 0
        self._server = server
        self._blocks = blocks
        self._on_reply = on_reply
        self._failover_s = failover_s
        self._clock = clock
        self._unanswered: deque[tuple[RecordBatch, bytes]] = deque()
        self._unanswered_rows = 0
        self._client = self._find_primary(server.addresses)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    @property
    def unanswered(self) -> list[Records]:
        return [records for batch, _ in self._unanswered for records in batch.parts]

    def send(self, buffer: RecordBatch, wait: bool) -> None:
        """With `wait`, the buffer goes only when all before it has been acknowledged.

        A buffer of transactions has only one stream.
        """
        messages = [message for part in self._blocks.messages(buffer) for message in self._encoded(part)]
        if wait:
            self.settle()
        for batch, message in messages:
            while self._unanswered and (
                len(self._unanswered) >= _MAX_UNANSWERED_MESSAGES
                or self._unanswered_rows + len(batch) > _MAX_UNANSWERED_ROWS
            ):
                self._read_reply()
            self._unanswered.append((batch, message))
            self._unanswered_rows += len(batch)
            try:
                self._client.write(message)
            except PeerError as error:
                self._fail_over(error)

    def settle(self) -> None:
        while self._unanswered:
            self._read_reply()

    def _encoded(self, batch: RecordBatch) -> Iterator[tuple[RecordBatch, bytes]]:
        """Wide rows are halved, between transactions, until they are well within a tickerplant's limit."""
        message = frame(MessageKind.SYNC, self._call(batch))
        step = self._blocks.row_count if self._blocks.are_transactions else 1
        if len(message) <= _MAX_MESSAGE_BYTES or len(batch) <= step:
            yield batch, message
            return
        middle = max(len(batch) // step // 2, 1) * step
        yield from self._encoded(batch.cut(0, middle))
        yield from self._encoded(batch.cut(middle, len(batch)))

    def _call(self, batch: RecordBatch) -> Value:
        if len(batch.parts) == 1:
            return call_of(".retick.publish", *self._arguments(batch.parts[0]))
        parts: list[Value] = [self._arguments(records) for records in batch.parts]
        return call_of(".retick.interleave", parts, Vector(QType.INT, batch.interleaving()))

    def _arguments(self, records: Records) -> list[Value]:
        options: dict[str, Value] = {
            "blockRows": long(self._blocks.row_count),
            "transaction": boolean(self._blocks.are_transactions),
        }
        if kept := {name: Vector(QType.BOOLEAN, mask) for name, mask in records.kept.items() if mask.any()}:
            options["shineThrough"] = Table({**kept})
        ops = Vector(QType.CHAR, records.ops)
        return [
            symbol(records.stream),
            [*records.rows.columns.values()],
            ops[0] if (records.ops == records.ops[0]).all() else ops,
            Dictionary(symbols(options), [*options.values()]),
        ]

    def _read_reply(self) -> None:
        try:
            response = self._client.response()
        except PeerError as error:
            self._fail_over(error)
            return
        batch, _ = self._unanswered.popleft()
        self._unanswered_rows -= len(batch)
        answers = cast(list[Dictionary], [response] if len(batch.parts) == 1 else response)
        self._on_reply([Reply.read(*each) for each in zip(batch.parts, answers, strict=True)])

    def _fail_over(self, error: PeerError) -> None:
        if len(self._server.addresses) == 1:
            raise error
        _log.warning("Failing over: %s", error)
        others_first = sorted(self._server.addresses, key=lambda address: address == self._client.address)
        self._client = self._find_primary(others_first)
        self.resent_count += self._unanswered_rows
        _log.warning(
            "Publishing to %s, first what was not acknowledged. Up to %s rows may be duplicated.",
            self._client.address,
            f"{self._unanswered_rows:,}",
        )
        try:
            for _, message in self._unanswered:
                self._client.write(message)
        except PeerError as another:
            self._fail_over(another)

    def _find_primary(self, addresses: Iterable[Address]) -> Client:
        """With a spare, waits for either to take publishers: a spare does so only once it is promoted."""
        addresses, reasons = list(addresses), {}
        deadline_s = self._clock.monotonic_s() + self._failover_s
        while True:
            for address in addresses:
                try:
                    return self._open(address)
                except PeerError as error:
                    if len(addresses) == 1:
                        raise
                    if address not in reasons:
                        _log.warning("Cannot publish yet: %s", error)
                    reasons[address] = str(error)
            if self._clock.monotonic_s() >= deadline_s:
                raise PeerError(f"gave up after {self._failover_s:g} s: {' Also, '.join(reasons.values())}")
            self._clock.sleep(_RETRY_S)

    def _open(self, address: Address) -> Client:
        client = self._server.connect(address)
        try:
            if Publisher(client).describe(self._server.project).role == "spare":
                raise PeerError(
                    f"{address} is a spare. To make it the primary, run: retick promote {address}"
                )
        except BaseException:
            client.close()
            raise
        return client
