"""End-of-day recovery, run in each of its ways, onto each kind of database in `histories`."""

import shutil

from hdb.write.store import Store
from logrecovery.backfill.planner import replay_apart
from logrecovery.eod.recovery import Recovery
from logrecovery.report import reporting
from logrecovery.service.pending_notices import UnattendedRecovery
from tests.powercut.disk import Stopped
from tests.powercut.histories import history, tables_in
from tests.support.databases import files_of, read_table
from tests.support.recovery import DAY

HISTORY_COUNT = 24


class Scenario:
    def __init__(self, trial):
        self.trial, self.history = trial, history(trial.dice.randrange(HISTORY_COUNT))
        shutil.copytree(self.history.template, trial.root)
        self.disk, self.hdb = trial.mount("db", "day"), trial.root / "db" / "hdb"
        self.is_saved = self.is_tidy = self.was_warned = self.is_sym_torn = False
        self.ways = trial.dice.choice(
            [[self.by_hand, self.as_watcher], [self.as_watcher], [self.as_backfill], [self.unattended]]
        )
        self.log_bytes = [path.read_bytes() for path in self.history.logs]

    def live(self):
        self.trial.dice.choice(self.ways)()

    def recovery(self, kind=Recovery):
        return self.history.recovery(self.trial.root, self.disk, self.history.logs, kind)

    def by_hand(self):
        self.note(self.recovery().run().days[0])

    def as_watcher(self):
        recovery = self.recovery()
        for day in recovery.unsaved_days():
            return self.note(recovery.recover(day))
        return self.note_nothing_due()

    def as_backfill(self):
        recovery = self.recovery()
        scratch = self.trial.dice.choice([recovery.store.private, self.trial.root / "day"]) / "backfill"
        with self.trial.surviving_errors():
            self.disk.remove(scratch)
            replayed = replay_apart(recovery, recovery.finder.requested_days()[0], scratch)
            recovery.store.enumerate(replayed.symbols())
            with reporting(replayed.report):
                recovery.write_down(DAY, lambda _: replayed)
            self.note(replayed.report)

    def unattended(self):
        recovery = self.recovery(UnattendedRecovery)
        report = recovery.run()
        assert report.days or self.is_saved, "6: a day was saved, and nobody was told"
        if self.trial.faults and self.trial.dice.random() < 0.5:
            self.was_warned |= self.trial.has_met_error
            raise Stopped  # During the hand-over.
        for day in report.days:
            self.note(day)
        if self.is_saved:
            with self.trial.surviving_errors():
                recovery.mark_notified(report)

    def note_nothing_due(self):
        self.is_saved = True
        self.is_tidy = self.is_tidy or not self.was_warned

    def note(self, report):
        """A run that meets an error may leave work undone, if it says so."""
        self.was_warned |= self.trial.has_met_error
        if report.error:
            assert self.trial.has_met_error, f"3: recovery cannot be run again: {report.error}"
        elif report.stage != "intraday":
            self.is_saved = True
            self.is_tidy = self.is_tidy or not self.trial.has_met_error

    def check(self):
        """Gives whether the day is in the database."""
        history, tables = self.history, tables_in(self.hdb)
        assert [path.read_bytes() for path in history.logs] == self.log_bytes, "3: a log has changed"
        is_new = _with_rows(tables) == _with_rows(history.after)
        assert is_new or _with_rows(tables) == _with_rows(history.before), "3: the day is neither old nor new"
        assert is_new or not self.is_saved, "3: a day that was reported as saved is gone"
        origins = Store(self.hdb).origins(DAY)
        claims_new = {name for name, origin in origins.items() if len(origin.logs) == len(history.logs)}
        assert claims_new == ({"trade", "quote"} if is_new else set()), (
            "5: the manifest is not the partition's"
        )
        self.check_files(is_new)
        if is_new:
            self.check_kept(tables)
        return is_new

    def check_files(self, is_new):
        files, expected = files_of(self.hdb.parent), self.history.files
        assert {name for name in files if not name.endswith("$")} <= expected.keys(), (
            "1: there is a stray file"
        )
        if self.is_tidy:
            assert files.keys() == expected.keys(), "1: a partition lacks a table"
        sym, before = files.get("hdb/sym", b""), self.history.template / "db" / "hdb" / "sym"
        if not expected["hdb/sym"].startswith(sym) and not (before.exists() and sym == before.read_bytes()):
            self.is_sym_torn = True
        if is_new and not self.is_sym_torn:
            same = {name for name in files if files[name] == expected.get(name)}
            assert same >= files.keys() & expected.keys(), "4: the bytes differ from an undisturbed run's"

    def check_kept(self, tables):
        aside = [path.read_bytes() for path in self.hdb.glob("retick$/rejects/*/[!.]*")]
        for unusable in self.history.set_aside:
            assert any(data.endswith(unusable) for data in aside), "6: what could not be used was not kept"
        for (day, name), old in _with_rows(self.history.before).items():
            if tables[day, name] != old:
                pattern = f"displaced/*/{name}" if self.is_tidy else f"*/*/**/{name}"
                places = self.hdb.parent.glob(f"*/retick$/**/{pattern}")
                assert any(read_table(place, self.hdb) == old for place in places), (
                    "3: a replaced table is lost"
                )


def _with_rows(tables):
    return {key: table for key, table in tables.items() if len(table)}


def run(trial):
    scenario = Scenario(trial)
    trial.lives(scenario.live, scenario.check, call_count=trial.dice.choice([80, 250, 250]))
    assert scenario.is_saved
