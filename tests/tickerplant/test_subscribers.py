"""Our own subscribers: catch-up, filters, boundaries, reconnection and rewinds."""

import datetime
import shutil
import threading

import pytest

from tests.support.clock import FakeClock
from tests.support.commands import free_port, wait_until
from tests.support.tickerplant import SCHEMA_TEXT, reaches, sizes_of, take_until, tickerplant_thread, trades
from tickcore.client.publisher import Publisher
from tickcore.client.subscriber import Subscriber
from tickcore.errors import QError, UsageError
from tickcore.ipc.client import Client
from tickcore.protocol.events import (
    Batch,
    CaughtUp,
    Checkpoint,
    DayEnd,
    Disconnected,
    Lost,
    Position,
    Request,
    Rewind,
    Roll,
    StreamExit,
)

D = datetime.date(2024, 1, 2)
NEXT = datetime.date(2024, 1, 3)


def follow(tp, **request):
    subscriber = Subscriber([tp.address], Request(**request))
    return subscriber, iter(subscriber)


def outline(events):
    return [
        (event.start, event.end) if isinstance(event, Batch) else event
        for event in events
        if isinstance(event, Batch | Roll | DayEnd)
    ]


def two_days(tp):
    tp.publish(trades([1, 2]))
    tp.call_json(".retick.roll")
    tp.publish(trades([3]))
    tp.call_json(".retick.eod")
    tp.publish(trades([4, 5]))


def test_catching_up_gives_the_events_that_a_live_subscriber_had(tmp_path):
    with tickerplant_thread(tmp_path, clock=FakeClock(), intraday_tables=["trade"]) as tp:
        _, live = follow(tp)
        take_until(live, CaughtUp)
        two_days(tp)
        expected = [
            (0, 2),
            Roll(D, 1, {"trade": 2}),
            (2, 3),
            DayEnd(D, {"trade": 3, "quote": 0}, NEXT),
            (3, 5),
        ]
        assert outline(take_until(live, reaches(5))) == expected
        assert outline(take_until(follow(tp, start="oldest")[1], CaughtUp)) == expected


@pytest.mark.parametrize(
    ("request_", "sizes"),
    [
        *(({"resume": Position({"trade": start})}, [1, 2, 3, 4, 5][start:]) for start in range(6)),
        ({"start": "today"}, [4, 5]),
        ({"start": D}, [1, 2, 3, 4, 5]),
        ({"start": "now"}, []),
    ],
)
def test_a_subscriber_starts_at_any_row(tmp_path, request_, sizes):
    with tickerplant_thread(tmp_path, clock=FakeClock(), intraday_tables=["trade"]) as tp:
        two_days(tp)
        _, events = follow(tp, **request_)
        assert sizes_of(take_until(events, CaughtUp)) == sizes
        tp.publish(trades([6]))
        assert sizes_of(take_until(events, reaches(6))) == [6]


@pytest.mark.parametrize("options", [{}, {"pub_freq": 20, "include_columns": True}])
def test_joining_a_busy_feed_gives_each_row_once(tmp_path, options):
    row_count = 600_000

    def publish():
        with Client(tp.address) as client:
            for start in range(0, row_count, 500):
                Publisher(client).publish("trade", trades(range(start, start + 500)), wait=False)
            Publisher(client).flush()

    with tickerplant_thread(tmp_path, **options) as tp:
        feed = threading.Thread(target=publish)
        feed.start()
        wait_until(lambda: tp.status()["rows_total"] > row_count // 2)
        assert sizes_of(take_until(follow(tp, start="today")[1], reaches(row_count))) == list(
            range(row_count)
        )
        feed.join()


@pytest.mark.parametrize("is_live", [True, False])
def test_filtered_batches_are_numbered_before_the_filter(tmp_path, is_live):
    with tickerplant_thread(tmp_path) as tp:
        _, events = follow(tp, tables=("trade",), syms=("B",), start="today")
        if is_live:
            take_until(events, CaughtUp)
        tp.publish(trades([1, 2, 3, 4], "AB"))
        tp.publish(trades([5], "A"))
        batches = [event for event in take_until(events, reaches(5)) if isinstance(event, Batch)]
    assert sizes_of(batches) == [2, 4]
    assert [number for batch in batches for number in batch.sequences] == [1, 3]
    assert batches[0].start == 0


def test_rows_published_while_the_link_is_down_arrive_once_with_a_new_column(tmp_path):
    port = free_port()
    with tickerplant_thread(tmp_path, port=port) as tp:
        _, events = follow(tp)
        take_until(events, CaughtUp)
        tp.publish(trades([1, 2]))
    seen = take_until(events, Disconnected)
    assert StreamExit() in seen
    with tickerplant_thread(tmp_path) as elsewhere:
        elsewhere.publish(trades([3, 4]))
    wider = SCHEMA_TEXT.replace("size:`long$()", "size:`long$();venue:`symbol$()")
    with tickerplant_thread(tmp_path, wider, port=port) as tp:
        tp.publish(trades([5]))
        seen += take_until(events, reaches(5))
    assert sizes_of(seen) == [1, 2, 3, 4, 5]
    assert seen[-1].rows["venue"].tolist()[0] == b""


def test_catching_up_leaves_out_a_column_that_the_schema_has_lost(tmp_path):
    with tickerplant_thread(tmp_path) as tp:
        tp.publish(trades([1]))
    with tickerplant_thread(tmp_path, SCHEMA_TEXT.replace("price:`float$();", "")) as tp:
        tp.publish(trades([2]).select(["time", "sym", "size"]))
        assert sizes_of(take_until(follow(tp, start="today")[1], CaughtUp)) == [1, 2]


def test_a_subscriber_is_told_to_rewind_past_rows_that_a_power_cut_took(tmp_path):
    port, durable = free_port(), tmp_path / "durable"
    with tickerplant_thread(tmp_path / "first", port=port) as tp:
        _, events = follow(tp)
        take_until(events, CaughtUp)
        tp.publish(trades([1, 2]))
        shutil.copytree(tp.logs, durable / "logs")
        tp.publish(trades([3, 4]))
        take_until(events, reaches(4))
    with tickerplant_thread(durable, port=port) as tp:
        tp.publish(trades([30, 40, 50]))
        assert take_until(events, Rewind)[-1] == Rewind({"trade": 2})
        assert sizes_of(take_until(events, reaches(5))) == [30, 40, 50]


def test_a_position_from_other_logs_is_an_error(tmp_path):
    with tickerplant_thread(tmp_path) as tp:
        with pytest.raises(QError, match="never had"):
            next(follow(tp, resume=Position({"trade": 0}, "other"))[1])
        with pytest.raises(QError, match="cannot start trade at row 7: 0 rows"):
            next(follow(tp, resume=Position({"trade": 7}))[1])
        with pytest.raises(UsageError, match="no table trades"):
            next(follow(tp, tables=("trades",))[1])
        with pytest.raises(UsageError, match="runs default/default, not a/b"):
            next(follow(tp, project="a/b")[1])


@pytest.mark.parametrize("gone", ["sym2024.01.02_0000", "sym2024.01.02_0001"])
def test_catching_up_over_a_deleted_log_is_an_error_and_never_a_gap(tmp_path, gone):
    with tickerplant_thread(tmp_path, clock=FakeClock(), intraday_tables=["trade"]) as tp:
        two_days(tp)
        (tp.logs / gone).unlink()
        with pytest.raises(QError, match="of trade are gone"):
            take_until(follow(tp, resume=Position({"trade": 0}))[1], reaches(5))


def test_a_checkpoint_follows_async_rows(tmp_path):
    with tickerplant_thread(tmp_path) as tp, Client(tp.address) as client:
        _, events = follow(tp, tables=("trade",))
        take_until(events, CaughtUp)
        Publisher(client).publish("trade", trades([1, 2]), wait=False)
        assert sizes_of(take_until(events, lambda event: event == Checkpoint({"trade": 2}))) == [1, 2]


@pytest.mark.usefixtures("memory_cap")
def test_a_lossy_subscriber_is_told_exactly_which_rows_it_lost(tmp_path):
    limits = {"consumer_alert_size": 100_000, "consumer_disconnect_size": 2_000_000}
    with tickerplant_thread(tmp_path, **limits) as tp:
        subscriber, events = follow(tp, lossy=True)
        take_until(events, CaughtUp)
        for start in range(0, 1_000_000, 20_000):
            tp.publish(trades(range(start, start + 20_000)))
        seen = take_until(events, lambda _: subscriber.position.sequences["trade"] == 1_000_000)
    lost = [number for event in seen if isinstance(event, Lost) for number in range(event.start, event.end)]
    assert lost
    assert sorted(sizes_of(seen) + lost) == list(range(1_000_000))
