"""Intraday mode, as steps. Each looks at the disk afresh, so a restart needs nothing special."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from pathlib import Path

from hdb.format.manifest import DayState
from hdb.intraday.manifest import IntradayManifest, intraday_dates, read_intraday_manifest
from hdb.intraday.reader import IntradayDay
from hdb.intraday.writer import IntradayWriter, clear_intraday, displace_intraday
from logrecovery.eod.policy import syms_within
from logrecovery.eod.recovery import Recovery
from logrecovery.eod.replay_day import ReplayedDay
from logrecovery.intraday.commit import commit_interval, settings_of
from logrecovery.intraday.eod_merge import NeedsReplay, merge_intraday, must_replay
from logrecovery.intraday.interval_record import (
    IntervalCommit,
    archived,
    committed_intervals,
    first_irreplaceable,
    kept_in_intraday,
    uncommitted,
    why_stale,
)
from logrecovery.replay.discovery import DayLogs, Log
from logrecovery.replay.kept_rows import KeptRows, each_row_once
from logrecovery.report import DayReport, Report, reporting
from tickcore.log.sequences import UNNAMED, all_spans, leading_count, may_repeat, overlaps, without
from tickcore.q.qtypes import date_name
from tickcore.system.fs import PRIVATE_FOLDER


class Intraday:
    def __init__(self, recovery: Recovery) -> None:
        assert recovery.parameters.intraday_directory is not None
        self._recovery = recovery
        self._directory = recovery.parameters.intraday_directory
        self._done_this_poll: set[datetime.date] = set()
        self._settled: dict[datetime.date, object] = {}

    def step(self) -> Report | None:
        """Commit the next finished interval log, or save the next ended day. None: there is no work.

        A day that has failed, or been saved, is looked at again only after a step has given None.
        """
        ended = {day.date for day in self._days() if day.is_ended_by_tickerplant}
        # Listed again, because a day's last log may have appeared between the listing and the seal.
        for day in self._days():
            report = DayReport(day.date, "intraday")
            if day.date not in self._done_this_poll:
                with reporting(report):
                    self._advance(day, day.date in ended, report)
            if report.error or report.stage != "intraday":
                self._done_this_poll.add(day.date)
            if report.error or report.is_written:
                return Report([report])
        self._done_this_poll.clear()
        return None

    def days_in_hdb(self) -> list[datetime.date]:
        """The dates whose intraday rows are all in the HDB, and can go once the HDBs have reloaded."""
        if not (saved := list(filter(self._is_in_hdb, intraday_dates(self._directory)))):
            return []
        # A tickerplant with new logs may have opened the date again.
        still_open = {
            day.date for day in self._recovery.finder.dated_days() if not day.is_ended_by_tickerplant
        }
        return [date for date in saved if date not in still_open]

    def clear(self, date: datetime.date) -> None:
        clear_intraday(self._directory, date, self._recovery.fs)

    def _days(self) -> list[DayLogs]:
        """The days that may need work: those with logs, and any earlier one whose logs have all gone."""
        days = {day.date: day for day in self._recovery.finder.dated_days()}
        for date in intraday_dates(self._directory):
            if days and date < max(days):
                days.setdefault(date, DayLogs(date, (), is_superseded=True))
        return [day for date, day in sorted(days.items()) if self._settled.get(date) != _sizes(day)]

    def _manifest(self, date: datetime.date) -> IntradayManifest:
        return read_intraday_manifest(self._directory / date_name(date))

    def _is_in_hdb(self, date: datetime.date) -> bool:
        """Whether the partition was made from the same bytes as each commit, or from the same spans."""
        recovery, selection = self._recovery, self._recovery.selection
        origins = {
            name: origin
            for name, origin in recovery.store.origins(date).items()
            if origin.day_state >= DayState.ENDED
            and origin.hooks == selection.hooks
            and syms_within(selection.syms, origin.syms)
        }
        if not origins or recovery.store.was_interrupted(date):
            return False

        def is_saved(interval: IntervalCommit, name: str) -> bool:
            if (origin := origins.get(name)) is None:
                return False
            if any(log.digest == interval.log.digest for log in origin.logs):
                return True
            spans = interval.stats.spans_of(name)
            if interval.log.history != UNNAMED and spans:
                return not (without(spans, origin.spans) or origin.lost_count > interval.stats.lost[name])
            logs = [log for day in recovery.finder.dated_days() if day.date == date for log in day.logs]
            return any(x.begins_with(interval.log) and any(map(x.begins_with, origin.logs)) for x in logs)

        intervals = committed_intervals(self._manifest(date))
        return all(
            is_saved(interval, name)
            for interval in intervals
            for name in filter(selection.saves, interval.column_stats)
        )

    def _advance(self, day: DayLogs, has_ended: bool, report: DayReport) -> None:
        recovery, manifest = self._recovery, self._manifest(day.date)
        if (
            has_ended
            and (not manifest.commits or self._is_in_hdb(day.date))
            and not recovery.needs_recovery(day)
        ):
            if all(
                origin.day_state is DayState.FINISHED for origin in recovery.store.origins(day.date).values()
            ):
                self._settled[day.date] = _sizes(day)
            return
        manifest = self._without_repeats(day, manifest, report)
        intervals, here = committed_intervals(manifest), kept_in_intraday(self._directory, day.date, manifest)
        in_hdb = recovery.replayer.kept_in_hdb(day, here.spans)
        reason = why_stale(intervals, day, settings_of(recovery), recovery.replayer.schema(day))
        if in_hdb and overlaps(in_hdb.spans, here.spans):
            reason = reason or "the HDB has been given some of its rows"
        held = all_spans([here.spans, in_hdb.spans if in_hdb else {}])
        if any(leading_count(spans, held.get(name, ())) is None for name, spans in day.spans().items()):
            reason = reason or "the logs have earlier rows than it has"
        if reason and not self._can_rebuild(intervals, day, reason):
            # Nothing can be added to these rows here. The RDBs hold the later ones until the day ends.
            if has_ended:
                self._write_down(
                    day, report, lambda scratch: self._with_kept(day, in_hdb, here, scratch, report)
                )
            return
        if reason:
            report.notes.append(f"The day's intraday data is being rebuilt, because {reason}.")
            intervals, in_hdb = [], recovery.replayer.kept_in_hdb(day, {})
            if not has_ended:
                self.clear(day.date)
        waiting = [log for log in uncommitted(intervals, day) if log.is_interval]
        if has_ended and not intervals:
            # With nothing committed, as after days of downtime, the logs go straight to the HDB.
            report.stage = "eod"
            recovery.write_down(day.date, lambda scratch: recovery.replayer.replay(day, scratch, report))
        elif has_ended and not waiting:
            self._write_down(day, report, lambda scratch: self._merged(day, in_hdb, here, scratch, report))
        elif log := (waiting[0] if has_ended else _next_closed(day, waiting)):
            self._commit(day, log, in_hdb, report)

    def _without_repeats(
        self, day: DayLogs, manifest: IntradayManifest, report: DayReport
    ) -> IntradayManifest:
        """Moves the date aside if its rows and the logs' are partly the same, and nothing says which."""
        intervals = committed_intervals(manifest)
        damaged = [
            interval for interval in intervals if interval.stats.findings and interval.log.history == UNNAMED
        ]
        if may_repeat(
            [*(interval.log.history for interval in intervals), *(log.history for log in day.logs[:1])]
        ):
            reason = "the chained tickerplant has begun the day again"
        elif (interval := first_irreplaceable(damaged, day)) and not archived([interval], day):
            reason = f"{interval.log.name} was damaged, and another file has taken its place"
        else:
            return manifest
        folder = displace_intraday(self._directory, day.date, self._recovery.fs)
        report.notes.append(f"The day's intraday data is being rebuilt, because {reason}.")
        report.kept_aside.append(str(folder))
        return IntradayManifest()

    def _can_rebuild(self, intervals: Sequence[IntervalCommit], day: DayLogs, reason: str) -> bool:
        """If not, the committed rows must be kept and added to. Raises if that cannot be done either."""
        if (interval := first_irreplaceable(intervals, day)) is None:
            return True
        settings = settings_of(self._recovery)
        if day.is_numbered and all(each.is_numbered and each.settings == settings for each in intervals):
            return False
        raise must_replay(interval, reason)

    def _merged(
        self, day: DayLogs, in_hdb: KeptRows | None, here: KeptRows, scratch: Path, report: DayReport
    ) -> ReplayedDay:
        stored = IntradayDay(here.root)
        intervals = committed_intervals(stored.manifest)
        try:
            if not in_hdb:
                return merge_intraday(self._recovery, day, stored, intervals, scratch, report)
        except NeedsReplay as reason:
            if self._can_rebuild(intervals, day, str(reason)):
                report.notes.append(f"The day was replayed from its logs, because {reason}.")
                return self._recovery.replayer.replay(day, scratch, report)
        return self._with_kept(day, in_hdb, here, scratch, report)

    def _with_kept(
        self, day: DayLogs, in_hdb: KeptRows | None, here: KeptRows, scratch: Path, report: DayReport
    ) -> ReplayedDay:
        return self._recovery.replayer.replay(day, scratch, report, each_row_once(in_hdb, here))

    def _write_down(self, day: DayLogs, report: DayReport, replay: Callable[[Path], ReplayedDay]) -> None:
        report.stage = "join"
        histories = {interval.log.history for interval in committed_intervals(self._manifest(day.date))}
        if histories - {UNNAMED, *(log.history for log in day.logs)}:
            report.problems.append(
                "part of this day is from the logs of an earlier tickerplant, which are not here. Rows that "
                "it logged after its last finished interval are missing. If its logs survive, add them with "
                "`retick recover LOGS --merge`"
            )
        self._recovery.write_down(day.date, replay)

    def _commit(self, day: DayLogs, log: Log, in_hdb: KeptRows | None, report: DayReport) -> None:
        fs = self._recovery.fs
        scratch = self._directory / PRIVATE_FOLDER / "scratch" / date_name(day.date)
        day.check_for_copies()
        with IntradayWriter(self._directory, day.date, fs) as writer:
            # Another process may have committed it while this one waited for the lock.
            if log in uncommitted(committed_intervals(writer.manifest), day):
                fs.remove(scratch)
                fs.make_folders(scratch)
                try:
                    commit_interval(
                        self._recovery, day, log, in_hdb.spans if in_hdb else {}, writer, scratch, report
                    )
                finally:
                    fs.remove(scratch)


def _sizes(day: DayLogs) -> object:
    """With the history of one log, as another tickerplant's logs could have the same names and sizes."""
    return {log.name: log.source.size_bytes() for log in day.logs}, [log.history for log in day.logs[-1:]]


def _next_closed(day: DayLogs, waiting: list[Log]) -> Log | None:
    """A log waits for those before it in its own series."""
    firsts = {log.parsed.series: log for log in reversed(waiting)}
    return next((log for log in waiting if log in firsts.values() and day.is_closed(log)), None)
