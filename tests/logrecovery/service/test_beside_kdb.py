"""The two ways to run beside a kdb+ tickerplant, against a stand-in for it."""

import shutil

from hdb.format.table_writer import TableWriter
from hdb.write.store import Store
from logrecovery.service.watcher import Watcher
from rdb.parameters import RdbParameters
from rdb.process import Rdb
from tests.support.clock import FakeClock
from tests.support.commands import retick, wait_until
from tests.support.databases import DAY, save_day, write_table
from tests.support.kdb_tick import KdbTickerplant
from tests.support.system import ask, kdb_tick_hdb, status
from tests.support.tickerplant import tickerplant_thread, trades


def test_scheduled_eod_saves_kdbs_own_log_and_the_rdb_is_trimmed_by_whole_days(site):
    with KdbTickerplant(site.logs) as tp, kdb_tick_hdb() as hdb:
        rdb = Rdb(RdbParameters.build(port=0, tickerplant=tp.port))
        with rdb.service.in_background(rdb.follow()) as service:
            clock = FakeClock()
            targets = {"hdb_process_list": hdb.address, "rdb_process_list": service.address}
            watcher = Watcher(site.parameters(schedule="* * * * *", **targets), clock)
            wait_until(lambda: status(service.address)["state"] == "live")
            tp.publish([1, 2])
            watcher.poll()
            assert not (site.hdb / "2024.01.02").exists()
            tp.end_day()
            tp.publish([3])
            wait_until(lambda: status(service.address)["rows_held"] == {"trade": 3})
            watcher.poll()
            assert site.sizes() == [1, 2]
            assert ask(service.address, "exec size from trade").data.tolist() == [3]


def test_a_chained_tickerplant_gives_the_partition_that_kdbs_own_log_gives(site):
    site.schema.write_text(site.schema.read_text().splitlines()[0])
    with KdbTickerplant(site.folder / "kdb") as upstream:
        upstream.publish([1], "B")
        chained = {"tickerplant": upstream.port, "intraday_tables": "ALL_TABLES"}
        with tickerplant_thread(site.folder, site.schema.read_text(), FakeClock(), **chained) as tp:
            watcher = site.watcher()
            wait_until(lambda: tp.status()["rows_total"] == 1)
            tp.call_json(".retick.roll")
            watcher.poll()
            upstream.publish([2, 3], "A")
            upstream.end_day()
            wait_until(lambda: tp.status()["day"] == "2024-01-03")
            watcher.poll()
    assert (watcher.status()["last_recovery"]["stage"], site.sizes()) == ("join", [2, 3, 1])
    assert site.files() == site.afresh(log_file_list=site.folder / "kdb" / "sym2024.01.02")


def test_cutting_over_carries_on_from_the_chained_logs_into_kdbs_hdb(site):
    save_day(site.hdb, DAY, {"trade": trades([1])})
    shutil.rmtree(site.hdb / "retick$")
    theirs = site.files()
    schema, clock = site.schema.read_text().splitlines()[0], FakeClock()
    with (
        KdbTickerplant(site.folder / "kdb") as upstream,
        tickerplant_thread(
            site.folder, schema, clock, tickerplant=upstream.port, intraday_tables="trade"
        ) as tp,
    ):
        upstream.publish([1])
        wait_until(lambda: tp.status()["rows_total"] == 1)
        upstream.end_day()
        wait_until(lambda: tp.status()["day"] == "2024-01-03")
    with tickerplant_thread(site.folder, schema, clock) as tp:
        tp.publish(trades([2]))
        tp.call_json(".retick.eod", True)
    site.watcher().poll()
    assert site.sizes("2024.01.03") == [2]
    assert theirs.items() <= site.files().items()


def test_a_day_that_was_rolled_back_in_its_middle_is_recovered_from_both_sets_of_logs(site):
    with tickerplant_thread(site.folder, site.schema.read_text(), FakeClock(), intraday_tables="trade") as tp:
        tp.publish(trades([1, 2]))
        tp.call_json(".retick.eod", True)
    site.watcher().poll()
    with KdbTickerplant(site.folder / "kdb") as kdb_tick:
        kdb_tick.publish([3])
    shutil.rmtree(site.hdb / "2024.01.02/trade")
    write_table(TableWriter(site.hdb / "2024.01.02/trade", 1), trades([3]), Store(site.hdb))
    logs = [*sorted(site.logs.glob("sym2024.01.02*")), site.folder / "kdb/sym2024.01.02"]
    retick("recover", *logs, "--hdb", site.hdb, "--schema", site.schema, "--replace")
    assert site.sizes() == [1, 2, 3]
