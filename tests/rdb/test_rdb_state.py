"""The RDB's rows, driven by events with no sockets."""

import datetime
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rdb import blocks
from tests.support.databases import DAY, trades
from tests.support.rdb import connected, outline_of, started
from tickcore.errors import DataError, StaleRouteError
from tickcore.protocol import events
from tickcore.protocol.coverage import LiveDay, LiveRange, SavedDay, SavedRange
from tickcore.protocol.messages import Trimmed
from tickcore.q.columns import column_of
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, string, symbols, text_of, vector
from tickquery.budget import Budget
from tickquery.engine import query

NEXT_DAY = DAY + datetime.timedelta(days=1)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_ROWS", 4)
        yield


def feed(rdb, syms, start, day=DAY, **more):
    rows = trades(syms, start, **more)
    rdb.apply(events.Batch("trade", rows, start, start + len(rows), day))


def ask(rdb, text="select from trade", parts=None):
    return rdb.read(lambda tables: query(text, tables), parts)


def sizes(rdb, parts=None):
    return ask(rdb, parts=parts)["size"].data.tolist()


def saved(start, end, final=False, **more):
    return SavedRange("trade", DAY, start, end, final=final, **more)


def saved_day(final=False, **more):
    return SavedDay("trade", DAY, final=final, **more)


def live(start, end, final=False, **more):
    return LiveRange("trade", DAY, start, end, final=final, day_start=0, **more)


STEPS = st.lists(
    st.tuples(st.sampled_from(["add", "add", "trim", "rewind"]), st.integers(0, 11)), max_size=12
)


@settings(max_examples=60)
@given(STEPS, st.sampled_from([(), ("A", "C")]))
def test_rows_follow_a_plain_list_and_earlier_views_never_change(steps, syms):
    def rows_of(entries):
        notes = column_of([string("n" * (size % 3) + str(size)) for _, _, size in entries])
        names, numbers = [sym for _, sym, _ in entries], [size for _, _, size in entries]
        return Table({"sym": symbols(names), "size": vector(QType.LONG, numbers), "note": notes})

    rdb = started(syms, rows_of([(0, "A", 0)]))
    model, end, floor, serial, views = [], 0, 0, 0, []
    for action, amount in steps:
        if action == "add":
            new = [(end + at, "ABC"[(serial + at) % 3], serial + at) for at in range(amount)]
            new = [entry for entry in new if not syms or entry[1] in syms]
            numbers = np.array([entry[0] for entry in new], np.int64) if syms else None
            rdb.apply(events.Batch("trade", rows_of(new), end, end + amount, DAY, numbers))
            model, end, serial = model + new, end + amount, serial + amount
        elif action == "trim":
            rdb.trim([saved(0, amount)])
            floor = max(floor, amount)
        elif amount <= end:
            end -= amount
            rdb.apply(events.Rewind({"trade": end}))
            floor = min(floor, end) if amount else floor
        model = [entry for entry in model if floor <= entry[0] < end]
        views.append((rdb.read(lambda tables: tables, None), rows_of(model)))
    for tables, expected in views:
        found = query("select from trade", tables)
        assert found == expected or len(found) == len(expected) == 0


def test_a_trim_goes_by_position_so_late_rows_stay():
    rdb = started()
    minutes = {"time": vector(QType.TIMESPAN, np.array([598, 601, 599]) * 60 * 10**9)}
    feed(rdb, "A A A", 0, **minutes)
    assert rdb.trim([saved(0, 1)]) == Trimmed(1, [])
    assert rdb.trim([saved(0, 1)]).trimmed_rows == 0
    assert ask(rdb)["time"] == minutes["time"].take(slice(1, 3))


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        (saved(0, 3, exact=False), "kept rows out"),
        (saved(0, 3, syms=("A",)), "kept rows out"),
        (saved(1, 3), "lacks rows 0 to 1"),
    ],
)
def test_rows_that_the_saved_copy_lacks_are_not_trimmed(part, reason):
    rdb = started()
    feed(rdb, "A B C", 0)
    assert reason in rdb.trim([part]).kept[0]
    assert sizes(rdb) == [0, 1, 2]


def test_a_filtered_rdb_is_trimmed_by_a_copy_that_has_its_syms():
    rdb = started(("A",))
    feed(rdb, "A A", 0)
    assert rdb.trim([saved(0, 2, syms=("A", "B"))]).trimmed_rows == 2


def test_the_old_day_stays_until_it_is_saved_and_is_then_remembered():
    rdb = started()
    feed(rdb, "A B", 0)
    rdb.apply(events.DayEnd(DAY, {"trade": 2}, NEXT_DAY))
    feed(rdb, "C", 2, NEXT_DAY)
    assert sizes(rdb) == [0, 1, 2]
    dates = ask(rdb, "select date from trade", rdb.coverage().parts)["date"].data
    assert (dates - dates[0]).tolist() == [0, 0, 1]
    rdb.trim([saved(0, 2, True)])
    assert sizes(rdb) == [2]
    assert rdb.coverage().parts[0] == live(2, 2, True)


def test_a_routed_query_sees_exactly_its_rows_or_is_stale():
    rdb = started()
    feed(rdb, "A B A B A B", 0)
    assert sizes(rdb, [live(1, 5)]) == [1, 2, 3, 4]
    assert sizes(rdb, [live(1, 5, syms=("B",))]) == [1, 3]
    assert ask(rdb, "count trade", [live(1, 5, syms=("B",))]).value == 2
    rdb.trim([saved(0, 2)])
    for part in (
        live(1, 5),
        live(2, 7),
        LiveDay("trade", DAY, final=False, seen_count=6),
        replace(live(2, 5), date=NEXT_DAY),
    ):
        with pytest.raises(StaleRouteError):
            sizes(rdb, [part])


def test_a_kdb_tickerplants_rows_are_trimmed_only_by_whole_days():
    rdb = started(role="kdb+tick")
    feed(rdb, "A B", 0)
    assert rdb.trim([saved_day(), saved(0, 1)]) == Trimmed(0, [])
    assert "has not ended" in rdb.trim([saved_day(True)]).kept[0]
    rdb.apply(events.DayEnd(DAY, {"trade": 2}, NEXT_DAY))
    feed(rdb, "C", 0, NEXT_DAY)
    assert [type(part) for part in rdb.coverage().parts] == [LiveDay, LiveDay]
    assert "has 1 of its 2 rows" in rdb.trim([saved_day(True, row_count=1)]).kept[0]
    assert rdb.trim([saved_day(True, row_count=2)]).trimmed_rows == 2
    assert ask(rdb)["sym"].tolist() == [b"C"]


def test_a_column_added_at_a_reconnection_is_null_in_older_rows():
    rdb = started()
    feed(rdb, "A", 0)
    more = {"venue": symbols(["X"]), "note": column_of([string("hi")])}
    rdb.apply(connected(trades("A", **more), position=1))
    feed(rdb, "B", 1, **more)
    assert ask(rdb)["venue"].tolist() == [b"", b"X"]
    assert [text_of(note) for note in ask(rdb)["note"]] == ["", "hi"]


def test_a_batch_out_of_turn_is_never_taken():
    rdb = started()
    with pytest.raises(DataError, match="from row 5, where 0 was due"):
        feed(rdb, "A", 5)


def test_a_restarted_rdb_says_which_earlier_days_others_must_hold():
    yesterday = DAY - datetime.timedelta(days=1)
    rdb = started(position=7, days={yesterday: {"trade": 2}, DAY: {"trade": 7}})
    assert [(part.date, part.day_start, part.start, part.end) for part in rdb.coverage().parts] == [
        (yesterday, 2, 7, 7),
        (DAY, 7, 7, 7),
    ]


def test_while_disconnected_it_answers_clients_but_vouches_for_no_open_day():
    answers = [None, None, outline_of({DAY: {}}, 1)]
    rdb = started(ask=lambda _: answers.pop())
    feed(rdb, "A", 0)
    before = rdb.coverage().version
    rdb.apply(events.Disconnected("tp", "gone"))
    assert sizes(rdb) == [0]
    assert rdb.coverage().version != before
    assert [(part.date, part.exact) for part in rdb.coverage().parts] == [(DAY, False)]
    assert rdb.status()["problems"] == ["disconnected: gone"]


def test_health_fails_with_a_third_of_its_memory_left(monkeypatch):
    rdb = started()
    monkeypatch.setattr("rdb.database.free_bytes", lambda: 100 << 20)
    monkeypatch.setattr("rdb.database.resident_bytes", lambda: 200 << 20)
    assert rdb.status()["problems"] == []
    monkeypatch.setattr("rdb.database.resident_bytes", lambda: (200 << 20) + 1)
    (problem,) = rdb.status()["problems"]
    assert problem.startswith("it holds 200 MB, and only 100 MB more is free. Check that log recovery")


def test_a_query_that_waits_for_its_turn_does_not_hold_up_the_rows_that_it_awaits():
    rdb = started(ask=lambda since: outline_of({since: {}}, 1))

    class Sleeping(Budget):
        def check(self):
            intake = threading.Thread(target=feed, args=(rdb, "A", 0), daemon=True)
            intake.start()
            intake.join(10)
            assert not intake.is_alive()

    rdb.await_rows(None, Sleeping())
    assert len(ask(rdb)) == 1
