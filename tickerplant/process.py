"""DS_TP: the plant, its feeds and its subscribers, behind one server."""

import asyncio
import datetime
import logging
from contextlib import closing
from typing import Any

from tickcore.config.analytics import load_analytic
from tickcore.errors import QError, RetickError, describe_os_error
from tickcore.ipc.auth.users import Right
from tickcore.ipc.server.connection import Connection
from tickcore.protocol.events import DayEnd
from tickcore.q.qtypes import date_name
from tickcore.service.process import CLEAR, Service, run_process
from tickcore.service.registry import Registry
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem
from tickerplant.commit_loop import CommitLoop
from tickerplant.core import TickerplantCore
from tickerplant.feeds import Feeds
from tickerplant.parameters import TickerplantParameters
from tickerplant.pubsub.sessions import Sessions
from tickerplant.pubsub.subscriber import SubscriberKind
from tickerplant.pubsub.subscriptions import Subscriptions
from tickerplant.pubsub.u_sub import KdbTickCalls
from tickerplant.replication.follower import (
    LINEAGE,
    SEED,
    Chain,
    Follower,
    Spare,
    lineage_of,
    seed_of,
    seed_state_file,
)

logger = logging.getLogger(__name__)

_FINISH_S = 10.0


def run(parameters: TickerplantParameters) -> int:
    with open_core(parameters) as core:
        return run_process(_serve(core))


async def _serve(core: TickerplantCore) -> None:
    await Tickerplant(core).serve()


def open_core(
    parameters: TickerplantParameters, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK
) -> TickerplantCore:
    initialise = load_analytic(parameters.initial_state_funct)
    seed_state_file(parameters, fs)
    core = TickerplantCore(parameters, fs, clock)
    try:
        initialise(parameters)
    except BaseException:
        core.close()
        raise
    return core


class Tickerplant:
    """Make it on the event loop."""

    def __init__(self, core: TickerplantCore) -> None:
        self._core = core
        self.service = Service("DS_TP", core.parameters, self._status, register=False, clock=core.clock)
        self._commit_loop = CommitLoop(core)
        self._rejects, self._sessions = self._commit_loop.rejects, Sessions(core.state_file)
        self._feeds = Feeds(self._commit_loop, self._rejects, self.service.server)
        self._subscriptions = Subscriptions(self._commit_loop, self._sessions)
        self._follower: Follower | None = None
        self._heeded_count = 0
        if core.role == "spare":
            self._follower = Spare(self._commit_loop, self._sessions)
        elif core.role == "chained":
            self._follower = Chain(self._commit_loop, self._rejects, self.service.server.warn)
        elif core.parameters.primary:
            logger.warning("This spare was promoted, and stays a primary. Remove the parameter `primary`.")
        calls = self.service.calls
        for part in (self._feeds, self._subscriptions, KdbTickCalls(self._commit_loop), Registry()):
            part.mount(calls)
        calls.add_json(SEED, Right.SUBSCRIBE, lambda _: seed_of(self._commit_loop))
        calls.add_json(LINEAGE, Right.SUBSCRIBE, lambda _: lineage_of(core, self._sessions))
        calls.add_json(".retick.roll", Right.ADMIN, self._roll)
        calls.add_json(".retick.eod", Right.ADMIN, self._end_day)
        calls.add_json(CLEAR, Right.ADMIN, self._clear)
        calls.add_json(".retick.promote", Right.ADMIN, self._promote)

    async def serve(self) -> None:
        """Until the service is stopped. What was received by then is logged, synced and published."""
        with closing(self._commit_loop), closing(self._rejects):
            async with self.service:
                logger.info("Now writing %s", max(self._commit_loop.position().open_sizes))
                working = asyncio.create_task(self._commit_loop.run())
                working.add_done_callback(lambda _: self.service.stop())
                try:
                    following = [self._follower.run()] if self._follower else []
                    await self.service.run(self._commit_loop.fanout.beat(), *following)
                finally:
                    await self._finish(working)

    async def _finish(self, working: asyncio.Task[None]) -> None:
        self._subscriptions.stop()
        if working.done():
            return working.result()
        self._feeds.stop()
        try:
            await self._commit_loop.finish(_FINISH_S)
            self._commit_loop.fanout.say_goodbye()
        finally:
            working.cancel()

    async def _roll(self, _: Connection) -> dict[str, Any]:
        if self._core.role == "spare":
            raise QError("a spare rolls when its primary does. Roll the primary.")
        await self._commit_loop.cross(self._core.roll)
        return {"log": self._current_log()}

    async def _end_day(self, _: Connection, force: object = False) -> dict[str, Any]:
        core = self._core
        if core.role != "primary":
            raise QError(
                "this tickerplant ends its day when the one that it follows does. End the day there."
            )

        def boundary() -> DayEnd:
            if force is not True and core.log_set.day > core.calendar.day_at(core.clock.now_ns()):
                raise QError(
                    f"the open day, {date_name(core.log_set.day)}, has not begun by the clock, and a date "
                    "never reopens. To end it all the same, add --force."
                )
            ending = core.day_end()
            core.state_file.forced_day = ending.next_day if force is True else core.state_file.forced_day
            return ending

        ended = await self._commit_loop.cross(boundary)
        return {"ended": date_name(ended.day), "day": date_name(ended.next_day)}

    async def _promote(self, _: Connection) -> dict[str, Any]:
        if self._core.role != "spare" or self._follower is None:
            raise QError(f"only a spare can be promoted, and this tickerplant is {self._core.role}.")
        follower, self._follower = self._follower, None
        follower.stop()
        await self._commit_loop.settled()
        sequences = self._core.sequences()
        await self._sessions.replace(
            {
                session: {table: min(number, sequences.get(table, 0)) for table, number in committed.items()}
                for session, committed in self._sessions.committed.items()
            }
        )
        await self._commit_loop.between_rows(self._core.promote)
        self._commit_loop.reschedule()
        for connection, subscriber in self._commit_loop.fanout.subscribers.items():
            if subscriber.dialect is SubscriberKind.RETICK:
                connection.close()  # They resume in the new epoch.
        logger.warning("Promoted: this tickerplant now takes publishers.")
        return {"sequences": sequences, "primary_was_up": follower.link_fault is None}

    def _clear(self, _: Connection) -> dict[str, Any]:
        try:
            cleared = self._rejects.clear()
        except OSError as error:
            raise RetickError(describe_os_error(error)) from error
        self._heeded_count = self._other_refusal_count()
        return {"logs": list(map(str, cleared))}

    def _other_refusal_count(self) -> int:
        """Async messages that were no updates, or that their sender had no right to send."""
        return max(self.service.server.refused_count - self._rejects.count, 0)

    def _refusal_problem(self) -> str | None:
        other_count = self._other_refusal_count() - self._heeded_count
        facts = self._rejects.describe() + [f"{other_count:,} async messages failed"] * (other_count > 0)
        command = f"retick clear :{self.service.server.port}"
        remedy = f"Its log says why. Put the feed right, then run `{command}`"
        return f"{'; '.join(facts)}. {remedy}" if facts else None

    def _date_problem(self, day: datetime.date) -> str | None:
        if self._core.role != "primary" or day <= self._core.latest_likely_day():
            return None
        return (
            f"the open day, {date_name(day)}, is far ahead of the clock. If the clock is right, "
            "stop the system and run `retick redate` on its folder"
        )

    def _current_log(self) -> str:
        return max(self._commit_loop.position().open_sizes).name

    def _status(self) -> dict[str, Any]:
        core, commit_loop, mark = self._core, self._commit_loop, self._commit_loop.position()
        sequences = {table: mark.sequences[table] for table in core.schema}
        subscribers = commit_loop.fanout.status()
        link_fault = self._follower.link_fault if self._follower else None
        gap = core.state_file.gaps.get(mark.day.isoformat())
        problems = [commit_loop.fault, link_fault, gap and f"rows of today are missing: {gap}"]
        problems += [self._refusal_problem(), self._date_problem(mark.day)]
        problems += [f"the subscriber {each['peer']} is slow" for each in subscribers if each["is_slow"]]
        return {
            "role": core.role,
            "state": "cannot log" if commit_loop.fault else "disconnected" if link_fault else core.role,
            "day": mark.day.isoformat(),
            "interval": mark.interval,
            "log": self._current_log(),
            "epoch": core.state_file.epoch,
            "sequences": sequences,
            "synced": commit_loop.synced_sequences,
            "rows_total": sum(sequences.values()),
            "bytes_total": commit_loop.logged_bytes,
            "rejected_total": self._rejects.count,
            "rejected_unsaved_total": self._rejects.unsaved_count,
            "dropped_deletes_total": self._feeds.dropped_count,
            "subscribers": subscribers,
            "log_error": commit_loop.fault,
            "problems": [problem for problem in problems if problem],
        }
