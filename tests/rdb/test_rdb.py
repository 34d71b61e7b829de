"""The RDB against tickerplants, over sockets."""

import pytest

from tests.support.commands import free_port, wait_until
from tests.support.kdb_tick import KdbTickerplant
from tests.support.tickerplant import tickerplant_thread, trades
from tests.support.tiers import rdb_thread
from tickcore.errors import QError
from tickcore.ipc.address import Address
from tickcore.protocol.coverage import SavedDay, SavedRange
from tickcore.protocol.messages import TRIM
from tickcore.service.registry import Directory


def test_it_starts_before_the_tickerplant_and_outlives_its_restarts(tmp_path):
    address = Address("127.0.0.1", free_port())
    with rdb_thread(address, name="rdb1") as rdb:
        assert rdb.status()["state"] == "disconnected"
        with pytest.raises(QError, match="it is disconnected"):
            rdb.sizes()
        with tickerplant_thread(tmp_path, port=address.port) as tp:
            tp.publish(trades([1, 2]))
            rdb.await_rows(2)
        wait_until(lambda: rdb.status()["problems"])
        assert rdb.sizes() == [1, 2]
        with tickerplant_thread(tmp_path) as out_of_reach:
            out_of_reach.publish(trades([3, 4, 5]))
        with tickerplant_thread(tmp_path, port=address.port) as tp:
            tp.publish(trades([6]))
            rdb.await_rows(6)
            assert rdb.sizes() == [1, 2, 3, 4, 5, 6]
            assert wait_until(Directory(address).entries)[0].address == rdb.address


def test_joining_while_a_batch_is_pending_gives_each_row_once(tmp_path):
    with tickerplant_thread(tmp_path, pub_freq=20) as tp:
        tp.publish(trades(range(100)))
        with rdb_thread(tp.address) as rdb:
            for size in range(100, 110):
                tp.publish(trades([size]))
            rdb.await_rows(110)
            assert rdb.sizes() == list(range(110))


def test_a_filtered_rdb_is_trimmed_by_the_numbers_of_the_whole_table(tmp_path):
    with tickerplant_thread(tmp_path) as tp, rdb_thread(tp.address, tables=["trade"], syms=["B"]) as rdb:
        tp.publish(trades(range(6), "ABC"))
        tp.publish(trades([6], "A"))
        tp.call_json(".retick.eod")
        tp.publish(trades([7], "B"))
        rdb.await_rows(3)
        assert rdb.ask("tables[]").tolist() == [b"trade"]
        ended, today = rdb.coverage().parts
        assert (ended.end, ended.final, ended.syms, today.start, today.final) == (7, True, ("B",), 7, False)
        rdb.call_json(TRIM, [SavedRange("trade", ended.date, 0, 3, ended.history, final=False)])
        assert rdb.sizes() == [4, 7]


SAVED = {"kind": "saved_range", "table": "trade", "date": "2024-01-02", "start": 0, "end": 2, "final": True}


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (5, "Expected `array`, got `int`"),
        ([{"table": "trade"}], "missing required field"),
        ([SAVED | {"exact": "false"}], r"Expected `bool`, got `str` - at `\$\[0\].exact`"),
        ([SAVED | {"start": 3}], "cannot end before it starts"),
        ([SAVED | {"end": None}], "Expected `int`, got `null`"),
        ([SAVED | {"kind": "live_range", "day_start": 0}], "Invalid value 'live_range'"),
    ],
)
def test_a_senseless_trim_is_refused(document, reason):
    with (
        rdb_thread(Address("127.0.0.1", free_port())) as rdb,
        pytest.raises(QError, match=f"^.retick.trim cannot use its argument: .*{reason}"),
    ):
        rdb.call_json(TRIM.name, document)


def test_a_trim_with_an_unknown_key_is_carried_out(tmp_path):
    with tickerplant_thread(tmp_path) as tp, rdb_thread(tp.address, tables=["trade"]) as rdb:
        tp.publish(trades([1, 2, 3]))
        rdb.await_rows(3)
        (today,) = rdb.coverage().parts
        saved = SAVED | {"date": str(today.date), "history": today.history, "colour": "red"}
        assert rdb.call_json(TRIM.name, [saved]) == {"trimmed_rows": 2, "kept": []}
        assert rdb.sizes() == [3]


def test_it_follows_a_kdb_tickerplant_through_a_dropped_link_and_a_day_end(tmp_path):
    with KdbTickerplant(tmp_path) as tp:
        tp.publish([1, 2])
        with rdb_thread(Address("127.0.0.1", tp.port), name="rdb1") as rdb:
            rdb.await_rows(2)
            tp.drop_links()
            tp.publish([3, 4, 5])
            tp.is_reachable = True
            rdb.await_rows(5)
            tp.end_day()
            tp.publish_symbol_for_price()
            tp.publish([6])
            rdb.await_rows(6)
            assert (rdb.sizes(), rdb.status()["unfit_total"]) == ([1, 2, 3, 4, 5, 6], 1)
            ended, _ = rdb.coverage().parts
            assert (ended.seen_count, ended.final, rdb.sizes([ended])) == (5, True, [1, 2, 3, 4, 5])
            rdb.call_json(TRIM, [SavedDay("trade", ended.date, final=True, row_count=5)])
            assert rdb.sizes() == [6]


def test_an_rdb_started_after_a_kdb_day_ended_says_that_others_must_hold_it(tmp_path):
    with KdbTickerplant(tmp_path) as tp:
        tp.publish([1])
        tp.end_day()
        with rdb_thread(Address("127.0.0.1", tp.port)) as rdb:
            rdb.await_rows(0)
            assert [(part.date.day, part.is_dropped) for part in rdb.coverage().parts] == [
                (2, True),
                (3, False),
            ]


def test_a_kdb_log_that_cannot_be_replayed_fails_health_and_queries(tmp_path):
    with KdbTickerplant(tmp_path) as tp:
        tp.publish([1])
        tp.log.unlink()
        with rdb_thread(Address("127.0.0.1", tp.port)) as rdb:
            rdb.await_rows(0)
            (problem,) = rdb.status()["problems"]
            assert problem.startswith(f"rows of 2024.01.02 could not be replayed: cannot read {tp.log}")
            with pytest.raises(QError, match=r"could not be replayed.*logDirectory"):
                rdb.sizes()
            assert not rdb.coverage().parts[0].exact
