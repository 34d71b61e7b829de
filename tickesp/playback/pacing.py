"""When each record is due. Every due time is measured from one start, so lateness never adds up."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tickcore.errors import UsageError
from tickcore.q.values import Array
from tickcore.system.clock import Clock
from tickesp.playback.timeline import NO_TIME, Timeline
from tickesp.records import RecordBatch

_SHORTEST_WAIT_S = 0.002
"""Records that fall due within this of each other travel together."""


@dataclass(frozen=True)
class Rate:
    """With neither a gap nor a speed, records play as fast as they can."""

    gap_s: float = 0
    column: str | None = None
    speed: float = 0

    @classmethod
    def parse(cls, text: str) -> "Rate":
        if found := re.fullmatch(r"(\d{1,15}):(\d{1,15})", text):
            record_count, milliseconds = int(found[1]), int(found[2])
            if milliseconds and not record_count:
                raise UsageError(f"-R {text} would never play a record. Use 0:0 for full speed.")
            return cls(gap_s=milliseconds / 1000 / (record_count or 1))
        if found := re.fullmatch(r"([A-Za-z]\w*)(?::([-+]?\d{1,15}(?:\.\d+)?))?", text):
            scale = float(found[2] or 1)
            return cls(column=found[1], speed=scale if scale >= 0 else -1 / scale)
        raise UsageError(
            f"-R {text} is not a rate. Write records:milliseconds, or column[:scale] as in time:10."
        )


class Pacer:
    def __init__(
        self, rate: Rate, timeline: Timeline, clock: Clock, before_waiting: Callable[[], None]
    ) -> None:
        self._rate = rate
        self._timeline = timeline
        self._clock = clock
        self._before_waiting = before_waiting
        self._started_s: float | None = None
        self._played_count = 0
        self._first_ns = self._latest_ns = NO_TIME

    def release(self, batch: RecordBatch, most_rows: int, step_rows: int = 1) -> Iterator[RecordBatch]:
        """The batch in pieces, each when it is due. A step's rows go together, when the last is due."""
        due_s, start = self._due_s(batch), 0
        if self._started_s is None and len(batch):
            self._started_s = self._clock.monotonic_s()
        while start < len(batch):
            stop = min(start + max(most_rows // step_rows, 1) * step_rows, len(batch))
            if due_s is not None:
                first_stop = min(start + step_rows, stop)
                reached = int(due_s.searchsorted(self._wait_until(due_s[first_stop - 1]), "right"))
                if reached < stop:
                    stop = max(first_stop, reached - (reached - start) % step_rows)
            yield batch.cut(start, stop)
            start = stop

    def _wait_until(self, due_s: float) -> float:
        """Returns the time since the start."""
        assert self._started_s is not None
        if self._clock.monotonic_s() - self._started_s < due_s:
            self._before_waiting()
        if (wait_s := due_s - (self._clock.monotonic_s() - self._started_s)) > 0:
            self._clock.sleep(max(wait_s, _SHORTEST_WAIT_S))
        return self._clock.monotonic_s() - self._started_s

    def _due_s(self, batch: RecordBatch) -> Array | None:
        if self._rate.gap_s:
            self._played_count += len(batch)
            return np.arange(self._played_count - len(batch), self._played_count) * self._rate.gap_s
        if self._rate.column is None or not len(batch):
            return None
        times = batch.gather(self._timeline.times_ns)
        if not self._rate.speed:
            return None
        # A record with no time, or with one that runs backwards, is due with the record before it.
        times = np.maximum(np.maximum.accumulate(times), self._latest_ns)
        if self._first_ns == NO_TIME:
            self._first_ns = int(times[np.argmax(times != NO_TIME)])
        self._latest_ns = int(times[-1])
        return np.asarray((np.maximum(times, self._first_ns) - self._first_ns) / 1e9 / self._rate.speed)
