import datetime
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clock import FakeClock
from tests.support.commands import retick, wait_until
from tests.support.esp import secured, tool
from tests.support.tickerplant import tickerplant_thread, trades
from tests.support.warehouse import SCHEMA_TEXT, change, sqlite_warehouse
from tickcore.errors import DataError, ExitCode, PeerError, RetickError, UsageError
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, string, vector
from tickesp.iqloader import loader
from tickesp.iqloader._lines import Form, write_lines
from tickesp.iqloader.config import read_config
from tickesp.iqloader.lines import Delimiters
from tickesp.iqloader.options import Options
from tickesp.iqloader.spool import Spool
from tickesp.iqloader.targets.base import Target


def sizes(warehouse, table="trade"):
    return [size for (size,) in warehouse.query(f"SELECT size FROM {table} ORDER BY size")]


def spelt(form, values):
    return write_lines([(form, values, None, None)], 31, 10).tobytes().decode().splitlines()


@given(
    st.lists(st.floats(allow_nan=False) | st.integers(-(10**15), 10**15).map(lambda n: n / 10**6), min_size=1)
)
def test_floats_are_spelt_exactly(values):
    assert list(map(float, spelt(Form.FLOAT, np.array(values).view(np.int64)))) == values


def test_dates_and_times_are_spelt_as_numpy_spells_them():
    days = np.append(np.arange(-730_119, 2_921_940, 97), np.arange(-800, 800))
    assert spelt(Form.DATE, days) == list(map(str, np.datetime64("2000-01-01") + days))
    nanos = np.random.default_rng(0).integers(-(2**62), 2**62, 1000)
    assert spelt(Form.NANOS, nanos) == [
        str(at).replace("T", " ") for at in np.datetime64("2000", "ns") + nanos
    ]


def test_floats_are_rounded_only_when_asked(duck, tp):
    tp.publish(Table({**trades([1, 2]).columns, "price": vector(QType.FLOAT, [1 / 3, 1e308])}))
    duck.archive(tp, "trade", precision=2, archive='nanoseconds="drop"')
    assert [row[2:] for row in duck.query("SELECT * FROM trade")] == [(0.33, 1), (1e308, 2)]


def test_the_loader_logs_in_by_password_or_key_over_tls(duck, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT, **secured(tmp_path)) as tp:
        archive = ("iqloader", "-f", duck.configure("trade"), "-p", tp.port, "-e", "-c")
        assert "certificate" in tool(*archive, "feed:hunter2", expect=1)
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert "refused the login" in tool(*archive, "feed:wrong", expect=1)
        for size, login in enumerate([("feed:hunter2",), ("keyed", "-k", "key.pem")]):
            (tmp_path / "feed").write_text(f"trade,i,,A,,{size}\n")
            tool("playback", "-p", tp.port, "-C", "feed", "-e", "-c", *login)
            tool(*archive, *login)
            assert sizes(duck) == list(range(size + 1))


def test_a_line_of_megabytes_loads(duck, tp):
    change(tp, ("i", "A", 1, "x\n" * 1_500_000))
    duck.archive(tp, "book")
    assert duck.query("SELECT length(note) FROM book") == [(3_000_000,)]


def test_history_holds_the_state_and_then_each_insert_and_update(duck, tp):
    change(tp, ("i", "A", 1), ("u", "A", 2))
    duck.archive(tp, "book", keeps_history=True)
    change(tp, ("u", "A", 3), ("d", "A", 0), ("i", "A", 4))
    duck.archive(tp, "book", keeps_history=True)
    duck.archive(tp, "name='book' table='whole'", keeps_history=True, first_day=datetime.date(2000, 1, 1))
    assert (sizes(duck, "book"), sizes(duck, "whole")) == ([2, 3, 4], [1, 2, 3, 4])
    with pytest.raises(UsageError, match="Give -I as before"):
        duck.archive(tp, "book")


def test_a_first_run_begins_today_or_at_the_date_given_and_later_runs_cross_days(duck, tmp_path):
    clock = FakeClock()
    with tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT, clock) as tp:
        duck.archive(tp, "name='trade' table='early'")
        tp.publish(trades([1]))
        tp.call_json(".retick.eod")
        tp.publish(trades([2]))
        duck.archive(tp, "name='trade' table='early'")
        duck.archive(tp, "trade")
        duck.archive(tp, "name='trade' table='dated'", first_day=datetime.date(2024, 1, 2))
    assert [sizes(duck, table) for table in ("early", "trade", "dated")] == [[1, 2], [2], [1, 2]]


def test_when_logs_are_gone_a_window_is_taken_afresh_and_a_stream_is_an_error(duck, tmp_path):
    with tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT, FakeClock()) as tp:
        change(tp, ("i", "A", 1))
        duck.archive(tp, "trade", "book")
        tp.publish(trades([1]))
        change(tp, ("d", "A", 0), ("i", "B", 2))
        tp.call_json(".retick.eod")
        (tp.logs / "sym2024.01.02").unlink()
        duck.archive(tp, "book")
        with pytest.raises(RetickError, match="gone"):
            duck.archive(tp, "trade")
    assert sizes(duck, "book") == [2]


def test_a_window_never_replaces_rows_that_the_loader_did_not_put_there(duck, tp):
    duck.query("CREATE TABLE book AS SELECT 'mine' AS sym")
    with pytest.raises(UsageError, match="would replace them"):
        duck.archive(tp, "book")


@pytest.fixture
def interrupted(duck, tp):
    """A database that refused a load of two streams, and would now take it."""
    duck.query("CREATE TABLE trade (size BIGINT CHECK (size < 2))")
    duck.archive(tp, "book", "trade")
    change(tp, ("i", "A", 1))
    tp.publish(trades([1, 2]))
    with pytest.raises(PeerError, match="CHECK constraint"):
        duck.archive(tp, "book", "trade")
    assert sizes(duck, "book") == sizes(duck) == []
    duck.query("DROP TABLE trade")
    return duck


def test_recovery_mode_finishes_from_the_files_alone_and_only_once(interrupted):
    config, spool = interrupted.folder / "archive.xml", interrupted.folder / "archive.spool$"
    shutil.copytree(spool, interrupted.folder / "copy")
    assert "trade: 2 inserted" in retick("iqloader", "-f", config, "-R", "-D", "-b").stdout
    assert [path.name for path in spool.iterdir()] == ["lock"]
    shutil.copytree(interrupted.folder / "copy", spool, dirs_exist_ok=True)
    assert loader.recover(read_config(config), Options()).text() == "Nothing to archive."
    assert (sizes(interrupted), sizes(interrupted, "book")) == ([1, 2], [1])


def test_a_cut_file_is_not_loaded_but_fetched_again(interrupted, tp):
    next(interrupted.folder.glob("*.spool$/*.insert")).write_text("")
    with pytest.raises(DataError, match="Run without -R"):
        loader.recover(read_config(interrupted.folder / "archive.xml"), Options())
    interrupted.archive(tp, "book", "trade")
    assert (sizes(interrupted), sizes(interrupted, "book")) == ([1, 2], [1])


@pytest.mark.usefixtures("memory_cap")
def test_a_second_loader_cannot_archive_a_row_again(duck, tp, monkeypatch):
    duck.archive(tp, "trade")
    tp.publish(trades([1]))
    apply = Target.apply

    def twice(target, load):
        apply(target, load)
        with pytest.raises(RetickError, match="another loader is using"):
            Spool(load.manifest.parent, target.fs)
        apply(target, load)

    monkeypatch.setattr(Target, "apply", twice)
    with pytest.raises(RetickError, match="moved by another loader"):
        duck.archive(tp, "trade")
    assert sizes(duck) == [1]


@contextmanager
def following(warehouse, tp, *streams, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(warehouse.archive, tp, *streams, stop=stop, follows=True, **options)

        def has_archived(table, count):
            assert not run.done(), run.result()
            tables = warehouse.query("SELECT name FROM sqlite_master")
            return (table,) in tables and len(sizes(warehouse, table)) == count

        try:
            yield lambda *wanted: wait_until(lambda: has_archived(*wanted))
        finally:
            stop.set()
    run.result()


def test_delta_mode_follows_a_restart_that_adds_a_column(iq, tmp_path):
    wider = SCHEMA_TEXT.replace("size:`long$())", "size:`long$();note:())")
    first = tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT)
    tp = first.__enter__()
    with following(iq, tp, "trade", interval_s=0) as wait_for:
        tp.publish(trades([1]))
        wait_for("trade", 1)
        first.__exit__(None, None, None)
        with tickerplant_thread(tmp_path / "tp", wider, port=tp.port) as tp:
            tp.publish(Table({**trades([2]).columns, "note": [string("new")]}))
            wait_for("trade", 2)
    assert iq.query("SELECT size, note FROM trade ORDER BY size") == [(1, None), (2, "new")]


def test_a_long_interval_gives_way_to_the_batch_size(iq, tp):
    change(tp, ("i", "A", 1), ("i", "B", 2), ("i", "C", 3))
    with following(iq, tp, "book", interval_s=3600, batch_rows=2) as wait_for:
        wait_for("book", 3)
        change(tp, ("d", "A", 0))
        change(tp, ("d", "B", 0))
        wait_for("book", 1)


def test_rows_that_the_tickerplant_lost_are_reported_and_a_window_is_put_right(duck, tmp_path):
    with tickerplant_thread(tmp_path / "a", SCHEMA_TEXT) as tp:
        tp.publish(trades([1]))
        change(tp, ("i", "A", 1))
        shutil.copytree(tmp_path / "a", tmp_path / "behind")
        tp.publish(trades([2]))
        change(tp, ("i", "B", 2))
        duck.archive(tp, "trade", "book")
    with tickerplant_thread(tmp_path / "behind", SCHEMA_TEXT) as tp:
        tp.publish(trades([3, 4]))
        change(tp, ("i", "C", 3))
        duck.archive(tp, "book")
        report = duck.archive(tp, "trade", "book")
    assert (report.exit_code, "lost the last 1 archived rows of trade" in report.text()) == (
        ExitCode.SET_ASIDE,
        True,
    )
    assert (sizes(duck), sizes(duck, "book")) == ([1, 2, 3, 4], [1, 3])


def test_a_batch_run_gives_up_on_a_tickerplant_that_has_gone(tmp_path, monkeypatch):
    with tickerplant_thread(tmp_path / "tp", SCHEMA_TEXT) as tp:
        described = loader.EspServer((tp.address,)).describe()
    monkeypatch.setattr(loader.EspServer, "describe", lambda _: described)
    with pytest.raises(PeerError, match="raise -W"):
        sqlite_warehouse(tmp_path, "<DuckDB file='x.duckdb'/>").archive(tp, "trade", wait_s=0)


STREAMS = "<Streams id='s'><Stream name='trade'/></Streams>"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<Streams>\n<Steam name='x'/></Streams>", "line 2: <Steam> does not belong here. Expected: Stream"),
        ("<Streams><Stream nmae='x'/></Streams>", "no attribute nmae"),
        ("<Streams/>", "at least one stream"),
        ("<Streams><Stream name='a'/><Stream name='b' table='A'/></Streams>", "only once"),
        (f"<ODBC id='a' dsn='x'/><ODBC id='b' dsn='y'/>{STREAMS}", "The file has: a, b"),
        (f"{STREAMS}<Archive blockSize='0'/>", "blockSize"),
        ("<Streams>", "not XML"),
    ],
)
def test_a_mistake_in_the_configuration_is_named_with_its_line(tmp_path, body, message):
    (tmp_path / "a.xml").write_text(f"<PlatformArchive>{body}</PlatformArchive>")
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "a.xml")


def test_a_configuration_may_be_saved_in_any_case_or_encoding_but_declare_no_entity(tmp_path):
    text = f"""<platformarchive xmlns:xsi="x" xsi:noNamespaceSchemaLocation="y">\r
        <sybaseiq ID="iq" DSN="one"/><ODBC id="b" dsn="two"/>{STREAMS}
        <Archive target="iq"/></platformarchive>"""
    for encoding in "utf-8-sig", "utf-16":
        (tmp_path / "a.xml").write_text(text, encoding)
        assert read_config(tmp_path / "a.xml").target.location == "one"
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY b "c">]>' + text)
    with pytest.raises(UsageError, match="entities"):
        read_config(tmp_path / "a.xml")


@pytest.mark.parametrize(
    ("column", "line"), [("1", None), ("ab", None), ('"', None), ("|", "|"), ("\\n", ";")]
)
def test_a_delimiter_that_values_or_lines_need_is_refused(column, line):
    with pytest.raises(UsageError, match="-d"):
        Delimiters.of(column, line)
