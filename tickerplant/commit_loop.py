"""Puts a plant on the event loop: log, then publish; sync and roll on a thread; wait out a full disk.

Work is done at once unless a roll or a failed write is in its way. Then it waits in the backlog, in order.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tickcore.errors import QError, RetickError
from tickcore.protocol.events import DayEnd, Roll
from tickerplant.core import TickerplantCore
from tickerplant.ingest._chunks import Chunk
from tickerplant.logs.log_set import LogPosition
from tickerplant.logs.rejects import RejectLog
from tickerplant.pubsub.fanout import Fanout

logger = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 64 << 20
_JOB_OVERHEAD_BYTES = 1024
_CLOCK_CHECK_S = 0.25
_POLL_S = 0.01


@dataclass(slots=True)
class _Job:
    """A boundary's action gives the boundary to cross, if any. Any other's gives the reply."""

    action: Callable[[], Any]
    reply: asyncio.Future[Any] | None
    size_bytes: int = 0
    is_boundary: bool = False


class CommitLoop:
    def __init__(self, core: TickerplantCore) -> None:
        self.core = core
        self.fanout = Fanout(core)
        self.rejects = RejectLog(core, self._sync_soon)
        self.synced_sequences = core.sequences()
        self.fault: str | None = None
        """Why the logs cannot be written, while they cannot."""
        self.logged_bytes = 0
        self.room: asyncio.Future[None] | None = None
        """Set while the backlog is full, and done when it is empty."""
        self._loop = asyncio.get_running_loop()
        self._disk = ThreadPoolExecutor(1, "sync")
        self._disk_lock = asyncio.Lock()
        self._backlog: deque[_Job] = deque()
        self._backlog_bytes = 0
        self._waiting: list[tuple[asyncio.Future[Any], Any]] = []
        self._has_backlog, self._wants_sync = asyncio.Event(), asyncio.Event()
        self._sync_timer: asyncio.TimerHandle | None = None
        self._frozen_mark: LogPosition | None = None
        self._due_ns = core.due_ns()
        self._retry_s = core.parameters.retry_interval / 1000

    async def run(self) -> None:
        """Until cancelled, or until a log cannot be synced."""
        await asyncio.gather(self._work_off_backlog(), self._keep_synced(), self._watch_clock())

    def mark(self) -> LogPosition:
        """Where the logs end, with everything up to there published."""
        self.fanout.flush()
        return self.position()

    def position(self) -> LogPosition:
        return self._frozen_mark or self.core.log_set.mark()

    def submit(self, action: Callable[[], Any], size_bytes: int = 0) -> None:
        """`action` logs and then calls `publish`. After an OSError it is tried again."""
        self._enter(_Job(action, None, size_bytes))

    def request(self, action: Callable[[], Any], size_bytes: int = 0) -> asyncio.Future[Any]:
        """As `submit`, but gives the action's result once synced, and an OSError gives it up."""
        reply = self._loop.create_future()
        self._enter(_Job(action, reply, size_bytes))
        return reply

    def cross(self, boundary: Callable[[], Roll | DayEnd | None]) -> asyncio.Future[Any]:
        """Cross the boundary that `boundary` gives once earlier work is done."""
        reply = self._loop.create_future()
        self._enqueue(_Job(boundary, reply, is_boundary=True))
        return reply

    def submit_boundary(self, boundary: Callable[[], Roll | DayEnd | None]) -> None:
        self._enqueue(_Job(boundary, None, is_boundary=True))

    async def settled(self) -> None:
        """Wait until the backlog is empty, however long the disk stays full."""
        while self._backlog:
            await asyncio.sleep(_POLL_S)

    async def on_disk(self, work: Callable[[], None]) -> None:
        """Do `work` on the disk's thread, again and again until it succeeds."""
        if not await self._try_on_disk(work):
            while not await self._try_on_disk(work):
                await asyncio.sleep(self._retry_s)
            self._recover()

    async def between_rows(self, work: Callable[[], None]) -> None:
        """Do `work`, which may reopen the logs, as `on_disk` does. Only for one who alone submits rows."""
        await self.settled()
        self._frozen_mark = self.mark()
        try:
            await self.on_disk(work)
        finally:
            self._frozen_mark = None

    def synced(self) -> asyncio.Future[Any]:
        """Done when all that is logged so far is on stable storage."""
        reply = self._loop.create_future()
        self._await_sync(reply, None)
        return reply

    def log(self, chunk: Chunk) -> None:
        self.publish([self.core.append(chunk)])

    def publish(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            self.logged_bytes += len(chunk.records)
            self.fanout.publish(chunk)
            self._recover()
        if self.fanout.awaits_sync:
            self._wants_sync.set()
        else:
            self._sync_soon()

    def _sync_soon(self) -> None:
        if self._sync_timer is None:
            delay_s = self.core.parameters.sync_interval / 1000
            self._sync_timer = self._loop.call_later(delay_s, self._wants_sync.set)

    def check_clock(self, now_ns: int) -> None:
        """Call with a row's stamp before submitting it, so that it falls on the right side of a boundary."""
        if now_ns >= self._due_ns:
            self._due_ns = math.inf
            self.submit_boundary(self.core.due)

    def reschedule(self) -> None:
        self._due_ns = self.core.due_ns()

    def _enter(self, job: _Job) -> None:
        if self._backlog or not self._attempt(job):
            self._enqueue(job)

    def _enqueue(self, job: _Job) -> None:
        if job.reply and self.fault and self._backlog:
            _settle(job.reply, QError(self.fault))
            return
        self._backlog.append(job)
        self._backlog_bytes += job.size_bytes + _JOB_OVERHEAD_BYTES
        if self._backlog_bytes > MAX_BACKLOG_BYTES and self.room is None:
            self.room = self._loop.create_future()
        self._has_backlog.set()

    def _attempt(self, job: _Job) -> bool:
        """Whether the job is over."""
        try:
            result = job.action()
        except OSError as error:
            self._fail(error)
            if job.reply is None:
                return False
            _settle(job.reply, QError(self.fault))
        except RetickError as error:
            _settle(job.reply, error)
        else:
            if job.reply:
                self._await_sync(job.reply, result)
        return True

    def _fail(self, error: OSError) -> None:
        fault = (
            f"cannot write {error.filename or 'the log'}: {error.strerror}. Nothing is accepted until it can."
        )
        if fault != self.fault:
            logger.error("%s Async updates are held, and tried again every %g s.", fault, self._retry_s)
        self.fault = fault

    def _recover(self) -> None:
        if self.fault:
            logger.info("The logs can be written again.")
            self.fault = None

    async def _work_off_backlog(self) -> None:
        while await self._has_backlog.wait():
            while self._backlog:
                job = self._backlog[0]
                if job.is_boundary:
                    await self._cross(job)
                elif not self._attempt(job):
                    await self._pause()
                    continue
                self._backlog.popleft()
            self._has_backlog.clear()
            self._backlog_bytes = 0
            if self.room:
                self.room.set_result(None)
                self.room = None

    async def _pause(self) -> None:
        """Tell those who wait behind the failed job, and let the retry interval pass."""
        head, *rest = self._backlog
        for job in rest:
            if job.reply:
                _settle(job.reply, QError(self.fault))
        self._backlog = deque([head, *(job for job in rest if job.reply is None)])
        await asyncio.sleep(self._retry_s)

    async def _cross(self, job: _Job) -> None:
        try:
            boundary = job.action()
        except RetickError as error:
            _settle(job.reply, error)
            return
        if boundary:
            self._frozen_mark = self.mark()
            while not await self._try_on_disk(self.core.cross, boundary):
                await self._pause()
            self._frozen_mark = None
            self._recover()
            self.fanout.announce(boundary)
            self._wants_sync.set()
            logger.info("Now writing %s", max(self.core.log_set.mark().open_sizes))
        self.reschedule()
        _settle(job.reply, boundary)

    async def _try_on_disk(self, work: Callable[..., None], *arguments: object) -> bool:
        async with self._disk_lock:
            logs = {str(path) for path in self.core.log_set.mark().open_sizes}
            try:
                await self._loop.run_in_executor(self._disk, work, *arguments)
            except OSError as error:
                if error.filename in logs:
                    # The kernel may have dropped the pages, and a second sync would then report success.
                    raise RetickError(
                        f"cannot sync {error.filename}: {error.strerror}. Stopping, as rows since the last "
                        "sync may be lost. Check the disk, then start again."
                    ) from error
                self._fail(error)
                return False
        return True

    def _await_sync(self, reply: asyncio.Future[Any], result: Any) -> None:
        self._waiting.append((reply, result))
        self._wants_sync.set()

    async def _keep_synced(self) -> None:
        while await self._wants_sync.wait():
            self._wants_sync.clear()
            if self._sync_timer:
                self._sync_timer.cancel()
                self._sync_timer = None
            waiting, self._waiting, sequences = self._waiting, [], self.core.sequences()
            if sequences != self.synced_sequences:
                await self.on_disk(self.core.log_set.sync)
            if self.rejects.unsynced_count:
                await self._loop.run_in_executor(self._disk, self.rejects.sync)
            self.synced_sequences = sequences
            for reply, result in waiting:
                _settle(reply, result)
            self.fanout.note_synced(sequences)

    async def _watch_clock(self) -> None:
        """The wall clock may jump, so no wait is longer than a moment."""
        now_ns, state_file = 0, self.core.state_file.path_of("ledger")
        while True:
            before_ns, now_ns = now_ns, self.core.clock.now_ns()
            if now_ns < before_ns:
                self.reschedule()
            if not state_file.exists():
                raise RetickError(
                    f"{state_file} has gone, and rows logged beside it might never be read. Stopping. Put "
                    "the log folder back, or start again without it."
                )
            self.check_clock(now_ns)
            await asyncio.sleep(min(_CLOCK_CHECK_S, (self._due_ns - now_ns) / 10**9 + 0.001))

    async def finish(self, timeout_s: float) -> None:
        """Log and sync what is in hand, while `run` still runs. Raises if some of it could not be."""
        with suppress(QError, TimeoutError):
            await asyncio.wait_for(self.request(lambda: None), timeout_s)
        self.fanout.flush()
        if held_count := sum(not job.is_boundary and job.reply is None for job in self._backlog):
            raise RetickError(f"stopped with {held_count} batches of async updates not logged: {self.fault}")

    def close(self) -> None:
        self._disk.shutdown()


def _settle(reply: asyncio.Future[Any] | None, outcome: object) -> None:
    if reply is None:
        if isinstance(outcome, Exception):
            logger.error("%s", outcome)
    elif reply.done():
        return
    elif isinstance(outcome, Exception):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
