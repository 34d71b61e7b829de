"""DS_TP: the plant, its feeds and its subscribers, behind one server."""

import asyncio
import datetime
import logging
from contextlib import closing
from typing import Any

from tickcore.analytics import load_analytic
from tickcore.clock import SYSTEM_CLOCK, Clock
from tickcore.errors import QError, RetickError, describe_os_error
from tickcore.fs import DISK, FileSystem
from tickcore.ipc.connection import Connection
from tickcore.ipc.registry import Registry
from tickcore.ipc.service import CLEAR, Service, run_process
from tickcore.ipc.users import Right
from tickcore.qtypes import date_name
from tickcore.subscriber.events import DayEnd
from tickerplant.delivery import Deliveries
from tickerplant.feeds import Feeds
from tickerplant.following import LINEAGE, SEED, Chain, Follower, Spare, lineage_of, seed_ledger, seed_of
from tickerplant.kdb_calls import KdbCalls
from tickerplant.outlet import Dialect
from tickerplant.parameters import TickerplantParameters
from tickerplant.pipeline import Pipeline
from tickerplant.plant import Plant
from tickerplant.sessions import Sessions

logger = logging.getLogger(__name__)

_FINISH_S = 10.0


def run(parameters: TickerplantParameters) -> int:
    with open_plant(parameters) as plant:
        return run_process(_serve(plant))


async def _serve(plant: Plant) -> None:
    await Tickerplant(plant).serve()


def open_plant(
    parameters: TickerplantParameters, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK
) -> Plant:
    initialise = load_analytic(parameters.initial_state_funct)
    seed_ledger(parameters, fs)
    plant = Plant(parameters, fs, clock)
    try:
        initialise(parameters)
    except BaseException:
        plant.close()
        raise
    return plant


class Tickerplant:
    """Make it on the event loop."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.service = Service("DS_TP", plant.parameters, self._status, register=False, clock=plant.clock)
        self._pipeline = Pipeline(plant)
        self._rejects, self._sessions = self._pipeline.rejects, Sessions(plant.ledger)
        self._feeds = Feeds(self._pipeline, self._rejects, self.service.server)
        self._deliveries = Deliveries(self._pipeline, self._sessions)
        self._follower: Follower | None = None
        self._heeded_count = 0
        if plant.role == "spare":
            self._follower = Spare(self._pipeline, self._sessions)
        elif plant.role == "chained":
            self._follower = Chain(self._pipeline, self._rejects, self.service.server.warn)
        elif plant.parameters.primary:
            logger.warning("This spare was promoted, and stays a primary. Remove the parameter `primary`.")
        calls = self.service.calls
        for part in (self._feeds, self._deliveries, KdbCalls(self._pipeline), Registry()):
            part.mount(calls)
        calls.add_json(SEED, Right.SUBSCRIBE, lambda _: seed_of(self._pipeline))
        calls.add_json(LINEAGE, Right.SUBSCRIBE, lambda _: lineage_of(plant, self._sessions))
        calls.add_json(".retick.roll", Right.ADMIN, self._roll)
        calls.add_json(".retick.eod", Right.ADMIN, self._end_day)
        calls.add_json(CLEAR, Right.ADMIN, self._clear)
        calls.add_json(".retick.promote", Right.ADMIN, self._promote)

    async def serve(self) -> None:
        """Until the service is stopped. What was received by then is logged, synced and published."""
        with closing(self._pipeline), closing(self._rejects):
            async with self.service:
                logger.info("Now writing %s", max(self._pipeline.position().open_sizes))
                working = asyncio.create_task(self._pipeline.run())
                working.add_done_callback(lambda _: self.service.stop())
                try:
                    following = [self._follower.run()] if self._follower else []
                    await self.service.run(self._pipeline.fanout.beat(), *following)
                finally:
                    await self._finish(working)

    async def _finish(self, working: asyncio.Task[None]) -> None:
        self._deliveries.stop()
        if working.done():
            return working.result()
        self._feeds.stop()
        try:
            await self._pipeline.finish(_FINISH_S)
            self._pipeline.fanout.say_goodbye()
        finally:
            working.cancel()

    async def _roll(self, _: Connection) -> dict[str, Any]:
        if self._plant.role == "spare":
            raise QError("a spare rolls when its primary does. Roll the primary.")
        await self._pipeline.cross(self._plant.roll)
        return {"log": self._current_log()}

    async def _end_day(self, _: Connection, force: object = False) -> dict[str, Any]:
        plant = self._plant
        if plant.role != "primary":
            raise QError(
                "this tickerplant ends its day when the one that it follows does. End the day there."
            )

        def boundary() -> DayEnd:
            if force is not True and plant.logbook.day > plant.calendar.day_at(plant.clock.now_ns()):
                raise QError(
                    f"the open day, {date_name(plant.logbook.day)}, has not begun by the clock, and a date "
                    "never reopens. To end it all the same, add --force."
                )
            ending = plant.day_end()
            plant.ledger.forced_day = ending.next_day if force is True else plant.ledger.forced_day
            return ending

        ended = await self._pipeline.cross(boundary)
        return {"ended": date_name(ended.day), "day": date_name(ended.next_day)}

    async def _promote(self, _: Connection) -> dict[str, Any]:
        if self._plant.role != "spare" or self._follower is None:
            raise QError(f"only a spare can be promoted, and this tickerplant is {self._plant.role}.")
        follower, self._follower = self._follower, None
        follower.stop()
        await self._pipeline.settled()
        sequences = self._plant.sequences()
        await self._sessions.replace(
            {
                session: {table: min(number, sequences.get(table, 0)) for table, number in committed.items()}
                for session, committed in self._sessions.committed.items()
            }
        )
        await self._pipeline.between_rows(self._plant.promote)
        self._pipeline.reschedule()
        for connection, outlet in self._pipeline.fanout.outlets.items():
            if outlet.dialect is Dialect.RETICK:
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
        if self._plant.role != "primary" or day <= self._plant.latest_likely_day():
            return None
        return (
            f"the open day, {date_name(day)}, is far ahead of the clock. If the clock is right, "
            "stop the system and run `retick redate` on its folder"
        )

    def _current_log(self) -> str:
        return max(self._pipeline.position().open_sizes).name

    def _status(self) -> dict[str, Any]:
        plant, pipeline, mark = self._plant, self._pipeline, self._pipeline.position()
        sequences = {table: mark.sequences[table] for table in plant.schema}
        subscribers = pipeline.fanout.status()
        link_fault = self._follower.link_fault if self._follower else None
        gap = plant.ledger.gaps.get(mark.day.isoformat())
        problems = [pipeline.fault, link_fault, gap and f"rows of today are missing: {gap}"]
        problems += [self._refusal_problem(), self._date_problem(mark.day)]
        problems += [f"the subscriber {each['peer']} is slow" for each in subscribers if each["is_slow"]]
        return {
            "role": plant.role,
            "state": "cannot log" if pipeline.fault else "disconnected" if link_fault else plant.role,
            "day": mark.day.isoformat(),
            "interval": mark.interval,
            "log": self._current_log(),
            "epoch": plant.ledger.epoch,
            "sequences": sequences,
            "synced": pipeline.synced_sequences,
            "rows_total": sum(sequences.values()),
            "bytes_total": pipeline.logged_bytes,
            "rejected_total": self._rejects.count,
            "rejected_unsaved_total": self._rejects.unsaved_count,
            "dropped_deletes_total": self._feeds.dropped_count,
            "subscribers": subscribers,
            "log_error": pipeline.fault,
            "problems": [problem for problem in problems if problem],
        }
