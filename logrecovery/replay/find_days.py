"""Lists the logs that the parameters name, in a folder or on a log streamer, and groups them by date."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from pathlib import Path

from logrecovery.parameters import RecoveryParameters
from logrecovery.replay.discovery import DayLogs, Log, by_date, ordered
from tickcore.errors import RetickError
from tickcore.log.names import find_logs
from tickcore.log.read.sources import FileSource, LogSource
from tickcore.q.qtypes import date_name
from tickcore.system.clock import Clock

Listing = Callable[[], Sequence[LogSource]]


class DayFinder:
    """Each call lists the logs afresh, and gives the oldest day first. `remote` lists a log streamer's."""

    def __init__(self, parameters: RecoveryParameters, remote: Listing | None, clock: Clock) -> None:
        self.last_listed: list[DayLogs] = []
        """What `dated_days` last gave."""
        self._parameters = parameters
        self._remote = remote
        self._clock = clock

    def requested_days(self) -> list[DayLogs]:
        """For a run that was told what to recover: every log, under the date that it is to be saved to."""
        logs, date = self._logs(), self._parameters.date
        if not logs:
            raise RetickError(f"there are no logs in {self._place()}. Name the tickerplant's log files.")
        if date is None:
            if undated := [log.source.name for log in logs if not log.parsed.day]:
                raise RetickError(
                    f"{undated[0]} has no date in its name. Nothing was written. "
                    "Give --date (in a parameter file, date), or leave that log out."
                )
            return by_date(logs)
        # A folder of many days' logs is not poured into one partition: there the date picks its own.
        named = {str(path) for path in self._parameters.log_file_list}
        if len({log.parsed.day for log in logs if log.source.name not in named} - {None}) > 1:
            logs = [log for log in logs if log.source.name in named or log.parsed.day == date]
            if not logs:
                raise RetickError(
                    f"{self._place()} has logs of several dates, but none of {date_name(date)}."
                )
        return [DayLogs(date, tuple(logs))]

    def dated_days(self) -> list[DayLogs]:
        """For a run that picks its own days: it ignores undated files, and waits for the folder to appear."""
        folder = self._parameters.log_directory
        if not self._remote and folder and not folder.exists():
            return []
        self.last_listed = by_date(self._logs())
        return self.last_listed

    def ended_days(self) -> list[DayLogs]:
        ended = {day.date for day in self.dated_days() if day.has_ended(self.today())}
        # Listed again, because a day's last log may have appeared between the listing and the seal.
        return [day for day in self.dated_days() if day.date in ended]

    def today(self) -> datetime.date:
        return datetime.datetime.fromtimestamp(self._clock.now_ns() / 1e9, self._parameters.timezone).date()

    def _paths(self) -> Sequence[Path]:
        folder = self._parameters.log_directory
        return self._parameters.log_file_list or ([folder] if folder else [])

    def _place(self) -> str:
        return ", ".join(map(str, self._paths())) or "the log streamer's folder"

    def _local_logs(self) -> list[LogSource]:
        return [FileSource(path) for path in find_logs(self._paths())]

    def _logs(self) -> list[Log]:
        series = self._parameters.log_name
        sources = self._remote() if self._remote else self._local_logs()
        return [log for log in ordered(sources) if series in (None, log.parsed.series)]
