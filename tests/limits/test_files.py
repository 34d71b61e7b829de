"""Files just past the limits of docs/limits.md."""

import re
import shutil
import struct

import numpy as np
import pytest

from hdb import _anymap
from hdb.database import Database
from tests.fuzz.targets.column import zipped
from tests.support.databases import DAY, read_table, save_day, trades
from tests.support.esp import Text, table
from tests.support.logs import MemorySource, m, replay, row, table_schema, upd
from tickcore import wire
from tickcore.errors import DataError, LimitError, UsageError
from tickcore.kxzipped import Algorithm, ZippedFile
from tickcore.log.findings import Kind
from tickcore.log.reader import LogReader
from tickcore.log.records import HEADER
from tickcore.qtypes import QType
from tickcore.text.schema_file import read_schema
from tickcore.values import Dictionary, Table, long, vector

pytestmark = pytest.mark.usefixtures("memory_cap")

NOTES = {"note": table_schema("note", item="list", size="long")}


def schema_in(folder, text):
    (folder / "schema.q").write_text(text)
    return read_schema(folder / "schema.q")


def wide(column_count):
    return Table({f"c{number}": vector(QType.LONG, [1]) for number in range(column_count)})


def test_a_record_over_256_mib_is_damage(tmp_path):
    head = upd(vector(QType.BYTE, []))[:-4]
    count = (256 << 20) + 1 - len(head) - 4
    with (tmp_path / "log").open("wb") as file:
        file.write(HEADER + head + struct.pack("<i", count))
        file.seek(count, 1)
        file.write(m(1))
    reader = LogReader({}, ())
    assert sum(block.record_count for block in reader.blocks(tmp_path / "log")) == 1
    assert [(found.kind, found.end_bytes - found.start_bytes) for found in reader.findings] == [
        (Kind.DAMAGE, (256 << 20) + 1)
    ]


def test_a_record_that_nests_over_100_deep_is_set_aside():
    def nested(depth):
        return upd(long(1), "other")[:-9] + b"\0\0\1\0\0\0" * (depth - 1) + b"\xff\1"

    found = replay(nested(100) + m(1) + nested(101) + m(2), tables=["trade"])
    assert (found.sizes, found.damaged) == ([1, 2], nested(101))


def test_a_table_of_over_4096_columns_is_refused():
    def reader(column_count):
        return LogReader({"t": table_schema("t", **dict.fromkeys(wide(column_count).columns, "long"))})

    reader(4096)
    with pytest.raises(LimitError, match="4,096 columns"):
        reader(4097)


def test_a_cell_that_holds_a_table_of_over_256_columns_is_rejected():
    fitting, past = (upd([[wide(count)], vector(QType.LONG, [1])], "note") for count in (256, 257))
    found = replay(fitting + past, NOTES)
    assert (len(found.tables["note"]), found.rejected) == (1, past)


def test_a_table_with_a_name_of_over_254_bytes_is_rejected():
    past = upd(row(1), "t" * 255)
    assert replay(upd(row(1), "t" * 254) + past, tables=["trade"]).rejected == past


def test_the_tables_after_the_first_10000_are_rejected():
    reader = LogReader({}, ())
    records = b"".join(upd(long(1), f"t{number}") for number in range(10_001))
    list(reader.blocks(MemorySource(HEADER + records)))
    [found] = reader.findings
    assert (len(reader.counts), found.record_count) == (10_000, 1)
    assert "too many tables" in found.message


def test_a_compressed_block_over_64_mib_is_refused():
    stored = zipped([b""], Algorithm.ZSTD, 1, (64 << 20) + 1)
    with pytest.raises(LimitError, match="the limit is 67108864"):
        ZippedFile(lambda offset, size: stored[offset : offset + size], len(stored), "file")


def test_rows_that_share_an_item_cannot_expand_without_end():
    item_bytes = 1 << 20
    heap = np.frombuffer(
        struct.pack("<BBBBiq", 0xFB, 0, QType.BYTE, 0, 1, item_bytes) + bytes(item_bytes), "u1"
    )
    assert _anymap.unpack(np.zeros(81, np.uint64), heap, 0, b"") is not None
    for row_count in (82, 100_000):
        assert _anymap.unpack(np.zeros(row_count, np.uint64), heap, 0, b"") is None


def test_a_q_literal_that_nests_over_50_deep_is_refused(tmp_path):
    assert schema_in(tmp_path, "t:([]a:" + "enlist " * 46 + "1)")
    with pytest.raises(UsageError, match="more than 50 deep"):
        schema_in(tmp_path, "t:([]a:" + "enlist " * 47 + "1)")


def test_a_schema_file_of_over_200000_columns_is_refused(tmp_path):
    names = "".join(f"`{name}" for name in wide(1000).columns)
    text = f'a:flip {names}!"{"j" * 1000}"$\\:()\n' + "".join(f"t{number}:a\n" for number in range(199))
    with pytest.raises(UsageError, match=r"line 201: .* 200,000 columns"):
        schema_in(tmp_path, text + "b:([]a:())")


def test_a_name_of_over_200_characters_is_refused(tmp_path):
    assert schema_in(tmp_path, "t" * 200 + ":([]a:())")
    with pytest.raises(UsageError, match="is not a name"):
        schema_in(tmp_path, "t" * 201 + ":([]a:())")


def test_a_header_under_too_many_titles_is_taken_for_a_record():
    def rejected(title_count):
        text = "Title\n" * title_count + "time,sym,price,size\n" + "09:30,A,1.5,1\n" * 60
        return [fault.place for fault in Text(text, stream="trade").as_delimited().faults]

    assert (rejected(49), rejected(50)) == ([], [51])


def test_a_line_of_over_10000_fields_is_rejected():
    def batch(field_count):
        line = "09:30,A,1.5,1" + "," * (field_count - 4)
        return Text(f"time,sym,price,size\n{line}\n", stream="trade", delimiter=",").as_delimited()

    [fault] = batch(10_001).faults
    assert "10001 fields" in fault.cause


def test_a_date_outside_the_years_1_to_9999_is_rejected():
    text = "day,size\n0001-01-01,1\n9999-12-31,2\n0000-12-31,3\n10000-01-01,4\n"
    batch = Text(text, {"t": table("t", day="d", size="j")}, "t").as_delimited()
    assert [fault.place for fault in batch.faults] == [4, 5]


def test_a_date_that_is_in_two_segments_is_not_written_to(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    for segment in "s0", "s1":
        shutil.copytree(tmp_path / "2024.01.02", tmp_path / segment / "2024.01.02")
    shutil.rmtree(tmp_path / "2024.01.02")
    (tmp_path / "par.txt").write_text("s0\ns1\n")
    with pytest.raises(DataError, match="is in both"):
        save_day(tmp_path, DAY, {"trade": trades("b")})


def test_an_object_store_segment_is_refused(tmp_path):
    (tmp_path / "par.txt").write_text("s3://bucket/db\n")
    with pytest.raises(DataError, match=r"par\.txt lists .*bucket/db"):
        Database(tmp_path)


@pytest.mark.parametrize("is_splayed", [True, False], ids=["link", "foreign key"])
def test_a_column_that_points_into_a_table_is_refused(tmp_path, is_splayed):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    folder, domain = tmp_path / "2024.01.02/trade", tmp_path / "sym"
    domain.unlink()
    if is_splayed:
        shutil.copytree(folder, domain)
    else:
        domain.write_bytes(b"\xff\x01" + wire.encode(Dictionary(wide(1), trades("a"))))
    with pytest.raises(DataError, match=re.escape(str(domain))):
        read_table(folder, tmp_path)
