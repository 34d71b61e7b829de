import random
import resource
import struct
import subprocess
import sys

import pytest

from tests.support.logs import SCHEMA, MemorySource, columns, m, replay, row, table_schema, upd
from tickcore.errors import DataError
from tickcore.log.findings import FindingKind
from tickcore.log.read import resync
from tickcore.log.records import HEADER
from tickcore.q import wire
from tickcore.q.values import Table, long, string, symbol, symbols

NEWS = {**SCHEMA, "news": table_schema("news", id="long", text="list")}
NEWS["odd"] = table_schema("odd", id="long", sym="symbol", other="symbol", any="list")
BEAT = wire.encode([symbol("beat"), long(1)])
RECORDS = {
    "row": m(2),
    "columns": upd(columns(*range(20, 40))),
    "table": upd(Table(dict(zip(SCHEMA["trade"].column_names, columns(20, 21), strict=True)))),
    "string function": upd(row(2), function=string(".u.upd")),
    "leading bytes in a string": upd([long(7), string(m(9)[:25] + b"and so on")], "news"),
    "symbols, then anything": upd([long(7), symbol("a"), symbol("b"), [long(1)]], "odd"),
    "nested": upd([long(7), [string("ab"), symbols("xy"), long(1)]], "news"),
}


def test_an_empty_log_has_no_rows_and_no_findings():
    for data in b"", HEADER:
        found = replay(MemorySource(data))
        assert (found.sizes, found.findings) == ([], [])


def test_a_file_that_is_no_log_is_refused():
    with pytest.raises(DataError, match="not a tickerplant log"):
        replay(MemorySource(b"time,sym,price\n"))


def test_a_damaged_header_costs_no_record():
    found = replay(MemorySource(b"\x7f" + HEADER[1:] + m(1)))
    assert (found.sizes, found.kinds) == ([1], [FindingKind.DAMAGE])


def test_a_log_cut_at_every_offset_gives_its_whole_records_and_keeps_the_rest():
    whole = HEADER
    for record in RECORDS.values():
        expected = replay(MemorySource(whole), NEWS)
        assert not expected.findings
        for size in range(1, len(record)):
            found = replay(MemorySource(whole + record[:size]), NEWS)
            assert found.tables == expected.tables
            assert (found.kinds, found.damaged) == ([FindingKind.TORN_TAIL], record[:size])
            assert (found.findings[0].start_bytes, found.findings[0].end_bytes) == (
                len(whole),
                len(whole) + size,
            )
        whole += record
    for size in range(1, len(HEADER)):
        assert replay(MemorySource(HEADER[:size])).kinds == [FindingKind.TORN_TAIL]


@pytest.mark.parametrize("form", RECORDS)
@pytest.mark.parametrize("block_rows", [13, 1000])
def test_a_record_torn_at_any_offset_in_mid_log_swallows_nothing(form, block_rows):
    later = list(range(100, 110))
    for size in range(1, len(RECORDS[form])):
        torn = RECORDS[form][:size]
        found = replay(m(1) * 12 + torn + b"".join(map(m, later)), NEWS, block_rows=block_rows)
        assert found.sizes == [1] * 12 + later, size
        assert (len(found.tables["news"]), found.kinds, found.damaged) == (0, [FindingKind.DAMAGE], torn), (
            size
        )


def test_a_torn_record_of_a_table_left_out_swallows_nothing():
    torn = upd(long(0), "news")[:-9]
    assert replay(m(1) + torn + m(3) + m(4), NEWS, tables=["trade"]).sizes == [1, 3, 4]


def test_two_torn_records_in_a_row_give_no_row():
    assert replay(m(1) + m(2)[:-3] + m(3)[:30] + m(4) + m(5)).sizes == [1, 4, 5]


def quoting(text):
    return upd([long(7), string(text)], "news")


def test_a_whole_record_inside_a_string_is_only_text():
    for tail in b"", m(2), m(2)[:9], m(2)[:20], bytes(4096), BEAT:
        found = replay(m(1) + quoting(m(2**56 + 9)) + tail, NEWS)
        assert found.sizes == [1] + [2] * (tail == m(2))
        assert found.tables["news"]["text"] == [string(m(2**56 + 9))]


def test_a_rejected_record_that_quotes_a_whole_log_is_rejected_whole():
    record = quoting(HEADER + m(9) * 40)
    found = replay(m(1) + record + m(2))
    assert (found.sizes, found.rejected) == ([1, 2], record)


@pytest.mark.parametrize("text", [m(9), b"got " + m(9) + b" and " + m(9) + m(9)[:30]], ids=["one", "several"])
def test_a_record_inside_a_cut_or_damaged_string_is_no_row(text):
    record = quoting(text)
    for size in range(len(record)):
        assert replay(m(1) + record[:size], NEWS).sizes == [1], size
    for at in range(record.index(b"news") + 6):
        harmed = record[:at] + b"\x55" + record[at + 1 :]
        assert replay(m(1) + harmed + m(2) + m(3), NEWS).sizes == [1, 2, 3], at


@pytest.mark.parametrize("later", [[3, 4], list(range(100, 130))], ids=["few", "many"])
def test_records_after_a_torn_string_are_rows_though_they_lie_within_its_length(later):
    record = upd([string("x" * 300), symbol("z")], "note")
    schema = {**SCHEMA, "note": table_schema("note", text="list", sym="symbol")}
    for size in range(1, len(record)):
        found = replay(m(1) + record[:size] + b"".join(map(m, later)), schema)
        assert (found.sizes, len(found.tables["note"])) == ([1, *later], 0), size


def test_a_torn_record_is_not_completed_by_a_call_that_is_no_update():
    for size in range(1, len(m(2))):
        assert replay(m(1) + m(2)[:size] + BEAT + m(3) + m(4)).sizes == [1, 3, 4], size


def test_a_zero_filled_tail_is_set_aside():
    found = replay(m(1) + m(2) + bytes(4096))
    assert (found.sizes, found.kinds, found.damaged) == ([1, 2], [FindingKind.TORN_TAIL], bytes(4096))


def test_a_record_that_zero_fill_completed_is_not_a_row():
    assert replay(m(1) + upd(columns(2, 3, 4))[:-16] + bytes(4096)).sizes == [1]
    padding = upd(row(1, "x" * (512 - len(HEADER + m(1, "") + m(2)) + 5)))
    assert replay(padding + m(2**32 + 2)[:-5] + bytes(4096)).sizes == [1]


def test_records_that_are_no_updates_are_rejected_as_they_stand():
    others = BEAT, wire.encode(symbols(["upd"])) + wire.encode(long(3))
    found = replay(m(1) + others[0] + m(2) + others[1] + m(3))
    assert (found.sizes, found.rejected, found.damaged) == ([1, 2, 3], b"".join(others), b"")
    assert [finding.record_count for finding in found.findings] == [1, 2]


def test_damage_longer_than_a_step_is_one_finding():
    junk = b"\x99" * (17 << 20)
    found = replay(m(1) + junk + m(2))
    assert (found.sizes, found.kinds, found.damaged == junk) == ([1, 2], [FindingKind.DAMAGE], True)


@pytest.mark.usefixtures("memory_cap")
def test_random_damage_never_crashes_and_every_byte_is_accounted_for():
    whole = b"".join(RECORDS.values()) + m(5) * 30
    for seed in range(400):
        chance, log = random.Random(seed), bytearray(whole)
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(log))
            log[at : at + chance.choice([0, 1, 1, 9])] = chance.choice(
                [b"", b"\0", b"b", b"c", chance.randbytes(1)]
            )
        found = replay(bytes(log), NEWS)
        source = MemorySource(HEADER + log)
        kept = b"".join(block.records for block in found.reader.blocks(source, with_records=True))
        assert len(kept + found.rejected + found.damaged) == len(log), seed


def test_false_lengths_cost_linear_work(monkeypatch):
    looked_at = []
    value_end = resync._wire.value_end
    monkeypatch.setattr(resync, "MAX_RECORD_BYTES", 1 << 16)
    monkeypatch.setattr(
        resync._wire, "value_end", lambda data, at: looked_at.append(len(data)) or value_end(data, at)
    )
    claim = m(1)[:19] + struct.pack("<BBi", 11, 0, 60_000)
    assert replay(claim * 4000 + m(1)).sizes == [1]
    assert sum(looked_at) < 4000 * 2 * resync.FIRST_REACH_BYTES


HOSTILE = """
import struct
from tests.support.logs import m, replay
head = m(1)[:19]
claims = [head + struct.pack("<BBi", qtype, 0, 2_000_000_000) for qtype in (0, 7, 10, 11)]
claims += [head + b"\\0\\0\\4\\0\\0\\0" + claims[1][19:]]
claims += [head + b"\\0\\0\\1\\0\\0\\0" * 100_000 + b"\\xff\\1"]
for claim in claims:
    found = replay(m(1) + claim + m(2) * 20_000)
    assert (len(found.sizes), found.damaged) == (20_001, claim)
"""


def test_two_billion_items_or_deep_nesting_are_set_aside_under_a_memory_cap(pytestconfig):
    subprocess.run(
        [sys.executable, "-c", HOSTILE],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
        env={"OPENBLAS_NUM_THREADS": "1"},
        cwd=pytestconfig.rootpath,
        check=True,
    )
