"""Keeps queries that loop in the interpreter from crowding out everything else in the process.

Python runs one thread at a time. A thread that has paused, for a socket or a NumPy call, waits to go on for
a switch interval or so for each thread that is busy. Intake and a fast query pause dozens of times. So:

- Looping queries take turns, and all but one sleep. The turn goes to the one that has had least time, unless
  one is overdue: it has waited for as long as two rounds would take.
- If that one has run long, it also sleeps while a young query runs, though never for all of its time.
- While any query is slow, the switch interval is short.

A query is looping if it checks its budget often. One that takes long steps, or scans blocks on several
threads, mostly runs outside the interpreter. It needs a turn only when slow queries outnumber the cores. A
turn lapses if its query stops checking.

A check may sleep, so no lock that others need may be held round it.
"""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickquery.budget import Budget, Limits

_MAX_STRIDE = 32
_SHORT_STEP_S = 0.00005
"""A step is the processor time between two checks. One this short is nearly all in the interpreter."""
_LONG_STEP_S = 0.005
_FREE_S = 0.002
"""The processor time that any query may take before it needs a turn."""
_TURN_S = 0.01
_YOUNG_S = 0.02
_CYCLE_S, _PAUSABLE_S = 0.02, 0.015
"""Young queries come first for only this much of each cycle, so that a stream of them starves nobody."""
_SWITCH_INTERVAL_S = 0.0001
_CORE_COUNT = len(os.sched_getaffinity(0))


class Turns:
    """Any thread may call it."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK, core_count: int = _CORE_COUNT) -> None:
        self.lock = threading.Lock()
        self._clock, self._core_count = clock, core_count
        self._young_until_s: dict[QueryBudget, float] = {}
        self._slow: set[QueryBudget] = set()
        self._looping: dict[QueryBudget, float] = {}
        """When each began to wait."""
        self._holder: QueryBudget | None = None
        self._was_overdue = False
        self._ends_s = self._lapses_s = 0.0
        self._usual_interval_s = sys.getswitchinterval()

    @property
    def looping_count(self) -> int:
        return len(self._looping)

    def begin(self, query: QueryBudget) -> None:
        with self.lock:
            self._young_until_s[query] = self._clock.monotonic_s() + _YOUNG_S

    def end(self, query: QueryBudget) -> None:
        with self.lock:
            query.has_ended = True
            query.woken.notify_all()
            self._young_until_s.pop(query, None)
            if self._slow == {query}:
                sys.setswitchinterval(self._usual_interval_s)
            self._slow.discard(query)
            if self._holder:
                self._holder.woken.notify_all()
        self.leave(query)

    def take(self, query: QueryBudget) -> None:
        """Sleep until it may go on, or has ended."""
        with self.lock:
            self._note_slow(query)
            while not query.has_ended:
                now_s = self._clock.monotonic_s()
                if self._holder and self._holder is not query and now_s > self._lapses_s:
                    del self._looping[self._holder]
                    self._ends_s = -math.inf
                is_new = query not in self._looping
                self._looping.setdefault(query, now_s)
                if (is_new and not self._was_overdue) or now_s > self._ends_s:
                    self._pass_on(now_s)
                if self._holder is not query:
                    # Between them, those that wait look for a lapse about twice in a turn.
                    query.woken.wait(_TURN_S * len(self._looping) / 2)
                    continue
                pause_s = self._pause_s(query, now_s)
                self._lapses_s = now_s + pause_s + _TURN_S
                if not pause_s:
                    return
                query.woken.wait(pause_s)

    def run_beside(self, query: QueryBudget) -> None:
        """Go on without a turn, if there is a core for it."""
        with self.lock:
            self._note_slow(query)
            is_crowded = len(self._slow) > self._core_count
        if is_crowded:
            self.take(query)
        else:
            self.leave(query)

    def _note_slow(self, query: QueryBudget) -> None:
        if not (query in self._slow or query.has_ended):
            self._slow.add(query)
            sys.setswitchinterval(_SWITCH_INTERVAL_S)

    def leave(self, query: QueryBudget) -> None:
        with self.lock:
            self._looping.pop(query, None)
            if self._holder is query:
                self._pass_on(self._clock.monotonic_s())

    def _pass_on(self, now_s: float) -> None:
        waits = self._looping
        if self._holder in waits:
            waits[self._holder] = now_s
        overdue = [query for query, since_s in waits.items() if now_s - since_s > 2 * _TURN_S * len(waits)]
        self._was_overdue = bool(overdue)
        if overdue:
            self._holder = min(overdue, key=waits.__getitem__)
        else:
            self._holder = min(waits, key=lambda query: query.used_s, default=None)
        self._ends_s = self._lapses_s = now_s + _TURN_S
        if self._holder:
            self._holder.woken.notify_all()

    def _pause_s(self, query: QueryBudget, now_s: float) -> float:
        while self._young_until_s and query.used_s > _YOUNG_S:
            youngest, until_s = next(reversed(self._young_until_s.items()))
            if youngest not in self._looping and until_s > now_s:
                return max(0.0, min(until_s - now_s, _PAUSABLE_S - now_s % _CYCLE_S))
            del self._young_until_s[youngest]
        return 0.0


TURNS = Turns()
"""One for the process, as the interpreter is."""


class _Stride(threading.local):
    """The checks between two looks at a thread's processor clock, which are too dear to make at each."""

    check_count = checks_left = 1
    began_s: float | None = None


class QueryBudget(Budget):
    """The budget of a server's query, whose checks wait for its turn. It must be cancelled when it ends."""

    def __init__(self, limits: Limits, turns: Turns = TURNS) -> None:
        super().__init__(limits)
        self.used_s = 0.0
        self.has_ended = False
        self.woken = threading.Condition(turns.lock)
        self._turns = turns
        self._stride = _Stride()
        self._own_thread = self._last_thread = 0
        turns.begin(self)

    def check(self) -> None:
        stride = self._stride
        stride.checks_left -= 1
        if stride.checks_left <= 0:
            self._give_way(stride)
        super().check()

    def _give_way(self, stride: _Stride) -> None:
        began_s, stride.began_s = stride.began_s, time.thread_time()
        thread = threading.get_ident()
        self._own_thread = self._own_thread or thread
        last_thread, self._last_thread = self._last_thread, thread
        if began_s is None:
            return
        self.used_s += stride.began_s - began_s
        step_s = (stride.began_s - began_s) / stride.check_count
        stride.check_count = min(2 * stride.check_count, _MAX_STRIDE) if step_s < _SHORT_STEP_S else 1
        stride.checks_left = stride.check_count
        if self.used_s < _FREE_S:
            return
        if thread == self._own_thread:
            # While it hands out blocks to other threads, it does little between checks, but is no loop.
            is_looping = last_thread == thread and step_s < _LONG_STEP_S
        else:
            is_looping = stride.check_count == _MAX_STRIDE
        if is_looping:
            self._turns.take(self)
        else:
            self._turns.run_beside(self)

    @contextmanager
    def waiting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        with super().waiting(interrupt):
            self._turns.leave(self)
            yield

    def cancel(self) -> None:
        super().cancel()
        self._turns.end(self)
