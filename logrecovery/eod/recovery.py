"""End-of-day recovery: find each date's logs, replay them, and write the day down as a partition."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator
from pathlib import Path

from hdb.write.store import Store
from logrecovery.eod.needs_recovery import needs_recovery
from logrecovery.eod.replay_day import DayReplayer, ReplayedDay
from logrecovery.eod.writedown import PartitionWriter
from logrecovery.parameters import RecoveryParameters
from logrecovery.progress import Progress, no_bar
from logrecovery.replay.day_logs import DayLogs
from logrecovery.replay.find_days import DayFinder
from logrecovery.replay.log_index import Listing
from logrecovery.replay.selection import Selection
from logrecovery.report import DayReport, Report, reporting
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import FileSystem
from tickcore.system.sparing_disk import SparingDisk
from tickcore.system.stamps import stamp_of


class Recovery:
    """`source` lists the logs, if they are not local. Without `progress`, speedometer lines are logged."""

    always_merges = False
    """Whether a partition's rows from other logs are kept even without the `merge` parameter."""

    def __init__(
        self,
        parameters: RecoveryParameters,
        source: Listing | None = None,
        progress: Progress | None = None,
        fs: FileSystem | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.parameters = parameters
        self.selection = Selection(parameters)
        logs = [*parameters.log_file_list, *filter(None, [parameters.log_directory])]
        self.fs = fs = fs or SparingDisk(logs)
        self.store = Store(parameters.hdb_directory, fs)
        self.finder = DayFinder(parameters, source, clock, self._saved_stamp)
        merges = parameters.merge or (self.always_merges and not parameters.replace)
        self.replayer = DayReplayer(parameters, self.store, merges, self.finder.today, progress, fs, clock)
        self._progress = progress or no_bar

    def run(self) -> Report:
        return Report([self.recover(day) for day in self.finder.requested_days()])

    def unsaved_days(self) -> Iterator[DayLogs]:
        """The days that have ended, and whose logs have something that the HDB lacks, one at a time."""
        dates = list(filter(self._is_unsaved, self.finder.unsettled_dates()))
        return (day for day in map(self.finder.day, dates) if day.logs)

    def _is_unsaved(self, date: datetime.date) -> bool:
        if not self.finder.day(date).has_ended(self.finder.today()):
            return False
        if self.needs_recovery(day := self.finder.day(date)):
            return True
        self.finder.settle(day)
        return False

    def _saved_stamp(self, date: datetime.date) -> int | None:
        return stamp_of(*self.store.files_of(date), *filter(None, [self.parameters.schema_file]))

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
