"""Sorting, pacing and transactions, with no tickerplant."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.clock import FakeClock
from tests.support.esp import Text, shown_records, table, whole
from tickcore.errors import UsageError
from tickesp.playback.pacing import Pacer, Rate
from tickesp.playback.sorting import sort_by_time
from tickesp.playback.timeline import Timeline
from tickesp.playback.transactions import whole_transactions

SCHEMA = {"a": table("a", time="v", id="j"), "b": table("b", time="v", id="j")}


def batches(lines, chunk_bytes=1000):
    return Text("".join(lines), SCHEMA, chunk_bytes=chunk_bytes).delimited_source().batches


def timed(seconds, streams="a"):
    return [
        f"{streams[number % len(streams)]},i,{'' if second is None else f'00:00:{second:02}'},{number}\n"
        for number, second in enumerate(seconds)
    ]


def ids(batch):
    return [int(record.rpartition("|")[2]) for record in shown_records(batch)]


@settings(max_examples=15)
@given(st.randoms(use_true_random=False), st.integers(0, 400), st.sampled_from(["a", "abb"]))
def test_a_sort_that_spills_many_runs_agrees_with_pythons_stable_sort(random, count, streams):
    seconds = random.choices([None, *range(random.randint(1, 59))], k=count)
    played = sort_by_time(batches(timed(seconds, streams)), Timeline(), run_rows=128)
    expected = sorted(range(count), key=lambda number: -1 if seconds[number] is None else seconds[number])
    assert [number for batch in played for number in ids(batch)] == expected


def test_backward_times_are_reported_and_a_dropped_date_still_counts_in_a_sort(caplog):
    content = "date,time,id\n2024.01.03,09:00:00,2\n2024.01.02,10:00:00,1\n2024.01.02,09:00:00,0\n"
    assert ids(whole(Text(content, SCHEMA, "a").delimited_source().ordered(Timeline(), False))) == [2, 1, 0]
    assert "runs backwards: 2, the first at line 3" in caplog.text
    assert "from 2024.01.02 to 2024.01.03" in caplog.text
    caplog.clear()
    assert ids(whole(Text(content, SCHEMA, "a").delimited_source().ordered(Timeline(), True))) == [0, 1, 2]
    assert "backwards" not in caplog.text


class LateClock(FakeClock):
    def sleep(self, duration_s):
        super().sleep(duration_s + 0.003)


def play_times(lines, rate, clock=None, step_rows=1):
    clock, rate = clock or FakeClock(), Rate.parse(rate)
    pacer = Pacer(rate, Timeline(rate.column), clock, lambda: None)
    pieces = (piece for batch in batches(lines) for piece in pacer.release(batch, 1000, step_rows))
    return [round(clock.monotonic_s(), 6) for piece in pieces for _ in range(len(piece))]


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        ("0:0", [0, 0, 0, 0, 0, 0]),
        ("2:1000", [0, 0.5, 1, 1.5, 2, 2.5]),
        ("time", [0, 0, 10, 10, 10, 30]),
        ("time:-1", [0, 0, 10, 10, 10, 30]),
        ("time:10", [0, 0, 1, 1, 1, 3]),
        ("time:-2", [0, 0, 20, 20, 20, 60]),
        ("time:0", [0, 0, 0, 0, 0, 0]),
    ],
)
def test_records_are_played_when_they_are_due(rate, expected):
    assert play_times(timed([None, 10, 20, None, 15, 40], "ab"), rate) == expected


def test_late_wakings_do_not_add_up():
    times = play_times(timed([0] * 1001), "100:1000", LateClock())
    assert all(0 <= round(time - number / 100, 6) <= 0.005 for number, time in enumerate(times))


def test_a_transaction_goes_when_its_last_record_is_due():
    assert play_times(timed([0] * 5), "1:1000", step_rows=2) == [1, 1, 3, 3, 4]


@pytest.mark.parametrize("rate", ["0:5", "10", "time:fast", "Time", "id:0"])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(UsageError, match="-R"):
        play_times(timed([1]), rate)


@pytest.mark.parametrize("chunk_bytes", [1, 20, 1000])
def test_a_transaction_ends_at_its_size_or_a_change_of_stream_and_falls_with_any_bad_record(chunk_bytes):
    lines = timed([0] * 12, "aaaaaaabbaaa")
    lines[4], lines[10] = "a,i,noon,4\n", "c,i,,10\n"
    grouped = list(whole_transactions(batches(lines, chunk_bytes), 3))
    blocks = [ids(batch)[start : start + 3] for batch in grouped for start in range(0, len(batch), 3)]
    assert blocks == [[0, 1, 2], [6], [7, 8]]
    assert [bad.place - 1 for bad in whole(grouped).bad_records] == [3, 4, 5, 9, 10, 11]
