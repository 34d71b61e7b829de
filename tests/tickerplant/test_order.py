"""One publisher's order across tables, by every route."""

import errno
import itertools
import random

import pytest

import retick
from tests.support import commands
from tests.support.commands import wait_until
from tests.support.logs import batches_of
from tests.support.tickerplant import logged, take_until, tickerplant_thread
from tickcore.client.publisher import Publisher
from tickcore.client.subscriber import Subscriber
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.log.names import find_logs
from tickcore.log.read.reader import LogReader
from tickcore.log.read.sources import schema_of
from tickcore.protocol.events import Batch, CaughtUp, Interleaved, Position, Request
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, string, symbol, text_of
from tickcore.system.fs import File, FileSystem

SCHEMA = """\
trade:([]time:`timespan$();sym:`symbol$();size:`long$();note:())
quote:([]time:`timespan$();sym:`symbol$();size:`long$();note:())
"""
_DICE = random.Random(1)
SENT = [(_DICE.choice(["trade", "quote"]), size) for size in range(300)]
"""Each row's table and size. A size that 3 divides has the sym A."""

TYPES = {"exact": [QType.LONG], "converted": [QType.INT], "both": [QType.LONG] * 40 + [QType.INT]}


def send(client, qtypes=(QType.LONG,)):
    """In one write, so that the tickerplant takes many updates at once."""
    rows = [
        (table, [symbol("BA"[size % 3 == 0]), Atom(qtype, size), string("x" * (size % 4))])
        for (table, size), qtype in zip(SENT, itertools.cycle(qtypes))
    ]
    client.write(
        b"".join(frame(MessageKind.ASYNC, call_of(".u.upd", symbol(table), row)) for table, row in rows)
    )


def publish(tp, qtypes=(QType.LONG,)):
    with Client(tp.address) as client:
        send(client, qtypes)
        assert Publisher(client).flush() == 0


def rows_in(batches):
    return [(batch.table, size) for batch in batches for size in batch.rows["size"].data.tolist()]


def batches_until(events, row_count):
    batches = []
    while sum(batch.end - batch.start for batch in batches) < row_count:
        event = take_until(events, lambda event: isinstance(event, Batch | Interleaved))[-1]
        batches += [event] if isinstance(event, Batch) else runs_of(event)
    return batches


def runs_of(arrived):
    for key, rows, start, end in arrived.runs():
        whole = arrived.batches[key]
        sequences = None if whole.sequences is None else whole.sequences[rows]
        yield Batch(whole.table, whole.rows.take(rows), start, end, whole.day, sequences)


def in_log(tp):
    [log] = find_logs([tp.logs])
    return rows_in(batches_of(LogReader(schema_of([log])), log))


def wait_for_all(tp):
    wait_until(lambda: sum(tp.status()["synced"].values()) == len(SENT), "every row")


@pytest.mark.parametrize("qtypes", TYPES.values(), ids=TYPES)
@pytest.mark.parametrize("pub_freq", [0, 20])
@pytest.mark.parametrize("intraday_tables", [[], ["trade"]])
def test_live_subscribers_get_rows_as_they_were_published(tmp_path, qtypes, pub_freq, intraday_tables):
    with (
        tickerplant_thread(tmp_path, SCHEMA, pub_freq=pub_freq, intraday_tables=intraday_tables) as tp,
        Client(tp.address) as kdb,
        Subscriber([tp.address], Request(batching="interleaved")) as ours,
    ):
        kdb.request(call_of(".u.sub", symbol(""), symbol("")))
        events = iter(ours)
        take_until(events, CaughtUp)
        publish(tp, qtypes)
        assert rows_in(batches_until(events, len(SENT))) == SENT
        pushed = []
        while len(pushed) < len(SENT):
            _, table, rows = kdb.receive_frame(30).value()
            pushed += [(text_of(table), size) for size in rows["size"].data.tolist()]
            assert list(rows["note"]) == [string("x" * (size % 4)) for size in rows["size"].data.tolist()]
        assert pushed == SENT
    for table in ("trade", "quote"):
        assert logged(tp.logs, table) == [size for name, size in SENT if name == table]
    assert intraday_tables or in_log(tp) == SENT


@pytest.mark.parametrize("as_kdb_tick", [False, True])
@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("syms", [(), ("A",)])
def test_batches_in_order_number_their_rows_and_cover_every_sequence(tmp_path, as_kdb_tick, is_live, syms):
    request = Request(syms=syms, start="today", batching="interleaved")
    with (
        tickerplant_thread(tmp_path, SCHEMA, intraday_tables=[]) as tp,
        Subscriber([tp.address], request, as_kdb_tick=as_kdb_tick) as subscriber,
    ):
        events = iter(subscriber)
        if is_live:
            take_until(events, CaughtUp)
        publish(tp)
        batches = batches_until(events, len(SENT))
    assert rows_in(batches) == [(table, size) for table, size in SENT if not syms or size % 3 == 0]
    reached = {"trade": 0, "quote": 0}
    for batch in batches:
        sizes = [size for table, size in SENT if table == batch.table]
        numbers = range(batch.start, batch.end) if batch.sequences is None else batch.sequences.tolist()
        assert [sizes[number] for number in numbers] == batch.rows["size"].data.tolist()
        assert batch.start == reached[batch.table]
        assert all(batch.start <= number < batch.end for number in numbers)
        reached[batch.table] = batch.end


@pytest.mark.parametrize("as_kdb_tick", [False, True])
def test_catching_up_keeps_order_from_any_rows(tmp_path, as_kdb_tick):
    starts = {"trade": 7, "quote": 31}
    skipped = {row for table, count in starts.items() for row in [r for r in SENT if r[0] == table][:count]}
    request = Request(resume=Position(starts), batching="interleaved")
    with tickerplant_thread(tmp_path, SCHEMA, intraday_tables=[]) as tp:
        publish(tp)
        with Subscriber([tp.address], request, as_kdb_tick=as_kdb_tick) as subscriber:
            batches = batches_until(iter(subscriber), len(SENT) - len(skipped))
    assert rows_in(batches) == [row for row in SENT if row not in skipped]


def test_a_subscriber_that_does_not_ask_for_order_gets_one_batch_a_table(tmp_path):
    with tickerplant_thread(tmp_path, SCHEMA) as tp:
        publish(tp)
        with Subscriber([tp.address], Request(start="today")) as subscriber:
            batches = batches_until(iter(subscriber), len(SENT))
    assert [batch.table for batch in batches] == ["trade", "quote"]


@pytest.mark.parametrize("link", ["primary", "tickerplant"])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_spare_and_a_chain_log_rows_in_their_upstreams_order(tmp_path, link, is_live):
    with tickerplant_thread(tmp_path / "a", SCHEMA, intraday_tables=[]) as upstream:
        if not is_live:
            publish(upstream)
        with tickerplant_thread(
            tmp_path / "b", SCHEMA, intraday_tables=[], **{link: upstream.port}
        ) as follower:
            if is_live:
                wait_until(lambda: any(each["is_live"] for each in upstream.status()["subscribers"]))
                publish(upstream)
            wait_for_all(follower)
    assert in_log(follower) == SENT


def test_python_subscriptions_are_in_order_and_resume_between_any_two_batches(tmp_path):
    def rows_of(batch):
        return [(batch.schema.metadata[b"table"].decode(), size) for size in batch["size"].to_pylist()]

    with tickerplant_thread(tmp_path, SCHEMA) as tp, retick.connect(tp.port) as connection:
        publish(tp)
        received, start = [], "today"
        while len(received) < len(SENT):
            with connection.subscribe(start=start, timeout_s=30) as subscription:
                for _ in range(40):
                    received += rows_of(next(subscription)) if len(received) < len(SENT) else []
                start = subscription.position
        assert received == SENT
        with connection.subscribe(start="today", ordered=False, timeout_s=30) as subscription:
            assert rows_of(next(subscription)) == [row for row in SENT if row[0] == "trade"]


class FullIntervalLog(FileSystem):
    is_full = False

    def open(self, path):
        file = super().open(path)
        return FullLog(self, file) if path.name.endswith("_0000") else file


class FullLog(File):
    def __init__(self, disk, file):
        super().__init__(file.path, file.descriptor)
        self.disk = disk

    def write_at(self, offset_bytes, data):
        if self.disk.is_full:
            raise OSError(errno.ENOSPC, "No space left on device", str(self.path))
        super().write_at(offset_bytes, data)


def test_when_only_one_log_takes_its_rows_each_is_still_logged_and_published_once(tmp_path):
    disk = FullIntervalLog()
    with (
        tickerplant_thread(tmp_path, SCHEMA, fs=disk, intraday_tables=["trade"], retry_interval=10) as tp,
        Client(tp.address) as client,
        Subscriber([tp.address], Request(batching="interleaved")) as subscriber,
    ):
        events = iter(subscriber)
        take_until(events, CaughtUp)
        disk.is_full = True
        send(client)
        wait_until(lambda: tp.status()["problems"], "the failed write")
        disk.is_full = False
        received = rows_in(batches_until(events, len(SENT)))
    for table in ("trade", "quote"):
        expected = [size for name, size in SENT if name == table]
        assert logged(tp.logs, table) == [size for name, size in received if name == table] == expected


@pytest.mark.parametrize("row_limit", [123, len(SENT)])
def test_esp_subscribe_writes_rows_as_they_were_published(tmp_path, row_limit):
    with tickerplant_thread(tmp_path, SCHEMA, intraday_tables=[]) as tp:
        publish(tp)
        done = commands.retick(
            "subscribe", "-p", str(tp.port), "-d", ",", "--from", "today", "--count", str(row_limit)
        )
    fields = [line.split(",") for line in done.stdout.splitlines()]
    assert [(line[0], int(line[4])) for line in fields] == SENT[:row_limit]
