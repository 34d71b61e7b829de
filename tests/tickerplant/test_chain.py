"""Following a kdb+ tickerplant: as a subscriber, and as a chained tickerplant."""

import pytest

from tests.support.clock import FakeClock
from tests.support.commands import retick, wait_until
from tests.support.kdb_tick import KdbTickerplant
from tests.support.tickerplant import logged, reaches, sizes_of, take_until, tickerplant_thread, trades
from tickcore.client.subscriber import Subscriber
from tickcore.errors import QError, UsageError
from tickcore.ipc.address import Address
from tickcore.log.sidecar import read_sidecar
from tickcore.protocol.events import CaughtUp, DayEnd, Gap, Position, Rejected, Request

TRADE = "trade:([]time:`timespan$();sym:`symbol$();price:`float$();size:`long$())"


@pytest.fixture
def kdb_tick(tmp_path):
    with KdbTickerplant(tmp_path / "upstream") as upstream:
        yield upstream


def follow(kdb_tick, **request):
    return iter(Subscriber([Address("127.0.0.1", kdb_tick.port)], Request(**request)))


def chain(tmp_path, kdb_tick, schema=TRADE, **parameters):
    return tickerplant_thread(
        tmp_path, schema, tickerplant=kdb_tick.port, intraday_tables=["trade"], **parameters
    )


def wait_for_rows(tp, row_count):
    wait_until(lambda: tp.status()["synced"]["trade"] >= row_count, f"{row_count} rows")


@pytest.mark.parametrize(("start", "sizes"), [("today", [1, 3, 4, 6]), ("now", [3, 4, 6])])
def test_rows_missed_by_a_dropped_link_come_from_the_log_once(kdb_tick, start, sizes):
    kdb_tick.publish([1], "B")
    kdb_tick.publish([2], "A")
    events = follow(kdb_tick, start=start, syms=("B",))
    seen = take_until(events, CaughtUp)
    kdb_tick.publish([3], "B")
    kdb_tick.publish_symbol_for_price()
    seen += take_until(events, Rejected)
    kdb_tick.drop_links()
    kdb_tick.publish([4], "B")
    kdb_tick.publish([5], "A")
    kdb_tick.is_reachable = True
    seen += take_until(events, CaughtUp)
    kdb_tick.publish([6], "B")
    seen += take_until(events, reaches(6))
    assert sizes_of(seen) == sizes


def test_a_day_that_ended_while_the_link_was_down_is_finished_from_its_log(kdb_tick):
    events = follow(kdb_tick, start="today")
    take_until(events, CaughtUp)
    kdb_tick.drop_links()
    kdb_tick.publish([1, 2])
    kdb_tick.end_day()
    kdb_tick.publish([3])
    kdb_tick.is_reachable = True
    assert sizes_of(take_until(events, DayEnd)) == [1, 2]
    assert sizes_of(take_until(events, CaughtUp)) == [3]


def test_earlier_days_with_rows_are_listed_and_can_be_started_from(kdb_tick):
    first_day = kdb_tick.day
    kdb_tick.publish([1])
    kdb_tick.end_day()
    kdb_tick.end_day()
    kdb_tick.publish([2])
    seen = take_until(follow(kdb_tick, start=first_day), CaughtUp)
    assert (list(seen[0].tp.days), sizes_of(seen)) == ([first_day], [1, 2])


def test_a_tickerplant_with_no_log_gives_a_gap_only_after_a_dropped_link(tmp_path):
    with KdbTickerplant(tmp_path, keeps_log=False) as kdb_tick:
        events = follow(kdb_tick, start="today")
        assert not any(isinstance(event, Gap) for event in take_until(events, CaughtUp))
        kdb_tick.drop_links()
        kdb_tick.is_reachable = True
        assert "keeps no log" in take_until(events, Gap)[-1].reason


def test_a_chain_writes_interval_logs_and_carries_on_after_a_restart(tmp_path, kdb_tick):
    clock = FakeClock()
    kdb_tick.publish([1, 2])
    with chain(tmp_path, kdb_tick, clock=clock) as tp:
        wait_for_rows(tp, 2)
        clock.set("2024-01-02T10:00:00Z")
        kdb_tick.publish([3])
        wait_for_rows(tp, 3)
        with pytest.raises(QError, match="chained"):
            tp.publish(trades([9]))
    kdb_tick.publish([4])
    kdb_tick.end_day()
    kdb_tick.publish([5])
    with chain(tmp_path, kdb_tick, clock=clock) as tp:
        kdb_tick.publish([6])
        wait_for_rows(tp, 6)
    names = ["sym2024.01.02_0000", "sym2024.01.02_0001", "sym2024.01.03_0000"]
    assert [logged(tp.logs / name) for name in names] == [[1, 2], [3, 4], [5, 6]]
    assert read_sidecar(tp.logs / "sym2024.01.02").sealed


def test_a_chain_that_cannot_read_the_upstream_log_reports_the_gap_and_never_repeats_a_row(
    tmp_path, kdb_tick
):
    with chain(tmp_path, kdb_tick) as tp:
        kdb_tick.publish([1])
        wait_for_rows(tp, 1)
    kdb_tick.publish([2])
    with chain(tmp_path, kdb_tick, upstream_log_directory=tmp_path / "unmounted") as tp:
        wait_until(lambda: any("rows of today are missing" in each for each in tp.status()["problems"]))
        kdb_tick.publish([3])
        wait_for_rows(tp, 2)
    with chain(tmp_path, kdb_tick) as tp:
        wait_until(lambda: tp.status()["state"] == "chained")
        kdb_tick.publish([4])
        kdb_tick.end_day()
        wait_until(lambda: tp.status()["day"] == "2024-01-03")
    assert logged(tp.logs) == [1, 3, 4]
    assert "unmounted" in read_sidecar(tp.logs / "sym2024.01.02").notes["gap"]
    done = retick("recover", *tp.logs.glob("sym2024.01.02*"), "--hdb", tmp_path / "hdb", expect=3)
    assert "missed rows" in done.stdout + done.stderr


def test_a_subscriber_can_start_at_a_row_of_the_day(kdb_tick):
    kdb_tick.publish([1, 2, 3])
    assert sizes_of(take_until(follow(kdb_tick, resume=Position({"trade": 1})), CaughtUp)) == [2, 3]


def test_a_chain_with_its_columns_in_another_order_reads_the_log_as_it_does_live_rows(tmp_path, kdb_tick):
    kdb_tick.publish([2])
    with chain(tmp_path, kdb_tick, "trade:([]time:0#0Nn;sym:`$();venue:`$();size:0#0;price:0#0n)") as tp:
        wait_for_rows(tp, 1)
        kdb_tick.publish([4])
        wait_for_rows(tp, 2)
    assert (logged(tp.logs), logged(tp.logs, column="price")) == ([2, 4], [1, 2])


@pytest.mark.parametrize("price", ["", "price:0#0;"])
def test_a_chain_whose_columns_differ_stops_and_loses_nothing(tmp_path, kdb_tick, price):
    kdb_tick.publish([1, 2])
    schema = f"trade:([]time:0#0Nn;sym:`$();{price}size:0#0)"
    with (
        pytest.raises(UsageError, match=r"trade\.price is float at"),
        chain(tmp_path, kdb_tick, schema) as tp,
    ):
        tp.process.result(60)
    with chain(tmp_path, kdb_tick) as tp:
        wait_for_rows(tp, 2)
    assert logged(tp.logs) == [1, 2]


def test_a_table_that_a_chain_lacks_is_named_once_and_not_taken(tmp_path, kdb_tick, caplog):
    with tickerplant_thread(tmp_path, "news:([]time:0#0Nn;sym:`$())", tickerplant=kdb_tick.port) as tp:
        wait_until(lambda: tp.status()["state"] == "chained")
        kdb_tick.publish([1])
        kdb_tick.end_day()
        wait_until(lambda: tp.status()["day"] == "2024-01-03")
        assert tp.status()["rejected_total"] == 0
    assert caplog.text.count("Not taking trade") == 1


def test_a_chain_never_opens_the_upstream_log_as_its_own(tmp_path, kdb_tick):
    with (
        pytest.raises(UsageError, match="its own logDirectory"),
        tickerplant_thread(tmp_path, TRADE, tickerplant=kdb_tick.port, log_directory=kdb_tick.folder),
    ):
        pass
