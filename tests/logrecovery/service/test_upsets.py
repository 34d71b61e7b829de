"""What an operator sees and types when something changes or is lost. The seeded trials mix these up."""

import json
import shutil
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import retick
from hdb.intraday.manifest import intraday_dates
from logrecovery.intraday.steps import Intraday
from tests.support import commands
from tests.support.clock import FakeClock
from tests.support.commands import free_port, wait_until
from tests.support.kdb_tick import KdbTickerplant
from tests.support.recovery import Site, m, record
from tests.support.system import ask, kdb_tick_hdb, status
from tests.support.tickerplant import SCHEMA_TEXT, tickerplant_thread, trades
from tickcore.client.publisher import Publisher
from tickcore.errors import DataError, QError, RetickError, UsageError
from tickcore.ipc.client import Client
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, Table, long, symbol, symbols
from tickcore.system.clock import SETTLE_S, SteadyClock
from tickerplant.end_of_day import EndOfDay

HOURLY = {"intraday_tables": ["trade"]}


def sizes_in(folder):
    return sorted(retick.open(folder)["trade"].read()["size"].to_pylist())


def test_a_column_dropped_in_mid_day_stays_in_that_days_partition(site):
    watcher = site.watcher()
    with tickerplant_thread(site.folder, clock=FakeClock(), **HOURLY) as tp:
        tp.publish(trades(range(1000)))
        tp.call_json(".retick.roll")
    watcher.poll()
    without_price = SCHEMA_TEXT.replace("price:`float$();", "")
    with tickerplant_thread(site.folder, without_price, FakeClock(), **HOURLY) as tp:
        for day_sizes in [1000, 1001, 1002], [1003]:
            tp.publish(trades(day_sizes).select(["time", "sym", "size"]))
            tp.call_json(".retick.eod", True)
    watcher.poll()
    assert site.sizes() == [*range(1003)]
    database = retick.open(site.hdb)
    assert database.query("exec sum price from trade where date=2024.01.02") == sum(range(1000)) / 2
    assert "price" not in database["trade"].read("2024.01.03").column_names


def test_a_type_cannot_change_just_after_a_roll_unless_the_table_has_no_rows_today(tmp_path):
    with tickerplant_thread(tmp_path, clock=FakeClock(), intraday_tables=["trade", "quote"]) as tp:
        tp.publish(trades([1]))
        tp.call_json(".retick.roll")
    settings = {"clock": FakeClock(), "intraday_tables": ["trade", "quote"]}
    retyped = SCHEMA_TEXT.replace("size:`long", "size:`int")
    with (
        pytest.raises(UsageError, match=r"trade\.size was logged today as long"),
        tickerplant_thread(tmp_path, retyped, **settings),
    ):
        pass
    with tickerplant_thread(tmp_path, SCHEMA_TEXT.replace("bid:`float", "bid:`real"), **settings) as tp:
        assert tp.status()["problems"] == []


def test_a_stored_date_is_the_same_by_every_route(tmp_path):
    site = Site(tmp_path, "fill:([]sym:`$();date:`date$();size:`long$())")
    site.log(record("fill", [symbol("A"), Atom(QType.DATE, 0), long(1)]))
    site.recover()
    commands.retick("hdb", "export", site.hdb, tmp_path / "out")
    database = retick.open(site.hdb)
    answers = [
        database["fill"].read()["date"][0].as_py(),
        database["fill"].scan().collect()["date"][0],
        database.query("select from fill where date=2000.01.01")["date"][0].as_py(),
        duckdb.sql(f"select date from '{tmp_path}/out/fill/*/*.parquet'").fetchall()[0][0],
    ]
    assert list(map(str, answers)) == ["2000-01-01"] * 4


def test_committed_rows_outlive_their_log_folder(site):
    for sizes in [1, 2], [3, 4]:
        shutil.rmtree(site.logs)
        with tickerplant_thread(site.folder, clock=FakeClock(), **HOURLY) as tp:
            tp.publish(trades(sizes))
            tp.call_json(".retick.roll")
        site.watcher().poll()
    assert sizes_in(site.idb) == [1, 2, 3, 4]
    with tickerplant_thread(site.folder, clock=FakeClock(), **HOURLY) as tp:
        tp.call_json(".retick.eod")
    (watcher := site.watcher()).poll()
    assert site.sizes() == [1, 2, 3, 4]
    assert "retick recover LOGS --merge" in json.dumps(watcher.status()["last_recovery"])
    assert "now another tickerplant's" in watcher.status()["problems"][0]
    watcher.succession.clear()
    (watcher := site.watcher()).poll()
    assert watcher.status()["problems"] == []


def test_a_tickerplant_stops_when_its_log_folder_goes(tmp_path):
    with pytest.raises(RetickError, match="has gone"), tickerplant_thread(tmp_path) as tp:
        shutil.rmtree(tp.logs)
        wait_until(tp.process.done, "the tickerplant to stop")


def test_a_chain_that_begins_the_day_again_doubles_no_row(site):
    with KdbTickerplant(site.folder / "upstream") as kdb_tick:
        for sizes, total in ([1, 2], 2), ([3], 3):
            kdb_tick.publish(sizes)
            shutil.rmtree(site.logs)
            with tickerplant_thread(
                site.folder, SCHEMA_TEXT.splitlines()[0], tickerplant=kdb_tick.port, **HOURLY
            ) as tp:
                wait_until(lambda: tp.status()["synced"]["trade"] == total)  # noqa: B023
                tp.call_json(".retick.roll")
            site.watcher().poll()
    assert sizes_in(site.idb) == [1, 2, 3]
    assert sizes_in(site.idb / "retick$/displaced/1") == [1, 2]


def test_a_gateway_waits_for_an_rdb_that_slow_queries_hold_back(system):
    done, slow = threading.Event(), "count {x+1} each til 20000"

    def keep_busy():
        while not done.is_set():
            ask(system.addresses["rdb"], slow)

    with ThreadPoolExecutor(15) as pool:
        try:
            for _ in range(15):
                pool.submit(keep_busy)
            with Client(system.tp.address) as client:
                for start in range(0, 100_000, 1000):
                    Publisher(client).publish("trade", trades(range(start, start + 1000)), wait=False)
                Publisher(client).flush()
            assert ask(system.addresses["gw"], "count trade").value == 100_000
        finally:
            done.set()


@pytest.mark.parametrize("loss", ["a flipped bit", "the last interval log"])
def test_rows_lost_from_a_saved_copy_are_an_error_until_accepted(site, system, loss):
    system.publish(2)
    system.roll()
    system.publish(3)
    system.end_day()
    log = site.logs / "sym2024.01.02_0001"
    log.write_bytes(log.read_bytes()[:-1] + b"\1") if loss == "a flipped bit" else log.unlink()
    site.watcher(**system.targets()).poll()
    assert system.sizes("gw") == [0, 1, 2, 3, 4]
    system.stop("rdb")
    system.start("rdb")
    for name in "gw", "hdb":
        with pytest.raises(QError, match=r"trade is incomplete for 2024\.01\.02.* --rows 3"):
            system.sizes(name)
        assert any("accept-loss" in problem for problem in status(system.addresses[name])["problems"])
    with pytest.raises(DataError, match="lacks 3 logged rows"):
        sizes_in(site.hdb)
    assert "lacks 3 logged rows" in commands.retick("hdb", "show", site.hdb).stdout
    commands.retick("hdb", "accept-loss", site.hdb, "trade", "2024.01.02")
    assert system.sizes("gw") == system.sizes("hdb") == sizes_in(site.hdb) == [0, 1]
    site.watcher(**system.targets()).poll()
    wait_until(lambda: not any(status(system.addresses[name])["problems"] for name in ("gw", "hdb", "rdb")))


def test_a_torn_tail_and_a_filter_are_no_loss(site):
    with tickerplant_thread(site.folder, clock=FakeClock()) as tp:
        tp.publish(trades([1, 2], "AB"))
    with (site.logs / "sym2024.01.02").open("ab") as log:
        log.write(m(3)[:20])
    site.recover(3, schema_file=None, filter_list="A")
    assert sizes_in(site.hdb) == [1]


def health_of(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status
    except urllib.error.HTTPError as error:
        return error.code


def test_refusals_fail_the_health_check_until_cleared_and_are_in_the_days_mail(site, mailbox):
    port = free_port()
    with (
        tickerplant_thread(site.folder, clock=FakeClock(), metrics_port=port) as tp,
        Client(tp.address) as client,
    ):
        for table in ["trade", "unknown"] * 500:
            Publisher(client).publish(table, Table({"size": symbols(["wrong"])}), wait=False)
        Publisher(client).flush()
        assert health_of(port) == 503
    with tickerplant_thread(site.folder, clock=FakeClock(), metrics_port=port) as tp:
        assert tp.status()["problems"][0].startswith("1,000 async updates were refused")
        commands.retick("clear", tp.address)
        assert health_of(port) == 200
        tp.call_json(".retick.eod")
    watcher = site.watcher(error_email_list="desk@example.com", **mailbox.parameters)
    watcher.poll()
    assert watcher.status()["last_exit_code"] == 3
    assert "1,000 async updates were refused" in mailbox.mails[0].get_content()


def test_a_clock_is_believed_only_once_its_step_has_lasted():
    wall = FakeClock("2024-01-02T09:00:00Z")
    clock, start_ns = SteadyClock(wall), wall.wall_ns
    wall.set("2025-01-02T09:00:00Z")
    assert clock.now_ns() == start_ns
    wall.sleep(SETTLE_S - 1)
    assert clock.now_ns() == start_ns + (SETTLE_S - 1) * 10**9
    wall.sleep(1)
    assert clock.now_ns() == wall.wall_ns


@pytest.mark.parametrize("while_starting", [False, True])
def test_intervals_go_on_after_the_clock_is_put_back(tmp_path, monkeypatch, while_starting):
    clock, watch_clock = FakeClock("2024-01-02T20:00:00Z"), EndOfDay.watch_clock
    if while_starting:
        monkeypatch.setattr(
            EndOfDay, "watch_clock", lambda self: clock.set("2024-01-02T09:00:00Z") or watch_clock(self)
        )
    with tickerplant_thread(tmp_path, clock=clock, **HOURLY) as tp:
        clock.set("2024-01-02T09:00:00Z")

        def has_rolled():
            clock.sleep(600)
            return tp.status()["interval"] > 0 or threading.Event().wait(0.1)

        wait_until(has_rolled)
        assert clock.elapsed_s < 6 * 3600


def test_redate_brings_a_system_back_from_days_that_a_wrong_clock_began(tmp_path):
    commands.retick("init", tmp_path, "--port", free_port())
    site = Site(tmp_path)
    with tickerplant_thread(tmp_path, clock=FakeClock("2100-01-01T09:00:00Z"), **HOURLY) as tp:
        for sizes in [1], [], [2]:
            tp.publish(trades(sizes))
            tp.call_json(".retick.eod", True)
        tp.publish(trades([3]))
        tp.call_json(".retick.roll")
    values = {"schema_file": None, "intraday_directory": tmp_path / "intraday", "mode": "intraday"}

    def save():
        reports = iter(Intraday(site.recovery(**values)).step, None)
        return [day.error for report in reports for day in report.days]

    assert not any(save())
    with tickerplant_thread(tmp_path, **HOURLY) as tp:
        assert "retick redate" in tp.status()["problems"][0]
    assert "2100.01.02 had no rows" in commands.retick("redate", tmp_path).stdout
    assert "Nothing was changed" in commands.retick("redate", tmp_path).stdout
    with tickerplant_thread(tmp_path, **HOURLY) as tp:
        assert tp.status()["problems"] == []
        tp.publish(trades([4]))
        tp.call_json(".retick.eod", True)
    assert not any(save())
    rows = retick.open(site.hdb)["trade"].read()
    assert rows["size"].to_pylist() == [1, 2, 3, 4]
    assert (
        max(rows["date"].to_pylist()).year < 2100 and max(intraday_dates(tmp_path / "intraday")).year < 2100
    )


@pytest.mark.parametrize(
    ("given", "sent"), [(None, "\\l {}/2024.01.02"), ("load[{date}]", "load[2024.01.02]")]
)
def test_a_kdb_intraday_hdb_is_told_which_date_to_load(site, given, sent):
    site.log(m(1), name="sym2024.01.02_0000")
    site.log(name="sym2024.01.02_0001")
    with kdb_tick_hdb(command := sent.format(site.idb)) as ihdb:
        values = {"intraday_hdb_process_list": ihdb.address, "intraday_reload_command": given}
        watcher = site.watcher(schema_file=site.schema, **values)
        watcher.poll()
    assert command in ihdb.requests and watcher.status()["problems"] == []


@pytest.mark.parametrize("is_log_lost", [False, True])
def test_rows_from_before_a_sym_column_was_added_have_no_sym(site, is_log_lost):
    schemas = [
        "trade:([]time:`timespan$();size:`long$())",
        "trade:([]time:`timespan$();size:`long$();sym:`$())",
    ]
    for schema, rows in zip(schemas, [trades([1]).select(["time", "size"]), trades([2])], strict=True):
        shutil.rmtree(site.logs if is_log_lost else site.logs / "none", ignore_errors=True)
        with tickerplant_thread(site.folder, schema, FakeClock(), **HOURLY) as tp:
            tp.publish(rows.select(name for name in rows.columns if name != "price"))
            tp.call_json(".retick.roll" if schema is schemas[0] else ".retick.eod")
        site.watcher().poll()
    assert (site.sizes(), site.table()["sym"].tolist()) == ([1, 2], [b"", b"A"])


def test_a_date_column_cannot_be_added_to_a_table_with_rows(tmp_path):
    with tickerplant_thread(tmp_path) as tp:
        tp.publish(trades([1]))
    dated = SCHEMA_TEXT.replace("size:`long$()", "size:`long$();date:`date$()")
    with pytest.raises(UsageError, match="another name"), tickerplant_thread(tmp_path, dated):
        pass


@pytest.mark.parametrize("is_removed", [False, True])
def test_an_rdb_goes_on_past_a_log_of_today_that_it_cannot_read(site, system, is_removed):
    watcher, log = site.watcher(**system.targets()), site.logs / "sym2024.01.02_0000"
    system.publish(3)
    system.roll()
    watcher.poll()
    system.publish(2)
    log.unlink() if is_removed else log.write_bytes(log.read_bytes()[:-1] + b"\1")
    system.stop("rdb")
    system.start("rdb")
    assert system.sizes("gw") == [0, 1, 2, 3, 4]
    with pytest.raises(QError, match="could not be read"):
        system.sizes("rdb")
    watcher.poll()
    assert (system.sizes("rdb"), status(system.addresses["rdb"])["problems"]) == ([3, 4], [])


def test_an_earlier_type_is_exported_by_its_date(site):
    for day, kind, size in (2, "float", Atom(QType.FLOAT, 1.5)), (3, "long", long(2)):
        site.schema.write_text(f"trade:([]sym:`$();size:`{kind}$())")
        site.recover(log_file_list=site.log(record("trade", [symbol("A"), size]), name=f"sym2024.01.0{day}"))
    assert "--date" in commands.retick("hdb", "export", site.hdb, site.folder / "all", expect=3).stdout
    commands.retick("hdb", "export", site.hdb, site.folder / "old", "--date", "2024.01.02")
    assert duckdb.sql(f"select size from '{site.folder}/old/trade/*/*.parquet'").fetchall() == [(1.5,)]
