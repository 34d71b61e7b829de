"""The two ways to run beside a kdb+ tickerplant, against a stand-in for it."""

import shutil

from hdb.store import Store
from hdb.table_writer import TableWriter
from logrecovery.watcher import Watcher
from rdb.parameters import RdbParameters
from rdb.process import Rdb
from tests.support.clock import FakeClock
from tests.support.commands import retick, wait_until
from tests.support.databases import DAY, save_day, write_table
from tests.support.plant import plant_thread, trades
from tests.support.stock import StockTickerplant
from tests.support.system import ask, status, stock_hdb


def test_scheduled_eod_saves_kdbs_own_log_and_the_rdb_is_trimmed_by_whole_days(site):
    with StockTickerplant(site.logs) as plant, stock_hdb() as hdb:
        rdb = Rdb(RdbParameters.build(port=0, tickerplant=plant.port))
        with rdb.service.in_background(rdb.follow()) as service:
            clock = FakeClock()
            targets = {"hdb_process_list": hdb.address, "rdb_process_list": service.address}
            watcher = Watcher(site.parameters(schedule="* * * * *", **targets), clock)
            wait_until(lambda: status(service.address)["state"] == "live")
            plant.publish([1, 2])
            watcher.poll()
            assert not (site.hdb / "2024.01.02").exists()
            plant.end_day()
            plant.publish([3])
            wait_until(lambda: status(service.address)["rows_held"] == {"trade": 3})
            watcher.poll()
            assert site.sizes() == [1, 2]
            assert ask(service.address, "exec size from trade").data.tolist() == [3]


def test_a_chained_tickerplant_gives_the_partition_that_kdbs_own_log_gives(site):
    site.schema.write_text(site.schema.read_text().splitlines()[0])
    with StockTickerplant(site.folder / "kdb") as upstream:
        upstream.publish([1], "B")
        chained = {"tickerplant": upstream.port, "intraday_tables": "ALL_TABLES"}
        with plant_thread(site.folder, site.schema.read_text(), FakeClock(), **chained) as plant:
            watcher = site.watcher()
            wait_until(lambda: plant.status()["rows_total"] == 1)
            plant.call_json(".retick.roll")
            watcher.poll()
            upstream.publish([2, 3], "A")
            upstream.end_day()
            wait_until(lambda: plant.status()["day"] == "2024-01-03")
            watcher.poll()
    assert (watcher.status()["last_recovery"]["stage"], site.sizes()) == ("join", [2, 3, 1])
    assert site.files() == site.afresh(log_file_list=site.folder / "kdb" / "sym2024.01.02")


def test_cutting_over_carries_on_from_the_chained_logs_into_kdbs_hdb(site):
    save_day(site.hdb, DAY, {"trade": trades([1])})
    shutil.rmtree(site.hdb / "retick$")
    theirs = site.files()
    schema, clock = site.schema.read_text().splitlines()[0], FakeClock()
    with (
        StockTickerplant(site.folder / "kdb") as upstream,
        plant_thread(site.folder, schema, clock, tickerplant=upstream.port, intraday_tables="trade") as plant,
    ):
        upstream.publish([1])
        wait_until(lambda: plant.status()["rows_total"] == 1)
        upstream.end_day()
        wait_until(lambda: plant.status()["day"] == "2024-01-03")
    with plant_thread(site.folder, schema, clock) as plant:
        plant.publish(trades([2]))
        plant.call_json(".retick.eod", True)
    site.watcher().poll()
    assert site.sizes("2024.01.03") == [2]
    assert theirs.items() <= site.files().items()


def test_a_day_that_was_rolled_back_in_its_middle_is_recovered_from_both_sets_of_logs(site):
    with plant_thread(site.folder, site.schema.read_text(), FakeClock(), intraday_tables="trade") as plant:
        plant.publish(trades([1, 2]))
        plant.call_json(".retick.eod", True)
    site.watcher().poll()
    with StockTickerplant(site.folder / "kdb") as stock:
        stock.publish([3])
    shutil.rmtree(site.hdb / "2024.01.02/trade")
    write_table(TableWriter(site.hdb / "2024.01.02/trade", 1), trades([3]), Store(site.hdb))
    logs = [*sorted(site.logs.glob("sym2024.01.02*")), site.folder / "kdb/sym2024.01.02"]
    retick("recover", *logs, "--hdb", site.hdb, "--schema", site.schema, "--replace")
    assert site.sizes() == [1, 2, 3]
