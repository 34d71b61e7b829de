"""The native hot path, against the plain codec."""

from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import VALUES, tables
from tests.support.tickerplant import tickerplant_parameters, trades
from tickcore.ipc.frames import FrameReader, MessageKind, call_of, frame
from tickcore.q import wire
from tickcore.q.columns import concat_tables, rows_of_syms
from tickcore.q.schema import TableSchema
from tickcore.q.values import Mixed, Table, symbol, symbols
from tickerplant.core import TickerplantCore
from tickerplant.ingest._chunks import TableLayout, View
from tickerplant.ingest._intake import Intake


def intake_for(rows, include_columns=False):
    return Intake([TableLayout(TableSchema.of("t", rows), 0, False)], include_columns)


def update(data):
    return frame(MessageKind.ASYNC, call_of(".u.upd", symbol("t"), data))


def published(chunks, syms=None):
    messages = b"".join(map(View({"t": syms}).messages, chunks))
    return [message.value()[2] for message in FrameReader().feed(messages)]


@given(tables(), st.booleans(), st.data())
def test_rows_in_any_shape_come_out_joined_and_filtered(rows, include_columns, data):
    names = data.draw(st.lists(st.sampled_from("ABC"), min_size=len(rows), max_size=len(rows)))
    rows = Table(rows.columns | {"sym": symbols(names)})
    record = wire.encode([symbol("upd"), symbol("t"), rows])
    one_by_one = [
        wire.encode([symbol("upd"), symbol("t"), list(row)])
        for row in zip(*rows.columns.values(), strict=True)
    ]
    records = b"".join([record, *one_by_one, record])
    intake = intake_for(rows, include_columns)
    assert intake.take_records(records) == len(records)
    chunks, expected = intake.drain(), concat_tables([rows] * 3)
    assert published(chunks) == [expected] * bool(rows)
    wanted = expected.take(rows_of_syms(expected, {b"A", b"C"}))
    assert published(chunks, frozenset({b"A", b"C"})) == [wanted] * bool(wanted)


def test_only_whole_messages_are_taken_wherever_a_read_ends():
    rows = trades([1, 2])
    first, second = update([column[0] for column in rows.columns.values()]), update(rows)
    intake = intake_for(rows)
    for length in range(len(first + second) + 1):
        whole = [size for size in (0, len(first), len(first + second)) if size <= length]
        assert intake.take_frames((first + second)[:length]) == whole[-1]
        assert sum(chunk.row_counts["t"] for chunk in intake.drain()) == (0, 1, 3)[len(whole) - 1]


def test_a_message_with_any_byte_changed_is_left_or_logged_soundly():
    rows = Table(trades([1, 2], "AB").columns | {"note": Mixed([symbol("x"), symbols("yz")])})
    intake, taken_count = intake_for(rows), 0
    for message in map(
        update, (rows, list(rows.columns.values()), [column[1] for column in rows.columns.values()])
    ):
        for at in range(len(message)):
            for byte in (0, 1, 11, 98, 127, 128, 245, 255):
                taken_count += bool(intake.take_frames(message[:at] + bytes([byte]) + message[at + 1 :]))
                for chunk in intake.drain():
                    [table] = published([chunk])
                    assert TableSchema.of("t", table.select(list(rows.columns)[:4])) == TableSchema.of(
                        "t", trades([])
                    )
                    assert len(table) == chunk.row_counts["t"]
    assert taken_count


@given(VALUES)
def test_other_values_are_left_for_the_slow_path(value):
    intake = intake_for(trades([]))
    assert intake.take_frames(update([value, value]) + frame(MessageKind.ASYNC, value)) == 0
    assert intake.drain() == []


def test_a_message_with_any_byte_changed_is_left_or_converted_soundly(tmp_path):
    schema = "t:([]time:0#0Nn;sym:`$();price:0#0e;size:0#0i;note:())"
    rows = Table(trades([1, 2], "AB").columns | {"note": Mixed([symbol("x"), [symbols("yz"), trades([1])]])})
    taken_count = 0
    with TickerplantCore(tickerplant_parameters(tmp_path, schema)) as tp:
        validator = tp.new_validator()
        for message in map(update, (rows, [list(column) for column in rows.columns.values()][1:])):
            for at in range(len(message)):
                for byte in (0, 1, 11, 98, 128, 245):
                    _, chunks = validator.take_frames(message[:at] + bytes([byte]) + message[at + 1 :])
                    taken_count += len(chunks)
                    assert [len(table) for table in published(chunks)] == [2] * len(chunks)
    assert taken_count
