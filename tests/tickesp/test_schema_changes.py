"""Rows that were logged under one schema, and are archived, printed or played under another."""

import datetime

import pytest

from tests.support.clock import FakeClock
from tests.support.esp import logged_rows, tool
from tests.support.tickerplant import tickerplant_thread
from tests.support.warehouse import duckdb_warehouse, publish
from tickcore.errors import DataError
from tickcore.log.names import find_logs
from tickcore.q.qtypes import BY_LETTER
from tickcore.q.values import symbols, vector

CHANGES = {
    "add": ({"a": ("j", 1)}, {"a": ("j", 2), "b": ("j", 3)}),
    "drop": ({"a": ("j", 1), "b": ("j", 7)}, {"b": ("j", 2)}),
    "rename": ({"a": ("j", 1)}, {"b": ("j", 2)}),
    "narrow": ({"a": ("f", 2.75)}, {"a": ("j", 2)}),
    "widen": ({"a": ("j", 1)}, {"a": ("f", 2.75)}),
    "to text": ({"a": ("j", 1)}, {"a": ("s", "007")}),
    "to a date": ({"a": ("j", 1)}, {"a": ("d", 1)}),
}
"""The columns of `t` after its `sym` on two days, each with its type and that day's value."""


class Days:
    """A tickerplant that is started on one day after another."""

    def __init__(self, folder, is_keyed=False):
        self.folder, self.is_keyed, self.clock = folder, is_keyed, FakeClock()

    def start(self, columns, others=""):
        self.clock.sleep(86_400)
        body = ";".join(f"{name}:`{BY_LETTER[letter].label}$()" for name, (letter, _) in columns.items())
        head = "[sym:`symbol$()]" if self.is_keyed else "[]sym:`symbol$();"
        return tickerplant_thread(self.folder / "tp", f"t:({head}{body})\n{others}", self.clock)


def send(tp, sym, columns):
    cells = [
        symbols([value]) if letter == "s" else vector(BY_LETTER[letter], [value])
        for letter, value in columns.values()
    ]
    publish(tp, "t", [symbols([sym]), *cells], "p")


def archived(duck, names):
    return duck.query(f"SELECT {names} FROM t ORDER BY sym")


@pytest.mark.parametrize("mode", ["stream", "state", "history"])
@pytest.mark.parametrize(
    ("change", "names", "expected"),
    [
        ("add", "a, b", [(1, None), (2, 3)]),
        ("drop", "a, b", [(1, 7), (None, 2)]),
        ("rename", "a, b", [(1, None), (None, 2)]),
    ],
)
def test_a_loader_that_was_stopped_archives_every_column(tmp_path, mode, change, names, expected):
    (old, new), days, duck = CHANGES[change], Days(tmp_path, mode != "stream"), duckdb_warehouse(tmp_path)
    with days.start(old) as tp:
        duck.archive(tp, "t", keeps_history=mode == "history")
        send(tp, "A", old)
    with days.start(new) as tp:
        send(tp, "B", new)
        duck.archive(tp, "t", keeps_history=mode == "history")
    assert archived(duck, names) == expected


@pytest.mark.parametrize(
    ("change", "remedy", "names", "expected"),
    [
        ("narrow", None, "a", [(2.75,), (2,)]),
        ("widen", "ALTER a TYPE DOUBLE PRECISION", "a", [(1,), (2.75,)]),
        ("to text", "ALTER a TYPE TEXT", "a", [("1",), ("007",)]),
        ("to a date", "RENAME a TO was", "was, a", [(1, None), (None, datetime.date(2000, 1, 2))]),
    ],
)
def test_a_loader_keeps_values_through_a_type_change_or_says_how(tmp_path, change, remedy, names, expected):
    (old, new), days, duck = CHANGES[change], Days(tmp_path), duckdb_warehouse(tmp_path)
    with days.start(old) as tp:
        duck.archive(tp, "t")
        send(tp, "A", old)
    with days.start(new) as tp:
        send(tp, "B", new)
        if remedy:
            with pytest.raises(DataError, match="ALTER TABLE"):
                duck.archive(tp, "t")
            duck.query(f"ALTER TABLE t {remedy}")
        duck.archive(tp, "t")
    assert archived(duck, names) == expected


@pytest.mark.parametrize(
    ("change", "is_keyed", "expected"),
    [
        ("add", False, ["A,1,", "B,2,3"]),
        ("drop", False, ["A,7,1", "B,2"]),
        ("drop", True, ["A,7,1", "B,2"]),
        ("rename", False, ["A,,1", "B,2"]),
        ("narrow", False, ["A,2.75", "B,2"]),
        ("widen", True, ["A,1", "B,2.75"]),
        ("to text", False, ["A,1", "B,007"]),
    ],
)
def test_a_session_prints_every_logged_value(tmp_path, capfd, change, is_keyed, expected):
    (old, new), days, flags = CHANGES[change], Days(tmp_path, is_keyed), ("-U", "s", "-d", ",", "--once")
    with days.start(old) as tp:
        tool("subscribe", "-p", tp.port, *flags)
        send(tp, "A", old)
    with days.start(new) as tp:
        send(tp, "B", new)
        tool("subscribe", "-p", tp.port, *flags)
        tool("subscribe", "-p", tp.port, *flags)
    assert capfd.readouterr().out.splitlines() == [f"t,i,{row}" for row in expected]


def test_subscribing_works_after_a_table_is_removed(tmp_path, capfd):
    days, columns = Days(tmp_path), CHANGES["add"][0]
    with days.start(columns, "gone:([]sym:`symbol$())") as tp:
        publish(tp, "gone", [symbols(["A"])], "i")
    with days.start(columns) as tp:
        tool("subscribe", "-p", tp.port, "--once")


@pytest.mark.parametrize(
    ("change", "exit_code", "message", "expected"),
    [
        ("add", 0, "", ["A|1|"]),
        ("drop", 3, "t has no column a", []),
        ("rename", 3, "t has no column a", []),
        ("narrow", 3, "could not be read", []),
        ("to a date", 3, "could not be read", []),
    ],
)
def test_an_earlier_days_log_plays_by_column_name(
    tmp_path, monkeypatch, change, exit_code, message, expected
):
    monkeypatch.chdir(tmp_path)
    old, new = CHANGES[change]
    with Days(tmp_path / "old").start(old) as tp:
        send(tp, "A", old)
    log = max(find_logs([tp.logs]), key=lambda log: log.stat().st_size)
    with Days(tmp_path / "new").start(new) as tp:
        assert message in tool("playback", "-p", tp.port, "-C", f"binary:{log}", expect=exit_code)
    assert logged_rows(tp.logs, "t") == expected
