"""Applies loads to the database in order, on its own thread, while the next ones are written."""

import queue
import threading
from collections import Counter, defaultdict

from tickcore.system.clock import Clock
from tickesp.iqloader.spool import Load, Spool, Verb
from tickesp.iqloader.targets.base import Target

MAX_WAITING_LOADS = 4
_REST_AFTER_S = 0.2


class Archiver:
    """After a failure it applies nothing more. The loads stay in the spool, and `check` raises."""

    def __init__(self, target: Target, spool: Spool, clock: Clock) -> None:
        self.totals: defaultdict[str, Counter[Verb]] = defaultdict(Counter)
        self._target, self._spool, self._clock = target, spool, clock
        self._loads: queue.Queue[Load | None] = queue.Queue(MAX_WAITING_LOADS)
        self._failure: Exception | None = None
        self._done_at_s = clock.monotonic_s()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def apply(self, load: Load) -> None:
        self._target.apply(load)
        self._spool.remove(load)
        for part in load.parts:
            self.totals[str(part.layout.destination)].update(part.row_counts)
        self._done_at_s = self._clock.monotonic_s()

    def take_up_waiting(self) -> int:
        """Apply what an earlier run left. Returns how many loads do not follow on from the checkpoints."""
        loads = self._spool.waiting()
        for place, load in enumerate(loads):
            stored = self._target.checkpoints()
            found = [(part, stored.get(str(part.layout.destination))) for part in load.parts]
            if all(now and now.version >= part.after.version for part, now in found):
                self._spool.remove(load)
            elif all(now == part.before for part, now in found) and load.is_intact():
                self.apply(load)
            else:
                return len(loads) - place
        return 0

    def start(self) -> None:
        self._thread.start()

    def submit(self, load: Load) -> None:
        """Waits while the database is too far behind."""
        self._loads.put(load)

    def has_rested(self, duration_s: float) -> bool:
        return not self._loads.unfinished_tasks and self._clock.monotonic_s() - self._done_at_s >= duration_s

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        """Wait for every load that was submitted."""
        self._loads.put(None)
        self._thread.join()

    def _next(self) -> Load | None:
        try:
            return self._loads.get(timeout=_REST_AFTER_S)
        except queue.Empty:
            self._target.rest()
            return self._loads.get()

    def _work(self) -> None:
        while load := self._next():
            try:
                if not self._failure:
                    self.apply(load)
            except Exception as error:
                self._failure = error
            self._loads.task_done()
