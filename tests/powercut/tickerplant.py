"""The tickerplant, with a feed and two subscribers that remember all that it told them.

Each row has a number of its own, in `size`, from which its other values follow.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import count, islice
from random import Random

import numpy as np

from tests.powercut.disk import Stopped
from tests.powercut.machine import ADDRESS, running, unlisted_parameters
from tests.support.clock import FakeClock
from tests.support.tickerplant import take_until
from tickcore.client.publisher import Publisher
from tickcore.client.subscriber import Subscriber
from tickcore.errors import DataError, QError
from tickcore.ipc.frames import call_of
from tickcore.log.findings import FindingKind
from tickcore.log.names import find_gaps, find_logs, in_order
from tickcore.log.read.reader import LogReader
from tickcore.log.read.sources import schema_of
from tickcore.log.records import HEADER
from tickcore.log.sidecar import read_sidecar
from tickcore.protocol import events
from tickcore.protocol.events import Request
from tickcore.protocol.messages import END_DAY
from tickcore.q import wire
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, long, symbol, symbols, vector

SCHEMA_TEXT = """\
trade:([]time:`timespan$();sym:`symbol$();size:`long$();price:`float$())
quote:([]time:`timespan$();sym:`symbol$();size:`long$();price:`float$())
book:([sym:`symbol$()]size:`long$();price:`float$())
"""
TABLES = ("trade", "quote", "book")
_HOUR_S = 3600
_MOST_EVENTS = 300
"""Ends the wait for an event that will never come."""


def rows_of(table, sizes):
    """Runs of prices are zero, and so look like sectors that were never written."""
    sizes = np.array(sizes, np.int64)
    columns = {
        "time": vector(QType.TIMESPAN, sizes),
        "sym": symbols("ABCDE").take(sizes % 5),
        "size": vector(QType.LONG, sizes),
        "price": vector(QType.FLOAT, np.where(sizes // 100 % 3 == 1, 0, sizes + 0.1)),
    }
    return Table(columns).select([name for name in columns if (table, name) != ("book", "time")])


def records_in(data):
    """The whole records at the start of a log, as q's -11! would find them, and how many bytes are left."""
    records, at = [], len(HEADER)
    with suppress(DataError):
        while at < len(data) and data.startswith(HEADER):
            record, end = wire.decode_at(data, at)
            if not record:
                break
            records.append(record)
            at = end
    return records, len(data) - at


class Reader:
    """A subscriber over all the tickerplant's lives. `rows` maps each table's sequence numbers to rows."""

    def __init__(self, session):
        self.session, self.rows, self.committed = session, defaultdict(dict), {}
        self._position = None

    def connect(self, machine):
        """A session is not told where it was: the tickerplant must remember."""
        request = Request(
            start="oldest", session=self.session, resume=None if self.session else self._position
        )
        self._subscriber = Subscriber([ADDRESS], request, machine.connect)
        self._events = iter(self._subscriber)
        self.read_until(events.Connected)

    def read_until(self, last):
        for event in islice(self._events, _MOST_EVENTS):
            self._take(event)
            self._position = self._subscriber.position
            if isinstance(event, last | events.Disconnected):
                return

    def _take(self, event):
        match event:
            case events.Connected(_, _, position):
                for table, number in self.committed.items():
                    assert position.sequences[table] >= number, (
                        "5: a session was sent rows that it had committed"
                    )
            case events.Batch(table, rows, start, end):
                seen = self.rows[table]
                assert start <= len(seen), "5: a subscriber missed rows"
                for number, size in zip(range(start, end), rows["size"].data.tolist(), strict=True):
                    assert seen.setdefault(number, size) == size, (
                        "5: one sequence number was given to two rows"
                    )
            case events.Rewind(sequences):
                for table, start in sequences.items():
                    self.rows[table] = {
                        number: size for number, size in self.rows[table].items() if number < start
                    }

    def commit(self):
        sequences = self._subscriber.position.sequences
        self._subscriber.commit(sequences)
        self.committed = sequences

    def catch_up(self, sequences):
        for _ in range(_MOST_EVENTS):
            if all(self._position.sequences[table] >= number for table, number in sequences.items()):
                return
            self.read_until(events.Event)


class Scenario:
    def __init__(self, trial):
        self.trial, self.dice, self.disk = trial, trial.dice, trial.mount("tp")
        self.clock, self.logs = FakeClock(), trial.root / "tp" / "logs"
        self.interval_tables = self.dice.choice([(), ("trade",), ("trade", "book")])
        self.schema_text = SCHEMA_TEXT
        self.readers = [Reader(None), Reader("audit")]
        self.numbers = count(1)
        self.sent = {table: [] for table in TABLES}
        self.acknowledged, self.refused, self.rejected = set(), set(), set()
        self.day = ""
        self.sealed, self.torn, self.found_at_start = {}, {}, {}

    def parameters(self):
        settings = {"log_directory": self.logs, "intraday_tables": self.interval_tables}
        return unlisted_parameters(self.trial.folder, self.schema_text, retry_interval=20, **settings)

    def live(self):
        self.clock.sleep(self.dice.choice([0, 0, 0, _HOUR_S, 24 * _HOUR_S]))
        if self.dice.random() < 0.15:
            self.schema_text += f"extra{next(self.numbers)}:([]time:`timespan$();sym:`symbol$())\n"
        delays = Random(self.dice.random())
        with (
            self.trial.surviving_errors(),
            running(self.parameters(), self.disk, self.clock, delays) as machine,
        ):
            self.serve(machine)

    def serve(self, machine):
        self.machine, self.feed = machine, Publisher(machine.connect())
        self.unsynced, self.unsynced_rejects, self.connected = [], [], []
        logged = self.check_restart()
        try:
            if self.trial.faults:
                self.work()
            else:
                self.check_deliveries(logged)
        finally:
            machine.halt()
            for reader in self.connected:
                with suppress(Stopped, QError):
                    reader.read_until(events.Disconnected)

    def work(self):
        for reader in self.readers:
            if self.dice.random() < (0.3 if reader.session else 0.7):
                reader.connect(self.machine)
                self.connected.append(reader)
        steps = {self.send: 10, self.publish: 5, self.flush: 2, self.pause: 2, self.commit: 3}
        steps |= {self.roll: 1, self.end_day: 1.5, self.pass_an_hour: 1}
        steps |= {self.send_misfit: 3, self.misfit_two_days: 0.5, self.publish_to_full_disk: 0.7}
        for step in self.dice.choices(list(steps), list(steps.values()), k=self.dice.randrange(30)):
            self.disk.trace.append(f"FEED: {step.__name__}")
            try:
                step()
            except QError:
                if not self.trial.has_met_error:
                    raise
                self.machine.run(0.1)
                with suppress(QError):
                    self.dice.choice([self.end_day, self.flush])()
            self.machine.run(self.dice.random() / 200)
        if self.dice.random() < 0.2:
            self.machine.stop()
            if not self.trial.has_met_error:
                self.note_synced()

    def next_update(self):
        table = self.dice.choice(TABLES)
        sizes = [next(self.numbers) for _ in range(self.dice.choice([1, 1, 4, 20, 90]))]
        self.sent[table] += sizes
        return table, sizes

    def send(self):
        table, sizes = self.next_update()
        self.feed.publish(table, rows_of(table, sizes), wait=False)
        self.unsynced += sizes

    def publish(self):
        table, sizes = self.next_update()
        try:
            self.feed.publish(table, rows_of(table, sizes))
        except QError:
            self.refused.update(sizes)
            raise
        self.acknowledged.update(sizes + self.unsynced)

    def publish_to_full_disk(self):
        self.flush()
        self.trial.faults.fill_disk()
        self.publish()

    def send_misfit(self):
        self.unsynced_rejects.append(next(self.numbers))
        self.feed.client.send(call_of(".u.upd", symbol("unknown"), long(self.unsynced_rejects[-1])))

    def misfit_two_days(self):
        self.send_misfit()
        self.feed.client.send(END_DAY.request(True))
        self.send_misfit()
        self.flush()

    def flush(self):
        self.feed.flush()
        self.note_synced()

    def note_synced(self):
        self.acknowledged.update(self.unsynced)
        if not self.machine.service.status()["rejected_unsaved_total"]:
            self.rejected.update(self.unsynced_rejects)

    def pause(self):
        """Longer than syncInterval."""
        self.machine.run(0.2)
        if not self.trial.has_met_error:
            self.note_synced()

    def roll(self):
        if self.interval_tables:
            self.feed.client.call_json(".retick.roll")

    def end_day(self):
        self.day = self.feed.client.call_json(".retick.eod", True)["day"].replace(".", "-")
        self.acknowledged.update(self.unsynced)

    def pass_an_hour(self):
        self.clock.sleep(_HOUR_S)

    def commit(self):
        for reader in self.connected:
            if reader.session:
                reader.read_until(events.Event)
                reader.commit()

    def check_restart(self):
        """Gives each table's rows in the logs."""
        tp = self.feed.describe()
        assert tp.day.isoformat() >= self.day, "3: a day that had ended was reopened"
        self.day = tp.day.isoformat()
        logged = self.read_logs()
        for table, sizes in logged.items():
            kept = set(sizes)
            assert sizes == [size for size in self.sent[table] if size in kept], (
                "5: rows are doubled or out of order"
            )
            assert tp.sequences[table] == len(sizes), "5: sequence numbers do not count the logged rows"
        present = {size for sizes in logged.values() for size in sizes}
        assert self.acknowledged <= present, "2: acknowledged rows are lost"
        assert not self.refused & present, "5: a refused row was logged"
        self.acknowledged = present
        for table, seen in self.readers[1].rows.items():
            assert list(seen.values()) == logged[table][: len(seen)], "2: rows sent to a session are lost"
        self.check_cut_bytes()
        return logged

    def read_logs(self):
        paths = in_order(find_logs([self.logs]))
        assert {*self.logs.iterdir()} == {*paths, self.logs / "retick$"}, "1: a stray file is with the logs"
        assert not find_gaps(paths), "5: an interval log is missing"
        reader, logged = LogReader(schema_of(paths)), {table: [] for table in TABLES}
        for path in paths:
            assert records_in(path.read_bytes())[1] == 0, f"1: q cannot replay all of {path.name}"
            for block in reader.blocks(path):
                for table in block.columns:
                    rows, sizes = block.table(table), block.table(table)["size"].data.tolist()
                    sent = rows_of(table, sizes)
                    assert rows.select(list(sent.columns)) == sent, "2: the log has a row that was never sent"
                    assert block.ranges[table].start == len(logged[table]), "5: sequence numbers jump"
                    logged[table] += sizes
            if reader.logs[-1].sidecar.sealed:
                self.sealed[path] = path.read_bytes()
        assert all(found.kind is FindingKind.OPEN for found in reader.findings), f"1: {reader.findings}"
        assert len(reader.findings) == 1 + bool(self.interval_tables), "3: an earlier log was left unsealed"
        return logged

    def check_cut_bytes(self):
        """What a start cuts off a log, it keeps."""
        self.torn |= {path: path.read_bytes() for path in self.logs.glob("retick$/*.torn")}
        for path, before in self.found_at_start.items():
            after = path.read_bytes()
            tails = [data for kept, data in self.torn.items() if kept.name.startswith(f"{path.name}.")]
            ends = [len(before), *(len(before) - len(tail) for tail in tails if before.endswith(tail))]
            is_whole = any(after[len(HEADER) :].startswith(before[len(HEADER) : end]) for end in ends)
            assert is_whole, f"6: bytes were cut off {path.name} and not kept"
        self.found_at_start = {}

    def check_deliveries(self, logged):
        for reader in self.readers:
            reader.connect(self.machine)
            reader.catch_up({table: len(sizes) for table, sizes in logged.items()})
            reader.read_until(events.CaughtUp | events.Idle)
            received = {table: list(reader.rows[table].values()) for table in TABLES}
            assert received == logged, "5: a subscriber's rows differ from the logs"
        base = Subscriber([ADDRESS], Request(("book",), base_data=True), self.machine.connect)
        parts = [
            event.rows for event in take_until(base, events.BaseEnd) if isinstance(event, events.BaseRows)
        ]
        state = sorted(size for rows in parts for size in rows["size"].data.tolist())
        assert state == sorted({size % 5: size for size in logged["book"]}.values()), "5: the window is wrong"

    def check_disk(self):
        for path in find_logs([self.logs] if self.logs.exists() else []):
            sidecar = read_sidecar(path)
            is_there = not sidecar.record_count or sidecar.size_bytes <= path.stat().st_size
            assert is_there, "2: rows that a sidecar counts as synced are lost"
        for path, data in (self.sealed | self.torn).items():
            assert path.exists() and path.read_bytes() == data, f"3, 6: {path.name} has changed"
        kept = [
            record
            for path in self.logs.glob("retick$/*.rejects")
            for record in records_in(path.read_bytes())[0]
        ]
        assert self.rejected <= {record[-1].value for record in kept}, "6: rejects are lost"
        if (
            self.logs.exists()
            and self.disk.trace[-1].startswith("POWER CUT")
            and not self.trial.has_met_error
        ):
            self.found_at_start = {
                path: path.read_bytes() for path in find_logs([self.logs])
            } | self.found_at_start


def run(trial):
    scenario = Scenario(trial)
    trial.lives(scenario.live, scenario.check_disk, call_count=trial.dice.choice([100, 350]))
