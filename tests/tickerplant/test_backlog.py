"""The limit on what is queued for all subscribers together."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.commands import wait_until
from tests.support.tickerplant import tickerplant_parameters, tickerplant_thread, trades
from tickcore.client.publisher import Publisher
from tickcore.ipc.client import Client
from tickcore.protocol.stream import HEARTBEAT_S
from tickcore.q.values import symbol, symbols
from tickerplant.pubsub.backlog import KEEPING_UP_S, Backlog
from tickerplant.pubsub.subscriber import RetickLink


class Socket:
    def __init__(self, is_tls):
        self.is_tls, self.is_cut_off = is_tls, False
        self.queued_bytes = self.written_bytes = self.write_count = 0

    def write(self, data):
        self.queued_bytes += len(data)
        self.written_bytes += len(data)

    def abort(self, reason):
        assert "raise that parameter" in reason
        self.is_cut_off, self.queued_bytes = True, 0


@pytest.fixture
def room(tmp_path):
    """For 1,000 bytes in all."""
    backlog, groups, parameters = Backlog(250), {}, tickerplant_parameters(tmp_path)

    def add(group, size_bytes, is_tls=False, **options):
        link = RetickLink(Socket(is_tls), parameters, **options)
        groups[link] = group
        link.push(bytes(size_bytes), 1)
        return link

    def cut_off_at(*times_s):
        for now_s in times_s:
            backlog.check(groups, groups, now_s)
        return [at for at, link in enumerate(groups) if link.connection.is_cut_off]

    return SimpleNamespace(add=add, cut_off_at=cut_off_at)


@pytest.mark.parametrize("is_synced_only", [False, True])
@pytest.mark.parametrize(("last_bytes", "expected"), [(600, []), (601, [0]), (801, [0, 1])])
def test_the_longest_waiting_go_until_the_rest_fit(room, last_bytes, expected, is_synced_only):
    for now_s, size_bytes in enumerate([200, 200, last_bytes]):
        room.add(now_s, size_bytes, is_synced_only=is_synced_only)
        room.cut_off_at(now_s)
    assert room.cut_off_at(10) == expected


def test_shared_messages_count_once(room):
    for _ in range(100):
        room.add("all", 1000)
    assert room.cut_off_at(0, 10) == []


@pytest.mark.parametrize("options", [{"is_tls": True}, {"is_lossy": True}])
def test_queues_that_may_be_copies_count_in_full(room, options):
    for _ in range(3):
        room.add("all", 500, **options)
    assert len(room.cut_off_at(0, 10)) == 1


def test_what_was_queued_before_joining_a_group_is_not_shared(room):
    for _ in range(3):
        room.add("all", 500).join_group()
    assert len(room.cut_off_at(0, 10)) == 1


def test_each_waiting_write_counts_for_800_bytes_until_it_is_sent(room):
    link = room.add("a", 10)
    link.connection.write_count, link.connection.queued_bytes = 1000, 0
    room.cut_off_at(0)
    link.connection.write_count += 1
    link.push(bytes(200), 1)
    assert room.cut_off_at(1, 10) == []
    link.push(bytes(1), 1)
    assert room.cut_off_at(11) == [0]


def test_a_burst_cuts_nobody_within_a_second(room):
    room.add("a", 5000)
    assert room.cut_off_at(0, 1) == []
    assert room.cut_off_at(1.01) == [0]


def test_one_that_keeps_up_stays_though_its_queue_is_always_the_longest(room):
    busy = room.add("all", 2000)
    room.add("few", 10)
    for now_s in range(0, 20, 2):
        busy.connection.queued_bytes = 0
        busy.push(bytes(2000), 1)
        assert 0 not in room.cut_off_at(now_s)
    assert room.cut_off_at(18) == [1]


def test_a_lossy_subscriber_goes_last(room):
    room.add("a", 600, is_lossy=True)
    room.cut_off_at(0)
    room.add("b", 600)
    assert room.cut_off_at(1, 10) == [1]


@pytest.mark.parametrize("is_shared", [False, True])
def test_stuck_subscribers_are_cut_off_only_if_their_queues_differ(tmp_path, caplog, is_shared):
    rows, limit_bytes = trades(range(40_000)), 16 << 20
    with tickerplant_thread(tmp_path, consumer_disconnect_size=limit_bytes) as tp, ExitStack() as stack:
        healthy, *stuck = (stack.enter_context(Client(tp.address)) for _ in range(15))
        for number, client in enumerate(stuck):
            client.call(".u.sub", symbol("trade"), symbols(["A", "B" if is_shared else f"B{number}"]))
        healthy.call(".u.sub", symbol("trade"), symbol(""))
        for _ in range(15):
            Publisher(healthy).publish("trade", rows, wait=False)
            assert healthy.receive_frame(60).value()[2] == rows
        assert len(tp.status()["subscribers"]) > 1
        if is_shared:
            time.sleep(KEEPING_UP_S + 2 * HEARTBEAT_S)
            assert tp.status()["queued_bytes"] > 4 * limit_bytes
        else:
            wait_until(lambda: tp.status()["queued_bytes"] <= 4 * limit_bytes)
        assert ("queued for all subscribers" in caplog.text) != is_shared
        healthy.call_json(".retick.status")
