"""The loader, between a healthy tickerplant and a transactional database. Its own disk is what fails."""

import sqlite3
import threading
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from unittest.mock import patch

from tests.powercut.machine import ADDRESS, Machine, healthy_tickerplant
from tests.powercut.tickerplant import SCHEMA_TEXT, rows_of
from tickcore.client.publisher import Publisher
from tickcore.errors import DataError
from tickesp.iqloader import loader
from tickesp.iqloader.archiver import Archiver
from tickesp.iqloader.config import Config, TargetConfig
from tickesp.iqloader.layout import ColumnKind, Destination
from tickesp.iqloader.options import Options
from tickesp.iqloader.targets.base import Target
from tickesp.server import EspServer

STREAMS = ("trade", "book")


@dataclass(frozen=True)
class _Server(EspServer):
    machine: Machine = None

    def connect(self, address):
        return self.machine.connect(address)


class Sqlite(Target):
    """Its database is `config.location`, in memory. A crash may fall on either side of a commit."""

    failures = sqlite3.Error
    types = dict.fromkeys(ColumnKind, "TEXT")

    def connect(self):
        return sqlite3.connect(self.config.location, uri=True)

    def type_name(self, column):
        return "TEXT"

    def apply(self, load):
        self.fs.step("load", load.manifest)
        super().apply(load)

    def _each(self, statement, rows):
        return self.connection.executemany(statement, rows).rowcount

    def insert(self, part, path, delimiters):
        return self._each(self.insert_statement(part.layout), delimiters.rows(path.read_bytes().decode()))

    def update(self, layout, rows):
        return self._each(self.insert_statement(layout).replace("INSERT", "REPLACE"), rows)

    def delete(self, layout, keys):
        raise AssertionError("no key is ever deleted")


class Scenario:
    def __init__(self, trial, machine, database):
        self.trial, self.dice, self.disk = trial, trial.dice, trial.mount("loader")
        self.server, self.feed = _Server((ADDRESS,), machine=machine), Publisher(machine.connect())
        self.database = database
        target = TargetConfig("DuckDB", _location(trial))
        streams = {stream: Destination(stream) for stream in STREAMS}
        self.config = Config(target, streams, trial.root / "loader" / "work" / "files", 5, False)
        self.numbers, self.sent = count(1), {stream: [] for stream in STREAMS}
        self.promised = dict.fromkeys(STREAMS, 0)

    def archiver(self, *arguments):
        """In place of its thread, the archiver falls behind by a seeded number of loads."""
        archiver, waiting = Archiver(*arguments), deque()

        def work_off(left_count):
            while len(waiting) > left_count:
                archiver.apply(waiting.popleft())

        def submit(load):
            self.promised |= {part.after.stream: part.after.sequence for part in load.parts}
            waiting.append(load)
            work_off(self.dice.randrange(4))

        archiver.start, archiver.submit, archiver.finish = lambda: None, submit, lambda: work_off(0)
        return archiver

    def live(self):
        for stream in self.dice.choices(STREAMS, k=self.dice.randint(1, 3)):
            sizes = [next(self.numbers) for _ in range(self.dice.choice([1, 6, 40]))]
            self.feed.publish(stream, rows_of(stream, sizes))
            self.sent[stream] += sizes
        with self.trial.surviving_errors():
            if self.dice.random() < 0.5:
                with suppress(DataError):  # A load that was being finished may lack its files.
                    loader.recover(self.config, Options(), self.disk)
                reached = self.check()
                lost = [stream for stream in STREAMS if reached[stream] < self.promised[stream]]
                assert not lost, "6: -R did not archive a load that had been finished"
            loader.archive(self.config, self.server, Options(), threading.Event(), self.disk)

    def query(self, table, columns):
        if not self.database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall():
            return []
        return self.database.execute(f"SELECT {columns} FROM {table}").fetchall()

    def check(self):
        """Gives the checkpoints, up to which the tables must hold each row once."""
        stored = self.query("retick_checkpoint", "stream_name, CAST(next_sequence AS INTEGER)")
        reached = dict.fromkeys(STREAMS, 0) | dict(stored)
        for stream in STREAMS:
            sizes = self.sent[stream][: reached[stream]]
            expected = sorted({size % 5: size for size in sizes}.values()) if stream == "book" else sizes
            rows = rows_of(stream, expected)
            cells = zip(rows["sym"].tolist(), expected, rows["price"].data.tolist(), strict=True)
            found = self.query(stream, "CAST(sym AS BLOB), CAST(size AS INTEGER), CAST(price AS REAL)")
            assert sorted(found) == sorted(cells), f"5: {stream} does not hold the rows up to its checkpoint"
        return reached


def _location(trial):
    return f"file:{trial.folder.name}?mode=memory&cache=shared"


def run(trial):
    with (
        healthy_tickerplant(trial, SCHEMA_TEXT) as machine,
        closing(sqlite3.connect(_location(trial), uri=True)) as database,
    ):
        scenario = Scenario(trial, machine, database)
        with patch.dict(loader._TARGETS, DuckDB=Sqlite), patch.object(loader, "Archiver", scenario.archiver):
            trial.lives(scenario.live, scenario.check, call_count=70)
        assert scenario.check() == {stream: len(sizes) for stream, sizes in scenario.sent.items()}
