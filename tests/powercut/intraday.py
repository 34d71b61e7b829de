"""Intraday mode: logs appear one by one and are committed, then joined into the HDB, then cleared."""

from hdb.format.partitions import folder_names
from hdb.intraday.manifest import intraday_dates
from hdb.intraday.reader import IntradayDay
from logrecovery.intraday.steps import Intraday
from tests.powercut import eod
from tests.support.databases import read_table, span
from tests.support.recovery import DAY
from tickcore.q.columns import concat_tables
from tickcore.q.qtypes import date_name


class Scenario(eod.Scenario):
    def __init__(self, trial):
        super().__init__(trial)
        self.directory = trial.root / "day" / "idb"
        self.folder = self.directory / date_name(DAY)
        self.marker = self.folder / "retick$" / "appending"
        self.logs = []
        self.commit_count, self.is_cleared = 0, False

    def live(self):
        settings = {"mode": "intraday", "intraday_directory": self.directory}
        intraday = Intraday(self.history.recovery(self.trial.root, self.disk, self.logs, **settings))
        for _ in range(10):
            for report in iter(intraday.step, None):
                self.note(report.days[0])
            if self.trial.has_met_error and self.trial.dice.random() < 0.5:
                continue
            if len(self.logs) == len(self.history.logs):
                break
            self.logs.append(self.history.logs[len(self.logs)])
        with self.trial.surviving_errors():
            for date in intraday.days_in_hdb():
                self.is_saved = True
                intraday.clear(date)
                self.is_cleared = True
        if not self.trial.faults:
            self.note_nothing_due()

    def note(self, report):
        super().note(report)
        if not report.error and report.stage == "intraday":
            self.commit_count = len(IntradayDay(self.folder).manifest.commits)

    def check(self):
        is_in_hdb = super().check()
        if not intraday_dates(self.directory):
            assert is_in_hdb or not self.commit_count, "3: intraday data went before the day was saved"
            assert not self.folder.exists() or not any(self.folder.iterdir()), "1: part of a date is left"
            return
        assert not self.is_cleared, "5: a date that was cleared has come back"
        stored = IntradayDay(self.folder)
        count = len(stored.manifest.commits)
        assert count >= self.commit_count, "3: an hour that was reported as committed is gone"
        if count:
            self.check_rows(stored, concat_tables(self.history.hours[:count]))
        elif not self.marker.exists():
            assert not folder_names(self.folder), "1: q would find rows that were never committed"

    def check_rows(self, stored, rows):
        """First as our servers read them, and then, unless an append is marked as under way, as q does."""
        sizes, syms = rows["size"].data.tolist(), rows["sym"].tolist()
        expected = sorted(zip(syms, sizes, strict=True))
        columns = [stored.chunks("trade", name, stored.in_sym_order()) for name in ("sym", "size")]
        codes, found = ([value for chunk in chunks for value in chunk.tolist()] for chunks in columns)
        assert [*zip([stored.names[code] for code in codes], found, strict=True)] == expected, (
            "5: rows differ"
        )
        assert stored.manifest.tables["trade"].spans == span(0, len(rows)), "5: the range is not the rows'"
        if not self.marker.exists():
            parts = [
                read_table(self.folder / name / "trade", self.folder) for name in folder_names(self.folder)
            ]
            whole = concat_tables(parts)
            assert whole.take(whole["size"].data.argsort()) == rows, "1: q would not find the committed rows"


def run(trial):
    scenario = Scenario(trial)
    trial.lives(scenario.live, scenario.check, call_count=trial.dice.choice([120, 500]))
    scenario.live()  # The last power cut may have undone a clearing that was killed before its sync.
    assert not intraday_dates(scenario.directory), "the day was never cleared"
