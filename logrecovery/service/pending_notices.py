"""Recovery that picks its own days, and so must remember those that it saved but has yet to tell of."""

import datetime
from pathlib import Path
from urllib.parse import quote

from hdb.write.partition_swap import Stage
from logrecovery.eod.recovery import Recovery
from logrecovery.eod.writedown import Replayed
from logrecovery.replay.discovery import DayLogs
from logrecovery.report import Report
from tickcore.q.qtypes import date_name
from tickcore.system.fs import PRIVATE_FOLDER


class UnattendedRecovery(Recovery):
    """A day stays due until `note_told`, by an empty file in the HDB's `retick$/untold`.

    After a kill it is recovered again, which changes no data and gives the report that was lost.
    """

    def run(self) -> Report:
        if not self.watched_days():
            return super().run()
        return Report([self.recover(day) for day in self.due_days()])

    @property
    def merges(self) -> bool:
        """Its folder's logs are the day's, whichever tickerplant wrote those before them."""
        return not self.parameters.replace

    def is_due(self, day: DayLogs) -> bool:
        return self._mark(day.date).exists() or super().is_due(day)

    def publish_in(self, stage: Stage, replayed: Replayed) -> None:
        mark = self._mark(replayed.day.date)
        self.fs.ensure_folder(mark.parent)
        self.fs.replace_file(mark, b"")
        super().publish_in(stage, replayed)

    def note_told(self, report: Report) -> None:
        for day in report.days:
            if day.stage != "intraday" and (mark := self._mark(day.date)).exists():
                self.fs.remove(mark)

    def _mark(self, date: datetime.date) -> Path:
        """Several processes may save to one HDB, each with its own hook and recipients."""
        name = f"{date_name(date)}_{quote(self.parameters.name, safe='')}"
        return self.store.root / PRIVATE_FOLDER / "untold" / name
