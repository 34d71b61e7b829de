"""Turns, on a clock that stands still until the test moves it."""

import sys
import threading
import time
from contextlib import suppress

import pytest

from tests.support.clock import FakeClock
from tests.support.commands import wait_until
from tickcore.errors import LimitError
from tickquery.budget import Limits
from tickquery.server.turns import QueryBudget, Turns

HOUR_S = 3600


class Loop:
    """A query that checks its budget, with this much work between checks."""

    def __init__(self, turns, step_s=0):
        self._step_s = step_s
        self.budget = QueryBudget(Limits(HOUR_S), turns)
        self.count = 0
        self.may_run = threading.Event()
        self.may_run.set()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self):
        with suppress(LimitError):
            while self.may_run.wait():
                self.budget.check()
                self.count += 1
                until_s = self._step_s and time.thread_time() + self._step_s
                while until_s and time.thread_time() < until_s:
                    pass

    def stop(self):
        self.budget.cancel()
        self.may_run.set()
        self.thread.join()


class Server:
    def __init__(self):
        self.clock = FakeClock()
        self.turns = Turns(self.clock, core_count=2)
        self.loops = []

    def start(self, count):
        self.loops += [Loop(self.turns) for _ in range(count)]
        wait_until(lambda: self.turns.looping_count == len(self.loops))
        return self.loops[-1]

    def running(self):
        before = [loop.count for loop in self.loops]
        time.sleep(0.05)
        return [loop for loop, count in zip(self.loops, before, strict=True) if loop.count > count]

    def only_one(self):
        return wait_until(lambda: len(running := self.running()) == 1 and running[0])


@pytest.fixture
def server():
    usual_s, server = sys.getswitchinterval(), Server()
    yield server
    for loop in server.loops:
        loop.stop()
    assert (server.turns.looping_count, sys.getswitchinterval()) == (0, usual_s)


def test_looping_queries_run_one_at_a_time_and_each_gets_a_turn(server):
    server.start(4)
    assert sys.getswitchinterval() < 0.001
    served = set()
    while len(served) < 4:
        served.add(server.only_one())
        for _ in range(3):
            server.clock.sleep(0.004)
            time.sleep(0.005)


def test_a_new_query_goes_before_one_that_has_run_long(server):
    old = server.start(1)
    wait_until(lambda: old.budget.used_s > 0.05)
    assert server.start(1) is server.only_one()


def test_a_stream_of_new_queries_does_not_starve_an_old_one(server):
    old = server.start(1)
    old.budget.used_s = HOUR_S
    server.start(1)
    assert server.only_one() is not old
    for _ in range(100):
        server.clock.sleep(0.004)
        if server.running() == [old]:
            break
    assert server.only_one() is old
    server.start(1)
    assert server.only_one() is old


def test_the_turn_passes_when_its_query_ends_or_stops_checking(server):
    server.start(3)
    server.only_one().stop()
    stuck = server.only_one()
    stuck.may_run.clear()
    wait_until(lambda: not server.running())
    server.clock.sleep(1)
    assert server.only_one() is not stuck


def test_a_query_gives_up_its_turn_while_it_waits_for_another_process(server):
    server.start(2)
    waiter = server.only_one()
    waiter.may_run.clear()
    wait_until(lambda: not server.running())
    with waiter.budget.waiting(lambda: None):
        assert server.only_one() is not waiter


@pytest.mark.parametrize("ending", ["ends", "ages", "has had its share"])
def test_a_slow_query_sleeps_for_a_young_one(server, ending):
    slow = server.start(1)
    wait_until(lambda: slow.budget.used_s > 0.05)
    young = QueryBudget(Limits(HOUR_S), server.turns)
    wait_until(lambda: not server.running())
    young.cancel() if ending == "ends" else server.clock.sleep(0.021 if ending == "ages" else 0.016)
    assert server.only_one() is slow


def test_long_steps_need_a_turn_only_when_cores_are_short(server):
    server.loops += [Loop(server.turns, step_s=0.006) for _ in range(2)]
    wait_until(lambda: all(loop.budget.used_s > 0.03 for loop in server.loops))
    assert server.turns.looping_count == 0
    server.loops.append(Loop(server.turns, step_s=0.006))
    wait_until(lambda: server.turns.looping_count == 3)
    server.only_one().stop()
    wait_until(lambda: len(server.running()) == 2)
