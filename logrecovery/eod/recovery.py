"""End-of-day recovery: find each date's logs, replay them, and write the day down as a partition."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from pathlib import Path

from hdb.write.store import Store
from logrecovery.eod.needs_recovery import needs_recovery
from logrecovery.eod.replay_day import DayReplayer, ReplayedDay
from logrecovery.eod.writedown import PartitionWriter
from logrecovery.parameters import RecoveryParameters
from logrecovery.progress import Progress, no_bar
from logrecovery.replay.discovery import DayLogs
from logrecovery.replay.find_days import DayFinder, Listing
from logrecovery.replay.selection import Selection
from logrecovery.report import DayReport, Report, reporting
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem


class Recovery:
    """`source` lists the logs, if they are not local. Without `progress`, speedometer lines are logged."""

    always_merges = False
    """Whether a partition's rows from other logs are kept even without the `merge` parameter."""

    def __init__(
        self,
        parameters: RecoveryParameters,
        source: Listing | None = None,
        progress: Progress | None = None,
        fs: FileSystem = DISK,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.parameters = parameters
        self.selection = Selection(parameters)
        self.fs = fs
        self.store = Store(parameters.hdb_directory, fs)
        self.finder = DayFinder(parameters, source, clock)
        merges = parameters.merge or (self.always_merges and not parameters.replace)
        self.replayer = DayReplayer(parameters, self.store, merges, self.finder.today, progress, fs, clock)
        self._progress = progress or no_bar

    def run(self) -> Report:
        return Report([self.recover(day) for day in self.finder.requested_days()])

    def unsaved_days(self) -> list[DayLogs]:
        """The days that have ended, and whose logs have something that the HDB lacks."""
        return list(filter(self.needs_recovery, self.finder.ended_days()))

    def needs_recovery(self, day: DayLogs) -> bool:
        return needs_recovery(day, self.replayer.schema(day), self.selection, self.store)

    def recover(self, day: DayLogs) -> DayReport:
        """A failure is in the report, and is not raised."""
        report = DayReport(day.date)
        with reporting(report):
            self.write_down(day.date, lambda scratch: self.replayer.replay(day, scratch, report))
        return report

    def write_down(self, date: datetime.date, replay: Callable[[Path], ReplayedDay]) -> None:
        """Take the date's lock, have `replay` give its tables from a scratch folder, and save them."""
        self.store.check_sym()
        with self.store.stage(date) as stage:
            replayed = replay(stage.scratch)
            self._before_writing(date)
            PartitionWriter(
                replayed, self.parameters, self.store, stage, self._progress, self.fs
            ).write_down()

    def _before_writing(self, date: datetime.date) -> None:
        """For a subclass. The day has passed its checks, and the HDB is still as it was."""
